//! Converts between the model and protobuf, for both the daemon and its clients.

mod adoption_rule;
mod catalog;
mod change;
mod definition;
mod history;
mod image;
mod readiness;
mod rules;
mod scheduler;

use jiff::Timestamp;

use crate::model::{Amounts, Author, PerResource, Resource, Resources};
use crate::v1;

pub use definition::{container_from_wire, container_to_wire};
pub use scheduler::one_line;

impl From<PerResource<Option<u64>>> for v1::ResourceList {
    fn from(list: PerResource<Option<u64>>) -> Self {
        Self { cpu_millis: list.cpu, memory_bytes: list.memory }
    }
}

impl From<Amounts> for v1::ResourceList {
    fn from(amounts: Amounts) -> Self {
        Self { cpu_millis: Some(amounts.cpu), memory_bytes: Some(amounts.memory) }
    }
}

pub fn resource_list(list: Option<v1::ResourceList>) -> PerResource<Option<u64>> {
    let list = list.unwrap_or_default();
    PerResource { cpu: list.cpu_millis, memory: list.memory_bytes }
}

pub fn amounts(list: Option<v1::ResourceList>) -> Amounts {
    Amounts::from_fn(|resource| resource_list(list)[resource].unwrap_or(0))
}

impl From<Resources> for v1::Resources {
    fn from(resources: Resources) -> Self {
        Self { requests: Some(resources.requests.into()), limits: Some(resources.limits.into()) }
    }
}

pub fn resources(resources: Option<v1::Resources>) -> Resources {
    let resources = resources.unwrap_or_default();
    Resources { requests: resource_list(resources.requests), limits: resource_list(resources.limits) }
}

/// Pod-level resources are absent on the wire when the pod has none.
pub fn pod_level(resources: Resources) -> Option<v1::Resources> {
    (!resources.is_empty()).then(|| resources.into())
}

impl From<Resource> for v1::Resource {
    fn from(resource: Resource) -> Self {
        match resource {
            Resource::Cpu => Self::Cpu,
            Resource::Memory => Self::Memory,
        }
    }
}

pub fn resource(resource: v1::Resource) -> Option<Resource> {
    Resource::ALL.into_iter().find(|&ours| v1::Resource::from(ours) == resource)
}

impl From<&Author> for v1::Author {
    fn from(author: &Author) -> Self {
        let Author { caller, controller, reason } = author.clone();
        Self { caller, controller: controller.unwrap_or_default(), reason }
    }
}

impl From<v1::Author> for Author {
    fn from(v1::Author { caller, controller, reason }: v1::Author) -> Self {
        Self { caller, controller: Some(controller).filter(|name| !name.is_empty()), reason }
    }
}

pub fn recommended(containers: Vec<v1::RecommendedResources>) -> Vec<(String, Resources)> {
    containers.into_iter().map(|one| (one.container, resources(one.resources))).collect()
}

pub fn recommended_to_wire(containers: Vec<(String, Resources)>) -> Vec<v1::RecommendedResources> {
    containers
        .into_iter()
        .map(|(container, resources)| v1::RecommendedResources {
            container,
            resources: Some(resources.into()),
        })
        .collect()
}

pub fn time_to_wire(time: Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
}

pub fn time(time: Option<prost_types::Timestamp>) -> Option<Timestamp> {
    time.and_then(|time| Timestamp::new(time.seconds, time.nanos).ok())
}
