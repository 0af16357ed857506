//! Reads and writes LimitRange manifests.

use serde_json::{Value, json};

use super::field::Mapping;
use super::metadata::{NamespacedObject, namespaced_object};
use super::pod::is_other_resource;
use super::{Field, without_empty};
use crate::model::{Bounds, Invalid, LimitRange, PerResource, Resource};

type ResourceList = PerResource<Option<u64>>;

pub fn read(
    object: &Field<'_>,
    namespace: Option<&str>,
    ignored: &mut Vec<String>,
) -> Result<LimitRange, Invalid> {
    let NamespacedObject { namespace, name, spec } = namespaced_object(object, namespace, ignored)?;
    let mut range = LimitRange { namespace, name, ..LimitRange::default() };
    let mut seen = Vec::new();
    for item in spec.mapping(&["limits"])?.require("limits")?.items()? {
        let fields =
            item.mapping(&["type", "min", "max", "maxLimitRequestRatio", "default", "defaultRequest"])?;
        fields.refuse_nulls()?;
        let kind = fields
            .require("type")?
            .choice(&["Container", "Pod", "PersistentVolumeClaim"].map(|kind| (kind, kind)))?;
        if seen.contains(&kind) {
            return Err(item.error(format_args!("there are two items of type {kind}")));
        }
        seen.push(kind);
        match (kind, fields.get("default").or(fields.get("defaultRequest"))) {
            ("Container", _) => {
                range.container = bounds(&fields, ignored)?;
                range.defaults.limits = resource_list(&fields, "default", ignored, Field::quantity)?;
                range.defaults.requests = resource_list(&fields, "defaultRequest", ignored, Field::quantity)?;
            }
            ("Pod", Some(default)) => return Err(default.error("only the type Container can have defaults")),
            ("Pod", None) => range.pod = bounds(&fields, ignored)?,
            _ => ignored.push(item.path().to_owned()),
        }
    }
    range.completed().map_err(|why| spec.error(why))
}

fn bounds(item: &Mapping<'_>, ignored: &mut Vec<String>) -> Result<Bounds, Invalid> {
    // A ratio is stored in thousandths, so it is parsed like a CPU quantity.
    let ratio = |field: &Field<'_>, _| field.quantity(Resource::Cpu);
    Ok(Bounds {
        min: resource_list(item, "min", ignored, Field::quantity)?,
        max: resource_list(item, "max", ignored, Field::quantity)?,
        max_ratio: resource_list(item, "maxLimitRequestRatio", ignored, ratio)?,
    })
}

fn resource_list<'a>(
    item: &Mapping<'a>,
    key: &str,
    ignored: &mut Vec<String>,
    amount: impl Fn(&Field<'a>, Resource) -> Result<u64, Invalid>,
) -> Result<ResourceList, Invalid> {
    let Some(field) = item.get(key) else { return Ok(ResourceList::default()) };
    let others: Vec<&str> =
        field.any_mapping()?.entries().map(|(name, _)| name).filter(|name| is_other_resource(name)).collect();
    let fields = field.mapping_with(&["cpu", "memory"], &others, ignored)?;
    let read = |resource: Resource| fields.read(resource.name(), |field| amount(field, resource));
    Ok(PerResource { cpu: read(Resource::Cpu)?, memory: read(Resource::Memory)? })
}

pub fn limit_range_to_json(range: &LimitRange) -> Value {
    let ratios = |list: ResourceList| {
        let entry =
            |resource: Resource| Some((resource.name(), (list[resource]? as f64 / 1000.0).to_string()));
        Resource::ALL.into_iter().filter_map(entry).collect::<Value>()
    };
    let items = [("Container", range.container, range.defaults), ("Pod", range.pod, Default::default())];
    let items = items
        .into_iter()
        .filter(|(_, bounds, defaults)| *bounds != Bounds::default() || !defaults.is_empty());
    let items = items.map(|(kind, bounds, defaults)| {
        without_empty(json!({
            "type": kind,
            "min": bounds.min.to_json(),
            "max": bounds.max.to_json(),
            "maxLimitRequestRatio": ratios(bounds.max_ratio),
            "default": defaults.limits.to_json(),
            "defaultRequest": defaults.requests.to_json(),
        }))
    });
    json!({
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": {"name": range.name, "namespace": range.namespace},
        "spec": {"limits": items.collect::<Value>()},
    })
}
