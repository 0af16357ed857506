//! From requests and limits to what the cgroup files should hold.
//!
//! Each value is the one that the kernel will keep, so that a read-back can be compared exactly.

use super::brakes::{self, Brake};
use super::owner_settings;
use crate::model::{
    CPU_PERIOD_MICROS, File, FileValues, Level, NODE_CRITICAL, NodePolicy, Pod, PodValues, Protection,
    QosClass, Resource, Role, ShareScale, Sizing, ThrottlingFactor, Value, brake_under,
};

const LEAST_QUOTA_MICROS: u64 = 1000;

/// Returns what the files of a pod and its containers should hold under `sizing`.
pub fn pod_values(policy: &NodePolicy, pod: &Pod, sizing: &Sizing) -> PodValues {
    let mut values = unbraked_values(policy, pod, sizing);
    for brake in brakes::under(pod, sizing, &values) {
        values[brake.level][File::MemoryHigh] = brake.memory_high();
    }
    values
}

/// Returns the brakes that the pod has under `sizing`.
pub fn pod_brakes(policy: &NodePolicy, pod: &Pod, sizing: &Sizing) -> Vec<Brake> {
    match pod.ceiling() {
        Some(_) => brakes::under(pod, sizing, &unbraked_values(policy, pod, sizing)),
        None => Vec::new(),
    }
}

/// Whether `value` is what the first container's brake is under `sizing`, or would be with a ceiling.
pub fn is_value_of_brake(policy: &NodePolicy, pod: &Pod, sizing: &Sizing, value: Value) -> bool {
    let limit = unbraked_values(policy, pod, sizing).containers[0][File::MemoryMax];
    limit.number().is_some_and(|limit| value == Value::Number(brake_under(limit)))
}

fn unbraked_values(policy: &NodePolicy, pod: &Pod, sizing: &Sizing) -> PodValues {
    let values = own_values(policy, pod, sizing);
    let Some(adoption) = &pod.status.adoption else { return values };
    let container = owner_settings::merge(pod, adoption, sizing, &values.containers[0]);
    PodValues { pod: FileValues::default(), containers: vec![container] }
}

/// Like [`pod_values`], but with the limits that `sizing` states. They differ if an adopted workload's owner has
/// changed a limit that nobody has named, which is reported and not written.
pub fn stated_values(policy: &NodePolicy, pod: &Pod, sizing: &Sizing) -> PodValues {
    let mut values = pod_values(policy, pod, sizing);
    if let Some(adoption) = &pod.status.adoption {
        for file in Resource::ALL.map(File::limit_of).into_iter().filter(|&file| adoption.is_untouched(file))
        {
            values.containers[0][file] = adoption.first[file];
        }
    }
    values
}

fn own_values(policy: &NodePolicy, pod: &Pod, sizing: &Sizing) -> PodValues {
    let protection = policy.protection(pod);
    let cgroup = |cpu_limit, weight, request, memory_limit, high| {
        let protected = |by| policy.in_pages(if protection == by { request } else { 0 });
        let mut values = FileValues::default();
        values[File::CpuMax] = Option::map_or(cpu_limit, Value::Max, quota);
        values[File::CpuWeight] = Value::Number(weight);
        values[File::MemoryMax] = Option::map_or(memory_limit, Value::Max, |limit| policy.in_pages(limit));
        values[File::MemoryHigh] = high;
        values[File::MemoryMin] = protected(Protection::Min);
        values[File::MemoryLow] = protected(Protection::Low);
        values
    };

    let containers = sizing.containers.iter().enumerate().map(|(index, own)| {
        let limits = sizing.with_inherited_limits(index).limits;
        let upper = match own.limit(Resource::Memory) {
            // The pod's own `memory.high` covers it.
            None if sizing.pod.limit(Resource::Memory).is_some() => None,
            own_limit => own_limit.or(Some(policy.allocatable.memory)),
        };
        let request = own.request(Resource::Memory);
        let high = policy.memory_high(policy.throttling(pod, Level::Container(index)), request, upper);
        cgroup(limits.cpu, container_weight(own.request(Resource::Cpu)), request, limits.memory, high)
    });

    let requests = sizing.requests(&pod.spec);
    let limit = |resource| sizing.limit(&pod.spec, resource);
    let upper = limit(Resource::Memory).filter(|_| !sizing.pod.is_empty());
    let high = policy.memory_high(policy.throttling(pod, Level::Pod), requests.memory, upper);
    let weight = if pod.qos == QosClass::BestEffort { 1 } else { pod_weight(requests.cpu) };
    PodValues {
        pod: cgroup(limit(Resource::Cpu), weight, requests.memory, limit(Resource::Memory), high),
        containers: containers.collect(),
    }
}

impl NodePolicy {
    /// The kernel rounds down to a page, and takes its greatest page count as no limit.
    fn in_pages(&self, bytes: u64) -> Value {
        match bytes / self.page_size {
            pages if pages >= Resource::Memory.max_limit() / self.page_size => Value::Max,
            pages => Value::Number(pages * self.page_size),
        }
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the formula truncates")]
    fn memory_high(&self, factor: Option<ThrottlingFactor>, request: u64, upper: Option<u64>) -> Value {
        let (Some(factor), Some(upper)) = (factor, upper) else { return Value::Max };
        let high = request as f64 + factor.get() * upper.saturating_sub(request) as f64;
        Some(self.in_pages(high as u64)).filter(|&high| high > Value::Number(request)).unwrap_or(Value::Max)
    }
}

fn quota(millicores: u64) -> Value {
    Value::Number((millicores * (CPU_PERIOD_MICROS / 1000)).max(LEAST_QUOTA_MICROS))
}

fn pod_weight(millicores: u64) -> u64 {
    ShareScale::Linear.weight_of_request(millicores)
}

/// Returns the greatest request that gives a pod this weight, to within a millicore.
pub fn cpu_of_pod_weight(weight: u64) -> u64 {
    (weight.min(10_000) * 262_142 / 9999 + 1) * 1000 / 1024
}

fn container_weight(millicores: u64) -> u64 {
    ShareScale::Curved.weight_of_request(millicores)
}

/// Returns how readily the kernel kills a container's processes when the whole machine runs out of
/// memory. The formula is the kubelet's.
pub fn oom_score_adj(policy: &NodePolicy, pod: &Pod, sizing: &Sizing, index: usize) -> i32 {
    let unclaimed = sizing
        .pod
        .request(Resource::Memory)
        .saturating_sub(sizing.container_requests(&pod.spec, Resource::Memory));
    let score = |index: usize| {
        let request =
            sizing.containers[index].request(Resource::Memory) + unclaimed / sizing.containers.len() as u64;
        let thousandths = u128::from(request) * 1000 / u128::from(policy.capacity.memory.max(1));
        (1000 - i32::try_from(thousandths).unwrap_or(1000)).clamp(3, 999)
    };
    match (pod.qos, pod.spec.containers[index].role) {
        // Only root may shield a process from the OOM killer.
        (QosClass::Guaranteed, _) if pod.spec.confinement.is_some() => 0,
        _ if pod.spec.priority_class.as_deref() == Some(NODE_CRITICAL) => -997,
        (QosClass::Guaranteed, _) => -997,
        (QosClass::BestEffort, _) => 1000,
        // A sidecar must not die before the containers that it serves.
        (_, Role::Sidecar) => {
            score(index).min(pod.spec.indices_of(Role::App).map(score).max().unwrap_or(999))
        }
        _ => score(index),
    }
}

/// The values of the cgroups above the pods: the root, and one for each lower QoS class. The kernel
/// honours `memory.min` and `memory.low` only as far as every ancestor has them too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TierValues {
    pub root: FileValues,
    pub burstable: FileValues,
    pub best_effort: FileValues,
}

/// Running sums of the allocated requests of the pods in the cgroup root.
#[derive(Debug, Clone, Copy, Default)]
pub struct TierSums {
    burstable_cpu: u64,
    burstable_min: u64,
    burstable_low: u64,
    all_min: u64,
    all_low: u64,
}

impl TierSums {
    pub fn add(&mut self, policy: &NodePolicy, pod: &Pod) {
        self.adjust(policy, pod, |sum, part| *sum += part);
    }

    pub fn subtract(&mut self, policy: &NodePolicy, pod: &Pod) {
        self.adjust(policy, pod, |sum, part| *sum -= part);
    }

    fn adjust(&mut self, policy: &NodePolicy, pod: &Pod, adjust: fn(&mut u64, u64)) {
        if pod.status.finished_at.is_some() || !pod.capabilities().in_cgroup_root {
            return;
        }
        let requests = pod.admission.allocated.requests(&pod.spec);
        let protection = policy.protection(pod);
        let protected = |by| if protection == by { requests.memory } else { 0 };
        adjust(&mut self.all_min, protected(Protection::Min));
        adjust(&mut self.all_low, protected(Protection::Low));
        if pod.qos == QosClass::Burstable {
            adjust(&mut self.burstable_cpu, requests.cpu);
            adjust(&mut self.burstable_min, protected(Protection::Min));
            adjust(&mut self.burstable_low, protected(Protection::Low));
        }
    }

    pub fn values(&self, policy: &NodePolicy) -> TierValues {
        let tier = |cpu, min, low| {
            let mut values = FileValues::default();
            values[File::CpuWeight] = Value::Number(pod_weight(cpu));
            values[File::MemoryMin] = policy.in_pages(min);
            values[File::MemoryLow] = policy.in_pages(low);
            values
        };
        TierValues {
            root: tier(policy.allocatable.cpu, self.all_min + self.all_low, self.all_low),
            burstable: tier(self.burstable_cpu, self.burstable_min, self.burstable_low),
            best_effort: tier(0, 0, 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_match_the_kubelet_and_the_runtimes() {
        for (millicores, linear, curved) in [
            (0, 1, 1),
            (2, 1, 1),
            (20, 1, 6),
            (100, 4, 17),
            (250, 10, 35),
            (500, 20, 59),
            (1000, 39, 100),
            (2000, 79, 174),
            (4000, 157, 303),
            (256_000, 10_000, 10_000),
            (u64::MAX, 10_000, 10_000),
        ] {
            assert_eq!(
                (pod_weight(millicores), container_weight(millicores)),
                (linear, curved),
                "{millicores}m"
            );
        }
    }

    #[test]
    fn quotas_stay_within_the_kernels_bounds() {
        assert_eq!(quota(5), Value::Number(1000));
        assert_eq!(quota(250), Value::Number(25_000));
        assert!(quota(Resource::Cpu.max_limit()) <= Value::Number(17_592_186_044_415));
    }
}
