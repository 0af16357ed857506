//! Requests about priority classes, namespaces and their rules, and the Node object.

use std::collections::BTreeSet;

use crate::model::{LimitRange, Namespace, NodeSettings, PriorityClass, Quota, StaticObject};
use crate::node::Node;
use crate::node::refusal::Refusal;

/// What a request did to what is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Unchanged,
    Created,
    Changed,
}

impl Effect {
    fn of<T: PartialEq>(before: Option<T>, after: &T) -> Self {
        match before {
            None => Self::Created,
            Some(before) if before == *after => Self::Unchanged,
            Some(_) => Self::Changed,
        }
    }
}

fn require_removed<T>(removed: Option<T>, kind: &'static str, name: &str) -> Result<(), Refusal> {
    match removed {
        Some(_) => Ok(()),
        None => Err(Refusal::NoSuch(kind, name.to_owned())),
    }
}

impl Node {
    pub fn apply_priority_class(&mut self, class: &PriorityClass) -> Result<Effect, Refusal> {
        let before = self.state.edit_catalog().put_priority_class(class.clone())?;
        Ok(Effect::of(before, class))
    }

    pub fn delete_priority_class(&mut self, name: &str) -> Result<(), Refusal> {
        require_removed(self.state.edit_catalog().remove_priority_class(name)?, "priority class", name)
    }

    pub fn apply_namespace(&mut self, namespace: &Namespace) -> Result<Effect, Refusal> {
        namespace.check()?;
        let before = self.state.edit_catalog().namespaces.insert(namespace.name.clone(), namespace.clone());
        Ok(Effect::of(before, namespace))
    }

    pub fn apply_limit_range(&mut self, range: LimitRange) -> Result<Effect, Refusal> {
        let range = range.completed()?;
        let before = self.state.edit_catalog().limit_ranges.put(&range.namespace, &range.name, range.clone());
        Ok(Effect::of(before, &range))
    }

    pub fn delete_limit_range(&mut self, namespace: &str, name: &str) -> Result<(), Refusal> {
        require_removed(self.state.edit_catalog().limit_ranges.remove(namespace, name), "limit range", name)
    }

    pub fn apply_quota(&mut self, quota: &Quota) -> Result<Effect, Refusal> {
        quota.check()?;
        let before = self.state.edit_catalog().quotas.put(&quota.namespace, &quota.name, quota.clone());
        Ok(Effect::of(before, quota))
    }

    pub fn delete_quota(&mut self, namespace: &str, name: &str) -> Result<(), Refusal> {
        require_removed(self.state.edit_catalog().quotas.remove(namespace, name), "resource quota", name)
    }

    pub fn set_static_objects(&mut self, objects: BTreeSet<StaticObject>) {
        self.state.edit_catalog().static_objects = objects;
    }

    /// Turning preemption off stops no eviction that has begun.
    pub fn apply_settings(&mut self, settings: &NodeSettings) -> Result<Effect, Refusal> {
        settings.check()?;
        let before = std::mem::replace(&mut self.state.edit_catalog().node, settings.clone());
        Ok(Effect::of(Some(before), settings))
    }
}
