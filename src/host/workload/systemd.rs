//! systemd as the owner of units, over D-Bus. Limits are runtime properties, which last until a reboot.

mod drop_in;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_io::Timer;
use futures_lite::FutureExt;
use nix::unistd::{User, geteuid};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zbus::Connection;
use zbus::zvariant::{self, DynamicType, OwnedObjectPath, OwnedValue, Type};

use super::adopted::{
    AdoptedKind, Manager, OWNER_TIMEOUT, Record, UNDER_SYSTEMD, is_simple_name, round_to_pages,
};
use crate::host::cgroup::{Dir, Mount};
use crate::model::{
    CPU_PERIOD_MICROS, File, FileValues, Invalid, OwnerExit, OwnerKind, OwnerOom, Value, reject,
};
use drop_in::DropIn;

pub static KIND: AdoptedKind = AdoptedKind {
    owner: OwnerKind {
        prefix: "unit",
        noun: "unit",
        capabilities: UNDER_SYSTEMD,
        unsupported_limit: |_, _, _| None,
    },
    stored_name: "Unit",
    name_placeholder: "NAME",
    flag_value_name: "UNIT",
    flag_help: "A running systemd service, scope or slice",
    parse_name,
    check_annotations: |_| Ok(()),
    new_manager: |context| Arc::new(Systemd::new(Arc::clone(&context.mount))),
};

/// The types of unit that have a cgroup.
const UNIT_TYPES: [&str; 6] = ["service", "scope", "slice", "socket", "mount", "swap"];
const PERIODS_PER_SECOND: u64 = 1_000_000 / CPU_PERIOD_MICROS;
const JOB_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// systemd uses this for both "infinity" and "not set".
const NONE: u64 = u64::MAX;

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
    connection: Mutex<Option<Connection>>,
}

fn property(file: File) -> &'static str {
    match file {
        File::CpuMax => "CPUQuotaPerSecUSec",
        File::CpuWeight => "CPUWeight",
        File::MemoryMax => "MemoryMax",
        File::MemoryHigh => "MemoryHigh",
        File::MemoryMin => "MemoryMin",
        File::MemoryLow => "MemoryLow",
    }
}

fn drop_in_of(unit: &str) -> DropIn {
    DropIn::of(&crate::host::paths::runtime_units(), unit)
}

fn is_empty(cgroup: &Path) -> bool {
    Dir::open(cgroup).and_then(|dir| dir.is_populated()).is_ok_and(|populated| !populated)
}

struct Properties(HashMap<String, OwnedValue>);

impl Properties {
    fn get<T: TryFrom<OwnedValue>>(&self, name: &str) -> Option<T> {
        self.0.get(name)?.try_clone().ok()?.try_into().ok()
    }

    fn text(&self, name: &str) -> String {
        self.get(name).unwrap_or_default()
    }
}

impl Systemd {
    fn new(mount: Arc<Mount>) -> Self {
        Self { mount, connection: Mutex::default() }
    }

    /// Returns `None` if there is no such unit.
    fn properties(&self, unit: &str) -> Result<Option<Properties>, String> {
        let path: OwnedObjectPath = self.call_manager("LoadUnit", &unit)?;
        // An empty interface stands for all of them, whatever the kind of unit.
        let properties = Properties(self.call(&path, "org.freedesktop.DBus.Properties", "GetAll", &"")?);
        Ok((properties.text("LoadState") != "not-found").then_some(properties))
    }

    /// Returns the unit's state once the job is done, which systemd bounds by the unit's own timeouts.
    fn run_job(&self, method: &str, unit: &str) -> Result<String, String> {
        let _job: OwnedObjectPath = self.call_manager(method, &(unit, "replace"))?;
        loop {
            let Some(properties) = self.properties(unit)? else { return Ok("inactive".to_owned()) };
            if properties.get::<(u32, OwnedObjectPath)>("Job").is_none_or(|(id, _)| id == 0) {
                return Ok(properties.text("ActiveState"));
            }
            std::thread::sleep(JOB_POLL_INTERVAL);
        }
    }

    fn call_manager<R: DeserializeOwned + Type>(
        &self,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<R, String> {
        self.call("/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager", method, body)
    }

    fn call<R: DeserializeOwned + Type>(
        &self,
        path: &str,
        interface: &str,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<R, String> {
        let cached = || self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let known = cached().clone();
        let call = async {
            let connection = match known {
                Some(connection) => connection,
                None if geteuid().is_root() => Connection::system().await?,
                None => Connection::session().await?,
            };
            *cached() = Some(connection.clone());
            let reply =
                connection.call_method(Some("org.freedesktop.systemd1"), path, Some(interface), method, body);
            reply.await?.body().deserialize()
        };
        let timeout = async {
            Timer::after(OWNER_TIMEOUT).await;
            Err(zbus::Error::Failure(format!("it gave no answer within {} s", OWNER_TIMEOUT.as_secs())))
        };
        async_io::block_on(call.or(timeout)).map_err(|error| match error {
            zbus::Error::MethodError(name, message, _) => {
                format!("systemd refuses {method}: {}", message.unwrap_or(name.to_string()))
            }
            other => {
                *cached() = None;
                format!("cannot reach systemd over D-Bus: {other}")
            }
        })
    }
}

impl Manager for Systemd {
    fn look_up(&self, name: &str) -> Result<Option<Record>, String> {
        let Some(unit) = self.properties(name)? else { return Ok(None) };
        let mut limits = FileValues::default();
        for file in File::ALL {
            let number = unit
                .get(property(file))
                .ok_or_else(|| format!("systemd shows no {} for {name}", property(file)))?;
            limits[file] = match (file, number) {
                (File::CpuMax | File::CpuWeight, NONE) => limits[file],
                (File::CpuMax, _) => Value::Number(number / PERIODS_PER_SECOND),
                (File::CpuWeight, _) => Value::Number(number),
                _ => round_to_pages(number),
            };
        }
        let cgroup = Some(unit.text("ControlGroup")).filter(|path| !path.is_empty());
        let cgroup = cgroup
            .map(|path| self.mount.path_of(path.as_ref()))
            .transpose()
            .map_err(|why| why.to_string())?;
        // A unit that has ended can keep an empty cgroup, or get one when a property is set.
        let has_ended = ["inactive", "failed"].contains(&&*unit.text("ActiveState"));
        let cgroup = cgroup.filter(|path| !(has_ended && is_empty(path)));
        let is_active = unit.text("ActiveState") == "active";
        let unrestartable = match unit.get("Transient") {
            Some(true) => Some("is transient, so a stop would remove it"),
            _ => (!name.ends_with(".service")).then_some("is not a service"),
        };
        Ok(Some(Record {
            name: unit.text("Id"),
            cgroup,
            limits,
            unrestartable,
            parts: unit.get("ConsistsOf").filter(|_| is_active).unwrap_or_default(),
        }))
    }

    fn set_limits(&self, name: &str, limits: &[(File, Value)]) -> Result<(), String> {
        let drop_ins: Vec<String> =
            self.properties(name)?.and_then(|unit| unit.get("DropInPaths")).unwrap_or_default();
        drop_in_of(name)
            .set(limits, drop_ins.iter().any(|path| drop_in::may_override_limits(path.as_ref())))?;
        let properties: Vec<(&str, zvariant::Value<'_>)> = (limits.iter())
            .map(|&(file, value)| {
                let scale = if file == File::CpuMax { PERIODS_PER_SECOND } else { 1 };
                (property(file), value.number().map_or(NONE, |number| number * scale).into())
            })
            .collect();
        let is_runtime = true;
        self.call_manager("SetUnitProperties", &(name, is_runtime, properties))
    }

    fn note_memory_limit(&self, name: &str, memory_limit: Value) -> Result<(), String> {
        drop_in_of(name).follow(memory_limit)
    }

    fn configured_user(&self, name: &str) -> Result<Option<u32>, String> {
        let Some(unit) = self.properties(name)? else { return Ok(None) };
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
        Ok(self.properties(name)?.map(|unit| {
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

    fn release(&self, name: &str, first: &FileValues) -> Result<(), String> {
        drop_in_of(name).remove_if_restored(first)
    }

    /// The unit's own `TimeoutStopSec` is its grace period.
    fn stop(&self, name: &str, _: Duration) -> Result<(), String> {
        if self.properties(name)?.is_none() {
            return Ok(());
        }
        match &*self.run_job("StopUnit", name)? {
            "inactive" | "failed" => Ok(()),
            state => Err(format!("the unit {name} was stopped, and is {state} again")),
        }
    }

    fn start(&self, name: &str) -> Result<(), String> {
        match &*self.run_job("StartUnit", name)? {
            "failed" => Err(format!("the unit {name} has failed to start; see: systemctl status {name}")),
            _ => Ok(()),
        }
    }
}
