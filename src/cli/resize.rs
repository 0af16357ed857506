//! `resizectl resize`.

use std::time::Duration;

use super::client::Client;
use super::output::say;
use super::resources::{ResourceFlags, parse_duration};
use super::{Context, Exit, Failure, verdict};
use crate::model::{ResourceChanges, SizingChange, reject};
use crate::v1;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  resizectl resize web --cpu 2 --memory 1Gi")]
pub struct Arguments {
    /// The pod
    name: String,
    /// Needed if the pod has several containers
    #[arg(short, long)]
    container: Option<String>,
    /// Also wait this long, such as 30s, while the resize is Deferred or held
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    resources: ResourceFlags,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let key = context.pod(&arguments.name)?;
    let changes = arguments.resources.changes()?;
    if changes == ResourceChanges::default() {
        reject!("say what to change, with --cpu, --memory, --requests or --limits");
    }
    let change = SizingChange {
        containers: vec![(arguments.container.unwrap_or_default(), changes)],
        ..SizingChange::default()
    };
    let mut request = change.into_wire(&key.namespace, &key.name);
    request.wait = arguments.wait.and_then(|wait| wait.try_into().ok());
    Ok(send(&mut context.connect().await?, request).await?)
}

/// Makes the call, and reports its outcome.
pub async fn send(client: &mut Client, request: v1::ResizePodRequest) -> Result<Exit, tonic::Status> {
    let name = request.name.clone();
    let reply = client.resize_pod(request).await?.into_inner();
    let unchanged = reply.effect() == v1::Effect::Unchanged;
    let answer = reply.verdict.unwrap_or_default();
    say(verdict::resize(&name, &reply.pod.unwrap_or_default().into(), &answer, &reply.changes, unchanged));
    Ok(verdict::exit_of(&answer))
}
