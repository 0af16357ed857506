//! The three kinds of patch that `kubectl patch` takes.

use json_patch::PatchOperation;
use serde_json::{Map, Value};

use super::metadata::namespace_of;
use super::{Field, ReadOptions, Yaml, documents, pod, read_each, size_limits};
use crate::model::{Invalid, PodDefinition, PodKey, reject};

pub enum Patch {
    /// A strategic merge patch or a merge patch. Both merge containers by name, and remove a field only if it
    /// is set to `null`.
    Merge(Map<String, Value>),
    /// A JSON Patch, as RFC 6902 defines it.
    Operations(json_patch::Patch),
}

impl Patch {
    /// Parses JSON or YAML. `is_json_patch` is true for `--type json`.
    pub fn parse(text: &[u8], is_json_patch: bool) -> Result<Self, Invalid> {
        let Ok([document]) = <[Yaml; 1]>::try_from(documents(text)?) else {
            reject!("it must be one JSON or YAML document")
        };
        match (document.to_json(), is_json_patch) {
            (Value::Object(fields), false) if fields.contains_key("containers") => {
                reject!("containers belong under spec")
            }
            (Value::Object(fields), false) => Ok(Self::Merge(fields)),
            (Value::Array(_), false) => reject!("it is a list of operations, which needs --type json"),
            (Value::Array(operations), true) if operations.len() > size_limits::MAX_PATCH_OPERATIONS => {
                reject!(
                    "it has {} operations, and the most is {}",
                    operations.len(),
                    size_limits::MAX_PATCH_OPERATIONS
                )
            }
            (operations @ Value::Array(_), true) => serde_json::from_value(operations)
                .map(Self::Operations)
                .map_err(|why| Invalid(format!("it is not a JSON patch: {why}"))),
            (_, true) => reject!(
                "--type json takes a list, such as [{{\"op\": \"replace\", \"path\": ..., \"value\": ...}}]"
            ),
            (_, false) => reject!("it must be an object, such as {{\"spec\": {{\"containers\": [...]}}}}"),
        }
    }

    /// Takes each Pod in a file as a merge patch for the pod of its name, and leaves other kinds out.
    pub fn read_pods(bytes: &[u8], namespace: Option<&str>) -> Result<Vec<(PodKey, Self)>, Invalid> {
        let all = read_each(bytes, |object, kind| {
            let Value::Object(mut fields) = object.to_json() else { return Ok(None) };
            if kind.text()? != "Pod" {
                return Ok(None);
            }
            let metadata = object.any_mapping()?.require("metadata")?.any_mapping()?;
            let name = metadata.require("name")?;
            let key = PodKey::new(&namespace_of(&metadata, namespace)?, &name.text()?)
                .map_err(|why| name.error(why))?;
            fields.shift_remove("status");
            Ok(Some((key, Self::Merge(fields))))
        })?;
        Ok(all.into_iter().flatten().collect())
    }

    /// Patches a Pod object and reads the result. It also returns the paths of the ignored fields.
    pub fn applied_to(
        &self,
        mut pod: Value,
        runs_images: bool,
    ) -> Result<(PodDefinition, Vec<String>), Invalid> {
        match self {
            Self::Merge(fields) => merge_object(&mut pod, fields)?,
            Self::Operations(operations) => apply_operations(&mut pod, operations)?,
        }
        let mut ignored = Vec::new();
        let options = ReadOptions { runs_images, ..ReadOptions::default() };
        Ok((pod::read(&Field::root(&Yaml::from_json(&pod)), options, &mut ignored)?, ignored))
    }
}

/// Checks the size after each operation, because each `copy` can double the tree.
fn apply_operations(target: &mut Value, operations: &[PatchOperation]) -> Result<(), Invalid> {
    for (index, operation) in operations.iter().enumerate() {
        json_patch::patch(target, std::slice::from_ref(operation)).map_err(|mut why| {
            why.operation = index;
            Invalid(why.to_string())
        })?;
        size_limits::check_tree(target)?;
    }
    Ok(())
}

fn merge_object(target: &mut Value, patch: &Map<String, Value>) -> Result<(), Invalid> {
    let mut fields = match target.take() {
        Value::Object(fields) if patch.get("$patch").is_none_or(|directive| directive != "replace") => fields,
        _ => Map::new(),
    };
    for (key, value) in patch.iter().filter(|(key, _)| !key.starts_with('$')) {
        let slot = fields.entry(key).or_insert(Value::Null);
        match value {
            Value::Object(inner) if inner.get("$patch").is_some_and(|directive| directive == "delete") => {
                *slot = Value::Null
            }
            Value::Object(inner) => merge_object(slot, inner)?,
            Value::Array(items) if ["containers", "initContainers"].contains(&&**key) => {
                merge_containers(slot, items)?
            }
            other => *slot = other.clone(),
        }
    }
    for (key, order) in patch {
        let list = key.strip_prefix("$setElementOrder/").and_then(|key| fields.get_mut(key)?.as_array_mut());
        if let (Some(list), Some(order)) = (list, order.as_array()) {
            let position = |item: &Value| order.iter().position(|entry| entry["name"] == item["name"]);
            // An item that the order leaves out may be anywhere.
            if !list.iter().filter_map(position).is_sorted() {
                list.sort_by_key(position);
            }
        }
    }
    *target = fields.into();
    Ok(())
}

fn merge_containers(target: &mut Value, patches: &[Value]) -> Result<(), Invalid> {
    let mut list: Vec<Value> = target.as_array().cloned().unwrap_or_default();
    for patch in patches {
        let Some((fields, name)) = patch.as_object().zip(patch["name"].as_str()) else {
            reject!("each container in a patch needs its name");
        };
        let Some(index) = list.iter().position(|container| container["name"] == name) else {
            let names: Vec<&str> = list.iter().filter_map(|container| container["name"].as_str()).collect();
            reject!(
                "that list has no container {name:?}, and a resize cannot add one; it has: {}",
                names.join(", ")
            );
        };
        if patch["$patch"] == "delete" {
            list.remove(index);
        } else {
            merge_object(&mut list[index], fields)?;
        }
    }
    *target = list.into();
    Ok(())
}
