//! `resizectl park` and `resizectl wake`.

use std::time::Duration;

use super::resize::{PodArguments, report};
use crate::cli::client::Client;
use crate::cli::render::output::print_status;
use crate::cli::{Context, Exit, Failure};
use crate::model::{PodKey, approximate_bytes, parse_duration};
use crate::v1;

#[derive(clap::Args)]
pub struct WakeArguments {
    #[command(flatten)]
    pod_arguments: PodArguments,
    /// Wait up to this long, such as 30s, if the node has no room for the pod
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
}

pub async fn park(context: &Context, pod_arguments: PodArguments) -> Result<Exit, Failure> {
    pod_arguments
        .each(context, async |client, key| park_one(client, key, pod_arguments.attribution()).await)
        .await
}

async fn park_one(
    client: &mut Client,
    PodKey { namespace, name }: PodKey,
    attribution: Option<v1::Attribution>,
) -> Result<Exit, Failure> {
    let request = v1::ParkPodRequest { namespace, name, preconditions: None, attribution };
    let v1::ParkPodResponse { verdict, pod, effect, changes, freed_bytes, notes } =
        client.park_pod(request).await?.into_inner();
    let exit = report(
        v1::ResizePodResponse { verdict, pod, effect, changes, notes, ..Default::default() },
        "parked",
        false,
    );
    if freed_bytes >= 1 << 20 {
        print_status(format_args!("  {} of cache is freed.", approximate_bytes(freed_bytes)));
    }
    Ok(exit)
}

pub async fn wake(
    context: &Context,
    WakeArguments { pod_arguments, wait }: WakeArguments,
) -> Result<Exit, Failure> {
    let wait = wait.and_then(|wait| wait.try_into().ok());
    let wake = async |client: &mut Client, PodKey { namespace, name }| {
        let request = v1::WakePodRequest {
            namespace,
            name,
            preconditions: None,
            attribution: pod_arguments.attribution(),
            wait,
        };
        let v1::WakePodResponse { verdict, pod, effect, changes, notes } =
            client.wake_pod(request).await?.into_inner();
        Ok(report(
            v1::ResizePodResponse { verdict, pod, effect, changes, notes, ..Default::default() },
            "woken",
            false,
        ))
    };
    pod_arguments.each(context, wake).await
}
