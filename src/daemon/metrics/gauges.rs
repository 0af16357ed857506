//! The metrics that are read at each scrape, nearly all from the node.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Labels, PREFIX, is_deferred, priority_bucket, register};
use crate::host::runtime::service_log;
use crate::model::{Amounts, Blocker, File, Level, Obstacle, Pod, Resource};
use crate::node::Node;

pub fn of(node: &Node) -> Registry {
    let mut registry = Registry::with_prefix(PREFIX);
    let mut gauge = |name: &str, help: &str, value: f64| {
        register(&mut registry, name, help, Gauge::<f64, AtomicU64>::default()).set(value);
    };
    for (name, help, Amounts { cpu, memory }) in [
        ("capacity", "The capacity of the machine", node.policy().capacity),
        ("allocatable", "The most that all pods together may request", node.policy().allocatable),
        ("allocated", "The total that is allocated to pods", node.charged()),
        ("reserved", "The total that is reserved for deferred resizes", node.reserved()),
    ] {
        gauge(&format!("node_{name}_cpu_cores"), help, cpu as f64 / 1000.0);
        gauge(&format!("node_{name}_memory_bytes"), help, memory as f64);
    }
    let count = |predicate: fn(&Pod) -> bool| node.pods().filter(|pod| predicate(pod)).count() as f64;
    gauge("active_pods", "Pods that have not ended", count(|pod| pod.status.finished_at.is_none()));
    gauge(
        "pod_in_progress_resizes",
        "Resizes that are allocated but not yet applied",
        count(|pod| pod.status.in_progress.is_some()),
    );
    gauge(
        "pod_held_resizes",
        "Resizes in progress whose memory decrease is held",
        count(|pod| !pod.holds().is_empty()),
    );
    gauge(
        "pod_failing_resizes",
        "Resizes in progress that are blocked by an error",
        count(|pod| matches!(pod.obstacle(), Some(Obstacle::Failed(_)))),
    );
    gauge(
        "memory_trials_in_progress",
        "Pods on which a lower memory limit is being tried out",
        count(|pod| pod.trial().is_some()),
    );

    gauge(
        "pods_at_memory_brake",
        "Pods that are waiting at a brake for a higher memory limit",
        count(|pod| pod.status.brakes.waits.iter().any(|wait| !wait.is_lifted)),
    );
    gauge(
        "pods_past_memory_brake",
        "Pods that need more memory and have lost their brake, so that they can be killed",
        count(|pod| pod.status.brakes.waits.iter().any(|wait| wait.is_lifted)),
    );
    let limits = limits_under_ceilings(node);
    let at_ceiling =
        limits.iter().filter(|limit| limit.in_force >= limit.ceiling && limit.in_force > limit.base);
    gauge(
        "memory_limits_at_ceiling",
        "Memory limits that have grown to their ceiling",
        at_ceiling.count() as f64,
    );
    let sum = |part: fn(&GrowingLimit) -> u64| limits.iter().map(|limit| part(limit) as f64).sum();
    gauge(
        "memory_ceiling_base_bytes",
        "The bases of all memory limits that have a ceiling",
        sum(|limit| limit.base),
    );
    gauge("memory_ceiling_limit_bytes", "What those limits are now", sum(|limit| limit.in_force));
    gauge("memory_ceiling_bytes", "What those limits may grow to", sum(|limit| limit.ceiling));
    // The root's `memory.min` covers both kinds of protection.
    let [min, low] =
        [File::MemoryMin, File::MemoryLow].map(|file| node.tier_values().root[file].number().unwrap_or(0));
    gauge(
        "memory_qos_node_memory_min_bytes",
        "Memory that pods have protected by memory.min",
        min.saturating_sub(low) as f64,
    );
    gauge("memory_qos_node_memory_low_bytes", "Memory that pods have protected by memory.low", low as f64);
    gauge("keeper_answering", "1 while the keeper answers", u8::from(node.keeper_problem().is_none()).into());
    if let Some(state) = node.scheduler_state() {
        gauge(
            "scheduler_connected",
            "1 while the configured scheduler is connected",
            u8::from(state.is_ok()).into(),
        );
    }

    let help = "Lines of the daemon's log that were dropped, because it was not being read";
    registry.register("log_lines_dropped", help, ConstCounter::new(service_log::dropped_lines()));

    let pending = register(
        &mut registry,
        "pod_pending_resizes",
        "Resizes that are not admitted",
        Family::<Labels, Gauge>::default(),
    );
    let series =
        |reason, bucket| pending.get_or_create_owned(&vec![("reason", reason), ("priority_bucket", bucket)]);
    // These series always exist, so that an alerting rule has something to evaluate.
    series("deferred", "normal");
    series("infeasible", "normal");
    for pod in node.pods().filter(|pod| pod.admission.pending.is_some()) {
        series(if is_deferred(pod) { "deferred" } else { "infeasible" }, priority_bucket(pod)).inc();
    }
    let help = "New pods that wait, by what they wait for";
    let waiting = register(&mut registry, "waiting_pods", help, Family::<Labels, Gauge>::default());
    let series = |reason| waiting.get_or_create_owned(&vec![("reason", reason)]);
    for reason in Blocker::NAMES {
        series(reason);
    }
    for (_, blocker) in node.waiting() {
        series(blocker.name()).inc();
    }
    registry
}

struct GrowingLimit {
    base: u64,
    in_force: u64,
    ceiling: u64,
}

/// A pod-level limit stands for those of its containers, so that no memory is counted twice.
fn limits_under_ceilings(node: &Node) -> Vec<GrowingLimit> {
    let mut limits = Vec::new();
    for pod in node.pods().filter(|pod| pod.status.finished_at.is_none()) {
        let Some(ceiling) = pod.ceiling() else { continue };
        let has_pod_limit = pod.base().pod.limit(Resource::Memory).is_some();
        for level in pod.base().levels().filter(|&level| (level == Level::Pod) == has_pod_limit) {
            let [base, in_force] =
                [pod.base(), pod.actual()].map(|sizing| sizing[level].limit(Resource::Memory));
            limits.extend(base.zip(in_force).map(|(base, in_force)| GrowingLimit {
                base,
                in_force,
                ceiling,
            }));
        }
    }
    limits
}
