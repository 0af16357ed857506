//! Reads and writes AdoptionRule manifests.

use serde_json::{Value, json};

use super::metadata::{metadata, namespace_of};
use super::{Field, without_empty};
use crate::model::{AdoptionRule, Invalid, Pattern, Resources};

pub const KIND: &str = "AdoptionRule";
const API_VERSION: &str = "resizelet/v1";

pub fn read(
    object: &Field<'_>,
    namespace: Option<&str>,
    ignored: &mut Vec<String>,
) -> Result<AdoptionRule, Invalid> {
    let top = object.mapping(&["apiVersion", "kind", "metadata", "spec", "status"])?;
    top.require("apiVersion")?.require_text(API_VERSION)?;
    let metadata = metadata(&top, &["namespace", "labels", "annotations"], ignored)?;
    let spec = top.require("spec")?.mapping(&["match", "exclude", "priority", "resources"])?;
    let resources = |field: &Field<'_>| {
        let lists = field.mapping(&["requests", "limits"])?;
        let list = |key| lists.read(key, Field::amounts).map(Option::unwrap_or_default);
        Ok(Resources { requests: list("requests")?, limits: list("limits")? })
    };
    let rule = AdoptionRule {
        namespace: namespace_of(&metadata, namespace)?,
        name: metadata.require("name")?.text()?,
        labels: metadata.read("labels", Field::text_map)?.unwrap_or_default(),
        annotations: metadata.read("annotations", Field::text_map)?.unwrap_or_default(),
        pattern: Pattern::unchecked(&spec.require("match")?.text()?),
        excluded: spec
            .read("exclude", Field::texts)?
            .iter()
            .flatten()
            .map(|text| Pattern::unchecked(text))
            .collect(),
        priority: spec.read("priority", Field::integer)?.unwrap_or_default(),
        resources: spec.read("resources", resources)?.unwrap_or_default(),
    };
    rule.check().map_err(|why| object.error(why))?;
    Ok(rule)
}

pub fn to_json(rule: &AdoptionRule) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": without_empty(json!({
            "name": rule.name,
            "namespace": rule.namespace,
            "labels": rule.labels,
            "annotations": rule.annotations,
        })),
        "spec": without_empty(json!({
            "match": rule.pattern.to_string(),
            "exclude": rule.excluded.iter().map(Pattern::to_string).collect::<Value>(),
            "priority": Some(rule.priority).filter(|&priority| priority != 0),
            "resources": rule.resources.to_json(),
        })),
    })
}
