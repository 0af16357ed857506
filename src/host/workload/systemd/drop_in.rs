//! Keeps resizelet's limits through a `daemon-reload`, for a unit that sets limits in a drop-in of its own.
//!
//! systemd stores runtime properties as `50-NAME.conf`, which loses to a persistent `set-property` and to the
//! `override.conf` of `systemctl edit`. A reload would bring back their lower memory limit, which could kill.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::settings::{Assignment, IDLE, NONE, assignment, property};
use crate::host::workload::adopted::Original;
use crate::model::{File, Value};

/// Drop-ins apply in the order of their names, whatever their folder.
const NAME: &str = "zzzz-resizelet.conf";
const HEADER: &str = "# Written by resizelet. At a reload, it wins over this unit's other drop-ins.";

type Settings = BTreeMap<String, String>;

pub struct DropIn {
    path: PathBuf,
    section: String,
}

/// Whether the drop-in at `path` may set a limit, and outrank runtime properties.
pub fn may_override_limits(path: &Path) -> bool {
    let is_of_runtime_properties = path.starts_with("/run")
        && ["system.control", "user.control", "transient"]
            .iter()
            .any(|folder| path.ancestors().any(|above| above.ends_with(folder)));
    let has_limits = |text: String| text.contains("CPU") || text.contains("Memory");
    !is_of_runtime_properties && !path.ends_with(NAME) && fs::read_to_string(path).map_or(true, has_limits)
}

/// The line of a unit file that sets a property.
fn setting((property, number): Assignment) -> (String, String) {
    let (key, text) = match (property, number) {
        ("CPUQuotaPerSecUSec", NONE) => ("CPUQuota", String::new()),
        ("CPUQuotaPerSecUSec", _) => ("CPUQuota", percent(number.div_ceil(100))),
        ("CPUWeight", NONE) => (property, String::new()),
        ("CPUWeight", IDLE) => (property, "idle".to_owned()),
        (_, NONE) => (property, "infinity".to_owned()),
        _ => (property, number.to_string()),
    };
    (key.to_owned(), text)
}

fn percent(hundredths: u64) -> String {
    match (hundredths / 100, hundredths % 100) {
        (whole, 0) => format!("{whole}%"),
        (whole, fraction) => format!("{whole}.{fraction:02}%"),
    }
}

impl DropIn {
    /// `units` is the manager's folder for runtime units.
    pub fn of(units: &Path, unit: &str) -> Self {
        let mut section = unit.rsplit('.').next().unwrap_or_default().to_owned();
        if let Some(initial) = section.get_mut(..1) {
            initial.make_ascii_uppercase();
        }
        Self { path: units.join(format!("{unit}.d")).join(NAME), section }
    }

    /// The file is created only if `is_needed`, since systemd then asks for a reload until it has had one.
    pub fn set(&self, assignments: &[Assignment], is_needed: bool) -> Result<(), String> {
        let Some(mut settings) = self.read()?.or(is_needed.then(Settings::new)) else { return Ok(()) };
        settings.extend(assignments.iter().copied().map(setting));
        let text = settings.iter().fold(format!("{HEADER}\n[{}]\n", self.section), |text, (key, value)| {
            text + &format!("{key}={value}\n")
        });
        // The file is renamed into place, so that a reload never sees half of it.
        let draft = self.path.with_extension("new");
        (self.path.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| fs::write(&draft, text))
            .and_then(|()| fs::rename(&draft, &self.path))
            .map_err(|cause| format!("cannot write {}: {cause}", self.path.display()))
    }

    /// If someone else has raised the memory limit, a reload must not bring back resizelet's lower one.
    pub fn follow(&self, memory_limit: Value) -> Result<(), String> {
        let key = property(File::MemoryMax);
        match self.read()?.and_then(|settings| settings.get(key)?.parse().ok()) {
            Some(ours) if Value::Number(ours) < memory_limit => {
                self.set(&[assignment(File::MemoryMax, memory_limit)], true)
            }
            _ => Ok(()),
        }
    }

    /// Removes the file if it holds only the original limits. Otherwise it stays, so that a reload
    /// lowers no limit.
    pub fn remove_if_restored(&self, original: &Original) -> Result<(), String> {
        let mut first = Vec::new();
        for file in File::ALL {
            first.push(setting(assignment(file, original.values[file])));
            first.extend(
                original.settings.get(property(file)).map(|&number| setting((property(file), number))),
            );
        }
        // This one only keeps a lower limit from coming back.
        first.push(setting(("MemoryLimit", NONE)));
        if self.read()?.is_some_and(|ours| ours.into_iter().all(|line| first.contains(&line))) {
            fs::remove_file(&self.path)
                .map_err(|cause| format!("cannot remove {}: {cause}", self.path.display()))?;
            // This fails if the folder holds other drop-ins.
            let _ = self.path.parent().map(fs::remove_dir);
        }
        Ok(())
    }

    pub fn note_if_present(&self) -> Option<String> {
        self.path.exists().then(|| {
            format!(
                "until the next boot, {} keeps those limits, and overrides the unit's own at each reload. Remove it before you change them",
                self.path.display()
            )
        })
    }

    fn read(&self) -> Result<Option<Settings>, String> {
        match fs::read_to_string(&self.path) {
            Ok(text) => {
                let pairs = text.lines().filter_map(|line| line.split_once('='));
                Ok(Some(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()))
            }
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(format!("cannot read {}: {cause}", self.path.display())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_made_if_needed_follows_a_rise_and_goes_once_restored() {
        let units = tempfile::tempdir().unwrap();
        let drop_in = DropIn::of(units.path(), "a.b.slice");
        let text = || fs::read_to_string(&drop_in.path).ok().map(|text| text.replace(HEADER, ""));
        drop_in.set(&[assignment(File::CpuMax, Value::Number(1000))], false).unwrap();
        drop_in.follow(Value::Max).unwrap();
        assert_eq!(text(), None);

        drop_in.set(&[assignment(File::MemoryMax, Value::Number(8192))], true).unwrap();
        drop_in.set(&[assignment(File::CpuMax, Value::Number(151_000))], false).unwrap();
        drop_in.follow(Value::Number(4096)).unwrap();
        assert_eq!(text().unwrap(), "\n[Slice]\nCPUQuota=151%\nMemoryMax=8192\n");
        drop_in.follow(Value::Max).unwrap();
        drop_in.remove_if_restored(&Original::default()).unwrap();
        assert_eq!(text().unwrap(), "\n[Slice]\nCPUQuota=151%\nMemoryMax=infinity\n");

        drop_in.set(&[assignment(File::CpuMax, Value::Max)], false).unwrap();
        drop_in.remove_if_restored(&Original::default()).unwrap();
        assert_eq!(fs::read_dir(units.path()).unwrap().count(), 0);
    }
}
