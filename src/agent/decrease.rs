//! One decrease of a limit, from its trial until the kubelet has applied it, and when the next may begin.

use std::time::{Duration, Instant};

use super::notice::Notice;
use crate::model::{File, Hold, MemoryUsage, brake_under, duration_text};
use crate::sizing::Cooldown;

/// The kubelet judges a decrease by a usage that can be 15 s old, and may try again only at its next sync.
const KUBELET_TIME: Duration = Duration::from_mins(3);
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(30);
const LONGEST_RETRY_DELAY: Duration = Duration::from_hours(1);
/// `memory.high` reads back in whole pages, and this is the largest page.
pub const PAGE: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub struct Decrease {
    pub limit: u64,
    /// The lower limit is below a ceiling, so the usage must fit under its brake.
    pub has_brake: bool,
    pub phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Trial,
    /// The trial has passed, and the kubelet is asked for the limit.
    Asked(Instant),
    /// The kubelet could still apply the limit, so the workload stays under it until the spec has the earlier one.
    Withdrawn(Instant),
}

impl Decrease {
    pub fn trial_limit(self) -> u64 {
        if self.has_brake { brake_under(self.limit) } else { self.limit / PAGE * PAGE }
    }

    /// The `memory.high` after the trial. The kubelet refuses a limit that the usage reaches, cache included.
    pub fn memory_high(self) -> u64 {
        if self.has_brake { self.trial_limit() } else { (self.limit - self.limit / 32) / PAGE * PAGE }
    }

    /// Returns a hold if the usage does not fit, however much is reclaimed.
    pub fn hold_for(self, usage: MemoryUsage) -> Option<Hold> {
        (usage.least_safe_limit() > self.trial_limit()).then(|| self.hold(usage))
    }

    pub fn hold(self, usage: MemoryUsage) -> Hold {
        let (file, limit) = (File::MemoryHigh.name().to_owned(), self.trial_limit());
        Hold { container: None, file, limit, usage, frozen: false, trial: None, has_brake: self.has_brake }
    }

    /// Says why a decrease that has been asked for must be withdrawn now.
    pub fn why_withdraw(
        self,
        usage: MemoryUsage,
        resize_error: Option<&str>,
        now: Instant,
    ) -> Option<String> {
        let Phase::Asked(since) = self.phase else { return None };
        let is_late = now - since >= KUBELET_TIME;
        self.hold_for(usage).map(|hold| hold.cause()).or(is_late.then(|| {
            let cause = resize_error.map(|error| format!(": {error}")).unwrap_or_default();
            format!("the kubelet has not applied it within {}{cause}", duration_text(KUBELET_TIME))
        }))
    }
}

/// The attempts to reach one target.
#[derive(Default)]
pub struct Attempts {
    cooldown: Cooldown,
    holds: Vec<Hold>,
    retry: Option<(Instant, Duration)>,
}

impl Attempts {
    /// Takes in a sample. It returns a notice for the first one that does not fit.
    pub fn add_sample(&mut self, decrease: Decrease, usage: MemoryUsage, now: Instant) -> Option<Notice> {
        let Some(hold) = decrease.hold_for(usage) else {
            self.cooldown.record_fit(now);
            return None;
        };
        let notice = self.holds.is_empty().then(|| Notice::Held { to: decrease.limit, why: hold.cause() });
        self.holds = self.cooldown.record_holds(&self.holds, vec![hold]);
        notice
    }

    pub fn allows_trial(&self, now: Instant) -> bool {
        !self.cooldown.blocks_trial(&self.holds, now) && self.retry.is_none_or(|(at, _)| at <= now)
    }

    pub fn note_hold(&mut self, hold: Hold, now: Instant) {
        if hold.trial.is_none() {
            self.back_off(now);
        }
        self.holds = self.cooldown.record_holds(&self.holds, vec![hold]);
    }

    pub fn back_off(&mut self, now: Instant) {
        let delay = self.retry.map_or(FIRST_RETRY_DELAY, |(_, delay)| (delay * 2).min(LONGEST_RETRY_DELAY));
        self.retry = Some((now + delay, delay));
    }
}
