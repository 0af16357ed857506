//! What a pod declares about the images that it runs, and how far their pulls have come.

use serde::{Deserialize, Serialize};

use crate::model::{
    ADOPT_ANNOTATION, ContainerSpec, Invalid, PodDefinition, PodSpec, Security, Volume, VolumeMount, reject,
};

const MAX_REFERENCE_BYTES: usize = 512;

/// The settings that the images of one pod share.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodImages {
    pub volumes: Vec<Volume>,
    /// This group owns the `emptyDir` volumes, and every container is in it.
    pub fs_group: Option<u32>,
    pub supplemental_groups: Vec<u32>,
    /// A user does not get the groups that the image's `/etc/group` gives it.
    pub ignores_image_groups: bool,
}

/// The settings of a container that have a meaning only if its image is run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageOptions {
    pub pull_policy: Option<PullPolicy>,
    pub mounts: Vec<VolumeMount>,
    pub security: Security,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

/// Why a container has no image to start from yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pull {
    /// The text says how much has arrived.
    Downloading(String),
    Failed(PullFailure),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PullFailure {
    pub kind: PullFailureKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PullFailureKind {
    Pull,
    /// The image is not here, and the policy is `Never`.
    NeverPull,
    /// The image is here, and no root folder could be made of it.
    Mount,
}

impl PullPolicy {
    /// As in Kubernetes, an image with no tag or the tag `latest` is pulled at each start.
    pub fn default_for(reference: &str) -> Self {
        let last_part = reference.rsplit('/').next().unwrap_or(reference);
        match last_part.split_once(':') {
            None | Some((_, "latest")) => Self::Always,
            Some(_) => Self::IfNotPresent,
        }
    }
}

impl PodDefinition {
    pub fn could_run_images(&self) -> bool {
        self.spec.names_images()
            && !self.spec.host_process
            && !self.annotations.contains_key(ADOPT_ANNOTATION)
    }
}

impl PodSpec {
    /// The image that the container runs, if it runs one.
    pub fn image_to_run(&self, index: usize) -> Option<&str> {
        self.containers[index].image.as_deref().filter(|_| self.images.is_some())
    }

    pub fn names_images(&self) -> bool {
        self.containers.iter().any(|container| container.image.is_some())
    }

    pub(in crate::model) fn check_images(&self) -> Result<(), Invalid> {
        let Some(images) = &self.images else {
            return match self.containers.iter().find(|own| own.image_options != ImageOptions::default()) {
                Some(own) => {
                    reject!("container {:?} has image options, and the pod runs no images", own.name)
                }
                None => Ok(()),
            };
        };
        if self.host_process {
            reject!("it cannot both run its images and run their commands on the host");
        } else if !self.names_images() {
            reject!("it is to run its images, and no container names one");
        }
        Volume::check_all(&images.volumes)?;
        images
            .fs_group
            .iter()
            .chain(&images.supplemental_groups)
            .try_for_each(|&id| Security::check_group(id))?;
        self.containers.iter().try_for_each(|container| {
            check_container(container, &images.volumes)
                .map_err(|why| why.within(format_args!("container {:?}", container.name)))
        })
    }
}

fn check_container(container: &ContainerSpec, volumes: &[Volume]) -> Result<(), Invalid> {
    let ImageOptions { mounts, security, .. } = &container.image_options;
    let Some(image) = &container.image else {
        if !mounts.is_empty() || *security != Security::default() {
            reject!(
                "it names no image, so it runs on the host, with no volumeMounts and no securityContext but runAsUser"
            );
        }
        return Ok(());
    };
    check_reference(image)?;
    container.with_expanded_variables()?;
    VolumeMount::check_all(mounts, volumes)?;
    security.check(container.run_as_user)
}

/// Podman also takes a transport, such as `oci-archive:/file`, which is no name of an image in a registry.
fn check_reference(reference: &str) -> Result<(), Invalid> {
    let (name, digest) =
        reference.split_once('@').map_or((reference, None), |(name, digest)| (name, Some(digest)));
    let is_word = |text: &str, others: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
    };
    let has_port = |host: &str| {
        host.rsplit_once(':')
            .is_some_and(|(host, port)| is_word(host, ".-[]:") && port.parse::<u16>().is_ok())
    };
    let (folders, last) = name.rsplit_once('/').map_or((None, name), |(folders, last)| (Some(folders), last));
    let is_folder = |(index, part): (usize, &str)| {
        (index == 0 && has_port(part)) || (is_word(part, "._-") && !part.starts_with('.'))
    };
    let is_valid = reference.len() <= MAX_REFERENCE_BYTES
        && folders.is_none_or(|folders| folders.split('/').enumerate().all(is_folder))
        && last.splitn(2, ':').all(|part| is_word(part, "._-") && !part.starts_with('.'))
        && digest.is_none_or(|digest| is_word(digest, ":"));
    if !is_valid {
        reject!(
            "{reference:.80?} is not the name of an image, such as redis:7 or registry.example.com/team/app:1.2"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_image_without_a_fixed_tag_is_always_pulled() {
        for always in ["redis", "redis:latest", "host:5000/redis"] {
            assert_eq!(PullPolicy::default_for(always), PullPolicy::Always, "{always}");
        }
        for fixed in ["redis:7", "host:5000/redis:7", "redis@sha256:ab", "redis:latest@sha256:ab"] {
            assert_eq!(PullPolicy::default_for(fixed), PullPolicy::IfNotPresent, "{fixed}");
        }
    }

    #[test]
    fn a_reference_names_an_image_and_never_a_file() {
        for good in
            ["redis", "python:3.12-slim", "127.0.0.1:5000/a/b_c:1", "[::1]:5000/a", "a/b:1@sha256:ab12"]
        {
            assert_eq!(check_reference(good), Ok(()), "{good}");
        }
        for bad in
            ["oci-archive:/tmp/a", "docker://redis", "dir:a/b", "a b", "a:", "a/../b", "..", "a?x=1", " a"]
        {
            assert!(check_reference(bad).is_err(), "{bad}");
        }
    }
}
