//! Converts the buckets of a usage history.

use super::resource_list;
use crate::model::Bucket;
use crate::v1;

impl Bucket {
    pub fn from_wire(bucket: v1::UsageBucket) -> Self {
        Self {
            start: bucket.start_time.unwrap_or_default().seconds,
            seconds: bucket.seconds,
            cpu_mean: bucket.mean_cpu_millis,
            cpu_peak: bucket.peak_cpu_millis,
            cpu_periods: bucket.cpu_periods,
            cpu_throttled_periods: bucket.cpu_throttled_periods,
            pinned_peak: bucket.peak_pinned_memory_bytes,
            cache_peak: bucket.peak_cache_bytes,
            refaults: bucket.refaults,
            oom_kills: bucket.oom_kills,
            limits: resource_list(bucket.limits),
            resizes: bucket.resizes,
        }
    }

    pub fn into_wire(self) -> v1::UsageBucket {
        v1::UsageBucket {
            start_time: Some(prost_types::Timestamp { seconds: self.start, nanos: 0 }),
            seconds: self.seconds,
            mean_cpu_millis: self.cpu_mean,
            peak_cpu_millis: self.cpu_peak,
            cpu_periods: self.cpu_periods,
            cpu_throttled_periods: self.cpu_throttled_periods,
            peak_pinned_memory_bytes: self.pinned_peak,
            peak_cache_bytes: self.cache_peak,
            refaults: self.refaults,
            oom_kills: self.oom_kills,
            limits: Some(self.limits.into()),
            resizes: self.resizes,
        }
    }
}
