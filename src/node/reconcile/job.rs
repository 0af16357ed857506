//! The task that is reading, writing or removing a pod's cgroups. A pod has one at a time.

use std::time::Duration;

use jiff::Timestamp;

use super::task::Task;
use crate::model::{Level, PodValues, Sizing};

#[derive(Default)]
pub struct CurrentJob(Option<Job>);

pub enum Job {
    Preparing,
    Applying(Box<RunningPlan>),
    RestoringSize,
    TearingDown { discard: bool },
}

/// An allocated size, and what the files hold once it is in force.
#[derive(PartialEq, Eq)]
pub struct Goal {
    pub sizing: Sizing,
    pub target: PodValues,
}

#[derive(Clone, Copy)]
pub struct RunningTrial {
    pub level: Level,
    pub limit: u64,
    pub since: Timestamp,
}

pub struct RunningPlan {
    pub goal: Goal,
    /// The goal of an amendment that the plan has yet to confirm. Only one is on its way at a time.
    pub amendment: Option<Goal>,
    pub trial: Option<RunningTrial>,
    pub trial_window: Duration,
    /// The plan only looks at the usage of held decreases, and starts no trial.
    pub trial_blocked: bool,
    /// The plan has come to a memory decrease, which takes time.
    pub is_lowering: bool,
    pub cancelled: bool,
}

impl CurrentJob {
    pub fn begin(&mut self, job: Job) {
        self.0 = Some(job);
    }

    pub fn finish(&mut self) -> Option<Job> {
        self.0.take()
    }

    pub fn is_idle(&self) -> bool {
        self.0.is_none()
    }

    pub fn is_preparing(&self) -> bool {
        matches!(self.0, Some(Job::Preparing))
    }

    pub fn is_tearing_down(&self) -> bool {
        matches!(self.0, Some(Job::TearingDown { .. }))
    }

    pub fn plan(&self) -> Option<&RunningPlan> {
        match &self.0 {
            Some(Job::Applying(plan)) => Some(plan),
            _ => None,
        }
    }

    pub fn plan_mut(&mut self) -> Option<&mut RunningPlan> {
        match &mut self.0 {
            Some(Job::Applying(plan)) => Some(plan),
            _ => None,
        }
    }

    pub fn is_lowering_memory(&self) -> bool {
        self.plan().is_some_and(|plan| plan.is_lowering)
    }

    /// Returns a task if a plan is running, and has not been cancelled before.
    pub fn cancel_plan(&mut self) -> Option<Task> {
        match &mut self.0 {
            Some(Job::Applying(plan)) if !plan.cancelled => {
                plan.cancelled = true;
                Some(Task::CancelPlan)
            }
            _ => None,
        }
    }
}
