//! `resizectl apply` and `resizectl create`.

use std::path::PathBuf;

use futures_util::future::join_all;
use serde_json::Value;

use super::patch;
use super::prune::{self, Selection};
use crate::cli::client::{Client, Clients};
use crate::cli::render::output::{Format, print_object, print_status, print_stderr, warn};
use crate::cli::render::{json, progress, rules, verdict};
use crate::cli::target::{Kind, Target};
use crate::cli::{Context, Exit, Failure, files, images};
use crate::formats::manifest::{Manifest, Object, ReadOptions};
use crate::model::{Namespace, NodeSettings, PodDefinition, PodKey, PriorityClass, reject};
use crate::v1::{self, Effect};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    common: CommonArguments,
    #[command(flatten)]
    selection: Selection,
    /// Only resize pods that exist; their manifests need only names and resources
    #[arg(long, value_name = "resize", value_parser = ["resize"], hide_possible_values = true, conflicts_with_all = ["selector", "output"])]
    subresource: Option<String>,
    /// These are accepted for compatibility with kubectl, and change nothing
    #[arg(long, hide = true)]
    server_side: bool,
    #[arg(long, hide = true)]
    force_conflicts: bool,
}

// `apply` and `create` share these flags.
#[derive(Default, clap::Args)]
struct CommonArguments {
    /// A YAML or JSON file, a folder of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE|DIR|-")]
    files: Vec<PathBuf>,
    /// Pull and run the images that containers name; this needs Podman and crun
    #[arg(long)]
    run_images: bool,
    /// Run the commands of containers that name an image on this host, without the image
    #[arg(long, conflicts_with = "run_images")]
    host_process: bool,
    /// Change nothing: client only checks the files, and server also asks the daemon
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "client", default_value = "none", value_name = "MODE")]
    dry_run: DryRun,
    /// Print the resulting objects: json, yaml or name
    #[arg(short, long, value_name = "FORMAT", value_parser = Format::parse)]
    output: Option<Format>,
}

#[derive(clap::Args)]
pub struct CreateArguments {
    /// The namespace to create, instead of reading manifests
    #[arg(value_name = "namespace NAME", conflicts_with = "files")]
    target: Vec<String>,
    #[command(flatten)]
    common: CommonArguments,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum DryRun {
    #[default]
    None,
    Client,
    Server,
}

/// The result of applying one object.
struct Applied {
    object: Value,
    effect: Effect,
    report: String,
    warnings: Vec<String>,
    exit: Exit,
}

pub async fn apply(
    context: &Context,
    Arguments { common, selection, subresource, .. }: Arguments,
) -> Result<Exit, Failure> {
    if subresource.is_some() {
        return patch::resize_to_manifests(context, &common.files, common.dry_run != DryRun::None).await;
    }
    run(context, selection.read(context, &common.files)?, &common, &selection, false).await
}

/// Is like `apply` without flags.
pub async fn apply_manifests(context: &Context, manifests: Vec<Manifest>) -> Result<Exit, Failure> {
    run(context, manifests, &CommonArguments::default(), &Selection::default(), false).await
}

pub async fn create(
    context: &Context,
    CreateArguments { target, common }: CreateArguments,
) -> Result<Exit, Failure> {
    if target.is_empty() {
        let options = ReadOptions {
            namespace: context.namespace.as_deref(),
            generates_names: true,
            runs_images: false,
        };
        return run(context, files::read_with(options, &common.files)?, &common, &Selection::default(), true)
            .await;
    }
    let Ok([name]) = <[_; 1]>::try_from(Target::parse(&target, &[Kind::Namespace])?.names) else {
        reject!("name one namespace")
    };
    let namespace = Namespace { name, ..Namespace::default() };
    namespace.check()?;
    run(context, vec![Manifest::new(Object::Namespace(namespace))], &common, &Selection::default(), true)
        .await
}

/// Applies the objects. A pod that does not fit does not stop the ones after it, and the first failure sets
/// the exit code.
async fn run(
    context: &Context,
    mut manifests: Vec<Manifest>,
    arguments: &CommonArguments,
    selection: &Selection,
    must_be_new: bool,
) -> Result<Exit, Failure> {
    if arguments.run_images {
        manifests.iter_mut().try_for_each(Manifest::run_images)?;
    } else if !arguments.host_process && arguments.dry_run != DryRun::Client {
        images::choose(context, &mut manifests).await?;
    }
    let manifests = &manifests;
    let mut objects = Vec::new();
    for Manifest { mut object, ignored, .. } in selection.chosen(manifests)? {
        if !ignored.is_empty() {
            warn(format_args!("{}: resizelet ignores {}", object.title(), ignored.join(", ")));
        }
        if let Object::Pod(pod) = &mut object {
            pod.spec.host_process = arguments.host_process;
        }
        objects.push(object);
    }

    let mut summary = Summary { output: arguments.output.as_ref(), exit: Exit::SUCCESS, objects: Vec::new() };
    match arguments.dry_run {
        DryRun::Client => {
            for object in &objects {
                summary.report(Ok(applied_object(object, Effect::Unspecified, " (dry run)")));
            }
        }
        DryRun::Server => {
            let mut clients = context.connect_both().await?;
            let pruned = selection.pruned(context, &mut clients, manifests).await?;
            let results = dry_run(&mut clients, &objects, &pruned, must_be_new).await?;
            for object in pruned.iter().filter(|_| arguments.output.is_none()) {
                print_status(format_args!("{} pruned{}", object.title(), server_note(true)));
            }
            results.into_iter().for_each(|result| summary.report(result));
        }
        DryRun::None => {
            let mut clients = context.connect_both().await?;
            let pruned = selection.pruned(context, &mut clients, manifests).await?;
            // The dry run finds an invalid or existing object before anything has been changed.
            if must_be_new || objects.len() + pruned.len() > 1 {
                dry_run(&mut clients, &objects, &pruned, must_be_new).await?;
            }
            // What goes is removed first, since the rest may need its room or its workload.
            for object in &pruned {
                summary.exit = summary
                    .exit
                    .and(prune::remove(&mut clients, object).await.unwrap_or_else(Failure::report));
            }
            let (with_images, others): (Vec<_>, Vec<_>) =
                objects.iter().partition(|object| object.runs_images());
            let mut taken = Vec::new();
            for object in others {
                match send(&mut clients, object, false).await {
                    Err(failure) if is_taken(&failure) && has_rule(&objects) => taken.push(object),
                    result => summary.report(result),
                }
            }
            for object in taken {
                summary.report(send(&mut clients, object, false).await);
            }
            // A pull can take minutes, so the pods of images come last, and side by side.
            let calls =
                with_images.into_iter().map(async |object| send(&mut clients.clone(), object, false).await);
            join_all(calls).await.into_iter().for_each(|result| summary.report(result));
        }
    }
    Ok(summary.finish())
}

/// Reports each result as it arrives, and collects the exit code and the objects for `--output`.
struct Summary<'a> {
    output: Option<&'a Format>,
    exit: Exit,
    objects: Vec<Value>,
}

impl Summary<'_> {
    fn report(&mut self, result: Result<Applied, Failure>) {
        let applied = match result {
            Ok(applied) => applied,
            Err(failure) => {
                self.exit = self.exit.and(failure.report());
                return;
            }
        };
        applied.warnings.iter().for_each(warn);
        if self.output.is_none() {
            print_status(applied.report);
        } else if applied.exit != Exit::SUCCESS {
            print_stderr(applied.report);
        }
        self.exit = self.exit.and(applied.exit);
        self.objects.push(applied.object);
    }

    fn finish(self) -> Exit {
        if let Some(format) = self.output
            && !self.objects.is_empty()
            && let Err(failure) = print_object(&json::one_or_list(self.objects), format)
        {
            return self.exit.and(failure.report());
        }
        self.exit
    }
}

/// Has the daemon check every object, and fails if one is invalid. Each is checked against the node's current
/// state, without the objects before it.
async fn dry_run(
    clients: &mut Clients,
    objects: &[Object],
    pruned: &[Object],
    must_be_new: bool,
) -> Result<Vec<Result<Applied, Failure>>, Failure> {
    let mut results = Vec::new();
    let mut new_classes: Vec<PriorityClass> = Vec::new();
    let mut namespaces_with_new_rules = Vec::new();
    for object in objects {
        let mut object = object.clone();
        // The daemon does not know a class from these files yet, so the pod gets the class's values instead
        // of its name.
        if let Object::Pod(pod) = &mut object
            && let Some(class) =
                new_classes.iter().find(|class| pod.spec.priority_class.as_ref() == Some(&class.name))
        {
            class.apply_to(&mut pod.spec).map_err(|why| why.within(&pod.key))?;
            pod.spec.priority_class = None;
        }
        let result = match send(clients, &object, true).await {
            Err(failure)
                if is_taken(&failure) && (has_rule(objects) || prune::takes_over(&object, pruned)) =>
            {
                Ok(applied_object(&object, Effect::Created, server_note(true)))
            }
            result => result,
        };
        let namespace = object.namespace().map(str::to_owned);
        match (&result, object) {
            // The pod may break a LimitRange or a quota that these files are about to replace.
            (Err(failure), Object::Pod(_))
                if failure.exit == Exit::INVALID && namespaces_with_new_rules.contains(&namespace) => {}
            (Err(failure), _) if [Exit::INVALID, Exit::FAILED].contains(&failure.exit) => {
                return result.map(|_| Vec::new());
            }
            (Ok(applied), object) if must_be_new && applied.effect != Effect::Created => {
                return Err(Failure::other(format_args!(
                    "{} exists already; use apply to change it",
                    object.title()
                )));
            }
            (Ok(Applied { effect: Effect::Created, .. }), Object::PriorityClass(class)) => {
                new_classes.push(class)
            }
            (Ok(applied), Object::LimitRange(_) | Object::Quota(_))
                if applied.effect != Effect::Unchanged =>
            {
                namespaces_with_new_rules.push(namespace)
            }
            _ => {}
        }
        results.push(result);
    }
    Ok(results)
}

/// Whether another pod has the workload. The API has no code of its own for that.
fn is_taken(failure: &Failure) -> bool {
    failure.message.contains("adopted already")
}

/// A changed rule may give up a workload that one of the pods adopts.
fn has_rule(objects: &[Object]) -> bool {
    objects.iter().any(|object| matches!(object, Object::Rule(_)))
}

async fn send(clients: &mut Clients, object: &Object, dry_run: bool) -> Result<Applied, Failure> {
    let Clients { pods: client, host } = clients;
    let effect = match object.clone() {
        Object::Rule(rule) => {
            let request = v1::ApplyAdoptionRuleRequest { rule: Some(rule.into_wire()), dry_run };
            let reply = host.apply_adoption_rule(request).await?.into_inner();
            let mut applied = applied_object(object, reply.effect(), server_note(dry_run));
            if let Some(rule) = reply.rule.filter(|_| !dry_run) {
                applied.report += &rules::describe_matches(&rule);
                applied.exit = rules::exit_of_matches(&rule);
            }
            return Ok(applied);
        }
        Object::Pod(pod) => return send_pod(client, *pod, dry_run).await,
        Object::Node(name, settings) => return send_node(client, &name, settings, dry_run).await,
        Object::PriorityClass(class) => {
            let request = v1::ApplyPriorityClassRequest { priority_class: Some(class.into_wire()), dry_run };
            client.apply_priority_class(request).await?.get_ref().effect()
        }
        Object::LimitRange(range) => {
            let request = v1::ApplyLimitRangeRequest { limit_range: Some(range.into_wire()), dry_run };
            client.apply_limit_range(request).await?.get_ref().effect()
        }
        Object::Quota(quota) => {
            let request =
                v1::ApplyResourceQuotaRequest { resource_quota: Some(quota.into_wire(None)), dry_run };
            client.apply_resource_quota(request).await?.get_ref().effect()
        }
        Object::Namespace(namespace) => client
            .apply_namespace(v1::ApplyNamespaceRequest { namespace: Some(namespace.into_wire()), dry_run })
            .await?
            .get_ref()
            .effect(),
    };
    Ok(applied_object(object, effect, server_note(dry_run)))
}

fn server_note(dry_run: bool) -> &'static str {
    if dry_run { " (server dry run)" } else { "" }
}

async fn send_node(
    client: &mut Client,
    name: &str,
    settings: NodeSettings,
    dry_run: bool,
) -> Result<Applied, Failure> {
    let request = v1::ApplyNodeRequest { spec: Some(settings.clone().into_wire()), dry_run };
    let reply = client.apply_node(request).await?.into_inner();
    let mut applied =
        applied_object(&Object::Node(reply.name.clone(), settings), reply.effect(), server_note(dry_run));
    if reply.name != name {
        applied
            .warnings
            .push(format!("the manifest is for node/{name}, and applies to this node, {}", reply.name));
    }
    Ok(applied)
}

fn applied_object(object: &Object, effect: Effect, note: &str) -> Applied {
    let what = verdict::effect_word(effect);
    let warnings = match object {
        Object::Pod(pod) => images::warnings(pod),
        _ => Vec::new(),
    };
    Applied {
        object: object.to_json(),
        effect,
        report: format!("{} {what}{note}", object.title()),
        warnings,
        exit: Exit::SUCCESS,
    }
}

async fn send_pod(client: &mut Client, definition: PodDefinition, dry_run: bool) -> Result<Applied, Failure> {
    let PodKey { namespace, name } = definition.key.clone();
    let request = v1::ApplyPodRequest {
        pod: Some(definition.into_wire()),
        dry_run,
        wait_for_workload: true,
        ..Default::default()
    };
    let call = progress::show_during(client.clone(), namespace, name.clone(), client.apply_pod(request));
    let reply = call.await?.into_inner();
    let effect = reply.effect();
    let answer = reply.verdict.clone().unwrap_or_default();
    let Some(pod) = &reply.pod else { return Err(verdict::refusal(&name, &answer)) };
    let object = json::pod(pod)?;
    let mut warnings: Vec<String> =
        reply.warnings.iter().map(|warning| format!("pod/{name}: {warning}")).collect();
    let adoption = pod.status.as_ref().and_then(|status| status.adoption.as_ref());
    let is_admitted = matches!(answer.outcome(), v1::Outcome::Applied | v1::Outcome::InProgress);
    if let Some(v1::Adoption { owner, .. }) = adoption.filter(|adoption| adoption.awaited && is_admitted) {
        let report = format!(
            "pod/{name} {}{}; it waits for {owner} to run",
            verdict::effect_word(effect),
            server_note(dry_run)
        );
        return Ok(Applied { object, effect, report, warnings, exit: Exit::SUCCESS });
    }
    let report = if effect == Effect::Created && adoption.is_some() && !dry_run {
        verdict::adopted(&pod.clone().into(), &answer)
    } else if effect == Effect::Created {
        warnings.extend(images::warnings(&PodDefinition::from_wire(pod.clone())?));
        format!("pod/{name} created{}", server_note(dry_run))
    } else {
        let v1::ApplyPodResponse { verdict, pod, effect, changes, plan, restarted, .. } = reply;
        verdict::resize(
            v1::ResizePodResponse { verdict, pod, effect, changes, plan, restarted, notes: Vec::new() },
            "resized",
            dry_run,
        )
    };
    Ok(Applied { object, effect, report, warnings, exit: verdict::exit_of(&answer) })
}
