//! Volumes, and where the containers of images have them.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use crate::model::{Invalid, check_dns_label, closest, reject};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub name: String,
    pub source: VolumeSource,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum VolumeSource {
    /// An `emptyDir` on the disk of the state folder.
    Disk,
    /// An `emptyDir` in a tmpfs.
    Memory {
        size_limit: Option<u64>,
    },
    HostPath {
        path: String,
        kind: HostPathKind,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostPathKind {
    /// Whatever is there. If nothing is, a folder is made.
    #[default]
    Any,
    Directory,
    DirectoryOrCreate,
    File,
    FileOrCreate,
    Socket,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeMount {
    pub volume: String,
    pub path: String,
    /// It is relative to the volume. If it is empty, the whole volume is mounted.
    pub sub_path: String,
    pub read_only: bool,
}

impl Volume {
    pub(in crate::model) fn check_all(volumes: &[Self]) -> Result<(), Invalid> {
        let mut names = BTreeSet::new();
        for Self { name, source } in volumes {
            check_dns_label("volume", name)?;
            if !names.insert(name) {
                reject!("two volumes are named {name:?}");
            }
            match source {
                VolumeSource::HostPath { path, .. } if !is_full_path(path) => {
                    reject!("volume {name:?}: {path:?} is not a full path without \"..\"")
                }
                // To tmpfs, a size of zero means no limit.
                VolumeSource::Memory { size_limit: Some(0) } => {
                    reject!("volume {name:?}: its sizeLimit is zero")
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl VolumeMount {
    pub(in crate::model) fn check_all(mounts: &[Self], volumes: &[Volume]) -> Result<(), Invalid> {
        let mut paths = BTreeSet::new();
        for Self { volume, path, sub_path, .. } in mounts {
            let names = || volumes.iter().map(|volume| &*volume.name);
            if !names().any(|name| name == volume) {
                let advice = closest(volume, names()).map(|likely| format!("; did you mean {likely}?"));
                reject!(
                    "it mounts {volume:?}, which is not among the pod's volumes{}",
                    advice.unwrap_or_default()
                );
            } else if !is_full_path(path) || Path::new(path).parent().is_none() {
                reject!("mountPath {path:?} is not a full path below /, without \"..\"");
            } else if !paths.insert(Path::new(path)) {
                reject!("two volumes are mounted at {path:?}");
            } else if sub_path.starts_with('/') || !is_full_path(&format!("/{sub_path}")) {
                reject!("subPath {sub_path:?} is not a relative path without \"..\"");
            }
        }
        Ok(())
    }
}

fn is_full_path(path: &str) -> bool {
    path.starts_with('/')
        && !path.contains('\0')
        && Path::new(path).components().all(|part| part != Component::ParentDir)
}
