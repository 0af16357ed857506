//! The lines that `top` shows.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::ceiling;
use super::output::escape_control;
use super::style::{Style, Tone};
use super::tables::{effective_totals, resize_state, rounded};
use crate::cli::pod_view::PodView;
use crate::formats::proto;
use crate::model::{PerResource, Resource};
use crate::v1;

const NODE_BAR_WIDTH: usize = 30;
const POD_BAR_WIDTH: usize = 10;
const MAX_NAME_WIDTH: usize = 32;

/// The node and its active pods at one moment.
pub struct Sample {
    pub at: Instant,
    pub node: v1::Node,
    pub pods: Vec<PodView>,
}

/// A pod's usage between two samples.
#[derive(Default)]
struct Load {
    used: PerResource<Option<u64>>,
    throttled_percent: Option<u64>,
    pressure: PerResource<Option<f32>>,
}

fn load(before: Option<&PodView>, pod: &PodView, elapsed: Duration) -> Load {
    let usages = |pod: &PodView| -> Vec<v1::Usage> {
        pod.containers().filter_map(|(_, status)| status.usage).collect()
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

pub fn draw(earlier: &Sample, later: &Sample, style: Style) -> Vec<String> {
    let node = &later.node;
    let [capacity, allocatable, charged] =
        [node.capacity, node.allocatable, node.charged].map(proto::amounts);
    let heading = format!(
        "{}: {} pods, {} deferred",
        escape_control(&node.name),
        node.active_pods,
        node.deferred.len()
    );
    let mut lines = vec![style.paint(Tone::Heading, heading)];
    for resource in Resource::ALL {
        let [held, all] = [charged, allocatable].map(|amounts| rounded(resource, amounts[resource]));
        let bar = bar(charged[resource], None, allocatable[resource], NODE_BAR_WIDTH, style);
        lines.push(format!("{:<7}{bar} {held} of {all} allocated", resource.name()));
    }

    let name_of = |pod: &PodView| {
        let prefix = Some(&pod.metadata.namespace).filter(|name| *name != crate::model::DEFAULT_NAMESPACE);
        escape_control(
            &prefix.map_or(pod.metadata.name.clone(), |prefix| format!("{prefix}/{}", pod.metadata.name)),
        )
    };
    let width = later.pods.iter().map(|pod| name_of(pod).len()).max().unwrap_or(0).clamp(3, MAX_NAME_WIDTH);
    let [cpu, memory] =
        ["CPU", "MEMORY"].map(|name| format!("{name:<12}{:>8}{:>8}{:>8}", "USED", "REQUEST", "LIMIT"));
    // The columns of a ceiling are shown only if some pod has one.
    let has_ceilings = later.pods.iter().any(|pod| pod.status.memory_ceiling.is_some());
    let ceiling_columns = |cells: [String; 4]| -> String {
        cells.iter().filter(|_| has_ceilings).map(|cell| format!("{cell:>9}")).collect()
    };
    let growth = ceiling_columns(ceiling::TOP_HEADING.map(str::to_owned));
    lines.extend([
        String::new(),
        style.paint(
            Tone::Heading,
            format_args!("{:<width$}  {cpu}  THROTTLED  {memory}{growth}   PRESSURE  RESIZE", "POD"),
        ),
    ]);

    let known: HashMap<&str, &PodView> = earlier.pods.iter().map(|pod| (&*pod.metadata.uid, pod)).collect();
    let mut rows: Vec<_> = (later.pods.iter())
        .map(|pod| (pod, load(known.get(&*pod.metadata.uid).copied(), pod, later.at - earlier.at)))
        .collect();
    rows.sort_by_key(|(pod, load)| (resize_state(pod) == "-", std::cmp::Reverse(load.used.cpu)));
    for (pod, load) in rows {
        let totals = effective_totals(pod).unwrap_or_default();
        let [cpu, memory] = Resource::ALL.map(|resource| {
            let used = load.used[resource];
            let request = totals.requests[resource];
            let limit = totals.limits[resource];
            let bar =
                bar(used.unwrap_or(0), request, limit.unwrap_or(capacity[resource]), POD_BAR_WIDTH, style);
            let [used, request, limit] = [used, request, limit]
                .map(|amount| amount.map_or("-".to_owned(), |amount| rounded(resource, amount)));
            format!("{bar}{used:>8}{request:>8}{limit:>8}")
        });
        let throttled = load.throttled_percent.map_or("-".to_owned(), |share| format!("{share}%"));
        let pressure = Resource::ALL
            .map(|resource| load.pressure[resource].map_or("-".to_owned(), |share| format!("{share:.0}%")))
            .join("/");
        let resize = match resize_state(pod) {
            "-" => "-".to_owned(),
            pending => style.paint(Tone::Warning, pending),
        };
        let cells = pod.status.memory_ceiling.as_ref().map(ceiling::top_cells);
        let growth = ceiling_columns(cells.unwrap_or(["-"; 4].map(str::to_owned)));
        lines.push(format!(
            "{:<width$.width$}  {cpu}  {throttled:>9}  {memory}{growth}  {pressure:>9}  {resize}",
            name_of(pod)
        ));
    }
    lines
}

/// Draws a bar such as `[####.|....]`.
fn bar(used: u64, mark: Option<u64>, full: u64, width: usize, style: Style) -> String {
    let share = |amount: u64, of: usize| {
        usize::try_from((u128::from(amount) * of as u128).div_ceil(full.max(1).into())).unwrap_or(of).min(of)
    };
    let filled = share(used, width);
    let mark = mark.filter(|&mark| mark < full).map(|mark| share(mark, width).max(1) - 1);
    let cell = |index| match index {
        _ if mark == Some(index) => '|',
        _ if index < filled => '#',
        _ => '.',
    };
    let tone = match share(used, 100) {
        ..=75 => Tone::Good,
        76..=90 => Tone::Warning,
        _ => Tone::Bad,
    };
    let [used, free] = [0..filled, filled..width].map(|cells| cells.map(cell).collect::<String>());
    format!("[{}{free}]", style.paint(tone, used))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_shows_usage_and_request_against_the_limit() {
        let no_colour = Style { has_colour: false };
        assert_eq!(bar(300, Some(600), 1000, 10, no_colour), "[###..|....]");
        assert_eq!(bar(2000, Some(1000), 1000, 4, no_colour), "[####]");
        assert_eq!(bar(0, None, 0, 4, no_colour), "[....]");
        assert_eq!(bar(u64::MAX, None, u64::MAX, 2, Style { has_colour: true }), "[\x1b[31m##\x1b[0m]");
    }
}
