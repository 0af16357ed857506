//! Runs `resizelet guard`, which lifts the brakes of a daemon that is away.
//!
//! It holds no lock, and that daemon or the next may be at work. So it leaves the marks of the brakes, and the trials
//! of cgroups that have no brake.

use std::error::Error;
use std::path::Path;

use crate::host::actuate;
use crate::host::cgroup::{self, Cgroup, Dir, Mount};
use crate::host::runtime::guard;
use crate::host::workload::lift_unit_brakes;

pub fn command(state_dir: &Path) -> Result<(), Box<dyn Error>> {
    let mount = Mount::find()?;
    Ok(guard::run(|| lift_all(mount.point(), state_dir))?)
}

/// The cgroups come first, since systemd may not answer.
fn lift_all(top: &Path, state_dir: &Path) {
    for (root, _) in cgroup::roots_in(top).iter().filter(|(_, owner)| owner == state_dir) {
        root.visit_subtree(&mut lift);
    }
    for (dir, _) in cgroup::adopted_in(top).iter().filter(|(_, owner)| owner == state_dir) {
        lift(dir);
    }
    if let Err(why) = lift_unit_brakes(|owner| owner == state_dir, false) {
        tracing::error!("cannot lift a brake: {why}");
    }
}

fn lift(dir: &Dir) {
    let undone = match dir.brake_mark() {
        Ok(Some(_)) => actuate::undo_trial(dir),
        _ => Ok(false),
    };
    match undone.and(actuate::lift_brake(dir).map_err(actuate::Error::from)) {
        Ok(true) => {
            tracing::warn!(cgroup = %dir.path().display(), "the daemon is away, so a brake is lifted")
        }
        Ok(false) => {}
        Err(error) => tracing::error!("cannot lift a brake: {error}"),
    }
}
