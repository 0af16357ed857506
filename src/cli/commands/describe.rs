//! `resizectl describe`.

use std::collections::BTreeMap;

use crate::cli::client::{self, Clients};
use crate::cli::pod_view::PodView;
use crate::cli::render::describe;
use crate::cli::render::output::print;
use crate::cli::target::{Kind, Target};
use crate::cli::{Context, Exit, Failure, workloads};
use crate::model::PodKey;
use crate::sizing::recommendation::UsageSummary;

#[derive(clap::Args)]
pub struct Arguments {
    /// A type (pod or node), then optional names
    #[arg(value_name = "TYPE [NAME]", required = true)]
    target: Vec<String>,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let target = Target::parse(&arguments.target, &[Kind::Pod, Kind::Node])?;
    if target.kind == Kind::Node {
        let mut client = context.connect().await?;
        let node = client::get_node(&mut client, &target.names).await?;
        print(describe::node(&node, client::list_pods(&mut client, "").await?))?;
        return Ok(Exit::SUCCESS);
    }
    let mut keys = target.keys(context)?;
    let mut clients = context.connect_both().await?;
    if keys.is_empty() {
        let pods = client::list_pods(&mut clients.pods, context.namespace())
            .await?
            .into_iter()
            .filter_map(|pod| pod.metadata);
        keys.extend(pods.map(|metadata| PodKey { namespace: metadata.namespace, name: metadata.name }));
    }
    let mut texts = Vec::new();
    for key in &keys {
        texts.push(describe_pod(&mut clients, key).await?);
    }
    print(if texts.is_empty() {
        format!("No pods found in namespace {}.", context.namespace())
    } else {
        texts.join("\n\n\n")
    })?;
    Ok(Exit::SUCCESS)
}

async fn describe_pod(Clients { pods: client, host }: &mut Clients, key: &PodKey) -> Result<String, Failure> {
    let pod = PodView::from(client::get_pod(client, key, true).await?);
    let mut events = client::list_events(client, &key.namespace, &key.name).await?;
    events.retain(|event| event.pod.as_ref().is_some_and(|subject| subject.uid == pod.metadata.uid));
    let mut summaries = BTreeMap::new();
    for (container, _) in pod.containers() {
        let target = pod
            .status
            .adoption
            .as_ref()
            .map_or_else(|| key.target(&container.name), |adoption| adoption.owner.clone());
        // A pod is described even if the daemon has no history to give.
        let history = workloads::history(host, &target, None).await.unwrap_or_default();
        summaries.extend(UsageSummary::of(&history).map(|summary| (container.name.clone(), summary)));
    }
    Ok(describe::pod(&pod, &events, &summaries))
}
