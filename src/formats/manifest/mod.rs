//! Converts Kubernetes manifests, in YAML or JSON, to and from the model.

mod adoption_rule;
mod autoscaler;
mod budget;
mod catalog;
mod field;
mod files;
mod limit_range;
mod metadata;
mod node;
mod patch;
mod pod;
mod probe;
mod quota;
mod resources;
mod security;
mod selector;
mod size_limits;
mod syntax_error;
mod volume;
mod write;
mod yaml;

#[cfg(test)]
mod tests;

use crate::model::{
    AdoptionRule, Budget, Invalid, LimitRange, Namespace, NodeSettings, PodDefinition, PodKey, PriorityClass,
    Quota, ScalingPolicy, closest, reject,
};

pub use field::Field;
pub use files::{files_in, manifests_in_folder, read_all, read_file, read_policy, refuse_skipped_manifests};
pub use node::node_to_json;
pub use patch::Patch;
pub use pod::ReadOptions;
pub use quota::quota_to_json;
pub use resources::ResourceRequirements;
pub use write::{pod_to_json, pod_to_short_json, without_empty};
pub use yaml::{Yaml, documents, to_yaml};

const KINDS: [&str; 8] =
    ["Pod", adoption_rule::KIND, "PriorityClass", "Namespace", "LimitRange", "ResourceQuota", "Node", "List"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Manifest {
    pub object: Object,
    /// The paths of the fields that the manifest sets and resizelet ignores.
    pub ignored: Vec<String>,
    /// A pod that names an image is read a second time, as one that runs it. Which of the two applies may depend on
    /// the daemon, so an error here counts only once this is chosen.
    with_images: Option<Box<Result<Self, Invalid>>>,
}

impl Manifest {
    pub fn new(object: Object) -> Self {
        Self { object, ignored: Vec::new(), with_images: None }
    }

    /// The pod's key, if this is a pod that could run an image.
    pub fn pod_with_images(&self) -> Option<&PodKey> {
        match &self.object {
            Object::Pod(pod) if self.with_images.is_some() => Some(&pod.key),
            _ => None,
        }
    }

    /// Makes this the manifest of a pod that runs its images, if it names any.
    pub fn run_images(&mut self) -> Result<(), Invalid> {
        if let Some(with_images) = self.with_images.take() {
            *self = (*with_images)?;
        }
        Ok(())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Object {
    Pod(Box<PodDefinition>),
    Rule(Box<AdoptionRule>),
    PriorityClass(PriorityClass),
    Namespace(Namespace),
    LimitRange(Box<LimitRange>),
    Quota(Quota),
    /// The string is the node's name in the manifest.
    Node(String, NodeSettings),
}

impl Object {
    /// Returns the kind and name as kubectl prints them, such as `pod/web`.
    pub fn title(&self) -> String {
        match self {
            Self::Pod(pod) => format!("pod/{}", pod.key.name),
            Self::Rule(rule) => format!("adoptionrule/{}", rule.name),
            Self::PriorityClass(class) => format!("priorityclass/{}", class.name),
            Self::Namespace(namespace) => format!("namespace/{}", namespace.name),
            Self::LimitRange(range) => format!("limitrange/{}", range.name),
            Self::Quota(quota) => format!("resourcequota/{}", quota.name),
            Self::Node(name, _) => format!("node/{name}"),
        }
    }

    /// Returns `None` for a kind that is not namespaced.
    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::Pod(pod) => Some(&pod.key.namespace),
            Self::Rule(rule) => Some(&rule.namespace),
            Self::LimitRange(range) => Some(&range.namespace),
            Self::Quota(quota) => Some(&quota.namespace),
            Self::PriorityClass(_) | Self::Namespace(_) | Self::Node(..) => None,
        }
    }

    pub fn runs_images(&self) -> bool {
        matches!(self, Self::Pod(pod) if pod.spec.images.is_some())
    }

    /// Objects are applied in this order: a pod may refer to the others, and a rule must not take a pod's workload.
    pub fn place_in_order(&self) -> u8 {
        match self {
            Self::Pod(_) => 1,
            Self::Rule(_) => 2,
            _ => 0,
        }
    }

    /// Returns the object as a person would write it, without a status and the defaults of a pod.
    pub fn to_manifest(&self) -> serde_json::Value {
        let mut object = if let Self::Pod(pod) = self { pod_to_short_json(pod) } else { self.to_json() };
        if let Some(fields) = object.as_object_mut() {
            fields.shift_remove("status");
        }
        object
    }

    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Rule(rule) => adoption_rule::to_json(rule),
            Self::Pod(pod) => pod_to_json(pod),
            Self::PriorityClass(class) => catalog::priority_class_to_json(class),
            Self::Namespace(namespace) => catalog::namespace_to_json(namespace),
            Self::LimitRange(range) => limit_range::limit_range_to_json(range),
            Self::Quota(quota) => quota_to_json(quota, None),
            Self::Node(name, settings) => node_to_json(name, settings),
        }
    }
}

/// Reads every object in a file.
pub fn read(bytes: &[u8], options: ReadOptions<'_>) -> Result<Vec<Manifest>, Invalid> {
    read_each(bytes, |field, kind| read_object(field, kind, options))
}

/// Reads a scheduler's policy file.
pub fn read_budgets(bytes: &[u8]) -> Result<Vec<Budget>, Invalid> {
    read_each(bytes, |field, kind| {
        kind.require_text(budget::KIND)?;
        budget::read(field)
    })
}

/// Reads an autoscaler's policy file.
pub fn read_scaling_policies(bytes: &[u8]) -> Result<Vec<ScalingPolicy>, Invalid> {
    read_each(bytes, |field, kind| {
        kind.require_text(autoscaler::KIND)?;
        autoscaler::read(field)
    })
}

/// Calls `read` with each object and its `kind` field. A `List` is replaced by its items.
fn read_each<T>(
    bytes: &[u8],
    read: impl Fn(&Field<'_>, &Field<'_>) -> Result<T, Invalid>,
) -> Result<Vec<T>, Invalid> {
    let documents = documents(bytes)?;
    if documents.is_empty() {
        reject!("line 1: it is empty: there is no manifest in it");
    }
    let mut objects = Vec::new();
    let mut unread: Vec<Field<'_>> = documents.iter().rev().map(Field::root).collect();
    while let Some(field) = unread.pop() {
        let kind = field.any_mapping()?.require("kind")?;
        if ["List", "PodList", "PodDisruptionBudgetList"].contains(&&*kind.text()?) {
            let items =
                field.mapping(&["apiVersion", "kind", "metadata", "items"])?.read("items", Field::items)?;
            unread.extend(items.into_iter().flatten().rev());
        } else {
            objects.push(read(&field, &kind)?);
        }
    }
    Ok(objects)
}

fn read_object(field: &Field<'_>, kind: &Field<'_>, options: ReadOptions<'_>) -> Result<Manifest, Invalid> {
    let namespace = options.namespace;
    let mut ignored = Vec::new();
    let object = match &*kind.text()? {
        "Pod" => return read_pod(field, options),
        adoption_rule::KIND => Object::Rule(Box::new(adoption_rule::read(field, namespace, &mut ignored)?)),
        "PriorityClass" => Object::PriorityClass(catalog::priority_class(field, &mut ignored)?),
        "Namespace" => Object::Namespace(catalog::namespace(field, &mut ignored)?),
        "LimitRange" => Object::LimitRange(Box::new(limit_range::read(field, namespace, &mut ignored)?)),
        "ResourceQuota" => Object::Quota(quota::read(field, namespace, &mut ignored)?),
        "Node" => node::read(field, &mut ignored).map(|(name, settings)| Object::Node(name, settings))?,
        other => {
            let advice = match closest(other, KINDS) {
                _ if other == budget::KIND => {
                    "budgets span nodes, so give it to resizelet-scheduler --policy".to_owned()
                }
                _ if other == autoscaler::KIND => "give it to resizelet-autoscaler --policy".to_owned(),
                Some(likely) => format!("did you mean {likely}?"),
                None => format!("it takes {}", KINDS.join(", ")),
            };
            return Err(kind.error(format_args!("resizelet does not take a {other:?}; {advice}")));
        }
    };
    Ok(Manifest { object, ignored, with_images: None })
}

fn read_pod(field: &Field<'_>, options: ReadOptions<'_>) -> Result<Manifest, Invalid> {
    let mut ignored = Vec::new();
    let pod = pod::read(field, options, &mut ignored)?;
    let read_with_images = || {
        let mut ignored = Vec::new();
        let again = pod::read(field, ReadOptions { runs_images: true, ..options }, &mut ignored)
            .map_err(|why| why.within(&pod.key))?;
        // A generated name would differ at the second reading.
        let again = PodDefinition { key: pod.key.clone(), ..again }.validated()?;
        Ok(Manifest { object: Object::Pod(Box::new(again)), ignored, with_images: None })
    };
    let with_images = pod.could_run_images().then(|| Box::new(read_with_images()));
    Ok(Manifest { object: Object::Pod(Box::new(pod)), ignored, with_images })
}
