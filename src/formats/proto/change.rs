//! Converts the changes that a resize asks for.

use crate::model::{Change, PerResource, ResourceChanges, SizingChange};
use crate::v1::{self, change::Action};

impl Change {
    pub fn from_wire(change: Option<v1::Change>) -> Self {
        match change.and_then(|change| change.action) {
            None => Self::Keep,
            Some(Action::Set(amount)) => Self::Set(amount),
            Some(Action::Remove(_)) => Self::Remove,
        }
    }

    pub fn into_wire(self) -> Option<v1::Change> {
        let action = match self {
            Self::Keep => return None,
            Self::Set(amount) => Action::Set(amount),
            Self::Remove => Action::Remove(v1::change::Remove {}),
        };
        Some(v1::Change { action: Some(action) })
    }
}

impl From<ResourceChanges> for v1::ResourceChanges {
    fn from(changes: ResourceChanges) -> Self {
        let list = |list: PerResource<Change>| {
            Some(v1::ResourceListChanges {
                cpu_millis: list.cpu.into_wire(),
                memory_bytes: list.memory.into_wire(),
            })
        };
        Self { requests: list(changes.requests), limits: list(changes.limits) }
    }
}

fn resource_changes(changes: Option<v1::ResourceChanges>) -> ResourceChanges {
    let list = |list: Option<v1::ResourceListChanges>| {
        let list = list.unwrap_or_default();
        PerResource { cpu: Change::from_wire(list.cpu_millis), memory: Change::from_wire(list.memory_bytes) }
    };
    let changes = changes.unwrap_or_default();
    ResourceChanges { requests: list(changes.requests), limits: list(changes.limits) }
}

impl SizingChange {
    pub fn from_wire(request: &v1::ResizePodRequest) -> Self {
        let containers = request
            .containers
            .iter()
            .map(|container| (container.name.clone(), resource_changes(container.resources)));
        Self { pod: resource_changes(request.resources), containers: containers.collect() }
    }

    pub fn into_wire(self, namespace: &str, name: &str) -> v1::ResizePodRequest {
        let containers = self
            .containers
            .into_iter()
            .map(|(name, changes)| v1::ContainerResize { name, resources: Some(changes.into()) });
        v1::ResizePodRequest {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            containers: containers.collect(),
            resources: Some(self.pod.into()),
            ..Default::default()
        }
    }
}
