//! Converts the settings with which a pod runs its images.

use crate::model::{
    HostPathKind, ImageOptions, Invalid, PodImages, PullPolicy, Security, Volume, VolumeMount, VolumeSource,
    reject,
};
use crate::v1::{self, volume::Source};

impl PodImages {
    pub fn from_wire(images: v1::PodImages) -> Result<Self, Invalid> {
        Ok(Self {
            volumes: images.volumes.into_iter().map(volume).collect::<Result<_, _>>()?,
            fs_group: images.fs_group,
            supplemental_groups: images.supplemental_groups,
            ignores_image_groups: images.ignore_image_groups,
        })
    }

    pub fn into_wire(self) -> v1::PodImages {
        v1::PodImages {
            volumes: self.volumes.into_iter().map(volume_to_wire).collect(),
            fs_group: self.fs_group,
            supplemental_groups: self.supplemental_groups,
            ignore_image_groups: self.ignores_image_groups,
        }
    }
}

fn volume(v1::Volume { name, source }: v1::Volume) -> Result<Volume, Invalid> {
    let source = match source {
        Some(Source::EmptyDir(v1::EmptyDir { in_memory: true, size_limit_bytes })) => {
            VolumeSource::Memory { size_limit: size_limit_bytes }
        }
        Some(Source::EmptyDir(v1::EmptyDir { size_limit_bytes: None, .. })) => VolumeSource::Disk,
        Some(Source::EmptyDir(_)) => {
            reject!("volume {name:?}: only a volume in memory can have a size limit")
        }
        Some(Source::HostPath(v1::HostPath { path, r#type })) => {
            VolumeSource::HostPath { path, kind: named(&HostPathKind::NAMES, &r#type, "a host path's type")? }
        }
        None => reject!("volume {name:?} has no source"),
    };
    Ok(Volume { name, source })
}

fn volume_to_wire(Volume { name, source }: Volume) -> v1::Volume {
    let source = match source {
        VolumeSource::Disk => Source::EmptyDir(v1::EmptyDir::default()),
        VolumeSource::Memory { size_limit } => {
            Source::EmptyDir(v1::EmptyDir { in_memory: true, size_limit_bytes: size_limit })
        }
        VolumeSource::HostPath { path, kind } => {
            Source::HostPath(v1::HostPath { path, r#type: kind.name().to_owned() })
        }
    };
    v1::Volume { name, source: Some(source) }
}

fn named<T: Copy>(names: &[(&str, T)], given: &str, what: &str) -> Result<T, Invalid> {
    match names.iter().find(|(name, _)| *name == given) {
        Some((_, value)) => Ok(*value),
        None => reject!("{given:?} is not a known value of {what}"),
    }
}

impl ImageOptions {
    pub fn from_wire(options: v1::ImageOptions) -> Result<Self, Invalid> {
        let policy = Some(&options.pull_policy).filter(|name| !name.is_empty());
        let mount = |v1::VolumeMount { name, mount_path, sub_path, read_only }| VolumeMount {
            volume: name,
            path: mount_path,
            sub_path,
            read_only,
        };
        Ok(Self {
            pull_policy: policy.map(|name| named(&PullPolicy::NAMES, name, "pull_policy")).transpose()?,
            mounts: options.volume_mounts.into_iter().map(mount).collect(),
            security: Security {
                run_as_group: options.run_as_group,
                run_as_non_root: options.run_as_non_root,
                read_only_root: options.read_only_root_filesystem,
                no_new_privileges: options.no_new_privileges,
                without_seccomp: options.without_seccomp,
                added_capabilities: options.add_capabilities,
                dropped_capabilities: options.drop_capabilities,
            },
        })
    }

    /// Options that are all defaults are absent on the wire.
    pub fn into_wire(self) -> Option<v1::ImageOptions> {
        let Self { pull_policy, mounts, security } =
            Some(self).filter(|options| *options != Self::default())?;
        let mount = |VolumeMount { volume, path, sub_path, read_only }| v1::VolumeMount {
            name: volume,
            mount_path: path,
            sub_path,
            read_only,
        };
        Some(v1::ImageOptions {
            pull_policy: pull_policy.map(PullPolicy::name).unwrap_or_default().to_owned(),
            volume_mounts: mounts.into_iter().map(mount).collect(),
            run_as_group: security.run_as_group,
            run_as_non_root: security.run_as_non_root,
            read_only_root_filesystem: security.read_only_root,
            no_new_privileges: security.no_new_privileges,
            without_seccomp: security.without_seccomp,
            add_capabilities: security.added_capabilities,
            drop_capabilities: security.dropped_capabilities,
        })
    }
}
