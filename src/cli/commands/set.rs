//! `resizectl set resources`.

use glob::Pattern;

use super::resize::{self, Options, PodArguments};
use crate::cli::client::{Client, get_pod};
use crate::cli::resources::ResourceFlags;
use crate::cli::{Context, Exit, Failure};
use crate::model::{PodKey, ResourceChanges, SizingChange, reject};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Resize pods, as kubectl set resources does
    Resources(Arguments),
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  resizectl set resources pod/web -c app --requests cpu=500m --limits cpu=1,memory=1Gi"
)]
pub struct Arguments {
    #[command(flatten)]
    pod_arguments: PodArguments,
    /// The containers to resize, by a name or a pattern
    #[arg(short, long, default_value = "*", value_name = "PATTERN")]
    containers: Pattern,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    resources: ResourceFlags,
}

pub async fn run(context: &Context, Command::Resources(arguments): Command) -> Result<Exit, Failure> {
    let (changes, ceiling) = (arguments.resources.changes()?, arguments.resources.ceiling()?);
    if changes == ResourceChanges::default() {
        reject!("say what to change, with --requests or --limits");
    }
    let resize = async |client: &mut Client, key: PodKey| {
        let spec = get_pod(client, &key, false).await?.spec.unwrap_or_default();
        // An init container has most likely ended, so only its exact name chooses it.
        let inits = spec
            .init_containers
            .into_iter()
            .filter(|own| own.sidecar || own.name == arguments.containers.as_str());
        let chosen = inits.chain(spec.containers).filter(|own| arguments.containers.matches(&own.name));
        let change = SizingChange {
            containers: chosen.map(|own| (own.name, changes)).collect(),
            ..SizingChange::default()
        };
        if change.containers.is_empty() {
            reject!("{key} has no container that matches {:?}", arguments.containers.as_str());
        }
        let mut request = change.into_wire(&key.namespace, &key.name);
        request.attribution = arguments.pod_arguments.attribution();
        request.memory_ceiling = ceiling.into_wire();
        Ok(resize::send(client, request, &arguments.options).await?)
    };
    arguments.pod_arguments.each(context, resize).await
}
