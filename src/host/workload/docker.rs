//! Docker as the owner of containers, over its socket.

mod exec;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::body::Bytes;
use hyper::{Method, StatusCode};
use procfs::process::Process;
use serde::Deserialize;
use serde_json::json;

use super::adopted::{
    AdoptedKind, Executor, Manager, OWNER_TIMEOUT, Record, UNDER_SYSTEMD, is_simple_name, round_to_pages,
    unix_http,
};
use crate::host::cgroup::{Cgroup, Dir, Mount};
use crate::model::{
    Annotations, CPU_PERIOD_MICROS, File, FileValues, Invalid, OwnerExit, OwnerKind, OwnerOom, Resource,
    ShareScale, Value, reject,
};

pub static KIND: AdoptedKind = AdoptedKind {
    owner: OwnerKind {
        prefix: "docker",
        noun: "Docker container",
        capabilities: UNDER_SYSTEMD,
        unsupported_limit,
    },
    stored_name: "Docker",
    name_placeholder: "NAME",
    flag_value_name: "NAME",
    flag_help: "A running Docker container",
    parse_name,
    check_annotations,
    new_manager: |context| Arc::new(Docker::new(&context.docker_socket, Arc::clone(&context.mount))),
};

const MIN_MEMORY_LIMIT: u64 = 6 << 20;
const NANOCPUS_PER_QUOTA_MICROSECOND: u64 = 1_000_000_000 / CPU_PERIOD_MICROS;

fn parse_name(name: &str) -> Result<String, Invalid> {
    if !is_simple_name(name, "-_.") || name.starts_with(['-', '_', '.']) {
        reject!("{name:?} is not a Docker container's name");
    }
    Ok(name.to_owned())
}

fn check_annotations(annotations: &Annotations) -> Result<(), Invalid> {
    if annotations.protection.is_some() || annotations.throttling.is_some() {
        reject!("Docker cannot keep the memory protection or throttling that its annotations ask for");
    }
    Ok(())
}

fn unsupported_limit(resource: Resource, limit: Option<u64>, capacity: u64) -> Option<String> {
    match (resource, limit) {
        (_, None) => Some(format!("Docker cannot remove a container's {resource} limit")),
        (Resource::Cpu, Some(limit)) if limit > capacity => {
            Some(format!("Docker takes no CPU limit above the machine's {}", resource.quantity(capacity)))
        }
        (Resource::Memory, Some(limit)) if limit < MIN_MEMORY_LIMIT => {
            Some(format!("Docker takes no memory limit under {}", resource.quantity(MIN_MEMORY_LIMIT)))
        }
        _ => None,
    }
}

struct Docker {
    socket: PathBuf,
    mount: Arc<Mount>,
    /// Docker takes CPU shares. Its runtime turns them into a weight by one of two formulas.
    has_linear_shares: AtomicBool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Container {
    id: String,
    name: String,
    state: State,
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

/// Zero means "not set", and in an update it means "leave unchanged".
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct HostConfig {
    nano_cpus: u64,
    cpu_quota: i64,
    cpu_period: u64,
    cpu_shares: u64,
    memory: i64,
    /// Memory and swap together.
    memory_swap: i64,
    memory_reservation: i64,
    auto_remove: bool,
}

impl HostConfig {
    fn period(&self) -> u64 {
        if self.cpu_period == 0 { CPU_PERIOD_MICROS } else { self.cpu_period }
    }

    fn limits(&self, scale: ShareScale) -> FileValues {
        let positive = |number: i64| u64::try_from(number).ok().filter(|&number| number > 0);
        let by_quota =
            positive(self.cpu_quota).map(|quota| quota.saturating_mul(CPU_PERIOD_MICROS) / self.period());
        let quota =
            (self.nano_cpus > 0).then_some(self.nano_cpus / NANOCPUS_PER_QUOTA_MICROSECOND).or(by_quota);
        let mut limits = FileValues::default();
        for (file, value) in [
            (File::CpuMax, quota.map(Value::Number)),
            (File::CpuWeight, (self.cpu_shares > 0).then(|| Value::Number(scale.weight(self.cpu_shares)))),
            (File::MemoryMax, positive(self.memory).map(round_to_pages)),
            (File::MemoryLow, positive(self.memory_reservation).map(round_to_pages)),
        ] {
            limits[file] = value.unwrap_or(limits[file]);
        }
        limits
    }

    /// The body of an update request. Docker has no setting for the other files, so they are left out.
    fn update(&self, limits: &[(File, Value)], scale: ShareScale) -> serde_json::Value {
        let mut update = json!({});
        for &(file, value) in limits {
            match (file, value.number()) {
                // A container keeps the way of limiting CPU that it has: Docker refuses the other.
                (File::CpuMax, Some(quota)) if self.nano_cpus > 0 => {
                    update["NanoCpus"] = (quota * NANOCPUS_PER_QUOTA_MICROSECOND).into()
                }
                (File::CpuMax, Some(quota)) => {
                    update["CpuQuota"] = quota.into();
                    // A period can never be unset, and with one Docker refuses `--cpus`.
                    if self.period() != CPU_PERIOD_MICROS {
                        update["CpuPeriod"] = CPU_PERIOD_MICROS.into();
                    }
                }
                (File::CpuMax, None) => update["CpuQuota"] = (-1).into(),
                (File::CpuWeight, Some(weight)) => update["CpuShares"] = scale.shares(weight).into(),
                (File::MemoryMax, bytes) => {
                    // Docker cannot unset a limit, but the kernel treats `i64::MAX` as no limit.
                    let memory = bytes.and_then(|bytes| i64::try_from(bytes).ok()).unwrap_or(i64::MAX);
                    let swap =
                        (self.memory > 0 && self.memory_swap > 0).then(|| self.memory_swap - self.memory);
                    let total = swap.and_then(|swap| memory.checked_add(swap.max(0))).unwrap_or(-1);
                    update["Memory"] = memory.into();
                    update["MemorySwap"] = total.into();
                }
                _ => {}
            }
        }
        update
    }
}

impl Docker {
    fn new(socket: &Path, mount: Arc<Mount>) -> Self {
        Self { socket: socket.to_owned(), mount, has_linear_shares: AtomicBool::new(false) }
    }

    fn inspect_any(&self, name: &str) -> Result<Option<Container>, String> {
        let path = format!("/containers/{name}/json");
        let Some(body) = self.request(Method::GET, &path, String::new(), OWNER_TIMEOUT)? else {
            return Ok(None);
        };
        let found: Container = serde_json::from_slice(&body)
            .map_err(|why| format!("cannot make sense of Docker's answer: {why}"))?;
        Ok(Some(Container { name: found.name.trim_start_matches('/').to_owned(), ..found }))
    }

    /// Finds a container by its exact name. Docker would also match a name such as "db" to the start of
    /// an id.
    fn inspect(&self, name: &str) -> Result<Option<Container>, String> {
        Ok(self.inspect_any(name)?.filter(|found| found.name == name))
    }

    fn existing(&self, name: &str) -> Result<Container, String> {
        self.inspect(name)?.ok_or_else(|| format!("the Docker container {name} does not exist"))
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
                "cannot find the cgroup of the Docker container {}; resizelet must see the host's processes",
                container.name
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
        scale: ShareScale,
    ) -> Result<(), String> {
        let update = container.host_config.update(limits, scale);
        if update == json!({}) {
            return Ok(());
        }
        self.post(&format!("/containers/{}/update", container.id), update.to_string(), OWNER_TIMEOUT)
    }

    fn post(&self, path: &str, json: String, timeout: Duration) -> Result<(), String> {
        self.request(Method::POST, path, json, timeout).map(drop)
    }

    /// Returns the body of the response, or `None` for "not found".
    fn request(
        &self,
        method: Method,
        path: &str,
        json: String,
        timeout: Duration,
    ) -> Result<Option<Bytes>, String> {
        let socket = self.socket.display();
        let response =
            unix_http::send(&self.socket, method, path, json, timeout).map_err(|error| match error {
                unix_http::Error::Unreachable(cause) => format!("cannot reach Docker on {socket}: {cause}"),
                unix_http::Error::TimedOut => format!("Docker gave no answer within {} s", timeout.as_secs()),
                unix_http::Error::Http(cause) => {
                    format!("what listens on {socket} does not answer as Docker does: {cause}")
                }
            })?;
        match response.status {
            // Docker answers "not modified" if the container has stopped or started already.
            status if status.is_success() || status == StatusCode::NOT_MODIFIED => Ok(Some(response.body)),
            StatusCode::NOT_FOUND => Ok(None),
            status => {
                let error: serde_json::Value = serde_json::from_slice(&response.body).unwrap_or_default();
                let message = error["message"].as_str().unwrap_or("it gives no reason");
                Err(format!("Docker refuses ({}): {message}", status.as_u16()))
            }
        }
    }
}

impl Manager for Docker {
    fn resolve_name(&self, name_or_id: &str) -> Result<String, String> {
        Ok(self.inspect_any(name_or_id)?.map_or(name_or_id.to_owned(), |found| found.name))
    }

    fn look_up(&self, name: &str) -> Result<Option<Record>, String> {
        let Some(container) = self.inspect(name)? else { return Ok(None) };
        Ok(Some(Record {
            cgroup: self.cgroup_of(&container)?,
            limits: container.host_config.limits(self.scale()),
            unrestartable: container
                .host_config
                .auto_remove
                .then_some("was run with --rm, so a stop would remove it"),
            name: container.name,
            parts: Vec::new(),
        }))
    }

    fn set_limits(&self, name: &str, limits: &[(File, Value)]) -> Result<(), String> {
        let container = self.existing(name)?;
        let scale = self.scale();
        self.update(&container, limits, scale)?;
        // If the shares became another weight than was meant, the runtime converts them on the other scale.
        if let Some(&(_, wanted)) = limits.iter().find(|(file, _)| *file == File::CpuWeight)
            && let Some(path) = self.cgroup_of(&container)?
            && let Ok(found) = Dir::open(&path).and_then(|dir| dir.read(File::CpuWeight))
            && found != wanted
        {
            self.has_linear_shares.store(scale != ShareScale::Linear, Ordering::Relaxed);
            self.update(&container, limits, self.scale())?;
        }
        Ok(())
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

    fn stop(&self, name: &str, grace: Duration) -> Result<(), String> {
        let Some(Container { id, .. }) = self.inspect(name)? else { return Ok(()) };
        let path = format!("/containers/{id}/stop?t={}", grace.as_secs());
        self.post(&path, String::new(), grace + 3 * OWNER_TIMEOUT)
    }
}
