//! `resizectl edit`. For a pod it sends only what the user has changed, so it undoes nothing that has happened meanwhile.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::resize::{self, Options};
use super::{apply, label};
use crate::cli::client::{Clients, get_pod};
use crate::cli::pod_choice::{Selection, each};
use crate::cli::pod_view::PodView;
use crate::cli::render::output::{print_status, print_stderr};
use crate::cli::target::{Kind, Target};
use crate::cli::{Context, Exit, Failure, files, objects};
use crate::formats::manifest::{self, Manifest, Object, ReadOptions};
use crate::model::{
    CEILING_ANNOTATION, Change, Invalid, MapEdit, MetadataEdit, PodDefinition, PodKey, SizingChange,
    parse_ceiling, reject,
};
use crate::v1;

const OTHER_KINDS: [Kind; 6] =
    [Kind::Rule, Kind::Namespace, Kind::PriorityClass, Kind::LimitRange, Kind::Quota, Kind::Node];

#[derive(clap::Args)]
#[command(
    after_help = "The editor is $KUBE_EDITOR, $EDITOR or vi. Of a pod, the resources, labels and annotations can \
    change.\n\nExamples:\n  resizectl edit pod web\n  resizectl edit quota total -n team"
)]
pub struct Arguments {
    /// A type (pod, rule, namespace, priorityclass, limitrange, resourcequota or node), then names
    #[arg(value_name = "TYPE NAME", required_unless_present_any = ["selector", "all"])]
    target: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    /// Change only a pod's resources
    #[arg(long, value_name = "resize", value_parser = ["resize"], hide_possible_values = true)]
    subresource: Option<String>,
    /// The format to edit in
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml", value_parser = ["yaml", "json"])]
    output: String,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    if let Ok(target) = Target::parse(&arguments.target, &OTHER_KINDS) {
        return edit_others(context, &target, &arguments).await;
    }
    let chosen = arguments.selection.with_names(context, &arguments.target)?;
    let mut clients = context.connect_both().await?;
    let keys = chosen.keys(&mut clients.pods, PodView::is_active).await?;
    each(keys, async |key| {
        let pod = get_pod(&mut clients.pods, &key, false).await?;
        let uid = pod.metadata.as_ref().map(|metadata| metadata.uid.clone());
        let before = PodDefinition::from_wire(pod)?;
        let object = Object::Pod(Box::new(before.clone()));
        with_editor(&object, &arguments.output, async |manifest| match manifest.object {
            Object::Pod(after) => {
                change_pod(&mut clients, uid, &before, &after, arguments.subresource.is_some()).await
            }
            _ => reject!("it is no longer a Pod"),
        })
        .await
    })
    .await
}

async fn edit_others(context: &Context, target: &Target, arguments: &Arguments) -> Result<Exit, Failure> {
    if target.names.is_empty() || arguments.selection.is_given() || arguments.subresource.is_some() {
        reject!("name the {} to edit; -l, --all and --subresource are for pods", target.kind.plural());
    }
    let all = objects::export(&mut context.connect_both().await?, context.namespace()).await?;
    let mut exit = Exit::SUCCESS;
    for name in &target.names {
        let title = format!("{}/{name}", target.kind.name());
        let object = all
            .iter()
            .find(|object| object.title() == title)
            .ok_or_else(|| Failure::other(format_args!("{title} not found")))?;
        let apply = async |manifest| apply::apply_manifests(context, vec![manifest]).await;
        exit = exit.and(with_editor(object, &arguments.output, apply).await?);
    }
    Ok(exit)
}

/// Lets the user edit the object, and passes the result to `save`. If that fails, the file is kept.
async fn with_editor(
    object: &Object,
    format: &str,
    save: impl AsyncFnOnce(Manifest) -> Result<Exit, Failure>,
) -> Result<Exit, Failure> {
    let text = text_of(&object.to_json(), format)?;
    let create = || {
        let mut file =
            tempfile::Builder::new().prefix("resizectl-edit-").suffix(&format!(".{format}")).tempfile()?;
        file.write_all(text.as_bytes()).map(|()| file.into_temp_path())
    };
    let path =
        create().map_err(|cause| Failure::other(format_args!("cannot make a file to edit: {cause}")))?;
    run_editor(&path)?;
    let edited = files::contents(&path)?;
    if edited == text.as_bytes() || edited.trim_ascii().is_empty() {
        print_status(format_args!("{} unchanged", object.title()));
        return Ok(Exit::SUCCESS);
    }
    let result = match read_edited(&edited, object) {
        Ok(manifest) => save(manifest).await,
        Err(why) => Err(why.into()),
    };
    let exit = result.unwrap_or_else(Failure::report);
    if [Exit::INVALID, Exit::FAILED].contains(&exit)
        && let Ok(path) = path.keep()
    {
        print_stderr(format_args!("Your edit is kept in {}", path.display()));
    }
    Ok(exit)
}

fn text_of(object: &Value, format: &str) -> Result<String, Invalid> {
    if format == "json" { Ok(format!("{object:#}\n")) } else { manifest::to_yaml(object) }
}

/// The variable may hold flags too, so a shell reads it.
fn run_editor(file: &Path) -> Result<(), Failure> {
    let named = ["KUBE_EDITOR", "EDITOR"].into_iter().filter_map(|name| std::env::var(name).ok());
    let editor = named.into_iter().find(|editor| !editor.is_empty()).unwrap_or_else(|| "vi".to_owned());
    match Command::new("/bin/sh").args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Failure::other(format_args!(
            "the editor {editor:?} has failed ({status}), so nothing is changed"
        ))),
        Err(cause) => Err(Failure::other(format_args!("cannot run the editor {editor:?}: {cause}"))),
    }
}

fn read_edited(text: &[u8], before: &Object) -> Result<Manifest, Invalid> {
    let options = ReadOptions { runs_images: before.runs_images(), ..ReadOptions::default() };
    match <[Manifest; 1]>::try_from(manifest::read(text, options)?) {
        Ok([manifest]) if objects::is_same(&manifest.object, before) => Ok(manifest),
        _ => reject!("the file must hold only {}, with the same name and namespace", before.title()),
    }
}

async fn change_pod(
    clients: &mut Clients,
    uid: Option<String>,
    before: &PodDefinition,
    after: &PodDefinition,
    only_resources: bool,
) -> Result<Exit, Failure> {
    let key @ PodKey { namespace, name } = &before.key;
    if let Some(field) = before.spec.first_difference(&after.spec) {
        reject!("{key}: {field} cannot change; only resources, labels and annotations can");
    }
    let mut edit = MetadataEdit {
        labels: MapEdit::between(&before.labels, &after.labels),
        annotations: MapEdit::between(&before.annotations, &after.annotations),
        overwrite: true,
    };
    let has_keys = |edit: &MetadataEdit| edit.labels.keys().chain(edit.annotations.keys()).next().is_some();
    if only_resources && has_keys(&edit) {
        reject!("{key}: with --subresource resize, labels and annotations cannot change");
    }
    let mut exit = Exit::SUCCESS;
    if before.sizing != after.sizing {
        let mut request =
            SizingChange::between(&before.spec, &before.sizing, &after.sizing).into_wire(namespace, name);
        request.preconditions = Some(v1::Preconditions { uid: uid.clone(), generation: None });
        // A limit and its ceiling are checked against each other, so they change together.
        if let Some(ceiling) = edit.annotations.set.remove(CEILING_ANNOTATION) {
            request.memory_ceiling = parse_ceiling(&ceiling)?.map_or(Change::Remove, Change::Set).into_wire();
        }
        if has_keys(&edit) {
            label::send(clients, key, uid.clone(), &edit, true).await?;
        }
        exit = resize::send(&mut clients.pods, request, &Options::default()).await?;
    } else if !has_keys(&edit) {
        print_status(format_args!("pod/{name} unchanged"));
    }
    if has_keys(&edit) {
        label::send(clients, key, uid, &edit, false).await?;
        print_status(format_args!("pod/{name} edited"));
    }
    Ok(exit)
}
