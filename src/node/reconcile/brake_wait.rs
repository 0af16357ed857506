//! One wait at a brake, from the first sign of need to its end, and the events that tell of it.

use std::time::{Duration, Instant};

use crate::model::{BrakeWait, EventReason, Level, Pod, Resource, approximate_bytes, duration_text};
use crate::node::now::Now;
use crate::node::state::{Save, State};
use crate::sizing::brake::Cause;

/// Growth that has found room gets this long to come into force, however near the deadline is.
const TIME_TO_COME_INTO_FORCE: Duration = Duration::from_secs(10);

/// What the node knows of a wait beyond the pod's [`BrakeWait`].
pub struct Wait {
    level: Level,
    pub cause: Cause,
    since: Instant,
    has_room_since: Option<Instant>,
    is_lifted: bool,
    /// Why the pod cannot ask for more.
    refusal: Option<String>,
}

impl Wait {
    pub fn begin(state: &mut State, pod: &Pod, level: Level, cause: Cause, now: Now) -> Self {
        let limit = pod.status.actuated[level].memory_limit_or_max();
        let wait = BrakeWait { level, limit, since: now.wall, is_lifted: false };
        state.edit(pod.uid, Save::Later, |pod| pod.status.brakes.waits.push(wait));
        Self::resume(&wait, cause, now)
    }

    /// Goes on with a wait that is stored. The brake was off while the daemon was away, so the time begins anew.
    pub fn resume(stored: &BrakeWait, cause: Cause, now: Now) -> Self {
        Self {
            level: stored.level,
            cause,
            since: now.steady,
            has_room_since: None,
            is_lifted: stored.is_lifted,
            refusal: None,
        }
    }

    pub fn is_lifted(&self) -> bool {
        self.is_lifted
    }

    pub fn length(&self, now: Now) -> Duration {
        now.steady - self.since
    }

    pub fn note_refusal(&mut self, state: &mut State, pod: &Pod, why: String, now: Now) {
        if self.refusal.is_none() && !self.is_lifted {
            let message =
                format!("{} waits at its brake, and cannot grow: {why}", pod.spec.describe(self.level));
            state.record(pod, EventReason::MemoryThrottled, message, now);
        }
        self.refusal = Some(why);
    }

    /// Lifts the brake if the deadline has passed, and otherwise returns the deadline.
    pub fn lift_when_due(&mut self, state: &mut State, pod: &Pod, now: Now) -> Option<Instant> {
        let deadline = state.policy().throttling_deadline.filter(|_| !self.is_lifted)?;
        let has_room = pod.is_raising(self.level);
        if has_room {
            self.has_room_since.get_or_insert(now.steady);
        }
        let due = (self.since + deadline)
            .max(self.has_room_since.map_or(self.since, |at| at + TIME_TO_COME_INTO_FORCE));
        if due > now.steady {
            return Some(due);
        }
        let why = match (&self.refusal, pod.obstacle()) {
            (_, Some(obstacle)) if has_room => obstacle.to_string(),
            _ if has_room => "its higher limit has not come into force".to_owned(),
            (Some(refusal), _) => refusal.clone(),
            (None, _) => "the node has no room".to_owned(),
        };
        let (level, waited) = (self.level, self.length(now));
        let message = format!(
            "{} has waited {} at its brake, and now has a plain limit, at which it can be killed: {why}",
            pod.spec.describe(level),
            duration_text(Duration::from_secs(waited.as_secs())),
        );
        state.record(pod, EventReason::MemoryThrottleLifted, message, now);
        state.edit(pod.uid, Save::Later, |pod| {
            pod.status.brakes.waited += waited;
            for wait in pod.status.brakes.waits.iter_mut().filter(|wait| wait.level == level) {
                wait.is_lifted = true;
            }
        });
        self.is_lifted = true;
        None
    }

    pub fn end(&self, state: &mut State, pod: &Pod, now: Now) {
        let waited = if self.is_lifted { Duration::ZERO } else { self.length(now) };
        state.edit(pod.uid, Save::Later, |pod| {
            pod.status.brakes.waited += waited;
            pod.status.brakes.waits.retain(|wait| wait.level != self.level);
        });
    }

    /// Records that the wait has ended with a higher limit in force.
    pub fn record_growth(&self, state: &mut State, pod: &Pod, from: u64, now: Now) {
        let place = pod.spec.describe(self.level);
        let limit = pod.status.actuated[self.level].memory_limit_or_max();
        let base =
            pod.base()[self.level].limit(Resource::Memory).map_or("none".to_owned(), approximate_bytes);
        let ceiling = pod.ceiling().unwrap_or(limit);
        let cause = match self.cause {
            Cause::Pinned => "its memory that cannot be reclaimed came near the limit",
            Cause::Thrashing => "it was thrashing for lack of cache",
        };
        let wait = match self.is_lifted {
            true => "its brake was lifted".to_owned(),
            false => format!("{} at its brake", duration_text(self.length(now))),
        };
        let [from_text, to_text, ceiling_text] = [from, limit, ceiling].map(approximate_bytes);
        let message = format!(
            "{place} has grown from {from_text} to {to_text} after {wait}, since {cause}; its base is {base} and its ceiling {ceiling_text}"
        );
        state.record(pod, EventReason::MemoryGrown, message, now);
        if limit >= ceiling {
            let message =
                format!("{place} is at its ceiling of {ceiling_text}, and is killed if it needs more");
            state.record(pod, EventReason::MemoryCeilingReached, message, now);
        }
        state.edit(pod.uid, Save::Later, |pod| pod.status.brakes.growths += 1);
    }
}
