//! One wait at a brake: which limit is asked for, and when the wait is given up.

use std::time::{Duration, Instant};

use super::notice::Notice;
use super::pod::Pending;
use crate::sizing::brake::Cause;
use crate::sizing::growth::Step;

pub struct Wait {
    pub cause: Cause,
    since: Instant,
    step: Step,
    aim: Aim,
    obstacle: Option<String>,
    is_lifted: bool,
}

/// The agent does not know the node's room or the quotas. So it asks for much, and for less when that is not granted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Aim {
    Wanted,
    Needed,
    /// Even the needed limit is Infeasible. Left in the spec, it would block every other resize of the pod.
    Nothing,
}

impl Wait {
    pub fn begin(cause: Cause, step: Step, ceiling: u64, now: Instant) -> Self {
        let step = Step { needed: step.needed.min(ceiling), wanted: step.wanted.min(ceiling) };
        let aim = if step.wanted > step.needed { Aim::Wanted } else { Aim::Needed };
        Self { cause, since: now, step, aim, obstacle: None, is_lifted: false }
    }

    pub fn limit_to_ask(&self) -> Option<u64> {
        match self.aim {
            Aim::Wanted => Some(self.step.wanted),
            Aim::Needed => Some(self.step.needed),
            Aim::Nothing => None,
        }
    }

    pub fn is_lifted(&self) -> bool {
        self.is_lifted
    }

    pub fn length(&self, now: Instant) -> Duration {
        now - self.since
    }

    /// The kubelet has not admitted the pod, whose spec has the limit `desired`.
    pub fn note_pending(&mut self, pending: &Pending, desired: u64, is_own: bool) -> Option<Notice> {
        if is_own && desired > self.step.needed {
            self.try_less();
            return None;
        } else if pending.is_infeasible && is_own {
            self.aim = Aim::Nothing;
        }
        let outcome = if pending.is_infeasible { "Infeasible" } else { "Deferred" };
        self.note_obstacle(format!("its resize is {outcome}: {}", pending.message))
    }

    /// Says whether there is a lower limit to ask for.
    pub fn try_less(&mut self) -> bool {
        let has_less = self.aim == Aim::Wanted;
        if has_less {
            self.aim = Aim::Needed;
        }
        has_less
    }

    /// Only the first obstacle of a wait is reported at once.
    pub fn note_obstacle(&mut self, why: String) -> Option<Notice> {
        let is_first = self.obstacle.replace(why.clone()).is_none();
        (is_first && !self.is_lifted).then_some(Notice::Throttled(why))
    }

    pub fn lift_when_due(&mut self, deadline: Duration, now: Instant) -> Option<Notice> {
        if self.is_lifted || self.length(now) < deadline {
            return None;
        }
        self.is_lifted = true;
        let why =
            self.obstacle.clone().unwrap_or_else(|| "its higher limit has not come into force".to_owned());
        Some(Notice::BrakeLifted { waited: self.length(now), why })
    }
}
