//! Turns samples of one container's cgroup counters into rates.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;

/// A longer gap between two samples does not count as observed time. Such a gap means that the daemon was
/// down or that the clock jumped.
const MAX_SAMPLE_GAP: Duration = Duration::from_secs(10);
/// A container counts as throttled at this score. Three throttled periods in a row reach it, and so does a
/// steady fifth of all periods.
const THROTTLED_SCORE: f64 = 3.0;

#[derive(Debug, Clone, Copy, Default)]
pub struct Counters {
    pub is_running: bool,
    pub cpu_micros: u64,
    pub throttled_periods: u64,
    /// The kernel may count one throttled period in the container's cgroup, in the pod's, or in both.
    pub pod_throttled_periods: u64,
    pub memory_bytes: u64,
    /// Pinned memory is the memory that the kernel cannot reclaim.
    pub pinned_bytes: u64,
    /// This is `None` on a kernel without pressure files.
    pub stalled_micros: Option<u64>,
    pub refaults: u64,
    pub oom_kills: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Load {
    /// This is the time since the last sample. It is zero for a stopped container, whose usage says nothing
    /// about what it needs.
    pub observed_time: Duration,
    pub millicores: f64,
    pub is_throttled: bool,
    pub memory_bytes: u64,
    pub pinned_bytes: u64,
    /// This is the fraction of the time in which all processes waited for memory or the disk.
    pub stalled_fraction: Option<f64>,
    pub refaults_per_second: f64,
    pub has_refaults: bool,
    pub was_oom_killed: bool,
}

#[derive(Clone, Copy)]
struct Sample {
    time: Timestamp,
    counters: Counters,
}

impl Sample {
    fn age(&self, now: Timestamp) -> Duration {
        Duration::try_from(now.duration_since(self.time)).unwrap_or_default()
    }
}

/// Holds the samples of the last second for one container.
#[derive(Default)]
pub struct UsageWindow {
    /// The oldest sample comes first.
    samples: VecDeque<Sample>,
    /// This is the sum of throttled periods. It decays with a half-life of [`Self::LENGTH`].
    throttle_score: f64,
    has_new_cpu_limit: bool,
}

impl UsageWindow {
    /// Rates are averaged over this time. In a shorter time, the 100 ms periods of a CPU quota show as noise.
    pub const LENGTH: Duration = Duration::from_secs(1);

    /// Returns `None` for the first sample, and for the first after the counters or the clock went back.
    pub fn add_sample(&mut self, now: Timestamp, counters: Counters) -> Option<Load> {
        let sample = Sample { time: now, counters };
        let previous = match self.samples.back() {
            Some(&last) if last.counters.cpu_micros <= counters.cpu_micros && !last.age(now).is_zero() => {
                last
            }
            _ => {
                *self = Self { samples: [sample].into(), ..Self::default() };
                return None;
            }
        };
        while self.samples.get(1).is_some_and(|second| second.age(now) >= Self::LENGTH) {
            self.samples.pop_front();
        }
        let oldest = *self.samples.front()?;
        self.samples.push_back(sample);

        let gap = previous.age(now);
        let is_observed = counters.is_running && gap <= MAX_SAMPLE_GAP;
        let seconds = oldest.age(now).max(Self::LENGTH).as_secs_f64();
        let per_second = |before: u64, after: u64| after.saturating_sub(before) as f64 / seconds;
        Some(Load {
            observed_time: if is_observed { gap } else { Duration::ZERO },
            millicores: per_second(oldest.counters.cpu_micros, counters.cpu_micros) / 1000.0,
            is_throttled: self.update_throttle_score(&previous.counters, &counters, gap),
            memory_bytes: counters.memory_bytes,
            pinned_bytes: counters.pinned_bytes,
            stalled_fraction: (oldest.counters.stalled_micros.zip(counters.stalled_micros))
                .map(|(before, after)| per_second(before, after) / 1e6),
            refaults_per_second: per_second(oldest.counters.refaults, counters.refaults),
            has_refaults: counters.refaults > previous.counters.refaults,
            was_oom_killed: counters.oom_kills > previous.counters.oom_kills,
        })
    }

    /// Discards the throttled periods of the next sample, because they happened under the old limit.
    pub fn record_new_cpu_limit(&mut self) {
        self.throttle_score = self.throttle_score.min(THROTTLED_SCORE * 2.0 / 3.0);
        self.has_new_cpu_limit = true;
    }

    /// Returns whether the container counts as throttled now.
    fn update_throttle_score(&mut self, before: &Counters, after: &Counters, gap: Duration) -> bool {
        let in_container = after.throttled_periods.saturating_sub(before.throttled_periods);
        let in_pod = after.pod_throttled_periods.saturating_sub(before.pod_throttled_periods);
        let periods = if self.has_new_cpu_limit { 0 } else { in_container.max(in_pod) };
        self.has_new_cpu_limit = false;

        let windows = gap.div_duration_f64(Self::LENGTH);
        self.throttle_score = self.throttle_score * 0.5_f64.powf(windows) + periods as f64 / windows.max(1.0);
        self.throttle_score >= THROTTLED_SCORE && periods > 0
    }
}
