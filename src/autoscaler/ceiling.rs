//! Chooses a pod's memory ceiling. Under it the daemon meets a sudden need, which no sampling would see in time.

use super::controlled_resource::ControlledResource;
use super::inputs::Inputs;
use super::pod_snapshot::Ceiling;
use crate::model::Resource;

/// Returns the ceiling to set, if the pod lacks it. It is what the policy allows every container, and at least
/// each limit that a person has given.
pub fn due_ceiling(controlled: &[ControlledResource<'_>], Inputs { pod, .. }: Inputs<'_>) -> Option<u64> {
    let restarts = pod.spec.containers.iter().any(|container| container.restarts_on(Resource::Memory));
    let scaled: Vec<_> = controlled.iter().filter(|target| target.scales_memory_limit()).collect();
    if restarts || scaled.is_empty() || matches!(pod.ceiling, Ceiling::ByPerson(_)) {
        return None;
    }
    let (mut allowed, mut least) = (u64::MAX, 0);
    for (index, resources) in pod.desired.containers.iter().enumerate() {
        let Some(limit) = resources.limit(Resource::Memory) else { continue };
        let target = scaled.iter().find(|target| target.container_index == index);
        allowed = allowed.min(target.map_or(limit, |target| target.highest_limit()));
        least = least.max(limit).max(target.map_or(0, |target| target.least_ceiling()));
    }
    Some(allowed.max(least)).filter(|&ceiling| pod.ceiling != Ceiling::ByController(ceiling))
}
