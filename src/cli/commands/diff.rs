//! `resizectl diff`.

use std::path::PathBuf;

use similar::TextDiff;
use tonic::Code;

use super::prune::{Selection, takes_over};
use crate::cli::client::Clients;
use crate::cli::render::output::{print_status, warn};
use crate::cli::{Context, Exit, Failure, images, objects};
use crate::formats::manifest::{self, Manifest, Object};
use crate::model::PodDefinition;
use crate::v1;

/// These are the exit codes of diff(1) and of kubectl.
const DIFFERS: Exit = Exit(1);
const TROUBLE: Exit = Exit(2);

#[derive(clap::Args)]
#[command(
    after_help = "It exits with 0 if nothing differs, with 1 if something does, and with 2 if it cannot tell."
)]
pub struct Arguments {
    /// A YAML or JSON file, a folder of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE|DIR|-")]
    files: Vec<PathBuf>,
    /// Compare as apply --run-images would apply them
    #[arg(long)]
    run_images: bool,
    #[command(flatten)]
    selection: Selection,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    compare(context, &arguments).await.map_err(|failure| Failure { exit: TROUBLE, ..failure })
}

async fn compare(
    context: &Context,
    Arguments { files, run_images, selection }: &Arguments,
) -> Result<Exit, Failure> {
    let mut manifests = selection.read(context, files)?;
    if *run_images {
        manifests.iter_mut().try_for_each(Manifest::run_images)?;
    }
    images::choose(context, &mut manifests).await?;
    let chosen = selection.chosen(&manifests)?;
    let mut clients = context.connect_both().await?;
    let live = objects::export(&mut clients, "").await?;
    let pruned = selection.pruned(context, &mut clients, &manifests).await?;
    let mut differs = false;
    for object in &pruned {
        differs |= print_difference(object, Some(object), None)?;
    }
    for manifest in chosen {
        let before = live.iter().find(|one| objects::is_same(one, &manifest.object));
        let after = match (manifest.object, before) {
            (object, _) if takes_over(&object, &pruned) && before.is_none() => object,
            (Object::Pod(pod), _) => Object::Pod(as_applied(&mut clients, *pod).await?.into()),
            (Object::LimitRange(range), _) => Object::LimitRange(range.completed()?.into()),
            (Object::Node(_, settings), Some(Object::Node(name, _))) => Object::Node(name.clone(), settings),
            (object, _) => object,
        };
        differs |= print_difference(&after, before, Some(&after))?;
    }
    Ok(if differs { DIFFERS } else { Exit::SUCCESS })
}

/// Returns the pod with the defaults that the daemon would give it, or as it is if the daemon would refuse it.
async fn as_applied(clients: &mut Clients, pod: PodDefinition) -> Result<PodDefinition, Failure> {
    let request = v1::ApplyPodRequest {
        pod: Some(pod.clone().into_wire()),
        dry_run: true,
        wait_for_workload: true,
        ..Default::default()
    };
    let refusal = match clients.pods.apply_pod(request).await.map(tonic::Response::into_inner) {
        Ok(v1::ApplyPodResponse { declared: Some(declared), .. }) => {
            return Ok(PodDefinition::from_wire(declared)?);
        }
        Ok(reply) => reply.verdict.unwrap_or_default().message,
        Err(status) if matches!(status.code(), Code::InvalidArgument | Code::FailedPrecondition) => {
            status.message().to_owned()
        }
        Err(status) => return Err(status.into()),
    };
    warn(format_args!("pod/{} could not be applied now: {refusal}", pod.key.name));
    Ok(pod)
}

/// Says whether there is a difference.
fn print_difference(
    object: &Object,
    before: Option<&Object>,
    after: Option<&Object>,
) -> Result<bool, Failure> {
    let text = |object: Option<&Object>| {
        object.map_or(Ok(String::new()), |object| manifest::to_yaml(&object.to_manifest()))
    };
    let (before, after) = (text(before)?, text(after)?);
    if before != after {
        let name =
            object.namespace().map_or(object.title(), |namespace| format!("{namespace}/{}", object.title()));
        let difference = TextDiff::from_lines(&before, &after)
            .unified_diff()
            .header(&format!("live/{name}"), &format!("files/{name}"))
            .to_string();
        print_status(difference.trim_end());
    }
    Ok(before != after)
}
