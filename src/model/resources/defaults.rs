//! Fills in the requests and limits that a manifest or a resize leaves out, as Kubernetes 1.37 does.

use crate::model::{PodSpec, Resource, Sizing};

impl Sizing {
    /// A container's limit is also its request, unless it has one.
    pub fn with_container_defaults(mut self) -> Self {
        for resource in Resource::ALL {
            for resources in &mut self.containers {
                resources.requests[resource] = resources.requests[resource].or(resources.limits[resource]);
            }
        }
        self
    }

    /// Completes pod-level resources that are partly given. The containers must have all their defaults by now.
    /// If `present`, the pod's size so far, does without a default limit, then so does the result.
    pub fn with_pod_defaults(mut self, spec: &PodSpec, present: Option<&Self>) -> Self {
        for resource in Resource::ALL {
            self.pod.requests[resource] = self.pod_request_or_default(spec, resource);
            let does_without = present.is_some_and(|present| {
                present.pod.limits[resource].is_none()
                    && present.pod_limit_or_default(spec, resource).is_some()
            });
            if !does_without {
                self.pod.limits[resource] = self.pod_limit_or_default(spec, resource);
            }
        }
        self
    }

    /// The default is what the containers request, or else the pod's limit.
    pub(super) fn pod_request_or_default(&self, spec: &PodSpec, resource: Resource) -> Option<u64> {
        let is_asked = self.containers.iter().any(|resources| resources.requests[resource].is_some());
        let of_containers =
            (is_asked && !self.pod.is_empty()).then(|| self.container_requests(spec, resource));
        self.pod.requests[resource].or(of_containers).or(self.pod.limits[resource])
    }

    /// There is a default only if every container has a limit. It is never below the pod's request.
    pub(super) fn pod_limit_or_default(&self, spec: &PodSpec, resource: Resource) -> Option<u64> {
        let default = || Some(self.pod.requests[resource]?.max(self.container_limits(spec, resource)?));
        self.pod.limits[resource].or_else(default)
    }
}
