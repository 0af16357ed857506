//! `resizectl discover`.

use serde_json::Value;

use crate::cli::client::list_pods;
use crate::cli::render::output::{Format, print, print_documents, print_object, print_stderr};
use crate::cli::render::workloads::{to_json, to_table};
use crate::cli::workloads::{self, is_running, without_overlaps};
use crate::cli::{Context, Exit, Failure};
use crate::formats::manifest::pod_to_short_json;
use crate::host::workload::parse_owner;
use crate::model::{POD_TARGET_PREFIX, PodDefinition, PodKey, Resources};
use crate::v1;

#[derive(clap::Args)]
#[command(
    after_help = "CPU and MEMORY show usage/limit. Memory includes the cache, and PINNED is the part that the kernel \
    cannot reclaim. It changes nothing.\n\nExample:\n  resizectl discover -o yaml >host.yaml"
)]
pub struct Arguments {
    /// wide, name, json or jsonpath=TEMPLATE; or yaml, for manifests that adopt what no pod manages yet
    #[arg(short, long, value_name = "FORMAT", value_parser = Format::parse)]
    output: Option<Format>,
}

pub async fn run(context: &Context, Arguments { output }: Arguments) -> Result<Exit, Failure> {
    let mut clients = context.connect_both().await?;
    let with_usage = !matches!(output, Some(Format::Yaml | Format::Name));
    let mut found = workloads::list(&mut clients.host, with_usage).await?;
    found.retain(|workload| is_running(workload) && !workload.target.starts_with(POD_TARGET_PREFIX));
    match &output {
        Some(Format::Yaml) => {
            let pods = list_pods(&mut clients.pods, context.namespace()).await?;
            print_documents(&manifests(&found, context.namespace(), pod_keys(&pods))?)?;
        }
        Some(Format::Name) => found.iter().try_for_each(|workload| print(&workload.target))?,
        Some(format @ (Format::Json | Format::Template(_) | Format::Columns(_))) => {
            print_object(&to_json(&found), format)?
        }
        None | Some(Format::Wide) if found.is_empty() => {
            print_stderr("No services, user slices or containers found.")
        }
        None | Some(Format::Wide) => print(to_table(&found, output.is_some()))?,
    }
    Ok(Exit::SUCCESS)
}

fn pod_keys(pods: &[v1::Pod]) -> Vec<PodKey> {
    let metadata = pods.iter().filter_map(|pod| pod.metadata.clone());
    metadata.map(|v1::PodMetadata { namespace, name, .. }| PodKey { namespace, name }).collect()
}

/// They give no resources, so applying them changes no limit.
fn manifests(found: &[v1::Workload], namespace: &str, mut taken: Vec<PodKey>) -> Result<Vec<Value>, Failure> {
    let mut manifests = Vec::new();
    for workload in without_overlaps(found).into_iter().filter(|workload| workload.pod.is_none()) {
        let owner = parse_owner(&workload.target)?;
        let key = PodKey::derived_from(namespace, owner.short_name(), |key| taken.contains(key));
        taken.push(key.clone());
        manifests.push(pod_to_short_json(&PodDefinition::adopting(key, &owner, Resources::default())));
    }
    Ok(manifests)
}
