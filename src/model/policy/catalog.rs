//! The objects that the node stores besides pods: priority classes, namespaces, LimitRanges, quotas, adoption
//! rules and its own Node object.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{
    Invalid, LimitRange, PodKey, PodSpec, PreemptionPolicy, Quota, StoredRule, check_dns_label, check_key,
    check_label, check_subdomain, closest, reject,
};

pub const NODE_CRITICAL: &str = "system-node-critical";
const BUILT_IN: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), (NODE_CRITICAL, 2_000_001_000)];
const HIGHEST_USER_DEFINABLE_PRIORITY: i32 = 1_000_000_000;
const MAX_OWNERS: usize = 20;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PriorityClass {
    pub name: String,
    pub value: i32,
    /// New pods that name no class and no priority get this one.
    pub global_default: bool,
    pub preemption_policy: PreemptionPolicy,
    pub description: String,
}

/// A namespace need not be declared: one exists as soon as a pod is in it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Namespace {
    pub name: String,
    pub labels: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalog {
    priority_classes: BTreeMap<String, PriorityClass>,
    pub namespaces: BTreeMap<String, Namespace>,
    #[serde(default)]
    pub node: NodeSettings,
    #[serde(default)]
    pub limit_ranges: ByNamespace<LimitRange>,
    #[serde(default)]
    pub quotas: ByNamespace<Quota>,
    #[serde(default)]
    pub rules: ByNamespace<StoredRule>,
    /// The objects that were last applied from `staticPodPath`. Each is removed once its manifest is gone.
    #[serde(default)]
    pub static_objects: BTreeSet<StaticObject>,
}

/// Namespaces are not among these, because the removal of one would delete pods that were never in the folder.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StaticObject {
    Rule { namespace: String, name: String },
    Pod(PodKey),
    LimitRange { namespace: String, name: String },
    Quota { namespace: String, name: String },
    PriorityClass(String),
}

/// Objects that are keyed by namespace and then by name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ByNamespace<T>(BTreeMap<String, BTreeMap<String, T>>);

impl<T> ByNamespace<T> {
    pub fn of(&self, namespace: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        self.0.get(namespace).into_iter().flat_map(BTreeMap::values)
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&T> {
        self.0.get(namespace)?.get(name)
    }

    pub fn get_mut(&mut self, namespace: &str, name: &str) -> Option<&mut T> {
        self.0.get_mut(namespace)?.get_mut(name)
    }

    /// An empty `namespace` means all.
    pub fn of_or_all(&self, namespace: &str) -> impl Iterator<Item = &T> {
        let chosen = self.0.iter().filter(move |(own, _)| namespace.is_empty() || *own == namespace);
        chosen.flat_map(|(_, named)| named.values())
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn put(&mut self, namespace: &str, name: &str, object: T) -> Option<T> {
        self.0.entry(namespace.to_owned()).or_default().insert(name.to_owned(), object)
    }

    pub fn remove(&mut self, namespace: &str, name: &str) -> Option<T> {
        let removed = self.0.get_mut(namespace)?.remove(name);
        self.0.retain(|_, named| !named.is_empty());
        removed
    }

    /// Returns whether the namespace had any objects.
    pub fn remove_all(&mut self, namespace: &str) -> bool {
        self.0.remove(namespace).is_some()
    }
}

/// The `spec` of a Node manifest.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSettings {
    /// Each of these owners has turned off preemption for resizes on this node.
    pub preemption_disabled_by: Vec<String>,
}

impl NodeSettings {
    pub fn check(&self) -> Result<(), Invalid> {
        let owners = &self.preemption_disabled_by;
        if owners.len() > MAX_OWNERS {
            reject!(
                "disableResizePreemption names {} owners, and may name at most {MAX_OWNERS}",
                owners.len()
            );
        }
        for (index, owner) in owners.iter().enumerate() {
            check_key("owner", owner)?;
            if owners[..index].contains(owner) {
                reject!("disableResizePreemption names {owner:?} twice");
            }
        }
        Ok(())
    }
}

impl PriorityClass {
    pub fn check(&self) -> Result<(), Invalid> {
        check_subdomain("priority class", &self.name)?;
        if self.name.starts_with("system-") {
            reject!("priority class {:?}: names that start with \"system-\" are reserved", self.name);
        }
        if self.value > HIGHEST_USER_DEFINABLE_PRIORITY {
            reject!(
                "priority class {:?}: its value may be at most {HIGHEST_USER_DEFINABLE_PRIORITY}",
                self.name
            );
        }
        Ok(())
    }

    /// Gives a pod that names this class its priority.
    pub fn apply_to(&self, spec: &mut PodSpec) -> Result<(), Invalid> {
        if spec.priority != 0 && spec.priority != self.value {
            reject!(
                "its priority is {}, and its class {:?} has {}; give only the class",
                spec.priority,
                self.name,
                self.value
            );
        }
        spec.priority = self.value;
        spec.priority_class = Some(self.name.clone());
        if self.preemption_policy == PreemptionPolicy::Never {
            spec.preemption_policy = PreemptionPolicy::Never;
        }
        Ok(())
    }
}

impl Namespace {
    pub fn check(&self) -> Result<(), Invalid> {
        check_dns_label("namespace", &self.name)?;
        self.labels.iter().try_for_each(|(key, value)| check_label(key, value))
    }
}

impl Catalog {
    /// The built-in classes come last.
    pub fn priority_classes(&self) -> impl Iterator<Item = PriorityClass> {
        let built_in = BUILT_IN.map(|(name, value)| PriorityClass {
            name: name.to_owned(),
            value,
            ..PriorityClass::default()
        });
        self.priority_classes.values().cloned().chain(built_in)
    }

    /// Returns the class that this one replaces.
    pub fn put_priority_class(&mut self, class: PriorityClass) -> Result<Option<PriorityClass>, Invalid> {
        class.check()?;
        let name = &class.name;
        for other in self.priority_classes.values() {
            if other.name == *name
                && (other.value, other.preemption_policy) != (class.value, class.preemption_policy)
            {
                reject!(
                    "priority class {name:?}: its value and preemptionPolicy cannot change; delete it first"
                );
            }
            if other.name != *name && other.global_default && class.global_default {
                reject!("priority class {name:?}: {:?} is the global default already", other.name);
            }
        }
        Ok(self.priority_classes.insert(name.clone(), class))
    }

    /// Pods that have the class keep their priority.
    pub fn remove_priority_class(&mut self, name: &str) -> Result<Option<PriorityClass>, Invalid> {
        if BUILT_IN.iter().any(|(built_in, _)| *built_in == name) {
            reject!("priority class {name:?} is built in, and cannot be deleted");
        }
        Ok(self.priority_classes.remove(name))
    }

    /// The priority of a pod that asks for none.
    pub fn default_priority(&self) -> i32 {
        self.priority_classes.values().find(|class| class.global_default).map_or(0, |class| class.value)
    }

    /// Sets a new pod's priority from the class that it names, or from the global default.
    pub fn resolve_priority(&self, spec: &mut PodSpec) -> Result<(), Invalid> {
        let classes: Vec<PriorityClass> = self.priority_classes().collect();
        let Some(name) = spec.priority_class.clone() else {
            let default = classes.iter().find(|class| class.global_default && spec.priority == 0);
            return match default {
                Some(class) => class.apply_to(spec),
                None => Ok(()),
            };
        };
        if let Some(class) = classes.iter().find(|class| class.name == name) {
            return class.apply_to(spec);
        }
        match closest(&name, classes.iter().map(|class| &*class.name)) {
            Some(likely) => reject!("there is no priority class {name:?}; did you mean {likely}?"),
            None => reject!("there is no priority class {name:?}; apply a PriorityClass of that name first"),
        }
    }
}
