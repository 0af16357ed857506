//! Prometheus metrics. Outside [`pods`], every label value is a constant, so the number of series is fixed.

mod gauges;
mod http;
pub mod pods;

use std::sync::atomic::AtomicU64;

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::model::{
    AdmissionFailure, Amounts, Bound, BrakeStatus, ExitReason, Hold, Level, Pod, TrialFailure,
};
use crate::node::PodChange;

pub use http::serve;

const PREFIX: &str = "resizelet";
/// These are the kubelet's buckets, with three shorter ones because a resize here needs no API server.
const ACTUATION_MILLIS: [f64; 17] =
    [1., 2., 5., 10., 50., 100., 500., 1e3, 2e3, 5e3, 1e4, 2e4, 3e4, 6e4, 12e4, 3e5, 6e5];
const DEFERRAL_SECONDS: [f64; 16] =
    [5., 10., 15., 20., 30., 45., 60., 90., 120., 150., 180., 300., 600., 1200., 1800., 3600.];

type Labels = Vec<(&'static str, &'static str)>;
type Counters = Family<Labels, Counter>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

/// Counts what happens to pods. The current state is not kept here, because [`gauges`] reads it at each
/// scrape.
pub struct Metrics {
    registry: Registry,
    requested: Counters,
    durations: Histograms,
    infeasible: Counters,
    accepted: Counters,
    deferrals: Histograms,
    holds: Counters,
    trials: Counter,
    preemptions: Counter,
    oom_kills: Counter,
    growths: Counter,
    brake_seconds: Counter<f64, AtomicU64>,
    brake_deadlines: Counter,
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let all = &mut registry;
        let durations = Histograms::new_with_constructor(|| Histogram::new(ACTUATION_MILLIS));
        let deferrals = Histograms::new_with_constructor(|| Histogram::new(DEFERRAL_SECONDS));
        Self {
            requested: register(
                all,
                "container_requested_resizes",
                "Requested changes to the requests and limits of containers",
                Counters::default(),
            ),
            durations: register(
                all,
                "pod_resize_duration_milliseconds",
                "Time from allocation until a resize is applied, held or fails",
                durations,
            ),
            infeasible: register(
                all,
                "pod_infeasible_resizes",
                "Resizes that were Infeasible",
                Counters::default(),
            ),
            accepted: register(
                all,
                "pod_deferred_accepted_resizes",
                "Deferred resizes that were allocated later",
                Counters::default(),
            ),
            deferrals: register(
                all,
                "pod_deferred_resize_duration_seconds",
                "How long resizes were Deferred",
                deferrals,
            ),
            holds: register(all, "memory_holds", "Memory decreases that were held", Counters::default()),
            trials: register(
                all,
                "memory_trials",
                "Trials of a lower memory limit that were begun",
                Counter::default(),
            ),
            preemptions: register(
                all,
                "pod_preemptions",
                "Pods that were evicted for a resize",
                Counter::default(),
            ),
            oom_kills: register(
                all,
                "container_oom_kills",
                "OOM kills that ended a container, or hit an adopted workload",
                Counter::default(),
            ),
            growths: register(
                all,
                "memory_growths",
                "Memory limits that were raised under a ceiling",
                Counter::default(),
            ),
            brake_seconds: register(
                all,
                "memory_brake_seconds",
                "Time that workloads have waited at their brakes",
                Counter::default(),
            ),
            brake_deadlines: register(
                all,
                "memory_brake_deadlines",
                "Brakes that were lifted because no memory came in time",
                Counter::default(),
            ),
            registry,
        }
    }
}

impl Metrics {
    /// `changes` are all the changes of one commit.
    pub fn count(&self, changes: &[PodChange], now: Timestamp) {
        for PodChange { before, after } in changes {
            let (Some(before), Some(after)) = (before, after) else { continue };
            self.count_requested_changes(before, after);
            self.count_infeasible(before, after);
            self.count_deferral(before, after, changes, now);
            self.count_actuation(before, after, now);
            self.count_kills(before, after);
            self.count_brakes(&before.status.brakes, &after.status.brakes);
        }
    }

    fn count_brakes(&self, before: &BrakeStatus, after: &BrakeStatus) {
        self.growths.inc_by(after.growths.saturating_sub(before.growths));
        self.brake_seconds.inc_by(after.waited.saturating_sub(before.waited).as_secs_f64());
        let was_lifted = |level| before.wait_of(level).is_some_and(|wait| wait.is_lifted);
        let newly_lifted = after.waits.iter().filter(|wait| wait.is_lifted && !was_lifted(wait.level));
        self.brake_deadlines.inc_by(newly_lifted.count() as u64);
    }

    fn count_kills(&self, before: &Pod, after: &Pod) {
        if before.admission.eviction.is_none() && after.admission.eviction.is_some() {
            self.preemptions.inc();
        }
        if let (Some(old), Some(new)) = (&before.status.adoption, &after.status.adoption) {
            self.oom_kills.inc_by(new.oom_kills.count.saturating_sub(old.oom_kills.count));
            return;
        }
        for (old, new) in before.status.containers.iter().zip(&after.status.containers) {
            if let Some(exit) = new.latest_exit()
                && exit.reason == ExitReason::OOMKilled
                && old.latest_exit() != Some(exit)
            {
                self.oom_kills.inc();
            }
        }
    }

    fn count_requested_changes(&self, before: &Pod, after: &Pod) {
        let changes = before.intent.desired.differences(&after.intent.desired);
        for change in changes.filter(|change| change.level != Level::Pod) {
            let operation = match (change.from, change.to) {
                (None, _) => "add",
                (_, None) => "remove",
                (from, to) if from < to => "increase",
                _ => "decrease",
            };
            let requirement = if change.bound == Bound::Request { "requests" } else { "limits" };
            let labels = vec![
                ("resource", change.resource.name()),
                ("requirement", requirement),
                ("operation", operation),
            ];
            self.requested.get_or_create(&labels).inc();
        }
    }

    fn count_infeasible(&self, before: &Pod, after: &Pod) {
        let is_counted_already = before.intent.generation == after.intent.generation
            && before.admission.pending.is_some()
            && !is_deferred(before);
        if is_counted_already {
            return;
        }
        let detail = match after.admission.pending.as_ref().map(|pending| &pending.failure) {
            Some(AdmissionFailure::Infeasible(_)) => "insufficient_node_allocatable",
            Some(AdmissionFailure::Unrestartable(_)) => "unrestartable",
            Some(AdmissionFailure::Unsupported(_)) => "unsupported_by_owner",
            Some(
                AdmissionFailure::Deferred(_)
                | AdmissionFailure::AwaitsLender { .. }
                | AdmissionFailure::Queued(_),
            )
            | None => return,
        };
        self.infeasible.get_or_create(&vec![("reason_detail", detail)]).inc();
    }

    fn count_deferral(&self, before: &Pod, after: &Pod, changes: &[PodChange], now: Timestamp) {
        let Some(pending) = &before.admission.pending else { return };
        if !is_deferred(before) || is_deferred(after) {
            return;
        }
        let is_accepted =
            after.admission.pending.is_none() && after.admission.allocated != before.admission.allocated;
        let resolution = if after.is_ending() {
            "terminated"
        } else if is_accepted {
            "accepted"
        } else {
            "reverted"
        };
        let labels = vec![("resolution", resolution), ("priority_bucket", priority_bucket(after))];
        self.deferrals.get_or_create(&labels).observe(now.duration_since(pending.since).as_secs_f64());
        if is_accepted {
            let trigger = if before.intent.generation == after.intent.generation {
                retry_trigger(changes)
            } else {
                "pod_updated"
            };
            self.accepted.get_or_create(&vec![("retry_trigger", trigger)]).inc();
        }
    }

    fn count_actuation(&self, before: &Pod, after: &Pod, now: Timestamp) {
        let is_new_obstacle = after
            .obstacle()
            .is_some_and(|obstacle| !before.obstacle().is_some_and(|old| old.is_like(obstacle)));
        let success = match (&before.status.in_progress, &after.status.in_progress) {
            (Some(_), None) if !after.is_ending() => Some("true"),
            (Some(_), Some(_)) if is_new_obstacle && before.obstacle().is_none() => Some("false"),
            _ => None,
        };
        if let Some(success) = success
            && let Some(began) = &before.status.in_progress
        {
            let millis = now.duration_since(began.since).as_secs_f64() * 1000.0;
            self.durations.get_or_create(&vec![("success", success)]).observe(millis);
        }
        if is_new_obstacle {
            for hold in after.holds() {
                self.holds.get_or_create(&vec![("reason", hold_reason(hold))]).inc();
            }
        }
        if after.trial().is_some() && after.trial() != before.trial() {
            self.trials.inc();
        }
    }
}

fn is_deferred(pod: &Pod) -> bool {
    pod.admission.pending.as_ref().is_some_and(|pending| pending.failure.is_deferred())
}

fn retry_trigger(changes: &[PodChange]) -> &'static str {
    for PodChange { before, after } in changes {
        let Some(before) = before else { continue };
        let Some(after) = after else { return "pods_removed" };
        let freed = before.admission.charged.saturating_sub(after.admission.charged);
        if freed != Amounts::default() {
            return if after.status.finished_at.is_some() { "pod_terminated" } else { "pod_resized" };
        }
    }
    "other"
}

fn hold_reason(hold: &Hold) -> &'static str {
    match hold.trial.map(|trial| trial.cause) {
        _ if hold.frozen => "frozen",
        Some(TrialFailure::Spiked) => "spiked",
        Some(TrialFailure::Climbing { .. }) => "climbing",
        Some(TrialFailure::Thrashed { .. }) => "thrashed",
        None if !hold.is_for_cache() => "pinned",
        Some(TrialFailure::CacheStayed) | None => "cache",
    }
}

/// The buckets are the same as the kubelet's.
fn priority_bucket(pod: &Pod) -> &'static str {
    match pod.spec.priority {
        2_000_000_000.. => "system-critical",
        100_000.. => "high",
        1.. => "medium",
        0 => "normal",
        -999.. => "low",
        _ => "very-low",
    }
}
