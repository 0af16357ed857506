//! What the node asks to have done on the machine.

use std::sync::Arc;
use std::time::Duration;

use super::plan::{Plan, Write};
use crate::model::{HookCall, Level, Pod};
use crate::sizing::brake::PressureRequest;

/// A task for one pod.
#[derive(Debug)]
pub struct Action {
    /// The pod as it was when the task was decided.
    pub pod: Arc<Pod>,
    pub task: Task,
}

/// Each task names the `PodFact` with which it must be answered.
#[derive(Debug, PartialEq, Eq)]
pub enum Task {
    /// Make the pod's cgroups if they are missing, read their files, and answer `Prepared`. For a
    /// workload with an owner, look up what has its name, and answer `Observed`.
    Prepare,
    /// Look whether the awaited workload runs, and answer `FoundAwaited`.
    FindAwaited,
    /// Carry out the plan. Answer `Progressed` any number of times, and then `Applied`.
    Apply(Box<Plan>),
    /// Have the plan under way go on with these writes, without ending its trial. It answers `Progressed` once it
    /// has taken them. If it has moved on from `Plan::from`, it ends as if cancelled.
    AmendPlan(Box<Plan>),
    /// Stop the plan under way before its next write. The plan still answers `Applied`.
    CancelPlan,
    /// Read the memory usage of the pod's cgroups, and answer `MemoryUsageRead`.
    ReadMemoryUsage,
    /// Thaw the cgroups that are no longer to be frozen, act on the listed ones and read them. Answer
    /// `BrakesChecked`.
    CheckBrakes(Vec<BrakeCheck>),
    /// Get the container's image and make of it the root folder of this run, or get on with that for a moment.
    /// Answer `Pulled`.
    PullImage { container: usize, run: u32 },
    /// Have the keeper start the container's next run. It answers `Run`, or `AllRuns` if it was lost.
    Start { container: usize, oom_score_adj: i32 },
    /// Have the workload's owner start it, and answer `StartedByOwner`.
    StartByOwner,
    /// Send SIGTERM, and SIGKILL after the grace period. Answer `Stopped` once the cgroup is empty.
    Stop { container: usize, grace: Duration },
    /// Run the container's readiness probe once, and answer `ReadinessProbed`.
    ProbeReadiness { container: usize, run: u32 },
    /// Make these writes for a pod that is ending, but lower no memory limit. Answer `SizeRestored`.
    RestoreSize(Vec<Write>),
    /// Run a resize hook, and answer `HookCalled`.
    CallHook(Box<HookCall>),
    /// Remove the pod's cgroups, and with `discard` its logs too. Answer `TornDown`.
    TearDown { discard: bool },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BrakeCheck {
    pub level: Level,
    pub action: BrakeAction,
    pub pressure: Option<PressureRequest>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BrakeAction {
    /// The cgroup has no brake, and is only read.
    Read,
    /// Send one `BrakeReached` when the kernel next reports it at its brake. This begins before the reading.
    Watch,
    Freeze,
    /// Lift its brake in the kernel. Unlike a plan, this waits for neither the store nor an owner.
    Lift,
}

impl Task {
    /// Whether the task must wait until the pod's changes are stored. A crashed container starts
    /// again even while the store's disk is full.
    pub(super) fn waits_for_store(&self) -> bool {
        !matches!(
            self,
            Self::Prepare
                | Self::FindAwaited
                | Self::ReadMemoryUsage
                | Self::CheckBrakes(_)
                | Self::PullImage { .. }
                | Self::Start { .. }
                | Self::StartByOwner
                | Self::ProbeReadiness { .. }
        )
    }
}
