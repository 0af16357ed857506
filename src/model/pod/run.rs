//! One run of a container's process, as the keeper records it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Pod, Resources, Uid};

/// Identifies one process permanently. A pid alone is not enough, because the kernel reuses pids.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    pub boot_id: String,
    pub pid: i32,
    /// The process started this many clock ticks after boot.
    pub start_ticks: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub pod: Uid,
    pub container: String,
    /// The container's first run has the number 1.
    pub number: u32,
    /// The container had these resources when the process started.
    pub resources: Resources,
    pub started_at: Timestamp,
    /// This is `None` if the process could not be started, or if the container has no process.
    pub process: Option<ProcessId>,
    pub exit: Option<Exit>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// As in a shell, a process that a signal killed has the code 128 plus the signal's number.
    pub code: i32,
    pub reason: ExitReason,
    pub message: String,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
}

/// The reasons are spelt as Kubernetes spells them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExitReason {
    Completed,
    Error,
    OOMKilled,
    StartError,
    /// Nobody saw the exit: the machine or the keeper went down first.
    Unknown,
}

impl Run {
    /// The next run of a container, which has failed before the keeper was asked.
    pub fn not_started(pod: &Pod, index: usize, why: String, at: Timestamp) -> Self {
        Self {
            pod: pod.uid,
            container: pod.spec.containers[index].name.clone(),
            number: pod.status.containers[index].runs + 1,
            resources: pod.status.actuated.with_inherited_limits(index),
            started_at: at,
            process: None,
            exit: Some(Exit::not_started(why, at)),
        }
    }
}

impl Exit {
    pub fn with_code(code: i32, started_at: Timestamp, finished_at: Timestamp) -> Self {
        let reason = if code == 0 { ExitReason::Completed } else { ExitReason::Error };
        Self { code, reason, message: String::new(), started_at, finished_at }
    }

    pub fn not_started(message: String, at: Timestamp) -> Self {
        Self { reason: ExitReason::StartError, message, ..Self::with_code(128, at, at) }
    }

    pub fn unseen(started_at: Timestamp, noticed_at: Timestamp) -> Self {
        Self {
            reason: ExitReason::Unknown,
            message: "the exit status was lost, because the machine or the keeper went down".to_owned(),
            ..Self::with_code(255, started_at, noticed_at)
        }
    }
}
