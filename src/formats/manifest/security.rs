//! The `securityContext` of a pod that runs its images. A field that would make a container safer, and that is not
//! honoured, is refused. One that would only give it more rights is reported as ignored.

use serde_json::{Value, json};

use super::field::Mapping;
use super::{Field, without_empty};
use crate::model::{ContainerSpec, Invalid, PodImages, Security};

/// A pod's values for these are the defaults of its containers.
const SHARED_KEYS: &[&str] =
    &["runAsUser", "runAsGroup", "runAsNonRoot", "seccompProfile", "appArmorProfile", "seLinuxOptions"];
const POD_KEYS: &[&str] = &["fsGroup", "supplementalGroups", "supplementalGroupsPolicy", "sysctls"];
const IGNORED_POD_KEYS: &[&str] = &["fsGroupChangePolicy", "seLinuxChangePolicy", "windowsOptions"];
const CONTAINER_KEYS: &[&str] =
    &["allowPrivilegeEscalation", "capabilities", "readOnlyRootFilesystem", "privileged", "procMount"];

/// What a `securityContext` says of one container.
#[derive(Clone, Default)]
pub struct Context {
    pub user: Option<u32>,
    pub security: Security,
}

/// Reads the `spec` of a pod. It returns the defaults of the containers, and settings without volumes.
pub fn of_pod(spec: &Mapping<'_>, ignored: &mut Vec<String>) -> Result<(Context, PodImages), Invalid> {
    if let Some(field) = spec.get("hostUsers")
        && !field.boolean()?
    {
        return Err(not_honoured(&field, "a container has no user namespace of its own"));
    } else if let Some(field) = spec.get("runtimeClassName") {
        return Err(not_honoured(&field, "every image is run by crun"));
    }
    let Some(field) = spec.get("securityContext") else { return Ok(Default::default()) };
    let fields = field.mapping_with(&[SHARED_KEYS, POD_KEYS].concat(), IGNORED_POD_KEYS, ignored)?;
    if let Some(field) = fields.get("sysctls").filter(|field| !field.is_empty()) {
        return Err(not_honoured(&field, "no sysctl is set for a container"));
    }
    let groups = |list: &Field<'_>| list.items()?.iter().map(Field::integer).collect();
    let is_strict = |field: &Field<'_>| field.choice(&[("Merge", false), ("Strict", true)]);
    let images = PodImages {
        volumes: Vec::new(),
        fs_group: fields.read("fsGroup", Field::integer)?,
        supplemental_groups: fields.read("supplementalGroups", groups)?.unwrap_or_default(),
        ignores_image_groups: fields.read("supplementalGroupsPolicy", is_strict)?.unwrap_or(false),
    };
    Ok((shared(&fields, Context::default())?, images))
}

pub fn of_container(
    field: &Field<'_>,
    of_pod: Context,
    ignored: &mut Vec<String>,
) -> Result<Context, Invalid> {
    let fields = field.mapping_with(&[SHARED_KEYS, CONTAINER_KEYS].concat(), &["windowsOptions"], ignored)?;
    let is_unmasked = |field: &Field<'_>| field.choice(&[("Default", false), ("Unmasked", true)]);
    for (key, asks_for_more) in [
        ("privileged", fields.read("privileged", Field::boolean)?),
        ("procMount", fields.read("procMount", is_unmasked)?),
    ] {
        if asks_for_more == Some(true) {
            ignored.push(format!("{}.{key}", field.path()));
        }
    }
    let Context { user, mut security } = shared(&fields, of_pod)?;
    security.no_new_privileges = fields.read("allowPrivilegeEscalation", Field::boolean)? == Some(false);
    security.read_only_root = fields.read("readOnlyRootFilesystem", Field::boolean)?.unwrap_or(false);
    if let Some(lists) = fields.read("capabilities", |field| field.mapping(&["add", "drop"]))? {
        security.added_capabilities = lists.read("add", Field::texts)?.unwrap_or_default();
        security.dropped_capabilities = lists.read("drop", Field::texts)?.unwrap_or_default();
    }
    Ok(Context { user, security })
}

fn shared(fields: &Mapping<'_>, Context { user, mut security }: Context) -> Result<Context, Invalid> {
    if let Some(field) = fields.get("seLinuxOptions").filter(|field| !field.is_empty()) {
        return Err(not_honoured(&field, "a container gets no SELinux label"));
    }
    if let Some(field) = fields.get("appArmorProfile")
        && profile(&field)? != Profile::Unconfined
    {
        return Err(not_honoured(&field, "a container gets no AppArmor profile"));
    }
    if let Some(field) = fields.get("seccompProfile") {
        security.without_seccomp = match profile(&field)? {
            Profile::Localhost => {
                return Err(not_honoured(&field, "the only seccomp profile is RuntimeDefault"));
            }
            other => other == Profile::Unconfined,
        };
    }
    security.run_as_group = fields.read("runAsGroup", Field::integer)?.or(security.run_as_group);
    security.run_as_non_root =
        fields.read("runAsNonRoot", Field::boolean)?.unwrap_or(security.run_as_non_root);
    Ok(Context { user: fields.read("runAsUser", Field::integer)?.or(user), security })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Profile {
    RuntimeDefault,
    Localhost,
    Unconfined,
}

fn profile(field: &Field<'_>) -> Result<Profile, Invalid> {
    field.mapping(&["type", "localhostProfile"])?.require("type")?.choice(&[
        ("RuntimeDefault", Profile::RuntimeDefault),
        ("Localhost", Profile::Localhost),
        ("Unconfined", Profile::Unconfined),
    ])
}

fn not_honoured(field: &Field<'_>, why: &str) -> Invalid {
    field.error(format_args!(
        "resizelet cannot honour this: {why}. To run the pod without it, remove the field"
    ))
}

pub fn pod_to_json(images: &PodImages) -> Value {
    without_empty(json!({
        "fsGroup": images.fs_group,
        "supplementalGroups": images.supplemental_groups,
        "supplementalGroupsPolicy": images.ignores_image_groups.then_some("Strict"),
    }))
}

pub fn container_to_json(container: &ContainerSpec) -> Value {
    let security = &container.image_options.security;
    without_empty(json!({
        "runAsUser": container.run_as_user,
        "runAsGroup": security.run_as_group,
        "runAsNonRoot": security.run_as_non_root.then_some(true),
        "readOnlyRootFilesystem": security.read_only_root.then_some(true),
        "allowPrivilegeEscalation": security.no_new_privileges.then_some(false),
        "seccompProfile": security.without_seccomp.then(|| json!({"type": "Unconfined"})),
        "capabilities": without_empty(json!({"add": security.added_capabilities, "drop": security.dropped_capabilities})),
    }))
}
