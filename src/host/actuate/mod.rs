//! Carries out a plan: writes each file in order, reads it back, and checks every memory decrease.
//!
//! The work is split into steps, each of which is given the current time. A step may block in the kernel, so
//! plans run outside the event loop, one at a time for each pod.

mod brake;
mod execution;
mod lowering;
mod reclaim;
mod throttle;
mod tiers;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crate::host::cgroup::{self, Cgroup};
use crate::model::{File, FileValues, PerLevel, PodValues, Value};
use crate::node::{PlanProgress, PlanReport, Write};

pub use brake::{check_brakes, lift_brake};
pub use execution::{Execution, Step, predict_holds};
pub use reclaim::free_some_cache;
pub use throttle::undo_trial;
pub use tiers::Tiers;
#[cfg(feature = "kubernetes")]
pub use {
    brake::{move_brake, sample_brake},
    lowering::{Lowering, Obstruction, Stage, WorkloadState},
};

/// The open cgroups of one pod. A later pod with the same name gets different cgroups.
pub type PodCgroups = PerLevel<Box<dyn Cgroup>>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cgroup(#[from] cgroup::Error),
    #[error("{file} reads back as {found} after {written} was written to it; something else is changing it")]
    ReadBack { file: File, written: Value, found: Value },
}

#[cfg(feature = "kubernetes")]
impl Error {
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Cgroup(error) if error.is_absent())
    }
}

/// Reads a pod's cgroup files. The caller must have no plan under way for the pod. Any trial found here was
/// therefore interrupted, and is undone first.
pub fn observe(cgroups: &PodCgroups) -> Result<PodValues, Error> {
    cgroups.try_map(|cgroup| {
        undo_trial(&**cgroup)?;
        Ok(read_values(&**cgroup)?)
    })
}

pub fn read_values(cgroup: &dyn Cgroup) -> Result<FileValues, cgroup::Error> {
    let mut values = FileValues::default();
    for file in File::ALL {
        values[file] = cgroup.read(file)?;
    }
    Ok(values)
}

/// Runs `execution` to its end on this thread, using the real clock.
pub fn run(
    mut execution: Execution,
    cancelled: &AtomicBool,
    on_progress: impl Fn(PlanProgress),
) -> PlanReport {
    loop {
        match execution.step(Instant::now(), cancelled.load(Ordering::Acquire)) {
            Step::Pause(pause) => std::thread::sleep(pause),
            Step::Progress(progress) => on_progress(progress),
            Step::Finished(report) => return report,
        }
    }
}

/// Makes the writes of a pod that is ending and gets no more plans, and so no trials.
pub fn write_without_lowering_memory(cgroups: &PodCgroups, writes: &[Write]) -> Result<(), Error> {
    let found = observe(cgroups)?;
    for &Write { level, file, to, .. } in writes {
        let from = found[level][file];
        if from < to || (from > to && !file.caps_memory()) {
            write_and_read_back(&*cgroups[level], file, to)?;
        }
    }
    Ok(())
}

/// Undoes all that holds a workload only while a daemon watches it, and says whether there was anything. No daemon
/// may be managing the cgroup.
pub fn undo_trial_and_brake(cgroup: &dyn Cgroup) -> Result<bool, Error> {
    let had_trial = undo_trial(cgroup);
    let had_brake = lift_brake(cgroup)?;
    if had_trial.is_ok() {
        cgroup.set_brake_mark(None)?;
    }
    Ok(had_trial? || had_brake)
}

fn write_and_read_back(cgroup: &dyn Cgroup, file: File, value: Value) -> Result<(), Error> {
    cgroup.write(file, value)?;
    match cgroup.read(file)? {
        found if found == value => Ok(()),
        found => Err(Error::ReadBack { file, written: value, found }),
    }
}
