//! Tells a workload that thrashes from one that only streams files through its cache.
//!
//! Both have refaults and memory pressure. But the kernel reads ahead for a stream, so each wait for the disk
//! brings much data. A workload that thrashes waits for a few pages at a time, in page faults or in `read` calls.

use std::time::{Duration, Instant};

use crate::model::MemoryPressure;

/// Fewer refaults or faults than this are no burden to any disk.
pub const THRASHING_PER_SECOND: u64 = 50;
const THRASHING_STALL_PERCENT: u64 = 10;
/// Databases read pages of up to 32Ki, and the kernel's default read-ahead is 128Ki.
const SCATTERED_BYTES_PER_WAIT: u64 = 32 << 10;
/// One bad slice does not count, because the workload may only be reloading what the first reclaim took.
const SLICES_IN_A_ROW: u32 = 2;

#[derive(Debug, Clone, Copy)]
pub struct PressureSample {
    pub counters: MemoryPressure,
    /// How often the workload's threads have waited. The caller needs to read it only after new refaults.
    pub thread_waits: Option<u64>,
}

/// Judges the time in slices.
pub struct ThrashingDetector {
    slice_began: Instant,
    last: PressureSample,
    thrashing_in_a_row: u32,
    refaulting_in_a_row: u32,
    refaulted_bytes_per_second: u64,
}

impl ThrashingDetector {
    pub fn new(counters: MemoryPressure, now: Instant) -> Self {
        Self {
            slice_began: now,
            last: PressureSample { counters, thread_waits: None },
            thrashing_in_a_row: 0,
            refaulting_in_a_row: 0,
            refaulted_bytes_per_second: 0,
        }
    }

    pub fn slice_length(&self, now: Instant) -> Duration {
        now - self.slice_began
    }

    /// The count of refaults when the slice began.
    pub fn refaults(&self) -> u64 {
        self.last.counters.refaults
    }

    /// Whether it takes another slice to tell what the workload does.
    pub fn is_in_doubt(&self) -> bool {
        self.thrashing_in_a_row > 0 || self.refaulting_in_a_row == 1
    }

    /// The bytes that the workload reads again each second, if it keeps doing so.
    pub fn rereads(&self) -> Option<u64> {
        (self.refaulting_in_a_row >= SLICES_IN_A_ROW).then_some(self.refaulted_bytes_per_second)
    }

    /// Ends a slice. If the workload keeps thrashing, returns how often a second it waits for a reclaimed page.
    pub fn end_slice(&mut self, sample: PressureSample, now: Instant) -> Option<u64> {
        let length = self.slice_length(now);
        let rate = |before: u64, after: u64| per_second(after.saturating_sub(before), length);
        let (before, after) = (self.last.counters, sample.counters);
        let faults = rate(before.major_faults, after.major_faults);
        let refaults = rate(before.refaults, after.refaults);
        let refaulted_bytes = rate(before.refaulted_bytes, after.refaulted_bytes);
        let waits =
            self.last.thread_waits.zip(sample.thread_waits).map_or(0, |(before, after)| rate(before, after));
        let is_stalled = (before.stalled_micros.zip(after.stalled_micros))
            .map(|(before, after)| rate(before, after) / 10_000 >= THRASHING_STALL_PERCENT);

        // A program that has just started has major faults too, but those are not refaults.
        let thrashes_in_faults =
            faults >= THRASHING_PER_SECOND && refaults >= faults / 2 && is_stalled != Some(false);
        // Threads also wait for sockets and locks. Only pressure shows that these waits are for the disk.
        let thrashes_in_reads = refaults.min(waits) >= THRASHING_PER_SECOND
            && refaulted_bytes / waits <= SCATTERED_BYTES_PER_WAIT
            && is_stalled == Some(true);
        let count = |in_a_row: u32, again: bool| if again { in_a_row + 1 } else { 0 };
        *self = Self {
            slice_began: now,
            last: sample,
            thrashing_in_a_row: count(self.thrashing_in_a_row, thrashes_in_faults || thrashes_in_reads),
            refaulting_in_a_row: count(self.refaulting_in_a_row, refaults >= THRASHING_PER_SECOND),
            refaulted_bytes_per_second: refaulted_bytes,
        };
        let waits_for_pages = if thrashes_in_faults { faults } else { refaults.min(waits) };
        (self.thrashing_in_a_row >= SLICES_IN_A_ROW).then_some(waits_for_pages)
    }
}

pub fn per_second(amount: u64, time: Duration) -> u64 {
    (u128::from(amount) * 1_000_000 / time.as_micros().max(1)).try_into().unwrap_or(u64::MAX)
}
