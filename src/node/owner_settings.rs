//! Which files of an adopted workload resizelet may set. A file is its owner's until a request names its
//! value, or names a value that it must follow.

use crate::model::{Adoption, File, FileValues, Pod, Resource, Sizing, Value};

/// Returns what an adopted workload's files should hold. `wanted` is what a pod of resizelet's own would get.
pub fn merge(pod: &Pod, adoption: &Adoption, sizing: &Sizing, wanted: &FileValues) -> FileValues {
    if adoption.restoring {
        return adoption.restored(&adoption.left_alone);
    }
    let mut values = adoption.left_alone;
    for file in File::ALL.into_iter().filter(|&file| manages(pod, sizing, file)) {
        values[file] = match (file, wanted[file]) {
            // The first limit may be finer than a millicore, or than the owner's step.
            (File::CpuMax, _) if has_first_limit(adoption, sizing, Resource::Cpu) => adoption.first[file],
            (File::CpuMax, Value::Number(quota)) => {
                Value::Number(quota.next_multiple_of(pod.capabilities().cpu_quota_step_micros))
            }
            (_, value) => value,
        };
    }
    if manages(pod, sizing, File::MemoryMax) { adoption.startable(values) } else { values }
}

/// Whether `sizing` or the pod's annotations decide this file of an adopted workload. The node's defaults
/// do not count, and neither does a value that was only copied from the workload at its adoption.
pub fn manages(pod: &Pod, sizing: &Sizing, file: File) -> bool {
    let Some(adoption) = &pod.status.adoption else { return true };
    match file {
        File::CpuMax | File::MemoryMax => {
            !adoption.is_untouched(file) || !has_first_limit(adoption, sizing, file.resource())
        }
        File::CpuWeight => {
            sizing.containers[0].request(Resource::Cpu) > 0 && !has_copied_cpu_request(adoption, sizing)
        }
        File::MemoryHigh => pod.policy().throttling.is_some(),
        File::MemoryMin | File::MemoryLow => pod.policy().protection.is_some(),
    }
}

/// Takes from the owner each file that the pod's allocation now decides. This must be stored before such a
/// file is written, or resizelet's value could later be taken for the owner's.
pub fn claim_files(pod: &mut Pod) {
    let Some(adoption) = &pod.status.adoption else { return };
    let allocated = &pod.admission.allocated;
    let mut claimed: Vec<File> =
        File::ALL.into_iter().filter(|&file| manages(pod, allocated, file)).collect();

    // A brake only takes the place of the owner's `memory.high` for a while, so `left_alone` still follows the owner.
    claimed.extend(pod.ceiling().map(|_| File::MemoryHigh));
    let mut values = adoption.left_alone;
    if claimed.contains(&File::MemoryMax) {
        values[File::MemoryMax] =
            allocated.containers[0].limit(Resource::Memory).map_or(Value::Max, Value::Number);
        if adoption.startable(values)[File::MemoryLow] != values[File::MemoryLow] {
            claimed.push(File::MemoryLow);
        }
    }
    // After a size that lasts only for a while, the weight goes back to the owner's.
    let overrides = &pod.overrides;
    let lasts = overrides.timed.is_none() && overrides.parking.is_none() && overrides.lent.is_empty();
    let keeps_copy = has_copied_cpu_request(adoption, allocated) || !lasts;

    if let Some(adoption) = &mut pod.status.adoption {
        adoption.untouched.retain(|file| !claimed.contains(file));
        adoption.cpu_request_is_copied &= keeps_copy;
    }
}

fn has_first_limit(adoption: &Adoption, sizing: &Sizing, resource: Resource) -> bool {
    sizing.containers[0].limit(resource) == adoption.first_limits()[resource]
}

fn has_copied_cpu_request(adoption: &Adoption, sizing: &Sizing) -> bool {
    adoption.cpu_request_is_copied
        && sizing.containers[0].request(Resource::Cpu) == adoption.first_limits().cpu.unwrap_or(0)
}
