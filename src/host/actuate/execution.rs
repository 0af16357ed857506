//! Carries out the writes of one plan, a step at a time.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::lowering::{Lowering, Obstruction, Snapshot, Stage, WorkloadState};
use super::{Error, PodCgroups, brake, undo_trial, write_and_read_back};
use crate::host::cgroup;
use crate::model::{File, Hold, Level, Obstacle, PodSpec, PodValues, Resource, Value};
use crate::node::{Plan, PlanEnd, PlanProgress, PlanReport, Rereads, Write};

/// An undo that fails is tried again this often, for this long. Then the plan fails, and each later reading of
/// the pod's files tries once more.
const UNDO_INTERVAL: Duration = Duration::from_millis(50);
const UNDO_TIME: Duration = Duration::from_secs(3);

pub enum Step {
    /// Take the next step after this long.
    Pause(Duration),
    /// A slow memory decrease has made progress. Take the next step at once.
    Progress(PlanProgress),
    Finished(PlanReport),
}

/// A held memory decrease stops the rest of the memory writes. Early growth and the CPU writes still go ahead.
pub struct Execution {
    plan: Plan,
    spec: Arc<PodSpec>,
    cgroups: Arc<PodCgroups>,
    actual: PodValues,
    /// How many of the plan's brakes have been set.
    brakes_set: usize,
    /// The writes to come. `None` before the first step.
    writes: Option<VecDeque<Write>>,
    lowering: Option<(Write, Lowering)>,
    /// The node has been told that `lowering` takes time.
    progress_reported: bool,
    /// The limits that have passed a trial. The same cgroup needs none for a higher one.
    passed: Vec<Write>,
    rereads: Vec<Rereads>,
    /// How the plan will end, unless it fails or is cancelled.
    end: PlanEnd,
    amendments: Option<mpsc::Receiver<Plan>>,
    /// The node has yet to be told that an amendment was taken.
    was_amended: bool,
    /// The plan has ended as `end` says, and tries until then to undo its trial.
    undo_until: Option<Instant>,
}

impl Execution {
    pub fn new(plan: Plan, spec: Arc<PodSpec>, cgroups: Arc<PodCgroups>) -> Self {
        let actual = plan.from.clone();
        Self {
            plan,
            spec,
            cgroups,
            actual,
            brakes_set: 0,
            writes: None,
            lowering: None,
            progress_reported: false,
            passed: Vec::new(),
            rereads: Vec::new(),
            end: PlanEnd::Done,
            amendments: None,
            was_amended: false,
            undo_until: None,
        }
    }

    /// Before each step, the plan takes an amendment from here if there is one.
    pub fn amended_by(self, amendments: Option<mpsc::Receiver<Plan>>) -> Self {
        Self { amendments, ..self }
    }

    /// Does the next piece of work. However the plan ends, no trial is left in force; if undoing
    /// one fails, so does the plan.
    pub fn step(&mut self, now: Instant, cancelled: bool) -> Step {
        if self.undo_until.is_none() {
            if cancelled || !self.take_amendment() {
                self.end = PlanEnd::Cancelled;
            } else {
                match self.advance(now) {
                    Ok(Some(step)) => return step,
                    Ok(None) => {}
                    Err(error) => self.end = failed(&error),
                }
            }
        }
        self.finish(now)
    }

    fn finish(&mut self, now: Instant) -> Step {
        if let Some((write, _)) = &self.lowering
            && let Err(error) = undo_trial(&*self.cgroups[write.level])
        {
            let is_gone = matches!(&error, Error::Cgroup(error) if error.is_absent());
            if !is_gone && now < *self.undo_until.get_or_insert(now + UNDO_TIME) {
                return Step::Pause(UNDO_INTERVAL);
            }
            self.end = failed(&error);
        }
        let end = std::mem::replace(&mut self.end, PlanEnd::Done);
        Step::Finished(PlanReport {
            actual: self.actual.clone(),
            end,
            rereads: std::mem::take(&mut self.rereads),
        })
    }

    /// Goes on with the writes of an amendment, if one has come. Returns `false` if it is too late for that.
    fn take_amendment(&mut self) -> bool {
        let Some(plan) = self.amendments.as_ref().and_then(|inbox| inbox.try_recv().ok()) else {
            return true;
        };
        let Some((under_way, lowering)) = &mut self.lowering else { return false };
        if plan.from != self.actual || !plan.writes.contains(under_way) {
            return false;
        }
        lowering.guard_against_rewrites();
        self.writes = Some(plan.writes.iter().copied().filter(|write| write != under_way).collect());
        self.plan = plan;
        self.brakes_set = 0;
        self.was_amended = true;
        self.progress_reported = false;
        true
    }

    /// Returns `None` once there is nothing left to do.
    fn advance(&mut self, now: Instant) -> Result<Option<Step>, Error> {
        if let Some(&planned) = self.plan.brakes.get(self.brakes_set) {
            self.brakes_set += 1;
            if let Some(high) = brake::set(&*self.cgroups[planned.level], planned.lifted, planned.missing)? {
                self.actual[planned.level][File::MemoryHigh] = high;
            }
            return Ok(Some(Step::Pause(Duration::ZERO)));
        }
        if !self.plan.growth.is_empty() {
            let write = self.plan.growth.remove(0);
            return self.grow(write).map(Some);
        }
        self.set_due_oom_scores()?;
        let Some(writes) = &mut self.writes else {
            self.writes = Some(self.plan.writes.iter().copied().collect());
            self.check_usage_first()?;
            return Ok(Some(Step::Pause(Duration::ZERO)));
        };
        // CPU writes do not wait for a slow memory decrease.
        let may_run_now = |write: &Write| self.lowering.is_none() || write.file.resource() == Resource::Cpu;
        match writes.iter().position(may_run_now).and_then(|index| writes.remove(index)) {
            Some(write) => self.begin(write, now).map(Some),
            None if self.lowering.is_some() && !self.progress_reported => {
                self.progress_reported = true;
                Ok(Some(self.progress()))
            }
            None if self.lowering.is_some() => self.lower(now).map(Some),
            None => Ok(None),
        }
    }

    fn grow(&mut self, write: Write) -> Result<Step, Error> {
        let cgroup = &*self.cgroups[write.level];
        // If someone else has raised the limit further, the next plan lowers it, with the usual checks.
        let found = cgroup.read(write.file)?;
        if found < write.to {
            write_and_read_back(cgroup, write.file, write.to)?;
        }
        self.actual[write.level][write.file] = found.max(write.to);
        Ok(Step::Pause(Duration::ZERO))
    }

    fn check_usage_first(&mut self) -> Result<(), Error> {
        let holds = predict_holds(&self.plan, &self.spec, &self.cgroups)?;
        if !holds.is_empty() {
            self.hold_memory(PlanEnd::Blocked(Obstacle::Held(holds)));
        } else if self.plan.trial.blocked && self.plan.writes.iter().any(Write::lowers_memory_cap) {
            self.hold_memory(PlanEnd::CoolingDown);
        }
        Ok(())
    }

    fn hold_memory(&mut self, end: PlanEnd) {
        self.end = end;
        // A stalled workload must not wait for a decrease that its own usage is holding.
        let goes_ahead = |write: &Write| {
            write.file.resource() == Resource::Cpu || (write.file, write.to) == (File::MemoryHigh, Value::Max)
        };
        if let Some(writes) = &mut self.writes {
            writes.retain(goes_ahead);
            writes.extend(self.plan.while_held.drain(..));
        }
    }

    fn begin(&mut self, write: Write, now: Instant) -> Result<Step, Error> {
        if let Some((_, lowering)) = &mut self.lowering {
            lowering.guard_against_rewrites();
        }
        let cgroup = &*self.cgroups[write.level];
        // Someone else may have raised the limit, which turns a planned increase into a
        // decrease. So the file decides whether to check, not the plan.
        match write.to {
            Value::Number(limit) if write.file.caps_memory() && write.to < cgroup.read(write.file)? => {
                let window = if self.is_implied_by_other_limits(write)? {
                    Duration::ZERO
                } else {
                    self.plan.trial.window
                };
                let workload = WorkloadState {
                    older_than_window: self.plan.trial.older_than_window.contains(&write.level),
                    running: self.plan.trial.running.contains(&write.level),
                };
                self.lowering = Some((write, Lowering::new(write.file, limit, window, workload)));
                self.lower(now)
            }
            _ => {
                write_and_read_back(cgroup, write.file, write.to)?;
                self.note_written(write)?;
                Ok(Step::Pause(Duration::ZERO))
            }
        }
    }

    fn note_written(&mut self, write: Write) -> Result<(), Error> {
        self.actual[write.level][write.file] = write.to;
        if write.file == File::MemoryHigh && !self.plan.has_brake(write.level) {
            self.cgroups[write.level].set_brake_mark(None)?;
        }
        Ok(())
    }

    /// Whether other limits, which have had their trials, keep the cgroup under this one.
    fn is_implied_by_other_limits(&self, write: Write) -> Result<bool, Error> {
        if self.passed.iter().any(|earlier| earlier.level == write.level && earlier.to <= write.to) {
            return Ok(true);
        }
        if write.level != Level::Pod || self.cgroups.containers.is_empty() {
            return Ok(false);
        }
        let mut sum = 0_u64;
        for (index, container) in self.cgroups.containers.iter().enumerate() {
            // What a container has left in tmpfs stays charged to the pod.
            let most = if self.plan.trial.ended.contains(&index) {
                Some(container.memory_usage()?.shared)
            } else {
                container.read(File::MemoryMax)?.number()
            };
            sum = sum.saturating_add(most.unwrap_or(u64::MAX));
        }
        Ok(Value::Number(sum) <= write.to)
    }

    fn lower(&mut self, now: Instant) -> Result<Step, Error> {
        let Some((write, lowering)) = &mut self.lowering else { return Ok(Step::Pause(Duration::ZERO)) };
        let (write, limit) = (*write, lowering.limit());
        match lowering.step(&*self.cgroups[write.level], now)? {
            Stage::Pause(pause) => return Ok(Step::Pause(pause)),
            Stage::TrialBegan => return Ok(self.progress()),
            Stage::Written { after_trial, rereads } => {
                let level = write.level;
                self.rereads.extend(rereads.map(|bytes_per_second| Rereads {
                    level,
                    limit,
                    bytes_per_second,
                }));
                self.note_written(write)?;
                if after_trial {
                    self.passed.push(write);
                }
            }
            Stage::Held(obstruction) => {
                let holds = vec![hold(&self.plan, &self.spec, &write, limit, obstruction)];
                self.hold_memory(PlanEnd::Blocked(Obstacle::Held(holds)));
            }
        }
        self.lowering = None;
        Ok(if std::mem::take(&mut self.progress_reported) {
            self.progress()
        } else {
            Step::Pause(Duration::ZERO)
        })
    }

    fn progress(&mut self) -> Step {
        let on_trial = self.lowering.as_ref().filter(|(_, lowering)| lowering.is_on_trial());
        Step::Progress(PlanProgress {
            actual: self.actual.clone(),
            is_lowering: self.lowering.is_some(),
            trial: on_trial.map(|(write, lowering)| (write.level, lowering.limit())),
            was_amended: std::mem::take(&mut self.was_amended),
        })
    }

    /// A container gets its score once its memory is written. A later plan would find nothing to change in it.
    fn set_due_oom_scores(&mut self) -> Result<(), Error> {
        if self.end != PlanEnd::Done {
            return Ok(());
        }
        for (container, score) in std::mem::take(&mut self.plan.oom_scores) {
            if self.has_memory_writes_for(Level::Container(container)) {
                self.plan.oom_scores.push((container, score));
            } else {
                self.cgroups.containers[container].set_oom_score_adj(score)?;
            }
        }
        Ok(())
    }

    fn has_memory_writes_for(&self, level: Level) -> bool {
        let matches = |write: &Write| write.level == level && write.file.resource() == Resource::Memory;
        match &self.writes {
            Some(left) => left.iter().chain(self.lowering.as_ref().map(|(write, _)| write)).any(matches),
            None => self.plan.writes.iter().any(matches),
        }
    }
}

fn failed(error: &Error) -> PlanEnd {
    match error {
        Error::Cgroup(cause) if cause.is_absent() || matches!(cause, cgroup::Error::HasStarted(_)) => {
            PlanEnd::Outdated(cause.to_string())
        }
        _ => PlanEnd::Blocked(Obstacle::Failed(error.to_string())),
    }
}

/// The decreases of `plan` that pinned memory would hold now. It changes nothing, and drops no cache.
pub fn predict_holds(plan: &Plan, spec: &PodSpec, cgroups: &PodCgroups) -> Result<Vec<Hold>, Error> {
    let mut holds = Vec::new();
    let mut held_levels = Vec::new();
    // The writes are read backwards, so that a cgroup is reported for its `memory.max` rather than its
    // `memory.high`.
    for write in plan.writes.iter().rev().filter(|write| write.lowers_memory_cap()) {
        let Some(limit) = write.to.number().filter(|_| !held_levels.contains(&write.level)) else { continue };
        if let Some(obstruction) = Snapshot::read(&*cgroups[write.level])?.obstruction(limit) {
            holds.push(hold(plan, spec, write, limit, obstruction));
            held_levels.push(write.level);
        }
    }
    // A pod whose container is over its limit is usually over too, which adds nothing.
    if holds.iter().any(|hold| hold.container.is_some()) {
        holds.retain(|hold| hold.container.is_some());
    }
    holds.reverse();
    Ok(holds)
}

fn hold(
    plan: &Plan,
    spec: &PodSpec,
    write: &Write,
    limit: u64,
    Obstruction { usage, frozen, trial }: Obstruction,
) -> Hold {
    let container = spec.container_name(write.level).map(str::to_owned);
    Hold {
        container,
        file: write.file.to_string(),
        limit,
        usage,
        frozen,
        trial,
        has_brake: plan.has_brake(write.level),
    }
}
