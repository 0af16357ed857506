//! Readiness probes.

use serde::{Deserialize, Serialize};

use crate::model::{Invalid, Pod, Role, reject};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadinessProbe {
    pub test: ProbeTest,
    pub initial_delay_seconds: u32,
    pub period_seconds: u32,
    pub timeout_seconds: u32,
    pub success_threshold: u32,
    pub failure_threshold: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProbeTest {
    Exec(Vec<String>),
    /// An empty host means this machine.
    Tcp {
        host: String,
        port: u16,
    },
    Http {
        host: String,
        port: u16,
        path: String,
        headers: Vec<(String, String)>,
    },
}

impl ReadinessProbe {
    /// The numbers are in the order of the fields. As in Kubernetes, zero means the default.
    pub fn new(
        test: ProbeTest,
        [initial_delay_seconds, period, timeout, success, failure]: [u32; 5],
    ) -> Self {
        let or = |given, default| if given == 0 { default } else { given };
        Self {
            test,
            initial_delay_seconds,
            period_seconds: or(period, 10),
            timeout_seconds: or(timeout, 1),
            success_threshold: or(success, 1),
            failure_threshold: or(failure, 3),
        }
    }

    pub(in crate::model) fn check(&self) -> Result<(), Invalid> {
        match &self.test {
            ProbeTest::Exec(command) => crate::model::pod::hook::check_command(command),
            ProbeTest::Tcp { port: 0, .. } | ProbeTest::Http { port: 0, .. } => {
                reject!("it needs a port from 1 to 65535")
            }
            ProbeTest::Http { path, .. } if path.contains(|c: char| !c.is_ascii_graphic()) => {
                reject!("its path {path:?} has a character that must be percent-encoded")
            }
            _ => Ok(()),
        }
    }
}

impl Pod {
    /// Returns `None` for a container whose command is not run, because it could never pass a probe.
    pub fn readiness_probe(&self, index: usize) -> Option<&ReadinessProbe> {
        let container = &self.spec.containers[index];
        let runs_command = || {
            self.spec.image_to_run(index).is_some()
                || (self.spec.runs_process(index) && !container.command.is_empty())
        };
        container.readiness_probe.as_ref().filter(|_| self.capabilities().started_by_owner || runs_command())
    }

    pub fn is_container_ready(&self, index: usize) -> bool {
        let status = &self.status.containers[index];
        match self.spec.containers[index].role {
            Role::Init => status.final_exit_code() == Some(0),
            _ => {
                status.is_running()
                    && (self.readiness_probe(index).is_none() || status.ready_run == status.runs)
            }
        }
    }
}
