//! The `memory.high` of a trial. The value that it replaces is kept in an extended attribute of the cgroup.
//! Any later process can therefore undo it, even with a full disk or no store, and a reboot leaves no trace.

use super::Error;
use crate::host::cgroup::{Cgroup, TrialMark};
use crate::model::{File, Value};

pub(super) fn begin_trial(cgroup: &dyn Cgroup, limit: u64) -> Result<(), Error> {
    let before = cgroup.read(File::MemoryHigh)?;
    if before > Value::Number(limit) {
        cgroup.set_trial_mark(Some(TrialMark { before, limit }))?;
        cgroup.throttle(limit)?;
    }
    Ok(())
}

/// Sets the trial's `memory.high` again, if the value from before the trial has come back.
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

/// Puts back the `memory.high` from before a trial, and says whether there was a trial. A value that
/// someone else has written since is left alone.
pub fn undo_trial(cgroup: &dyn Cgroup) -> Result<bool, Error> {
    let Some(TrialMark { before, limit }) = cgroup.trial_mark()? else { return Ok(false) };
    if cgroup.read(File::MemoryHigh)? == Value::Number(limit) && before > Value::Number(limit) {
        cgroup.write_memory_high(before)?;
    }
    cgroup.set_trial_mark(None)?;
    Ok(true)
}
