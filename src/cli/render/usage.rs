//! What pods have used between two samples, and the tables of `top pods` and `top node`.

use std::time::{Duration, Instant};

use super::columns::{age, row, table};
use crate::cli::pod_view::PodView;
use crate::formats::proto;
use crate::model::{DEFAULT_NAMESPACE, PerResource, Resource};
use crate::v1;

/// The node and its active pods at one moment.
pub struct Sample {
    pub at: Instant,
    pub node: v1::Node,
    pub pods: Vec<PodView>,
    pub waiting: Vec<PodView>,
}

/// A pod's usage between two samples.
#[derive(Default)]
pub struct Load {
    pub used: PerResource<Option<u64>>,
    pub throttled_percent: Option<u64>,
    pub pressure: PerResource<Option<f32>>,
}

impl Sample {
    /// The load of one of the `later` pods since this sample. With a `container`, it is that of this one alone.
    pub fn load_since(&self, later: &Self, pod: &PodView, container: Option<&str>) -> Load {
        load(
            self.pods.iter().find(|own| own.metadata.uid == pod.metadata.uid),
            pod,
            container,
            later.at - self.at,
        )
    }
}

fn load(before: Option<&PodView>, pod: &PodView, container: Option<&str>, elapsed: Duration) -> Load {
    let usages = |pod: &PodView| -> Vec<v1::Usage> {
        let chosen = pod.containers().filter(|(spec, _)| container.is_none_or(|name| name == spec.name));
        chosen.filter_map(|(_, status)| status.usage).collect()
    };
    let previous = before.map(usages).filter(|all| !all.is_empty());
    let now = usages(pod);
    let total = |all: &[v1::Usage], counter: fn(&v1::Usage) -> u64| {
        all.iter().map(counter).fold(0, u64::saturating_add)
    };
    // If a counter has decreased, the cgroup is new and the increase is unknown.
    let increase = |counter| total(&now, counter).checked_sub(total(previous.as_ref()?, counter));
    let highest = |counter: fn(&v1::Usage) -> Option<f32>| now.iter().filter_map(counter).reduce(f32::max);
    let millis = u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX);
    Load {
        used: PerResource {
            cpu: increase(|usage| usage.cpu_micros).and_then(|micros| micros.checked_div(millis)),
            memory: (!now.is_empty()).then(|| total(&now, |usage| usage.memory_bytes)),
        },
        throttled_percent: increase(|usage| usage.cpu_throttled_periods)
            .max(increase(|usage| usage.pod_cpu_throttled_periods))
            .zip(increase(|usage| usage.cpu_periods))
            .map(|(throttled, periods)| {
                throttled.saturating_mul(100).checked_div(periods).unwrap_or(0).min(100)
            }),
        pressure: PerResource {
            cpu: highest(|usage| usage.cpu_pressure),
            memory: highest(|usage| usage.memory_pressure),
        },
    }
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub has_namespace: bool,
    pub by_container: bool,
    pub sort_by: Option<Resource>,
}

/// The first row is the header.
pub fn pod_rows(earlier: &Sample, later: &Sample, layout: Layout) -> Vec<Vec<String>> {
    let cells = |namespace: &str, pod: &str, container: Option<&str>, amounts: [String; 2]| {
        let names = [layout.has_namespace.then_some(namespace), Some(pod), container];
        names.into_iter().flatten().map(str::to_owned).chain(amounts).collect::<Vec<_>>()
    };
    let mut loads = Vec::new();
    for pod in &later.pods {
        let names = pod.containers().map(|(spec, _)| Some(spec.name.as_str()));
        for container in if layout.by_container { names.collect() } else { vec![None] } {
            loads.push((pod, container, earlier.load_since(later, pod, container).used));
        }
    }
    if let Some(resource) = layout.sort_by {
        loads.sort_by_key(|(_, _, used)| std::cmp::Reverse(used[resource]));
    }
    let (pod, container) = if layout.by_container { ("POD", Some("NAME")) } else { ("NAME", None) };
    let header = cells("NAMESPACE", pod, container, ["CPU(cores)", "MEMORY(bytes)"].map(str::to_owned));
    let rows = loads.into_iter().map(|(pod, container, used)| {
        cells(
            &pod.metadata.namespace,
            &pod.metadata.name,
            container,
            Resource::ALL.map(|resource| amount(resource, used[resource])),
        )
    });
    [header].into_iter().chain(rows).collect()
}

/// The node's usage is that of its pods, and its shares are of what is allocatable.
pub fn node_rows(earlier: &Sample, later: &Sample) -> Vec<Vec<String>> {
    let loads: Vec<Load> = later.pods.iter().map(|pod| earlier.load_since(later, pod, None)).collect();
    let mut cells = vec![later.node.name.clone()];
    for resource in Resource::ALL {
        let used = loads.iter().filter_map(|load| load.used[resource]).fold(0, u64::saturating_add);
        let percent = used.saturating_mul(100).checked_div(proto::amounts(later.node.allocatable)[resource]);
        cells.extend([
            amount(resource, Some(used)),
            percent.map_or("-".to_owned(), |percent| format!("{percent}%")),
        ]);
    }
    cells.push(later.waiting.len().to_string());
    vec![row([&"NAME", &"CPU(cores)", &"CPU(%)", &"MEMORY(bytes)", &"MEMORY(%)", &"WAITING"]), cells]
}

/// Scripts that were written for kubectl expect these two units.
fn amount(resource: Resource, used: Option<u64>) -> String {
    match (resource, used) {
        (_, None) => "-".to_owned(),
        (Resource::Cpu, Some(millicores)) => format!("{millicores}m"),
        (Resource::Memory, Some(bytes)) => format!("{}Mi", bytes >> 20),
    }
}

pub fn waiting_table(pods: &[PodView]) -> String {
    let rows = pods.iter().filter_map(|pod| {
        let v1::Waiting { reason, message } = pod.status.waiting.as_ref()?;
        Some(row([
            &name_with_namespace(pod),
            &pod.spec.priority,
            &age(pod.metadata.create_time),
            &format_args!("{reason}: {message}"),
        ]))
    });
    table([row([&"WAITING", &"PRIORITY", &"AGE", &"FOR"])].into_iter().chain(rows))
}

pub fn name_with_namespace(pod: &PodView) -> String {
    if pod.metadata.namespace == DEFAULT_NAMESPACE { pod.metadata.name.clone() } else { pod.key().path() }
}
