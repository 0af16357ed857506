//! The agent's Prometheus metrics.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::notice::Notice;

pub struct Metrics {
    registry: Registry,
    events: Family<[(&'static str, &'static str); 1], Counter>,
    brake_seconds: Counter<f64, AtomicU64>,
    containers: Gauge<u64, AtomicU64>,
    waiting: Gauge<u64, AtomicU64>,
    pub watch_errors: Counter,
}

/// What one pod adds to the gauges.
#[derive(Default)]
pub struct Share {
    pub containers: usize,
    pub waiting: usize,
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("resizelet_kube"),
            events: Family::default(),
            brake_seconds: Counter::default(),
            containers: Gauge::default(),
            waiting: Gauge::default(),
            watch_errors: Counter::default(),
        };
        let Self { registry, events, brake_seconds, containers, waiting, watch_errors } = &mut metrics;
        registry.register("events", "Events that the agent has reported", events.clone());
        registry.register(
            "brake_seconds",
            "Time that containers have waited for a growth",
            brake_seconds.clone(),
        );
        registry.register(
            "containers",
            "Running containers that have a ceiling or a target",
            containers.clone(),
        );
        registry.register("containers_at_brake", "Containers that wait for memory now", waiting.clone());
        registry.register(
            "watch_errors",
            "Failures to list or to watch the node's pods",
            watch_errors.clone(),
        );
        for reason in Notice::REASONS {
            events.get_or_create_owned(&[("reason", reason)]);
        }
        metrics
    }

    pub fn count(&self, notice: &Notice) {
        self.events.get_or_create(&[("reason", notice.reason())]).inc();
        if let Notice::Grown { waited, .. } = notice {
            self.brake_seconds.inc_by(waited.as_secs_f64());
        }
    }

    /// Replaces a pod's `share`.
    pub fn update(&self, share: &mut Share, new: Share) {
        for (gauge, from, to) in [
            (&self.containers, share.containers, new.containers),
            (&self.waiting, share.waiting, new.waiting),
        ] {
            gauge.inc_by(to.saturating_sub(from) as u64);
            gauge.dec_by(from.saturating_sub(to) as u64);
        }
        *share = new;
    }

    pub fn render(&self) -> Option<String> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).ok().map(|()| text)
    }
}
