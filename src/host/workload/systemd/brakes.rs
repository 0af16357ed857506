//! The brakes that systemd keeps as a unit's runtime `MemoryHigh=`.
//!
//! Such a brake outlasts the unit's cgroup, and so the mark on that. Each has a record in a file too, by which any
//! later process can lift it.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::bus::Bus;
use super::settings::UnitSettings;
use crate::host::cgroup::{Cgroup, Dir, Mount};
use crate::host::paths;
use crate::host::workload::adopted::Original;
use crate::model::{File, Value};

#[derive(Serialize, Deserialize)]
struct Record {
    /// The state folder of the daemon that has set the brake.
    state_dir: PathBuf,
    unit: String,
    lifted: Value,
}

/// The brakes of one daemon's workloads of one kind.
pub struct UnitBrakes {
    /// The kind's prefix in a reference.
    kind: &'static str,
    state_dir: PathBuf,
    bus: Bus,
}

impl UnitBrakes {
    pub fn new(kind: &'static str, state_dir: &Path) -> Self {
        Self { kind, state_dir: state_dir.to_owned(), bus: Bus::default() }
    }

    /// Records that the workload `name`, which runs as `unit`, is about to get a brake.
    pub fn mark(&self, name: &str, unit: &str, lifted: Value) -> Result<(), String> {
        let (path, record) =
            (self.path(name), Record { state_dir: self.state_dir.clone(), unit: unit.to_owned(), lifted });
        // The file is renamed into place, so that no reader sees half of it.
        let draft = path.with_file_name(format!(".{}:{name}", self.kind));
        fs::create_dir_all(paths::unit_brakes())
            .and_then(|()| fs::write(&draft, serde_json::to_vec(&record)?))
            .and_then(|()| fs::rename(&draft, &path))
            .map_err(|cause| format!("cannot write {}: {cause}", path.display()))
    }

    pub fn unmark(&self, name: &str) -> Result<(), String> {
        remove(&self.path(name))
    }

    /// What the workload's `memory.high` gets when its brake is lifted, if it has a brake.
    pub fn lifted(&self, name: &str) -> Option<Value> {
        Some(read(&self.path(name)).ok()?.lifted)
    }

    /// Lifts the workload's brake for good, if it has one.
    pub fn release(&self, name: &str) -> Result<(), String> {
        let Ok(record) = read(&self.path(name)) else { return Ok(()) };
        lift(&self.bus, &record)?;
        self.unmark(name)
    }

    /// Sets `MemoryHigh=` of a unit that is not itself the adopted workload, such as a container's scope.
    pub fn set_memory_high(&self, unit: &str, value: Value) -> Result<(), String> {
        set_memory_high(&self.bus, unit, |present| present != value, value)
    }

    fn path(&self, name: &str) -> PathBuf {
        paths::unit_brakes().join(format!("{}:{name}", self.kind))
    }
}

/// Lifts the brakes of the daemons whose state folder `is_away`. With `for_good`, their records are removed too. A
/// failure does not stop the others, and the first is returned.
pub fn lift_unit_brakes(is_away: impl Fn(&Path) -> bool, for_good: bool) -> Result<(), String> {
    let (bus, mut result) = (Bus::default(), Ok(()));
    for path in fs::read_dir(paths::unit_brakes()).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if let Some(record) = read(&path).ok().filter(|record| is_away(&record.state_dir)) {
            result =
                result.and(lift(&bus, &record).and_then(|()| if for_good { remove(&path) } else { Ok(()) }));
        }
    }
    result
}

fn lift(bus: &Bus, record: &Record) -> Result<(), String> {
    set_memory_high(bus, &record.unit, |present| present < record.lifted, record.lifted)
}

/// It does nothing unless the unit exists, and `is_due` for the value that it has.
fn set_memory_high(
    bus: &Bus,
    name: &str,
    is_due: impl Fn(Value) -> bool,
    value: Value,
) -> Result<(), String> {
    let Some(unit) = bus.properties(name)? else { return Ok(()) };
    let recorded = UnitSettings::of(&unit)?.limits();
    if !is_due(recorded[File::MemoryHigh]) {
        return Ok(());
    }
    let mut limits = vec![(File::MemoryHigh, value)];
    // systemd writes all its limits again, and a memory limit that is lower than the kernel's could kill.
    let cgroup = Some(unit.text("ControlGroup")).filter(|path| !path.is_empty());
    let cgroup = cgroup.and_then(|path| Mount::find().ok()?.path_of(path.as_ref()).ok());
    let in_force = cgroup.and_then(|path| Dir::open(&path).and_then(|dir| dir.read(File::MemoryMax)).ok());
    limits.extend(
        in_force.filter(|&limit| limit > recorded[File::MemoryMax]).map(|limit| (File::MemoryMax, limit)),
    );
    super::properties::set(bus, &unit, &limits, &Original::default())
}

fn read(path: &Path) -> io::Result<Record> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

fn remove(path: &Path) -> Result<(), String> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => {
            Err(format!("cannot remove {}: {cause}", path.display()))
        }
        _ => Ok(()),
    }
}
