//! Draws a usage history in the terminal.

use jiff::Timestamp;

use super::output::escape_control;
use super::tables::rounded;
use crate::model::{BUCKET_SECONDS, Bucket, Resource, approximate_bytes};

const HEIGHT: u64 = 8;
const LABEL_WIDTH: usize = 9;
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const STEPS_PER_ROW: u64 = 8;
const CACHE: char = '░';
const LIMIT: char = '─';
const RESIZE: char = '^';
const KILL: char = 'X';
/// A limit that is more than this many times the peak would flatten the chart, and is only named.
const MOST_LIMIT_TO_PEAK: u64 = 4;
/// The buckets of a short history are drawn up to this wide.
const MOST_CELLS_PER_BUCKET: usize = 6;

/// A column has the buckets of its time, and none where nothing was recorded.
type Column<'a> = &'a [Bucket];

pub fn draw(name: &str, history: &[Bucket], width: usize) -> String {
    let name = escape_control(name);
    let (Some(first), Some(last)) = (history.first(), history.last()) else {
        return format!("{name} has no history in that time.");
    };
    let columns = columns(history, width.clamp(40, 240) - LABEL_WIDTH - 2);
    let time = |second| Timestamp::from_second(second).unwrap_or_default().strftime("%Y-%m-%d %H:%M");
    let end = last.start + i64::from(BUCKET_SECONDS);
    let mut lines = vec![format!("{name}, from {} to {} UTC", time(first.start), time(end))];
    for resource in Resource::ALL {
        lines.extend([String::new(), heading(history, resource)]);
        lines.extend(plot(&columns, resource));
    }
    let marks: String = columns.iter().map(|&column| mark(column)).collect();
    lines.push(format!("{:LABEL_WIDTH$} {marks}", ""));
    lines.push(format!(
        "{} peak  {CACHE} cache  {LIMIT} limit  {RESIZE} resize ({})  {KILL} OOM kill ({})",
        BARS[8],
        Bucket::sum(history, |bucket| bucket.resizes),
        Bucket::sum(history, |bucket| bucket.oom_kills)
    ));
    lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n")
}

fn columns(history: &[Bucket], most: usize) -> Vec<Column<'_>> {
    let first = history.first().map_or(0, |bucket| bucket.start);
    let place = |bucket: &Bucket| {
        usize::try_from(bucket.start.abs_diff(first) / u64::from(BUCKET_SECONDS)).unwrap_or(0)
    };
    let places = history.last().map_or(0, place) + 1;
    let per_column = places.div_ceil(most);
    let mut columns = vec![&history[..0]; places.div_ceil(per_column)];
    for buckets in history.chunk_by(|one, other| place(one) / per_column == place(other) / per_column) {
        if let Some(column) = columns.get_mut(place(&buckets[0]) / per_column) {
            *column = buckets;
        }
    }
    let cells = (most / columns.len()).min(MOST_CELLS_PER_BUCKET);
    columns.into_iter().flat_map(|column| std::iter::repeat_n(column, cells)).collect()
}

fn peak(buckets: &[Bucket], resource: Resource) -> u64 {
    let used = |bucket: &Bucket| if resource == Resource::Cpu { bucket.cpu_peak } else { bucket.pinned_peak };
    buckets.iter().map(used).max().unwrap_or(0)
}

fn peak_with_cache(buckets: &[Bucket], resource: Resource) -> u64 {
    let with_cache = |bucket: &Bucket| {
        bucket.pinned_peak.saturating_add(bucket.cache_peak).min(bucket.limits.memory.unwrap_or(u64::MAX))
    };
    let of_memory = buckets.iter().map(with_cache).max().filter(|_| resource == Resource::Memory);
    peak(buckets, resource).max(of_memory.unwrap_or(0))
}

fn limit(buckets: &[Bucket], resource: Resource) -> Option<u64> {
    buckets.last()?.limits[resource]
}

fn heading(history: &[Bucket], resource: Resource) -> String {
    let peak = rounded(resource, peak(history, resource));
    let limit = limit(history, resource)
        .map_or("no limit".to_owned(), |limit| format!("limit {}", rounded(resource, limit)));
    match resource {
        Resource::Cpu => {
            let throttled = Bucket::sum(history, |bucket| bucket.cpu_throttled_periods).saturating_mul(100);
            match throttled.checked_div(Bucket::sum(history, |bucket| bucket.cpu_periods)).unwrap_or(0) {
                0 => format!("CPU: peak {peak}, {limit}"),
                percent => format!("CPU: peak {peak}, {limit}, throttled {percent}% of the time"),
            }
        }
        Resource::Memory => {
            format!(
                "Memory: peak {peak} pinned and {} with cache, {limit}",
                approximate_bytes(peak_with_cache(history, resource))
            )
        }
    }
}

fn plot(columns: &[Column<'_>], resource: Resource) -> Vec<String> {
    let highest = columns.iter().map(|column| peak_with_cache(column, resource)).max().unwrap_or(0).max(1);
    let limits = columns.iter().filter_map(|column| limit(column, resource));
    let top = limits.filter(|&limit| limit / MOST_LIMIT_TO_PEAK <= highest).fold(highest, u64::max);
    let steps = |amount: u64| {
        let steps = (u128::from(amount) * u128::from(HEIGHT * STEPS_PER_ROW)).div_ceil(top.into());
        u64::try_from(steps).unwrap_or(u64::MAX)
    };
    let line = |row: u64| {
        let below = row * STEPS_PER_ROW;
        let cell = |column: &Column<'_>| {
            let filled = steps(peak(column, resource)).saturating_sub(below).min(STEPS_PER_ROW);
            let has_limit =
                limit(column, resource).is_some_and(|limit| steps(limit).div_ceil(STEPS_PER_ROW) == row + 1);
            match filled {
                _ if has_limit && filled < STEPS_PER_ROW => LIMIT,
                0 if steps(peak_with_cache(column, resource)) > below => CACHE,
                _ => BARS[usize::try_from(filled).unwrap_or(0)],
            }
        };
        let label = if row + 1 == HEIGHT { rounded(resource, top) } else { String::new() };
        format!("{label:>LABEL_WIDTH$}│{}", columns.iter().map(cell).collect::<String>())
    };
    let axis = format!("{:>LABEL_WIDTH$}└{}", 0, "╌".repeat(columns.len()));
    (0..HEIGHT).rev().map(line).chain([axis]).collect()
}

fn mark(column: Column<'_>) -> char {
    if column.iter().any(|bucket| bucket.oom_kills > 0) {
        KILL
    } else if column.iter().any(|bucket| bucket.resizes > 0) {
        RESIZE
    } else {
        ' '
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{MI, resources};

    #[test]
    fn a_chart_shows_the_usage_the_limit_each_resize_and_each_kill() {
        let bucket = |index: i64| Bucket {
            start: index * 300,
            cpu_peak: 100,
            pinned_peak: if index == 10 { 200 } else { 100 } * MI,
            cache_peak: if index < 40 { 0 } else { 100 * MI },
            oom_kills: (index == 10).into(),
            resizes: (index == 20).into(),
            limits: resources(if index < 20 { "8 200Mi" } else { "8 400Mi" }).limits,
            ..Bucket::default()
        };
        let history: Vec<Bucket> = (0..50).filter(|index| !(30..36).contains(index)).map(bucket).collect();
        let chart = draw("unit:db", &history, 40);
        let (cpu, memory) = chart.split_once("Memory: ").unwrap();
        assert!(cpu.starts_with("unit:db, from 1970-01-01 00:00 to 1970-01-01 04:10 UTC\n\nCPU: peak 100m, limit 8\n     100m│█"), "{cpu}");
        let expected = "\
peak 200Mi pinned and 200Mi with cache, limit 400Mi
    400Mi│          ─────   ───────
         │
         │
         │
         │─────█────          ░░░░░
         │     █              ░░░░░
         │███████████████   ███████
         │███████████████   ███████
        0└╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌
               X    ^
█ peak  ░ cache  ─ limit  ^ resize (1)  X OOM kill (1)";
        assert_eq!(memory, expected);
    }
}
