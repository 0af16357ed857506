//! What follows when a pod's allocation cannot be put into force: it is shown, and tried again.

use super::work::Work;
use crate::model::{InProgress, Obstacle, Uid};
use crate::node::allocate::resize_events;
use crate::node::now::Now;
use crate::node::state::{Save, State};
use crate::sizing::Cooldown;

pub fn report(state: &mut State, work: &mut Work, uid: Uid, obstacle: Obstacle, now: Now) {
    let Some(pod) = state.pod(uid).filter(|pod| !pod.is_ending()) else { return };
    if pod.status.started_at.is_none() {
        return state.undo_creation(&pod, obstacle.to_string(), now);
    }
    let obstacle = match obstacle {
        Obstacle::Held(found) => Obstacle::Held(work.cooldown.record_holds(pod.holds(), found)),
        failed @ Obstacle::Failed(_) => failed,
    };
    if Cooldown::applies_to(obstacle.holds()) {
        work.retry.wait(state, uid, Cooldown::SAMPLE_INTERVAL, now);
    } else {
        work.retry.back_off(state, uid, now);
    }
    let mut in_progress =
        pod.status.in_progress.clone().unwrap_or_else(|| InProgress::new(pod.intent.generation, now.wall));
    if !pod.obstacle().is_some_and(|earlier| earlier.is_like(&obstacle)) {
        resize_events::record_error(state, &pod, in_progress.generation, &obstacle, now);
    }
    in_progress.obstacle = Some(obstacle);
    state.edit(uid, Save::Later, |pod| pod.status.in_progress = Some(in_progress));
}
