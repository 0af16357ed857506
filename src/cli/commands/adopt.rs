//! `resizectl adopt` and `resizectl release`.

use tonic::Status;

use crate::cli::client::{self, Client, Clients};
use crate::cli::pod_choice::{Selection, each, selected};
use crate::cli::pod_view::PodView;
use crate::cli::render::output::{print_status, warn};
use crate::cli::render::{progress, rules, verdict};
use crate::cli::resources::{ResourceFlags, key_and_value};
use crate::cli::target::{Kind, Target};
use crate::cli::{Context, Exit, Failure};
use crate::host::workload::{self, ADOPTED_KINDS, AdoptedKind, patterns};
use crate::model::{
    AdoptionRule, COMPOSE_PREFIX, Change, EVICTABLE_ANNOTATION, Invalid, Pattern, PerResource, PodDefinition,
    PodKey, Resources, Uid, is_glob, reject,
};
use crate::v1;

#[derive(clap::Args)]
#[command(
    after_help = "The workload stays in its own cgroup. Limits that you do not give stay as they are.\n\n\
    A pattern with *, ? or [...], or --compose, makes a rule: each match, now or later, becomes a pod.\n\n\
    Examples:\n  resizectl adopt db --unit postgresql@17-main --memory 2Gi\n  \
    resizectl adopt users --unit 'user-*.slice' --cap cpu=1,memory=2Gi"
)]
pub struct Arguments {
    /// A name for the pod, or for the rule
    name: String,
    #[command(flatten)]
    source: Source,
    /// With a pattern, leave out what matches this one, such as user-0.slice
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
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

/// What to adopt. Each kind of adopted workload has a flag, as has Compose, and exactly one must be given.
struct Source {
    /// It is `None` for a Compose project.
    kind: Option<&'static AdoptedKind>,
    name: String,
}

impl clap::Args for Source {
    fn augment_args(command: clap::Command) -> clap::Command {
        let flag = |name, value_name, help| {
            clap::Arg::new(name).long(name).value_name(value_name).help(help).group("source")
        };
        let kinds =
            ADOPTED_KINDS.iter().map(|kind| flag(kind.owner.prefix, kind.flag_value_name, kind.flag_help));
        let compose = flag(COMPOSE_PREFIX, "PROJECT", "Each container of a Compose project, now and later");
        command.group(clap::ArgGroup::new("source").required(true)).args(kinds).arg(compose)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Source {
    fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        for kind in ADOPTED_KINDS.iter().copied().map(Some).chain([None]) {
            if let Some(name) = matches.get_one::<String>(prefix_of(kind)) {
                // A target, as `discover` prints it, names its kind again.
                let name = name.strip_prefix(&format!("{}:", prefix_of(kind))).unwrap_or(name);
                return Ok(Self { kind, name: name.to_owned() });
            }
        }
        Err(clap::Error::new(clap::error::ErrorKind::MissingRequiredArgument))
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

fn prefix_of(kind: Option<&'static AdoptedKind>) -> &'static str {
    kind.map_or(COMPOSE_PREFIX, |kind| kind.owner.prefix)
}

#[derive(clap::Args)]
pub struct ReleaseArguments {
    /// Pods or rules; if a pod and a rule have the same name, rule/NAME is the rule
    #[arg(required_unless_present_any = ["selector", "all"], value_name = "NAME")]
    name: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    /// Restore the limits that the workload had before it was adopted
    #[arg(long)]
    restore: bool,
}

pub async fn adopt(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let Source { kind, name } = &arguments.source;
    if let Some(warning) = kind.and_then(|kind| (kind.client_warning)()) {
        warn(warning);
    }
    let rule = as_rule(context, &arguments)?;
    let Some(kind) = kind.filter(|kind| !is_glob(name) || !patterns::takes_patterns(kind)) else {
        return apply_rule(context, patterns::validated_rule(rule)?).await;
    };
    if !arguments.exclude.is_empty() {
        reject!("--exclude goes with a pattern or with --compose");
    }
    let key = PodKey::new(context.namespace(), &arguments.name)?;
    let mut definition = PodDefinition::adopting(key, &kind.owner_named(name)?, rule.resources);
    definition.labels = rule.labels;
    definition.annotations.extend(rule.annotations);
    definition.spec.priority = rule.priority;
    let definition = definition.validated()?;
    create(&mut context.connect().await?, definition).await
}

/// A single pod takes the same values from the flags as a rule does.
fn as_rule(context: &Context, arguments: &Arguments) -> Result<AdoptionRule, Invalid> {
    // A value that is left out would be taken from its present limits, so "none" is sent as zero.
    let amounts = |changes: PerResource<Change>| {
        PerResource::from_fn(|resource| {
            if changes[resource] == Change::Remove { Some(0) } else { changes[resource].applied_to(None) }
        })
    };
    let changes = arguments.resources.changes()?;
    let prefix = prefix_of(arguments.source.kind);
    let pattern = |prefix: &str, glob: &String| Pattern { prefix: prefix.to_owned(), glob: glob.clone() };
    // What is left out of a Compose project is a container, of either engine.
    let excluded_kinds =
        if prefix == COMPOSE_PREFIX { patterns::engine_prefixes().to_vec() } else { vec![prefix] };
    let evictable = arguments.evictable.then(|| (EVICTABLE_ANNOTATION.to_owned(), "true".to_owned()));
    Ok(AdoptionRule {
        namespace: context.namespace().to_owned(),
        name: arguments.name.clone(),
        labels: arguments.labels.iter().cloned().collect(),
        annotations: evictable.into_iter().chain(arguments.resources.ceiling_annotation()?).collect(),
        pattern: pattern(prefix, &arguments.source.name),
        excluded: arguments
            .exclude
            .iter()
            .flat_map(|glob| excluded_kinds.iter().map(|kind| pattern(kind, glob)))
            .collect(),
        priority: arguments.priority,
        resources: Resources { requests: amounts(changes.requests), limits: amounts(changes.limits) },
    })
}

async fn apply_rule(context: &Context, rule: AdoptionRule) -> Result<Exit, Failure> {
    let request = v1::ApplyAdoptionRuleRequest { rule: Some(rule.into_wire()), dry_run: false };
    let reply = context.connect_both().await?.host.apply_adoption_rule(request).await?.into_inner();
    let (effect, rule) = (verdict::effect_word(reply.effect()), reply.rule.unwrap_or_default());
    print_status(format_args!("adoptionrule/{} {effect}{}", rule.name, rules::describe_matches(&rule)));
    Ok(rules::exit_of_matches(&rule))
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
    reply.warnings.iter().for_each(warn);
    let answer = reply.verdict.unwrap_or_default();
    let pod = reply.pod.ok_or_else(|| verdict::refusal(&name, &answer))?;
    print_status(verdict::adopted(&pod.into(), &answer));
    Ok(verdict::exit_of(&answer))
}

pub async fn release(
    context: &Context,
    ReleaseArguments { name: words, selection, restore }: ReleaseArguments,
) -> Result<Exit, Failure> {
    let namespace = context.namespace();
    let mut rules = Target::parse(&words, &[Kind::Rule]).map(|target| target.names).unwrap_or_default();
    let chosen = rules.is_empty().then(|| selection.with_names(context, &words)).transpose()?;
    let mut clients = context.connect_both().await?;
    let mut pods = Vec::new();
    if let Some(mut chosen) = chosen {
        // A bare name that no pod has may be a rule's.
        let known_pods = selected(client::list_pods(&mut clients.pods, namespace).await?, None)?;
        for rule in client::list_rules(&mut clients.host, namespace).await.unwrap_or_default() {
            if words.contains(&rule.name) && known_pods.iter().all(|pod| pod.metadata.name != rule.name) {
                chosen.leave_out(&rule.name);
                rules.push(rule.name);
            }
        }
        pods = chosen.keys(&mut clients.pods, |pod| pod.status.adoption.is_some()).await?;
    }
    let mut exit = Exit::SUCCESS;
    for rule in rules {
        exit = exit
            .and(release_rule(&mut clients, namespace, &rule, restore).await.unwrap_or_else(Failure::report));
    }
    Ok(exit.and(each(pods, async |key| Ok(release_pod(&mut clients, &key, restore).await?)).await?))
}

pub async fn release_rule(
    clients: &mut Clients,
    namespace: &str,
    name: &str,
    restore: bool,
) -> Result<Exit, Failure> {
    let request =
        v1::ReleaseAdoptionRuleRequest { namespace: namespace.to_owned(), name: name.to_owned(), restore };
    let pods = clients.host.release_adoption_rule(request).await?.into_inner().pods;
    print_status(format_args!("adoptionrule/{name} released"));
    Ok(pods.into_iter().map(|reply| report_release(reply, restore)).fold(Exit::SUCCESS, Exit::and))
}

pub async fn release_pod(clients: &mut Clients, key: &PodKey, restore: bool) -> Result<Exit, Status> {
    let PodKey { namespace, name } = key.clone();
    let request = v1::ReleasePodRequest {
        namespace: namespace.clone(),
        name: name.clone(),
        restore,
        preconditions: None,
    };
    let reply =
        progress::show_during(clients.pods.clone(), namespace, name, clients.pods.release_pod(request))
            .await?;
    Ok(report_release(reply.into_inner(), restore))
}

fn report_release(reply: v1::ReleasePodResponse, restore: bool) -> Exit {
    let answer = reply.verdict.unwrap_or_default();
    let PodView { metadata: v1::PodMetadata { name, .. }, status, .. } = reply.pod.unwrap_or_default().into();
    let adoption = status.adoption;
    match answer.outcome() {
        v1::Outcome::Applied if restore => {
            print_status(format_args!("pod/{name} released, with its original limits"))
        }
        v1::Outcome::Applied => {
            print_status(format_args!("pod/{name} released; it keeps the limits that it has"));
            if let Some(note) = adoption.and_then(|adoption| workload::release_note(&adoption.owner)) {
                print_status(format_args!("  Note: {note}."));
            }
        }
        _ => print_status(format_args!(
            "pod/{name} is not released yet: {}.\n  It will be once its original limits are restored. To \
             release it with its current limits: resizectl release {name}",
            answer.message
        )),
    }
    verdict::exit_of(&answer)
}
