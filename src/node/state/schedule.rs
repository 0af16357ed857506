//! When to reconcile each pod: at once, or when a timer is due.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::model::Uid;

/// A pod has at most one timer of each kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Retry,
    DriftCheck,
    StallCheck,
    Grace,
    Expiry,
    Reservation,
    Revert,
    Boost,
    Growth,
    BrakeCheck,
    BrakeDeadline,
    Deadline,
    Pull(usize),
    Readiness(usize),
    /// The container with this index may start.
    Start(usize),
}

impl Timer {
    const FIRST: Self = Self::Retry;
    const LAST: Self = Self::Start(usize::MAX);
}

/// What a request tells the reconciler. The reconciler's state cannot be rolled back, so a hint
/// waits here until the request is stored.
#[derive(Debug, Clone, Copy)]
pub enum Hint {
    /// Try at once: new values may be just what a held decrease or a crashing container needs.
    ResetBackOff,
    /// Write at once, and leave a crashing container to its back-off.
    ResetRetry,
    /// A client has asked again about a held decrease, and waits for a fresh look at the usage.
    Recheck,
    /// The files no longer hold what is known of them, so they are read before the next plan.
    Reread,
}

#[derive(Default)]
pub struct Schedule {
    /// The pods to reconcile at once.
    queue: BTreeSet<Uid>,
    hints: Vec<(Uid, Hint)>,
    timers_by_time: BTreeSet<(Instant, Uid, Timer)>,
    timers_by_pod: BTreeMap<(Uid, Timer), Instant>,
}

impl Schedule {
    pub fn enqueue(&mut self, uid: Uid) {
        self.queue.insert(uid);
    }

    pub fn dequeue(&mut self) -> Option<Uid> {
        self.queue.pop_first()
    }

    pub fn hint(&mut self, uid: Uid, hint: Hint) {
        self.hints.push((uid, hint));
    }

    pub fn take_hints(&mut self) -> Vec<(Uid, Hint)> {
        std::mem::take(&mut self.hints)
    }

    pub fn set_timer(&mut self, uid: Uid, timer: Timer, at: Instant) {
        if let Some(earlier) = self.timers_by_pod.insert((uid, timer), at) {
            self.timers_by_time.remove(&(earlier, uid, timer));
        }
        self.timers_by_time.insert((at, uid, timer));
    }

    pub fn cancel_timers(&mut self, uid: Uid) {
        let all_kinds = (uid, Timer::FIRST)..=(uid, Timer::LAST);
        for ((_, timer), at) in self.timers_by_pod.extract_if(all_kinds, |_, _| true) {
            self.timers_by_time.remove(&(at, uid, timer));
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers_by_time.first().map(|&(at, ..)| at)
    }

    /// Ends the timers that are due, and enqueues their pods.
    pub fn enqueue_due(&mut self, now: Instant) {
        while let Some(&(at, uid, timer)) = self.timers_by_time.first()
            && at <= now
        {
            self.timers_by_time.pop_first();
            self.timers_by_pod.remove(&(uid, timer));
            self.queue.insert(uid);
        }
    }
}
