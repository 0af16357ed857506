//! An adopted pod whose workload has not run yet. It holds its room, and nothing is written for it.

use super::job::Job;
use super::task::Task;
use super::work::Work;
use crate::model::{Adoption, EventReason, Invalid, Pod, Resource, Uid, validate_ceiling, validate_sizing};
use crate::node::allocate::adoption::{
    check_no_overlap, check_owner_supports_desired, mark_as_running, release,
};
use crate::node::now::Now;
use crate::node::state::{Save, State, Timer};

pub fn reconcile(state: &mut State, work: &mut Work, uid: Uid, now: Now) -> Vec<Task> {
    let Some(pod) = state.pod(uid) else { return Vec::new() };
    if pod.is_restoring() {
        release(state, &pod, now);
        return Vec::new();
    }
    // With no files to change, a new size takes effect at once.
    if pod.status.in_progress.is_some() || pod.admission.charged != pod.charge_when_actuated() {
        state.edit(uid, Save::Later, |pod| {
            pod.status.in_progress = None;
            pod.status.actuated = pod.admission.allocated.clone();
            pod.admission.charged = pod.charge_when_actuated();
        });
    }
    if !work.job.is_idle() || !work.search.is_due(now.steady) {
        return Vec::new();
    }
    work.job.begin(Job::Preparing);
    vec![Task::FindAwaited]
}

pub fn handle_found(
    state: &mut State,
    work: &mut Work,
    pod: &Pod,
    found: Result<Option<Box<Adoption>>, String>,
    now: Now,
) {
    work.job.finish();
    state.schedule().set_timer(pod.uid, Timer::DriftCheck, work.search.pause(now.steady));
    let refusal = match found {
        Ok(Some(found)) if !pod.is_ending() && !pod.is_restoring() => {
            adopt(state, pod, *found, now).err().map(|why| why.0)
        }
        Ok(_) => None,
        Err(why) => Some(why),
    };
    if let Some(why) = work.search.new_refusal(refusal) {
        state.record(pod, EventReason::NotAdopted, why, now);
    }
}

/// The workload keeps each limit that its pod does not give. Such a limit reserves nothing, since the room for it
/// may not be there.
fn adopt(state: &mut State, pod: &Pod, mut found: Adoption, now: Now) -> Result<(), Invalid> {
    check_no_overlap(state, &found, &found.path, pod.uid)?;
    let mut adopted = pod.clone();
    if let Some(awaited) = &pod.status.adoption {
        found.untouched.clone_from(&awaited.untouched);
    }
    for resource in Resource::ALL {
        let Some(limit) = found.first_limits()[resource] else { continue };
        for sizing in [&mut adopted.intent.desired, &mut adopted.admission.allocated] {
            let own = &mut sizing.containers[0];
            if own.limits[resource].is_none() {
                own.limits[resource] = Some(limit);
                own.requests[resource].get_or_insert(0);
            }
        }
    }
    let owner = found.owner.clone();
    let refused = |why: String| Invalid(format!("{owner} cannot be adopted: {why}"));
    validate_sizing(&adopted.spec, &adopted.admission.allocated).map_err(|why| refused(why.0))?;
    if let Some(ceiling) = adopted.ceiling() {
        validate_ceiling(&adopted.spec, &adopted.intent.desired, ceiling).map_err(|why| refused(why.0))?;
    }
    adopted.qos = adopted.admission.allocated.qos_class(adopted.policy().flexible);
    mark_as_running(&mut adopted, found, now);
    if adopted.admission.pending.is_none() {
        check_owner_supports_desired(state.policy(), &adopted).map_err(|why| refused(why.to_string()))?;
    }
    state.record(pod, EventReason::Started, format!("{owner} has started"), now);
    state.edit(pod.uid, Save::Now, |pod| *pod = adopted);
    Ok(())
}
