//! Turns the history of one resource of one container into a size that the policy and the node allow.

use super::inputs::Inputs;
use super::pod_snapshot::Ceiling;
use crate::model::{ContainerPolicy, Resource, Resources, UpdateMode};
use crate::sizing::recommendation::{ResourceHistory, Size, round_up};

/// The CPU or the memory of one container, where the policy lets the autoscaler change it.
pub struct ControlledResource<'a> {
    pub container_index: usize,
    pub container_name: &'a str,
    pub resource: Resource,
    pub container_policy: ContainerPolicy,
    pub history: &'a ResourceHistory,
    /// The container's size by its usage over days, if that is known and the policy uses it.
    pub long_term: Option<&'a Resources>,
    pub inputs: Inputs<'a>,
}

pub struct SizeChange {
    pub size: Size,
    pub reason: String,
}

impl ControlledResource<'_> {
    pub fn recommended_size(&self) -> Size {
        self.size_for(
            self.clamp(round_up(self.history.target(), self.resource).max(self.long_term_request())),
        )
    }

    /// Returns `None` if no change is due.
    pub fn next_change(&self) -> Option<SizeChange> {
        let Self { container_name: name, resource, .. } = *self;
        let desired = self.desired_size().request;
        let recommended = self.recommended_request(desired);
        let request = self.clamp(recommended.unwrap_or(desired));
        if request == desired {
            return None;
        }
        let is_increase = request > desired;
        let follows_usage = recommended.is_some_and(|recommended| (recommended > desired) == is_increase);
        if self.lacks_ceiling(self.size_for(request)) && self.clamp(desired) == desired {
            return None;
        }
        let reason = if !follows_usage {
            format!("the {resource} of container {name} is out of bounds")
        } else if !is_increase {
            format!("container {name} has used less {resource} for a while")
        } else if self.history.shortage.is_none() && recommended == Some(self.long_term_request()) {
            format!("container {name} has needed more {resource} in the last days")
        } else if let Some(shortage) = self.history.shortage {
            format!("container {name} {}", shortage.description())
        } else {
            format!("container {name} uses nearly all the {resource} that it requests")
        };
        Some(SizeChange { size: self.size_for(request), reason })
    }

    pub fn is_memory_decrease_pending(&self) -> bool {
        self.resource == Resource::Memory && self.inputs.pod.is_memory_decrease_pending(self.container_index)
    }

    pub fn scales_memory_limit(&self) -> bool {
        self.resource == Resource::Memory
            && self.container_policy.scales_limits
            && self.desired_size().limit.is_some()
    }

    /// The limit that goes with the highest request that the policy and the node allow.
    pub fn highest_limit(&self) -> u64 {
        let request = self.clamp(self.inputs.node.allocatable[self.resource]);
        self.size_for(request).limit.unwrap_or(request)
    }

    /// The limit that a person gave. Only a policy that restarts a pod to enforce its `maxAllowed` may stay below it.
    pub fn least_ceiling(&self) -> u64 {
        let given = self.history.baseline.limit.unwrap_or(0);
        let enforces_max = self.inputs.policy.mode == UpdateMode::InPlaceOrRecreate
            && self.container_policy.max[self.resource].is_some();
        if enforces_max { given.min(self.highest_limit()) } else { given }
    }

    /// Whether `size` could lead to a kill that the limit which a person gave would have avoided.
    fn lacks_ceiling(&self, size: Size) -> bool {
        let most = size.limit.max(self.inputs.pod.ceiling.bytes());
        self.scales_memory_limit()
            && size.limit < self.desired_size().limit
            && most < Some(self.least_ceiling())
    }

    /// Keeps a request within the policy's bounds, the namespace's LimitRanges and a person's ceiling. Where
    /// bounds conflict, the upper one wins.
    pub fn clamp(&self, request: u64) -> u64 {
        let Self { resource, container_policy: policy, inputs, .. } = *self;
        let ratio = policy.scales_limits.then_some(self.history.baseline);
        let limit_ranges = inputs.node.allowed_container_requests(inputs.pod, resource, ratio);
        let min = policy.min[resource].unwrap_or(0).max(resource.min_request()).max(*limit_ranges.start());
        let mut max = policy.max[resource].unwrap_or(u64::MAX).min(*limit_ranges.end());
        if !policy.scales_limits
            && let Some(fixed_limit) = self.desired_size().limit
        {
            max = max.min(fixed_limit);
        }
        if let (Resource::Memory, Some(ratio), Ceiling::ByPerson(Some(ceiling))) =
            (resource, ratio, inputs.pod.ceiling)
            && ratio.limit.is_some()
        {
            max = max.min(ratio.request_for(ceiling));
        }
        request.max(min).min(max)
    }

    fn desired_size(&self) -> Size {
        Size::of(&self.inputs.pod.desired.containers[self.container_index], self.resource)
    }

    /// A second memory decrease is not recommended until the first has been applied.
    fn recommended_request(&self, desired: u64) -> Option<u64> {
        let half_life = self.inputs.policy.half_life[self.resource];
        let recent =
            self.history.next_request(desired, half_life).map(|request| round_up(request, self.resource));
        let request = match (recent, self.long_term_request()) {
            (Some(recent), floor) if recent >= floor => recent,
            (Some(recent), floor) if recent > desired => floor,
            // The long-term size moves a little with each bucket, which is no reason for a resize.
            (_, floor) if floor.abs_diff(desired) <= desired / 8 => return None,
            (None, floor) if floor < desired => return None,
            (_, floor) => floor,
        };
        (request > desired || !self.is_memory_decrease_pending()).then_some(request)
    }

    /// A memory limit that follows the request must hold the peaks too. A CPU limit is raised within a second instead.
    fn long_term_request(&self) -> u64 {
        let Some(size) = self.long_term else { return 0 };
        let limit = size.limit(self.resource).filter(|_| self.scales_memory_limit());
        let for_limit = limit.map_or(0, |limit| self.history.baseline.request_for(limit));
        round_up(size.request(self.resource).max(for_limit) as f64, self.resource)
    }

    fn size_for(&self, request: u64) -> Size {
        let desired_limit = self.desired_size().limit;
        if !self.container_policy.scales_limits {
            return Size { request, limit: desired_limit };
        }
        // A limit above the machine's capacity is useless, and Docker refuses it.
        let max_limit = self.inputs.node.capacity[self.resource].max(request).max(desired_limit.unwrap_or(0));
        let scaled = self.history.baseline.scaled_to(request, self.resource);
        Size { request, limit: scaled.limit.map(|limit| limit.min(max_limit)) }
    }
}
