//! Reclaims page cache in bounded steps, until the usage is under a limit.

use std::time::{Duration, Instant};

use super::{Error, throttle};
use crate::host::cgroup::{self, Cgroup, Reclaimed};
use crate::model::MemoryUsage;

/// One request to the kernel reclaims at most this, so that a cancellation is soon noticed.
const STEP: u64 = 64 << 20;
/// Reclaim aims this far below the limit, since the kernel charges memory in batches.
const SLACK: u64 = 1 << 20;
/// Steps allowed beyond those that the first excess needs.
const SPARE_STEPS: u64 = 4;
/// Dirty cache can go only once it is written out. This is how long the usage may stand still.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);
const WRITEBACK_PAUSE: Duration = Duration::from_millis(100);

/// Reclaims at most one step of cache, and returns the bytes freed. Without `memory.reclaim` it frees nothing,
/// because `memory.high` may be in use for a trial.
pub fn free_some_cache(cgroup: &dyn Cgroup) -> Result<u64, cgroup::Error> {
    let before = cgroup.memory_usage()?.cache();
    if before > 0 {
        cgroup.reclaim(before.min(STEP))?;
    }
    Ok(before.saturating_sub(cgroup.memory_usage()?.cache()))
}

pub enum ReclaimStatus {
    Done,
    Pause(Duration),
    /// The workload fills or dirties its cache as fast as the kernel frees it.
    Refilling,
    /// The usage has stopped falling.
    Stuck,
}

pub struct Reclaim {
    limit: u64,
    steps_left: Option<u64>,
    /// The last step freed all that was above the limit. What is there now came after, and can go too.
    caught_up: bool,
    /// The lowest usage after a step that fell short, and when it was first seen.
    lowest: Option<(u64, Instant)>,
    /// Lazily freed pages are still to be reclaimed, even below the limit.
    clears_lazily_freed: bool,
}

impl Reclaim {
    pub fn to(limit: u64) -> Self {
        Self { limit, steps_left: None, caught_up: false, lowest: None, clears_lazily_freed: false }
    }

    /// Lazily freed pages may be in use again, or come into use unseen. Only reclaim tells which, so this goes
    /// on until they are fewer than the limit's margin.
    pub fn with_lazily_freed(limit: u64) -> Self {
        Self { clears_lazily_freed: true, ..Self::to(limit) }
    }

    pub fn is_needed(&self, usage: MemoryUsage) -> bool {
        self.has_lazily_freed(usage) || (usage.total >= self.limit && usage.total > 0 && !self.caught_up)
    }

    fn has_lazily_freed(&self, usage: MemoryUsage) -> bool {
        self.clears_lazily_freed && usage.lazily_freed > self.limit / 16
    }

    /// `usage` must be fresh. A step that returns `Done` has made no request to the kernel, so it is
    /// still fresh.
    pub fn step(
        &mut self,
        cgroup: &dyn Cgroup,
        usage: MemoryUsage,
        now: Instant,
    ) -> Result<ReclaimStatus, Error> {
        if !self.is_needed(usage) {
            return Ok(ReclaimStatus::Done);
        }
        let has_lazily_freed = self.has_lazily_freed(usage);
        match self.reclaim_some(cgroup, usage, now)? {
            // A workload may free pages lazily as fast as they go. That is no reason to hold the decrease.
            ReclaimStatus::Refilling | ReclaimStatus::Stuck if has_lazily_freed => {
                *self = Self::to(self.limit);
                Ok(ReclaimStatus::Pause(Duration::ZERO))
            }
            status => Ok(status),
        }
    }

    fn reclaim_some(
        &mut self,
        cgroup: &dyn Cgroup,
        usage: MemoryUsage,
        now: Instant,
    ) -> Result<ReclaimStatus, Error> {
        let total = usage.total;
        let lazily_freed = if self.has_lazily_freed(usage) { usage.lazily_freed } else { 0 };
        let excess = (total.saturating_sub(self.limit) + SLACK).max(lazily_freed);
        let steps_left = self.steps_left.get_or_insert(excess.div_ceil(STEP) + SPARE_STEPS);
        if *steps_left == 0 {
            return Ok(ReclaimStatus::Refilling);
        }
        if self.lowest.is_some_and(|(lowest, since)| total + SLACK > lowest && now - since >= STALL_TIMEOUT) {
            let is_only_dirty = total.saturating_sub(usage.dirty) < self.limit;
            return Ok(if is_only_dirty { ReclaimStatus::Refilling } else { ReclaimStatus::Stuck });
        }
        let freed_all = match cgroup.reclaim(excess.min(STEP))? {
            Reclaimed::All => true,
            Reclaimed::Less => false,
            Reclaimed::Unsupported if total < self.limit => return Ok(ReclaimStatus::Stuck),
            // The workload is never throttled below its new limit.
            Reclaimed::Unsupported => {
                let target = total.saturating_sub(STEP).max(self.limit);
                throttle::reclaim_to(cgroup, target)? <= target.saturating_add(SLACK)
            }
        };
        if freed_all {
            *steps_left -= 1;
            self.caught_up = excess <= STEP;
            self.lowest = None;
            return Ok(ReclaimStatus::Pause(Duration::ZERO));
        }
        if self.lowest.is_none_or(|(lowest, _)| total + SLACK <= lowest) {
            self.lowest = Some((total, now));
        }
        Ok(ReclaimStatus::Pause(WRITEBACK_PAUSE))
    }
}
