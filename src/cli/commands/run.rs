//! `resizectl run`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::unistd::{User, geteuid};
use tokio_stream::StreamExt;
use tonic::Code;

use super::attach;
use crate::cli::client::{Client, get_pod};
use crate::cli::pod_view::PodView;
use crate::cli::render::output::{print_status, warn};
use crate::cli::render::{tables, verdict};
use crate::cli::resources::ResourceFlags;
use crate::cli::{Context, Exit, Failure};
use crate::model::{
    Change, ContainerSpec, Invalid, PerResource, PodDefinition, PodKey, PodSpec, QOS_ANNOTATION, Resources,
    RestartPolicy, Sizing, Uid, parse_duration, reject,
};
use crate::v1;

/// These describe the caller's account and session, so a command of another user does not inherit them. The
/// daemon sets the first three for that user.
const VARIABLES_OF_THE_CALLER: [&str; 14] = [
    "HOME",
    "USER",
    "LOGNAME",
    "USERNAME",
    "MAIL",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_SESSION_ID",
    "DBUS_SESSION_BUS_ADDRESS",
    "SSH_AUTH_SOCK",
    "XAUTHORITY",
];

#[derive(clap::Args)]
#[command(after_help = "The command runs in this directory, with this environment.\n\n\
    Example:\n  resizectl run web --cpu 500m --memory 256Mi --memory-ceiling 2Gi -- ./server --port 8080")]
pub struct Arguments {
    /// A name for the pod and its container
    name: String,
    /// Deferred resizes of a higher priority are tried first, and may preempt pods of a lower one; 0 takes the default class, if there is one
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Labels for the pod
    #[arg(short, long, value_name = "K=V,..", value_delimiter = ',', value_parser = key_and_value)]
    labels: Vec<(String, String)>,
    /// Set an environment variable; may be repeated
    #[arg(long, value_name = "K=V", value_parser = key_and_value)]
    env: Vec<(String, String)>,
    /// Run as this user, by name or number, with that user's HOME, USER and LOGNAME [default: you]
    #[arg(long, value_name = "USER")]
    user: Option<String>,
    /// When to restart the command
    #[arg(long, value_enum, default_value_t = Restart::Never, ignore_case = true)]
    restart: Restart,
    /// Forward the command's output and signals, and exit with its code (125 if resizectl itself fails)
    #[arg(long)]
    pub attach: bool,
    /// Delete the pod once the command has ended
    #[arg(long, requires = "attach")]
    rm: bool,
    /// Wait up to this long, such as 10m, for room on the node
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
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

pub fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE")
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    if arguments.attach {
        return run_attached(context, arguments)
            .await
            .map_err(|failure| Failure { exit: Exit::ATTACH_FAILED, ..failure });
    }
    let request = request(context, arguments)?;
    let pod = created(&request, context.connect().await?.create_pod(request.clone()).await?.into_inner())?;
    let name = &pod.metadata.name;
    let state = match pod.pids().first() {
        Some(pid) => format!("running as pid {pid}"),
        None => format!(
            "its command has ended already ({}); see: resizectl logs {name}",
            tables::pod_status(&pod)
        ),
    };
    print_status(format_args!("pod/{name} created: {state}"));
    Ok(Exit::SUCCESS)
}

/// Runs the command with `--attach`. Standard output carries only the command's own output.
async fn run_attached(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    if !matches!(arguments.restart, Restart::Never) {
        reject!("--attach follows one run of the command, so it cannot go with --restart");
    }
    let remove = arguments.rm;
    let deadline = arguments.wait.map(|wait| Instant::now() + wait);
    let request = request(context, arguments)?;
    let client = context.connect().await?;
    let mut signals = attach::catch_signals()?;
    let create = || {
        let wait =
            deadline.and_then(|deadline| deadline.saturating_duration_since(Instant::now()).try_into().ok());
        let mut client = client.clone();
        let request = v1::CreatePodRequest { wait, ..request.clone() };
        async move { client.create_pod(request).await }
    };
    // Dropping the call withdraws a pod that still waits for room.
    let reply = tokio::select! {
        reply = attach::retry_while_disconnected(create) => reply?.into_inner(),
        Some(signal) = signals.next() => {
            delete_if_created(&client, &request).await?;
            return Ok(Exit(u8::try_from(128 + signal).unwrap_or(u8::MAX)));
        }
    };
    let v1::PodMetadata { namespace, name, uid, .. } = created(&request, reply)?.metadata;
    let container =
        v1::ContainerReference { namespace, pod: name, container: String::new(), pod_uid: Some(uid) };
    let exit = attach::attach(&client, &container, signals).await;
    let key = PodKey { namespace: container.namespace.clone(), name: container.pod.clone() };
    let conditions =
        get_pod(&mut client.clone(), &key, false).await.map(|pod| PodView::from(pod).status.conditions);
    if let Some(eviction) =
        conditions.iter().flatten().find(|condition| condition.r#type == "DisruptionTarget")
    {
        warn(format_args!("pod/{} was {}", key.name, eviction.message));
    }
    if remove
        && let Err(failure) = delete(&client, container.namespace, container.pod, container.pod_uid).await
    {
        warn(format_args!("the pod could not be deleted: {}", failure.message));
    }
    exit
}

/// Cleans up after an interrupted create, which the daemon may have admitted at that moment. Repeating the
/// create with the same request id is the only way to tell whether the pod with that name is ours.
async fn delete_if_created(client: &Client, request: &v1::CreatePodRequest) -> Result<(), Failure> {
    let v1::PodMetadata { namespace, name, .. } =
        request.pod.clone().and_then(|pod| pod.metadata).unwrap_or_default();
    let key = PodKey { namespace, name };
    if get_pod(&mut client.clone(), &key, false).await.is_err() {
        return Ok(());
    }
    let repeat = client.clone().create_pod(v1::CreatePodRequest { wait: None, ..request.clone() }).await;
    match repeat.ok().and_then(|reply| reply.into_inner().pod?.metadata) {
        Some(ours) => delete(client, key.namespace, key.name, Some(ours.uid)).await,
        None => Ok(()),
    }
}

async fn delete(
    client: &Client,
    namespace: String,
    name: String,
    uid: Option<String>,
) -> Result<(), Failure> {
    let preconditions = Some(v1::Preconditions { uid, generation: None });
    let request = v1::DeletePodRequest { namespace, name, preconditions, grace_period_seconds: None };
    let call = || {
        let mut client = client.clone();
        let request = request.clone();
        async move { client.delete_pod(request).await }
    };
    match attach::retry_while_disconnected(call).await {
        Err(status) if ![Code::NotFound, Code::Aborted].contains(&status.code()) => Err(status.into()),
        _ => Ok(()),
    }
}

fn request(context: &Context, arguments: Arguments) -> Result<v1::CreatePodRequest, Failure> {
    let wait = arguments.wait.and_then(|wait| wait.try_into().ok());
    let pod = Some(definition(context, arguments)?.validated()?.into_wire());
    Ok(v1::CreatePodRequest { pod, request_id: Uid::new_v4().to_string(), wait })
}

fn created(request: &v1::CreatePodRequest, reply: v1::CreatePodResponse) -> Result<PodView, Failure> {
    reply.warnings.iter().for_each(warn);
    let name =
        request.pod.as_ref().and_then(|pod| pod.metadata.as_ref()).map_or("", |metadata| &metadata.name);
    reply.pod.map(PodView::from).ok_or_else(|| verdict::refusal(name, &reply.verdict.unwrap_or_default()))
}

fn definition(context: &Context, arguments: Arguments) -> Result<PodDefinition, Failure> {
    let key = PodKey::new(context.namespace(), &arguments.name)?;
    // Our directory and environment mean nothing on another machine.
    let is_local = context.server.is_none();
    let dir = std::env::current_dir()
        .map_err(|cause| Failure::other(format_args!("cannot find the current directory: {cause}")))?;
    let Ok(dir) = dir.into_os_string().into_string() else {
        reject!("the path of the current directory is not UTF-8")
    };
    let run_as_user = arguments.user.as_deref().map(user_id).transpose()?;
    let is_other_user = run_as_user.is_some_and(|uid| uid != geteuid().as_raw());
    let container = ContainerSpec {
        name: key.container_name(),
        command: arguments.command,
        env: if is_local { environment(arguments.env, is_other_user) } else { arguments.env },
        working_dir: is_local.then_some(dir),
        run_as_user,
        ..ContainerSpec::default()
    };
    let restart_policy = match arguments.restart {
        Restart::Never => RestartPolicy::Never,
        Restart::OnFailure => RestartPolicy::OnFailure,
        Restart::Always => RestartPolicy::Always,
    };
    let changes = arguments.resources.changes()?;
    let resources = Resources {
        // An omitted request would default to the limit, so "none" is sent as zero.
        requests: PerResource::from_fn(|resource| match changes.requests[resource] {
            Change::Remove if matches!(changes.limits[resource], Change::Set(_)) => Some(0),
            change => change.applied_to(None),
        }),
        limits: PerResource::from_fn(|resource| changes.limits[resource].applied_to(None)),
    };
    Ok(PodDefinition {
        key,
        labels: arguments.labels.into_iter().collect(),
        annotations: [(QOS_ANNOTATION.to_owned(), "flexible".to_owned())]
            .into_iter()
            .chain(arguments.resources.ceiling_annotation()?)
            .collect(),
        spec: PodSpec {
            containers: vec![container],
            priority: arguments.priority,
            restart_policy,
            attached: arguments.attach,
            ..PodSpec::default()
        },
        sizing: Sizing { pod: Resources::default(), containers: vec![resources] },
    })
}

fn environment(extra: Vec<(String, String)>, is_other_user: bool) -> Vec<(String, String)> {
    let mut variables = BTreeMap::new();
    for (name, value) in std::env::vars_os() {
        match (name.to_str(), value.into_string()) {
            (Some(name), _) if is_other_user && VARIABLES_OF_THE_CALLER.contains(&name) => {}
            (Some(name), Ok(value)) => {
                variables.insert(name.to_owned(), value);
            }
            _ => warn(format_args!("the variable {name:?} is not UTF-8, and is left out")),
        }
    }
    variables.extend(extra);
    variables.into_iter().collect()
}

fn user_id(user: &str) -> Result<u32, Invalid> {
    if let Ok(uid) = user.parse() {
        return Ok(uid);
    }
    match User::from_name(user) {
        Ok(Some(found)) => Ok(found.uid.as_raw()),
        _ => reject!("--user: there is no user {user:?}"),
    }
}
