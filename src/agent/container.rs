//! Reads the cgroup of one container's run, and does to it what the sizer decides.

use std::time::{Duration, Instant};

use super::notice::Notice;
use super::pod::{Pod, Size};
use super::policy::Policy;
use super::record::Record;
use super::sizer::{Brake, Observation, RESTING_INTERVAL, Settings, Sizer, TrialEnd};
use crate::host::actuate::{self, Error, Lowering, Obstruction, Stage, WorkloadState};
use crate::host::cgroup::Cgroup;
use crate::model::{File, Value};

/// The runtime makes a cgroup, and sets its limit a moment later.
const NEW_CGROUP_INTERVAL: Duration = Duration::from_millis(100);

pub struct Container {
    pub sizer: Sizer,
    cgroup: Box<dyn Cgroup>,
    trial_window: Duration,
    trial: Option<Lowering>,
    /// What the agent has last put in `memory.high`.
    brake: Option<u64>,
    is_left_alone: bool,
}

pub struct Outcome {
    pub ask_for: Option<u64>,
    pub next_check: Duration,
}

impl Container {
    pub fn new(cgroup: Box<dyn Cgroup>, record: Record, settings: Settings) -> Self {
        let (sizer, trial_window) = (Sizer::new(record, settings), settings.trial_window);
        Self { sizer, cgroup, trial_window, trial: None, brake: None, is_left_alone: false }
    }

    /// After an error, the container has neither a brake nor a trial, as far as those could be undone.
    pub fn step(&mut self, pod: &Pod, desired: Size, policy: Policy, now: Instant) -> Result<Outcome, Error> {
        self.try_step(pod, desired, policy, now).inspect_err(|_| {
            if self.trial.take().is_some() {
                self.sizer.end_trial(TrialEnd::Abandoned, now);
            }
            self.release();
        })
    }

    /// Leaves the cgroup as the kubelet has set it.
    pub fn release(&mut self) {
        if let Err(error) = actuate::undo_trial_and_brake(&*self.cgroup)
            && !error.is_absent()
        {
            tracing::error!("cannot lift a brake: {error}");
        }
    }

    fn try_step(&mut self, pod: &Pod, desired: Size, policy: Policy, now: Instant) -> Result<Outcome, Error> {
        let idle = |next_check| Ok(Outcome { ask_for: None, next_check });
        let Value::Number(memory_max) = self.cgroup.read(File::MemoryMax)? else {
            return idle(NEW_CGROUP_INTERVAL);
        };
        let memory_high = self.cgroup.read(File::MemoryHigh)?.number();
        if self.is_someone_elses(memory_high)? {
            return idle(RESTING_INTERVAL);
        }
        let sample = actuate::sample_brake(&*self.cgroup, self.sizer.pressure_request(now))?;
        let decision = self.sizer.decide(&Observation { pod, desired, policy, memory_max, sample }, now);
        // With its driver, systemd writes `memory.high` anew at each resize of the container.
        let has_lost_throttle =
            memory_high.is_none() && self.trial.as_ref().is_some_and(Lowering::is_on_trial);
        if self
            .trial
            .take_if(|trial| {
                has_lost_throttle
                    || !matches!(decision.brake, Brake::Trial { limit, .. } if limit == trial.limit())
            })
            .is_some()
        {
            actuate::undo_trial(&*self.cgroup)?;
        }
        let next_check = match decision.brake {
            Brake::Trial { limit, brake } => self.step_trial(limit, brake, now)?,
            Brake::Off => self.set_brake(None, false).map(|()| decision.next_check)?,
            Brake::At(at) => self.set_brake(Some(at), false).map(|()| decision.next_check)?,
            Brake::Frozen(at) => self.set_brake(Some(at), true).map(|()| decision.next_check)?,
        };
        Ok(Outcome { ask_for: decision.ask_for, next_check })
    }

    /// The kubelet's Memory QoS sets `memory.high` too, and then owns it.
    fn is_someone_elses(&mut self, memory_high: Option<u64>) -> Result<bool, Error> {
        let own = [None, self.brake, self.trial.as_ref().map(Lowering::limit)];
        let is_foreign = !own.contains(&memory_high) && self.cgroup.trial_mark()?.is_none();
        if !std::mem::replace(&mut self.is_left_alone, is_foreign) && is_foreign {
            // Without its mark, the value does not count as a brake, and so is not lifted.
            self.cgroup.set_brake_mark(None)?;
            (self.brake, self.trial) = (None, None);
            self.release();
            let why = "someone else has set its memory.high, as the kubelet's Memory QoS does";
            self.sizer.notices.push(Notice::LeftAlone(why.to_owned()));
        }
        Ok(is_foreign)
    }

    fn set_brake(&mut self, at: Option<u64>, is_frozen: bool) -> Result<(), Error> {
        match at {
            Some(at) => actuate::move_brake(&*self.cgroup, at)?,
            None => drop(actuate::undo_trial_and_brake(&*self.cgroup)?),
        }
        self.brake = at;
        Ok(if is_frozen { self.cgroup.freeze() } else { self.cgroup.thaw().map(drop) }?)
    }

    /// Returns the time until the next step. A trial that has passed leaves its `memory.high`, as a brake.
    fn step_trial(&mut self, limit: u64, brake: Option<u64>, now: Instant) -> Result<Duration, Error> {
        if self.trial.is_none() {
            self.set_brake(brake, false)?;
            self.cgroup.set_brake_mark(Some(Value::Max))?;
        }
        let workload = WorkloadState { older_than_window: false, running: true };
        let trial = self
            .trial
            .get_or_insert_with(|| Lowering::new(File::MemoryHigh, limit, self.trial_window, workload));
        let end = match trial.step(&*self.cgroup, now)? {
            Stage::Pause(pause) => return Ok(pause),
            Stage::TrialBegan => return Ok(Duration::ZERO),
            Stage::Written { .. } => {
                self.brake = Some(limit);
                TrialEnd::Passed
            }
            Stage::Held(Obstruction { usage, frozen, trial }) => TrialEnd::Held { usage, frozen, trial },
        };
        self.trial = None;
        self.sizer.end_trial(end, now);
        Ok(Duration::ZERO)
    }
}
