//! `resizectl export`.

use crate::cli::render::output::{print_documents, warn};
use crate::cli::selector::Selector;
use crate::cli::{Context, Exit, Failure, objects};
use crate::formats::manifest::Object;
use crate::model::NodeSettings;

#[derive(clap::Args)]
#[command(
    after_help = "It covers every namespace, unless -n names one. A pod's environment is part of its manifest, and may \
    hold secrets.\n\nExample:\n  resizectl export >host/all.yaml"
)]
pub struct Arguments {
    /// Only the objects with these labels
    #[arg(short = 'l', long, value_parser = Selector::parse_labels)]
    selector: Option<Selector>,
}

pub async fn run(context: &Context, Arguments { selector }: Arguments) -> Result<Exit, Failure> {
    let namespace = context.namespace.as_deref().unwrap_or_default();
    let mut manifests = Vec::new();
    for object in objects::export(&mut context.connect_both().await?, namespace).await? {
        let manifest = object.to_manifest();
        let is_wanted = match &object {
            // These exist without a manifest.
            Object::Node(_, settings) if *settings == NodeSettings::default() => false,
            Object::Namespace(declared) if declared.labels.is_empty() => false,
            _ => namespace.is_empty() || object.namespace().is_some(),
        };
        if !is_wanted || selector.as_ref().is_some_and(|selector| !selector.matches(&manifest)) {
            continue;
        }
        if matches!(&object, Object::Pod(pod) if pod.spec.host_process && pod.spec.names_images()) {
            warn(format_args!("{} was made with --host-process, and needs that flag again", object.title()));
        } else if object.runs_images() {
            warn(format_args!(
                "{} runs its images, and needs --run-images or runImages again",
                object.title()
            ));
        }
        manifests.push(manifest);
    }
    print_documents(&manifests).map(|()| Exit::SUCCESS)
}
