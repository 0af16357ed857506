//! Convenient access to a pod as the API returns it.

use std::path::Path;

use crate::formats::proto;
use crate::model::{PerResource, PodKey};
use crate::v1;

/// A pod with its three parts unwrapped. The daemon always sends all three.
pub struct PodView {
    pub metadata: v1::PodMetadata,
    pub spec: v1::PodSpec,
    pub status: v1::PodStatus,
}

impl From<v1::Pod> for PodView {
    fn from(pod: v1::Pod) -> Self {
        Self {
            metadata: pod.metadata.unwrap_or_default(),
            spec: pod.spec.unwrap_or_default(),
            status: pod.status.unwrap_or_default(),
        }
    }
}

impl PodView {
    pub fn key(&self) -> PodKey {
        PodKey { namespace: self.metadata.namespace.clone(), name: self.metadata.name.clone() }
    }

    /// Whether it has not ended.
    pub fn is_active(&self) -> bool {
        matches!(self.status.phase(), v1::Phase::Pending | v1::Phase::Running)
    }

    /// Returns each container with its status, starting with the init containers.
    pub fn containers(&self) -> impl Iterator<Item = (&v1::Container, &v1::ContainerStatus)> {
        let inits = self.spec.init_containers.iter().zip(&self.status.init_container_statuses);
        inits.chain(self.spec.containers.iter().zip(&self.status.container_statuses))
    }

    /// The cgroup among whose children an adopted workload's CPU weight counts.
    pub fn parent_of_adopted_cgroup(&self) -> Option<&Path> {
        Path::new(&self.status.cgroup_path).parent().filter(|_| self.status.adoption.is_some())
    }

    pub fn is_awaited(&self) -> bool {
        self.status.adoption.as_ref().is_some_and(|adoption| adoption.awaited)
    }

    /// Whether someone else has changed a limit of an adopted workload.
    pub fn has_drifted(&self) -> bool {
        self.status.adoption.as_ref().is_some_and(|adoption| adoption.drifted)
    }

    /// Whether a limit that resizelet does not set keeps a whole container below its own limit.
    pub fn is_limited_elsewhere(&self) -> bool {
        self.containers().any(|(_, status)| {
            let (own, of_pod) = (proto::resources(status.actual), proto::resources(self.status.actual));
            let granted = PerResource::from_fn(|resource| own.limit(resource).or(of_pod.limit(resource)));
            effective_limits(status).is_some_and(|effective| effective != granted)
        })
    }

    pub fn pids(&self) -> Vec<i32> {
        let pid = |status| match state(status)? {
            v1::container_state::State::Running(running) => running.pid,
            _ => None,
        };
        self.containers().filter_map(|(_, status)| pid(status)).collect()
    }
}

/// Returns `None` unless the container is known to have a tighter limit elsewhere.
pub fn effective_limits(status: &v1::ContainerStatus) -> Option<PerResource<Option<u64>>> {
    status.effective.as_ref()?.limits.map(|limits| proto::resource_list(Some(limits)))
}

pub fn state(status: &v1::ContainerStatus) -> Option<&v1::container_state::State> {
    status.state.as_ref()?.state.as_ref()
}
