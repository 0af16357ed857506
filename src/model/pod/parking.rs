//! Parking: a pod keeps its processes, but gives up nearly all its CPU and its unused memory.

use serde::{Deserialize, Serialize};

use crate::model::{Pod, PodSpec, Resource, Sizing, with_margin};

const PARKED_CPU_REQUEST: u64 = 1;
/// This is the kernel's smallest quota, which is 1 ms in each period.
const PARKED_CPU_LIMIT: u64 = Resource::Cpu.min_request();

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parking {
    pub earlier: Sizing,
    /// A pod that a controller has parked has the `ScaledToZero` condition.
    pub by_controller: bool,
    pub since: jiff::Timestamp,
    /// The pod has been asked to wake, and its new size is not allocated yet.
    pub waking: bool,
}

impl Sizing {
    /// Returns the size for parking. `pinned` has each container's pinned memory, if that is known. Memory
    /// limits are not lowered, because a parked process still runs and must not be killed.
    pub fn parked(&self, spec: &PodSpec, pinned: &[Option<u64>]) -> Self {
        let mut parked = self.clone();
        let at_most = |value: &mut Option<u64>, most: u64| *value = value.map(|value| value.min(most));
        for (own, pinned) in parked.containers.iter_mut().zip(pinned) {
            own.limits.cpu =
                Some(own.limit(Resource::Cpu).map_or(PARKED_CPU_LIMIT, |own| own.min(PARKED_CPU_LIMIT)));
            at_most(&mut own.requests.cpu, PARKED_CPU_REQUEST);
            let needed =
                pinned.and_then(|pinned| with_margin(pinned).max(1).checked_next_multiple_of(1 << 20));
            at_most(&mut own.requests.memory, needed.unwrap_or(u64::MAX));
        }
        let count = parked.containers.len() as u64;
        at_most(&mut parked.pod.limits.cpu, PARKED_CPU_LIMIT * count);
        at_most(&mut parked.pod.requests.cpu, PARKED_CPU_REQUEST * count);
        if let Some(all) = pinned.iter().copied().sum::<Option<u64>>() {
            let needed = with_margin(all).next_multiple_of(1 << 20);
            let of_containers = parked.container_requests(spec, Resource::Memory);
            at_most(&mut parked.pod.requests.memory, needed.max(of_containers));
        }
        parked
    }
}

impl Pod {
    /// Returns `None` once the pod has been asked to wake.
    pub fn parked(&self) -> Option<&Parking> {
        self.overrides.parking.as_deref().filter(|parking| !parking.waking)
    }

    /// Returns the size that a resize starts from. For a parked pod, that is its size before parking.
    pub fn unparked_sizing(&self) -> &Sizing {
        self.parked().map_or(self.base(), |parking| &parking.earlier)
    }
}
