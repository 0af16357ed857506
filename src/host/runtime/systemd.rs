//! The units that resizelet asks systemd for: one that holds the workloads, the keeper, and Podman's service.
//!
//! This happens seldom, so it goes through `systemctl` and `systemd-run`. They wait for
//! the job, and work on a host without D-Bus.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use nix::unistd::geteuid;

use crate::host::paths;

pub const WORKLOADS_UNIT: &str = "resizelet-workloads.service";
pub const KEEPER_UNIT: &str = "resizelet-keeper.service";
const PODMAN_UNIT_PREFIX: &str = "resizelet-podman-";

/// The settings that keep both units running. A transient unit is started with them, and one that was started
/// without them gets them as a drop-in.
const KEEP_RUNNING: &str = include_str!("../../../systemd/keep-running.conf");
const DROP_IN_NAME: &str = "keep-running.conf";

#[derive(Debug, thiserror::Error)]
#[error(
    "{program} failed: {why}. Run resizelet as root or from a login session, or name a cgroup that \
     is delegated to you with --cgroup-root"
)]
pub struct Error {
    program: &'static str,
    why: String,
}

pub fn is_running() -> bool {
    sd_notify::booted().unwrap_or(false)
}

/// Starts the workloads' unit, as a transient one if it is not installed, and returns its cgroup.
pub fn ensure_workloads_unit() -> Result<PathBuf, Error> {
    let mut unit = show(WORKLOADS_UNIT)?;
    // With no cgroup it has no process, even if it still counts as active.
    if unit.active && unit.cgroup.is_none() {
        stop_workloads_unit()?;
        unit = show(WORKLOADS_UNIT)?;
    }
    if !unit.active {
        if unit.loaded {
            run("systemctl", ["start", WORKLOADS_UNIT])?;
        } else {
            let properties = [
                "Description=Workloads of resizelet",
                "Delegate=cpu memory",
                // systemd ends a unit's processes when its main one dies, unless these say not to.
                "RemainAfterExit=yes",
                "SuccessExitStatus=SIGKILL",
            ];
            start_transient(WORKLOADS_UNIT, &properties, &["sleep", "infinity"])?;
        }
        unit = show(WORKLOADS_UNIT)?;
    }
    unit.cgroup.ok_or_else(|| Error { program: "systemctl", why: format!("{WORKLOADS_UNIT} has no cgroup") })
}

/// Whether systemd says that the workloads' unit is stopped, or is being stopped.
pub fn is_workloads_unit_stopped() -> bool {
    show(WORKLOADS_UNIT).is_ok_and(|unit| !unit.active)
}

pub fn is_in_workloads_unit(cgroup: &Path) -> bool {
    cgroup.parent().is_some_and(|parent| parent.ends_with(WORKLOADS_UNIT))
}

/// The unit refuses `systemctl stop`, so this starts one that conflicts with it, as a shutdown does. The
/// keeper ends by itself once it has no workload.
pub fn stop_workloads_unit() -> Result<(), Error> {
    let conflicts = format!("--property=Conflicts={WORKLOADS_UNIT}");
    // With this, the start waits until the stop is complete.
    let after = format!("--property=After={WORKLOADS_UNIT}");
    run("systemd-run", ["--quiet", "--collect", "--service-type=oneshot", &conflicts, &after, "true"])
        .map(drop)
}

/// Gives the settings that keep it running to each unit that lacks them, because an earlier version started it.
pub fn protect_running_units() -> Result<(), Box<dyn std::error::Error>> {
    let mut needs_reload = false;
    for name in [WORKLOADS_UNIT, KEEPER_UNIT] {
        let unit = show(name)?;
        if unit.active && !unit.refuses_stop {
            let folder = drop_in_folder(name);
            fs::create_dir_all(&folder)
                .and_then(|()| fs::write(folder.join(DROP_IN_NAME), KEEP_RUNNING))
                .map_err(|cause| format!("cannot write to {}: {cause}", folder.display()))?;
            needs_reload = true;
        }
    }
    if needs_reload {
        run("systemctl", ["daemon-reload"])?;
    }
    Ok(())
}

/// Removes the files that [`protect_running_units`] has written.
pub fn remove_drop_ins() -> io::Result<()> {
    for folder in [WORKLOADS_UNIT, KEEPER_UNIT].map(drop_in_folder) {
        match fs::remove_file(folder.join(DROP_IN_NAME)) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
            // The folder stays if it holds someone else's drop-ins.
            _ => drop(fs::remove_dir(folder)),
        }
    }
    Ok(())
}

fn drop_in_folder(unit: &str) -> PathBuf {
    paths::runtime_units().join(format!("{unit}.d"))
}

pub(super) fn is_keeper_unit_loaded() -> bool {
    show(KEEPER_UNIT).is_ok_and(|unit| unit.loaded)
}

/// systemd starts the keeper, so neither it nor the workloads inherit the settings of the daemon's unit.
pub(super) fn start_keeper(program: &Path, state_dir: &Path) -> Result<(), Error> {
    let properties = [
        "Description=Parent of resizelet's workloads",
        // At shutdown the keeper then stops after the workloads, and records their exits.
        &format!("Before={WORKLOADS_UNIT}"),
        "TimeoutStopSec=10",
        // No target wants this unit, so `systemctl isolate` would stop it even where the workloads run on.
        "IgnoreOnIsolate=yes",
    ];
    // systemd expands variables in arguments.
    let state_dir = state_dir.to_string_lossy().replace('$', "$$");
    start_transient(KEEPER_UNIT, &properties, &[&program.to_string_lossy(), "keeper", &state_dir])
}

/// Each start has a name of its own, because the last service may still be ending. The settings are those of
/// Podman's own unit, with which the containers that it starts outlive it.
pub(super) fn start_podman_unit(command: &[&str]) -> Result<(), Error> {
    let unit = format!("--unit={PODMAN_UNIT_PREFIX}{:08x}", fastrand::u32(..));
    let options = [
        "--quiet",
        "--collect",
        "--service-type=exec",
        "--description=Podman's service for resizelet",
        "--property=Delegate=true",
        "--property=KillMode=process",
        &unit,
    ];
    let command = command.iter().map(|word| word.replace('$', "$$"));
    run("systemd-run", options.map(str::to_owned).into_iter().chain(command)).map(drop)
}

pub fn are_podman_units_stopped() -> bool {
    let listed = run("systemctl", ["list-units", "--no-legend", &format!("{PODMAN_UNIT_PREFIX}*")]);
    listed.is_ok_and(|units| units.trim().is_empty())
}

/// A pattern that matches no unit is no error.
pub fn stop_podman_units() -> Result<(), Error> {
    run("systemctl", ["stop", &format!("{PODMAN_UNIT_PREFIX}*")]).map(drop)
}

/// Whether the daemon needs this unit for its own work.
pub fn is_own_unit(name: &str) -> bool {
    [WORKLOADS_UNIT, KEEPER_UNIT].contains(&name) || name.starts_with(PODMAN_UNIT_PREFIX)
}

struct Unit {
    loaded: bool,
    active: bool,
    refuses_stop: bool,
    cgroup: Option<PathBuf>,
}

fn show(unit: &str) -> Result<Unit, Error> {
    let text =
        run("systemctl", ["show", "--property=LoadState,ActiveState,RefuseManualStop,ControlGroup", unit])?;
    let properties: HashMap<&str, &str> = text.lines().filter_map(|line| line.split_once('=')).collect();
    Ok(Unit {
        loaded: properties.get("LoadState").is_some_and(|&state| state != "not-found"),
        active: properties.get("ActiveState") == Some(&"active"),
        refuses_stop: properties.get("RefuseManualStop") == Some(&"yes"),
        cgroup: properties.get("ControlGroup").filter(|path| !path.is_empty()).map(PathBuf::from),
    })
}

fn start_transient(unit: &str, properties: &[&str], command: &[&str]) -> Result<(), Error> {
    let options = ["--quiet", "--collect", "--service-type=exec", "--unit", unit];
    let keep_running = KEEP_RUNNING.lines().filter(|line| line.starts_with(char::is_alphabetic));
    let properties =
        properties.iter().copied().chain(keep_running).flat_map(|property| ["--property", property]);
    run("systemd-run", options.into_iter().chain(properties).chain(command.iter().copied())).map(drop)
}

fn run(program: &'static str, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String, Error> {
    let mut command = Command::new(program);
    command.arg(if geteuid().is_root() { "--system" } else { "--user" }).arg("--no-ask-password");
    let output = command
        .args(args)
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| Error { program, why: cause.to_string() })?;
    if !output.status.success() {
        let why = String::from_utf8_lossy(&output.stderr).trim().trim_end_matches('.').to_owned();
        return Err(Error { program, why });
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
