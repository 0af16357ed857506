//! The daemon's settings. A flag overrides the config file, which overrides the default.

mod access;
mod file;
mod flags;
mod manifests;
#[cfg(test)]
mod tests;

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::formats::manifest::Manifest;
use crate::host::cgroup::Mount;
use crate::host::paths;
use crate::host::workload::OwnerContext;
use crate::model::{
    Access, Amounts, ApiLimits, Invalid, NodePolicy, PerResource, Resource, ThrottlingFactor, Value, reject,
};
use crate::transport::{Dialer, TlsFiles};
pub use flags::Flags;
pub use manifests::Manifests;

type OptionalAmounts = PerResource<Option<u64>>;

#[derive(Debug, PartialEq)]
pub struct Config {
    pub socket: PathBuf,
    pub state_dir: PathBuf,
    pub cgroup_root: Option<PathBuf>,
    pub node_name: String,
    pub scheduler: Option<Dialer>,
    pub listen: Option<(String, TlsFiles)>,
    pub metrics_listen: Option<String>,
    pub access: Access,
    pub docker_socket: Option<PathBuf>,
    pub podman_socket: Option<PathBuf>,
    pub records_history: bool,
    pub has_pod_metrics: bool,
    static_pod_path: Option<PathBuf>,
    pub may_swap: bool,
    pub api_limits: ApiLimits,
    allocatable: OptionalAmounts,
    system_reserved: OptionalAmounts,
    throttling_factor: Option<ThrottlingFactor>,
    tiered_reservation: bool,
    throttling_deadline: Option<Duration>,
    finished_pod_retention: Duration,
    trial_window: Duration,
    max_pods: usize,
    runs_images: bool,
}

impl Config {
    pub fn load(flags: Flags) -> Result<Self, Invalid> {
        let path = flags.config.clone().unwrap_or_else(paths::config);
        let text = match std::fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound && flags.config.is_none() => Vec::new(),
            Err(cause) => reject!("cannot read the config file {}: {cause}", path.display()),
            Ok(text) => text,
        };
        Self::read(&text, &path, flags)
    }

    /// `file` is used only in error messages.
    fn read(text: &[u8], file: &Path, flags: Flags) -> Result<Self, Invalid> {
        let (config, in_file) = file::parse(text).map_err(|why| why.within(file.display()))?;
        config.with_flags(flags.or(in_file))
    }

    fn with_flags(self, flags: Flags) -> Result<Self, Invalid> {
        let scheduler = flags.scheduler.map(|address| Dialer::new(address, &flags.tls)).transpose()?;
        let listen = flags
            .listen
            .map(|address| flags.tls.files(&address).map(|files| (address, files)))
            .transpose()?;
        let scheduler_tls = scheduler.as_ref().and_then(|dialer| dialer.tls.as_ref());
        let listen_tls = listen.as_ref().map(|(_, files)| files);
        let node_name = match scheduler_tls.or(listen_tls) {
            Some(tls) => tls.own_name(flags.node_name)?,
            None => flags.node_name.unwrap_or(self.node_name),
        };
        Ok(Self {
            socket: flags.socket.unwrap_or(self.socket),
            state_dir: flags.state_dir.unwrap_or(self.state_dir),
            cgroup_root: flags.cgroup_root.as_deref().map(normalized_cgroup_root).transpose()?,
            allocatable: flags.allocatable.unwrap_or_default(),
            node_name,
            scheduler,
            listen,
            metrics_listen: flags.metrics_listen,
            ..self
        })
    }

    pub fn first_change_that_needs_restart(&self, new: &Self) -> Option<&'static str> {
        let address = |config: &Self| config.listen.as_ref().map(|(address, _)| address.clone());
        let same = [
            ("socket", self.socket == new.socket),
            ("stateDir", self.state_dir == new.state_dir),
            ("cgroupRoot", self.cgroup_root == new.cgroup_root),
            ("nodeName", self.node_name == new.node_name),
            ("scheduler, or of the paths of its certificates,", self.scheduler == new.scheduler),
            ("listen", address(self) == address(new)),
            ("metricsListen", self.metrics_listen == new.metrics_listen),
            ("podMetrics", self.has_pod_metrics == new.has_pod_metrics),
            ("dockerSocket", self.docker_socket == new.docker_socket),
            ("podmanSocket", self.podman_socket == new.podman_socket),
            ("recordHistory", self.records_history == new.records_history),
            ("memorySwap", self.may_swap == new.may_swap),
            ("maxConnections or maxWatchers", self.api_limits == new.api_limits),
        ];
        same.into_iter().find(|(_, is_same)| !is_same).map(|(key, _)| key)
    }

    /// `root` is the daemon's cgroup root.
    pub fn owner_context(&self, mount: Mount, root: &Path, state_dir: &Path) -> OwnerContext {
        OwnerContext {
            mount: Arc::new(mount),
            root: root.to_owned(),
            state_dir: state_dir.to_owned(),
            docker_socket: self.docker_socket.clone(),
            podman_socket: self.podman_socket.clone(),
        }
    }

    /// Reads the manifests in `staticPodPath`, if that is set.
    pub fn static_manifests(&self) -> Result<Option<Vec<Manifest>>, Invalid> {
        self.static_pod_path.as_deref().map(Manifests::of_static_folder).transpose()
    }

    pub fn trial_window(&self) -> Duration {
        self.trial_window
    }

    pub fn policy(&self, capacity: Amounts, page_size: u64) -> Result<NodePolicy, Invalid> {
        Ok(NodePolicy {
            capacity,
            allocatable: self.allocatable(capacity)?,
            page_size,
            throttling_factor: self.throttling_factor,
            tiered_reservation: self.tiered_reservation,
            throttling_deadline: self.throttling_deadline,
            finished_pod_retention: self.finished_pod_retention,
            trial_window: self.trial_window,
            max_pods: self.max_pods,
            runs_images: self.runs_images,
        })
    }

    /// Returns the `memory.max` of the cgroup root, which keeps pods from using the reserved memory. It is
    /// never below allocatable.
    pub fn root_memory_limit(&self, policy: &NodePolicy) -> Value {
        let capacity = policy.capacity;
        match capacity.memory.saturating_sub(self.reserved(capacity).memory).max(policy.allocatable.memory) {
            limit if limit < capacity.memory => Value::Number(limit - limit % policy.page_size),
            _ => Value::Max,
        }
    }

    /// By default no CPU is reserved, because a CPU request only sets a weight. A tenth of the memory is
    /// reserved, up to 1Gi.
    fn reserved(&self, capacity: Amounts) -> Amounts {
        let default = Amounts { cpu: 0, memory: ((capacity.memory / 10).min(1 << 30) >> 20) << 20 };
        Amounts::from_fn(|resource| self.system_reserved[resource].unwrap_or(default[resource]))
    }

    fn allocatable(&self, capacity: Amounts) -> Result<Amounts, Invalid> {
        let mut allocatable = Amounts::default();
        for resource in Resource::ALL {
            let reserved = self.reserved(capacity)[resource];
            let Some(amount) = self.allocatable[resource].or(capacity[resource].checked_sub(reserved)) else {
                let [reserved, capacity] =
                    [reserved, capacity[resource]].map(|amount| resource.quantity(amount));
                reject!("systemReserved holds back {reserved} {resource}, and the node has only {capacity}");
            };
            allocatable[resource] = amount;
        }
        Ok(allocatable)
    }
}

fn normalized_cgroup_root(path: &Path) -> Result<PathBuf, Invalid> {
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        reject!(
            "the cgroup root {path:?} must be a full path without \"..\", such as /sys/fs/cgroup/resizelet"
        );
    }
    Ok(path.components().collect())
}
