//! Reads the `metadata` that every kind of object has.

use super::field::{Field, Mapping};
use crate::model::{Invalid, namespace_or_default};

/// A server adds all of these except `name`. They are accepted without a warning, so that the output of
/// `get -o yaml` can be applied again.
const COMMON_KEYS: &[&str] = &[
    "name",
    "uid",
    "generation",
    "resourceVersion",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];
const OPTIONAL_KEYS: &[&str] =
    &["namespace", "labels", "annotations", "generateName", "ownerReferences", "finalizers"];

/// Reads an object's metadata. `supported` lists the optional keys that its kind uses. The others are
/// reported as ignored.
pub fn metadata<'a>(
    top: &Mapping<'a>,
    supported: &[&str],
    ignored: &mut Vec<String>,
) -> Result<Mapping<'a>, Invalid> {
    top.require("metadata")?.mapping_with(&[supported, COMMON_KEYS].concat(), OPTIONAL_KEYS, ignored)
}

/// Returns the object's namespace. `flag` is the value of `-n`, which must not contradict the manifest.
pub fn namespace_of(metadata: &Mapping<'_>, flag: Option<&str>) -> Result<String, Invalid> {
    let Some(field) = metadata.get("namespace") else {
        return Ok(namespace_or_default(flag.unwrap_or_default()).to_owned());
    };
    let namespace = field.text()?;
    if let Some(flag) = flag
        && flag != namespace
    {
        return Err(field.error(format_args!("it says {namespace:?}, and -n says {flag:?}")));
    }
    Ok(namespace_or_default(&namespace).to_owned())
}

/// The parts that a LimitRange and a ResourceQuota have in common.
pub struct NamespacedObject<'a> {
    pub namespace: String,
    pub name: String,
    pub spec: Field<'a>,
}

pub fn namespaced_object<'a>(
    object: &Field<'a>,
    namespace_flag: Option<&str>,
    ignored: &mut Vec<String>,
) -> Result<NamespacedObject<'a>, Invalid> {
    let top = object.mapping(&["apiVersion", "kind", "metadata", "spec", "status"])?;
    top.require("apiVersion")?.require_text("v1")?;
    let metadata = metadata(&top, &["namespace"], ignored)?;
    Ok(NamespacedObject {
        namespace: namespace_of(&metadata, namespace_flag)?,
        name: metadata.require("name")?.text()?,
        spec: top.require("spec")?,
    })
}
