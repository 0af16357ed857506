//! Lowers a memory limit safely. The kernel accepts any limit and kills to meet it, so every decrease comes
//! through here: check the usage, reclaim cache, try the limit as `memory.high`, check again, and write it.

use std::time::{Duration, Instant};

use super::reclaim::{Reclaim, ReclaimStatus};
use super::{Error, throttle, undo_trial, write_and_read_back};
use crate::host::cgroup::{Activity, Cgroup, PeakMeter};
use crate::model::{FailedTrial, File, MemoryUsage, TrialFailure, Value};
use crate::sizing::trial::{PressureSample, Sample, Trial, Verdict, could_be_climbing};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);
/// How long after a trial the workload may stay throttled while its last cache is written out.
const COMMIT_TIME: Duration = Duration::from_secs(3);
/// A workload that streams files runs a little past `memory.high`. Reclaiming more than this could block for
/// long, and nobody would be watching the throttled workload meanwhile.
const OVERSHOOT: u64 = 8 << 20;

pub enum Stage {
    Pause(Duration),
    TrialBegan,
    Written {
        after_trial: bool,
        /// In its trial, the workload read this many bytes a second again that were reclaimed from it.
        rereads: Option<u64>,
    },
    /// The limit was not lowered, and the files are as they were.
    Held(Obstruction),
}

/// Why a limit cannot be lowered now.
pub struct Obstruction {
    pub usage: MemoryUsage,
    pub frozen: bool,
    pub trial: Option<FailedTrial>,
}

/// A cgroup at one moment.
pub struct Snapshot {
    usage: MemoryUsage,
    activity: Activity,
}

impl Snapshot {
    pub fn read(cgroup: &dyn Cgroup) -> Result<Self, Error> {
        Ok(Self { activity: cgroup.activity()?, usage: cgroup.memory_usage()? })
    }

    /// What keeps `limit` from fitting, however much is reclaimed. A frozen workload shows nothing
    /// of what it will need once it thaws.
    pub fn obstruction(&self, limit: u64) -> Option<Obstruction> {
        (self.activity.frozen || self.usage.least_safe_limit() > limit).then(|| self.as_obstruction(None))
    }

    fn as_obstruction(&self, trial: Option<FailedTrial>) -> Obstruction {
        Obstruction { usage: self.usage, frozen: self.activity.frozen, trial }
    }
}

/// What the node knows of the processes in the cgroup.
pub struct WorkloadState {
    /// They have run for longer than the trial window, so their peak usage is meaningful.
    pub older_than_window: bool,
    pub running: bool,
}

enum Phase {
    /// The first step neither waits nor reclaims.
    Starting,
    Reclaiming(Reclaim),
    OnTrial(Box<Trial>),
    /// The trial has passed, and its `memory.high` still stands.
    Committing {
        reclaim: Reclaim,
        until: Instant,
        rereads: Option<u64>,
    },
}

/// One decrease of one limit. A caller that abandons it, or gets an error from it, must call [`undo_trial`].
pub struct Lowering {
    file: File,
    limit: u64,
    /// The trial's length, or zero if there is no trial.
    window: Duration,
    workload: WorkloadState,
    /// The usage before any cache was dropped.
    usage_before_reclaim: u64,
    meter: Option<Box<dyn PeakMeter>>,
    phase: Phase,
    guards_against_rewrites: bool,
}

impl Lowering {
    pub fn new(file: File, limit: u64, window: Duration, workload: WorkloadState) -> Self {
        Self {
            file,
            limit,
            window,
            workload,
            usage_before_reclaim: 0,
            meter: None,
            phase: Phase::Starting,
            guards_against_rewrites: false,
        }
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn is_on_trial(&self) -> bool {
        matches!(self.phase, Phase::OnTrial(_) | Phase::Committing { .. })
    }

    /// When systemd changes one limit of a unit it rewrites them all, and may do so after it has answered. From
    /// now on, the trial puts its own values back whenever it finds the earlier ones.
    pub fn guard_against_rewrites(&mut self) {
        self.guards_against_rewrites = true;
    }

    pub fn step(&mut self, cgroup: &dyn Cgroup, now: Instant) -> Result<Stage, Error> {
        let stage = self.advance(cgroup, now)?;
        if matches!(stage, Stage::Held(_)) && !matches!(self.phase, Phase::Starting) {
            undo_trial(cgroup)?;
        }
        Ok(stage)
    }

    fn advance(&mut self, cgroup: &dyn Cgroup, now: Instant) -> Result<Stage, Error> {
        if self.guards_against_rewrites && matches!(self.phase, Phase::Reclaiming(_) | Phase::OnTrial(_)) {
            cgroup.suspend_swap()?;
            throttle::renew(cgroup)?;
        }
        let peak = self.meter.as_mut().map(|meter| meter.take()).transpose()?;
        // The write relies on this reading, so nothing slow may come between the two.
        let snapshot = Snapshot::read(cgroup)?;
        let failed = |failure| Ok(Stage::Held(snapshot.as_obstruction(Some(failure))));
        match (&mut self.phase, snapshot.obstruction(self.limit)) {
            (Phase::Starting | Phase::Reclaiming(_), Some(obstruction)) => Ok(Stage::Held(obstruction)),
            (_, Some(obstruction)) if obstruction.frozen => Ok(Stage::Held(obstruction)),
            (Phase::Starting, None) => self.start(cgroup, &snapshot),
            (Phase::Reclaiming(reclaim), None) => match reclaim.step(cgroup, snapshot.usage, now)? {
                ReclaimStatus::Pause(pause) => Ok(Stage::Pause(pause)),
                // Under the trial's `memory.high`, cache can no longer come back as fast as it goes.
                ReclaimStatus::Done | ReclaimStatus::Refilling if !self.window.is_zero() => {
                    self.begin_trial(cgroup, snapshot.usage, now)
                }
                ReclaimStatus::Done => self.write(cgroup),
                ReclaimStatus::Refilling | ReclaimStatus::Stuck => {
                    Ok(Stage::Held(snapshot.as_obstruction(None)))
                }
            },
            (Phase::OnTrial(trial), _) => {
                let pressure =
                    trial.needs_pressure_sample(now).then(|| sample_pressure(cgroup, trial)).transpose()?;
                match trial.add_sample(Sample { usage: snapshot.usage, peak, pressure }, now) {
                    Verdict::Undecided => Ok(Stage::Pause(SAMPLE_INTERVAL)),
                    Verdict::Failed(failure) => failed(failure),
                    Verdict::Passed { rereads } => {
                        self.phase = Phase::Committing {
                            reclaim: Reclaim::to(self.limit),
                            until: now + COMMIT_TIME,
                            rereads,
                        };
                        Ok(Stage::Pause(Duration::ZERO))
                    }
                }
            }
            (Phase::Committing { .. }, Some(_)) => {
                failed(FailedTrial::new(TrialFailure::Spiked, snapshot.usage.pinned(), self.window))
            }
            (Phase::Committing { reclaim, until, .. }, None) => {
                let is_near = snapshot.usage.total <= self.limit.saturating_add(OVERSHOOT);
                let is_late = now >= *until;
                match is_near.then(|| reclaim.step(cgroup, snapshot.usage, now)).transpose()? {
                    Some(ReclaimStatus::Done) => self.write(cgroup),
                    _ if is_late => failed(FailedTrial::new(
                        TrialFailure::CacheStayed,
                        snapshot.usage.pinned(),
                        self.window,
                    )),
                    Some(ReclaimStatus::Pause(pause)) => Ok(Stage::Pause(pause)),
                    _ => Ok(Stage::Pause(SAMPLE_INTERVAL)),
                }
            }
        }
    }

    fn start(&mut self, cgroup: &dyn Cgroup, snapshot: &Snapshot) -> Result<Stage, Error> {
        self.usage_before_reclaim = snapshot.usage.total;
        let is_empty = !snapshot.activity.populated && !self.workload.running;
        if !self.window.is_zero() && (is_empty || self.is_far_below_limit(cgroup, snapshot.usage)?) {
            self.window = Duration::ZERO;
        }
        let reclaim = Reclaim::with_lazily_freed(self.limit);
        if self.window.is_zero() && !reclaim.is_needed(snapshot.usage) {
            return self.write(cgroup);
        }
        self.phase = Phase::Reclaiming(reclaim);
        cgroup.suspend_swap()?;
        Ok(Stage::Pause(Duration::ZERO))
    }

    /// Whether a trial would pass whatever the workload has done so far.
    fn is_far_below_limit(&self, cgroup: &dyn Cgroup, usage: MemoryUsage) -> Result<bool, Error> {
        let is_well_under = |peak: u64| peak.saturating_add(usage.swapped) <= self.limit / 2;
        let is_small = !could_be_climbing(usage.pinned().saturating_add(usage.lazily_freed), self.limit);
        Ok(self.workload.older_than_window && is_small && cgroup.lifetime_peak()?.is_some_and(is_well_under))
    }

    fn begin_trial(&mut self, cgroup: &dyn Cgroup, usage: MemoryUsage, now: Instant) -> Result<Stage, Error> {
        let trial = Trial::new(
            self.limit,
            self.window,
            self.usage_before_reclaim,
            (usage, cgroup.memory_pressure()?),
            now,
        );
        self.phase = Phase::OnTrial(Box::new(trial));
        self.meter = cgroup.peak_meter();
        throttle::begin_trial(cgroup, self.limit)?;
        Ok(Stage::TrialBegan)
    }

    fn write(&self, cgroup: &dyn Cgroup) -> Result<Stage, Error> {
        let (after_trial, rereads) = match self.phase {
            Phase::Committing { rereads, .. } => (true, rereads),
            _ => (false, None),
        };
        // An owner may set a new swap limit along with the memory limit, and must find the old one.
        if !matches!(self.phase, Phase::Starting) {
            cgroup.resume_swap()?;
        }
        write_and_read_back(cgroup, self.file, Value::Number(self.limit))?;
        if after_trial && self.file == File::MemoryHigh {
            throttle::keep(cgroup)?;
        } else if after_trial {
            undo_trial(cgroup)?;
        }
        Ok(Stage::Written { after_trial, rereads })
    }
}

/// Counting the waits takes a read for each thread, so it is done only while the workload has refaults.
fn sample_pressure(cgroup: &dyn Cgroup, trial: &Trial) -> Result<PressureSample, Error> {
    let counters = cgroup.memory_pressure()?;
    let thread_waits = trial.has_new_refaults(&counters).then(|| cgroup.thread_waits()).transpose()?;
    Ok(PressureSample { counters, thread_waits })
}
