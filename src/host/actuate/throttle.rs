//! The `memory.high` of a trial. The value that it replaces is kept in an extended attribute of that file.
//! Any later process can therefore undo it, even with a full disk or no store, and a reboot leaves no trace.

use super::Error;
use crate::host::cgroup::{Cgroup, TrialMark};
use crate::model::{File, Value};

pub(super) fn begin_trial(cgroup: &dyn Cgroup, limit: u64) -> Result<(), Error> {
    let before = cgroup.read(File::MemoryHigh)?;
    if before > Value::Number(limit) {
        cgroup.set_trial_mark(Some(TrialMark { before, limit }))?;
        cgroup.throttle(limit)?;
    } else if let (Value::Number(limit), Some(_)) = (before, cgroup.brake_mark()?) {
        // The trial relies on the brake, which is not lifted while this mark stands.
        cgroup.set_trial_mark(Some(TrialMark { before, limit }))?;
    }
    Ok(())
}

/// Sets the trial's value again, if the one from before the trial has come back.
pub(super) fn renew(cgroup: &dyn Cgroup) -> Result<(), Error> {
    if let Some(TrialMark { before, limit }) = cgroup.trial_mark()?
        && cgroup.read(File::MemoryHigh)? == before
    {
        cgroup.throttle(limit)?;
    }
    Ok(())
}

/// Makes the trial's `memory.high` permanent.
pub(super) fn keep(cgroup: &dyn Cgroup) -> Result<(), Error> {
    Ok(cgroup.set_trial_mark(None)?)
}

/// Has the kernel reclaim down to `target` without `memory.reclaim`, and returns the usage that is left. The
/// workload is throttled for as long as that takes.
pub(super) fn reclaim_to(cgroup: &dyn Cgroup, target: u64) -> Result<u64, Error> {
    let before = cgroup.read(File::MemoryHigh)?;
    let lowers = before > Value::Number(target);
    if lowers {
        cgroup.set_trial_mark(Some(TrialMark { before, limit: target }))?;
    }
    // Even a write of the same value makes the kernel reclaim.
    cgroup.write_memory_high(before.min(Value::Number(target)))?;
    let left = cgroup.memory_usage()?.total;
    if lowers {
        restore_memory_high(cgroup)?;
    }
    Ok(left)
}

/// Puts back the `memory.high` and the swap limit from before a decrease, and says whether `memory.high` was
/// lowered. A value that someone else has written since is left alone.
pub fn undo_trial(cgroup: &dyn Cgroup) -> Result<bool, Error> {
    let restored = restore_memory_high(cgroup);
    cgroup.resume_swap()?;
    restored
}

fn restore_memory_high(cgroup: &dyn Cgroup) -> Result<bool, Error> {
    let Some(TrialMark { before, limit }) = cgroup.trial_mark()? else { return Ok(false) };
    if cgroup.read(File::MemoryHigh)? == Value::Number(limit) && before > Value::Number(limit) {
        cgroup.write_memory_high(before)?;
    }
    cgroup.set_trial_mark(None)?;
    Ok(true)
}
