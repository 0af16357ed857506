//! Ends a pod that has run for its `activeDeadlineSeconds`.

use std::time::Duration;

use crate::model::{EventReason, Uid};
use crate::node::now::Now;
use crate::node::state::{Save, State, Timer};

/// The time counts from the pod's start, so neither a wait for room nor a pull uses it up.
pub fn end_when_due(state: &mut State, uid: Uid, now: Now) {
    let Some(pod) = state.pod(uid).filter(|pod| !pod.is_ending()) else { return };
    let (Some(seconds), Some(started_at)) = (pod.spec.active_deadline_seconds, pod.status.started_at) else {
        return;
    };
    let Ok(deadline) = started_at.checked_add(Duration::from_secs(seconds.into())) else { return };
    let left = now.until(deadline);
    if left.is_zero() {
        state.record(&pod, EventReason::DeadlineExceeded, pod.spec.deadline_message(), now);
        state.edit(uid, Save::Now, |pod| pod.status.deadline_exceeded_at = Some(now.wall));
    } else {
        state.schedule().set_timer(uid, Timer::Deadline, now.steady + left);
    }
}
