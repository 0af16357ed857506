//! The one path of a resize: set the desired size, try to admit it, and once it is admitted start
//! or end the overrides that waited for that. A request sets the base of that size, and the ceiling the growth on top.

use std::sync::Arc;
use std::time::Duration;

use super::{boost, debts};
use crate::model::{
    Author, EventReason, Grown, GrownLimits, Handover, LastChange, Pod, Resource, Sizing, Uid, duration_text,
};
use crate::node::allocate::admission::{self, Admitted};
use crate::node::allocate::fit;
use crate::node::now::Now;
use crate::node::state::{Hint, Save, State};

/// The caller has checked `base`. What the pod has grown by stays on top of it. A new size ends the wait for a handover, unless it comes with another.
pub fn set(
    state: &mut State,
    uid: Uid,
    base: Sizing,
    author: &Arc<Author>,
    handover: Option<Handover>,
    now: Now,
) {
    let default_window = state.policy().trial_window;
    state.edit(uid, Save::Now, |pod| {
        let sizing = pod.with_growth(&base);
        let is_new = sizing != pod.intent.desired || base != *pod.base();
        pod.overrides.grown = pod.growth_on(&base);
        if !keeps_trial_window(pod, &sizing, default_window) {
            pod.intent.trial_window = None;
        }
        if is_new || handover.is_some() {
            pod.intent.last_change = Some(LastChange { author: Arc::clone(author), at: now.wall });
            pod.admission.handover = handover.map(Box::new);
        }
        if is_new {
            pod.intent.generation += 1;
            pod.intent.generations_by_ceiling = 0;
            pod.intent.desired = sizing;
        }
    });
    admit(state, uid, now);
    if state.ledger().get(uid).is_some_and(|pod| pod.admission.pending.is_none() && pod.obstacle().is_some())
    {
        state.schedule().hint(uid, Hint::Recheck);
    }
}

/// Changes how far the pod's memory limits are raised above its base. Its overrides and its last change stay as
/// they are.
pub fn set_growth(state: &mut State, before: &Pod, limits: GrownLimits, now: Now) {
    let (uid, spec) = (before.uid, &before.spec);
    let grown = Grown { base: before.base().clone(), allocated_base: before.allocated_base(), limits };
    let sizing = grown.base.raised_to(spec, &grown.limits);
    let alone = grown.allocated_base.raised_to(spec, &grown.limits).with_cpu_of(&before.admission.allocated);
    // Whoever waits for a decrease must learn that it will not come.
    let replaces_decrease = before.intent.generations_by_ceiling == 0
        && sizing.levels().any(|level| {
            before.is_lowering(level)
                && grown.limits[level] > before.admission.allocated[level].memory_limit_or_max()
        });
    state.edit(uid, Save::Now, |pod| {
        pod.overrides.grown = grown.if_above_base();
        if sizing != pod.intent.desired {
            pod.intent.desired = sizing;
            pod.intent.generation += 1;
            pod.intent.generations_by_ceiling += u64::from(!replaces_decrease);
            if pod.status.in_progress.is_none() && !before.has_pending_request() {
                pod.intent.trial_window = None;
            }
        }
    });
    let Some(pod) = state.pod(uid) else { return };
    if before.has_pending_request() {
        admission::allocate_growth_alone(state, &pod, alone, now);
        admit(state, uid, now);
    } else {
        admission::admit(state, &pod, now);
    }
}

/// Allocates the pod's desired size, or says in its conditions why not.
pub fn admit(state: &mut State, uid: Uid, now: Now) {
    let Some(pod) = state.pod(uid) else { return };
    match admission::admit(state, &pod, now) {
        Admitted::Allocated => after_allocation(state, &pod, now),
        Admitted::Unchanged => finish_waking(state, &pod, now),
        Admitted::Pending => {}
    }
}

/// Tries every deferred resize, if room has come free. One that fits may overtake one that does not.
pub fn retry_deferred(state: &mut State, now: Now) {
    if !state.take_room_freed() {
        return;
    }
    for pod in state.ledger().deferred_within_free_room() {
        if fit::check_desired(state, &pod).is_ok() {
            admission::allocate(state, &pod, now);
            if pod.has_pending_request() {
                after_allocation(state, &pod, now);
            }
        }
    }
}

/// A request can be admitted with nothing to allocate, as when it only asks for more time. Its
/// timer must start all the same. `before` is the pod as it was before the request.
pub fn start_timer_if_size_is_unchanged(state: &mut State, before: &Pod, now: Now) {
    if let Some(pod) = state.pod(before.uid)
        && !pod.has_pending_request()
        && pod.admission.allocated == before.admission.allocated
    {
        start_timer_or_keep_loans(state, &pod, now);
    }
}

/// `before` is the pod as it was before its desired size was allocated.
fn after_allocation(state: &mut State, before: &Pod, now: Now) {
    if !before.desired_size_keeps_boost() {
        for run in before.boosted_runs() {
            boost::record_end(state, before, run.container, "its CPU is resized", now);
        }
    }
    finish_waking(state, before, now);
    start_timer_or_keep_loans(state, before, now);
}

fn finish_waking(state: &mut State, pod: &Pod, now: Now) {
    if pod.overrides.parking.as_ref().is_some_and(|parking| parking.waking) {
        let message = format!("its requests are {} again", pod.intent.desired.requests(&pod.spec));
        state.record_for_request(pod, EventReason::Woken, message, now);
        state.edit(pod.uid, Save::Now, |pod| pod.overrides.parking = None);
    }
}

/// A timed resize runs from its admission. After any other resize, borrowed room is the pod's own.
fn start_timer_or_keep_loans(state: &mut State, pod: &Pod, now: Now) {
    let Some(timed) = &pod.overrides.timed else {
        debts::take(state, pod);
        return;
    };
    let revert_at = now.wall_after(timed.lasts);
    let message = format!("it goes back after {}, at {revert_at:.0}", duration_text(timed.lasts));
    state.record_for_request(pod, EventReason::RevertScheduled, message, now);
    state.edit(pod.uid, Save::Now, |pod| {
        if let Some(timed) = &mut pod.overrides.timed {
            timed.revert_at = Some(revert_at);
        }
    });
}

/// A window that a request chose stays with that request's decrease. A new decrease never gets a window that is
/// shorter than the node's by it.
fn keeps_trial_window(pod: &Pod, new: &Sizing, default_window: Duration) -> bool {
    let old = &pod.intent.desired;
    let changes = |level| new[level].differs_in(&old[level], Resource::Memory);
    let lowers = |level| {
        new[level].memory_limit_or_max() < old[level].memory_limit_or_max()
            || new[level].request(Resource::Memory) < old[level].request(Resource::Memory)
    };
    let has_untouched_decrease = new.levels().any(|level| pod.is_lowering(level) && !changes(level));
    let is_short = pod.intent.trial_window.is_some_and(|window| window < default_window);
    !new.levels().any(changes) || (has_untouched_decrease && !(is_short && new.levels().any(lowers)))
}
