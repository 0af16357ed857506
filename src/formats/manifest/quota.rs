//! Reads and writes ResourceQuota manifests.

use serde_json::{Value, json};

use super::metadata::{NamespacedObject, namespaced_object};
use super::pod::is_other_resource;
use super::{Field, without_empty};
use crate::model::{Dimension, Invalid, PerDimension, Quota, QuotaUse};

/// Kubernetes can also limit these in a quota, besides resources and names that contain a slash.
const OTHER_COUNTS: [&str; 9] = [
    "configmaps",
    "persistentvolumeclaims",
    "replicationcontrollers",
    "requests.storage",
    "resourcequotas",
    "secrets",
    "services",
    "services.loadbalancers",
    "services.nodeports",
];

pub fn read(
    object: &Field<'_>,
    namespace: Option<&str>,
    ignored: &mut Vec<String>,
) -> Result<Quota, Invalid> {
    let NamespacedObject { namespace, name, spec } = namespaced_object(object, namespace, ignored)?;
    let fields = spec.mapping(&["hard", "scopes", "scopeSelector"])?;
    if let Some(scope) = fields.get("scopes").or(fields.get("scopeSelector")) {
        return Err(
            scope.error("a quota here covers its whole namespace; give those pods a namespace of their own")
        );
    }
    let hard = fields.require("hard")?;
    let names = Dimension::ALL.map(Dimension::name);
    let keys: Vec<&str> = names.iter().map(String::as_str).chain(["cpu", "memory", "count/pods"]).collect();
    let is_other =
        |key: &&str| is_other_resource(key.trim_start_matches("requests.").trim_start_matches("limits."));
    let others: Vec<&str> =
        hard.any_mapping()?.entries().map(|(key, _)| key).filter(is_other).chain(OTHER_COUNTS).collect();
    let hard = hard.mapping_with(&keys, &others, ignored)?;
    hard.refuse_nulls()?;

    let mut quota = Quota { namespace, name, ..Quota::default() };
    for ((dimension, name), bound) in Dimension::ALL.into_iter().zip(&names).zip(&mut quota.hard) {
        let (alias, resource) = match dimension {
            Dimension::Requests(resource) => (resource.name(), Some(resource)),
            Dimension::Limits(resource) => ("", Some(resource)),
            Dimension::Pods => ("count/pods", None),
        };
        let amount = |key| {
            hard.read(key, |field| match resource {
                Some(resource) => field.quantity(resource),
                None => field.integer(),
            })
        };
        // If both spellings are given, the lower bound applies.
        *bound = amount(name)?.into_iter().chain(amount(alias)?).min();
    }
    quota.check().map_err(|why| object.error(why))?;
    Ok(quota)
}

pub fn quota_to_json(quota: &Quota, used: Option<QuotaUse>) -> Value {
    let bounded = |amounts: PerDimension<u64>| {
        quota
            .bounds()
            .map(|(index, dimension, _)| (dimension.name(), dimension.show(amounts[index])))
            .collect::<Value>()
    };
    let hard = bounded(quota.hard.map(Option::unwrap_or_default));
    without_empty(json!({
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": quota.name, "namespace": quota.namespace},
        "spec": {"hard": hard},
        "status": used.map(|used| json!({"hard": hard, "used": bounded(used.0)})),
    }))
}
