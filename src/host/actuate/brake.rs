//! Sets, checks and lifts brakes. A brake is marked on its cgroup before it is set, so any later process can lift it.

use super::{Error, PodCgroups, write_and_read_back};
use crate::host::cgroup::{self, Cgroup, optional};
use crate::model::{File, Value};
use crate::node::{BrakeAction, BrakeCheck, BrakeReport};
use crate::sizing::brake::{BrakeSample, PressureRequest};
use crate::sizing::trial::PressureSample;

/// Marks the cgroup, and sets the brake that it lacks. Returns its `memory.high` if there was such a brake.
pub(super) fn set(cgroup: &dyn Cgroup, lifted: Value, missing: Option<u64>) -> Result<Option<Value>, Error> {
    if cgroup.brake_mark()? != Some(lifted) {
        cgroup.set_brake_mark(Some(lifted))?;
    }
    let Some(missing) = missing.map(Value::Number) else { return Ok(None) };
    let found = cgroup.read(File::MemoryHigh)?;
    if found > missing {
        write_and_read_back(cgroup, File::MemoryHigh, missing)?;
    }
    Ok(Some(found.min(missing)))
}

/// Puts the brake at `at`, in a cgroup that has no `memory.high` without it.
#[cfg(feature = "kubernetes")]
pub fn move_brake(cgroup: &dyn Cgroup, at: u64) -> Result<(), Error> {
    match set(cgroup, Value::Max, Some(at))? {
        Some(found) if found < Value::Number(at) => {
            write_and_read_back(cgroup, File::MemoryHigh, Value::Number(at))
        }
        _ => Ok(()),
    }
}

/// Thaws the cgroup and lifts its brake, in the kernel alone, and says whether either was needed. The brake's mark
/// stays, because a daemon may be setting the brake again at this moment.
pub fn lift_brake(cgroup: &dyn Cgroup) -> Result<bool, cgroup::Error> {
    let was_frozen = cgroup.thaw();
    let Some(lifted) = cgroup.brake_mark()? else { return was_frozen };
    // A trial has the file for now, and ends by itself.
    let is_braked = cgroup.trial_mark()?.is_none() && cgroup.read(File::MemoryHigh)? < lifted;
    if is_braked {
        cgroup.write_memory_high(lifted)?;
    }
    Ok(was_frozen? || is_braked)
}

/// The work of `Task::CheckBrakes`, once the watches are set. A failure in one cgroup does not stop the others.
pub fn check_brakes(cgroups: &PodCgroups, checks: &[BrakeCheck]) -> BrakeReport {
    let mut report = BrakeReport::default();
    for level in cgroups.levels() {
        let (cgroup, check) = (&*cgroups[level], checks.iter().find(|check| check.level == level));
        let acted = match check.map(|check| check.action) {
            Some(BrakeAction::Freeze) => cgroup.freeze(),
            Some(BrakeAction::Lift) => lift_brake(cgroup).map(|lifted| report.has_lifted |= lifted),
            Some(BrakeAction::Read | BrakeAction::Watch) | None => cgroup.thaw().map(drop),
        };
        report.has_failed |= optional(acted).is_err();
        let Some(check) = check else { continue };
        // A cgroup that has been removed uses nothing.
        let sample = optional(sample_brake(cgroup, check.pressure)).ok().map(Option::unwrap_or_default);
        report.has_failed |= sample.is_none();
        report.samples.push((level, sample));
    }
    report
}

pub fn sample_brake(
    cgroup: &dyn Cgroup,
    request: Option<PressureRequest>,
) -> Result<BrakeSample, cgroup::Error> {
    let pressure = |request: PressureRequest| {
        let counters = cgroup.memory_pressure()?;
        let has_new_refaults = counters.refaults > request.known_refaults;
        Ok(PressureSample {
            counters,
            thread_waits: has_new_refaults.then(|| cgroup.thread_waits()).transpose()?,
        })
    };
    Ok(BrakeSample { pressure: request.map(pressure).transpose()?, usage: cgroup.memory_usage()? })
}
