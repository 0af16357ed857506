//! Undoes the trials that a daemon has left unfinished. It needs no store.

use std::error::Error;
use std::path::Path;

use super::config::Config;
use crate::actuate;
use crate::cgroup::{self, Mount};
use crate::runtime::StateDir;

/// `resizelet undo-trials`.
pub fn command(config: &Config) -> Result<(), Box<dyn Error>> {
    let mount = Mount::find()?;
    if !config.state_dir.exists() {
        return Err(format!(
            "there is no state folder {}; name it with --state-dir",
            config.state_dir.display()
        )
        .into());
    }
    let state_dir = StateDir::open(&config.state_dir)?;
    let _lock = state_dir.lock_as_daemon()?;
    undo_all(config.cgroup_root.as_deref().unwrap_or(mount.point()), &state_dir)
}

/// Looks in every root of `state_dir` at or below `top`. The caller must hold the daemon's lock. One
/// cgroup's failure does not keep the others waiting.
pub fn undo_all(top: &Path, state_dir: &StateDir) -> Result<(), Box<dyn Error>> {
    let mut failure = None;
    cgroup::visit_owned(top, state_dir.path(), &mut |dir| match actuate::undo_trial(dir) {
        Ok(true) => tracing::info!(cgroup = %dir.path().display(), "undid an unfinished trial"),
        Ok(false) => {}
        Err(error) => failure = Some(error),
    });
    failure.map_or(Ok(()), |error| Err(format!("cannot undo an unfinished trial: {error}").into()))
}
