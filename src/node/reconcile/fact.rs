//! What the node is told of the machine: the answers to its tasks, and what happens by itself.

use std::path::PathBuf;

use crate::model::{
    Adoption, FinalUsage, HookCall, Leftover, Level, MemoryUsage, NodePolicy, Obstacle, PerLevel, PodValues,
    PullFailure, Run, RunEnd, Uid,
};
use crate::sizing::brake::BrakeSample;

#[derive(Debug)]
pub enum Fact {
    Pod(Uid, PodFact),
    /// The keeper reports every container's latest run on each new connection.
    AllRuns(Vec<Run>),
    /// This is all the memory that ended pods have left. It comes before the `TornDown` of a pod that adds to it.
    Leftovers(Vec<Leftover>),
    /// Why the keeper does not answer, or `None` once it does again.
    KeeperProblem(Option<String>),
    /// The system clock was set, or the machine has resumed from suspend.
    ClockSet,
    /// The config was reloaded.
    Policy(Box<NodePolicy>),
}

/// An error is text here, because the node only shows it and tries again. A `usize` is the index of
/// a container.
#[derive(Debug)]
pub enum PodFact {
    Prepared(Result<PodValues, String>),
    /// This takes the place of `Prepared` for a workload with an owner.
    Observed(Box<Observation>),
    /// It is `None` while the workload does not run. The error says why it cannot be adopted, or that its owner
    /// does not answer.
    FoundAwaited(Result<Option<Box<Adoption>>, String>),
    StartedByOwner(Result<(), String>),
    Progressed(PlanProgress),
    Applied(PlanReport),
    /// Someone, perhaps resizelet itself, has written to the pod's cgroups or removed one.
    Edited,
    /// The usage is `None` if it could not be read.
    MemoryUsageRead(Option<PerLevel<MemoryUsage>>),
    /// The kernel has counted a memory event in a cgroup that a check has asked to watch.
    BrakeReached,
    BrakesChecked(BrakeReport),
    Pulled(usize, PullReport),
    /// A run has begun or ended. Reporting it twice is harmless.
    Run(Box<Run>),
    Stopped(usize, Result<(), String>),
    /// The `u32` is the number of the run that was probed.
    ReadinessProbed(usize, u32, Result<(), String>),
    HookCalled(Box<HookCall>, Result<(), String>),
    SizeRestored(Result<(), String>),
    /// It has the usage of each container that could be read.
    TornDown(Result<Vec<Option<FinalUsage>>, String>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PullReport {
    /// The text says how much has arrived.
    Downloading(String),
    /// The run has its root folder. With `failed_pull`, that is of an image which may be out of date.
    Ready {
        image_id: String,
        failed_pull: Option<String>,
    },
    Failed(PullFailure),
}

#[derive(Debug, Default)]
pub struct BrakeReport {
    /// The sample is `None` if the cgroup could not be read.
    pub samples: Vec<(Level, Option<BrakeSample>)>,
    /// A watch or an action has failed, so the check must be repeated.
    pub has_failed: bool,
    /// A brake was lifted, or a cgroup thawed with it.
    pub has_lifted: bool,
}

/// What was found under the name of an adopted workload.
#[derive(Debug)]
pub struct Observation {
    /// The path and the incarnation of its cgroup, if it runs.
    pub cgroup: Option<(PathBuf, String)>,
    /// While it is stopped, these are the limits that it would start with. They are `None` if
    /// nothing has the name.
    pub values: Result<Option<PodValues>, String>,
    pub runs: RunReport,
}

/// How the runs of an adopted workload have fared.
#[derive(Debug, Default)]
pub struct RunReport {
    /// How many processes the kernel has killed for lack of memory in the cgroup that it has now.
    pub killed_processes: Option<u64>,
    /// This says something only if the run that the node knows of has ended.
    pub end: RunEnd,
}

#[derive(Debug, PartialEq, Eq)]
pub struct PlanProgress {
    /// This is as in [`PlanReport`]. A trial's own `memory.high` does not show in it.
    pub actual: PodValues,
    /// The plan is reclaiming memory, or has a trial under way. Its CPU writes are done by then.
    pub is_lowering: bool,
    /// The cgroup that is on trial now, and the limit that is tried.
    pub trial: Option<(Level, u64)>,
    /// The plan has taken an amendment since its last report.
    pub was_amended: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct PlanReport {
    /// This is the plan's `from`, with every value that was read since.
    pub actual: PodValues,
    pub end: PlanEnd,
    pub rereads: Vec<Rereads>,
}

/// A limit passed its trial and is in force, but the workload kept reading again what was reclaimed from it.
#[derive(Debug, PartialEq, Eq)]
pub struct Rereads {
    pub level: Level,
    pub limit: u64,
    pub bytes_per_second: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum PlanEnd {
    Done,
    Cancelled,
    /// The memory decreases fit at this moment, but the plan allows no trial now.
    CoolingDown,
    Blocked(Obstacle),
    /// The cgroup that the plan was made for has gone, or a stopped workload has got one.
    Outdated(String),
}
