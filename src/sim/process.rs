//! The workload of a pod that resizelet starts itself, and the keeper that runs it.

use std::time::Duration;

use super::FakeHost;
use super::kernel::no_such_cgroup;
use super::load::Load;
use crate::host::actuate::PodCgroups;
use crate::host::cgroup::{ChainReader, Error};
use crate::host::runtime::Report;
use crate::host::workload::{Prepared, Workload};
use crate::model::{Exit, ExitReason, Level, LimitChain, Pod, ProcessId, Run, Usage};
use crate::node::{PodFact, PullReport};

pub const TERMINATED: i32 = 143;
pub const OOM_KILLED: i32 = 137;

pub struct FakeProcess<'a> {
    pub host: &'a FakeHost,
    pub pod: &'a Pod,
}

/// The name of a container's cgroup in the fake kernel.
pub fn cgroup_name(pod: &Pod, container: usize) -> String {
    match &pod.status.adoption {
        Some(adoption) => adoption.owner.name.clone(),
        None => format!("{}/{}", pod.key.name, pod.spec.containers[container].name),
    }
}

pub fn name_of(pod: &Pod, level: Level) -> String {
    match level {
        Level::Pod => pod.key.name.clone(),
        Level::Container(index) => cgroup_name(pod, index),
    }
}

impl FakeProcess<'_> {
    /// Ends the container's processes, if it has any.
    pub fn exit(&self, container: usize, code: i32) {
        if let Some(cgroup) = self.host.kernel.state().cgroups.get_mut(&cgroup_name(self.pod, container)) {
            cgroup.anonymous = 0;
            cgroup.load = Load::Steady;
            cgroup.populated_since = None;
        }
        let mut state = self.host.state();
        let now = state.now();
        if let Some(run) = state.runs.get_mut(&(self.pod.uid, container)).filter(|run| run.exit.is_none()) {
            let exit = run.exit.insert(Exit::with_code(code, run.started_at, now));
            if code == OOM_KILLED {
                exit.reason = ExitReason::OOMKilled;
            }
            self.host.daemon.notify_keeper_report(Report::Run(Box::new(run.clone())));
        }
    }

    fn has_cgroup(&self, name: &str) -> bool {
        let is_torn_down = self.host.state().torn_down.contains(&self.pod.uid);
        !is_torn_down && self.host.kernel.state().has(name)
    }
}

impl Workload for FakeProcess<'_> {
    fn prepare(&self) -> Prepared {
        // A crash can lose the record that the pod was torn down.
        self.host.state().torn_down.remove(&self.pod.uid);
        Prepared::Created(Ok(self.host.kernel.ensure(self.pod)))
    }

    fn open_cgroups(&self) -> Result<PodCgroups, Error> {
        if self.pod.container_indices().all(|index| self.has_cgroup(&cgroup_name(self.pod, index))) {
            Ok(self.host.kernel.ensure(self.pod))
        } else {
            Err(no_such_cgroup(&self.pod.key.name))
        }
    }

    fn usage(&self, container: usize) -> Result<Usage, Error> {
        Ok(Usage { memory: self.open_cgroups()?.containers[container].memory_usage()?, ..Usage::default() })
    }

    fn limit_chain(&self, container: usize, _: &mut ChainReader) -> Result<LimitChain, Error> {
        Ok(self.host.kernel.state().limit_chain(&cgroup_name(self.pod, container)))
    }

    fn pull(&self, container: usize, run: u32) -> Option<PullReport> {
        let image = self.pod.spec.image_to_run(container)?;
        let mut state = self.host.state();
        let ready = PullReport::Ready { image_id: format!("id of {image}"), failed_pull: None };
        let report = state.pulls.get(image).cloned().unwrap_or(ready);
        if matches!(report, PullReport::Ready { .. }) {
            state.history.push(format!("mount {} for run {run}", cgroup_name(self.pod, container)));
        }
        Some(report)
    }

    fn start(&self, container: usize, oom_score_adj: i32) -> Option<PodFact> {
        let (pod, name) = (self.pod, cgroup_name(self.pod, container));
        let has_cgroup = self.has_cgroup(&name);
        let mut state = self.host.state();
        let number = pod.status.containers[container].runs + 1;
        if let Some(known) = state.runs.get(&(pod.uid, container)).filter(|known| known.number >= number) {
            return Some(PodFact::Run(Box::new(known.clone())));
        }
        state.history.push(format!("start {name}"));
        let mut run = Run {
            pod: pod.uid,
            container: pod.spec.containers[container].name.clone(),
            number,
            resources: pod.status.actuated.with_inherited_limits(container),
            started_at: state.now(),
            process: None,
            exit: None,
        };
        if has_cgroup && state.unstartable != Some(&run.container) {
            run.process = Some(ProcessId { boot_id: "boot".into(), pid: 100, start_ticks: 0 });
            let mut kernel = self.host.kernel.state();
            kernel.cgroup(&name).oom_score_adj = Some(oom_score_adj);
            kernel.populate(&name);
        } else {
            run.exit = Some(Exit::not_started("no such command".into(), state.now()));
        }
        state.runs.insert((pod.uid, container), run.clone());
        Some(PodFact::Run(Box::new(run)))
    }

    fn stop(&self, container: usize, _: Duration) -> Result<(), String> {
        self.host.state().history.push(format!("stop {}", cgroup_name(self.pod, container)));
        self.exit(container, TERMINATED);
        Ok(())
    }

    fn tear_down(&self, _: bool) -> Result<(), String> {
        self.host.kernel.wait_while_blocked(&self.pod.key.name);
        for container in self.pod.container_indices() {
            self.exit(container, OOM_KILLED);
        }
        self.host.kernel.state().remove(&self.pod.key.name);
        self.host.state().torn_down.insert(self.pod.uid);
        Ok(())
    }
}
