//! The one way by which a memory limit goes down. The kernel takes any limit, and kills to meet it.
//!
//! Check, reclaim, try the limit out as `memory.high`, check again, write.

use std::time::{Duration, Instant};

use super::reclaim::{Reclaim, Room};
use super::trial::{Sample, Trial, Verdict};
use super::{Error, throttle, undo_trial, write_and_read_back};
use crate::cgroup::{Activity, Cgroup, PeakMeter};
use crate::model::{FailedTrial, File, MemoryUsage, Value};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

pub enum Stage {
    Pause(Duration),
    TrialBegan,
    Written {
        after_trial: bool,
    },
    /// The files are as they were.
    Held(Blockage),
}

pub struct Blockage {
    pub usage: MemoryUsage,
    pub frozen: bool,
    pub trial: Option<FailedTrial>,
}

/// A cgroup at one moment.
pub struct Look {
    usage: MemoryUsage,
    activity: Activity,
}

pub fn look(cgroup: &dyn Cgroup) -> Result<Look, Error> {
    Ok(Look { activity: cgroup.activity()?, usage: cgroup.memory_usage()? })
}

impl Look {
    /// What keeps `limit` from fitting, however much is reclaimed. A frozen workload shows nothing
    /// of what it will need once it thaws.
    pub fn blockage(&self, limit: u64) -> Option<Blockage> {
        (self.activity.frozen || self.usage.least_safe_limit() > limit).then(|| self.as_blockage(None))
    }

    fn as_blockage(&self, trial: Option<FailedTrial>) -> Blockage {
        Blockage { usage: self.usage, frozen: self.activity.frozen, trial }
    }
}

enum Phase {
    /// The first step neither waits nor reclaims.
    Starting,
    MakingRoom(Reclaim),
    OnTrial(Box<Trial>, Option<Box<dyn PeakMeter>>),
    /// The trial has passed, and its `memory.high` still stands.
    Committing(Reclaim),
}

/// Whoever gives one up, or gets an error from it, must call [`undo_trial`].
pub struct Lowering {
    file: File,
    limit: u64,
    /// Zero if there is to be no trial.
    window: Duration,
    /// The workload has run for longer than the window, so its past says something.
    seasoned: bool,
    /// The usage before any cache was dropped.
    earlier_total: u64,
    phase: Phase,
}

impl Lowering {
    pub fn new(file: File, limit: u64, window: Duration, seasoned: bool) -> Self {
        Self { file, limit, window, seasoned, earlier_total: 0, phase: Phase::Starting }
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn step(&mut self, cgroup: &dyn Cgroup, now: Instant) -> Result<Stage, Error> {
        let stage = self.advance(cgroup, now)?;
        if matches!(stage, Stage::Held(_)) && matches!(self.phase, Phase::OnTrial(..) | Phase::Committing(_))
        {
            undo_trial(cgroup)?;
        }
        Ok(stage)
    }

    fn advance(&mut self, cgroup: &dyn Cgroup, now: Instant) -> Result<Stage, Error> {
        if let Phase::OnTrial(trial, meter) = &mut self.phase {
            let peak = meter.as_mut().map(|meter| meter.take()).transpose()?;
            let look = look(cgroup)?;
            let strain = trial.wants_strain(now).then(|| cgroup.strain()).transpose()?;
            return Ok(match trial.judge(Sample { usage: look.usage, peak, strain }, now) {
                _ if look.activity.frozen => Stage::Held(look.as_blockage(None)),
                Verdict::Undecided => Stage::Pause(SAMPLE_INTERVAL),
                Verdict::Failed(failure) => Stage::Held(look.as_blockage(Some(failure))),
                Verdict::Passed => {
                    self.phase = Phase::Committing(Reclaim::to(self.limit));
                    Stage::Pause(Duration::ZERO)
                }
            });
        }

        // A write rests on this reading, with nothing slow in between.
        let look = look(cgroup)?;
        if let Some(blockage) = look.blockage(self.limit) {
            return Ok(Stage::Held(blockage));
        }
        let (Phase::MakingRoom(reclaim) | Phase::Committing(reclaim)) = &mut self.phase else {
            return self.start(cgroup, &look);
        };
        let room = reclaim.step(cgroup, look.usage.total, now)?;
        let trial_is_due = matches!(self.phase, Phase::MakingRoom(_)) && !self.window.is_zero();
        match room {
            Room::Pause(pause) => Ok(Stage::Pause(pause)),
            // Under the trial's `memory.high`, cache can no longer come back faster than it goes.
            Room::Made | Room::Refilling if trial_is_due => self.begin_trial(cgroup, look.usage, now),
            Room::Made => self.write(cgroup),
            Room::Refilling | Room::Stuck => Ok(Stage::Held(look.as_blockage(None))),
        }
    }

    fn start(&mut self, cgroup: &dyn Cgroup, look: &Look) -> Result<Stage, Error> {
        self.earlier_total = look.usage.total;
        if !self.window.is_zero() && (!look.activity.populated || self.never_came_near(cgroup, look.usage)?) {
            self.window = Duration::ZERO;
        }
        if self.window.is_zero() && look.usage.total < self.limit {
            return self.write(cgroup);
        }
        self.phase = Phase::MakingRoom(Reclaim::to(self.limit));
        Ok(Stage::Pause(Duration::ZERO))
    }

    fn never_came_near(&self, cgroup: &dyn Cgroup, usage: MemoryUsage) -> Result<bool, Error> {
        let is_well_under = |peak: u64| peak.saturating_add(usage.swapped) <= self.limit / 2;
        Ok(self.seasoned && cgroup.lifetime_peak()?.is_some_and(is_well_under))
    }

    fn begin_trial(&mut self, cgroup: &dyn Cgroup, usage: MemoryUsage, now: Instant) -> Result<Stage, Error> {
        let trial = Trial::new(self.limit, self.window, self.earlier_total, (usage, cgroup.strain()?), now);
        self.phase = Phase::OnTrial(Box::new(trial), cgroup.peak_meter());
        throttle::impose(cgroup, self.limit)?;
        Ok(Stage::TrialBegan)
    }

    fn write(&self, cgroup: &dyn Cgroup) -> Result<Stage, Error> {
        let after_trial = matches!(self.phase, Phase::Committing(_));
        write_and_read_back(cgroup, self.file, Value::Number(self.limit))?;
        match self.file {
            File::MemoryHigh if after_trial => throttle::keep(cgroup)?,
            _ if after_trial => drop(undo_trial(cgroup)?),
            _ => {}
        }
        Ok(Stage::Written { after_trial })
    }
}
