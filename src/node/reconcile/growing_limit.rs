//! What follows from the usage under one memory limit that has a ceiling: it grows, waits for room, or goes back.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::brake_checks::WantedChecks;
use super::brake_wait::Wait;
use super::task::{BrakeAction, BrakeCheck};
use crate::model::{ExitReason, Level, Pod, Resource};
use crate::node::now::Now;
use crate::node::overrides::ceiling;
use crate::node::state::State;
use crate::sizing::brake::{BrakeMonitor, BrakeSample, Cause, Need};
use crate::sizing::growth::{GiveBack, Shortage, Step};

/// A workload that waits is checked this often, since less room than it has asked for may come free.
const WAITING_INTERVAL: Duration = Duration::from_millis(250);
const LIFTED_INTERVAL: Duration = Duration::from_secs(1);
/// A limit that has grown is checked this often for what it could give back.
const GROWN_INTERVAL: Duration = Duration::from_secs(2);
/// An allocated size usually comes into force within this time.
const WRITE_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct BrakeInForce {
    pub at: u64,
    /// It was set for a lower limit than the one in force.
    pub is_lowered: bool,
}

pub struct GrowingLimit {
    pub level: Level,
    in_force: u64,
    brake: Option<BrakeInForce>,
    monitor: BrakeMonitor,
    wait: Option<Wait>,
    give_back: GiveBack,
    grew_at: Option<Instant>,
    killed_at: Option<Timestamp>,
}

impl GrowingLimit {
    pub fn new(pod: &Pod, level: Level, now: Now) -> Self {
        let stored = pod.status.brakes.wait_of(level);
        Self {
            level,
            in_force: stored.map_or(pod.status.actuated[level].memory_limit_or_max(), |wait| wait.limit),
            brake: None,
            monitor: BrakeMonitor::default(),
            wait: stored.map(|stored| Wait::resume(stored, Cause::Pinned, now)),
            give_back: GiveBack::default(),
            grew_at: None,
            killed_at: last_unbraked_kill(pod),
        }
    }

    /// Takes in the limit and the brake that are in force, and returns the deadline of a wait.
    pub fn follow(
        &mut self,
        state: &mut State,
        pod: &Pod,
        brake: Option<BrakeInForce>,
        now: Now,
    ) -> Option<Instant> {
        self.brake = brake;
        self.follow_limit(state, pod, now);
        self.grow_after_unbraked_kill(state, pod, now);
        self.wait.as_mut()?.lift_when_due(state, pod, now)
    }

    pub fn add_check(&self, pod: &Pod, wanted: &mut WantedChecks, now: Now) {
        let Some(action) = self.action(pod, now) else { return };
        let pressure = self.monitor.pressure_request(now.steady).filter(|_| self.brake.is_some());
        wanted.checks.push(BrakeCheck { level: self.level, action, pressure });
        let interval = match &self.wait {
            _ if action == BrakeAction::Lift => Some(LIFTED_INTERVAL),
            Some(_) => Some(WAITING_INTERVAL),
            None => is_grown(pod, self.level).then_some(GROWN_INTERVAL),
        };
        wanted.interval = wanted.interval.into_iter().chain(interval).min();
        wanted.is_urgent |= self.wait.as_ref().is_some_and(|wait| !wait.is_lifted());
    }

    /// Asks for more memory if that is needed. Returns the limit to go down to, if that is due.
    pub fn handle_sample(
        &mut self,
        state: &mut State,
        pod: &Pod,
        sample: Option<BrakeSample>,
        now: Now,
    ) -> Option<u64> {
        // A plan has reported a new limit in this turn, and the next check is judged by that.
        if self.in_force != pod.status.actuated[self.level].memory_limit_or_max() {
            return None;
        }
        let Some(sample) = sample else {
            self.handle_unknown_usage(state, pod, now);
            return None;
        };
        self.handle_need(state, pod, sample, now);
        self.due_give_back(state, pod, sample, now)
    }

    pub fn note_failed_give_back(&mut self) {
        self.give_back.note_failed_trial();
    }

    /// The new cgroup of a Docker container has no brake until it is seen. One that needs more as it starts would
    /// be killed at every start.
    fn grow_after_unbraked_kill(&mut self, state: &mut State, pod: &Pod, now: Now) {
        let killed_at = last_unbraked_kill(pod);
        if std::mem::replace(&mut self.killed_at, killed_at) != killed_at && killed_at.is_some() {
            let step = self.step(state, Cause::Pinned, self.in_force, 0, now);
            // A limit that cannot grow is a plain one, and the kill has been reported.
            drop(ceiling::grow(state, pod, self.level, step, false, now));
        }
    }

    fn step(&self, state: &State, cause: Cause, limit: u64, pinned: u64, now: Now) -> Step {
        let since_last_growth = self.grew_at.map(|at| now.steady - at);
        Step::of(Shortage {
            cause,
            limit,
            pinned,
            since_last_growth,
            free_room: state.ledger().free().memory,
        })
    }

    /// Growth cancels a decrease by asking for the limit in force. A cgroup that has no limit yet takes an ordinary
    /// step from the limit that it was about to get.
    fn step_in_place_of_decrease(
        &self,
        state: &State,
        pod: &Pod,
        cause: Cause,
        pinned: u64,
        now: Now,
    ) -> Step {
        match pod.status.actuated[self.level].limit(Resource::Memory) {
            Some(limit) => Step { needed: limit, wanted: limit },
            None => self.step(
                state,
                cause,
                pod.admission.allocated[self.level].memory_limit_or_max(),
                pinned,
                now,
            ),
        }
    }

    /// A wait ends with the limit or the brake that it was at.
    fn follow_limit(&mut self, state: &mut State, pod: &Pod, now: Now) {
        let from =
            std::mem::replace(&mut self.in_force, pod.status.actuated[self.level].memory_limit_or_max());
        if from != self.in_force {
            self.monitor.note_new_limit();
            if !is_grown(pod, self.level) {
                self.give_back = GiveBack::default();
            }
        }
        if let Some(wait) = self.wait.take_if(|_| from != self.in_force || self.brake.is_none()) {
            wait.end(state, pod, now);
            if self.in_force > from && self.in_force <= pod.grown_limits()[self.level] {
                wait.record_growth(state, pod, from, now);
                self.give_back.note_growth(wait.cause);
                self.grew_at = Some(now.steady);
            }
        }
    }

    /// Returns `None` if the cgroup needs no check.
    fn action(&self, pod: &Pod, now: Now) -> Option<BrakeAction> {
        // After a failure, a start of the workload may have gone unseen.
        let may_have_cgroup = !pod.capabilities().stop_removes_cgroup
            || pod.status.containers[0].is_running()
            || pod.obstacle().is_some();
        // A plan removes a brake that is no longer due, but it may wait for the store or an owner indefinitely. So
        // the check lifts that brake too.
        let may_have_old_brake = pod.is_restoring()
            || pod.ceiling().is_none()
            || (pod.status.in_progress.is_some() && !pod.is_lowering(self.level));
        match &self.wait {
            Some(wait) if wait.is_lifted() => Some(BrakeAction::Lift),
            _ if self.brake.is_none() && may_have_old_brake => Some(BrakeAction::Lift),
            _ if self.brake.is_none() || !may_have_cgroup => {
                (is_grown(pod, self.level) || self.wait.is_some()).then_some(BrakeAction::Read)
            }
            Some(wait)
                if self.monitor.has_leaked()
                    && (!pod.is_raising(self.level) || wait.length(now) >= WRITE_TIME) =>
            {
                Some(BrakeAction::Freeze)
            }
            _ => Some(BrakeAction::Watch),
        }
    }

    /// The workload may be stalled, so the deadline must run.
    fn handle_unknown_usage(&mut self, state: &mut State, pod: &Pod, now: Now) {
        if self.wait.is_none() && self.brake.is_some() {
            self.wait = Some(Wait::begin(state, pod, self.level, Cause::Pinned, now));
        }
    }

    fn handle_need(&mut self, state: &mut State, pod: &Pod, sample: BrakeSample, now: Now) {
        let Some(brake) = self.brake else { return ceiling::withdraw(state, pod, self.level, now) };
        match self.monitor.add_sample(sample, brake.at, self.in_force, now.steady) {
            Need::Nothing => {
                if let Some(wait) = self.wait.take_if(|_| !pod.is_raising(self.level)) {
                    wait.end(state, pod, now);
                }
                if self.level != Level::Pod
                    || pod.status.brakes.waits.iter().all(|wait| wait.level == Level::Pod)
                {
                    ceiling::withdraw(state, pod, self.level, now);
                }
            }
            Need::More(cause) if self.wait.is_none() => {
                self.wait = Some(Wait::begin(state, pod, self.level, cause, now));
                self.ask(state, pod, sample, now);
            }
            Need::More(_) | Need::Unclear => self.ask(state, pod, sample, now),
        }
    }

    fn ask(&mut self, state: &mut State, pod: &Pod, sample: BrakeSample, now: Now) {
        let Some(cause) = self.wait.as_ref().map(|wait| wait.cause) else { return };
        let pinned = sample.usage.pinned();
        let step = if pod.is_lowering(self.level) {
            self.step_in_place_of_decrease(state, pod, cause, pinned, now)
        } else if self.brake.is_some_and(|brake| brake.is_lowered) {
            // The decrease is withdrawn, and the brake is about to rise.
            return;
        } else {
            self.step(state, cause, self.in_force, pinned, now)
        };
        let Some(wait) = self.wait.as_mut().filter(|_| !pod.is_raising(self.level)) else { return };
        // Whoever has just resized the pod would otherwise be told that the resize is Deferred.
        let is_about_to_complete = pod.status.in_progress.is_some()
            && pod.obstacle().is_none()
            && pod.trial().is_none()
            && wait.length(now) < WRITE_TIME;
        if let Err(why) = ceiling::grow(state, pod, self.level, step, !is_about_to_complete, now) {
            wait.note_refusal(state, pod, why, now);
        }
    }

    fn due_give_back(&mut self, state: &State, pod: &Pod, sample: BrakeSample, now: Now) -> Option<u64> {
        let has_own_limit = pod.actual()[self.level] == pod.status.actuated[self.level];
        if self.wait.is_some()
            || pod.status.in_progress.is_some()
            || !has_own_limit
            || !is_grown(pod, self.level)
        {
            return None;
        }
        let is_room_wanted = state.ledger().deferred().any(|other| other.desired_increase().memory > 0);
        let base = pod.base()[self.level].limit(Resource::Memory)?;
        // While a lower base is not admitted, the limit cannot go below the earlier one.
        let floor = base.max(pod.allocated_base()[self.level].limit(Resource::Memory).unwrap_or(0));
        let limit = self.in_force.min(pod.intent.desired[self.level].memory_limit_or_max());
        let lower =
            self.give_back.add_sample(sample.usage.pinned(), floor, limit, is_room_wanted, now.steady)?;
        Some(if lower == floor { base } else { lower })
    }
}

fn is_grown(pod: &Pod, level: Level) -> bool {
    pod.intent.desired[level].memory_limit_or_max() > pod.base()[level].memory_limit_or_max()
}

fn last_unbraked_kill(pod: &Pod) -> Option<Timestamp> {
    let exit = pod.status.containers[0].latest_exit().filter(|_| !pod.capabilities().keeps_memory_high)?;
    (exit.reason == ExitReason::OOMKilled).then_some(exit.finished_at)
}
