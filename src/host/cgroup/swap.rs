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

pub fn suspend(dir: &Dir) -> Result<(), Error> {
    let Some(before) = swap_limit(dir)? else { return Ok(()) };
    let has_no_swap = nix::sys::sysinfo::sysinfo().is_ok_and(|machine| machine.swap_total() == 0);
    if has_no_swap || may_swap_for_another_limit(dir)? {
        return Ok(());
    }
    trial_marks::write(dir, ATTRIBUTE, before.to_string().as_bytes())?;
    dir.write_text(FILE, &NO_SWAP.to_string())
}

/// Returns `None` if the cgroup may not swap.
fn swap_limit(dir: &Dir) -> Result<Option<Value>, Error> {
    Ok(optional(dir.read_with(FILE, parse::value))?.filter(|&limit| limit != NO_SWAP))
}

/// The usage has been checked only against the limit that is being lowered. Under a limit below or above that one,
/// a workload may live only because it can swap.
fn may_swap_for_another_limit(dir: &Dir) -> Result<bool, Error> {
    let has_limit = |other: &Dir| {
        ["memory.max", "memory.high"]
            .into_iter()
            .any(|file| other.read_with(file, parse::value).is_ok_and(|limit| limit != Value::Max))
    };
    let mut is_limited_below = false;
    for child in dir.children()? {
        child.visit_subtree(&mut |below| {
            is_limited_below |= has_limit(below) && !matches!(swap_limit(below), Ok(None));
        });
    }
    let is_in_swap = optional(dir.read_with("memory.swap.current", parse::number))? > Some(0);
    Ok(is_limited_below || (is_in_swap && dir.ancestors().any(|above| has_limit(&above))))
}

/// A limit that someone else has written meanwhile is left alone.
pub fn resume(dir: &Dir) -> Result<(), Error> {
    let Some(before) = trial_marks::read(dir, ATTRIBUTE)? else { return Ok(()) };
    let before =
        parse::value(&String::from_utf8_lossy(&before)).map_err(|why| dir.malformed(ATTRIBUTE, why))?;
    if optional(dir.read_with(FILE, parse::value))? == Some(NO_SWAP) {
        dir.write_text(FILE, &before.to_string())?;
    }
    trial_marks::remove(dir, ATTRIBUTE)
}
