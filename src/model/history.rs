//! The usage history of a workload, which is a list of buckets of five minutes.

use std::time::Duration;

use crate::model::{CpuStat, MemoryUsage, PerResource, Pod, PodKey};

pub const BUCKET_SECONDS: u32 = 300;
/// Older buckets are removed.
pub const HISTORY_LENGTH: Duration = Duration::from_hours(14 * 24);
/// The targets of the containers that resizelet runs itself begin with this.
pub const POD_TARGET_PREFIX: &str = "pod:";

/// What a workload has used during at most five minutes. CPU is in millicores.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Bucket {
    /// This is in Unix time, and a multiple of [`BUCKET_SECONDS`].
    pub start: i64,
    /// The CPU usage is known for this long. With zero, the CPU's fields say nothing.
    pub seconds: u32,
    pub cpu_mean: u64,
    /// The highest mean between two samples.
    pub cpu_peak: u64,
    pub cpu_periods: u64,
    pub cpu_throttled_periods: u64,
    pub pinned_peak: u64,
    pub cache_peak: u64,
    /// See [`Reading::refaults`].
    pub refaults: u64,
    pub oom_kills: u64,
    /// These are the limits at the last sample.
    pub limits: PerResource<Option<u64>>,
    pub resizes: u64,
}

impl Bucket {
    /// Returns the start of the bucket that holds this Unix time.
    pub fn start_of(time: i64) -> i64 {
        time - time.rem_euclid(BUCKET_SECONDS.into())
    }

    /// Adds up one counter of these buckets.
    pub fn sum<'a>(buckets: impl IntoIterator<Item = &'a Self>, counter: fn(&Self) -> u64) -> u64 {
        buckets.into_iter().map(counter).fold(0, u64::saturating_add)
    }

    /// Adds what was measured later within the same bucket.
    pub fn merge(&mut self, later: &Self) {
        let cpu_time = |bucket: &Self| u128::from(bucket.cpu_mean) * u128::from(bucket.seconds);
        let seconds = u128::from(self.seconds) + u128::from(later.seconds);
        let mean = (cpu_time(self) + cpu_time(later) + seconds / 2).checked_div(seconds).unwrap_or(0);
        *self = Self {
            start: self.start,
            seconds: self.seconds.saturating_add(later.seconds),
            cpu_mean: mean.try_into().unwrap_or(u64::MAX),
            cpu_peak: self.cpu_peak.max(later.cpu_peak),
            cpu_periods: self.cpu_periods.saturating_add(later.cpu_periods),
            cpu_throttled_periods: self.cpu_throttled_periods.saturating_add(later.cpu_throttled_periods),
            pinned_peak: self.pinned_peak.max(later.pinned_peak),
            cache_peak: self.cache_peak.max(later.cache_peak),
            refaults: self.refaults.saturating_add(later.refaults),
            oom_kills: self.oom_kills.saturating_add(later.oom_kills),
            limits: later.limits,
            resizes: self.resizes.saturating_add(later.resizes),
        };
    }

    /// The leap that ends in a kill at the limit is often not seen, and must have reached that limit.
    pub fn with_kills(self, oom_kills: u64, was_at_limit: bool) -> Self {
        let reached = self.limits.memory.filter(|_| oom_kills > 0 && was_at_limit);
        Self { oom_kills, pinned_peak: self.pinned_peak.max(reached.unwrap_or(0)), ..self }
    }

    /// Puts this bucket at the end of a history, or merges it into the last if that has the same start.
    pub fn append_to(self, history: &mut Vec<Self>) {
        match history.last_mut() {
            Some(last) if last.start == self.start => last.merge(&self),
            _ => history.push(self),
        }
    }
}

/// A cgroup's counters and limits at one moment. The buckets that it makes have no start yet.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reading {
    pub cpu: CpuStat,
    pub memory: MemoryUsage,
    /// The pages of cache that were reclaimed and then needed again so soon that more memory would have kept them.
    /// A file that only streams through the cache adds nothing.
    pub refaults: u64,
    pub oom_kills: u64,
    /// How often it, or a cgroup below it, ran out of memory at its own limit. Unlike `oom_kills`, this does not rise
    /// when the kernel kills because the whole host is out of memory.
    pub limit_ooms: u64,
    pub limits: PerResource<Option<u64>>,
}

impl Reading {
    /// Returns a bucket with only what this moment shows.
    pub fn bucket(&self) -> Bucket {
        Bucket {
            pinned_peak: self.memory.pinned(),
            cache_peak: self.memory.cache(),
            limits: self.limits,
            ..Bucket::default()
        }
    }

    /// Returns the bucket for a cgroup that has been made since the last sample, at an unknown time.
    pub fn bucket_since_start(&self, peak: Option<u64>) -> Bucket {
        Bucket { pinned_peak: self.pinned_peak(self, peak), ..self.bucket() }
            .with_kills(self.oom_kills, self.limit_ooms > 0)
    }

    /// `peak` is the highest usage in between, cache included, if the kernel has told it.
    pub fn bucket_since(&self, earlier: &Self, elapsed: Duration, peak: Option<u64>) -> Bucket {
        let rise = |counter: fn(&Self) -> u64| counter(self).saturating_sub(counter(earlier));
        let cpu = self.millicores_since(earlier, elapsed);
        let cpu_periods = rise(|reading| reading.cpu.periods);
        let throttled = rise(|reading| reading.cpu.throttled_periods)
            .max(rise(|reading| reading.cpu.pod_throttled_periods));
        Bucket {
            seconds: (elapsed + Duration::from_millis(500)).as_secs().try_into().unwrap_or(u32::MAX),
            cpu_mean: cpu,
            cpu_peak: cpu,
            cpu_periods,
            cpu_throttled_periods: throttled.min(cpu_periods),
            pinned_peak: self.pinned_peak(earlier, peak),
            refaults: rise(|reading| reading.refaults),
            resizes: (self.limits != earlier.limits).into(),
            ..self.bucket()
        }
        .with_kills(rise(|reading| reading.oom_kills), rise(|reading| reading.limit_ooms) > 0)
    }

    pub fn millicores_since(&self, earlier: &Self, elapsed: Duration) -> u64 {
        let millis = u64::try_from(elapsed.as_millis()).unwrap_or(u64::MAX).max(1);
        self.cpu.used_micros.saturating_sub(earlier.cpu.used_micros).saturating_add(millis / 2) / millis
    }

    /// The kernel keeps no peak of pinned memory alone. So the larger of the caches before and after is taken off.
    fn pinned_peak(&self, earlier: &Self, peak: Option<u64>) -> u64 {
        let cache = self.memory.cache().max(earlier.memory.cache());
        peak.unwrap_or(0).saturating_sub(cache).max(self.memory.pinned())
    }
}

impl PodKey {
    /// The target of a container that resizelet runs itself.
    pub fn target(&self, container: &str) -> String {
        format!("{POD_TARGET_PREFIX}{}/{container}", self.path())
    }
}

impl Pod {
    /// The name under which a container's usage is recorded. An adoption does not change it.
    pub fn target(&self, container: usize) -> String {
        match &self.status.adoption {
            Some(adoption) => adoption.owner.reference(),
            None => self.key.target(&self.spec.containers[container].name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(cpu_seconds: u64, pinned: u64, cache: u64) -> Reading {
        Reading {
            cpu: CpuStat { used_micros: cpu_seconds * 1_000_000, ..CpuStat::default() },
            memory: MemoryUsage { total: pinned + cache, anonymous: pinned, ..MemoryUsage::default() },
            ..Reading::default()
        }
    }

    #[test]
    fn a_peak_between_two_samples_counts_without_the_cache() {
        let minute = Duration::from_mins(1);
        let bucket = reading(40, 20, 30).bucket_since(&reading(10, 10, 50), minute, Some(200));
        assert_eq!(
            (bucket.seconds, bucket.cpu_mean, bucket.pinned_peak, bucket.cache_peak),
            (60, 500, 150, 30)
        );
        assert_eq!(reading(0, 20, 900).bucket_since(&reading(0, 10, 0), minute, Some(915)).pinned_peak, 20);
    }

    #[test]
    fn only_a_kill_at_its_own_limit_shows_that_it_has_reached_that() {
        let before = Reading { limits: PerResource { cpu: None, memory: Some(8000) }, ..reading(0, 300, 0) };
        for (limit_ooms, peak) in [(1, 8000), (0, 300)] {
            let after = Reading { oom_kills: 1, limit_ooms, ..before };
            for bucket in
                [after.bucket_since(&before, Duration::from_mins(1), None), after.bucket_since_start(None)]
            {
                assert_eq!((bucket.oom_kills, bucket.pinned_peak), (1, peak));
            }
        }
    }

    #[test]
    fn a_merge_weighs_the_cpu_by_time_and_keeps_the_last_limits() {
        let limit = |memory| PerResource { cpu: None, memory: Some(memory) };
        let mut bucket = Bucket {
            seconds: 60,
            cpu_mean: 900,
            cpu_peak: 900,
            oom_kills: 1,
            limits: limit(64),
            ..Bucket::default()
        };
        bucket.merge(&Bucket {
            seconds: 240,
            cpu_mean: 150,
            cpu_peak: 150,
            limits: limit(512),
            ..Bucket::default()
        });
        assert_eq!(
            (bucket.seconds, bucket.cpu_mean, bucket.cpu_peak, bucket.limits),
            (300, 300, 900, limit(512))
        );
    }
}
