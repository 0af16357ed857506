//! `resizectl adopt` and `resizectl release`.

use super::run::key_and_value;
use crate::cli::client::Client;
use crate::cli::render::output::print_status;
use crate::cli::render::{progress, verdict};
use crate::cli::resources::ResourceFlags;
use crate::cli::{Context, Exit, Failure};
use crate::host::workload::{ADOPTED_KINDS, AdoptedKind};
use crate::model::{Change, EVICTABLE_ANNOTATION, PerResource, PodDefinition, PodKey, Resources, Uid};
use crate::v1;

#[derive(clap::Args)]
#[command(
    after_help = "The workload stays in its own cgroup. Limits that you do not give stay as they are.\n\n\
    Example:\n  resizectl adopt db --unit postgresql@17-main --memory 2Gi"
)]
pub struct Arguments {
    /// A name for the pod
    name: String,
    #[command(flatten)]
    source: Source,
    /// Deferred resizes of a higher priority are tried first, and may preempt pods of a lower one
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Labels for the pod
    #[arg(short, long, value_name = "K=V,..", value_delimiter = ',', value_parser = key_and_value)]
    labels: Vec<(String, String)>,
    /// Allow a scheduler to stop the workload for a pod of higher priority
    #[arg(long)]
    evictable: bool,
    #[command(flatten)]
    resources: ResourceFlags,
}

/// What to adopt. Each kind of adopted workload has a flag, and exactly one must be given.
struct Source {
    kind: &'static AdoptedKind,
    name: String,
}

impl clap::Args for Source {
    fn augment_args(command: clap::Command) -> clap::Command {
        let flags = ADOPTED_KINDS.iter().map(|kind| {
            let flag = kind.owner.prefix;
            clap::Arg::new(flag)
                .long(flag)
                .value_name(kind.flag_value_name)
                .help(kind.flag_help)
                .group("source")
        });
        command.group(clap::ArgGroup::new("source").required(true)).args(flags)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Source {
    fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        for &kind in ADOPTED_KINDS {
            if let Some(name) = matches.get_one::<String>(kind.owner.prefix) {
                return Ok(Self { kind, name: name.clone() });
            }
        }
        Err(clap::Error::new(clap::error::ErrorKind::MissingRequiredArgument))
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct ReleaseArguments {
    /// The pod
    #[arg(required = true, value_name = "NAME")]
    name: Vec<String>,
    /// Restore the limits that the workload had before it was adopted
    #[arg(long)]
    restore: bool,
}

pub async fn adopt(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    if let Some(warning) = (arguments.source.kind.client_warning)() {
        crate::cli::render::output::warn(warning);
    }
    let definition = definition(context, arguments)?.validated()?;
    create(&mut context.connect().await?, definition).await
}

/// Creates an adopted pod, and reports its outcome.
pub async fn create(client: &mut Client, definition: PodDefinition) -> Result<Exit, Failure> {
    let PodKey { namespace, name } = definition.key.clone();
    let request = v1::CreatePodRequest {
        pod: Some(definition.into_wire()),
        request_id: Uid::new_v4().to_string(),
        wait: None,
    };
    let reply = progress::show_during(client.clone(), namespace, name.clone(), client.create_pod(request))
        .await?
        .into_inner();
    reply.warnings.iter().for_each(crate::cli::render::output::warn);
    let answer = reply.verdict.unwrap_or_default();
    let pod = reply.pod.ok_or_else(|| verdict::refusal(&name, &answer))?;
    print_status(verdict::adopted(&pod.into(), &answer));
    Ok(verdict::exit_of(&answer))
}

fn definition(context: &Context, arguments: Arguments) -> Result<PodDefinition, Failure> {
    let key = PodKey::new(context.namespace(), &arguments.name)?;
    let owner = arguments.source.kind.owner_named(&arguments.source.name)?;

    // A value that is left out would be taken from its present limits, so "none" is sent as zero.
    let amounts = |changes: PerResource<Change>| {
        PerResource::from_fn(|resource| {
            if changes[resource] == Change::Remove { Some(0) } else { changes[resource].applied_to(None) }
        })
    };
    let changes = arguments.resources.changes()?;
    let resources = Resources { requests: amounts(changes.requests), limits: amounts(changes.limits) };
    let mut definition = PodDefinition::adopting(key, &owner, resources);
    definition.labels = arguments.labels.into_iter().collect();
    definition
        .annotations
        .extend(arguments.evictable.then(|| (EVICTABLE_ANNOTATION.to_owned(), "true".to_owned())));
    definition.annotations.extend(arguments.resources.ceiling_annotation()?);
    definition.spec.priority = arguments.priority;
    Ok(definition)
}

pub async fn release(
    context: &Context,
    ReleaseArguments { name, restore }: ReleaseArguments,
) -> Result<Exit, Failure> {
    let PodKey { namespace, name } = context.one_pod(&name)?;
    let request = v1::ReleasePodRequest {
        namespace: namespace.clone(),
        name: name.clone(),
        restore,
        preconditions: None,
    };
    let mut client = context.connect().await?;
    let reply =
        progress::show_during(client.clone(), namespace, name.clone(), client.release_pod(request)).await?;
    let reply = reply.into_inner();
    let answer = reply.verdict.unwrap_or_default();
    let adoption = reply.pod.and_then(|pod| pod.status?.adoption);
    match answer.outcome() {
        v1::Outcome::Applied if restore => {
            print_status(format_args!("pod/{name} released, with its original limits"))
        }
        v1::Outcome::Applied => {
            print_status(format_args!("pod/{name} released; it keeps the limits that it has"));
            if let Some(note) =
                adoption.and_then(|adoption| crate::host::workload::release_note(&adoption.owner))
            {
                print_status(format_args!("  Note: {note}."));
            }
        }
        _ => print_status(format_args!(
            "pod/{name} is not released yet: {}.\n  It will be once its original limits are restored. To \
             release it with its current limits: resizectl release {name}",
            answer.message
        )),
    }
    Ok(verdict::exit_of(&answer))
}
