//! Bounds the CPU time that the keeper spends on one run's output. No cgroup charges that time to the
//! workload, so a workload that prints without end could otherwise use far more than its limit.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::time::ClockId;
use tokio::time::Instant;

use crate::host::cgroup::{Cgroup, Dir};
use crate::model::{CPU_PERIOD_MICROS, File};

/// The keeper spends at most this part of a container's CPU limit on its output.
const PART_OF_LIMIT: f64 = 0.25;
/// With a high limit or none, it spends at most this many cores.
const MOST_CORES: f64 = 0.5;
/// A run may spend the budget of this much time at once.
const BURST: Duration = Duration::from_secs(2);
const LIMIT_READ_INTERVAL: Duration = Duration::from_secs(1);
/// The time between two copies is mostly that of waking up for the second. What exceeds this was other work.
const LONGEST_WAKE_UP: Duration = Duration::from_millis(1);

thread_local! {
    /// This thread's CPU time at the end of the latest copy, for whichever run.
    static LAST_COPY_END: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub struct CpuBudget {
    cgroup: PathBuf,
    cores: f64,
    next_limit_read: Instant,
    /// The run has spent its budget up to this time.
    spent_until: Instant,
}

impl CpuBudget {
    pub fn new(cgroup: &Path) -> Self {
        let now = Instant::now();
        Self { cgroup: cgroup.to_owned(), cores: MOST_CORES, next_limit_read: now, spent_until: now }
    }

    /// Runs `copy`, and counts its CPU time against the budget.
    pub fn spend<T>(&mut self, copy: impl FnOnce() -> T) -> T {
        let began = thread_cpu_time();
        let result = copy();
        let now = Instant::now();
        if self.next_limit_read <= now {
            self.next_limit_read = now + LIMIT_READ_INTERVAL;
            self.cores =
                self.limit_in_cores().map_or(MOST_CORES, |limit| MOST_CORES.min(limit * PART_OF_LIMIT));
        }
        let ended = thread_cpu_time();
        let wake_up = began.saturating_sub(LAST_COPY_END.replace(ended)).min(LONGEST_WAKE_UP);
        let cost = wake_up + ended.saturating_sub(began);
        self.spent_until = self.spent_until.max(now) + cost.div_f64(self.cores);
        result
    }

    /// Waits until the run may spend more. Meanwhile its pipes fill, and then its writes block. It is safe to cancel.
    pub async fn wait(&self) {
        match self.spent_until.duration_since(Instant::now()).checked_sub(BURST) {
            Some(pause) => tokio::time::sleep(pause).await,
            // One workload with much output must not starve the others.
            None => tokio::task::yield_now().await,
        }
    }

    /// The lower of the container's limit and its pod's.
    fn limit_in_cores(&self) -> Option<f64> {
        let quota_of = |cgroup| Dir::open(cgroup).ok()?.read(File::CpuMax).ok()?.number();
        let quota = self.cgroup.ancestors().take(2).filter_map(quota_of).min()?;
        Some(quota.max(1) as f64 / CPU_PERIOD_MICROS as f64)
    }
}

/// Every thread has this clock, so reading it cannot fail.
fn thread_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}
