//! `resizectl apply`.

use std::path::PathBuf;

use super::client::{Client, PodView};
use super::output::{Format, complain, print_object, say, warn};
use super::{Context, Exit, Failure, files, json, verdict};
use crate::manifest::PodManifest;
use crate::v1;

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML or JSON file, a folder of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE|DIR|-", required = true)]
    files: Vec<PathBuf>,
    /// Run the commands of containers that name an image, on this host
    #[arg(long)]
    host_process: bool,
    /// Print the resulting objects
    #[arg(short, long, value_name = "json|yaml", value_parser = object_format)]
    output: Option<Format>,
}

fn object_format(text: &str) -> Result<Format, &'static str> {
    match text {
        "json" => Ok(Format::Json),
        "yaml" => Ok(Format::Yaml),
        _ => Err("use json or yaml"),
    }
}

/// A pod that is refused does not stop those after it. The first trouble sets the exit code.
pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let manifests = files::read(context, &arguments.files)?;
    let mut client = context.connect().await?;
    let (mut exit, mut objects) = (Exit::SUCCESS, Vec::new());
    for mut manifest in manifests {
        manifest.definition.spec.host_process = arguments.host_process;
        match apply_pod(&mut client, manifest).await {
            Ok((pod, report, outcome)) => {
                match arguments.output {
                    None => say(report),
                    Some(_) if outcome != Exit::SUCCESS => complain(report),
                    Some(_) => {}
                }
                objects.push(json::pod(&pod)?);
                exit = exit.and(outcome);
            }
            Err(failure) => exit = exit.and(failure.report()),
        }
    }
    if let Some(format) = arguments.output.filter(|_| !objects.is_empty()) {
        exit = exit.and(
            print_object(&json::one_or_list(objects), format)
                .map_or_else(Failure::report, |()| Exit::SUCCESS),
        );
    }
    Ok(exit)
}

async fn apply_pod(
    client: &mut Client,
    PodManifest { definition, ignored }: PodManifest,
) -> Result<(v1::Pod, String, Exit), Failure> {
    let name = definition.key.name.clone();
    if !ignored.is_empty() {
        warn(format_args!("pod/{name}: resizelet does not honour {}", ignored.join(", ")));
    }
    let request = v1::ApplyPodRequest { pod: Some(definition.into_wire()), ..Default::default() };
    let reply = client.apply_pod(request).await?.into_inner();
    let effect = reply.effect();
    let answer = reply.verdict.unwrap_or_default();
    let Some(pod) = reply.pod else { return Err(verdict::refusal(&name, &answer)) };
    for warning in &reply.warnings {
        warn(format_args!("pod/{name}: {warning}"));
    }
    let view = PodView::from(pod.clone());
    let report = match effect {
        v1::Effect::Created => {
            warn_of_images(&view);
            format!("pod/{name} created")
        }
        _ => verdict::resize(&name, &view, &answer, &reply.changes, effect == v1::Effect::Unchanged),
    };
    Ok((pod, report, verdict::exit_of(&answer)))
}

fn warn_of_images(pod: &PodView) {
    for (container, _) in pod.containers().filter(|(container, _)| !container.image.is_empty()) {
        let consequence = match (pod.spec.host_process, container.command.is_empty()) {
            (true, true) => "it has no command, so it gets a process that only waits",
            (true, false) => "its command runs on this host",
            (false, _) => {
                "its command is not run, and it is an empty cgroup. To run it on this host, delete the pod and apply it with --host-process"
            }
        };
        warn(format_args!(
            "pod/{}: container {:?} names the image {:?}, which is not pulled: {consequence}",
            pod.metadata.name, container.name, container.image
        ));
    }
}
