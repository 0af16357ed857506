//! Turns a pod's desired size into its allocated size, or marks it as pending.

use super::{fit, resize_events};
use crate::model::{
    AdmissionFailure, EventReason, Grown, Hold, InProgress, Level, Obstacle, Pending, Pod, Resource, Sizing,
    Uid,
};
use crate::node::now::Now;
use crate::node::owner_settings::claim_files;
use crate::node::state::{Hint, Save, State};

/// What came of an attempt to admit a pod's desired size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admitted {
    Allocated,
    /// The pod had that size already.
    Unchanged,
    /// The pod's `pending` condition says why not.
    Pending,
}

/// `pod` must include all edits so far.
pub fn admit(state: &mut State, pod: &Pod, now: Now) -> Admitted {
    match fit::check_desired(state, pod) {
        Ok(()) if pod.intent.desired == pod.without_boost(&pod.admission.allocated) && !pod.has_drifted() => {
            state.edit(pod.uid, Save::Now, note_admitted);
            Admitted::Unchanged
        }
        Ok(()) => {
            allocate(state, pod, now);
            Admitted::Allocated
        }
        Err(failure) => {
            withdraw_unwanted_decrease(state, pod, now);
            set_pending(state, pod, failure, now);
            Admitted::Pending
        }
    }
}

/// Allocates the pod's desired size, which must have passed [`fit::check_desired`].
pub fn allocate(state: &mut State, pod: &Pod, now: Now) {
    resize_events::record_started(state, pod, now);
    state.edit(pod.uid, Save::Now, |pod| {
        if pod.desired_size_keeps_boost() {
            pod.admission.allocated = pod.intent.desired.with_cpu_of(&pod.admission.allocated);
        } else {
            pod.admission.allocated = pod.intent.desired.clone();
            pod.overrides.boost = None;
        }
        note_admitted(pod);
        pod.raise_charge();
    });
    begin_actuation(state, pod, now);
}

fn note_admitted(pod: &mut Pod) {
    pod.admission.stop_waiting();
    if let Some(grown) = pod.overrides.grown.take() {
        pod.overrides.grown = Grown { allocated_base: grown.base.clone(), ..*grown }.if_above_base();
    }
}

/// A request that is not admitted must not keep a workload at its brake. So growth is allocated without it, if
/// the growth has room.
pub fn allocate_growth_alone(state: &mut State, pod: &Pod, sizing: Sizing, now: Now) {
    if sizing != pod.admission.allocated && fit::check_allocation(state, pod, sizing.clone()).is_ok() {
        state.edit(pod.uid, Save::Now, |pod| {
            pod.admission.allocated = sizing;
            pod.raise_charge();
        });
        begin_actuation(state, pod, now);
    }
}

/// Moves a pending resize between Deferred and Infeasible after allocatable has changed. One that
/// fits now joins the queue, so that it is allocated in its turn.
pub fn reassess_pending(state: &mut State, uid: Uid, now: Now) {
    let Some(pod) = state.pod(uid) else { return };
    let Some(pending) = &pod.admission.pending else { return };
    match fit::check_desired(state, &pod) {
        Err(failure) => set_pending(state, &pod, failure, now),
        Ok(()) => {
            let queued = Pending { failure: AdmissionFailure::Deferred(Vec::new()), wait: None, ..*pending };
            state.edit(uid, Save::Later, |pod| pod.admission.pending = Some(queued));
        }
    }
}

/// Marks a pod's files as out of date. `before` is the pod as it was before the change.
///
/// A hold that the change does not touch stays until the next look at the usage, so that no
/// container is restarted for memory that cannot move yet.
pub fn begin_actuation(state: &mut State, before: &Pod, now: Now) {
    state.edit(before.uid, Save::Now, |pod| {
        let hold_stays = before.holds().iter().any(|hold| is_untouched(hold, before, pod));
        let obstacle = hold_stays.then(|| Obstacle::Held(before.holds().to_vec()));
        pod.status.in_progress = Some(InProgress {
            obstacle,
            from: Some(Box::new(before.actual().clone())),
            ..InProgress::new(pod.intent.generation, now.wall)
        });
        claim_files(pod);
        if let Some(adoption) = &mut pod.status.adoption {
            adoption.drifted = adoption.has_outdated_limit();
        }
    });
    let is_by_ceiling = before.intent.generations_by_ceiling > 0 && !before.has_pending_request();
    state.schedule().hint(before.uid, if is_by_ceiling { Hint::ResetRetry } else { Hint::ResetBackOff });
    if before.obstacle().is_some() {
        state.schedule().hint(before.uid, Hint::Recheck);
    }
}

/// Whether the held cgroup is allocated the same memory `after` a change as `before` it.
fn is_untouched(hold: &Hold, before: &Pod, after: &Pod) -> bool {
    let (spec, old, new) = (&after.spec, &before.admission.allocated, &after.admission.allocated);
    let mut held = new.levels().filter(|&level| spec.container_name(level) == hold.container.as_deref());
    held.any(|level| match level {
        Level::Pod => new.limit(spec, Resource::Memory) == old.limit(spec, Resource::Memory),
        Level::Container(_) => !new[level].differs_in(&old[level], Resource::Memory),
    })
}

/// Takes back a memory decrease that is not yet in force, once the pod is meant to have more than
/// that. Otherwise it could be written, and kill, while the newer request waits for room.
fn withdraw_unwanted_decrease(state: &mut State, pod: &Pod, now: Now) {
    let (allocated, desired) = (&pod.admission.allocated, &pod.intent.desired);
    let is_unwanted = |level| {
        pod.is_lowering(level)
            && allocated[level].memory_limit_or_max() < desired[level].memory_limit_or_max()
    };
    if !allocated.levels().any(is_unwanted) {
        return;
    }
    state.edit(pod.uid, Save::Now, |pod| {
        // If one container has grown and another has not yet shrunk, the requests in force add up
        // to room that the pod was never given. Then only the limits go back, which take no room.
        let has_room = pod.status.actuated.requests(&pod.spec).memory <= pod.admission.charged.memory;
        for level in pod.admission.allocated.levels() {
            let in_force = pod.status.actuated[level];
            if has_room {
                pod.admission.allocated[level].copy_from(&in_force, Resource::Memory);
            } else if pod.is_lowering(level) {
                pod.admission.allocated[level].limits.memory = in_force.limits.memory;
            }
        }
        let allocated = pod.without_boost(&pod.admission.allocated);
        if let Some(grown) = pod.overrides.grown.as_mut().filter(|grown| grown.base != grown.allocated_base) {
            grown.allocated_base = allocated;
        }
        pod.status.clear_obstacle();
    });
    state.schedule().hint(pod.uid, Hint::ResetBackOff);
    let message = "a memory decrease that was not yet in force is withdrawn, since more is asked for now";
    state.record(pod, EventReason::ResizeWithdrawn, message.to_owned(), now);
}

fn set_pending(state: &mut State, pod: &Pod, failure: AdmissionFailure, now: Now) {
    let generation = pod.intent.generation;
    let same_reason =
        pod.admission.pending.as_ref().filter(|old| old.failure.is_deferred() == failure.is_deferred());
    if same_reason.is_some_and(|old| old.generation == generation) {
        return;
    }
    // A handover has events of its own, and is no cause for a warning.
    if pod.awaited_handover().is_none() {
        resize_events::record_pending(state, pod, &failure, now);
    }
    let since = same_reason.map_or(now.wall, |old| old.since);
    state.edit(pod.uid, Save::Now, |pod| {
        pod.admission.pending = Some(Pending::new(failure, generation, since))
    });
}
