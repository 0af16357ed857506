//! The extended attributes by which a brake is lifted, and a freeze undone, without the store.

use super::{Dir, Error, optional, parse, trial_marks};
use crate::model::Value;

/// Holds the value of `memory.high` without the brake.
const BRAKE: &str = "user.resizelet.brake";
const FROZEN: &str = "user.resizelet.frozen";
const FREEZE_FILE: &str = "cgroup.freeze";

pub fn mark(dir: &Dir) -> Result<Option<Value>, Error> {
    let parse = |text: Vec<u8>| {
        parse::value(&String::from_utf8_lossy(&text)).map_err(|why| dir.malformed(BRAKE, why))
    };
    trial_marks::read(dir, BRAKE)?.map(parse).transpose()
}

pub fn set_mark(dir: &Dir, lifted: Option<Value>) -> Result<(), Error> {
    match lifted {
        Some(lifted) => trial_marks::write(dir, BRAKE, lifted.to_string().as_bytes()),
        None => trial_marks::remove(dir, BRAKE),
    }
}

pub fn freeze(dir: &Dir) -> Result<(), Error> {
    if dir.read_with(FREEZE_FILE, parse::number)? == 0 {
        trial_marks::write(dir, FROZEN, b"1")?;
        dir.write_text(FREEZE_FILE, "1")?;
    }
    Ok(())
}

pub fn thaw(dir: &Dir) -> Result<bool, Error> {
    if trial_marks::read(dir, FROZEN)?.is_none() {
        return Ok(false);
    }
    optional(dir.write_text(FREEZE_FILE, "0"))?;
    trial_marks::remove(dir, FROZEN).map(|()| true)
}
