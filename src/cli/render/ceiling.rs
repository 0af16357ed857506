//! What `describe`, `top`, JSON and a command's reply show of a memory ceiling.

use std::time::Duration;

use serde_json::{Value, json};

use super::columns::{age, row};
use crate::formats::proto;
use crate::model::{Resource, approximate_bytes, duration_text};
use crate::v1;

pub fn describe_rows(ceiling: &v1::MemoryCeiling) -> Vec<Vec<String>> {
    let author = if ceiling.by_controller { ", set by a controller" } else { "" };
    let mut rows = vec![row([
        &"Memory Ceiling:",
        &format_args!("{}{author}", approximate_bytes(ceiling.ceiling_bytes)),
    ])];
    for limit in &ceiling.limits {
        let place = match &*limit.container {
            "" => "the pod as a whole".to_owned(),
            name => format!("container {name}"),
        };
        let now = limit.limit_bytes.map_or("none".to_owned(), approximate_bytes);
        let state = match limit.wait_start_time {
            Some(_) if limit.brake_lifted => "; it needs more, and its brake is lifted".to_owned(),
            since @ Some(_) => format!("; waiting at its brake for {}", age(since)),
            None if limit.limit_bytes >= Some(ceiling.ceiling_bytes) => "; at the ceiling".to_owned(),
            None => String::new(),
        };
        let base = approximate_bytes(limit.base_bytes);
        rows.push(row([&"Memory Limit:", &format_args!("base {base}, now {now} for {place}{state}")]));
    }
    let waited = duration_text(brake_time(ceiling));
    rows.push(row([&"Growths:", &format_args!("{}, with {waited} at the brake in all", ceiling.growths)]));
    rows
}

pub const TOP_HEADING: [&str; 4] = ["BASE", "CEILING", "GROWTHS", "BRAKED"];

/// A pod-level limit stands for those of its containers. Without one, each container can grow to the ceiling.
pub fn top_cells(ceiling: &v1::MemoryCeiling) -> [String; 4] {
    let has_pod_limit = ceiling.limits.iter().any(|limit| limit.container.is_empty());
    let counted = ceiling.limits.iter().filter(|limit| limit.container.is_empty() == has_pod_limit);
    let total =
        |bytes: &dyn Fn(&v1::GrowingLimit) -> u64| counted.clone().map(bytes).fold(0, u64::saturating_add);
    let is_waiting =
        ceiling.limits.iter().any(|limit| limit.wait_start_time.is_some() && !limit.brake_lifted);
    [
        approximate_bytes(total(&|limit| limit.base_bytes)),
        approximate_bytes(total(&|_| ceiling.ceiling_bytes)),
        ceiling.growths.to_string(),
        if is_waiting { "now".to_owned() } else { format!("{:.1}s", brake_time(ceiling).as_secs_f64()) },
    ]
}

pub fn to_json(ceiling: &v1::MemoryCeiling) -> Value {
    let quantity = |bytes| Resource::Memory.quantity(bytes).to_string();
    let limit = |limit: &v1::GrowingLimit| {
        let mut object =
            json!({"base": quantity(limit.base_bytes), "limit": limit.limit_bytes.map(quantity)});
        if !limit.container.is_empty() {
            object["container"] = limit.container.clone().into();
        }
        if let Some(since) = proto::time(limit.wait_start_time) {
            object["waitingSince"] = format!("{since:.0}").into();
            object["brakeLifted"] = limit.brake_lifted.into();
        }
        object
    };
    json!({
        "ceiling": quantity(ceiling.ceiling_bytes),
        "byController": ceiling.by_controller,
        "limits": ceiling.limits.iter().map(limit).collect::<Value>(),
        "growths": ceiling.growths,
        "brakeSeconds": brake_time(ceiling).as_secs_f64(),
    })
}

/// A line for the reply to a command that has created or resized the pod.
pub fn note(status: &v1::PodStatus) -> Option<String> {
    let ceiling = status.memory_ceiling.as_ref().filter(|ceiling| !ceiling.by_controller)?;
    Some(format!("Its memory limit grows when needed, up to {}.", approximate_bytes(ceiling.ceiling_bytes)))
}

fn brake_time(ceiling: &v1::MemoryCeiling) -> Duration {
    ceiling.brake_time.and_then(|time| time.try_into().ok()).unwrap_or_default()
}
