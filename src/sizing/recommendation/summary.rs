//! Sums up the usage history of one workload.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::model::{BUCKET_SECONDS, Bucket, PerResource};

const DAY_SECONDS: i64 = 86_400;
/// A request follows the last week and a day, so that it has seen each weekday whole.
const RECENT_DAYS: i64 = 8;
const USUAL_CPU_PERCENTILE: usize = 95;
/// With this many refaults each second, a workload needs the cache that it has, and more.
const REFAULTS_PER_SECOND: u64 = 50;
/// Rereads in fewer buckets than one of this many are no steady need.
const STARVED_ONE_IN: usize = 200;
const THROTTLED_PERCENT: u64 = 5;
const LEAST_THROTTLED_PERIODS: u64 = 100;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UsageSummary {
    /// The time from the first bucket to the end of the last.
    pub span: Duration,
    /// The part of the span in which the workload was seen to run.
    pub observed: Duration,
    /// The 95th percentile of the recent days.
    pub usual_cpu: u64,
    pub peak_cpu: u64,
    /// The lowest and the highest of the recent days' peaks. Memory is what is pinned, and the cache that is needed.
    pub lowest_daily_memory: u64,
    pub highest_daily_memory: u64,
    /// The peak of the whole history.
    pub peak_memory: u64,
    /// The limits at the end of the history.
    pub limits: PerResource<Option<u64>>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Problem {
    /// `memory` is the most that it had at a kill.
    Killed { processes: u64, memory: u64 },
    /// It has kept reading again what was reclaimed from its cache.
    Starved,
    /// It has reached its present CPU limit in this share of the periods in which it ran.
    Throttled { percent: u64 },
}

impl Problem {
    pub fn name(self) -> &'static str {
        match self {
            Self::Killed { .. } => "killed",
            Self::Starved => "starved",
            Self::Throttled { .. } => "throttled",
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Killed { processes: 1, .. } => f.write_str("1 OOM kill"),
            Self::Killed { processes, .. } => write!(f, "{processes} OOM kills"),
            Self::Starved => f.write_str("starved of cache"),
            Self::Throttled { percent } => write!(f, "throttled {percent}% of the time"),
        }
    }
}

impl UsageSummary {
    /// `history` is sorted by time. Days are counted back from its end, so a time zone makes no difference.
    pub fn of(history: &[Bucket]) -> Option<Self> {
        let (first, last) = (history.first()?, history.last()?);
        let days_ago = |bucket: &Bucket| last.start.saturating_sub(bucket.start) / DAY_SECONDS;
        let recent = &history[history.partition_point(|bucket| days_ago(bucket) >= RECENT_DAYS)..];

        let is_starved =
            recent.iter().filter(|bucket| rereads(bucket)).count() * STARVED_ONE_IN >= recent.len();
        let memory = |bucket: &Bucket| {
            let cache = if is_starved && rereads(bucket) { bucket.cache_peak } else { 0 };
            bucket.pinned_peak.saturating_add(cache)
        };
        let mut daily_peaks = BTreeMap::new();
        for bucket in recent {
            let peak: &mut u64 = daily_peaks.entry(days_ago(bucket)).or_default();
            *peak = memory(bucket).max(*peak);
        }
        let mut cpu: Vec<u64> =
            recent.iter().filter(|bucket| bucket.seconds > 0).map(|bucket| bucket.cpu_mean).collect();
        cpu.sort_unstable();

        let kills = history.iter().filter(|bucket| bucket.oom_kills > 0);
        let killed = kills.clone().map(memory).max().map(|memory| Problem::Killed {
            processes: Bucket::sum(kills, |bucket| bucket.oom_kills),
            memory,
        });
        let problems = [killed, is_starved.then_some(Problem::Starved), throttling(recent, last.limits.cpu)];
        let observed = Duration::from_secs(history.iter().map(|bucket| u64::from(bucket.seconds)).sum());
        let span = Duration::from_secs(
            last.start.abs_diff(first.start) + u64::from(last.seconds.min(BUCKET_SECONDS)),
        );
        Some(Self {
            span: span.max(observed),
            observed,
            usual_cpu: cpu.get(cpu.len() * USUAL_CPU_PERCENTILE / 100).copied().unwrap_or(0),
            peak_cpu: history.iter().map(|bucket| bucket.cpu_peak).max()?,
            lowest_daily_memory: *daily_peaks.values().min()?,
            highest_daily_memory: *daily_peaks.values().max()?,
            peak_memory: history.iter().map(memory).max()?,
            limits: last.limits,
            problems: problems.into_iter().flatten().collect(),
        })
    }

    /// Whether the history spans `least`, and the workload has run for long enough within it.
    pub fn covers(&self, least: Duration) -> bool {
        self.span >= least && self.observed >= Self::least_observed(least)
    }

    /// A job need not run all day to get a size. An hour of samples is enough for a span of a day.
    pub fn least_observed(least_span: Duration) -> Duration {
        least_span / 24
    }
}

fn rereads(bucket: &Bucket) -> bool {
    bucket.seconds > 0 && bucket.refaults >= REFAULTS_PER_SECOND * u64::from(bucket.seconds)
}

/// Only the time under the present limit counts, so a limit that has been raised is not raised again.
fn throttling(recent: &[Bucket], limit: Option<u64>) -> Option<Problem> {
    let under_limit =
        recent.iter().filter(|bucket| limit.is_some() && bucket.limits.cpu == limit && bucket.resizes == 0);
    let throttled = Bucket::sum(under_limit.clone(), |bucket| bucket.cpu_throttled_periods);
    let periods = Bucket::sum(under_limit, |bucket| bucket.cpu_periods);
    let percent = throttled.saturating_mul(100).checked_div(periods)?.min(100);
    (percent >= THROTTLED_PERCENT && throttled >= LEAST_THROTTLED_PERIODS)
        .then_some(Problem::Throttled { percent })
}
