//! `resizectl run`.

mod pod;

use std::io::{self, IsTerminal, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use tokio_stream::StreamExt;
use tonic::{Code, Status};

use super::attach;
use crate::cli::client::{Client, Clients, get_pod, list_waiting_pods};
use crate::cli::pod_view::PodView;
use crate::cli::render::output::{print_status, print_stderr, warn};
use crate::cli::render::{progress, tables, verdict};
use crate::cli::{Context, Exit, Failure};
use crate::model::{PodDefinition, PodKey, RestartPolicy, Uid, parse_duration, reject};
use crate::v1;
use pod::PodFlags;

/// On a terminal, a pod that has waited this long says what for.
const WAIT_NOTICE_DELAY: Duration = Duration::from_secs(1);
/// A pod has its final usage and its reason once its cgroups are removed, which is a moment after its command's end.
const END_POLL_INTERVAL: Duration = Duration::from_millis(50);
const END_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("attached").args(["attach", "stdin"]).multiple(true),
    after_help = "Without --image, the command runs on the host, in this directory and with this environment.\n\n\
    Examples:\n  resizectl run web --cpu 500m --memory 256Mi --memory-ceiling 2Gi -- ./server --port 8080\n  \
    resizectl run cache --image redis:7 --memory 256Mi --restart Always\n  \
    resizectl run build- --cpu 2 --memory 2Gi --attach --rm --wait 1h --timeout 30m -- make"
)]
pub struct Arguments {
    /// Forward the command's output and signals, and exit with its code (125 if resizectl itself fails)
    #[arg(long)]
    attach: bool,
    /// Like --attach, and pass on standard input too
    #[arg(short = 'i', long)]
    stdin: bool,
    #[arg(short, long, hide = true)]
    tty: bool,
    /// Delete the pod once the command has ended
    #[arg(long, requires = "attached")]
    rm: bool,
    /// Once the command has ended, print its peak memory and its CPU time to standard error
    #[arg(long, requires = "attached")]
    show_usage: bool,
    /// Wait up to this long, such as 10m, for room on the node and in the namespace's quotas
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    pod: PodFlags,
}

impl Arguments {
    pub fn attaches(&self) -> bool {
        self.attach || self.stdin
    }
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    if arguments.tty {
        reject!("run gives no terminal; start the pod first, and then use: resizectl exec -it NAME -- sh");
    } else if arguments.attaches() {
        return run_attached(context, &arguments)
            .await
            .map_err(|failure| Failure { exit: Exit::ATTACH_FAILED, ..failure });
    }
    let definition = arguments.pod.definition(context)?.validated()?;
    let request = request(&definition, arguments.wait);
    let clients = context.connect_both().await?;
    let reply = create(clients.clone(), &definition, request).await?;
    let pod = created(&clients.pods, &definition, false, reply).await?;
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
async fn run_attached(context: &Context, arguments: &Arguments) -> Result<Exit, Failure> {
    let mut definition = arguments.pod.definition(context)?.validated()?;
    if definition.spec.restart_policy != RestartPolicy::Never {
        reject!("--attach follows one run of the command, so it cannot go with --restart");
    }
    definition.spec.attached = true;
    let deadline = arguments.wait.map(|wait| Instant::now() + wait);
    let mut request = request(&definition, None);
    let input = arguments.stdin.then(|| Input::offer(&mut request)).transpose().map_err(Failure::other)?;
    let clients = context.connect_both().await?;
    let client = &clients.pods;
    let mut signals = attach::catch_signals()?;
    let create = || {
        let wait =
            deadline.and_then(|deadline| deadline.saturating_duration_since(Instant::now()).try_into().ok());
        create(clients.clone(), &definition, v1::CreatePodRequest { wait, ..request.clone() })
    };
    // Dropping the call withdraws a pod that still waits for room.
    let reply = tokio::select! {
        reply = attach::retry_while_disconnected(create) => reply?,
        Some(signal) = signals.next() => {
            delete_if_created(client, &definition.key, &request).await?;
            return Ok(Exit(u8::try_from(128 + signal).unwrap_or(u8::MAX)));
        }
    };
    let v1::PodMetadata { namespace, name, uid, .. } =
        created(client, &definition, arguments.stdin, reply).await?.metadata;
    input.map(Input::forward).transpose().map_err(Failure::other)?;
    let container =
        v1::ContainerReference { namespace, pod: name, container: String::new(), pod_uid: Some(uid) };
    let exit = attach::attach(client, &container, signals, definition.spec.images.is_some()).await;
    let has_timed_out = report_end(client, &definition, arguments.show_usage).await;
    if arguments.rm
        && let Err(failure) = delete(client, container.namespace, container.pod, container.pod_uid).await
    {
        warn(format_args!("the pod could not be deleted: {}", failure.message));
    }
    exit.map(|own| if has_timed_out { Exit::TIMED_OUT } else { own })
}

/// A pipe that the pod reads from. This process's own input may be a socket or a terminal, which no other can open.
struct Input {
    reader: PipeReader,
    writer: PipeWriter,
}

impl Input {
    fn offer(request: &mut v1::CreatePodRequest) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let pipe = v1::CallerPipe {
            descriptor: reader.as_raw_fd().cast_unsigned(),
            inode: rustix::fs::fstat(&reader)?.st_ino,
        };
        request.pod.get_or_insert_default().spec.get_or_insert_default().stdin = Some(pipe);
        Ok(Self { reader, writer })
    }

    /// The pod must have started, and so have its own end of the pipe.
    fn forward(self) -> io::Result<()> {
        let Self { reader, mut writer } = self;
        drop(reader);
        let copy = move || match io::copy(&mut io::stdin(), &mut writer) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                warn(format_args!("cannot read standard input: {cause}"))
            }
            _ => {}
        };
        std::thread::Builder::new().spawn(copy).map(drop)
    }
}

/// Says what has ended the command, if that was resizelet, and with `shows_usage` what it has used. Returns whether
/// it was stopped at its timeout.
async fn report_end(client: &Client, definition: &PodDefinition, shows_usage: bool) -> bool {
    let awaits_end = shows_usage || definition.spec.active_deadline_seconds.is_some();
    let began = Instant::now();
    let pod = loop {
        let Ok(pod) = get_pod(&mut client.clone(), &definition.key, false).await.map(PodView::from) else {
            return false;
        };
        if !awaits_end || !pod.is_active() || began.elapsed() > END_TIMEOUT {
            break pod;
        }
        tokio::time::sleep(END_POLL_INTERVAL).await;
    };
    let name = &pod.metadata.name;
    let eviction = pod.status.conditions.iter().find(|condition| condition.r#type == "DisruptionTarget");
    let cause = eviction.map_or(&pod.status.message, |eviction| &eviction.message);
    if !cause.is_empty() {
        warn(format_args!("pod/{name} was {cause}"));
    }
    if shows_usage {
        print_stderr(format_args!("pod/{name} {}", verdict::describe_final_usage(&pod)));
    }
    pod.status.reason == "DeadlineExceeded"
}

fn request(definition: &PodDefinition, wait: Option<Duration>) -> v1::CreatePodRequest {
    let wait = wait.and_then(|wait| wait.try_into().ok());
    v1::CreatePodRequest {
        pod: Some(definition.clone().into_wire()),
        request_id: Uid::new_v4().to_string(),
        wait,
    }
}

/// Makes the call, and meanwhile shows what the pod waits for and how its pull goes.
async fn create(
    clients: Clients,
    definition: &PodDefinition,
    request: v1::CreatePodRequest,
) -> Result<v1::CreatePodResponse, Status> {
    let Clients { pods: mut client, mut host } = clients;
    let PodKey { namespace, name } = &definition.key;
    let tells_of_wait = request.wait.is_some() && io::stderr().is_terminal();
    let notice = async {
        tokio::time::sleep(WAIT_NOTICE_DELAY).await;
        for pod in list_waiting_pods(&mut host, namespace, name).await.unwrap_or_default() {
            let waiting = PodView::from(pod).status.waiting.unwrap_or_default();
            print_stderr(format_args!("pod/{name} waits: {}", waiting.message));
        }
        std::future::pending().await
    };
    let call = async {
        match definition.spec.images {
            Some(_) => {
                progress::show_during(
                    client.clone(),
                    namespace.clone(),
                    name.clone(),
                    client.create_pod(request),
                )
                .await
            }
            None => client.create_pod(request).await,
        }
    };
    tokio::select! {
        reply = call => Ok(reply?.into_inner()),
        never = notice, if tells_of_wait => never,
    }
}

async fn created(
    client: &Client,
    definition: &PodDefinition,
    has_stdin: bool,
    reply: v1::CreatePodResponse,
) -> Result<PodView, Failure> {
    reply.warnings.iter().for_each(warn);
    let Some(pod) = reply.pod.map(PodView::from) else {
        return Err(verdict::refusal(&definition.key.name, &reply.verdict.unwrap_or_default()));
    };
    // An older daemon drops the fields that it does not know, and does not return the request's id.
    let spec = &definition.spec;
    if pod.metadata.request_id.is_empty()
        && (has_stdin || spec.images.is_some() || spec.active_deadline_seconds.is_some())
    {
        delete(client, pod.metadata.namespace, pod.metadata.name, Some(pod.metadata.uid)).await?;
        return Err(Failure::other(
            "the daemon is older than resizectl, and has no --image, --stdin or --timeout",
        ));
    }
    Ok(pod)
}

/// Cleans up after an interrupted create, which the daemon may have admitted at that moment.
async fn delete_if_created(
    client: &Client,
    key: &PodKey,
    request: &v1::CreatePodRequest,
) -> Result<(), Failure> {
    match get_pod(&mut client.clone(), key, false).await.ok().and_then(|pod| pod.metadata) {
        Some(found) if found.request_id == request.request_id => {
            delete(client, found.namespace, found.name, Some(found.uid)).await
        }
        _ => Ok(()),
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
