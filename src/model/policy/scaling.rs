//! The autoscaler's policies, in the shape of a VerticalPodAutoscaler.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::model::{PerResource, PodKey, Requirement};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ScalingPolicy {
    pub namespace: String,
    pub name: String,
    /// The policy covers a pod that meets all of these.
    pub selector: Vec<Requirement>,
    pub mode: UpdateMode,
    /// After someone else has resized a pod, the autoscaler leaves it alone for this long.
    pub yield_for: Duration,
    /// A memory decrease that is held for this long is withdrawn, or leads to a restart.
    pub held_for_at_most: Duration,
    /// A peak in the usage history decays with this half-life.
    pub half_life: PerResource<Duration>,
    /// No request falls below what the daemon's history of days calls for.
    pub uses_history: bool,
    /// The key is a container's name, or `*` for all containers that are not named.
    pub containers: BTreeMap<String, ContainerPolicy>,
    pub scale_to_zero: Option<ScaleToZero>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UpdateMode {
    Off,
    InPlace,
    InPlaceOrRecreate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ContainerPolicy {
    pub controls: PerResource<bool>,
    /// If this is set, a limit keeps its ratio to the request. Otherwise the limit is not changed.
    pub scales_limits: bool,
    /// `min` and `max` are bounds on the request.
    pub min: PerResource<Option<u64>>,
    pub max: PerResource<Option<u64>>,
    /// This much is kept free under the memory limit.
    pub memory_headroom: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ScaleToZero {
    pub source: SignalSource,
    pub interval: Duration,
    pub idle_for: Duration,
}

/// The source of a number that is above zero while there is work.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SignalSource {
    Prometheus { server: HttpAddress, query: String },
    Command(Vec<String>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HttpAddress {
    pub host: String,
    pub port: u16,
    /// The path includes the query string, if there is one.
    pub path: String,
}

impl Default for ContainerPolicy {
    fn default() -> Self {
        Self {
            controls: PerResource { cpu: true, memory: true },
            scales_limits: true,
            min: PerResource::default(),
            max: PerResource::default(),
            memory_headroom: None,
        }
    }
}

impl ScalingPolicy {
    /// Returns `namespace/name`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn covers(&self, pod: &PodKey, labels: &BTreeMap<String, String>) -> bool {
        pod.namespace == self.namespace
            && self.selector.iter().all(|rule| rule.is_met_by(labels.get(&rule.key).map(String::as_str)))
    }

    pub fn for_container(&self, name: &str) -> ContainerPolicy {
        self.containers.get(name).or(self.containers.get("*")).copied().unwrap_or_default()
    }
}

impl HttpAddress {
    pub fn authority(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

/// The query string is left out, because it is long and may be secret.
impl fmt::Display for HttpAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}{}", self.authority(), self.path.split('?').next().unwrap_or_default())
    }
}
