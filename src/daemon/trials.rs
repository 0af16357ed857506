//! Undoes the memory trials and the brakes that a daemon has left. This uses neither the store nor the config,
//! because a fault in one of them may be the reason why no daemon is running.

use std::error::Error;
use std::path::Path;

use crate::host::actuate;
use crate::host::cgroup::{self, Dir, Mount};
use crate::host::workload::lift_unit_brakes;

/// Runs `resizelet undo-trials` for each daemon of this user that is not running. A failure in one cgroup
/// does not stop the others, and the first error is returned.
pub fn command() -> Result<(), Box<dyn Error>> {
    let mount = Mount::find()?;
    // The locks keep a daemon from starting until this command has finished.
    let mut locks = Vec::new();
    let mut running = Vec::new();
    let mut result = Ok(());
    for (root, state_dir) in cgroup::roots_in(mount.point()) {
        if let Some(lock) = cgroup::lock_if_unused(&root)? {
            locks.push(lock);
            result = result.and(undo_below(&root));
        } else {
            tracing::info!(root = %root.path().display(), "its daemon is running, and keeps its trials");
            running.push(state_dir);
        }
    }
    result.and(undo_adopted(mount.point(), |state_dir| !running.iter().any(|other| other == state_dir)))
}

/// Undoes the trials and brakes of the workloads that a daemon has adopted, if its state folder `is_away`.
pub fn undo_adopted(top: &Path, is_away: impl Fn(&Path) -> bool) -> Result<(), Box<dyn Error>> {
    let mut result = Ok(());
    for (dir, _) in cgroup::adopted_in(top).iter().filter(|(_, state_dir)| is_away(state_dir)) {
        result = result.and(undo_in(dir));
    }
    result.and(lift_unit_brakes(is_away, true).map_err(Box::from))
}

/// Undoes the trials and brakes in the cgroup roots at or below `top` that belong to `state_dir`. The caller must hold
/// that folder's lock.
pub fn undo_own(top: &Path, state_dir: &Path) -> Result<(), Box<dyn Error>> {
    for (root, owner) in cgroup::roots_in(top) {
        if owner == state_dir {
            undo_below(&root)?;
        }
    }
    Ok(())
}

/// Visits every cgroup even if one fails, and returns the first error.
fn undo_below(root: &Dir) -> Result<(), Box<dyn Error>> {
    let mut results = Vec::new();
    root.visit_subtree(&mut |dir| results.push(undo_in(dir)));
    results.into_iter().collect()
}

fn undo_in(dir: &Dir) -> Result<(), Box<dyn Error>> {
    let failed = |error| format!("cannot undo an unfinished trial or a brake: {error}");
    if actuate::undo_trial_and_brake(dir).map_err(failed)? {
        tracing::info!(cgroup = %dir.path().display(), "undid an unfinished trial or a brake");
    }
    Ok(())
}
