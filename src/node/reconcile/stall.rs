//! Watches cgroups that have a `memory.high`. A workload that leaks memory under it neither runs
//! nor dies: the kernel slows it down without end. So the stall is reported, and after a deadline
//! `memory.high` is removed.

use std::time::{Duration, Instant};

use super::task::Task;
use crate::model::{
    EventReason, File, Level, MemoryUsage, NodePolicy, PerLevel, Pod, PodValues, Uid, approximate_bytes,
};
use crate::node::now::Now;
use crate::node::state::{Save, State, Timer};
use crate::node::values::pod_brakes;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct StallWatch {
    check_at: Option<Instant>,
    is_checking: bool,
    stalls: Vec<Stall>,
}

/// A cgroup that was stalled at every check since some time.
struct Stall {
    level: Level,
    since: Instant,
}

impl StallWatch {
    /// A pod with no `memory.high` costs no timer.
    pub fn check_when_due(
        &mut self,
        state: &mut State,
        uid: Uid,
        files: Option<&PodValues>,
        now: Now,
    ) -> Option<Task> {
        let (pod, files) = (state.ledger().get(uid)?, files?);
        // Outside the cgroup root, a `memory.high` that the pod did not ask for is its owner's.
        if !pod.capabilities().in_cgroup_root && pod.policy().throttling.is_none() {
            return None;
        }
        if watched_levels(state.policy(), pod, files).is_empty() {
            self.stalls.clear();
        } else if self.check_at.take_if(|at| *at <= now.steady).is_some() {
            self.is_checking = true;
            return Some(Task::ReadMemoryUsage);
        } else if self.check_at.is_none() && !self.is_checking {
            self.check_at = Some(now.steady + CHECK_INTERVAL);
            state.schedule().set_timer(uid, Timer::StallCheck, now.steady + CHECK_INTERVAL);
        }
        None
    }

    pub fn handle_usage(
        &mut self,
        state: &mut State,
        pod: &Pod,
        files: Option<&PodValues>,
        usage: Option<PerLevel<MemoryUsage>>,
        now: Now,
    ) {
        self.is_checking = false;
        let (Some(usage), Some(files)) = (usage, files) else { return };
        let earlier = std::mem::take(&mut self.stalls);
        for (level, high) in watched_levels(state.policy(), pod, files) {
            // A workload that streams through the page cache also sits at `memory.high`, but it makes progress.
            if usage[level].total <= high || usage[level].least_safe_limit() <= high {
                continue;
            }
            let since = earlier.iter().find(|stall| stall.level == level).map(|stall| stall.since);
            self.stalls.push(Stall { level, since: since.unwrap_or(now.steady) });
            match since {
                None => report_stall(state, pod, level, usage[level].total, high, now),
                Some(since) => unthrottle_when_due(state, pod, level, now.steady - since, now),
            }
        }
    }
}

/// Returns each `memory.high` that is not a brake. A brake has a deadline of its own.
fn watched_levels(policy: &NodePolicy, pod: &Pod, files: &PodValues) -> Vec<(Level, u64)> {
    let brakes =
        [&pod.status.actuated, &pod.admission.allocated].map(|sizing| pod_brakes(policy, pod, sizing));
    let levels = files.levels().filter(|&level| !brakes.iter().flatten().any(|brake| brake.level == level));
    levels.filter_map(|level| Some((level, files[level][File::MemoryHigh].number()?))).collect()
}

fn report_stall(state: &mut State, pod: &Pod, level: Level, used: u64, high: u64, now: Now) {
    let message = format!(
        "{} is stalled: it uses {}, above its memory.high of {}, and cannot give it back",
        pod.spec.describe(level),
        approximate_bytes(used),
        approximate_bytes(high),
    );
    state.record(pod, EventReason::MemoryThrottled, message, now);
}

fn unthrottle_when_due(state: &mut State, pod: &Pod, level: Level, stalled_for: Duration, now: Now) {
    let is_due = state.policy().throttling_deadline.is_some_and(|deadline| stalled_for >= deadline);
    if !is_due || pod.is_unthrottled(level) {
        return;
    }
    let place = pod.spec.describe(level);
    let message =
        format!("{place} loses its memory.high until it restarts, so that it runs or meets its limit");
    state.record(pod, EventReason::MemoryThrottleLifted, message, now);
    state.edit(pod.uid, Save::Now, |pod| match level {
        Level::Pod => pod.status.unthrottled = true,
        Level::Container(index) => pod.status.containers[index].unthrottled = true,
    });
}
