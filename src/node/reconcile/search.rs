//! When to look for the workload of an awaited pod, and what the last look found.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Search {
    next_at: Option<Instant>,
    /// The last reason why a workload that runs could not be adopted.
    refusal: Option<String>,
}

impl Search {
    pub fn is_due(&self, now: Instant) -> bool {
        self.next_at.is_none_or(|at| at <= now)
    }

    /// Returns the time of the next look.
    pub fn pause(&mut self, now: Instant) -> Instant {
        *self.next_at.insert(now + INTERVAL)
    }

    /// Returns the refusal if it differs from the last one.
    pub fn new_refusal(&mut self, refusal: Option<String>) -> Option<String> {
        let last = std::mem::replace(&mut self.refusal, refusal.clone());
        refusal.filter(|_| self.refusal != last)
    }
}
