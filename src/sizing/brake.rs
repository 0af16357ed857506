//! Decides whether a workload at its brake needs more memory. Cache that streams through a cgroup also
//! brings it to the brake, and needs nothing.

use std::time::{Duration, Instant};

use super::thrashing::{PressureSample, ThrashingDetector};
use crate::model::{MemoryUsage, limit_with_brake_at};

/// Thrashing is judged in slices of this length.
const SLICE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, Default)]
pub struct BrakeSample {
    pub usage: MemoryUsage,
    /// The caller needs to read this only when [`BrakeMonitor::pressure_request`] says so.
    pub pressure: Option<PressureSample>,
}

/// Asks for a [`PressureSample`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PressureRequest {
    /// The waits of the threads are needed only if the count of refaults is above this.
    pub known_refaults: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    More(Cause),
    /// It is too near the brake to call off a growth, and not near enough to begin one.
    Unclear,
    Nothing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Pinned,
    Thrashing,
}

/// Judges the samples of one cgroup.
#[derive(Default)]
pub struct BrakeMonitor {
    thrashing: Option<ThrashingDetector>,
    is_thrashing: bool,
    /// The pinned memory when the workload last needed nothing, or at the first sample.
    pinned_before_need: Option<u64>,
    has_leaked: bool,
}

impl BrakeMonitor {
    pub fn pressure_request(&self, now: Instant) -> Option<PressureRequest> {
        match &self.thrashing {
            None => Some(PressureRequest { known_refaults: u64::MAX }),
            Some(detector) => (detector.slice_length(now) >= SLICE)
                .then(|| PressureRequest { known_refaults: detector.refaults() }),
        }
    }

    pub fn add_sample(&mut self, sample: BrakeSample, brake: u64, limit: u64, now: Instant) -> Need {
        if let Some(pressure) = sample.pressure {
            match &mut self.thrashing {
                Some(detector) => self.is_thrashing = detector.end_slice(pressure, now).is_some(),
                None => self.thrashing = Some(ThrashingDetector::new(pressure.counters, now)),
            }
        }
        let pinned = sample.usage.pinned();
        // Reclaim at the brake frees a batch of pages, so the usage is often a little below it.
        let is_at_brake = sample.usage.total >= brake - brake / 16;
        let need = if is_at_brake && pinned >= brake / 10 * 9 {
            Need::More(Cause::Pinned)
        } else if is_at_brake && self.is_thrashing {
            Need::More(Cause::Thrashing)
        } else if pinned >= brake / 20 * 17 {
            Need::Unclear
        } else {
            Need::Nothing
        };
        self.watch_for_leak(pinned.min(sample.usage.total), need, brake, limit);
        need
    }

    /// Whether the workload has run so far past its brake that only freezing keeps it from its limit.
    pub fn has_leaked(&self) -> bool {
        self.has_leaked
    }

    /// What was seen under another limit says nothing of the new one.
    pub fn note_new_limit(&mut self) {
        *self = Self { pinned_before_need: self.pinned_before_need, ..Self::default() };
    }

    /// A workload that was far past the brake when that was set, and takes no more, is not frozen.
    fn watch_for_leak(&mut self, resident: u64, need: Need, brake: u64, limit: u64) {
        let distance = limit.saturating_sub(brake);
        let before = *self.pinned_before_need.get_or_insert(resident);
        if matches!(need, Need::More(_)) {
            self.has_leaked |= resident > brake + distance / 2 && resident > before + distance / 8;
        } else {
            self.pinned_before_need = Some(resident);
            self.has_leaked = false;
        }
    }
}

/// Returns the lowest limit under whose brake this much pinned memory asks for no growth.
pub fn least_limit_without_need(pinned: u64) -> u64 {
    limit_with_brake_at(pinned.saturating_add(pinned / 4))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::brake_under;
    use crate::model::fixtures::{MI, seeded};

    fn sample(pinned: u64, cache: u64) -> BrakeSample {
        let usage = MemoryUsage { anonymous: pinned, total: pinned + cache, ..MemoryUsage::default() };
        BrakeSample { usage, pressure: None }
    }

    #[test]
    fn the_brake_is_an_eighth_below_a_large_limit_and_at_half_of_a_small_one() {
        let brakes = [32, 64, 128, 256, 1024, 65_536].map(|limit| brake_under(limit * MI) / MI);
        assert_eq!(brakes, [16, 32, 96, 224, 896, 57_344]);
    }

    #[test]
    fn only_a_rise_far_past_the_brake_is_a_leak() {
        let leaks = |readings: &[u64]| {
            let mut monitor = BrakeMonitor::default();
            for &pinned in readings {
                monitor.add_sample(sample(pinned * MI, 0), 224 * MI, 256 * MI, Instant::now());
            }
            monitor.has_leaked()
        };
        assert!(leaks(&[10, 241]));
        assert!(leaks(&[230, 236, 242]));
        assert!(!leaks(&[10, 239]));
        assert!(!leaks(&[250, 251]));
        assert!(!leaks(&[10, 241, 10]));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_limit_for_a_usage_needs_no_growth_even_when_cache_fills_it(pinned in 1..1_u64 << 40, shift in 0..20_u32) {
            let pinned = (pinned >> shift).max(1);
            let limit = least_limit_without_need(pinned);
            let need = BrakeMonitor::default().add_sample(sample(pinned, limit), brake_under(limit), limit, Instant::now());
            prop_assert_eq!(need, Need::Nothing);
        }
    }
}
