//! One wait at a brake: which limit is asked for, and when the wait is given up.

use std::time::{Duration, Instant};

use super::notice::Notice;
use super::pod::Pending;
use crate::sizing::brake::Cause;
use crate::sizing::growth::Step;

const INFEASIBLE_RETRY_DELAY: Duration = Duration::from_secs(5);

pub struct Wait {
    pub cause: Cause,
    since: Instant,
    step: Step,
    aim: Aim,
    obstacle: Option<String>,
    was_infeasible: bool,
    is_lifted: bool,
}

/// The agent does not know the node's room or the quotas. So it asks for much, and for less when that is not granted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Aim {
    Wanted,
    Needed,
    /// Even the needed limit is Infeasible. Left in the spec, it would block every other resize of the pod.
    /// The agent tries once more at the given time, since the cause may be another container's step.
    Nothing(Option<Instant>),
}

impl Wait {
    pub fn begin(cause: Cause, step: Step, ceiling: u64, since: Instant) -> Self {
        let step = Step { needed: step.needed.min(ceiling), wanted: step.wanted.min(ceiling) };
        let aim = if step.wanted > step.needed { Aim::Wanted } else { Aim::Needed };
        Self { cause, since, step, aim, obstacle: None, was_infeasible: false, is_lifted: false }
    }

    pub fn limit_to_ask(&self) -> Option<u64> {
        match self.aim {
            Aim::Wanted => Some(self.step.wanted),
            Aim::Needed => Some(self.step.needed),
            Aim::Nothing(_) => None,
        }
    }

    pub fn is_lifted(&self) -> bool {
        self.is_lifted
    }

    pub fn length(&self, now: Instant) -> Duration {
        now - self.since
    }

    /// The kubelet has not admitted the pod, whose spec has the limit `desired`.
    pub fn note_pending(
        &mut self,
        pending: &Pending,
        desired: u64,
        is_from_agent: bool,
        now: Instant,
    ) -> Option<Notice> {
        if is_from_agent && desired > self.step.needed {
            self.try_less();
            return None;
        } else if pending.is_infeasible && is_from_agent && !matches!(self.aim, Aim::Nothing(_)) {
            let is_first = !std::mem::replace(&mut self.was_infeasible, true);
            self.aim = Aim::Nothing(is_first.then(|| now + INFEASIBLE_RETRY_DELAY));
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

    /// Does what is due at this time: another attempt, or lifting the brake.
    pub fn pass_time(&mut self, deadline: Duration, now: Instant) -> Option<Notice> {
        if matches!(self.aim, Aim::Nothing(Some(retry_at)) if retry_at <= now) {
            self.aim = Aim::Needed;
        }
        if self.is_lifted || self.length(now) < deadline {
            return None;
        }
        self.is_lifted = true;
        let why =
            self.obstacle.clone().unwrap_or_else(|| "its higher limit has not come into force".to_owned());
        Some(Notice::BrakeLifted { waited: self.length(now), why })
    }
}
