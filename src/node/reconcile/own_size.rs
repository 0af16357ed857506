//! Gives a pod that ends with a temporary size its own size back. With the CPU limit of a parked pod, no
//! grace period would be long enough, and an owner would keep the temporary size for every later run.

use super::job::Job;
use super::plan::Write;
use super::task::Task;
use super::work::Work;
use crate::model::{EventReason, File, Level, NodePolicy, Pod, Resource, Sizing};
use crate::node::now::Now;
use crate::node::owner_settings::manages;
use crate::node::state::{Save, State};
use crate::node::values::pod_values;

/// The size that an ending pod must get back, if its overrides are dropped now.
pub fn due_to(pod: &Pod) -> Option<Sizing> {
    let overrides = &pod.overrides;
    let is_temporary = if pod.capabilities().outlives_pod {
        // A release has either refused a temporary size, or restored the limits from before the adoption.
        pod.admission.eviction.is_some()
            && (overrides.parking.is_some() || overrides.timed.is_some() || !overrides.lent.is_empty())
    } else {
        overrides.parking.is_some()
    };
    (is_temporary && pod.status.finished_at.is_none()).then(|| pod.sizing_to_restore())
}

/// Waits for a cancelled plan, which could still write the temporary size. After a failure, the pod is
/// stopped before the next attempt.
pub fn restore(policy: &NodePolicy, work: &mut Work, pod: &Pod, is_stopped: bool) -> Option<Task> {
    let own = pod.overrides.own_size.as_ref()?;
    if !work.job.is_idle() || (work.own_size_has_failed && !(is_stopped && work.is_idle())) {
        return None;
    }
    work.job.begin(Job::RestoringSize);
    Some(Task::RestoreSize(writes(policy, pod, own)))
}

/// A pod that resizelet started needs only its CPU limit, which takes no room. A lower memory limit would
/// need a trial, so memory only rises.
fn writes(policy: &NodePolicy, pod: &Pod, own: &Sizing) -> Vec<Write> {
    let (from, to) = (pod_values(policy, pod, &pod.status.actuated), pod_values(policy, pod, own));
    let is_restored = |level, file: File| {
        if !pod.capabilities().outlives_pod {
            return file == File::CpuMax;
        }
        level != Level::Pod
            && [own, &pod.admission.allocated, &pod.status.actuated]
                .into_iter()
                .any(|sizing| manages(pod, sizing, file))
            && (file.resource() == Resource::Cpu || from[level][file] < to[level][file])
    };
    let mut writes = Vec::new();
    for level in to.levels() {
        for file in File::ALL.into_iter().filter(|&file| is_restored(level, file)) {
            writes.push(Write { level, file, from: from[level][file], to: to[level][file] });
        }
    }
    writes
}

pub fn handle_restored(state: &mut State, work: &mut Work, pod: &Pod, result: Result<(), String>, now: Now) {
    work.job.finish();
    if let Err(why) = result {
        if std::mem::replace(&mut work.own_size_has_failed, true) {
            work.retry.back_off(state, pod.uid, now);
        } else {
            state.record(pod, EventReason::Failed, format!("it still has its temporary size: {why}"), now);
        }
        // Only an owner keeps the size, and a release gives up on an owner that does not answer.
        if pod.capabilities().outlives_pod && pod.intent.deletion.is_none() {
            return;
        }
    }
    state.edit(pod.uid, Save::Later, |pod| pod.overrides.own_size = None);
}
