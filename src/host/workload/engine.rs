//! A container engine as the owner of containers, over Docker's API. Docker and Podman both speak it.

mod api;
mod events;
mod exec;
mod names;
mod settings;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::Method;
use procfs::process::Process;
use serde::Deserialize;

use super::adopted::{
    Executor, Following, Manager, Names, OWNER_TIMEOUT, OnChange, Original, Record, is_simple_name,
};
use super::systemd::UnitBrakes;
use crate::host::cgroup::{self, Cgroup, Dir, Mount};
use crate::host::runtime;
use crate::model::{
    Annotations, File, Invalid, OwnerExit, OwnerKind, OwnerOom, PodSpec, Resource, RunningWorkload,
    ShareScale, Value, reject,
};
use names::NameCache;
use settings::{Engine, HostConfig, MIN_MEMORY};

pub use api::{Api, Endpoint};

/// What sets one engine apart from another.
pub struct EngineKind {
    /// The engine's name in messages.
    pub program: &'static str,
    pub owner: &'static OwnerKind,
    /// What stands before a container's id in the name of its cgroup.
    pub cgroup_prefixes: &'static [&'static str],
}

impl EngineKind {
    pub fn parse_name(&self, name: &str) -> Result<String, Invalid> {
        if !is_simple_name(name, "-_.") || name.starts_with(['-', '_', '.']) {
            reject!("{name:?} is not a {}'s name", self.owner.noun);
        }
        Ok(name.to_owned())
    }

    pub fn check_annotations(&self, annotations: &Annotations) -> Result<(), Invalid> {
        if annotations.protection.is_some() || annotations.throttling.is_some() {
            reject!(
                "{} cannot keep the memory protection or throttling that its annotations ask for",
                self.program
            );
        }
        Ok(())
    }

    pub fn unsupported_limit(&self, resource: Resource, limit: Option<u64>, capacity: u64) -> Option<String> {
        let program = self.program;
        match (resource, limit) {
            (_, None) => Some(format!("{program} cannot remove a container's {resource} limit")),
            (Resource::Cpu, Some(limit)) if limit > capacity => Some(format!(
                "{program} takes no CPU limit above the machine's {}",
                resource.quantity(capacity)
            )),
            (Resource::Memory, Some(limit)) if limit < MIN_MEMORY => {
                Some(format!("{program} takes no memory limit under {}", resource.quantity(MIN_MEMORY)))
            }
            _ => None,
        }
    }
}

pub struct EngineClient {
    kind: &'static EngineKind,
    names: NameCache,
    api: Api,
    mount: Arc<Mount>,
    brakes: UnitBrakes,
    /// Docker takes CPU shares. Its runtime turns them into a weight by one of two formulas.
    has_linear_shares: AtomicBool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Container {
    id: String,
    name: String,
    state: State,
    #[serde(default)]
    config: Config,
    host_config: HostConfig,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct State {
    pid: i32,
    exit_code: Option<i32>,
    #[serde(rename = "OOMKilled", default)]
    oom_killed: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    /// In seconds. A negative number means that the container is never killed.
    stop_timeout: Option<i64>,
}

impl EngineClient {
    pub fn new(
        kind: &'static EngineKind,
        endpoint: impl Endpoint + 'static,
        mount: Arc<Mount>,
        state_dir: &Path,
    ) -> Self {
        Self {
            kind,
            names: NameCache::default(),
            api: Api { program: kind.program, endpoint: Box::new(endpoint) },
            mount,
            brakes: UnitBrakes::new(kind.owner.prefix, state_dir),
            has_linear_shares: AtomicBool::new(false),
        }
    }

    fn inspect_any(&self, name: &str) -> Result<Option<Container>, String> {
        let path = format!("/containers/{name}/json");
        let Some(response) = self.api.request(Method::GET, &path, String::new(), OWNER_TIMEOUT)? else {
            return Ok(None);
        };
        let mut found: Container = self.api.parse(&response)?;
        if response.headers.contains_key("libpod-api-version") {
            let machine_cpus = cgroup::online_cpus().map_err(|why| why.to_string())?;
            found.host_config.engine = Engine::Podman { machine_cpus };
        }
        Ok(Some(Container { name: found.name.trim_start_matches('/').to_owned(), ..found }))
    }

    /// Finds a container by its exact name. Docker would also match a name such as "db" to the start of
    /// an id.
    fn inspect(&self, name: &str) -> Result<Option<Container>, String> {
        Ok(self.inspect_any(name)?.filter(|found| found.name == name))
    }

    fn existing(&self, name: &str) -> Result<Container, String> {
        self.inspect(name)?.ok_or_else(|| format!("the {} {name} does not exist", self.kind.owner.noun))
    }

    /// With either cgroup driver, the cgroup has the id in its name. The process may have moved further down.
    fn cgroup_of(&self, container: &Container) -> Result<Option<PathBuf>, String> {
        let Ok(process) = Process::new(container.state.pid) else { return Ok(None) };
        let path = self.mount.cgroup_of(&process).map_err(|why| why.to_string())?;
        let has_id = |path: &&Path| {
            path.file_name().is_some_and(|name| name.to_string_lossy().contains(&container.id))
        };
        let own = path.ancestors().filter(has_id).last();
        let lost = || {
            format!(
                "cannot find the cgroup of the {} {}; resizelet must see the host's processes",
                self.kind.owner.noun, container.name
            )
        };
        own.map(|own| Some(own.to_owned())).ok_or_else(lost)
    }

    fn scale(&self) -> ShareScale {
        if self.has_linear_shares.load(Ordering::Relaxed) { ShareScale::Linear } else { ShareScale::Curved }
    }

    fn update(
        &self,
        container: &Container,
        limits: &[(File, Value)],
        original: &Original,
    ) -> Result<(), String> {
        let Some(update) = container.host_config.update(limits, original, self.scale()) else {
            return Ok(());
        };
        let path = format!("/containers/{}/update", container.id);
        match self.api.request(Method::POST, &path, update.to_string(), OWNER_TIMEOUT)? {
            Some(_) => Ok(()),
            None if container.host_config.engine == Engine::Docker => {
                Err(format!("{} has gone", container.name))
            }
            None => {
                Err(format!("{} has gone, or Podman is older than 5.1 and cannot change it", container.name))
            }
        }
    }

    fn post(&self, path: &str, json: String, timeout: Duration) -> Result<(), String> {
        self.api.request(Method::POST, path, json, timeout).map(drop)
    }
}

/// With an engine's systemd driver, a container's cgroup is a scope.
fn scope_of(cgroup: &Path) -> Option<&str> {
    cgroup.file_name()?.to_str().filter(|name| name.ends_with(".scope") && runtime::systemd::is_running())
}

impl Manager for EngineClient {
    fn running(&self, cgroups: &[PathBuf], names: Names) -> Result<Vec<RunningWorkload>, String> {
        self.names.running(self.kind, &self.api, cgroups, names)
    }

    fn follow(self: Arc<Self>, on_change: OnChange) -> Following {
        Box::pin(events::follow(self, on_change))
    }

    fn resolve_name(&self, name_or_id: &str) -> Result<String, String> {
        Ok(self.inspect_any(name_or_id)?.map_or(name_or_id.to_owned(), |found| found.name))
    }

    fn look_up(&self, name: &str) -> Result<Option<Record>, String> {
        let Some(container) = self.inspect(name)? else { return Ok(None) };
        Ok(Some(Record {
            cgroup: self.cgroup_of(&container)?,
            has_only_leftovers: false,
            limits: container.host_config.limits(self.scale()),
            settings: container.host_config.settings(),
            unrestartable: container
                .host_config
                .auto_remove
                .then_some("was run with --rm, so a stop would remove it"),
            name: container.name,
            parts: Vec::new(),
        }))
    }

    fn set_limits(&self, name: &str, limits: &[(File, Value)], original: &Original) -> Result<(), String> {
        let container = self.existing(name)?;
        let scale = self.scale();
        self.update(&container, limits, original)?;
        // If the shares became another weight than was meant, the runtime converts them on the other scale.
        if let Some(&(_, wanted)) = limits.iter().find(|(file, _)| *file == File::CpuWeight)
            && let Some(path) = self.cgroup_of(&container)?
            && let Ok(found) = Dir::open(&path).and_then(|dir| dir.read(File::CpuWeight))
            && found != wanted
        {
            self.has_linear_shares.store(scale != ShareScale::Linear, Ordering::Relaxed);
            self.update(&container, limits, original)?;
        }
        // Docker has no setting for `memory.high`, and at each update systemd writes its own over it.
        if let Some(&(_, high)) = limits.iter().find(|(file, _)| *file == File::MemoryHigh)
            && let Some(scope) = self.cgroup_of(&container)?.as_deref().and_then(scope_of)
        {
            self.brakes.set_memory_high(scope, high)?;
        }
        // Podman has been given a quota of all CPUs in place of none.
        if limits.contains(&(File::CpuMax, Value::Max))
            && container.host_config.engine != Engine::Docker
            && let Some(path) = self.cgroup_of(&container)?
        {
            Dir::open(&path)
                .and_then(|dir| dir.write(File::CpuMax, Value::Max))
                .map_err(|why| why.to_string())?;
        }
        Ok(())
    }

    fn set_brake_mark(&self, name: &str, cgroup: Option<&Path>, lifted: Option<Value>) -> Result<(), String> {
        match cgroup.and_then(scope_of).zip(lifted) {
            Some((scope, lifted)) => self.brakes.mark(name, scope, lifted),
            None => self.brakes.unmark(name),
        }
    }

    fn release(&self, name: &str, _: &Original) -> Result<(), String> {
        self.brakes.release(name)
    }

    fn executor(&self) -> Option<&dyn Executor> {
        Some(self)
    }

    fn last_exit(&self, name: &str) -> Result<Option<OwnerExit>, String> {
        let stopped = self.inspect(name)?.map(|container| container.state).filter(|state| state.pid == 0);
        Ok(stopped.map(|state| OwnerExit {
            code: state.exit_code,
            oom: if state.oom_killed { OwnerOom::DuringRun } else { OwnerOom::Nothing },
        }))
    }

    fn start(&self, name: &str) -> Result<(), String> {
        let path = format!("/containers/{}/start", self.existing(name)?.id);
        self.post(&path, String::new(), 6 * OWNER_TIMEOUT)
    }

    /// The container's own stop timeout counts, unless its pod asks for more than both that and the default.
    fn stop(&self, name: &str, grace: Duration) -> Result<(), String> {
        let Some(Container { id, config, .. }) = self.inspect(name)? else { return Ok(()) };
        let grace = grace.as_secs();
        let is_default = grace <= PodSpec::DEFAULT_GRACE_SECONDS.into();
        let (query, seconds) = match config.stop_timeout.map(u64::try_from) {
            Some(Ok(own)) if is_default || own >= grace => (String::new(), own),
            // Docker goes on waiting for a container that it may not kill, and the stop is tried again.
            Some(Err(_)) => (String::new(), grace),
            Some(Ok(_)) | None => (format!("?t={grace}"), grace),
        };
        let timeout = Duration::from_secs(seconds.min(u32::MAX.into())) + 3 * OWNER_TIMEOUT;
        self.post(&format!("/containers/{id}/stop{query}"), String::new(), timeout)
    }
}
