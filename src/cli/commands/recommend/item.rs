//! One workload's present size beside the size that it should have on its machine.

use std::time::Duration;

use crate::cli::pod_view::PodView;
use crate::cli::render::workloads::pod_name;
use crate::formats::proto;
use crate::host::workload::parse_owner;
use crate::model::{Amounts, Bucket, PerResource, Resource, Resources};
use crate::sizing::recommendation::{Problem, UsageSummary, ceiling_for, round_up};
use crate::v1;

const START_MARGIN: f64 = 1.25;

pub struct Item {
    /// The pod's name if it has one, and else the target or the name in the file.
    pub name: String,
    /// It is `None` for a history from a file that is not applied.
    pub workload: Option<v1::Workload>,
    pub present: Resources,
    pub present_ceiling: Option<u64>,
    pub summary: Option<UsageSummary>,
    /// It is `None` if there is too little history.
    pub recommended: Option<Recommended>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Recommended {
    pub resources: Resources,
    pub ceiling: u64,
}

impl Item {
    pub fn of_file(name: &str, history: &[Bucket], min_history: Duration) -> Self {
        let summary = UsageSummary::of(history);
        let limits = summary.as_ref().map(|summary| summary.limits).unwrap_or_default();
        let recommended = summary.as_ref().filter(|summary| summary.covers(min_history)).map(|summary| {
            let resources = summary.size();
            Recommended {
                resources,
                ceiling: ceiling_for(resources.memory_limit_or_max(), limits.memory, None),
            }
        });
        let present = Resources { limits, ..Resources::default() };
        Self { name: name.to_owned(), workload: None, present, present_ceiling: None, summary, recommended }
    }

    pub fn problems(&self) -> &[Problem] {
        self.summary.as_ref().map_or(&[], |summary| &summary.problems)
    }

    /// What is set aside for the workload now: its request, or else its limit. It is `None` if it has neither.
    pub fn set_aside(&self, resource: Resource) -> Option<u64> {
        self.present.requests[resource].or(self.present.limit(resource))
    }

    pub fn freed(&self, resource: Resource) -> Option<u64> {
        Some(self.set_aside(resource)?.saturating_sub(self.recommended?.resources.request(resource)))
    }
}

/// The node and its pods, as far as they bound a recommendation.
pub struct Machine {
    capacity: Amounts,
    allocatable: Amounts,
    pub pods: Vec<PodView>,
    min_history: Duration,
}

impl Machine {
    pub fn new(node: &v1::Node, pods: Vec<v1::Pod>, min_history: Duration) -> Self {
        Self {
            capacity: proto::amounts(node.capacity),
            allocatable: proto::amounts(node.allocatable),
            pods: pods.into_iter().map(PodView::from).collect(),
            min_history,
        }
    }

    pub fn pod_of(&self, workload: &v1::Workload) -> Option<&PodView> {
        let uid = &workload.pod.as_ref()?.uid;
        self.pods.iter().find(|pod| pod.metadata.uid == *uid)
    }

    pub fn item(&self, workload: &v1::Workload, summary: Option<UsageSummary>) -> Item {
        let pod = self.pod_of(workload);
        let container =
            pod.and_then(|pod| pod.containers().find(|(spec, _)| spec.name == workload.container));
        let limits = match workload.limits {
            Some(_) => proto::resource_list(workload.limits),
            None => summary.as_ref().map(|summary| summary.limits).unwrap_or_default(),
        };
        let present = match container {
            Some((_, status)) => proto::resources(status.actual),
            None => Resources { limits, ..Resources::default() },
        };
        let present_ceiling = pod.and_then(|pod| Some(pod.status.memory_ceiling.as_ref()?.ceiling_bytes));
        let recommended =
            summary.as_ref().filter(|summary| summary.covers(self.min_history)).map(|summary| {
                let is_guaranteed = pod.is_some_and(|pod| pod.status.qos_class() == v1::QosClass::Guaranteed);
                let mut size = if is_guaranteed { guaranteed_size(summary) } else { summary.size() };
                size.limits.memory = size.limits.memory.max(limit_for_start(workload, present));
                let resources = self.fit(size);
                let may_use = present_ceiling.or(present.limit(Resource::Memory));
                let ceiling =
                    ceiling_for(resources.memory_limit_or_max(), may_use, Some(self.allocatable.memory));
                Recommended { resources, ceiling }
            });
        let name = match (&workload.pod, pod) {
            (Some(key), Some(pod)) if pod.containers().count() > 1 => {
                format!("{}/{}", pod_name(key), workload.container)
            }
            (Some(key), _) => pod_name(key),
            (None, _) => workload.target.clone(),
        };
        Item { name, workload: Some(workload.clone()), present, present_ceiling, summary, recommended }
    }

    /// A limit above the machine's capacity is useless, and Docker refuses it.
    fn fit(&self, size: Resources) -> Resources {
        let most = |resource: Resource| resource.quantity(self.capacity[resource]).rounded_down().amount;
        let capped = |amounts: PerResource<Option<u64>>| {
            PerResource::from_fn(|resource| amounts[resource].map(|amount| amount.min(most(resource))))
        };
        Resources { requests: capped(size.requests), limits: capped(size.limits) }
    }
}

/// A container has no brake in the first moments after a start, so its limit must hold what its last start took. The
/// history may not reach back that far.
fn limit_for_start(workload: &v1::Workload, present: Resources) -> Option<u64> {
    parse_owner(&workload.target).ok().filter(|owner| !owner.kind.capabilities.keeps_memory_high)?;
    let with_margin = round_up(workload.peak_memory_bytes? as f64 * START_MARGIN, Resource::Memory);
    Some(with_margin.min(present.memory_limit_or_max()))
}

/// A Guaranteed pod must keep each request equal to its limit. It reserves all of its CPU limit, so that is sized by
/// the peak, unless the pod is throttled.
fn guaranteed_size(summary: &UsageSummary) -> Resources {
    let Resources { requests, mut limits } = summary.size();
    if !summary.problems.iter().any(|problem| matches!(problem, Problem::Throttled { .. })) {
        limits.cpu = requests.cpu.max(Some(round_up(summary.peak_cpu as f64 * 1.25, Resource::Cpu)));
    }
    Resources { requests: limits, limits }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::MI;

    #[test]
    fn a_containers_limit_holds_what_its_start_took_and_its_request_does_not() {
        let size = Some(Amounts { cpu: 8000, memory: 8192 * MI }.into());
        let node = v1::Node { capacity: size, allocatable: size, ..Default::default() };
        let idle = [Bucket { seconds: 300, pinned_peak: MI, ..Bucket::default() }];
        for (target, present, expected) in [
            ("docker:a", 512, 200),
            ("podman:a", 512, 200),
            ("docker:a", 170, 170),
            ("unit:a.service", 512, 32),
        ] {
            let workload = v1::Workload {
                target: target.into(),
                limits: Some(v1::ResourceList { cpu_millis: None, memory_bytes: Some(present * MI) }),
                peak_memory_bytes: Some(160 * MI),
                ..Default::default()
            };
            let item =
                Machine::new(&node, Vec::new(), Duration::ZERO).item(&workload, UsageSummary::of(&idle));
            let Resources { requests, limits } = item.recommended.unwrap().resources;
            assert_eq!((requests.memory, limits.memory), (Some(8 * MI), Some(expected * MI)), "{target}");
        }
    }
}
