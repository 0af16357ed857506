//! Decides whether a workload passes a trial, in which it runs under a lower `memory.high` before its limit
//! is lowered.
//!
//! Page cache that streams through a cgroup is harmless, but it raises the total usage and the kernel's
//! `high` events. So the verdict rests on pinned memory and its trend. It also fails a workload that thrashes.

use std::time::{Duration, Instant};

pub use super::thrashing::PressureSample;
use super::thrashing::{ThrashingDetector, per_second};
use crate::model::{FailedTrial, MemoryPressure, MemoryUsage, TrialFailure, with_margin};

/// While pinned memory climbs, a trial goes on for up to this many windows.
const MAX_WINDOWS: u32 = 5;
/// A climb counts if it would reach the limit within this many windows.
const HORIZON_WINDOWS: u32 = 30;
/// Thrashing is judged in slices of this length, or of half the window if that is shorter.
const SLICE: Duration = Duration::from_secs(1);

pub struct Sample {
    pub usage: MemoryUsage,
    /// This is the highest total usage since the previous sample, if the kernel reports it.
    pub peak: Option<u64>,
    /// The caller needs to read this only when [`Trial::needs_pressure_sample`] says so.
    pub pressure: Option<PressureSample>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Undecided,
    Passed {
        /// The workload keeps reading this many bytes a second again that were reclaimed from it.
        rereads: Option<u64>,
    },
    Failed(FailedTrial),
}

pub struct Trial {
    limit: u64,
    window: Duration,
    began: Instant,
    earlier_total: u64,
    last: MemoryUsage,
    /// This is the highest pinned memory of the whole trial.
    peak: u64,
    trend: Trend,
    thrashing: ThrashingDetector,
}

/// Follows the highest pinned memory of the trial, from one half of a window to the next. Usage that swings soon
/// stops setting records, and usage that climbs does not, even if it climbs in steps.
struct Trend {
    half_began: Instant,
    peak_before_half: u64,
    /// By the end of the first half, usage that swings has come near its height.
    peak_after_first_half: u64,
    halves: u32,
    calm_halves_in_a_row: u32,
}

/// Whether a workload that is older than the window could be climbing fast enough to fail a trial. For all
/// that is known without watching it, it took the whole of `pinned` in the last window.
pub fn could_be_climbing(pinned: u64, limit: u64) -> bool {
    would_outgrow(limit, pinned, pinned, 2)
}

/// Whether pinned memory stops fitting within the horizon, if it goes on to `rise` in each so many `halves`.
fn would_outgrow(limit: u64, pinned: u64, rise: u64, halves: u32) -> bool {
    let growth = rise.saturating_mul((2 * HORIZON_WINDOWS).into()) / u64::from(halves.max(1));
    with_margin(pinned.saturating_add(growth)) > limit
}

impl Trial {
    /// `earlier_total` is the total usage before cache was reclaimed for the trial.
    pub fn new(
        limit: u64,
        window: Duration,
        earlier_total: u64,
        (usage, memory_pressure): (MemoryUsage, MemoryPressure),
        now: Instant,
    ) -> Self {
        Self {
            limit,
            window,
            began: now,
            earlier_total,
            last: usage,
            peak: usage.pinned(),
            trend: Trend {
                half_began: now,
                peak_before_half: usage.pinned(),
                peak_after_first_half: 0,
                halves: 0,
                calm_halves_in_a_row: 0,
            },
            thrashing: ThrashingDetector::new(memory_pressure, now),
        }
    }

    pub fn needs_pressure_sample(&self, now: Instant) -> bool {
        self.thrashing.slice_length(now) >= SLICE.min(self.window / 2)
    }

    pub fn has_new_refaults(&self, counters: &MemoryPressure) -> bool {
        counters.refaults > self.thrashing.refaults()
    }

    pub fn add_sample(&mut self, sample: Sample, now: Instant) -> Verdict {
        let pinned = self.most_pinned_since_last(&sample);
        self.last = sample.usage;
        self.peak = self.peak.max(pinned);
        if with_margin(pinned) > self.limit {
            return self.fail(TrialFailure::Spiked);
        }
        if let Some(pressure) = sample.pressure
            && let Some(faults_per_second) = self.thrashing.end_slice(pressure, now)
        {
            return self
                .fail(TrialFailure::Thrashed { faults_per_second, earlier_total: self.earlier_total });
        }
        if now - self.trend.half_began < self.window / 2 { Verdict::Undecided } else { self.end_half(now) }
    }

    fn end_half(&mut self, now: Instant) -> Verdict {
        let trend = &mut self.trend;
        let is_calm = !would_outgrow(self.limit, self.peak, self.peak - trend.peak_before_half, 1);
        *trend = Trend {
            half_began: now,
            peak_before_half: self.peak,
            peak_after_first_half: if trend.halves == 0 { self.peak } else { trend.peak_after_first_half },
            halves: trend.halves + 1,
            calm_halves_in_a_row: if is_calm { trend.calm_halves_in_a_row + 1 } else { 0 },
        };
        let was_calm_for_a_window = trend.calm_halves_in_a_row >= 2;
        let passed = Verdict::Passed { rereads: self.thrashing.rereads() };
        if was_calm_for_a_window && !self.thrashing.is_in_doubt() {
            return passed;
        }
        let length = now - self.began;
        if length < self.window * MAX_WINDOWS {
            return Verdict::Undecided;
        }
        let rise = self.peak - trend.peak_after_first_half;
        if was_calm_for_a_window || !would_outgrow(self.limit, self.peak, rise, trend.halves - 1) {
            return passed;
        }
        let bytes_per_second = per_second(rise, length.saturating_sub(self.window / 2));
        self.fail(TrialFailure::Climbing { bytes_per_second })
    }

    /// A spike can come and go between two samples. It then shows as a peak that the cache does not explain.
    fn most_pinned_since_last(&self, sample: &Sample) -> u64 {
        let cache = self.last.cache().max(sample.usage.cache());
        sample.usage.pinned().max(sample.peak.map_or(0, |peak| peak.saturating_sub(cache)))
    }

    fn fail(&self, cause: TrialFailure) -> Verdict {
        Verdict::Failed(FailedTrial::new(cause, self.peak, self.window))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::MI;

    /// Runs a trial of 64Mi with a sample every 100 ms. If it passes, returns the number of the last sample.
    fn verdict(sample: impl Fn(u64) -> (MemoryUsage, u64, MemoryPressure)) -> Result<u64, TrialFailure> {
        let began = Instant::now();
        let (usage, _, memory_pressure) = sample(0);
        let mut trial = Trial::new(64 * MI, Duration::from_secs(2), 0, (usage, memory_pressure), began);
        for number in 1..200 {
            let now = began + Duration::from_millis(number * 100);
            let (usage, peak, memory_pressure) = sample(number);
            let pressure = trial
                .needs_pressure_sample(now)
                .then_some(PressureSample { counters: memory_pressure, thread_waits: None });
            match trial.add_sample(Sample { usage, peak: Some(peak * MI), pressure }, now) {
                Verdict::Undecided => {}
                Verdict::Passed { .. } => return Ok(number),
                Verdict::Failed(failed) => return Err(failed.cause),
            }
        }
        panic!("it never ends");
    }

    fn usage(anonymous: u64, cache: u64) -> MemoryUsage {
        MemoryUsage { total: (anonymous + cache) * MI, anonymous: anonymous * MI, ..MemoryUsage::default() }
    }

    #[test]
    fn a_spike_between_two_samples_is_seen_and_a_deleted_file_is_not_taken_for_one() {
        let spike = |number| (usage(10, 0), if number == 7 { 62 } else { 10 }, MemoryPressure::default());
        assert_eq!(verdict(spike), Err(TrialFailure::Spiked));
        let deletion =
            |number| (usage(10, if number % 2 == 0 { 54 } else { 0 }), 65, MemoryPressure::default());
        assert!(verdict(deletion).is_ok());
    }

    #[test]
    fn a_swing_that_fits_passes_whatever_its_phase() {
        for (period, phase) in (2..=20).flat_map(|period| (0..period).map(move |phase| (period, phase))) {
            let sawtooth = |number| {
                (usage(10 + 45 * ((number + phase) % period) / period, 0), 0, MemoryPressure::default())
            };
            assert!(verdict(sawtooth).is_ok(), "period {period}, phase {phase}");
        }
    }

    #[test]
    fn thrashing_is_waiting_for_pages_that_were_taken() {
        // Faults and refaults are per second, `stalled` is a percentage, and the load lasts for `seconds`.
        for (faults, refaults, stalled, seconds, thrashes) in [
            (1900, 1900, Some(60), 99, true),
            (1900, 1900, None, 99, true),
            (1900, 1900, Some(60), 1, false),
            (0, 13_000, Some(60), 99, false),
            (500, 0, Some(60), 99, false),
            (60, 60, Some(2), 99, false),
        ] {
            let sample = |number: u64| {
                let tenths = number.min(seconds * 10);
                let stalled_micros = stalled.map(|percent| percent * 1000 * tenths);
                (
                    usage(3, 61),
                    64,
                    MemoryPressure {
                        stalled_micros,
                        refaults: refaults * tenths / 10,
                        major_faults: faults * tenths / 10,
                        ..MemoryPressure::default()
                    },
                )
            };
            let failure = TrialFailure::Thrashed { faults_per_second: faults, earlier_total: 0 };
            assert_eq!(
                verdict(sample),
                if thrashes { Err(failure) } else { Ok(20) },
                "{faults} {refaults} {stalled:?}"
            );
        }
    }
}
