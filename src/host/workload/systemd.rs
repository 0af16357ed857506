//! systemd as the owner of units, over D-Bus. Limits are runtime properties, which last until a reboot.

mod activation;
mod brakes;
mod bus;
mod dependents;
mod drop_in;
mod listing;
mod properties;
mod settings;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::User;

use super::adopted::{
    AdoptedKind, Following, Manager, Names, OnChange, Original, Record, UNDER_SYSTEMD, is_simple_name,
};
use crate::host::cgroup::{Dir, Mount};
use crate::host::runtime;
use crate::model::{
    Capabilities, File, Invalid, OwnerExit, OwnerKind, OwnerOom, RunningWorkload, Value, reject,
};
use bus::{Bus, Properties};
use properties::drop_in_of;
use settings::UnitSettings;

pub use activation::SocketActivation;
pub use brakes::{UnitBrakes, lift_unit_brakes};

pub static KIND: AdoptedKind = AdoptedKind {
    owner: OwnerKind {
        prefix: "unit",
        noun: "unit",
        capabilities: Capabilities { keeps_memory_high: true, ..UNDER_SYSTEMD },
        unsupported_limit: |_, _, _| None,
    },
    stored_name: "Unit",
    name_placeholder: "NAME",
    flag_value_name: "UNIT",
    flag_help: "A running systemd service, scope or slice, or a pattern",
    parse_name,
    check_annotations: |_| Ok(()),
    client_warning: || None,
    release_note: |unit| drop_in_of(unit).note_if_present(),
    new_manager: |context| {
        Arc::new(Systemd {
            mount: Arc::clone(&context.mount),
            bus: Bus::default(),
            brakes: UnitBrakes::new("unit", &context.state_dir),
        })
    },
};

/// The types of unit that have a cgroup.
const UNIT_TYPES: [&str; 6] = ["service", "scope", "slice", "socket", "mount", "swap"];

/// A name without a type is that of a service, as for `systemctl`.
fn parse_name(name: &str) -> Result<String, Invalid> {
    if !is_simple_name(name, ":-_.\\@") {
        reject!("{name:?} is not a systemd unit's name");
    }
    let has_type = name.rsplit_once('.').is_some_and(|(_, suffix)| UNIT_TYPES.contains(&suffix));
    Ok(if has_type { name.to_owned() } else { format!("{name}.service") })
}

struct Systemd {
    mount: Arc<Mount>,
    bus: Bus,
    brakes: UnitBrakes,
}

fn is_empty(cgroup: &Path) -> bool {
    Dir::open(cgroup).and_then(|dir| dir.is_populated()).is_ok_and(|populated| !populated)
}

/// Why systemd would not stop the unit and start it again.
fn unrestartable(unit: &Properties) -> Option<&'static str> {
    let is_set = |property| unit.get(property) == Some(true);
    if is_set("Transient") {
        Some("is transient, so a stop would remove it")
    } else if !unit.text("Id").ends_with(".service") {
        Some("is not a service")
    } else if is_set("RefuseManualStart") {
        Some("has RefuseManualStart=yes")
    } else if is_set("RefuseManualStop") {
        Some("has RefuseManualStop=yes")
    } else if unit.text("LoadState") != "loaded" {
        Some("is masked, or has an error in its unit file")
    } else {
        None
    }
}

impl Manager for Systemd {
    fn running(&self, cgroups: &[PathBuf], _: Names) -> Result<Vec<RunningWorkload>, String> {
        if !runtime::systemd::is_running() {
            return Ok(Vec::new());
        }
        let top = self.mount.top_of_this_user().map_err(|why| why.to_string())?;
        let mut units: Vec<_> =
            cgroups.iter().filter_map(|cgroup| listing::unit_at(&KIND.owner, &top, cgroup)).collect();
        // systemd makes the cgroup of a stopped slice when one of its properties is set.
        units.retain(|unit| !is_empty(&unit.cgroup));
        Ok(units)
    }

    fn follow(self: Arc<Self>, on_change: OnChange) -> Following {
        Box::pin(async move { bus::follow_jobs(on_change).await.map_err(bus::unreachable) })
    }

    fn look_up(&self, name: &str) -> Result<Option<Record>, String> {
        let Some(unit) = self.bus.properties(name)? else { return Ok(None) };
        let settings = UnitSettings::of(&unit)?;
        let cgroup = Some(unit.text("ControlGroup")).filter(|path| !path.is_empty());
        let cgroup = cgroup
            .map(|path| self.mount.path_of(path.as_ref()))
            .transpose()
            .map_err(|why| why.to_string())?;
        // A unit that has ended can keep an empty cgroup, or get one when a property is set.
        let has_ended = ["inactive", "failed"].contains(&&*unit.text("ActiveState"));
        let cgroup = cgroup.filter(|path| !(has_ended && is_empty(path)));
        let is_active = unit.text("ActiveState") == "active";
        Ok(Some(Record {
            name: unit.text("Id"),
            has_only_leftovers: has_ended && cgroup.is_some(),
            cgroup,
            limits: settings.limits(),
            settings: settings.settings(),
            unrestartable: unrestartable(&unit),
            parts: unit.get("ConsistsOf").filter(|_| is_active).unwrap_or_default(),
        }))
    }

    fn set_limits(&self, name: &str, limits: &[(File, Value)], original: &Original) -> Result<(), String> {
        let unit = self.bus.properties(name)?.ok_or_else(|| format!("the unit {name} does not exist"))?;
        properties::set(&self.bus, &unit, limits, original)
    }

    fn brake_mark(&self, name: &str) -> Option<Value> {
        self.brakes.lifted(name)
    }

    fn set_brake_mark(&self, name: &str, _: Option<&Path>, lifted: Option<Value>) -> Result<(), String> {
        lifted.map_or_else(|| self.brakes.unmark(name), |lifted| self.brakes.mark(name, name, lifted))
    }

    fn note_memory_limit(&self, name: &str, memory_limit: Value) -> Result<(), String> {
        drop_in_of(name).follow(memory_limit)
    }

    fn configured_user(&self, name: &str) -> Result<Option<u32>, String> {
        let Some(unit) = self.bus.properties(name)? else { return Ok(None) };
        let user = unit.text("User");
        if user.is_empty() {
            return Ok(None);
        }
        // systemd knows the id only while the unit runs. A dynamic user has none at other times.
        let uid = (unit.get("UID").filter(|&uid| uid != u32::MAX))
            .or_else(|| user.parse().ok())
            .or_else(|| Some(User::from_name(&user).ok()??.uid.as_raw()));
        uid.map(Some).ok_or_else(|| format!("the user {user} of the unit {name} does not exist"))
    }

    fn last_exit(&self, name: &str) -> Result<Option<OwnerExit>, String> {
        Ok(self.bus.properties(name)?.map(|unit| {
            let status: i32 = unit.get("ExecMainStatus").unwrap_or(0);
            let code = match unit.get("ExecMainCode") {
                Some(nix::libc::CLD_EXITED) => Some(status),
                Some(nix::libc::CLD_KILLED | nix::libc::CLD_DUMPED) => Some(status.saturating_add(128)),
                _ => None,
            };
            let oom = if unit.text("Result") == "oom-kill" { OwnerOom::EndedRun } else { OwnerOom::Nothing };
            OwnerExit { code, oom }
        }))
    }

    fn release(&self, name: &str, original: &Original) -> Result<(), String> {
        // A release does not wait for a systemd that is away. What is left does nothing, and goes at a reboot.
        if let Err(why) = dependents::forget(&self.bus, name) {
            tracing::debug!(unit = name, why, "cannot look for what a restart has left");
        }
        self.brakes.release(name)?;
        drop_in_of(name).remove_if_restored(original)
    }

    /// The unit may have changed since its adoption, so it is checked again.
    fn stop_for_restart(&self, name: &str, grace: Duration) -> Result<(), String> {
        match self.bus.properties(name)?.as_ref().map(unrestartable) {
            Some(None) => dependents::remember(&self.bus, name)?,
            Some(Some(why)) => {
                return Err(format!("the unit {name} is not stopped for a restart, since it {why}"));
            }
            None => {
                return Err(format!(
                    "the unit {name} is not stopped for a restart, since its unit file is gone"
                ));
            }
        }
        self.stop(name, grace)
    }

    /// A socket, a timer or a person may start the unit before resizelet does.
    fn note_started(&self, name: &str) -> Result<(), String> {
        dependents::start(&self.bus, name)
    }

    /// The unit's own `TimeoutStopSec` is its grace period.
    fn stop(&self, name: &str, _: Duration) -> Result<(), String> {
        if self.bus.properties(name)?.is_none() {
            return Ok(());
        }
        match &*self.bus.run_job("StopUnit", name)? {
            "inactive" | "failed" => Ok(()),
            state => Err(format!("the unit {name} was stopped, and is {state} again")),
        }
    }

    fn start(&self, name: &str) -> Result<(), String> {
        match &*self.bus.run_job("StartUnit", name)? {
            "failed" => Err(format!("the unit {name} has failed to start; see: systemctl status {name}")),
            _ => dependents::start(&self.bus, name),
        }
    }
}
