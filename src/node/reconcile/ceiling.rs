//! What follows from the usage of a pod that has a memory ceiling: a limit grows, waits for room, or goes back.

use std::time::{Duration, Instant};

use super::brake_checks::WantedChecks;
use super::brake_wait::Wait;
use super::task::{BrakeAction, BrakeCheck};
use crate::model::{File, Level, NodePolicy, Pod, PodValues, Resource, Uid, Value};
use crate::node::brakes::Brake;
use crate::node::now::Now;
use crate::node::overrides::ceiling;
use crate::node::state::{State, Timer};
use crate::node::values::pod_brakes;
use crate::sizing::brake::{BrakeMonitor, BrakeSample, Cause, Need};
use crate::sizing::growth::{GiveBack, Shortage, Step};

/// A workload that waits is checked this often, since less room than it has asked for may come free.
const WAITING_INTERVAL: Duration = Duration::from_millis(250);
const LIFTED_INTERVAL: Duration = Duration::from_secs(1);
/// A limit that has grown is checked this often for what it could give back.
const GROWN_INTERVAL: Duration = Duration::from_secs(2);
/// An allocated size usually comes into force within this time.
const WRITE_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Ceiling {
    limits: Vec<Limit>,
    /// The generation that gives memory back, while it is under way.
    giving_back: Option<u64>,
}

/// One memory limit of the pod.
struct Limit {
    level: Level,
    in_force: u64,
    brake: Option<Brake>,
    monitor: BrakeMonitor,
    wait: Option<Wait>,
    give_back: GiveBack,
    grew_at: Option<Instant>,
}

impl Ceiling {
    /// Takes in the limits that have come into force, and acts on the deadlines.
    pub fn follow(&mut self, state: &mut State, uid: Uid, files: Option<&PodValues>, now: Now) {
        let Some(pod) = state.pod(uid) else { return };
        let has_ceiling = pod.ceiling().is_some();
        if !has_ceiling && self.limits.is_empty() && pod.status.brakes.waits.is_empty() {
            return;
        }
        if self.limits.is_empty() {
            self.limits =
                pod.admission.allocated.levels().map(|level| Limit::new(&pod, level, now)).collect();
        }
        let brakes = brakes_in_force(state.policy(), &pod, files);
        let mut deadlines = Vec::new();
        for limit in &mut self.limits {
            limit.brake = brakes.iter().copied().find(|brake| brake.level == limit.level);
            limit.follow(state, &pod, now);
            deadlines.extend(limit.wait.as_mut().and_then(|wait| wait.lift_when_due(state, &pod, now)));
        }
        if let Some(deadline) = deadlines.into_iter().min() {
            state.schedule().set_timer(uid, Timer::BrakeDeadline, deadline);
        }
        self.withdraw_failed_give_back(state, uid, now);
        if !has_ceiling {
            *self = Self::default();
        }
    }

    pub fn wanted_checks(&self, state: &State, uid: Uid, now: Now) -> WantedChecks {
        let mut wanted = WantedChecks::default();
        let Some(pod) = state.ledger().get(uid) else { return wanted };
        for limit in &self.limits {
            let Some(action) = limit.action(pod, now) else { continue };
            let pressure = limit.monitor.pressure_request(now.steady).filter(|_| limit.brake.is_some());
            wanted.checks.push(BrakeCheck { level: limit.level, action, pressure });
            let interval = match &limit.wait {
                Some(wait) if wait.is_lifted() => Some(LIFTED_INTERVAL),
                Some(_) => Some(WAITING_INTERVAL),
                None => is_grown(pod, limit.level).then_some(GROWN_INTERVAL),
            };
            wanted.interval = wanted.interval.into_iter().chain(interval).min();
            wanted.is_urgent |= limit.wait.as_ref().is_some_and(|wait| !wait.is_lifted());
        }
        wanted
    }

    pub fn handle_samples(
        &mut self,
        state: &mut State,
        uid: Uid,
        samples: &[(Level, Option<BrakeSample>)],
        now: Now,
    ) {
        let mut lower = Vec::new();
        for limit in &mut self.limits {
            let Some(pod) = state.pod(uid).filter(|pod| !pod.is_ending() && !pod.is_restoring()) else {
                return;
            };
            // A plan has reported a new limit in this turn, and the next check is judged by that.
            if limit.in_force != pod.status.actuated[limit.level].memory_limit_or_max() {
                continue;
            }
            let Some(&(_, sample)) = samples.iter().find(|(level, _)| *level == limit.level) else {
                continue;
            };
            let Some(sample) = sample else {
                limit.handle_unknown_usage(state, &pod, now);
                continue;
            };
            limit.handle_need(state, &pod, sample, now);
            lower.extend(limit.due_give_back(state, &pod, sample, now).map(|to| (limit.level, to)));
        }
        if let Some(pod) = state.pod(uid).filter(|pod| !lower.is_empty() && pod.status.in_progress.is_none())
        {
            ceiling::set_limits(state, &pod, &lower, now);
            self.giving_back = state.ledger().get(uid).map(|pod| pod.intent.generation);
        }
    }

    /// Nobody waits for the memory that is given back, so a decrease that is held is not kept.
    fn withdraw_failed_give_back(&mut self, state: &mut State, uid: Uid, now: Now) {
        let Some(pod) = state.pod(uid) else { return };
        self.giving_back
            .take_if(|generation| *generation != pod.intent.generation || pod.status.in_progress.is_none());
        if pod.holds().is_empty() || self.giving_back.take().is_none() {
            return;
        }
        let mut in_force = Vec::new();
        for limit in self.limits.iter_mut().filter(|limit| pod.is_lowering(limit.level)) {
            limit.give_back.note_failed_trial();
            in_force.push((limit.level, limit.in_force.min(pod.ceiling().unwrap_or(0))));
        }
        ceiling::set_limits(state, &pod, &in_force, now);
    }
}

impl Limit {
    fn new(pod: &Pod, level: Level, now: Now) -> Self {
        let stored = pod.status.brakes.wait_of(level);
        Self {
            level,
            in_force: stored.map_or(pod.status.actuated[level].memory_limit_or_max(), |wait| wait.limit),
            brake: None,
            monitor: BrakeMonitor::default(),
            wait: stored.map(|stored| Wait::resume(stored, Cause::Pinned, now)),
            give_back: GiveBack::default(),
            grew_at: None,
        }
    }

    /// A wait ends with the limit or the brake that it was at.
    fn follow(&mut self, state: &mut State, pod: &Pod, now: Now) {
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
        let has_cgroup = !pod.capabilities().stop_removes_cgroup || pod.status.containers[0].is_running();
        match &self.wait {
            _ if self.brake.is_none() || !has_cgroup => {
                (is_grown(pod, self.level) || self.wait.is_some()).then_some(BrakeAction::Read)
            }
            Some(wait) if wait.is_lifted() => Some(BrakeAction::Lift),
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
        let Some(wait) = self.wait.as_mut().filter(|_| !pod.is_raising(self.level)) else { return };
        let step = if pod.is_lowering(self.level) {
            Step { needed: self.in_force, wanted: self.in_force }
        } else {
            Step::of(Shortage {
                cause: wait.cause,
                limit: self.in_force,
                pinned: sample.usage.pinned(),
                since_last_growth: self.grew_at.map(|at| now.steady - at),
                free_room: state.ledger().free().memory,
            })
        };
        // Whoever has just resized the pod would otherwise be told that the resize is Deferred.
        let is_about_to_complete = pod.status.in_progress.is_some()
            && pod.obstacle().is_none()
            && pod.trial().is_none()
            && wait.length(now) < WRITE_TIME;
        if let Err(why) = ceiling::grow(state, pod, self.level, step, !is_about_to_complete, now) {
            wait.note_refusal(state, pod, why, now);
        }
    }

    /// Returns the limit to go down to, if that is due.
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
        self.give_back.add_sample(sample.usage.pinned(), base, self.in_force, is_room_wanted, now.steady)
    }
}

fn is_grown(pod: &Pod, level: Level) -> bool {
    pod.intent.desired[level].memory_limit_or_max() > pod.base()[level].memory_limit_or_max()
}

/// A decrease lowers the brake before the limit, and can be held between the two.
fn brakes_in_force(policy: &NodePolicy, pod: &Pod, files: Option<&PodValues>) -> Vec<Brake> {
    let mut brakes = pod_brakes(policy, pod, &pod.status.actuated);
    if let Some(files) = files.filter(|_| pod.status.actuated != pod.admission.allocated) {
        for lower in pod_brakes(policy, pod, &pod.admission.allocated) {
            if pod.is_lowering(lower.level) && files[lower.level][File::MemoryHigh] <= Value::Number(lower.at)
            {
                brakes.retain(|brake| brake.level != lower.level);
                brakes.push(lower);
            }
        }
    }
    brakes
}
