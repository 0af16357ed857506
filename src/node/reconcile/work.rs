//! What the node knows of a pod beyond its stored record. Each part keeps its own state private.

use super::brake_checks::BrakeChecks;
use super::ceiling::Ceiling;
use super::containers::Containers;
use super::drift::KnownFiles;
use super::growth::EarlyGrowth;
use super::hooks::Hooks;
use super::job::CurrentJob;
use super::pulls::Pulls;
use super::readiness::Readiness;
use super::retention::Retention;
use super::retry::Retry;
use super::search::Search;
use super::stall::StallWatch;
use crate::node::state::Hint;
use crate::sizing::Cooldown;

pub struct Work {
    pub files: KnownFiles,
    pub job: CurrentJob,
    pub retry: Retry,
    pub cooldown: Cooldown,
    pub growth: EarlyGrowth,
    pub containers: Containers,
    pub pulls: Pulls,
    pub hooks: Hooks,
    pub readiness: Readiness,
    pub stalls: StallWatch,
    pub ceiling: Ceiling,
    pub brake_checks: BrakeChecks,
    /// The ceiling at the last plan. A new one needs a plan to mark its brakes, even if no file changes.
    pub planned_ceiling: Option<u64>,
    pub retention: Retention,
    pub search: Search,
    /// An attempt to give the ending pod its own size back has failed.
    pub own_size_has_failed: bool,
}

impl Work {
    pub fn new(containers: usize) -> Self {
        Self {
            files: KnownFiles::default(),
            job: CurrentJob::default(),
            retry: Retry::default(),
            cooldown: Cooldown::default(),
            growth: EarlyGrowth::default(),
            containers: Containers::new(containers),
            pulls: Pulls::new(containers),
            hooks: Hooks::new(containers),
            readiness: Readiness::new(containers),
            stalls: StallWatch::default(),
            ceiling: Ceiling::default(),
            brake_checks: BrakeChecks::default(),
            planned_ceiling: None,
            retention: Retention::default(),
            search: Search::default(),
            own_size_has_failed: false,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.job.is_idle() && self.containers.all_idle()
    }

    pub fn apply_hint(&mut self, hint: Hint) {
        match hint {
            Hint::Recheck => self.retry.recheck(),
            Hint::Reread => self.files.mark_outdated(),
            Hint::ResetRetry => self.retry.reset(),
            Hint::ResetBackOff => {
                self.retry.reset();
                self.containers.end_back_offs();
            }
        }
    }
}
