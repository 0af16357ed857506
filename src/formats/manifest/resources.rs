//! Writes requests and limits as Kubernetes does.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::model::{PerResource, Quantity, Resource, Resources};

/// Serializes as an object such as `{"limits": {"cpu": "500m"}}`.
#[derive(Serialize)]
pub struct ResourceRequirements {
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    limits: ResourceList,
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    requests: ResourceList,
}

/// Serializes as an object such as `{"cpu": "500m"}`.
#[derive(Serialize)]
struct ResourceList {
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<QuantityText>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<QuantityText>,
}

struct QuantityText(Quantity);

impl From<&Resources> for ResourceRequirements {
    fn from(resources: &Resources) -> Self {
        Self { limits: resources.limits.into(), requests: resources.requests.into() }
    }
}

impl From<PerResource<Option<u64>>> for ResourceList {
    fn from(amounts: PerResource<Option<u64>>) -> Self {
        Self {
            cpu: amounts.cpu.map(|amount| QuantityText(Resource::Cpu.quantity(amount))),
            memory: amounts.memory.map(|amount| QuantityText(Resource::Memory.quantity(amount))),
        }
    }
}

impl ResourceList {
    fn is_empty(&self) -> bool {
        self.cpu.is_none() && self.memory.is_none()
    }
}

impl Serialize for QuantityText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl Resources {
    pub fn to_json(self) -> Value {
        json!(ResourceRequirements::from(&self))
    }
}

impl PerResource<Option<u64>> {
    pub fn to_json(self) -> Value {
        json!(ResourceList::from(self))
    }
}
