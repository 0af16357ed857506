//! The metrics of each container, which `podMetrics` switches on. Their labels are names, which validation keeps plain.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{PREFIX, register};
use crate::host::Host;
use crate::model::{Pod, Resource, Resources, Usage};

type Labels = [(&'static str, String); 3];

struct Container<'a> {
    labels: Labels,
    pod: &'a Pod,
    index: usize,
    usage: Option<Usage>,
}

impl Container<'_> {
    fn size(&self) -> Resources {
        self.pod.actual().with_inherited_limits(self.index)
    }
}

/// A metric's name, its help, a container's number, and what that is divided by. Without a number there is no series.
type Metric = (&'static str, &'static str, fn(&Container<'_>) -> Option<u64>, f64);

const GAUGES: [Metric; 7] = [
    ("cpu_request_cores", "The CPU request", |one| one.size().requests.cpu, 1e3),
    ("cpu_limit_cores", "The CPU limit", |one| one.size().limit(Resource::Cpu), 1e3),
    ("memory_request_bytes", "The memory request", |one| one.size().requests.memory, 1.0),
    ("memory_limit_bytes", "The memory limit", |one| one.size().limit(Resource::Memory), 1.0),
    ("memory_ceiling_bytes", "What the memory limit may grow to", |one| one.pod.ceiling(), 1.0),
    ("memory_usage_bytes", "The memory in use, with the cache", |one| Some(one.usage?.memory.total), 1.0),
    (
        "memory_pinned_bytes",
        "The memory that reclaim cannot free",
        |one| Some(one.usage?.memory.pinned()),
        1.0,
    ),
];
const COUNTERS: [Metric; 6] = [
    ("cpu_usage_seconds", "The CPU time that was used", |one| Some(one.usage?.cpu.used_micros), 1e6),
    ("cpu_periods", "The periods of the CPU limit in which it ran", |one| Some(one.usage?.cpu.periods), 1.0),
    ("cpu_throttled_periods", "The periods in which it reached the CPU limit", throttled_periods, 1.0),
    (
        "memory_refaults",
        "The pages that were reclaimed and needed again",
        |one| Some(one.usage?.memory_pressure.refaults),
        1.0,
    ),
    (
        "oom_killed_processes",
        "The processes that were killed for lack of memory",
        |one| Some(one.usage?.oom_kills),
        1.0,
    ),
    (
        "restarts",
        "How often it has started again",
        |one| Some(one.pod.status.containers[one.index].runs.saturating_sub(1).into()),
        1.0,
    ),
];

fn throttled_periods(container: &Container<'_>) -> Option<u64> {
    container.usage.map(|Usage { cpu, .. }| cpu.throttled_periods.max(cpu.pod_throttled_periods))
}

/// It reads each container's cgroup, and so may block.
pub fn of(pods: &[Arc<Pod>], host: &dyn Host) -> Registry {
    let mut containers = Vec::new();
    for pod in pods.iter().filter(|pod| pod.status.finished_at.is_none() && !pod.is_awaited()) {
        for (index, container) in pod.spec.containers.iter().enumerate() {
            let names =
                [("namespace", &pod.key.namespace), ("pod", &pod.key.name), ("container", &container.name)];
            let usage = host.workload(pod).usage(index).ok();
            containers.push(Container {
                labels: names.map(|(label, name)| (label, name.clone())),
                pod,
                index,
                usage,
            });
        }
    }
    let mut registry = Registry::with_prefix(format!("{PREFIX}_container"));
    let values = |(_, _, value, unit): Metric| {
        containers.iter().filter_map(move |one| Some((&one.labels, value(one)? as f64 / unit)))
    };
    for metric @ (name, help, ..) in GAUGES {
        let family = register(&mut registry, name, help, Family::<Labels, Gauge<f64, AtomicU64>>::default());
        for (labels, value) in values(metric) {
            family.get_or_create(labels).set(value);
        }
    }
    for metric @ (name, help, ..) in COUNTERS {
        let family =
            register(&mut registry, name, help, Family::<Labels, Counter<f64, AtomicU64>>::default());
        for (labels, value) in values(metric) {
            family.get_or_create(labels).inc_by(value);
        }
    }
    registry
}
