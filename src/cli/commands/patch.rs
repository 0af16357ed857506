//! `resizectl patch`. The client applies the patch, and sends the difference as a resize.

use std::path::PathBuf;

use tonic::Code;

use super::resize::{self, Options};
use crate::cli::client::{Client, get_pod};
use crate::cli::pod_choice::{PodChoice, each};
use crate::cli::pod_view::PodView;
use crate::cli::render::json;
use crate::cli::render::output::warn;
use crate::cli::{Context, Exit, Failure, files};
use crate::formats::manifest::Patch;
use crate::model::{Invalid, PodDefinition, PodKey, SizingChange, reject};
use crate::v1;

/// If someone else changes the pod between the read and the resize, the patch is tried again, up to this many
/// times.
const MAX_ATTEMPTS: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  resizectl patch pod web --subresource resize --patch \\\n    \
    '{\"spec\": {\"containers\": [{\"name\": \"app\", \"resources\": {\"limits\": {\"cpu\": \"2\"}}}]}}'")]
pub struct Arguments {
    #[command(flatten)]
    pods: PodChoice,
    /// The subresource to patch, which must be resize
    #[arg(long, value_name = "resize")]
    subresource: Option<String>,
    /// The kind of patch
    #[arg(long = "type", value_name = "TYPE", default_value = "strategic", value_parser = ["strategic", "merge", "json"])]
    kind: String,
    /// The patch, as JSON or YAML
    #[arg(
        short,
        long,
        value_name = "TEXT",
        required_unless_present = "patch_file",
        conflicts_with = "patch_file",
        allow_hyphen_values = true
    )]
    patch: Option<String>,
    /// Read the patch from this file
    #[arg(long, value_name = "FILE")]
    patch_file: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let chosen = arguments.pods.checked(context)?;
    if arguments.subresource.as_deref() != Some("resize") {
        reject!(
            "only resources can be patched, and that needs --subresource resize; see also label and annotate"
        );
    }
    let text = match &arguments.patch_file {
        Some(file) => files::contents(file).map_err(|why| why.within(file.display()))?,
        None => arguments.patch.clone().unwrap_or_default().into_bytes(),
    };
    let patch = Patch::parse(&text, arguments.kind == "json").map_err(|why| why.within("the patch"))?;

    let mut client = context.connect().await?;
    let keys = chosen.keys(&mut client, PodView::is_active).await?;
    each(keys, async |key| patch_pod(&mut client, &key, &patch, &arguments.options).await).await
}

/// Does the work of `apply --subresource resize`, for which each Pod manifest is a patch.
pub async fn resize_to_manifests(
    context: &Context,
    paths: &[PathBuf],
    dry_run: bool,
) -> Result<Exit, Failure> {
    let mut patches = Vec::new();
    files::for_each(paths, |bytes| {
        Patch::read_pods(bytes, context.namespace.as_deref()).map(|read| patches.extend(read))
    })?;
    if patches.is_empty() {
        reject!("--subresource resize is for pods, and the files have none");
    }
    let mut client = context.connect().await?;
    // A manifest that is wrong is found before any pod has been changed.
    for (key, patch) in &patches {
        resize_from_patch(&get_pod(&mut client, key, false).await?, patch).map_err(|why| why.within(key))?;
    }
    let mut exit = Exit::SUCCESS;
    for (key, patch) in &patches {
        let result = patch_pod(&mut client, key, patch, &Options::with_dry_run(dry_run)).await;
        exit = exit.and(result.unwrap_or_else(Failure::report));
    }
    Ok(exit)
}

async fn patch_pod(
    client: &mut Client,
    key: &PodKey,
    patch: &Patch,
    options: &Options,
) -> Result<Exit, Failure> {
    let mut attempt = 1;
    let mut first_uid = None;
    loop {
        let pod = get_pod(client, key, false).await?;
        let (change, discarded) = resize_from_patch(&pod, patch).map_err(|why| why.within(key))?;
        let metadata = pod.metadata.unwrap_or_default();
        if *first_uid.get_or_insert_with(|| metadata.uid.clone()) != metadata.uid {
            return Err(Failure::other(format_args!("{key} was deleted, and another has taken its name")));
        }
        let mut request = change.into_wire(&key.namespace, &key.name);
        request.preconditions =
            Some(v1::Preconditions { uid: Some(metadata.uid), generation: Some(metadata.generation) });
        match resize::send(client, request, options).await {
            Err(status) if status.code() == Code::Aborted && attempt < MAX_ATTEMPTS => attempt += 1,
            result => {
                if !discarded.is_empty() {
                    warn(format_args!(
                        "a resize changes only resources, so this was left out: {}",
                        discarded.join(", ")
                    ));
                }
                return Ok(result?);
            }
        }
    }
}

/// Returns the resize that a patch asks for, and the paths of its other edits. As in Kubernetes, those edits
/// are discarded. An edit that would make the resize ambiguous is an error.
fn resize_from_patch(pod: &v1::Pod, patch: &Patch) -> Result<(SizingChange, Vec<String>), Invalid> {
    let before = PodDefinition::from_wire(pod.clone())?;
    let (after, mut discarded) = patch.applied_to(json::pod(pod)?, before.spec.images.is_some())?;
    if let Some(field) = before.spec.first_difference_in_sizing_rules(&after.spec) {
        reject!("{field} cannot change in a resize");
    }
    discarded.extend(before.spec.first_difference(&after.spec));
    if (&before.key, &before.labels, &before.annotations) != (&after.key, &after.labels, &after.annotations) {
        discarded.push("metadata".to_owned());
    }
    Ok((SizingChange::between(&before.spec, &before.sizing, &after.sizing), discarded))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::fixtures::{definition, resources};

    fn patched(
        text: &str,
        is_json_patch: bool,
    ) -> Result<(Vec<crate::model::Resources>, Vec<String>), Invalid> {
        let pod = definition("p", &["1/2 1Gi/2Gi", "1 1Gi"]);
        let (change, discarded) =
            resize_from_patch(&pod.clone().into_wire(), &Patch::parse(text.as_bytes(), is_json_patch)?)?;
        Ok((change.applied_to(&pod.spec, &pod.sizing)?.containers, discarded))
    }

    #[test]
    fn each_kind_of_patch_changes_only_what_it_names() {
        for (text, is_json_patch, expected) in [
            ("spec: {containers: [{name: c0, resources: {limits: {cpu: 2.5}}}]}", false, "1/2500m 1Gi/2Gi"),
            (
                r#"{"spec":{"containers":[{"name":"c0","resources":{"limits":{"memory":null}}}]}}"#,
                false,
                "1/2 1Gi/-",
            ),
            (
                "spec: {containers: [{name: c0, resources: {limits: {$patch: replace, cpu: 3}}}]}",
                false,
                "1/3 1Gi/-",
            ),
            (
                "spec: {$setElementOrder/containers: [{name: c1}], containers: [{name: c1}, {name: c0}]}",
                false,
                "1/2 1Gi/2Gi",
            ),
            (
                r#"[{"op":"replace","path":"/spec/containers/0/resources/requests/cpu","value":"2"}]"#,
                true,
                "2 1Gi/2Gi",
            ),
        ] {
            assert_eq!(
                patched(text, is_json_patch),
                Ok((vec![resources(expected), resources("1 1Gi")], Vec::new())),
                "{text}"
            );
        }
    }

    #[test]
    fn other_edits_are_named_and_left_out() {
        let patch = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"overhead": {"cpu": 1}, "hostNetwork": true}});
        assert_eq!(
            patched(&patch.to_string(), false).unwrap().1,
            ["spec.hostNetwork", "overhead", "metadata"]
        );
    }

    #[test]
    fn what_a_resize_may_not_touch_is_refused() {
        for (text, is_json_patch, cause) in [
            ("spec: {containers: [{name: c9}]}", false, "no container \"c9\""),
            ("containers: [{name: c0}]", false, "under spec"),
            ("spec: {containers: [{resources: {}}]}", false, "needs its name"),
            ("spec: {containers: [{name: c0, $patch: delete}]}", false, "list of containers cannot change"),
            (
                "spec: {$setElementOrder/containers: [{name: c1}, {name: c0}]}",
                false,
                "list of containers cannot change",
            ),
            (
                "spec: {containers: [{name: c0, resources: {requests: {ephemeral-storage: 1Gi}}}]}",
                false,
                "other than cpu and memory",
            ),
            (
                "spec: {containers: [{name: c0, resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}]}]}",
                false,
                "resizePolicy",
            ),
            ("spec: {containers: [{name: c0, resources: {limts: {cpu: 1}}}]}", false, "did you mean limits?"),
            (
                "spec: {containers: [{name: c0, resources: {limits: {memory: 128m}}}]}",
                false,
                "did you mean 128Mi?",
            ),
            (
                "[{op: move, from: /spec/containers/0, path: /spec/containers/1}]",
                true,
                "list of containers cannot change",
            ),
            ("[{op: test, path: /metadata/name, value: other}]", true, "did not match"),
            ("[{op: remove, path: /spec}]", false, "needs --type json"),
            ("{\"spec\": ", false, "not valid YAML or JSON"),
        ] {
            let error = patched(text, is_json_patch).unwrap_err().0;
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
