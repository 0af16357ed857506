//! The rows that `get` prints.

use super::columns::{age, row};
use super::json;
use super::verdict::amount;
use crate::cli::pod_view::{PodView, effective_limits, state};
use crate::formats::proto;
use crate::model::{
    Author, Bounds, LimitRange, PodDefinition, Quota, QuotaUse, Resource, Resources, Sizing,
    approximate_bytes,
};
use crate::v1::{self, container_state::State};

pub fn pod_header(wide: bool) -> Vec<String> {
    let mut header = row([&"NAME", &"READY", &"STATUS", &"RESTARTS", &"CPU", &"MEMORY", &"RESIZE", &"AGE"]);
    if wide {
        header.extend(row([&"QOS", &"PRIORITY", &"PIDS", &"CGROUP"]));
    }
    header
}

pub fn pod_row(pod: &PodView, wide: bool) -> Vec<String> {
    let is_init = |name: &str| pod.spec.init_containers.iter().any(|init| init.name == name && !init.sidecar);
    let long_running: Vec<_> =
        pod.containers().map(|(_, status)| status).filter(|status| !is_init(&status.name)).collect();
    let ready =
        format!("{}/{}", long_running.iter().filter(|status| status.ready).count(), long_running.len());
    let restarts: u64 = pod.containers().map(|(_, status)| u64::from(status.restart_count)).sum();
    let totals = if pod.status.waiting.is_some() { desired_totals(pod) } else { actual_totals(pod) }
        .unwrap_or_default();
    let [cpu, memory] = Resource::ALL.map(|resource| request_and_limit(&totals, resource));
    let mut cells = row([
        &pod.metadata.name,
        &ready,
        &pod_status(pod),
        &restarts,
        &cpu,
        &memory,
        &resize_state(pod),
        &age(pod.metadata.create_time),
    ]);
    if wide {
        let pids = pod.pids().iter().map(i32::to_string).reduce(|all, pid| format!("{all},{pid}"));
        cells.extend(row([
            &json::qos_class(&pod.status),
            &pod.spec.priority,
            &pids.as_deref().unwrap_or("-"),
            &pod.status.cgroup_path,
        ]));
    }
    cells
}

pub fn desired_totals(pod: &PodView) -> Option<Resources> {
    let PodDefinition { spec, sizing, .. } = definition(pod)?;
    Some(sizing.totals(&spec))
}

fn definition(pod: &PodView) -> Option<PodDefinition> {
    PodDefinition::from_wire(v1::Pod {
        metadata: Some(pod.metadata.clone()),
        spec: Some(pod.spec.clone()),
        status: None,
    })
    .ok()
}

fn actual_totals(pod: &PodView) -> Option<Resources> {
    totals(pod, |status| proto::resources(status.actual))
}

/// Returns the actual totals, with the limits that the pod can really use.
pub fn effective_totals(pod: &PodView) -> Option<Resources> {
    totals(pod, |status| {
        let actual = proto::resources(status.actual);
        Resources { limits: effective_limits(status).unwrap_or(actual.limits), ..actual }
    })
}

fn totals(pod: &PodView, of_container: fn(&v1::ContainerStatus) -> Resources) -> Option<Resources> {
    let spec = definition(pod)?.spec;
    let containers = pod.containers().map(|(_, status)| of_container(status)).collect();
    let sizing = Sizing { pod: proto::resources(pod.status.actual), containers };
    Some(sizing.totals(&spec))
}

/// Returns `request/limit`, or one number if they are equal.
pub fn request_and_limit(resources: &Resources, resource: Resource) -> String {
    let [request, limit] =
        [resources.requests, resources.limits].map(|list| amount(resource, list[resource], "-"));
    if request == limit { request } else { format!("{request}/{limit}") }
}

/// Returns the STATUS column, by the same rules as kubectl.
pub fn pod_status(pod: &PodView) -> String {
    let failure_reason = |status: &v1::ContainerStatus| match state(status)? {
        State::Waiting(waiting) if waiting.reason == "Stopped" => {
            let oom_kill = status.last_termination.as_ref().filter(|exit| exit.reason == "OOMKilled");
            Some(oom_kill.map_or(&waiting.reason, |exit| &exit.reason).clone())
        }
        State::Waiting(waiting) if waiting.reason != "PodInitializing" => Some(waiting.reason.clone()),
        State::Terminated(exit) if exit.exit_code != 0 => Some(exit.reason.clone()),
        _ => None,
    };
    let inits = &pod.status.init_container_statuses;
    let apps = &pod.status.container_statuses;
    let initializing = apps.iter().all(
        |app| matches!(state(app), Some(State::Waiting(waiting)) if waiting.reason == "PodInitializing"),
    );
    if let Some(waiting) = &pod.status.waiting {
        format!("Waiting:{}", waiting.reason)
    } else if pod.metadata.delete_time.is_some() {
        "Terminating".to_owned()
    } else if !pod.status.reason.is_empty() {
        pod.status.reason.clone()
    } else if pod.status.conditions.iter().any(|condition| condition.r#type == "DisruptionTarget") {
        "Terminating".to_owned()
    } else if pod.status.parking.is_some() {
        "Parked".to_owned()
    } else if initializing {
        let progress = format!("{}/{}", inits.iter().filter(|init| init.ready).count(), inits.len());
        format!("Init:{}", inits.iter().find_map(failure_reason).unwrap_or(progress))
    } else if apps
        .iter()
        .all(|app| matches!(state(app), Some(State::Terminated(exit)) if exit.exit_code == 0))
    {
        "Completed".to_owned()
    } else {
        apps.iter().find_map(failure_reason).unwrap_or_else(|| json::phase(&pod.status).to_owned())
    }
}

pub fn resize_state(pod: &PodView) -> &'static str {
    let Some(verdict) = &pod.status.resize else { return "-" };
    match verdict.outcome() {
        v1::Outcome::Deferred => "Deferred",
        v1::Outcome::Infeasible => "Infeasible",
        v1::Outcome::InProgress if pod.is_awaited() => "Awaited",
        v1::Outcome::InProgress if !verdict.holds.is_empty() => "Held",
        v1::Outcome::InProgress => "InProgress",
        _ if pod.has_drifted() => "Drifted",
        _ if pod.is_limited_elsewhere() => "Limited",
        _ if pod.status.timed.is_some() => "Timed",
        _ if pod.containers().any(|(_, status)| status.boost_end_time.is_some()) => "Boosted",
        _ => "-",
    }
}

pub fn node_header(wide: bool) -> Vec<String> {
    let mut header = row([&"NAME", &"CPU", &"MEMORY", &"PODS", &"DEFERRED", &"VERSION"]);
    if wide {
        header.push("CGROUP".to_owned());
    }
    header
}

pub fn node_row(node: &v1::Node, wide: bool) -> Vec<String> {
    let [cpu, memory] = Resource::ALL.map(|resource| {
        let [charged, allocatable] =
            [node.charged, node.allocatable].map(|list| rounded(resource, proto::amounts(list)[resource]));
        format!("{charged} of {allocatable}")
    });
    let mut cells = row([&node.name, &cpu, &memory, &node.active_pods, &node.deferred.len(), &node.version]);
    if wide {
        cells.push(node.cgroup_root.clone());
    }
    cells
}

/// Formats a sum or a measurement, whose exact value would be hard to read.
pub fn rounded(resource: Resource, amount: u64) -> String {
    match resource {
        Resource::Cpu => resource.quantity(amount).to_string(),
        Resource::Memory => approximate_bytes(amount),
    }
}

pub fn event_header() -> Vec<String> {
    row([&"LAST SEEN", &"TYPE", &"REASON", &"OBJECT", &"MESSAGE"])
}

pub fn event_row(event: &v1::Event, only_words: bool) -> Vec<String> {
    let object = format!("pod/{}", event.pod.as_ref().map_or("", |pod| &pod.name));
    row([&age(event.time), &json::event_type(event), &event.reason, &object, &event_text(event, only_words)])
}

/// Returns the event in words, then its JSON unless that is left out, and then its author if it has one.
pub fn event_text(event: &v1::Event, only_words: bool) -> String {
    let text = match &*event.summary {
        "" => event.message.clone(),
        summary if only_words => summary.to_owned(),
        summary => format!("{summary}. {}", event.message),
    };
    match &event.author {
        Some(author) => format!("{text} ({})", author_and_reason(author)),
        None => text,
    }
}

pub fn author_and_reason(author: &v1::Author) -> String {
    let colon = if author.reason.is_empty() { "" } else { ": " };
    format!("by {}{colon}{}", Author::from(author.clone()), author.reason)
}

pub fn limit_range_row(range: &LimitRange) -> Vec<String> {
    let container = describe_bounds(range.container, range.defaults);
    let pod = describe_bounds(range.pod, Resources::default());
    row([&range.name, &container, &pod])
}

fn describe_bounds(bounds: Bounds, defaults: Resources) -> String {
    let mut descriptions = Vec::new();
    for resource in Resource::ALL {
        let mut parts = Vec::new();
        if let Some(min) = bounds.min[resource] {
            parts.push(format!("min {}", resource.quantity(min)));
        }
        if let Some(max) = bounds.max[resource] {
            parts.push(format!("max {}", resource.quantity(max)));
        }
        if let Some(thousandths) = bounds.max_ratio[resource] {
            parts.push(format!("ratio {}", thousandths as f64 / 1000.0));
        }
        if defaults.requests[resource].is_some() {
            parts.push(format!("default {}", request_and_limit(&defaults, resource)));
        }
        if !parts.is_empty() {
            descriptions.push(format!("{resource}: {}", parts.join(", ")));
        }
    }
    if descriptions.is_empty() { "-".to_owned() } else { descriptions.join("; ") }
}

pub fn quota_row(quota: &Quota, used: QuotaUse) -> Vec<String> {
    let each = quota.bounds().map(|(index, dimension, hard)| {
        format!("{}: {} of {}", dimension.name(), dimension.show(used.0[index]), dimension.show(hard))
    });
    row([&quota.name, &each.collect::<Vec<_>>().join(", ")])
}
