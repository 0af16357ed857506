//! `resizectl describe`.

use std::collections::BTreeMap;

use crate::cli::client::{self, Clients};
use crate::cli::pod_choice::selected;
use crate::cli::pod_view::PodView;
use crate::cli::render::describe;
use crate::cli::render::output::print;
use crate::cli::selector::Selector;
use crate::cli::target::{Kind, Target};
use crate::cli::{Context, Exit, Failure, workloads};
use crate::model::{PodKey, reject};
use crate::sizing::recommendation::UsageSummary;

#[derive(clap::Args)]
pub struct Arguments {
    /// A type (pod or node), then optional names
    #[arg(value_name = "TYPE [NAME]", required = true)]
    target: Vec<String>,
    /// Only the pods with these labels
    #[arg(short = 'l', long, value_parser = Selector::parse_labels)]
    selector: Option<Selector>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let target = Target::parse(&arguments.target, &[Kind::Pod, Kind::Node])?;
    if target.kind == Kind::Node {
        let mut clients = context.connect_both().await?;
        let node = client::get_node(&mut clients.pods, &target.names).await?;
        print(describe::node(&node, client::list_pods_and_waiting(&mut clients, "", false).await?))?;
        return Ok(Exit::SUCCESS);
    }
    let mut keys = target.keys(context)?;
    if !keys.is_empty() && (arguments.selector.is_some() || arguments.all_namespaces) {
        reject!("either name the pods, or choose them with -l or -A");
    }
    let mut clients = context.connect_both().await?;
    if keys.is_empty() {
        let namespace = if arguments.all_namespaces { "" } else { context.namespace() };
        let pods = client::list_pods_and_waiting(&mut clients, namespace, false).await?;
        keys.extend(selected(pods, arguments.selector.as_ref())?.iter().map(PodView::key));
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

async fn describe_pod(clients: &mut Clients, key: &PodKey) -> Result<String, Failure> {
    let pod = PodView::from(client::get_pod_or_waiting(clients, key, true).await?);
    let Clients { pods: client, host } = clients;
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
