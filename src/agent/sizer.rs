//! Decides the brake and the size of one container.

use std::time::{Duration, Instant};

use super::decrease::{Attempts, Decrease, PAGE, Phase};
use super::growth::Wait;
use super::notice::Notice;
use super::pod::{Pod, Size};
use super::policy::Policy;
use super::record::Record;
use crate::model::{FailedTrial, Hold, MemoryUsage, brake_under};
use crate::sizing::brake::{BrakeMonitor, BrakeSample, Need, PressureRequest};
use crate::sizing::growth::{GiveBack, Shortage, Step};

const BUSY_INTERVAL: Duration = Duration::from_millis(250);
/// A limit that has grown is checked this often for what it could give back.
const GROWN_INTERVAL: Duration = Duration::from_secs(2);
/// The kernel reports whatever matters to a container at rest, so this only makes up for a lost report.
pub const RESTING_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// Once a brake is lifted, nothing waits for the answer.
const RETRY_DELAY_WHEN_LIFTED: Duration = Duration::from_secs(15);
/// A workload that reaches its brake this soon after it was let go has one deadline for both. It may sleep for 2 s first.
const SAME_WAIT: Duration = Duration::from_secs(5);
/// Usage that swings can begin a wait every second, and each event is an object in the cluster.
const THROTTLED_NOTICE_INTERVAL: Duration = Duration::from_mins(5);

#[derive(Clone, Copy)]
pub struct Settings {
    /// A workload waits at its brake for at most this long.
    pub deadline: Duration,
    pub trial_window: Duration,
}

/// What is known of the container at one moment.
pub struct Observation<'a> {
    pub pod: &'a Pod,
    pub desired: Size,
    pub policy: Policy,
    pub memory_max: u64,
    pub sample: BrakeSample,
}

/// What `memory.high` is to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Brake {
    Off,
    At(u64),
    /// The workload has run past this brake, so it is also frozen.
    Frozen(u64),
    /// `limit` is to be tried out, and the result given to [`Sizer::end_trial`]. If it fails, `brake` is in force.
    Trial {
        limit: u64,
        brake: Option<u64>,
    },
}

pub struct Decision {
    pub brake: Brake,
    /// The limit that the spec should have and does not.
    pub ask_for: Option<u64>,
    pub next_check: Duration,
}

pub enum TrialEnd {
    Passed,
    Held {
        usage: MemoryUsage,
        frozen: bool,
        trial: Option<FailedTrial>,
    },
    /// It has shown nothing, and may begin again at once.
    Abandoned,
}

/// Why the API server has not taken a resize.
pub enum RequestFailure {
    /// A quota, a LimitRange or another rule forbids this size.
    Refused(String),
    Other(String),
}

pub struct Sizer {
    pub record: Record,
    pub notices: Vec<Notice>,
    settings: Settings,
    policy: Policy,
    /// The limit in force. It is zero before the first observation of a cgroup.
    limit: u64,
    monitor: BrakeMonitor,
    wait: Option<Wait>,
    grew_at: Option<Instant>,
    give_back: GiveBack,
    decrease: Option<Decrease>,
    attempts: Attempts,
    retry_at: Option<Instant>,
    /// The container has grown since its policy was set, so a target is approached by giving back.
    has_grown: bool,
    /// From when to when the workload was last held under a withdrawn decrease.
    held: Option<(Instant, Instant)>,
    throttled_notice_at: Option<Instant>,
}

impl Sizer {
    pub fn new(record: Record, settings: Settings) -> Self {
        Self {
            record,
            notices: Vec::new(),
            settings,
            policy: Policy::default(),
            limit: 0,
            monitor: BrakeMonitor::default(),
            wait: None,
            grew_at: None,
            give_back: GiveBack::default(),
            decrease: None,
            attempts: Attempts::default(),
            retry_at: None,
            has_grown: false,
            held: None,
            throttled_notice_at: None,
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| !wait.is_lifted())
    }

    /// Whether the spec may have a lower limit that the kubelet has yet to apply.
    pub fn is_lowering(&self) -> bool {
        self.decrease.is_some_and(|decrease| decrease.phase != Phase::Trial)
    }

    /// By how much the kubelet is asked to lower the limit.
    pub fn asked_decrease(&self) -> Option<u64> {
        let asked = self.decrease.filter(|own| matches!(own.phase, Phase::Asked(_)))?;
        self.limit.checked_sub(asked.limit)
    }

    pub fn pressure_request(&self, now: Instant) -> Option<PressureRequest> {
        self.monitor.pressure_request(now).filter(|_| self.policy.ceiling.is_some())
    }

    pub fn decide(&mut self, seen: &Observation<'_>, now: Instant) -> Decision {
        self.follow(seen, now);
        self.follow_decrease(seen, now);
        if let Some(pending) = seen.pod.pending.as_ref().filter(|pending| pending.is_infeasible)
            && self.record.open_target() == Some(seen.desired.limit)
        {
            self.give_up_higher_target(&pending.message);
        }
        if self.decrease.is_none() {
            self.judge_need(seen, now);
        }
        if self.wait.is_none() && self.decrease.is_none() {
            self.begin_decrease_when_due(seen, now);
        }
        let wanted =
            self.wanted_limit(seen.pod.pending.is_some()).filter(|&limit| limit != seen.desired.limit);
        let is_busy = self.is_waiting() || self.decrease.is_some() || self.has_lower_target();
        Decision {
            brake: self.brake(),
            ask_for: wanted.filter(|_| self.retry_at.is_none_or(|at| at <= now)),
            next_check: match self.wait {
                _ if is_busy => BUSY_INTERVAL,
                None if wanted.is_none() && self.limit <= self.record.resting_limit() => RESTING_INTERVAL,
                _ => GROWN_INTERVAL,
            },
        }
    }

    pub fn end_trial(&mut self, end: TrialEnd, now: Instant) {
        let Some(decrease) = self.decrease.take() else { return };
        match end {
            TrialEnd::Passed => self.decrease = Some(Decrease { phase: Phase::Asked(now), ..decrease }),
            TrialEnd::Held { usage, frozen, trial } => {
                let hold = Hold { frozen, trial, ..decrease.hold(usage) };
                self.note_held(decrease, hold.cause());
                self.attempts.note_hold(hold, now);
            }
            TrialEnd::Abandoned => {}
        }
    }

    pub fn note_failed_request(&mut self, failure: RequestFailure, now: Instant) {
        let is_refused = matches!(failure, RequestFailure::Refused(_));
        let has_less = is_refused && self.wait.as_mut().is_some_and(Wait::try_less);
        let (RequestFailure::Refused(why) | RequestFailure::Other(why)) = failure;
        if has_less {
            return;
        } else if let Some(wait) = &mut self.wait {
            let notice = wait.note_obstacle(why);
            self.note_throttled(notice, now);
        } else if self.asked_decrease().is_some() {
            self.withdraw_decrease(why, now);
        } else if is_refused {
            self.give_up_higher_target(&why);
        }
        let is_urgent = self.is_waiting() || self.decrease.is_some();
        self.retry_at = Some(now + if is_urgent { RETRY_DELAY } else { RETRY_DELAY_WHEN_LIFTED });
    }

    fn note_throttled(&mut self, notice: Option<Notice>, now: Instant) {
        if let Some(notice) = notice
            && self.throttled_notice_at.is_none_or(|at| now - at >= THROTTLED_NOTICE_INTERVAL)
        {
            self.throttled_notice_at = Some(now);
            self.notices.push(notice);
        }
    }

    fn give_up_higher_target(&mut self, why: &str) {
        if self.record.open_target().is_some_and(|target| target > self.limit) {
            self.record.give_up_target();
            self.notices.push(Notice::InvalidAnnotation(format!("its target is not granted: {why}")));
        }
    }

    /// Takes in the spec, the policy and the limit in force.
    fn follow(&mut self, seen: &Observation<'_>, now: Instant) {
        // The kernel rounds a limit down to whole pages.
        let stated = [seen.desired.limit, self.record.base.limit, self.limit];
        let limit =
            stated.into_iter().find(|own| own.abs_diff(seen.memory_max) < PAGE).unwrap_or(seen.memory_max);
        let (earlier_limit, earlier_base) = (std::mem::replace(&mut self.limit, limit), self.record.base);
        let is_new_spec = seen.desired != self.record.desired;
        self.record.follow(seen.desired, seen.policy.target, limit);
        let is_new_policy = std::mem::replace(&mut self.policy, seen.policy) != seen.policy;
        if limit != earlier_limit && earlier_limit != 0 {
            self.note_new_limit(earlier_limit, now);
        }
        if is_new_spec && !self.record.is_from_agent {
            self.decrease = None;
        } else if is_new_policy {
            let asked = self.decrease.filter(|decrease| decrease.phase != Phase::Trial);
            self.decrease = asked.map(|decrease| Decrease { phase: Phase::Withdrawn(now), ..decrease });
        }
        if is_new_policy || self.record.base != earlier_base {
            (self.attempts, self.give_back, self.has_grown) = Default::default();
        }
        if let Some(ceiling) =
            self.policy.ceiling.filter(|&ceiling| is_new_policy && ceiling < self.record.resting_limit())
        {
            self.notices.push(Notice::AtCeiling(ceiling));
        }
    }

    fn note_new_limit(&mut self, from: u64, now: Instant) {
        let to = self.limit;
        self.monitor.note_new_limit();
        self.retry_at = None;
        if let Some(wait) = self.wait.take().filter(|_| to > from && self.record.is_from_agent) {
            self.notices.push(Notice::Grown { from, to, waited: wait.length(now) });
            self.notices.extend(self.policy.ceiling.filter(|&ceiling| to >= ceiling).map(Notice::AtCeiling));
            self.give_back.note_growth(wait.cause);
            self.grew_at = Some(now);
            self.has_grown = true;
        }
        if self.decrease.take().is_some_and(|decrease| decrease.limit == to) {
            self.notices.push(Notice::Lowered { from, to });
        }
    }

    /// The ceiling, if the limit can still grow.
    fn ceiling_above(&self, limit: u64) -> Option<u64> {
        self.policy.ceiling.filter(|&ceiling| ceiling >= limit.saturating_add(PAGE))
    }

    fn judge_need(&mut self, seen: &Observation<'_>, now: Instant) {
        let (limit, pending) = (self.limit, seen.pod.pending.as_ref());
        let Some(ceiling) = self.ceiling_above(limit) else { return self.wait = None };
        let is_asking = seen.desired.limit > limit;
        match (self.monitor.add_sample(seen.sample, brake_under(limit), limit, now), &self.wait) {
            (Need::More(cause), None) => {
                let since_last_growth = self.grew_at.map(|at| now - at);
                let pinned = seen.sample.usage.pinned();
                let step =
                    Step::of(Shortage { cause, limit, pinned, since_last_growth, free_room: u64::MAX });
                let held = self.held.take().filter(|&(_, until)| now - until < SAME_WAIT);
                let since = held.map_or(now, |(since, _)| since);
                self.wait = Some(Wait::begin(cause, step, ceiling, since));
                self.retry_at = self.retry_at.min(Some(now + RETRY_DELAY));
            }
            // A growth that is about to come into force still belongs to this wait.
            (Need::Nothing, Some(wait))
                if !is_asking || pending.is_some() || wait.length(now) >= self.settings.deadline =>
            {
                self.wait = None;
            }
            _ => {}
        }
        if let Some(wait) = &mut self.wait {
            let pending = pending.filter(|_| is_asking);
            let notice = pending.and_then(|pending| {
                wait.note_pending(pending, seen.desired.limit, self.record.is_from_agent, now)
            });
            let lifted = wait.pass_time(self.settings.deadline, now);
            self.note_throttled(notice, now);
            self.notices.extend(lifted);
        }
    }

    fn has_lower_target(&self) -> bool {
        !self.has_grown && self.record.open_target().is_some_and(|target| target < self.limit)
    }

    fn begin_decrease_when_due(&mut self, seen: &Observation<'_>, now: Instant) {
        let (resting, usage) = (self.record.resting_limit(), seen.sample.usage);
        if self.limit <= resting || seen.desired.limit != self.limit || seen.pod.pending.is_some() {
            return;
        }
        let lower = match self.has_lower_target() {
            true => Some(resting),
            false => self.give_back.add_sample(usage.pinned(), resting, self.limit, false, now),
        };
        let Some(limit) = lower else { return };
        let decrease =
            Decrease { limit, has_brake: self.ceiling_above(limit).is_some(), phase: Phase::Trial };
        if self.has_lower_target() {
            self.notices.extend(self.attempts.add_sample(decrease, usage, now));
            if decrease.hold_for(usage).is_some() || !self.attempts.allows_trial(now) {
                return;
            }
        }
        self.decrease = Some(decrease);
    }

    fn follow_decrease(&mut self, seen: &Observation<'_>, now: Instant) {
        let Some(decrease) = self.decrease else { return };
        if let Some(why) = decrease.why_withdraw(seen.sample.usage, seen.pod.resize_error.as_deref(), now) {
            self.withdraw_decrease(why, now);
        } else if let Phase::Withdrawn(since) = decrease.phase
            && (seen.desired.limit >= self.limit || now - since >= self.settings.deadline)
        {
            (self.decrease, self.held) = (None, Some((since, now)));
        }
    }

    fn withdraw_decrease(&mut self, why: String, now: Instant) {
        let Some(decrease) = self.decrease else { return };
        self.decrease = Some(Decrease { phase: Phase::Withdrawn(now), ..decrease });
        self.note_held(decrease, why);
        self.attempts.back_off(now);
    }

    fn note_held(&mut self, decrease: Decrease, why: String) {
        self.notices.push(Notice::Held { to: decrease.limit, why });
        if !self.has_lower_target() {
            self.give_back.note_failed_trial();
        }
    }

    /// Returns `None` if the spec is to stay as it is.
    fn wanted_limit(&self, is_pending: bool) -> Option<u64> {
        let (desired, is_from_agent) = (self.record.desired.limit, self.record.is_from_agent);
        let resting = self.record.resting_limit().max(self.limit);
        if let Some(limit) = self.wait.as_ref().and_then(Wait::limit_to_ask) {
            // A higher limit that the kubelet may be applying is never lowered, since the workload could reach it first.
            (limit > desired || (is_from_agent && is_pending)).then_some(limit)
        } else if let Some(Decrease { limit, phase: Phase::Asked(_), .. }) = self.decrease {
            Some(limit)
        } else {
            let is_outdated = is_from_agent && (desired < self.limit || (is_pending && desired > resting));
            (is_outdated || self.record.resting_limit() > desired).then_some(resting)
        }
    }

    fn brake(&self) -> Brake {
        let brake = self.ceiling_above(self.limit).map(|_| brake_under(self.limit));
        match (self.decrease, &self.wait) {
            (Some(decrease), _) if decrease.phase == Phase::Trial => {
                Brake::Trial { limit: decrease.trial_limit(), brake }
            }
            (Some(decrease), _) => Brake::At(decrease.memory_high()),
            (_, Some(wait)) if wait.is_lifted() => Brake::Off,
            (_, Some(_)) if self.monitor.has_leaked() => Brake::Frozen(brake_under(self.limit)),
            _ => brake.map_or(Brake::Off, Brake::At),
        }
    }
}
