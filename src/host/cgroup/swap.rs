//! Keeps a cgroup from swapping while its memory is reclaimed. Reclaim under `memory.high` swaps as readily as it
//! drops cache, and so does `memory.reclaim` before Linux 6.11.
//!
//! The earlier `memory.swap.max` is kept in an extended attribute, so any later process can put it back.

use super::{Dir, Error, optional, parse, trial_marks};
use crate::model::Value;

const FILE: &str = "memory.swap.max";
const ATTRIBUTE: &str = "user.resizelet.swap-max";
/// Pages that are in swap already stay there under this limit.
const NO_SWAP: Value = Value::Number(0);

pub fn suspend(dir: &Dir) -> Result<bool, Error> {
    let Some(before) = optional(dir.read_with(FILE, parse::value))?.filter(|&limit| limit != NO_SWAP) else {
        return Ok(false);
    };
    if nix::sys::sysinfo::sysinfo().is_ok_and(|machine| machine.swap_total() == 0) {
        return Ok(false);
    }
    trial_marks::write(dir, ATTRIBUTE, before.to_string().as_bytes())?;
    dir.write_text(FILE, &NO_SWAP.to_string())?;
    Ok(true)
}

/// A limit that someone else has written meanwhile is left alone.
pub fn resume(dir: &Dir) -> Result<(), Error> {
    let Some(before) = trial_marks::read(dir, ATTRIBUTE)? else { return Ok(()) };
    let before = parse::value(&String::from_utf8_lossy(&before))
        .map_err(|why| Error::Malformed { path: dir.path().join(ATTRIBUTE), why })?;
    if optional(dir.read_with(FILE, parse::value))? == Some(NO_SWAP) {
        dir.write_text(FILE, &before.to_string())?;
    }
    trial_marks::remove(dir, ATTRIBUTE)
}
