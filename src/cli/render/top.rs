//! The lines that `top` shows.

use super::ceiling;
use super::output::escape_control;
use super::style::{Style, Tone};
use super::tables::{effective_totals, resize_state, rounded};
use super::usage::{Sample, name_with_namespace, waiting_table};
use crate::cli::pod_view::PodView;
use crate::formats::proto;
use crate::model::Resource;

const NODE_BAR_WIDTH: usize = 30;
const POD_BAR_WIDTH: usize = 10;
const MAX_NAME_WIDTH: usize = 32;

pub fn draw(earlier: &Sample, later: &Sample, style: Style) -> Vec<String> {
    let node = &later.node;
    let [capacity, allocatable, charged] =
        [node.capacity, node.allocatable, node.charged].map(proto::amounts);
    let heading =
        format!(
            "{}: {} pods, {} deferred",
            escape_control(&node.name),
            node.active_pods,
            node.deferred.len()
        ) + &if node.waiting_pods > 0 { format!(", {} waiting", node.waiting_pods) } else { String::new() };
    let mut lines = vec![style.paint(Tone::Heading, heading)];
    for resource in Resource::ALL {
        let [held, all] = [charged, allocatable].map(|amounts| rounded(resource, amounts[resource]));
        let bar = bar(charged[resource], None, allocatable[resource], NODE_BAR_WIDTH, style);
        lines.push(format!("{:<7}{bar} {held} of {all} allocated", resource.name()));
    }

    let name_of = |pod: &PodView| escape_control(&name_with_namespace(pod));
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

    let mut rows: Vec<_> = later.pods.iter().map(|pod| (pod, earlier.load_since(later, pod, None))).collect();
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
    if !later.waiting.is_empty() {
        lines.push(String::new());
        lines.extend(waiting_table(&later.waiting).lines().map(str::to_owned));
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
