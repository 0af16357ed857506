//! Describes a memory decrease that is held back because it is not safe now.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{File, MemoryUsage, approximate_bytes, duration_text, limit_with_brake_at, with_margin};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// This is `None` for the pod's own cgroup.
    pub container: Option<String>,
    /// The file is `memory.max` or `memory.high`.
    pub file: String,
    pub limit: u64,
    pub usage: MemoryUsage,
    pub frozen: bool,
    #[serde(default)]
    pub trial: Option<FailedTrial>,
    /// The lower limit has a brake, and the usage must fit under that too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_brake: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedTrial {
    pub cause: TrialFailure,
    /// This is the highest pinned memory that was seen during the trial or after it.
    pub peak: u64,
    /// The usage must fit under the limit for this long before the next trial.
    #[serde(rename = "calm_needed")]
    pub cooldown: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TrialFailure {
    /// Pinned memory came within the margin of the limit.
    Spiked,
    /// Pinned memory was still rising towards the limit when the trial reached its maximum length.
    Climbing { bytes_per_second: u64 },
    /// The workload kept faulting on the pages that were reclaimed from it.
    Thrashed { faults_per_second: u64, earlier_total: u64 },
    /// The workload's dirty cache was not written out in time.
    CacheStayed,
}

impl Hold {
    /// Returns whether the decrease is held only because the kernel could not reclaim enough cache.
    pub fn is_for_cache(&self) -> bool {
        !self.frozen && self.trial.is_none() && self.usage.least_safe_limit() <= self.limit
    }

    /// Returns the lowest limit that would fit the observed usage, rounded up to a whole mebibyte.
    pub fn least_limit(&self) -> u64 {
        let least = match self.trial {
            Some(FailedTrial { cause: TrialFailure::Thrashed { earlier_total, .. }, peak, .. }) => {
                earlier_total.max(with_margin(peak))
            }
            Some(FailedTrial { cause: TrialFailure::CacheStayed, peak, .. }) => {
                self.usage.total.max(with_margin(peak))
            }
            Some(FailedTrial { peak, .. }) => with_margin(peak),
            None if self.is_for_cache() => self.usage.total,
            None => self.usage.least_safe_limit(),
        };
        let least = if self.has_brake { limit_with_brake_at(least) } else { least };
        least.checked_next_multiple_of(1 << 20).unwrap_or(least)
    }

    /// Returns a clause that says why the decrease is held.
    pub fn cause(&self) -> String {
        let usage = self.usage;
        let least = approximate_bytes(self.least_limit());
        if self.frozen {
            return "its cgroup is frozen".to_owned();
        }
        if let Some(trial) = self.trial {
            let condition = match trial.cooldown {
                Duration::ZERO => "fits".to_owned(),
                time => format!("has fitted for {}", duration_text(time)),
            };
            return format!("{}. It is tried again once its usage {condition}", trial.text(&least));
        }
        let what = if self.is_for_cache() {
            let total = usage.total;
            let rounded = approximate_bytes(total);
            format!("its usage is {rounded} ({total} bytes), and the kernel could not reclaim enough of it")
        } else {
            let parts: Vec<String> = (usage.pinned_parts().iter())
                .filter(|(_, bytes)| *bytes > 0)
                .map(|(kind, bytes)| format!("{} {kind}", approximate_bytes(*bytes)))
                .collect();
            let pinned = usage.pinned();
            let rounded = approximate_bytes(pinned);
            format!("its usage that cannot be reclaimed is {rounded} ({pinned} bytes: {})", parts.join(", "))
        };
        format!("{what}, so the least that would fit now is {least}")
    }
}

impl FailedTrial {
    pub fn new(cause: TrialFailure, peak: u64, window: Duration) -> Self {
        Self { cause, peak, cooldown: window * 2 }
    }

    fn text(&self, least: &str) -> String {
        let peak = format!("{} ({} bytes)", approximate_bytes(self.peak), self.peak);
        match self.cause {
            TrialFailure::Spiked => format!(
                "it failed a trial: its usage that cannot be reclaimed has swung up to {peak}, so the least \
                 that would fit is {least}, or more if the trial cut the swing short"
            ),
            TrialFailure::Climbing { bytes_per_second } => format!(
                "it failed a trial: its usage that cannot be reclaimed kept climbing by {} a second, and has \
                 reached {peak}, so it will need more than {least}",
                approximate_bytes(bytes_per_second)
            ),
            TrialFailure::CacheStayed => format!(
                "it failed a trial: its cache could not be written out fast enough, so the least that would \
                 fit now is {least}"
            ),
            TrialFailure::Thrashed { faults_per_second, .. } => format!(
                "it thrashed in a trial, waiting {faults_per_second} times a second for pages that it had to \
                 give up; the least that is known to fit, with its cache, is {least}"
            ),
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cgroup = describe_cgroup(self.container.as_deref());
        let role = if self.has_brake && self.file == File::MemoryHigh.name() {
            " (the brake under the limit)"
        } else {
            ""
        };
        write!(
            f,
            "{}{role} of {cgroup} cannot go down to {}: {}",
            self.file,
            approximate_bytes(self.limit),
            self.cause()
        )
    }
}

/// A lower limit that is being tried out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TrialUnderWay {
    /// This is `None` for the pod's own cgroup.
    pub container: Option<String>,
    pub limit: u64,
    pub window: Duration,
    pub since: jiff::Timestamp,
}

impl fmt::Display for TrialUnderWay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = approximate_bytes(self.limit);
        let window = duration_text(self.window);
        write!(f, "trying out {limit} on {} for {window}", describe_cgroup(self.container.as_deref()))
    }
}

fn describe_cgroup(container: Option<&str>) -> String {
    container.map_or("the pod".to_owned(), |name| format!("container {name:?}"))
}
