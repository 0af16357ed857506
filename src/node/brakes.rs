//! Which cgroups of a pod have a brake: a `memory.high` that holds the workload while its limit is raised.

use crate::model::{File, Level, Pod, PodValues, Resource, Sizing, Value, brake_under};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Brake {
    pub level: Level,
    pub at: u64,
    /// What `memory.high` holds once the brake is lifted.
    pub lifted: Value,
    /// The workload has waited until the deadline, so the brake is lifted for now.
    pub is_lifted: bool,
}

impl Brake {
    pub fn memory_high(self) -> Value {
        if self.is_lifted { self.lifted } else { Value::Number(self.at) }
    }
}

/// Returns a brake for each limit of `sizing` that is below the pod's ceiling. `unbraked` is what the files would
/// hold without a ceiling.
pub fn under(pod: &Pod, sizing: &Sizing, unbraked: &PodValues) -> Vec<Brake> {
    let Some(ceiling) = pod.ceiling().filter(|_| can_be_braked(pod)) else { return Vec::new() };
    // The `memory.high` of Memory QoS would leave a workload hanging, so only an owner's comes back.
    let is_owners = pod.status.adoption.is_some() && pod.policy().throttling.is_none();
    let brake = |level| {
        let limit = sizing[level].limit(Resource::Memory).filter(|&limit| limit < ceiling)?;
        let high = unbraked[level][File::MemoryHigh];
        let at =
            brake_under(unbraked[level][File::MemoryMax].number()?).min(high.number().unwrap_or(u64::MAX));
        let lifted = if is_owners { high } else { Value::Max };
        let is_lifted =
            pod.status.brakes.wait_of(level).is_some_and(|wait| wait.is_lifted && limit <= wait.limit);
        (Value::Number(at) < lifted).then_some(Brake { level, at, lifted, is_lifted })
    };
    sizing.levels().filter_map(brake).collect()
}

/// Growth would undo a memory limit that an owner has set since, so that limit is a plain one.
fn can_be_braked(pod: &Pod) -> bool {
    let limit = |sizing: &Sizing| sizing.containers[0].limit(Resource::Memory);
    let has_owners_limit = pod.has_drifted()
        && pod.status.in_progress.is_none()
        && limit(pod.actual()) != limit(&pod.status.actuated);
    let has_cgroup = pod.capabilities().keeps_memory_high || pod.status.containers[0].is_running();
    has_cgroup && !has_owners_limit && !pod.is_restoring()
}
