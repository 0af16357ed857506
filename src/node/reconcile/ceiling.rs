//! Follows all the memory limits of a pod that has a ceiling, and gives back their growth together.

use super::brake_checks::WantedChecks;
use super::growing_limit::{BrakeInForce, GrowingLimit};
use crate::model::{File, Level, NodePolicy, Pod, PodValues, Uid, Value};
use crate::node::now::Now;
use crate::node::overrides::ceiling;
use crate::node::state::{State, Timer};
use crate::node::values::{pod_brakes, pod_values};
use crate::sizing::brake::BrakeSample;

#[derive(Default)]
pub struct Ceiling {
    limits: Vec<GrowingLimit>,
    /// The generation that gives memory back, while it is under way.
    giving_back: Option<u64>,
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
                pod.admission.allocated.levels().map(|level| GrowingLimit::new(&pod, level, now)).collect();
        }
        let brakes = pod_brakes(state.policy(), &pod, &pod.status.actuated);
        let mut deadlines = Vec::new();
        for limit in &mut self.limits {
            let due_at = brakes.iter().find(|brake| brake.level == limit.level).map(|brake| brake.at);
            let brake = lowered_brake(state.policy(), &pod, limit.level, due_at, files)
                .or(due_at.map(|at| BrakeInForce { at, is_lowered: false }));
            deadlines.extend(limit.follow(state, &pod, brake, now));
        }
        if let Some(deadline) = deadlines.into_iter().min() {
            state.schedule().set_timer(uid, Timer::BrakeDeadline, deadline);
        }
        self.withdraw_failed_give_back(state, uid, now);
        // Until the removal of a ceiling is in force, its brakes may still stand.
        if !has_ceiling && pod.status.in_progress.is_none() {
            *self = Self::default();
        }
    }

    /// Whether the pod has a ceiling, or had one whose removal is not yet in force.
    pub fn may_have_brakes(&self) -> bool {
        !self.limits.is_empty()
    }

    pub fn wanted_checks(&self, state: &State, uid: Uid, now: Now) -> WantedChecks {
        let mut wanted = WantedChecks::default();
        let Some(pod) = state.ledger().get(uid) else { return wanted };
        for limit in &self.limits {
            limit.add_check(pod, &mut wanted, now);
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
            if let Some(&(level, sample)) = samples.iter().find(|(level, _)| *level == limit.level) {
                lower.extend(limit.handle_sample(state, &pod, sample, now).map(|to| (level, to)));
            }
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
            limit.note_failed_give_back();
            in_force.push((limit.level, pod.status.actuated[limit.level].memory_limit_or_max()));
        }
        ceiling::set_limits(state, &pod, &in_force, now);
    }
}

/// Returns the brake that a decrease has left below `due_at`, the brake of the limit in force. A decrease lowers the
/// brake first, and can be held or withdrawn before it lowers the limit.
fn lowered_brake(
    policy: &NodePolicy,
    pod: &Pod,
    level: Level,
    due_at: Option<u64>,
    files: Option<&PodValues>,
) -> Option<BrakeInForce> {
    let at = files.filter(|_| pod.status.in_progress.is_some())?[level][File::MemoryHigh].number()?;
    let unbraked = || pod_values(policy, pod, &pod.status.actuated)[level][File::MemoryHigh];
    let due = due_at.map_or_else(unbraked, Value::Number);
    (Value::Number(at) < due).then_some(BrakeInForce { at, is_lowered: true })
}
