//! What has been done and seen of a pod on the machine.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::model::{
    Adoption, BrakeStatus, Exit, Hold, HookState, Level, Obstacle, Pod, ProcessId, Pull, Resource, Resources,
    RestartPolicy, Role, Sizing, TrialUnderWay, Usage,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    /// The size that was last written to the cgroup files, and read back.
    pub actuated: Sizing,
    /// The size that the files hold, while that is not `actuated`, as after an edit by someone else.
    pub observed: Option<Box<Sizing>>,
    pub in_progress: Option<InProgress>,
    /// They are in the order of `spec.containers`.
    pub containers: Vec<ContainerStatus>,
    /// The boot in which the init containers ran.
    pub boot_id: String,
    /// When the first containers had started. Until then, a failure undoes the creation.
    pub started_at: Option<Timestamp>,
    /// When the pod had ended, by itself or by eviction, and gave back its room.
    pub finished_at: Option<Timestamp>,
    /// When the pod began to end, because it had run for its `active_deadline_seconds`.
    pub deadline_exceeded_at: Option<Timestamp>,
    /// The pod's own cgroup stalled under `memory.high`, and has none for as long as a container runs.
    pub unthrottled: bool,
    pub brakes: BrakeStatus,
    /// It is set if someone else runs the pod's one container.
    pub adoption: Option<Adoption>,
}

/// The `PodResizeInProgress` condition: `allocated` is not yet in force.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InProgress {
    pub obstacle: Option<Obstacle>,
    pub generation: u64,
    pub since: Timestamp,
    /// The size that was in force when the resize began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Box<Sizing>>,
    /// This is not stored, because no trial outlives its daemon.
    #[serde(skip)]
    pub trial: Option<TrialUnderWay>,
}

impl InProgress {
    pub fn new(generation: u64, since: Timestamp) -> Self {
        Self { obstacle: None, generation, since, from: None, trial: None }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerStatus {
    pub state: ContainerState,
    /// How the run before this one ended.
    pub last_exit: Option<Exit>,
    /// How many runs have begun.
    pub runs: u32,
    /// The number of short runs in a row. It sets the delay before the next run.
    pub crashes: u32,
    /// It is being stopped for a resize, and starts again however it exits.
    pub restarting: bool,
    /// It stalled under `memory.high`, and has none for the rest of this run.
    #[serde(default)]
    pub unthrottled: bool,
    /// At the last resize it held processes that resizelet did not start, and so cannot restart.
    #[serde(default)]
    pub occupied: bool,
    /// The latest change of its own memory limit or the pod's, if that was a decrease.
    #[serde(default)]
    pub last_decrease: Option<Decrease>,
    /// While `restarting` is set, this says that a client asked for the restart to lower the memory limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recreating: bool,
    /// The number of the run that passes its readiness probe, or 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ready_run: u32,
    /// The latest run that got its boost, or was refused it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub boost_decided_for: u32,
    /// Its owner stopped it while this lower memory limit was held or on trial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unchecked_limit: Option<u64>,
    #[serde(rename = "told", default, skip_serializing_if = "Option::is_none")]
    pub hook_state: Option<HookState>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub final_usage: Option<FinalUsage>,
    /// The id of the image from which its latest root folder was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// This is not stored, because a new daemon pulls anew.
    #[serde(skip)]
    pub pull: Option<Box<Pull>>,
}

/// What a container had used in all its runs when its pod ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FinalUsage {
    /// This includes the cache. It is `None` on a kernel without `memory.peak`.
    pub peak_memory: Option<u64>,
    pub cpu_micros: u64,
    pub cpu_periods: u64,
    pub cpu_throttled_periods: u64,
}

impl From<Usage> for FinalUsage {
    fn from(Usage { cpu, peak_memory, .. }: Usage) -> Self {
        Self {
            peak_memory,
            cpu_micros: cpu.used_micros,
            cpu_periods: cpu.periods,
            cpu_throttled_periods: cpu.throttled_periods.max(cpu.pod_throttled_periods),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decrease {
    pub at: Timestamp,
    /// This is `None` if there was no limit.
    pub from: Option<u64>,
    pub to: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ContainerState {
    #[default]
    Waiting,
    Running {
        since: Timestamp,
        /// This is `None` for an empty cgroup, and for an adopted workload.
        process: Option<ProcessId>,
        started_with: Resources,
    },
    /// It will not run again.
    Terminated(Exit),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

impl ContainerStatus {
    pub fn is_running(&self) -> bool {
        matches!(self.state, ContainerState::Running { .. })
    }

    pub fn is_recreating(&self) -> bool {
        self.restarting && self.recreating
    }

    pub fn process(&self) -> Option<&ProcessId> {
        match &self.state {
            ContainerState::Running { process, .. } => process.as_ref(),
            _ => None,
        }
    }

    pub fn latest_exit(&self) -> Option<&Exit> {
        if let ContainerState::Terminated(exit) = &self.state { Some(exit) } else { self.last_exit.as_ref() }
    }

    pub fn final_exit_code(&self) -> Option<i32> {
        match &self.state {
            ContainerState::Terminated(exit) => Some(exit.code),
            _ => None,
        }
    }
}

impl Status {
    pub fn clear_obstacle(&mut self) {
        if let Some(in_progress) = &mut self.in_progress {
            in_progress.obstacle = None;
        }
    }

    pub fn set_trial(&mut self, trial: Option<TrialUnderWay>) {
        if let Some(in_progress) = &mut self.in_progress {
            in_progress.trial = trial;
        }
    }
}

impl Pod {
    fn statuses_of(&self, role: Role) -> impl Iterator<Item = &ContainerStatus> {
        self.spec.indices_of(role).map(|index| &self.status.containers[index])
    }

    /// Whether it is deleted, evicted or past its deadline, or has no app container that will run again.
    pub fn is_ending(&self) -> bool {
        self.intent.deletion.is_some()
            || self.admission.eviction.is_some()
            || self.status.deadline_exceeded_at.is_some()
            || self.statuses_of(Role::App).all(|app| app.final_exit_code().is_some())
            || self.statuses_of(Role::Init).any(|init| init.final_exit_code().is_some_and(|code| code != 0))
    }

    pub fn phase(&self) -> Phase {
        if self.status.finished_at.is_none() {
            let begun = self.statuses_of(Role::App).any(|app| app.runs > 0);
            if begun { Phase::Running } else { Phase::Pending }
        } else if self.admission.eviction.is_none()
            && self.status.deadline_exceeded_at.is_none()
            && self.statuses_of(Role::App).all(|app| app.final_exit_code() == Some(0))
        {
            Phase::Succeeded
        } else {
            Phase::Failed
        }
    }

    pub fn is_ready(&self) -> bool {
        let mut lasting = self.spec.indices_of(Role::App).chain(self.spec.indices_of(Role::Sidecar));
        !self.is_ending() && lasting.all(|index| self.is_container_ready(index))
    }

    /// Whether resizelet could stop each of the pod's containers and start it again.
    pub fn is_restartable(&self) -> bool {
        match &self.status.adoption {
            Some(adoption) => adoption.unrestartable.is_none(),
            None => {
                self.spec.restart_policy != RestartPolicy::Never
                    && self.container_indices().all(|index| self.spec.runs_process(index))
            }
        }
    }

    /// The init container or sidecar that the containers after it are waiting for.
    pub fn awaited_init(&self) -> Option<usize> {
        self.container_indices().find(|&index| match self.spec.containers[index].role {
            Role::Init => self.status.containers[index].final_exit_code() != Some(0),
            Role::Sidecar => {
                !self.status.containers[index].is_running()
                    && self.status.containers[index + 1..].iter().all(|later| later.runs == 0)
            }
            Role::App => false,
        })
    }

    /// Whether the container's process started with resources that its resize policy does not let
    /// change under it, and those are no longer the allocated ones. Parking restarts nothing.
    pub fn needs_restart(&self, index: usize) -> bool {
        Resource::ALL.into_iter().any(|resource| self.needs_restart_for(index, resource))
    }

    pub fn needs_restart_for(&self, index: usize, resource: Resource) -> bool {
        let ContainerState::Running { process, started_with, .. } = &self.status.containers[index].state
        else {
            return false;
        };
        let owner_can_restart =
            self.status.adoption.as_ref().is_some_and(|adoption| adoption.unrestartable.is_none());
        // A run that an earlier version started has no inherited limit in its record.
        let mut started_with = *started_with;
        started_with.limits[resource] =
            started_with.limit(resource).or(self.status.actuated.pod.limit(resource));
        (process.is_some() || owner_can_restart)
            && self.spec.containers[index].restarts_on(resource)
            && self.overrides.parking.is_none()
            && started_with.differs_in(&self.admission.allocated.with_inherited_limits(index), resource)
    }

    pub fn is_unthrottled(&self, level: Level) -> bool {
        match level {
            Level::Pod => self.status.unthrottled,
            Level::Container(index) => self.status.containers[index].unthrottled,
        }
    }

    /// The size that the kernel was last seen to enforce.
    pub fn actual(&self) -> &Sizing {
        self.status.observed.as_deref().unwrap_or(&self.status.actuated)
    }

    pub fn has_drifted(&self) -> bool {
        self.status.adoption.as_ref().is_some_and(|adoption| adoption.drifted)
    }

    pub fn is_awaited(&self) -> bool {
        self.status.adoption.as_ref().is_some_and(Adoption::is_awaited)
    }

    pub fn is_restoring(&self) -> bool {
        self.status.adoption.as_ref().is_some_and(|adoption| adoption.restoring)
    }

    pub fn obstacle(&self) -> Option<&Obstacle> {
        self.status.in_progress.as_ref()?.obstacle.as_ref()
    }

    pub fn holds(&self) -> &[Hold] {
        self.obstacle().map_or(&[], Obstacle::holds)
    }

    pub fn trial(&self) -> Option<&TrialUnderWay> {
        self.status.in_progress.as_ref()?.trial.as_ref()
    }

    /// How long the containers of an ending pod still have to exit. They share one grace period. If
    /// the pod ends for several causes, the period that runs out first counts.
    pub fn grace_left(&self, now: Timestamp) -> Duration {
        let left = |since: Timestamp, seconds: u32| {
            let elapsed = now.duration_since(since).try_into().unwrap_or_default();
            Duration::from_secs(seconds.into()).saturating_sub(elapsed)
        };
        let own_seconds = self.spec.termination_grace_seconds;
        let deleted = self.intent.deletion.as_ref().map(|deletion| left(deletion.at, deletion.grace_seconds));
        let evicted = self.admission.eviction.as_ref().map(|eviction| left(eviction.at, own_seconds));
        let overdue = self.status.deadline_exceeded_at.map(|at| left(at, own_seconds));
        [deleted, evicted, overdue].into_iter().flatten().min().unwrap_or(left(now, own_seconds))
    }
}
