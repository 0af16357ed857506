//! Carries out a plan: writes each file in order, reads it back, and checks every memory decrease.
//!
//! Everything here may block, so it runs on worker threads, one plan at a time for each pod.

mod shrink;
mod tiers;

use std::sync::atomic::{AtomicBool, Ordering};

use crate::cgroup::{self, Cgroup};
use crate::model::{
    File, FileValues, Hold, MemoryUsage, Obstacle, PerLevel, PodSpec, PodValues, Resource, Value,
};
use crate::node::{Plan, PlanEnd, PlanReport, Write};
use shrink::Verdict;

pub use tiers::Tiers;

/// The open cgroups of one pod. A later pod of the same name has others.
pub type PodCgroups = PerLevel<Box<dyn Cgroup>>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cgroup(#[from] cgroup::Error),
    #[error("{file} reads back as {found} after {written} was written to it; something else is changing it")]
    ReadBack { file: File, written: Value, found: Value },
}

pub fn observe(cgroups: &PodCgroups) -> Result<PodValues, cgroup::Error> {
    cgroups.try_map(|cgroup| {
        let mut values = FileValues::default();
        for file in File::ALL {
            values[file] = cgroup.read(file)?;
        }
        Ok(values)
    })
}

/// Runs `plan` until it is done, fails or is cancelled. A held memory decrease stops the rest of
/// the memory writes, and the CPU writes still go ahead.
pub fn run(plan: &Plan, spec: &PodSpec, cgroups: &PodCgroups, cancelled: &AtomicBool) -> PlanReport {
    let mut runner = Runner { spec, cgroups, cancelled, actual: plan.from.clone(), holds: Vec::new() };
    let end = match runner.run(plan) {
        Err(error) => PlanEnd::Blocked(Obstacle::Failed(error.to_string())),
        Ok(()) if runner.is_cancelled() => PlanEnd::Cancelled,
        Ok(()) if runner.holds.is_empty() => PlanEnd::Done,
        Ok(()) => PlanEnd::Blocked(Obstacle::Held(runner.holds)),
    };
    PlanReport { actual: runner.actual, end }
}

/// The decreases of `plan` that pinned memory would hold now. Changes nothing.
pub fn foresee(plan: &Plan, spec: &PodSpec, cgroups: &PodCgroups) -> Result<Vec<Hold>, Error> {
    let mut runner = Runner {
        spec,
        cgroups,
        cancelled: &AtomicBool::new(false),
        actual: plan.from.clone(),
        holds: Vec::new(),
    };
    runner.look_ahead(plan)?;
    Ok(runner.holds)
}

/// Sets the `memory.max` of the root. If that is not safe now, returns the usage in the way.
pub fn limit_root(root: &dyn Cgroup, limit: Value) -> Result<Option<MemoryUsage>, Error> {
    if let Verdict::Hold { usage, .. } = shrink::before_writing(root, File::MemoryMax, limit, || false)? {
        return Ok(Some(usage));
    }
    if root.read(File::MemoryMax)? != limit {
        write_and_read_back(root, File::MemoryMax, limit)?;
    }
    Ok(None)
}

struct Runner<'a> {
    spec: &'a PodSpec,
    cgroups: &'a PodCgroups,
    cancelled: &'a AtomicBool,
    actual: PodValues,
    holds: Vec<Hold>,
}

impl Runner<'_> {
    fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Acquire)
    }

    fn run(&mut self, plan: &Plan) -> Result<(), Error> {
        self.look_ahead(plan)?;
        for write in &plan.writes {
            // A stalled workload must not wait for a decrease that its own usage is holding.
            let lifts_throttle = (write.file, write.to) == (File::MemoryHigh, Value::Max);
            if self.holds.is_empty() || write.file.resource() == Resource::Cpu || lifts_throttle {
                self.write(write)?;
            }
        }
        if self.holds.is_empty() && !self.is_cancelled() {
            for &(container, score) in &plan.oom_scores {
                self.cgroups.containers[container].set_oom_score_adj(score)?;
            }
        }
        Ok(())
    }

    /// Finds the decreases that cannot fit, before any memory file is touched or any cache dropped.
    fn look_ahead(&mut self, plan: &Plan) -> Result<(), Error> {
        // Backwards, so that a cgroup is reported for its `memory.max` rather than its `memory.high`.
        let mut held_levels = Vec::new();
        for write in plan.writes.iter().rev().filter(|write| write.file.caps_memory() && write.lowers()) {
            let Some(limit) = write.to.number().filter(|_| !held_levels.contains(&write.level)) else {
                continue;
            };
            let verdict = shrink::could_fit(&*self.cgroups[write.level], limit)?;
            if self.is_held(write, verdict) {
                held_levels.push(write.level);
            }
        }
        // A pod whose container is over its limit is usually over too, which adds nothing.
        if self.holds.iter().any(|hold| hold.container.is_some()) {
            self.holds.retain(|hold| hold.container.is_some());
        }
        self.holds.reverse();
        Ok(())
    }

    fn write(&mut self, write: &Write) -> Result<(), Error> {
        let cgroup = &*self.cgroups[write.level];
        let verdict = shrink::before_writing(cgroup, write.file, write.to, || self.is_cancelled())?;
        if self.is_held(write, verdict) {
            return Ok(());
        }
        if !self.is_cancelled() {
            write_and_read_back(cgroup, write.file, write.to)?;
            self.actual[write.level][write.file] = write.to;
        }
        Ok(())
    }

    fn is_held(&mut self, write: &Write, verdict: Verdict) -> bool {
        let (Verdict::Hold { usage, frozen }, Value::Number(limit)) = (verdict, write.to) else {
            return false;
        };
        let container = self.spec.container_name(write.level).map(str::to_owned);
        self.holds.push(Hold { container, file: write.file.to_string(), limit, usage, frozen });
        true
    }
}

fn write_and_read_back(cgroup: &dyn Cgroup, file: File, value: Value) -> Result<(), Error> {
    cgroup.write(file, value)?;
    match cgroup.read(file)? {
        found if found == value => Ok(()),
        found => Err(Error::ReadBack { file, written: value, found }),
    }
}
