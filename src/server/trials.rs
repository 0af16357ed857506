//! Undoes the trials that a daemon has left unfinished. It needs neither store nor config, since a
//! fault in one of those may be why no daemon runs.

use std::error::Error;
use std::path::Path;

use crate::actuate;
use crate::cgroup::{self, Dir, Mount};

/// `resizelet undo-trials`: in each root of this user that no daemon is using.
pub fn command() -> Result<(), Box<dyn Error>> {
    let mut result = Ok(());
    for (root, _) in cgroup::roots_in(Mount::find()?.point()) {
        match cgroup::lock_if_unused(&root)? {
            Some(_lock) => result = result.and(undo_below(&root)),
            None => {
                tracing::info!(root = %root.path().display(), "its daemon is running, and keeps its trials")
            }
        }
    }
    result
}

/// In the roots of `state_dir` at or below `top`. The caller must hold that folder's lock.
pub fn undo_own(top: &Path, state_dir: &Path) -> Result<(), Box<dyn Error>> {
    cgroup::roots_in(top)
        .iter()
        .filter(|(_, owner)| owner == state_dir)
        .try_for_each(|(root, _)| undo_below(root))
}

/// One cgroup's failure does not keep the others waiting.
fn undo_below(root: &Dir) -> Result<(), Box<dyn Error>> {
    let mut failure = None;
    root.visit_subtree(&mut |dir| match actuate::undo_trial(dir) {
        Ok(true) => tracing::info!(cgroup = %dir.path().display(), "undid an unfinished trial"),
        Ok(false) => {}
        Err(error) => failure = Some(error),
    });
    failure.map_or(Ok(()), |error| Err(format!("cannot undo an unfinished trial: {error}").into()))
}
