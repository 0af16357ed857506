//! Decides whether the pod of a manifest runs its images, and warns of one that does not.

use super::{Context, Failure, client};
use crate::formats::manifest::Manifest;
use crate::model::{ADOPT_ANNOTATION, PodDefinition};

/// Without `--run-images`, a new pod runs its images if the daemon's config says so, and any other stays as it is.
pub async fn choose(context: &Context, manifests: &mut [Manifest]) -> Result<(), Failure> {
    if manifests.iter().all(|manifest| manifest.pod_with_images().is_none()) {
        return Ok(());
    }
    let client = &mut context.connect().await?;
    let by_config = client::get_node(client, &[]).await?.runs_images;
    for manifest in manifests {
        let Some(key) = manifest.pod_with_images() else { continue };
        let existing = client::get_pod(client, key, false).await.ok().and_then(|pod| pod.spec);
        if existing.map_or(by_config, |spec| spec.images.is_some()) {
            manifest.run_images()?;
        }
    }
    Ok(())
}

pub fn warnings(pod: &PodDefinition) -> Vec<String> {
    let mut warnings = Vec::new();
    if pod.spec.images.is_some() || pod.annotations.contains_key(ADOPT_ANNOTATION) {
        return warnings;
    }
    for container in &pod.spec.containers {
        let Some(image) = &container.image else { continue };
        let consequence = match (pod.spec.host_process, container.command.is_empty()) {
            (true, true) => "it has no command, so it gets a process that only waits",
            (true, false) => "its command runs on this host",
            (false, true) => {
                "it is an empty cgroup, which exec and join can enter. To run the image, create the pod with \
                 --run-images, or set runImages: true in the config. To give it a process that only waits, use \
                 --host-process"
            }
            (false, false) => {
                "its command is not run, and it is an empty cgroup, which exec and join can enter. To run the image, \
                 create the pod with --run-images, or set runImages: true in the config. To run the command on this \
                 host, use --host-process"
            }
        };
        warnings.push(format!(
            "pod/{}: container {:?} names the image {image:?}, which is not pulled: {consequence}",
            pod.key.name, container.name
        ));
    }
    warnings
}
