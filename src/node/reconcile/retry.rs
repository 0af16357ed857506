//! When to try again after a pod's task was held or has failed.

use std::time::{Duration, Instant};

use crate::model::Uid;
use crate::node::now::Now;
use crate::node::state::{State, Timer};

const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Retry {
    not_before: Option<Instant>,
    failures: u32,
    /// Someone waits for the next attempt, so it is made at once.
    rechecking: bool,
    has_had_free_attempt: bool,
}

impl Retry {
    pub fn is_due(&self, now: Now) -> bool {
        self.rechecking || self.not_before.is_none_or(|at| at <= now.steady)
    }

    /// Puts off the next attempt, by twice as long as the last time.
    pub fn back_off(&mut self, state: &mut State, uid: Uid, now: Now) {
        let delay = FIRST_DELAY.saturating_mul(2_u32.saturating_pow(self.failures)).min(LONGEST_DELAY);
        self.failures = self.failures.saturating_add(1);
        self.wait(state, uid, delay, now);
    }

    pub fn wait(&mut self, state: &mut State, uid: Uid, delay: Duration, now: Now) {
        self.rechecking = false;
        self.not_before = Some(now.steady + delay);
        state.schedule().set_timer(uid, Timer::Retry, now.steady + delay);
    }

    /// Allows one attempt at once. If it fails, the back-off goes on from where it was.
    pub fn recheck(&mut self) {
        self.rechecking = true;
    }

    /// An owner may restart its workload at any moment, which is no failure. So one attempt is repeated at once.
    pub fn take_free_attempt(&mut self) -> bool {
        !std::mem::replace(&mut self.has_had_free_attempt, true)
    }

    pub fn is_rechecking(&self) -> bool {
        self.rechecking
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }
}
