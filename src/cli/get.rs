//! `resizectl get`.

use serde_json::Value;

use super::client::{self, Client};
use super::output::{Format, complain, print, print_object, table};
use super::target::{Kind, Target};
use super::{Context, Exit, Failure, json, tables};
use crate::model::reject;
use crate::v1;

#[derive(clap::Args)]
#[command(
    after_help = "CPU and MEMORY show what is in force: request/limit, or one figure if they are equal.\n\n\
    Examples:\n  resizectl get pods\n  resizectl get pod web -o json\n  resizectl get events web"
)]
pub struct Arguments {
    /// pods, node or events, and optionally names
    #[arg(value_name = "TYPE [NAME]", required = true)]
    target: Vec<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

/// One object, ready for any format.
struct Item {
    object: Value,
    row: Vec<String>,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let target = Target::parse(&arguments.target, &[Kind::Pod, Kind::Node, Kind::Event])?;
    if target.kind != Kind::Node {
        target.keys(context)?;
    }
    if arguments.all_namespaces && target.kind == Kind::Pod && !target.names.is_empty() {
        reject!("a pod cannot be found by name in every namespace; use -n, or leave out the name");
    }
    let items = fetch(&mut context.connect().await?, context, &arguments, &target).await?;

    match arguments.output {
        Some(format @ (Format::Json | Format::Yaml)) => {
            let objects = items.into_iter().map(|item| item.object).collect();
            let by_name = !target.names.is_empty() && target.kind != Kind::Event;
            print_object(&if by_name { json::one_or_list(objects) } else { json::list(objects) }, format)?;
        }
        Some(Format::Name) => {
            for item in items {
                print(format_args!(
                    "{}/{}",
                    target.kind.name(),
                    item.object["metadata"]["name"].as_str().unwrap_or_default()
                ))?;
            }
        }
        _ if items.is_empty() && arguments.all_namespaces => {
            complain(format_args!("No {}s found.", target.kind.name()))
        }
        _ if items.is_empty() => {
            complain(format_args!("No {}s found in namespace {}.", target.kind.name(), context.namespace()))
        }
        _ => print(table(
            [header(&arguments, target.kind)].into_iter().chain(items.into_iter().map(|item| item.row)),
        ))?,
    }
    Ok(Exit::SUCCESS)
}

async fn fetch(
    client: &mut Client,
    context: &Context,
    arguments: &Arguments,
    target: &Target,
) -> Result<Vec<Item>, Failure> {
    let namespace = if arguments.all_namespaces { "" } else { context.namespace() };
    match target.kind {
        Kind::Pod => {
            let mut pods = if target.names.is_empty() {
                client::list_pods(client, namespace).await?
            } else {
                Vec::new()
            };
            for key in target.keys(context)? {
                pods.push(client::get_pod(client, &key, false).await?);
            }
            pods.into_iter().map(|pod| arguments.pod_item(pod)).collect()
        }
        Kind::Node => {
            let node = client::get_node(client, &target.names).await?;
            Ok(vec![Item { object: json::node(&node), row: tables::node_row(&node, arguments.is_wide()) }])
        }
        Kind::Event => {
            let mut events = client::list_events(client, namespace, "").await?;
            events.retain(|event| {
                target.names.is_empty()
                    || event.pod.as_ref().is_some_and(|pod| target.names.contains(&pod.name))
            });
            Ok(events
                .iter()
                .map(|event| arguments.item(json::event(event), tables::event_row(event)))
                .collect())
        }
    }
}

fn header(arguments: &Arguments, kind: Kind) -> Vec<String> {
    let mut header = match kind {
        Kind::Pod => tables::pod_header(arguments.is_wide()),
        Kind::Node => return tables::node_header(arguments.is_wide()),
        Kind::Event => tables::event_header(),
    };
    if arguments.all_namespaces {
        header.insert(0, "NAMESPACE".to_owned());
    }
    header
}

impl Arguments {
    fn is_wide(&self) -> bool {
        self.output == Some(Format::Wide)
    }

    fn pod_item(&self, pod: v1::Pod) -> Result<Item, Failure> {
        Ok(self.item(json::pod(&pod)?, tables::pod_row(&pod.into(), self.is_wide())))
    }

    fn item(&self, object: Value, mut row: Vec<String>) -> Item {
        if self.all_namespaces {
            row.insert(0, object["metadata"]["namespace"].as_str().unwrap_or_default().to_owned());
        }
        Item { object, row }
    }
}
