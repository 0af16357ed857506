//! The `volumes` and `volumeMounts` of a pod that runs its images.

use serde_json::{Value, json};

use super::field::Mapping;
use super::{Field, without_empty};
use crate::model::{HostPathKind, Invalid, Resource, Volume, VolumeMount, VolumeSource, closest};

const KEYS: [&str; 3] = ["name", "emptyDir", "hostPath"];
/// An API server adds a volume with this prefix to every pod, for a token that has no use here.
const TOKEN_VOLUME_PREFIX: &str = "kube-api-access-";

pub fn volumes(list: &Field<'_>, ignored: &mut Vec<String>) -> Result<Vec<Volume>, Invalid> {
    let mut volumes = Vec::new();
    for item in without_token(list, ignored)? {
        let fields = item.any_mapping()?;
        let name = fields.require("name")?.text()?;
        let sources: Vec<_> = fields.entries().filter(|(key, _)| *key != "name").collect();
        let source = match &sources[..] {
            // As in Kubernetes, a volume that names no source is an `emptyDir`.
            [] => VolumeSource::Disk,
            [("emptyDir", field)] => empty_dir(field, ignored)?,
            [("hostPath", field)] => host_path(field)?,
            [(key, field)] => {
                return Err(match closest(key, KEYS) {
                    Some(likely) => field.error(format_args!("unknown field; did you mean {likely}?")),
                    None => field.error("resizelet has only emptyDir and hostPath volumes"),
                });
            }
            _ => return Err(item.error("give exactly one of emptyDir and hostPath; check the indentation")),
        };
        volumes.push(Volume { name, source });
    }
    Ok(volumes)
}

fn without_token<'a>(list: &Field<'a>, ignored: &mut Vec<String>) -> Result<Vec<Field<'a>>, Invalid> {
    let mut items = Vec::new();
    for item in list.items()? {
        if item.any_mapping()?.require("name")?.text()?.starts_with(TOKEN_VOLUME_PREFIX) {
            ignored.push(item.path().to_owned());
        } else {
            items.push(item);
        }
    }
    Ok(items)
}

fn empty_dir(field: &Field<'_>, ignored: &mut Vec<String>) -> Result<VolumeSource, Invalid> {
    let fields = field.mapping(&["medium", "sizeLimit"])?;
    if fields.read("medium", |field| field.choice(&[("", false), ("Memory", true)]))?.unwrap_or(false) {
        let size_limit = fields.read("sizeLimit", |field| field.quantity(Resource::Memory))?;
        return Ok(VolumeSource::Memory { size_limit });
    }
    ignored.extend(fields.get("sizeLimit").map(|field| field.path().to_owned()));
    Ok(VolumeSource::Disk)
}

fn host_path(field: &Field<'_>) -> Result<VolumeSource, Invalid> {
    let fields = field.mapping(&["path", "type"])?;
    let kind = |field: &Field<'_>| match &*field.text()? {
        "CharDevice" | "BlockDevice" => Err(field.error("a container cannot open the host's devices")),
        _ => field.choice(&HostPathKind::NAMES),
    };
    Ok(VolumeSource::HostPath {
        path: fields.require("path")?.text()?,
        kind: fields.read("type", kind)?.unwrap_or_default(),
    })
}

pub fn mounts(list: &Field<'_>, ignored: &mut Vec<String>) -> Result<Vec<VolumeMount>, Invalid> {
    let keys =
        ["name", "mountPath", "subPath", "readOnly", "recursiveReadOnly", "mountPropagation", "subPathExpr"];
    without_token(list, ignored)?.iter().map(|item| mount(&item.mapping(&keys)?)).collect()
}

/// `readOnly` always covers the mounts below the volume too, so any `recursiveReadOnly` is met.
fn mount(fields: &Mapping<'_>) -> Result<VolumeMount, Invalid> {
    if let Some(field) = fields.get("subPathExpr") {
        return Err(field.error("it is not supported; use subPath"));
    }
    fields.read("mountPropagation", |field| field.require_text("None"))?;
    Ok(VolumeMount {
        volume: fields.require("name")?.text()?,
        path: fields.require("mountPath")?.text()?,
        sub_path: fields.read("subPath", Field::text)?.unwrap_or_default(),
        read_only: fields.read("readOnly", Field::boolean)?.unwrap_or(false),
    })
}

pub fn volume_to_json(Volume { name, source }: &Volume) -> Value {
    match source {
        VolumeSource::Disk => json!({"name": name, "emptyDir": {}}),
        VolumeSource::Memory { size_limit } => {
            let size = size_limit.map(|bytes| Resource::Memory.quantity(bytes).to_string());
            json!({"name": name, "emptyDir": without_empty(json!({"medium": "Memory", "sizeLimit": size}))})
        }
        VolumeSource::HostPath { path, kind } => {
            json!({"name": name, "hostPath": without_empty(json!({"path": path, "type": kind.name()}))})
        }
    }
}

pub fn mount_to_json(mount: &VolumeMount) -> Value {
    without_empty(json!({
        "name": mount.volume,
        "mountPath": mount.path,
        "subPath": mount.sub_path,
        "readOnly": mount.read_only.then_some(true),
    }))
}
