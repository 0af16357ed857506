//! The table and the JSON of `recommend`.

use std::time::Duration;

use serde_json::{Value, json};

use super::item::Item;
use crate::cli::render::columns::{length, row, table};
use crate::cli::render::output::escape_control;
use crate::cli::render::tables::{request_and_limit, rounded};
use crate::formats::manifest::without_empty;
use crate::model::{Amounts, PerResource, Resource, approximate_bytes};
use crate::sizing::recommendation::{Problem, UsageSummary};

const TOO_LITTLE: &str = "too little history";

/// The workloads with a problem come first.
pub fn to_text(items: &[Item], min_history: Duration) -> String {
    let mut sorted: Vec<&Item> = items.iter().collect();
    sorted.sort_by_key(|item| (item.problems().is_empty(), item.recommended.is_none(), &item.name));
    let header = [
        "NAME",
        "CPU-NOW",
        "CPU-USED",
        "CPU-NEW",
        "MEMORY-NOW",
        "MEMORY-USED",
        "MEMORY-NEW",
        "CEILING",
        "FREED",
        "HISTORY",
        "WHY",
    ];
    let rows = [header.map(str::to_owned).to_vec()].into_iter().chain(sorted.into_iter().map(cells));
    let mut lines = vec![
        table(rows),
        String::new(),
        "Sizes are request/limit. CPU-USED is the usual/peak usage, and MEMORY-USED the peak.".to_owned(),
    ];
    lines.extend(room(items));
    for problem in ["killed", "starved", "throttled"] {
        let affected = items.iter().filter(|item| item.problems().iter().any(|own| own.name() == problem));
        let names: Vec<&str> = affected.map(|item| &*item.name).collect();
        if !names.is_empty() {
            lines.push(format!("These were {problem}: {}.", escape_control(&names.join(", "))));
        }
    }
    match items.iter().filter(|item| item.recommended.is_none()).count() {
        0 => {}
        count => lines.push(format!(
            "{count} of {} have too little history: it must span {}, with {} of samples. Come back later, or accept less with --min-history.",
            items.len(),
            length(min_history),
            length(UsageSummary::least_observed(min_history))
        )),
    }
    lines.join("\n")
}

fn cells(item: &Item) -> Vec<String> {
    let or_dash = |text: Option<String>| text.unwrap_or("-".to_owned());
    let summary = item.summary.as_ref();
    let [cpu_now, memory_now] = Resource::ALL.map(|resource| request_and_limit(&item.present, resource));
    let [cpu_new, memory_new] = Resource::ALL
        .map(|resource| or_dash(item.recommended.map(|new| request_and_limit(&new.resources, resource))));
    let cpu = |amount| rounded(Resource::Cpu, amount);
    row([
        &item.name,
        &cpu_now,
        &or_dash(summary.map(|summary| format!("{}/{}", cpu(summary.usual_cpu), cpu(summary.peak_cpu)))),
        &cpu_new,
        &memory_now,
        &or_dash(summary.map(|summary| approximate_bytes(summary.peak_memory))),
        &memory_new,
        &or_dash(item.recommended.map(|new| approximate_bytes(new.ceiling))),
        &or_dash(item.freed(Resource::Memory).filter(|&freed| freed > 0).map(approximate_bytes)),
        &or_dash(summary.map(|summary| length(summary.span))),
        &reason(item),
    ])
}

fn reason(item: &Item) -> String {
    match item.summary.as_ref().filter(|_| item.recommended.is_some()) {
        Some(summary) => summary.reason(),
        None => item
            .problems()
            .iter()
            .map(Problem::to_string)
            .chain([TOO_LITTLE.to_owned()])
            .collect::<Vec<_>>()
            .join("; "),
    }
}

fn freed(items: &[Item]) -> Amounts {
    Amounts::from_fn(|resource| {
        items.iter().filter_map(|item| item.freed(resource)).fold(0, u64::saturating_add)
    })
}

fn room(items: &[Item]) -> Option<String> {
    let requests = Amounts::from_fn(|resource| {
        items
            .iter()
            .filter_map(|item| Some(item.recommended?.resources.request(resource)))
            .fold(0, u64::saturating_add)
    });
    let in_words = |amounts: Amounts| {
        format!(
            "{} cpu and {} memory",
            rounded(Resource::Cpu, amounts.cpu),
            approximate_bytes(amounts.memory)
        )
    };
    (requests != Amounts::default()).then(|| {
        format!(
            "Together they request {}, and free {} of their present sizes.",
            in_words(requests),
            in_words(freed(items))
        )
    })
}

pub fn to_json(items: &[Item]) -> Value {
    let freed = freed(items);
    let freed = json!({"cpu": quantity(Resource::Cpu, freed.cpu), "memory": quantity(Resource::Memory, freed.memory)});
    json!({"items": items.iter().map(item_to_json).collect::<Value>(), "freed": freed})
}

fn item_to_json(item: &Item) -> Value {
    let with_ceiling = |mut resources: Value, ceiling: Option<u64>| {
        resources["memoryCeiling"] = ceiling.map(|bytes| quantity(Resource::Memory, bytes)).into();
        without_empty(resources)
    };
    let usage = |summary: &UsageSummary| {
        json!({
            "usualCpu": quantity(Resource::Cpu, summary.usual_cpu),
            "peakCpu": quantity(Resource::Cpu, summary.peak_cpu),
            "peakMemory": quantity(Resource::Memory, summary.peak_memory),
        })
    };
    let pod = item.workload.as_ref().and_then(|workload| workload.pod.as_ref());
    let freed = PerResource::from_fn(|resource| item.freed(resource));
    let mut object = without_empty(json!({
        "name": item.name,
        "target": item.workload.as_ref().map(|workload| &workload.target),
        "pod": pod.map(|pod| json!({"namespace": pod.namespace, "name": pod.name})),
        "present": with_ceiling(item.present.to_json(), item.present_ceiling),
        "usage": item.summary.as_ref().map(usage),
        "recommended": item.recommended.map(|new| with_ceiling(new.resources.to_json(), Some(new.ceiling))),
        "freed": freed.to_json(),
        "reason": reason(item),
        "historySeconds": item.summary.as_ref().map_or(0, |summary| summary.span.as_secs()),
    }));
    object["problems"] = item.problems().iter().map(|problem| problem.name()).collect();
    object
}

fn quantity(resource: Resource, amount: u64) -> String {
    resource.quantity(amount).to_string()
}
