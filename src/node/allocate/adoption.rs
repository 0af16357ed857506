//! What limits a workload that has an owner, and how such a workload is adopted and released.

use std::path::Path;

use crate::model::{
    AdmissionFailure, Adoption, Change, ContainerState, Deletion, EventReason, File, InProgress, Invalid,
    NodePolicy, PerResource, Pod, Resource, Resources, Sizing, SizingChange, Uid, reject,
};
use crate::node::now::Now;
use crate::node::owner_settings::claim_files;
use crate::node::state::{Save, State};

/// Checks that the pod `own` may manage the cgroup at `path`. Two pods on one cgroup, or one inside
/// the other, would undo each other's writes and be charged twice for the same room.
pub fn check_no_overlap(state: &State, adoption: &Adoption, path: &Path, own: Uid) -> Result<(), Invalid> {
    for pod in state.ledger().pods().filter(|pod| pod.uid != own && pod.status.finished_at.is_none()) {
        let Some(other) = &pod.status.adoption else { continue };
        if other.owner == adoption.owner {
            reject!("{} is adopted already, as {}", other.owner, pod.key);
        } else if other.overlaps(path) {
            reject!("{} overlaps {}, which is {}", adoption.owner, pod.key, other.owner);
        }
    }
    Ok(())
}

/// An adopted workload runs with the limits that it has, so getting its allocation is a resize like any other.
pub fn mark_as_running(pod: &mut Pod, adoption: Adoption, now: Now) {
    let (wanted, limits) = (pod.admission.allocated.containers[0], adoption.first_limits());
    let requests = PerResource::from_fn(|resource| {
        wanted.requests[resource].map(|request| request.min(limits[resource].unwrap_or(request)))
    });
    let status = &mut pod.status;
    status.actuated.containers[0] = Resources { requests, limits };
    status.containers[0].state =
        ContainerState::Running { since: now.wall, process: None, started_with: wanted };
    status.containers[0].runs = 1;
    status.in_progress = Some(InProgress::new(pod.intent.generation, now.wall));
    status.started_at = Some(now.wall);
    status.adoption = Some(adoption);
    claim_files(pod);
}

/// Checks that the pod's owner, if it has one, can give it its desired size.
pub fn check_owner_supports_desired(policy: &NodePolicy, pod: &Pod) -> Result<(), AdmissionFailure> {
    let Some(adoption) = &pod.status.adoption else { return Ok(()) };
    let desired = &pod.intent.desired.containers[0];
    if let Some(why) = &adoption.unrestartable
        && pod.overrides.parking.is_none()
        && pod.spec.containers[0].restarts_between(&pod.admission.allocated.containers[0], desired)
    {
        let why = format!("its resizePolicy asks for a restart, and {} {why}", adoption.owner);
        return Err(AdmissionFailure::Unsupported(why));
    }
    // A limit can come into force just after its resize was withdrawn. It is being removed again, so no later
    // request is the one that removes it.
    let mut present = pod.status.actuated.containers[0];
    for resource in Resource::ALL.into_iter().filter(|_| pod.intent.generation > 1) {
        if pod.admission.allocated.containers[0].limit(resource).is_none() {
            present.limits[resource] = None;
        }
    }
    match adoption.owner.unsupported_change(&present, desired, policy.capacity.cpu) {
        Some(why) => Err(AdmissionFailure::Unsupported(why)),
        None => Ok(()),
    }
}

/// Checks that the pod's owner, if it has one, could take it from a `temporary` size `back` again.
pub fn check_owner_supports_return(
    policy: &NodePolicy,
    pod: &Pod,
    temporary: &Sizing,
    back: &Sizing,
) -> Result<(), Invalid> {
    let Some(Adoption { owner, .. }) = &pod.status.adoption else { return Ok(()) };
    match owner.unsupported_change(&temporary.containers[0], &back.containers[0], policy.capacity.cpu) {
        Some(why) => reject!("{}: it could not come back: {why}", pod.key),
        None => Ok(()),
    }
}

/// Takes from the owner each limit that a request names with the value that the pod has already. A new value
/// takes the limit once it is allocated.
pub fn claim_named_limits(state: &mut State, before: &Pod, change: &SizingChange) {
    let (Some(adoption), Some((_, change))) = (&before.status.adoption, change.containers.first()) else {
        return;
    };
    for resource in Resource::ALL {
        let (named, first) = (change.limits[resource], adoption.first_limits()[resource]);
        let file = File::limit_of(resource);
        if named != Change::Keep && named.applied_to(first) == first && adoption.is_untouched(file) {
            state.edit(before.uid, Save::Now, |pod| {
                if let Some(adoption) = &mut pod.status.adoption {
                    adoption.untouched.retain(|&other| other != file);
                    if pod.status.in_progress.is_some() {
                        adoption.drifted = adoption.has_outdated_limit();
                    }
                }
                claim_files(pod);
            });
        }
    }
}

/// Stops managing an adopted workload, and so frees its room. The workload keeps running.
pub fn release(state: &mut State, pod: &Pod, now: Now) {
    if let Some(adoption) = &pod.status.adoption
        && pod.intent.deletion.is_none()
    {
        state.record(pod, EventReason::Released, format!("{} is no longer managed", adoption.owner), now);
        state.mark_deleted(pod.uid, Deletion::after(0, now.wall));
    }
}
