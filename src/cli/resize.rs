//! `resizectl resize` and `resizectl cancel`.

use std::time::Duration;

use super::client::Client;
use super::output::say;
use super::resources::ResourceFlags;
use super::{Context, Exit, Failure, progress, verdict};
use crate::model::{ResourceChanges, SizingChange, parse_duration, parse_trial_window, reject};
use crate::v1;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  resizectl resize web --cpu 2 --memory 1Gi")]
pub struct Arguments {
    /// The pod
    #[arg(required = true, value_name = "NAME")]
    name: Vec<String>,
    /// Needed if the pod has several containers
    #[arg(short, long)]
    container: Option<String>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    resources: ResourceFlags,
}

/// What `resize` and `patch` share.
#[derive(clap::Args)]
pub struct Options {
    /// Also wait this long, such as 30s, while the resize is Deferred or held
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Try a lower memory limit out for this long before it is written; 0 only checks the usage once
    /// [default: the node's, 2s]
    #[arg(long, value_name = "DURATION", value_parser = parse_trial_window)]
    trial: Option<Duration>,
    /// Print the outcome and the plan, and change nothing
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "server", value_name = "MODE", value_parser = ["server", "client", "none"], hide_possible_values = true)]
    dry_run: Option<String>,
}

#[derive(clap::Args)]
pub struct CancelArguments {
    /// The pod
    #[arg(required = true, value_name = "NAME")]
    name: Vec<String>,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let key = context.one_pod(&arguments.name)?;
    let changes = arguments.resources.changes()?;
    if changes == ResourceChanges::default() {
        reject!("say what to change, with --cpu, --memory, --requests or --limits");
    }
    let change = SizingChange {
        containers: vec![(arguments.container.unwrap_or_default(), changes)],
        ..SizingChange::default()
    };
    Ok(send(&mut context.connect().await?, change.into_wire(&key.namespace, &key.name), &arguments.options)
        .await?)
}

/// Makes the call, and reports its outcome.
pub async fn send(
    client: &mut Client,
    mut request: v1::ResizePodRequest,
    options: &Options,
) -> Result<Exit, tonic::Status> {
    let dry_run = options.dry_run.as_ref().is_some_and(|mode| mode != "none");
    request.wait = options.wait.and_then(|wait| wait.try_into().ok());
    request.dry_run = dry_run;
    request.trial_window = options.trial.and_then(|window| window.try_into().ok());
    let (namespace, name) = (request.namespace.clone(), request.name.clone());
    let reply = progress::show_during(client.clone(), namespace, name, client.resize_pod(request))
        .await?
        .into_inner();
    let exit = verdict::exit_of(&reply.verdict.clone().unwrap_or_default());
    say(verdict::resize(reply, dry_run));
    Ok(exit)
}

pub async fn cancel(context: &Context, arguments: CancelArguments) -> Result<Exit, Failure> {
    let key = context.one_pod(&arguments.name)?;
    let request =
        v1::CancelResizeRequest { namespace: key.namespace, name: key.name.clone(), preconditions: None };
    let reply = context.connect().await?.cancel_resize(request).await?.into_inner();
    let what = if reply.effect() == v1::Effect::Unchanged {
        "has no resize to cancel"
    } else {
        "resize cancelled; it keeps the resources that it has"
    };
    let answer = reply.verdict.unwrap_or_default();
    say(format_args!(
        "pod/{} {what}{}{}",
        key.name,
        if answer.message.is_empty() { "" } else { "\n  " },
        answer.message
    ));
    Ok(verdict::exit_of(&answer))
}
