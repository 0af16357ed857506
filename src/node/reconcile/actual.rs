//! The limits that a pod's files hold, where they are not those that resizelet has written. They are only
//! shown. What is to be written still follows from the allocation.

use super::work::Work;
use crate::model::{CPU_PERIOD_MICROS, File, Level, NodePolicy, Pod, PodValues, Resource, Sizing, Uid};
use crate::node::owner_settings::manages;
use crate::node::state::{Hint, Save, State};
use crate::node::values::stated_values;

/// Keeps the pod's `observed` size up to date with the latest reading of its files.
pub fn follow_files(state: &mut State, work: &Work, uid: Uid) {
    let Some(pod) = state.pod(uid).filter(|pod| pod.status.started_at.is_some()) else { return };
    let Some(found) = work.files.values().filter(|_| !work.job.is_preparing()) else { return };
    let observed = observed_size(state.policy(), &pod, found);
    if observed != pod.status.observed {
        state.edit_without_reconciling(uid, Save::Later, |pod| pod.status.observed = observed);
    }
}

/// Takes in a reading that was made for a request, so that the request sees an edit that no poll has
/// found yet.
pub fn note_reading_for_request(state: &mut State, pod: &Pod, found: &PodValues) {
    let allocated = &pod.admission.allocated;
    let target = stated_values(state.policy(), pod, allocated);
    let is_limit = |file: File| file == File::limit_of(file.resource());
    let is_edited = |file| {
        (is_limit(file) || manages(pod, allocated, file))
            && found.containers[0][file] != target.containers[0][file]
    };
    if !File::ALL.into_iter().any(is_edited) {
        return;
    }
    let observed = observed_size(state.policy(), pod, found);
    state.edit(pod.uid, Save::Later, |pod| {
        pod.status.observed = observed;
        if let Some(adoption) = &mut pod.status.adoption {
            adoption.drifted = true;
        }
    });
    state.schedule().hint(pod.uid, Hint::Reread);
}

/// A request is in no file, so it is only kept from exceeding its limit.
fn observed_size(policy: &NodePolicy, pod: &Pod, found: &PodValues) -> Option<Box<Sizing>> {
    let actuated = &pod.status.actuated;
    let written = stated_values(policy, pod, actuated);
    if *found == written {
        return None;
    }
    let allocated = stated_values(policy, pod, &pod.admission.allocated);
    let mut observed = actuated.clone();
    for level in actuated.levels() {
        for (file, scale) in [(File::CpuMax, CPU_PERIOD_MICROS / 1000), (File::MemoryMax, 1)] {
            let (resource, value) = (file.resource(), found[level][file]);
            let is_shown = level != Level::Pod || actuated.pod.limit(resource).is_some();
            if is_shown && value != written[level][file] && value != allocated[level][file] {
                set_limit(
                    &mut observed,
                    level,
                    resource,
                    value.number().map(|number| number.div_ceil(scale)),
                );
            }
        }
    }
    (observed != *actuated).then(|| Box::new(observed))
}

fn set_limit(sizing: &mut Sizing, level: Level, resource: Resource, limit: Option<u64>) {
    let own = &mut sizing[level];
    own.limits[resource] = limit;
    own.requests[resource] = own.requests[resource].map(|request| request.min(limit.unwrap_or(request)));
}
