//! `resizectl delete`.

use std::path::PathBuf;

use tonic::Code;

use super::output::say;
use super::target::{Kind, Target};
use super::{Context, Exit, Failure, files};
use crate::model::{PodKey, reject};
use crate::v1;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  resizectl delete pod web\n  resizectl delete -f web.yaml")]
pub struct Arguments {
    /// pod NAME...
    #[arg(value_name = "TYPE NAME", required_unless_present = "files", conflicts_with = "files")]
    target: Vec<String>,
    /// Delete what a manifest defines
    #[arg(short = 'f', long = "filename", value_name = "FILE|DIR|-")]
    files: Vec<PathBuf>,
    /// Seconds from SIGTERM to SIGKILL [default: the pod's own, usually 30]
    #[arg(long, value_name = "SECONDS")]
    grace_period: Option<u32>,
    /// Kill at once: the same as --grace-period 0
    #[arg(long)]
    force: bool,
    /// Count what does not exist as deleted
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "false", hide_default_value = true, hide_possible_values = true, value_name = "BOOL")]
    ignore_not_found: bool,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let keys = if arguments.files.is_empty() {
        Target::parse(&arguments.target, &[Kind::Pod])?.keys(context)?
    } else {
        files::read(context, &arguments.files)?.into_iter().map(|manifest| manifest.definition.key).collect()
    };
    if keys.is_empty() {
        reject!("name the pods to delete");
    }
    let client = context.connect().await?;
    let grace_period_seconds = arguments.grace_period.or(arguments.force.then_some(0));
    // Side by side, so that their grace periods run together.
    let delete = |PodKey { namespace, name }| {
        let (mut client, request) = (
            client.clone(),
            v1::DeletePodRequest { namespace, name, grace_period_seconds, ..Default::default() },
        );
        (request.name.clone(), tokio::spawn(async move { client.delete_pod(request).await }))
    };
    let mut exit = Exit::SUCCESS;
    for (name, call) in keys.into_iter().map(delete).collect::<Vec<_>>() {
        match call.await.map_err(Failure::other)? {
            Ok(_) => say(format_args!("pod/{name} deleted")),
            Err(status) if status.code() == Code::NotFound && arguments.ignore_not_found => {}
            Err(status) => exit = exit.and(Failure::from(status).report()),
        }
    }
    Ok(exit)
}
