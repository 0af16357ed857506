//! When a pod's brakes are checked. A pod that stays below its brakes is checked only when the kernel says so.

use std::time::{Duration, Instant};

use super::task::{BrakeAction, BrakeCheck, Task};
use crate::model::{Level, Pod, Uid};
use crate::node::now::Now;
use crate::node::state::{State, Timer};

/// Cache that streams through a cgroup raises events without end, so those start a check at most this often.
const EVENT_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The checks that a pod needs now.
#[derive(Default)]
pub struct WantedChecks {
    pub checks: Vec<BrakeCheck>,
    /// They are repeated this often, whatever the kernel reports.
    pub interval: Option<Duration>,
    /// A workload is waiting at its brake, so an event starts a check at once.
    pub is_urgent: bool,
}

#[derive(Default)]
pub struct BrakeChecks {
    is_running: bool,
    /// Since the last check began, the kernel has reported an event, or something has happened that it does not report.
    is_requested: bool,
    has_failed: bool,
    ended_at: Option<Instant>,
    /// What the last check was to do.
    actions: Vec<(Level, BrakeAction)>,
    /// How many runs the pod's containers had begun by the last check. A new run may have a new cgroup.
    runs: u64,
}

impl BrakeChecks {
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    pub fn has_begun(&self) -> bool {
        !self.actions.is_empty()
    }

    /// A pod has one check at a time, so that a freeze cannot overtake a thaw.
    pub fn check_when_due(
        &mut self,
        state: &mut State,
        uid: Uid,
        wanted: WantedChecks,
        now: Now,
    ) -> Option<Task> {
        let WantedChecks { checks, interval, is_urgent } = wanted;
        if self.is_running || (checks.is_empty() && !self.has_begun() && !self.has_failed) {
            return None;
        }
        let actions: Vec<_> = checks.iter().map(|check| (check.level, check.action)).collect();
        let runs =
            state.ledger().get(uid)?.status.containers.iter().map(|status| u64::from(status.runs)).sum();
        if let Some(ended_at) = self.ended_at.filter(|_| actions == self.actions && runs == self.runs) {
            let after_event = if is_urgent { EVENT_INTERVAL / 10 } else { EVENT_INTERVAL };
            let delays = [
                interval,
                self.is_requested.then_some(after_event),
                self.has_failed.then_some(RETRY_INTERVAL),
            ];
            let due = ended_at + delays.into_iter().flatten().min()?;
            if due > now.steady {
                state.schedule().set_timer(uid, Timer::BrakeCheck, due);
                return None;
            }
        }
        *self = Self { is_running: true, actions, runs, ..Self::default() };
        Some(Task::CheckBrakes(checks))
    }

    /// A pod that is ending gets no more memory, so nothing may hold it. A plan that was under way may yet set a
    /// brake, so this is repeated.
    pub fn lift_all(&mut self, state: &mut State, pod: &Pod, now: Now) -> Option<Task> {
        let levels = pod.admission.allocated.levels().filter(|_| self.has_begun() || pod.ceiling().is_some());
        let checks =
            levels.map(|level| BrakeCheck { level, action: BrakeAction::Lift, pressure: None }).collect();
        let wanted = WantedChecks { checks, interval: Some(RETRY_INTERVAL), is_urgent: false };
        self.check_when_due(state, pod.uid, wanted, now)
    }

    pub fn request_check(&mut self) {
        self.is_requested = true;
    }

    pub fn handle_checked(&mut self, has_failed: bool, now: Now) {
        self.is_running = false;
        self.has_failed = has_failed;
        self.ended_at = Some(now.steady);
    }
}
