//! The size that a workload should have, by its usage over days. Its present size plays no part, unless that has
//! held it back.

use super::size::round_up;
use super::summary::{Problem, UsageSummary};
use crate::model::{PerResource, Resource, Resources, approximate_bytes};
use crate::sizing::brake::least_limit_without_need;

const CPU_MARGIN: f64 = 1.1;
const MEMORY_MARGIN: f64 = 1.04;
/// Peaks that differ from day to day are likelier to be passed, so this share of their spread is added.
const SPREAD_MARGIN: f64 = 0.2;
/// A workload that was killed or throttled has not shown what it needs.
const KILLED_FACTOR: f64 = 1.5;
const THROTTLED_FACTOR: f64 = 2.0;
/// A peak is a mean over a minute, and the bursts within it are higher.
const CPU_LIMIT_FACTOR: f64 = 2.0;
/// With a whole CPU, a single thread is never throttled.
const LEAST_CPU_LIMIT: u64 = 1000;
const LEAST_MEMORY_LIMIT: u64 = 32 << 20;

impl UsageSummary {
    pub fn size(&self) -> Resources {
        let spread = self.highest_daily_memory - self.lowest_daily_memory;
        let requests = PerResource {
            cpu: self.usual_cpu as f64 * CPU_MARGIN,
            memory: self.highest_daily_memory as f64 * MEMORY_MARGIN + spread as f64 * SPREAD_MARGIN,
        };
        let mut limits = PerResource {
            cpu: (self.peak_cpu as f64 * CPU_LIMIT_FACTOR).max(LEAST_CPU_LIMIT as f64),
            memory: least_limit_without_need(self.peak_memory).max(LEAST_MEMORY_LIMIT) as f64,
        };
        for problem in &self.problems {
            match *problem {
                Problem::Killed { memory, .. } => {
                    limits.memory = limits.memory.max(memory as f64 * KILLED_FACTOR)
                }
                Problem::Throttled { .. } => {
                    limits.cpu = limits.cpu.max(self.limits.cpu.unwrap_or(0) as f64 * THROTTLED_FACTOR);
                }
                Problem::Starved => {}
            }
        }
        let rounded = |amounts: PerResource<f64>| {
            PerResource::from_fn(|resource| {
                Some(round_up(amounts[resource], resource).max(resource.min_request()))
            })
        };
        Resources { requests: rounded(requests), limits: rounded(limits) }
    }

    /// Says what [`Self::size`] follows from.
    pub fn reason(&self) -> String {
        let [lowest, highest] = [self.lowest_daily_memory, self.highest_daily_memory]
            .map(|bytes| approximate_bytes(Resource::Memory.quantity(bytes).rounded_up().amount));
        let peaks = if lowest == highest {
            format!("peaks at {highest}")
        } else {
            format!("daily peaks of {lowest} to {highest}")
        };
        self.problems.iter().map(Problem::to_string).chain([peaks]).collect::<Vec<_>>().join("; ")
    }
}

/// Returns the ceiling that goes with a recommended memory `limit`. `present` is the most that the workload may use
/// now, and the ceiling is no lower, so that the new size causes no kill while the node has room.
pub fn ceiling_for(limit: u64, present: Option<u64>, allocatable: Option<u64>) -> u64 {
    let doubled = limit.saturating_mul(2).min(allocatable.unwrap_or(Resource::Memory.max_limit()));
    let present = present.or(allocatable.map(|bytes| Resource::Memory.quantity(bytes).rounded_down().amount));
    doubled.max(limit).max(present.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::Bucket;
    use crate::model::fixtures::{MI, resources};

    const DAY: usize = 288;

    /// Each bucket has 100m and 100Mi, until `edit` changes it.
    fn summary(days: usize, edit: impl Fn(usize, &mut Bucket)) -> UsageSummary {
        let bucket = |index| {
            let mut bucket = Bucket {
                start: i64::try_from(index).unwrap() * 300,
                seconds: 300,
                cpu_mean: 100,
                cpu_peak: 100,
                pinned_peak: 100 * MI,
                ..Bucket::default()
            };
            edit(index, &mut bucket);
            bucket
        };
        UsageSummary::of(&(0..days * DAY).map(bucket).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn a_steady_workload_gets_a_small_margin_whatever_its_present_size() {
        let steady = summary(7, |_, bucket| bucket.limits = resources("8 8Gi").limits);
        assert_eq!(
            (steady.size(), steady.reason()),
            (resources("120m/1 104Mi/157Mi"), "peaks at 100Mi".to_owned())
        );
    }

    #[test]
    fn a_peak_counts_for_the_request_for_eight_days_and_for_the_limit_for_longer() {
        let with_peak =
            |days| summary(days, |index, bucket| bucket.pinned_peak *= if index == 0 { 8 } else { 1 });
        assert_eq!(with_peak(8).size(), resources("120m/1 972Mi/1143Mi"));
        assert_eq!(with_peak(8).reason(), "daily peaks of 100Mi to 800Mi");
        assert_eq!(with_peak(9).size(), resources("120m/1 104Mi/1143Mi"));
    }

    #[test]
    fn cache_counts_only_if_it_is_read_again_for_more_than_a_moment() {
        let with_rereads = |buckets| {
            summary(7, |index, bucket| {
                bucket.cache_peak = 400 * MI;
                bucket.refaults = if index % DAY < buckets || index == 100 { 15_000 } else { 100 };
            })
        };
        assert_eq!(
            (with_rereads(0).size().requests.memory, with_rereads(0).problems),
            (Some(104 * MI), vec![])
        );
        assert_eq!(
            (with_rereads(3).size().requests.memory, with_rereads(3).problems),
            (Some(520 * MI), vec![Problem::Starved])
        );
    }

    #[test]
    fn a_kill_and_throttling_raise_the_limits_once() {
        let held_back = |raised_from| {
            summary(2, |index, bucket| {
                bucket.limits = resources(if index < raised_from { "2 400Mi" } else { "4 600Mi" }).limits;
                *bucket = bucket.with_kills(u64::from(index == 5) * 2, true);
                bucket.cpu_periods = 1000;
                bucket.cpu_throttled_periods = if index < raised_from { 300 } else { 0 };
            })
        };
        assert_eq!(held_back(2 * DAY).size().limits, resources("4 600Mi").limits);
        assert_eq!(
            held_back(2 * DAY).reason(),
            "2 OOM kills; throttled 30% of the time; daily peaks of 100Mi to 400Mi"
        );
        assert_eq!(held_back(DAY).size().limits, resources("1 600Mi").limits);
    }

    #[test]
    fn history_is_enough_if_it_spans_the_time_and_has_seen_the_workload_run() {
        let day = Duration::from_hours(24);
        assert!(summary(1, |_, _| {}).covers(day) && !summary(1, |_, _| {}).covers(2 * day));
        let running_for =
            |buckets| summary(3, |index, bucket| bucket.seconds *= u32::from(index % DAY < buckets));
        assert!(running_for(4).covers(day) && !running_for(3).covers(day));
    }

    #[test]
    fn a_ceiling_is_never_below_what_the_workload_may_use_now() {
        for (present, allocatable, expected) in [
            (None, None, 200),
            (Some(50), Some(150), 150),
            (Some(900), Some(500), 900),
            (None, Some(500), 500),
            (Some(50), Some(80), 100),
        ] {
            let mebibytes = |amount: Option<u64>| amount.map(|amount| amount * MI);
            assert_eq!(ceiling_for(100 * MI, mebibytes(present), mebibytes(allocatable)), expected * MI);
        }
    }
}
