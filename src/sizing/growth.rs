//! By how much a limit grows under a memory ceiling, and when it is given back.

use std::time::{Duration, Instant};

use super::brake::{Cause, least_limit_without_need};

/// Each stop at the brake can cost a sleep of two seconds, so a small limit takes large steps.
const SMALL_LIMIT_STEP: u64 = 128 << 20;
const LEAST_STEP: u64 = 32 << 20;
/// A growth this soon after the last one belongs to the same leap.
const SAME_LEAP: Duration = Duration::from_secs(10);

const GIVE_BACK_DELAY: Duration = Duration::from_secs(30);
/// Only a trial shows whether cache is still needed, and the trial drops that cache.
const GIVE_BACK_DELAY_AFTER_THRASHING: Duration = Duration::from_mins(10);
const LONGEST_GIVE_BACK_DELAY: Duration = Duration::from_hours(1);
/// Even if another pod waits for room, a workload gets this long to use what it was given.
const URGENT_GIVE_BACK_DELAY: Duration = Duration::from_secs(3);

/// The limits that a growth aims at. The ceiling is not applied yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step {
    /// This is worth waiting for, and preempting other pods.
    pub needed: u64,
    /// This is taken if the room is free.
    pub wanted: u64,
}

/// What is known when a limit must grow.
pub struct Shortage {
    pub cause: Cause,
    pub limit: u64,
    pub pinned: u64,
    pub since_last_growth: Option<Duration>,
    pub free_room: u64,
}

impl Step {
    /// Beyond what is needed, a step takes at most half of the free room, so that other pods can grow too.
    pub fn of(Shortage { cause, limit, pinned, since_last_growth, free_room }: Shortage) -> Self {
        let least_rise = whole_mebibytes(limit / 4).max(LEAST_STEP);
        let needed = limit.saturating_add(least_rise).max(least_limit_without_need(pinned));
        let is_same_leap = since_last_growth.is_some_and(|time| time < SAME_LEAP);
        let rise = match cause {
            Cause::Thrashing => limit,
            Cause::Pinned if is_same_leap => limit.saturating_mul(3).max(SMALL_LIMIT_STEP),
            Cause::Pinned => limit.max(SMALL_LIMIT_STEP),
        };
        Self { needed, wanted: limit.saturating_add(rise.min(whole_mebibytes(free_room / 2))).max(needed) }
    }
}

/// Follows the pinned memory under a limit that has grown.
pub struct GiveBack {
    delay: Duration,
    /// Since when a lower limit would have done, and the highest pinned memory in that time.
    calm: Option<(Instant, u64)>,
}

impl Default for GiveBack {
    fn default() -> Self {
        Self { delay: GIVE_BACK_DELAY, calm: None }
    }
}

impl GiveBack {
    /// Returns the lower limit, if one is due. `is_room_wanted` says that another pod waits for memory.
    pub fn add_sample(
        &mut self,
        pinned: u64,
        base: u64,
        limit: u64,
        is_room_wanted: bool,
        now: Instant,
    ) -> Option<u64> {
        let (since, peak) = self.calm.map_or((now, pinned), |(since, peak)| (since, peak.max(pinned)));
        let is_wary = self.delay > GIVE_BACK_DELAY;
        let floor = if is_wary { whole_mebibytes(limit / 4 * 3) } else { 0 };
        let lower = least_limit_without_need(peak).max(base).max(floor);
        let is_worth_a_trial = lower == base || lower <= limit / 8 * 7;
        let delay = if is_room_wanted && !is_wary { URGENT_GIVE_BACK_DELAY } else { self.delay };
        let is_due = is_worth_a_trial && now - since >= delay;
        self.calm = (is_worth_a_trial && !is_due).then_some((since, peak));
        is_due.then_some(lower)
    }

    pub fn note_growth(&mut self, cause: Cause) {
        self.calm = None;
        if cause == Cause::Thrashing {
            self.delay = self.delay.max(GIVE_BACK_DELAY_AFTER_THRASHING);
        }
    }

    pub fn note_failed_trial(&mut self) {
        self.delay = (self.delay * 2).min(LONGEST_GIVE_BACK_DELAY);
    }
}

/// Rounds down, so that a limit is easy to read and is a whole number of pages.
fn whole_mebibytes(bytes: u64) -> u64 {
    bytes >> 20 << 20
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::MI;

    fn step(cause: Cause, limit: u64, seconds_since_last: u64, free_room: u64) -> [u64; 2] {
        let since_last_growth = Some(Duration::from_secs(seconds_since_last));
        let (limit, free_room) = (limit * MI, free_room * MI);
        let step = Step::of(Shortage { cause, limit, pinned: limit / 2, since_last_growth, free_room });
        [step.needed / MI, step.wanted / MI]
    }

    #[test]
    fn a_step_doubles_the_limit_and_quadruples_it_within_a_leap() {
        assert_eq!(step(Cause::Pinned, 32, 60, 9000), [64, 160]);
        assert_eq!(step(Cause::Pinned, 256, 60, 9000), [320, 512]);
        assert_eq!(step(Cause::Pinned, 256, 1, 9000), [320, 1024]);
        assert_eq!(step(Cause::Thrashing, 256, 1, 9000), [320, 512]);
    }

    #[test]
    fn limits_move_by_whole_mebibytes() {
        let (limit, free_room) = (450 * MI, 301 * MI);
        let shortage =
            Shortage { cause: Cause::Pinned, limit, pinned: 0, since_last_growth: None, free_room };
        assert_eq!(Step::of(shortage), Step { needed: 562 * MI, wanted: 600 * MI });

        let (mut give_back, now) = (GiveBack::default(), Instant::now());
        give_back.note_failed_trial();
        assert_eq!(give_back.add_sample(0, MI, limit, false, now), None);
        assert_eq!(give_back.add_sample(0, MI, limit, false, now + 2 * GIVE_BACK_DELAY), Some(337 * MI));
    }

    #[test]
    fn a_step_leaves_half_of_the_free_room_unless_it_needs_more() {
        assert_eq!(step(Cause::Pinned, 256, 60, 200), [320, 356]);
        assert_eq!(step(Cause::Pinned, 256, 60, 10), [320, 320]);
    }
}
