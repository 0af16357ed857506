//! Kubernetes YAML and JSON, to and from the model. It decides nothing.

mod catalog;
mod field;
mod limits;
mod patch;
mod pod;
mod text;
mod write;
mod yaml;

#[cfg(test)]
mod tests;

use crate::model::{Invalid, Namespace, PodDefinition, PriorityClass, closest, reject};

pub use field::Field;
pub use limits::LARGEST_FILE;
pub use patch::Patch;
pub use write::{pod_to_json, without_empty};
pub use yaml::{Yaml, documents, to_yaml};

const KINDS: [&str; 4] = ["Pod", "PriorityClass", "Namespace", "List"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Manifest {
    pub object: Object,
    /// The paths of the fields that it sets and resizelet does not honour.
    pub ignored: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Object {
    Pod(Box<PodDefinition>),
    PriorityClass(PriorityClass),
    Namespace(Namespace),
}

impl Object {
    /// Such as `pod/web`.
    pub fn title(&self) -> String {
        match self {
            Self::Pod(pod) => format!("pod/{}", pod.key.name),
            Self::PriorityClass(class) => format!("priorityclass/{}", class.name),
            Self::Namespace(namespace) => format!("namespace/{}", namespace.name),
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Pod(pod) => pod_to_json(pod),
            Self::PriorityClass(class) => catalog::priority_class_to_json(class),
            Self::Namespace(namespace) => catalog::namespace_to_json(namespace),
        }
    }
}

/// Reads a whole file. `namespace` is the one that the user named, if any.
pub fn read(bytes: &[u8], namespace: Option<&str>) -> Result<Vec<Manifest>, Invalid> {
    let documents = documents(bytes)?;
    if documents.is_empty() {
        reject!("line 1: it is empty: there is no manifest in it");
    }
    let mut manifests = Vec::new();
    for document in &documents {
        read_object(&Field::root(document), namespace, &mut manifests)?;
    }
    Ok(manifests)
}

fn read_object(
    field: &Field<'_>,
    namespace: Option<&str>,
    manifests: &mut Vec<Manifest>,
) -> Result<(), Invalid> {
    let kind = field.open_mapping()?.require("kind")?;
    let mut ignored = Vec::new();
    let object = match &*kind.text()? {
        "Pod" => Object::Pod(Box::new(pod::read(field, namespace, &mut ignored)?)),
        "PriorityClass" => Object::PriorityClass(catalog::priority_class(field, &mut ignored)?),
        "Namespace" => Object::Namespace(catalog::namespace(field, &mut ignored)?),
        "List" | "PodList" => {
            let items =
                field.mapping(&["apiVersion", "kind", "metadata", "items"])?.read("items", Field::items)?;
            return items
                .unwrap_or_default()
                .iter()
                .try_for_each(|item| read_object(item, namespace, manifests));
        }
        other => {
            let advice = match closest(other, KINDS) {
                Some(likely) => format!("did you mean {likely}?"),
                None => format!("it takes {}", KINDS.join(", ")),
            };
            return Err(kind.error(format_args!("resizelet does not take a {other:?}; {advice}")));
        }
    };
    manifests.push(Manifest { object, ignored });
    Ok(())
}
