//! What a kind of adopted workload provides.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use crate::host::cgroup::{self, Cgroup, Dir, Mount};
use crate::model::{
    Annotations, CPU_PERIOD_MICROS, Capabilities, ContainerSpec, File, FileValues, Invalid, Owner, OwnerExit,
    OwnerKind, OwnerSettings, RunningWorkload, Value,
};

/// How long an owner has to answer an ordinary request.
pub const OWNER_TIMEOUT: Duration = Duration::from_secs(10);

/// For an owner whose cgroups systemd may manage. Before version 257, systemd keeps only whole percents
/// of a CPU over a reload.
pub const UNDER_SYSTEMD: Capabilities =
    Capabilities { cpu_quota_step_micros: CPU_PERIOD_MICROS / 100, ..Capabilities::ADOPTED };

/// A kind of workload that someone else runs.
pub struct AdoptedKind {
    /// Its prefix is also the name of the kind's flag of `resizectl adopt`.
    pub owner: OwnerKind,
    /// The kind's name in the store. It must never change once it is released.
    pub stored_name: &'static str,
    /// What stands for the name where a message shows the form of a reference, as in `unit:NAME`.
    pub name_placeholder: &'static str,
    pub flag_value_name: &'static str,
    pub flag_help: &'static str,
    /// Checks a name that a user gave, and returns its normal form.
    pub parse_name: fn(&str) -> Result<String, Invalid>,
    /// Refuses annotations that ask for something that this owner cannot do.
    pub check_annotations: fn(&Annotations) -> Result<(), Invalid>,
    /// What `resizectl adopt` should warn of, in the environment that it runs in.
    pub client_warning: fn() -> Option<String>,
    /// What `resizectl release` should say of the workload with this name, on the machine that it runs on.
    pub release_note: fn(&str) -> Option<String>,
    /// It must not connect yet, since the owner may not be installed.
    pub new_manager: fn(&OwnerContext) -> Arc<dyn Manager>,
}

impl AdoptedKind {
    pub fn owner_named(&'static self, name: &str) -> Result<Owner, Invalid> {
        Ok(Owner { kind: &self.owner, name: (self.parse_name)(name)? })
    }
}

/// What managers need to know of the machine and of the daemon's config.
pub struct OwnerContext {
    pub mount: Arc<Mount>,
    /// The daemon's cgroup root.
    pub root: PathBuf,
    pub state_dir: PathBuf,
    pub docker_socket: Option<PathBuf>,
    pub podman_socket: Option<PathBuf>,
}

/// When a listing asks an engine for the names of its containers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Names {
    /// It asks only if a container is new, and so can miss a rename.
    Cached,
    /// It always asks.
    Fresh,
    /// It never asks, and a container whose name is not known yet is left out.
    Known,
}

pub type OnChange = Arc<dyn Fn() + Send + Sync>;
/// It completes when the owner's stream of events ends or cannot be had.
pub type Following = Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;

/// A client of the program that runs a kind of workload, such as systemd or Docker.
pub trait Manager: Send + Sync {
    /// Returns `None` if nothing has the name.
    fn look_up(&self, name: &str) -> Result<Option<Record>, String>;
    /// Changes the limits in the owner's record, and in the cgroup if the workload is running. No other
    /// setting may change unless it must follow them, and the owner must be able to start with the result.
    fn set_limits(&self, name: &str, limits: &[(File, Value)], original: &Original) -> Result<(), String>;
    fn start(&self, name: &str) -> Result<(), String>;
    /// Returns once the workload has stopped. It is no error if it had stopped already.
    fn stop(&self, name: &str, grace: Duration) -> Result<(), String>;

    /// Picks out its workloads from the cgroups that exist now.
    fn running(&self, _cgroups: &[PathBuf], _names: Names) -> Result<Vec<RunningWorkload>, String> {
        Ok(Vec::new())
    }
    /// Calls `on_change` once it follows the owner's events, and whenever a workload may have come or gone.
    fn follow(self: Arc<Self>, _on_change: OnChange) -> Following {
        Box::pin(std::future::pending())
    }
    /// Turns what a user may type at adoption, such as an id, into the name that `look_up` takes.
    fn resolve_name(&self, name: &str) -> Result<String, String> {
        Ok(name.to_owned())
    }
    /// Refuses a cgroup that cannot be managed as this kind.
    fn check_cgroup(&self, _dir: &Dir) -> Result<(), String> {
        Ok(())
    }
    /// If this is false, limits are written straight to the cgroup, and `set_limits` is never called.
    fn records_limits(&self) -> bool {
        true
    }
    /// Writes one file of a workload whose limits nobody records.
    fn write_directly(&self, dir: &Dir, file: File, value: Value, _: &Original) -> Result<(), cgroup::Error> {
        dir.write(file, value)
    }
    /// Like `stop`, but whatever the owner stops along with the workload must come back once that runs again.
    fn stop_for_restart(&self, name: &str, grace: Duration) -> Result<(), String> {
        self.stop(name, grace)
    }
    /// Is told that the workload has a new cgroup, whoever started it.
    fn note_started(&self, _name: &str) -> Result<(), String> {
        Ok(())
    }
    /// Is told the memory limit that is in force, whoever set it.
    fn note_memory_limit(&self, _name: &str, _limit: Value) -> Result<(), String> {
        Ok(())
    }
    /// Records a brake that will outlast the workload's `cgroup` or a change through its owner, as
    /// [`Cgroup::set_brake_mark`] does for the cgroup alone.
    fn set_brake_mark(
        &self,
        _name: &str,
        _cgroup: Option<&Path>,
        _lifted: Option<Value>,
    ) -> Result<(), String> {
        Ok(())
    }

    /// The mark of a brake that a new cgroup of the workload has from its start.
    fn brake_mark(&self, _name: &str) -> Option<Value> {
        None
    }

    /// Returns `None` if the owner cannot run a command inside its workloads.
    fn executor(&self) -> Option<&dyn Executor> {
        None
    }
    /// The user of the host as whom the owner is set to start the workload, if it names one.
    fn configured_user(&self, _name: &str) -> Result<Option<u32>, String> {
        Ok(None)
    }
    /// How the last run ended, if the workload is stopped and its owner knows.
    fn last_exit(&self, _name: &str) -> Result<Option<OwnerExit>, String> {
        Ok(None)
    }
    /// Cleans up after a release.
    fn release(&self, _name: &str, _original: &Original) -> Result<(), String> {
        Ok(())
    }
}

/// Runs commands inside a container, under the container's own confinement.
pub trait Executor {
    /// Succeeds if the command exits with 0 in time. What `spec` says of the user, the environment and the
    /// directory wins over the container's own.
    fn exec(
        &self,
        name: &str,
        spec: &ContainerSpec,
        command: &[String],
        timeout: Duration,
    ) -> Result<(), String>;
}

/// What an owner knows of a workload.
pub struct Record {
    /// The name that the owner itself uses.
    pub name: String,
    /// `None` while the workload is not running.
    pub cgroup: Option<PathBuf>,
    /// The workload has stopped, and has left processes in `cgroup`.
    pub has_only_leftovers: bool,
    pub limits: FileValues,
    /// The settings that give those limits.
    pub settings: OwnerSettings,
    /// Why the owner could not start it again after a stop.
    pub unrestartable: Option<&'static str>,
    /// What to adopt in its place, if it runs nothing itself.
    pub parts: Vec<String>,
}

/// A workload as it was when it was adopted.
#[derive(Default)]
pub struct Original {
    pub values: FileValues,
    pub settings: OwnerSettings,
}

impl Original {
    /// The owner's own number for the setting `name`, if `file` is going back to its first value. Many numbers
    /// give a file the same value, and the owner's should be the one that comes back.
    pub fn setting(&self, name: &str, file: File, value: Value) -> Option<u64> {
        self.settings.get(name).copied().filter(|_| self.values[file] == value)
    }
}

/// Whether `name` has 1 to 255 characters, each an ASCII letter, a digit or one of `punctuation`.
pub fn is_simple_name(name: &str, punctuation: &str) -> bool {
    (1..=255).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

pub fn is_container_id(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Rounds a memory limit down to whole pages, as the kernel does. A number near `i64::MAX` means no limit.
pub fn round_to_pages(bytes: u64) -> Value {
    let page = procfs::page_size();
    if bytes / page >= i64::MAX.unsigned_abs() / page {
        Value::Max
    } else {
        Value::Number(bytes - bytes % page)
    }
}
