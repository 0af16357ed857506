//! `resizectl run`.

use std::collections::BTreeMap;

use nix::unistd::User;

use super::client::PodView;
use super::output::{say, warn};
use super::resources::ResourceFlags;
use super::{Context, Exit, Failure, tables, verdict};
use crate::model::{
    Change, ContainerSpec, Invalid, PerResource, PodDefinition, PodKey, PodSpec, QOS_ANNOTATION, Resources,
    RestartPolicy, Sizing, Uid, reject,
};
use crate::v1;

#[derive(clap::Args)]
#[command(after_help = "The command runs in this directory, with this environment.\n\n\
    Example:\n  resizectl run web --cpu 500m --memory 256Mi -- ./server --port 8080")]
pub struct Arguments {
    /// A name for the pod and its container
    name: String,
    /// Deferred resizes of a higher priority are tried first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    #[arg(short, long, value_name = "K=V,..", value_delimiter = ',', value_parser = key_and_value)]
    labels: Vec<(String, String)>,
    /// Set a variable; may be repeated
    #[arg(long, value_name = "K=V", value_parser = key_and_value)]
    env: Vec<(String, String)>,
    /// Run as this user, by name or number [default: you]
    #[arg(long, value_name = "USER")]
    user: Option<String>,
    /// When to start the command again
    #[arg(long, value_enum, default_value_t = Restart::Never, ignore_case = true)]
    restart: Restart,
    /// The program and its arguments, after --
    #[arg(last = true, required = true)]
    command: Vec<String>,
    #[command(flatten)]
    resources: ResourceFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
enum Restart {
    Never,
    OnFailure,
    Always,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE")
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let definition = definition(context, arguments)?.validated()?;
    let name = definition.key.name.clone();
    let request =
        v1::CreatePodRequest { pod: Some(definition.into_wire()), request_id: Uid::new_v4().to_string() };
    let reply = context.connect().await?.create_pod(request).await?.into_inner();
    let Some(pod) = reply.pod.map(PodView::from) else {
        return Err(verdict::refusal(&name, &reply.verdict.unwrap_or_default()));
    };
    reply.warnings.iter().for_each(warn);
    let state = match pod.pids().first() {
        Some(pid) => format!("running as pid {pid}"),
        None => format!("its command has ended already ({})", tables::pod_status(&pod)),
    };
    say(format_args!("pod/{name} created: {state}"));
    Ok(Exit::SUCCESS)
}

fn definition(context: &Context, arguments: Arguments) -> Result<PodDefinition, Failure> {
    let key = PodKey::new(context.namespace(), &arguments.name)?;
    let dir = std::env::current_dir()
        .map_err(|cause| Failure::other(format_args!("cannot find the current directory: {cause}")))?;
    let Ok(dir) = dir.into_os_string().into_string() else {
        reject!("the path of the current directory is not UTF-8")
    };
    // A pod's name may be longer than a container's, and may have dots.
    let name: String = key.name.replace('.', "-").chars().take(63).collect();
    let container = ContainerSpec {
        name: name.trim_end_matches('-').to_owned(),
        command: arguments.command,
        env: environment(arguments.env),
        working_dir: Some(dir),
        run_as_user: arguments.user.as_deref().map(user_id).transpose()?,
        ..ContainerSpec::default()
    };
    let restart_policy = match arguments.restart {
        Restart::Never => RestartPolicy::Never,
        Restart::OnFailure => RestartPolicy::OnFailure,
        Restart::Always => RestartPolicy::Always,
    };
    let changes = arguments.resources.changes()?;
    let resources = Resources {
        // A request left out would become the limit, so "none" is sent as zero.
        requests: PerResource::from_fn(|resource| match changes.requests[resource] {
            Change::Remove if matches!(changes.limits[resource], Change::Set(_)) => Some(0),
            change => change.applied_to(None),
        }),
        limits: PerResource::from_fn(|resource| changes.limits[resource].applied_to(None)),
    };
    Ok(PodDefinition {
        key,
        labels: arguments.labels.into_iter().collect(),
        annotations: [(QOS_ANNOTATION.to_owned(), "flexible".to_owned())].into(),
        spec: PodSpec {
            containers: vec![container],
            priority: arguments.priority,
            restart_policy,
            ..PodSpec::default()
        },
        sizing: Sizing { pod: Resources::default(), containers: vec![resources] },
    })
}

fn environment(extra: Vec<(String, String)>) -> Vec<(String, String)> {
    let mut variables = BTreeMap::new();
    for (name, value) in std::env::vars_os() {
        match (name.to_str(), value.into_string()) {
            (Some(name), Ok(value)) => drop(variables.insert(name.to_owned(), value)),
            _ => warn(format_args!("the variable {name:?} is not UTF-8, and is left out")),
        }
    }
    variables.extend(extra);
    variables.into_iter().collect()
}

fn user_id(user: &str) -> Result<u32, Invalid> {
    let by_name = || Some(User::from_name(user).ok()??.uid.as_raw());
    user.parse().ok().or_else(by_name).ok_or_else(|| Invalid(format!("--user: there is no user {user:?}")))
}
