//! Priority classes and namespaces.

use super::definition::{preemption_policy, preemption_policy_to_wire};
use crate::model::{Invalid, Namespace, PriorityClass};
use crate::v1;

impl PriorityClass {
    pub fn from_wire(class: v1::PriorityClass) -> Result<Self, Invalid> {
        let v1::PriorityClass { name, value, global_default, description, .. } = class;
        Ok(Self {
            name,
            value,
            global_default,
            description,
            preemption_policy: preemption_policy(class.preemption_policy)?,
        })
    }

    pub fn into_wire(self) -> v1::PriorityClass {
        let Self { name, value, global_default, description, preemption_policy } = self;
        v1::PriorityClass {
            name,
            value,
            global_default,
            description,
            preemption_policy: preemption_policy_to_wire(preemption_policy),
        }
    }
}

impl Namespace {
    pub fn from_wire(v1::Namespace { name, labels }: v1::Namespace) -> Self {
        Self { name, labels }
    }

    pub fn into_wire(self) -> v1::Namespace {
        v1::Namespace { name: self.name, labels: self.labels }
    }
}
