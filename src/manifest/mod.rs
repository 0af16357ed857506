//! Kubernetes YAML and JSON, to and from the model. It decides nothing.

mod field;
mod pod;
mod text;
mod write;
mod yaml;

#[cfg(test)]
mod tests;

use crate::model::{Invalid, PodDefinition, closest, reject};

pub use field::Field;
pub use write::{amounts_to_json, pod_to_json, resources_to_json, without_empty};
pub use yaml::{Yaml, documents, to_yaml};

const KINDS: [&str; 2] = ["Pod", "List"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodManifest {
    pub definition: PodDefinition,
    /// The paths of the fields that it sets and resizelet does not honour.
    pub ignored: Vec<String>,
}

/// Reads a whole file. `namespace` is the one that the user named, if any.
pub fn read(bytes: &[u8], namespace: Option<&str>) -> Result<Vec<PodManifest>, Invalid> {
    let documents = documents(bytes)?;
    if documents.is_empty() {
        reject!("line 1: it is empty: there is no manifest in it");
    }
    let mut objects = Vec::new();
    for document in &documents {
        read_object(&Field::root(document), namespace, &mut objects)?;
    }
    Ok(objects)
}

fn read_object(
    object: &Field<'_>,
    namespace: Option<&str>,
    objects: &mut Vec<PodManifest>,
) -> Result<(), Invalid> {
    let top = object.open_mapping()?;
    let kind = top.require("kind")?;
    match &*kind.text()? {
        "Pod" => objects.push(pod::read(object, namespace)?),
        "List" | "PodList" => {
            let list = object.mapping(&["apiVersion", "kind", "metadata", "items"])?;
            for item in list.read("items", Field::items)?.unwrap_or_default() {
                read_object(&item, namespace, objects)?;
            }
        }
        other => {
            let advice = match closest(other, KINDS) {
                Some(likely) => format!("did you mean {likely}?"),
                None => format!("it takes {}", KINDS.join(", ")),
            };
            return Err(kind.error(format_args!("resizelet does not take a {other:?}; {advice}")));
        }
    }
    Ok(())
}
