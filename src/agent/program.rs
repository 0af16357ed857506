//! The agent's flags and its main loop.

use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::Parser;
use k8s_openapi::api::core::v1 as api;
use kube::runtime::watcher::Event;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinHandle;
use tokio_stream::StreamExt;

use super::cluster::Cluster;
use super::guard::{self, CHILD_FLAG};
use super::managed_pod::Context;
use super::metrics::Metrics;
use super::pod::Pod;
use super::pod_task;
use super::sizer::Settings;
use crate::host::cgroup::{BrakeWatch, Dir};
use crate::host::runtime::guard::HEARTBEAT_INTERVAL;
use crate::host::runtime::service_process;
use crate::model::{Invalid, Uid, check_trial_window, parse_duration, reject};
use crate::transport::{root_cause, serve_metrics};

/// A step blocks only while the kernel reclaims. Each thread costs memory, and a list of pods starts many steps at once.
const MAX_THREADS: usize = 16;

/// Gives the pods of one Kubernetes node memory ceilings and safe decreases.
///
/// It acts on pods that have the annotation resizelet/memory-ceiling or resizelet/memory-target.
#[derive(Parser)]
#[command(name = "resizelet-kube", version)]
struct Arguments {
    /// The name of this node in the cluster
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    node_name: String,
    /// How to reach the API server [default: $KUBECONFIG or ~/.kube/config, or else the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where the host's cgroup v2 is mounted
    #[arg(long, value_name = "DIR", default_value = "/sys/fs/cgroup")]
    cgroups: PathBuf,
    /// How long a container may wait at its brake
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = positive_duration)]
    deadline: Duration,
    /// How long a lower limit is tried out
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = trial_window)]
    trial_window: Duration,
    /// Serve /metrics over plain HTTP
    #[arg(long, value_name = "ADDRESS:PORT")]
    metrics_listen: Option<SocketAddr>,
    #[arg(long = CHILD_FLAG, hide = true)]
    is_guarded: bool,
}

fn positive_duration(text: &str) -> Result<Duration, Invalid> {
    match parse_duration(text)? {
        Duration::ZERO => reject!("it must be more than zero"),
        time => Ok(time),
    }
}

fn trial_window(text: &str) -> Result<Duration, Invalid> {
    check_trial_window(positive_duration(text)?)
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    service_process::run("resizelet-kube", || {
        Dir::open(&arguments.cgroups)?;
        if !arguments.is_guarded {
            return guard::run(&arguments.cgroups);
        }
        service_process::raise_descriptor_limit()?;
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().max_blocking_threads(MAX_THREADS).build()?.block_on(serve(arguments))
    })
}

async fn serve(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let Arguments { node_name, kubeconfig, cgroups, deadline, trial_window, metrics_listen, .. } = arguments;
    let (sender, mut kernel_events) = mpsc::unbounded_channel();
    let context = Arc::new(Context {
        cluster: Cluster::new(node_name, kubeconfig.as_deref()).await?,
        metrics: Metrics::new(),
        // Each watch reports once, so the channel holds no more than there are watches.
        watch: BrakeWatch::start(move |uid| _ = sender.send(uid))?,
        cgroup_top: cgroups,
        settings: Settings { deadline, trial_window },
        is_stuck: AtomicBool::new(false),
    });
    if let Some(address) = metrics_listen {
        let listener = tokio::net::TcpListener::bind(address).await;
        let listener = listener.map_err(|cause| format!("cannot listen on {address}: {cause}"))?;
        let context = Arc::clone(&context);
        tokio::spawn(serve_metrics(listener, move || std::future::ready(context.metrics.render())));
    }
    let mut guard = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut heartbeats = tokio::time::interval(HEARTBEAT_INTERVAL);
    let mut changes = std::pin::pin!(context.cluster.watch_pods());
    let mut tasks =
        Tasks { context, running: HashMap::new(), ending: HashMap::new(), listed: HashSet::new() };
    loop {
        tokio::select! {
            Some(change) = changes.next() => match change {
                Ok(change) => tasks.follow(change),
                Err(error) => {
                    tasks.context.metrics.watch_errors.inc();
                    tracing::warn!("cannot watch the node's pods: {}", root_cause(&error));
                }
            },
            Some(uid) = kernel_events.recv() => tasks.running.get(&uid).into_iter().for_each(|task| task.has_event.notify_one()),
            _ = heartbeats.tick() => if !tasks.context.is_stuck.load(Ordering::Acquire) {
                guard.write_all(&[0]).map_err(|cause| format!("its guard is gone: {cause}"))?;
            },
        }
    }
}

struct Task {
    pods: watch::Sender<Pod>,
    has_event: Arc<Notify>,
    handle: JoinHandle<()>,
}

struct Tasks {
    context: Arc<Context>,
    running: HashMap<Uid, Task>,
    /// These may still be lifting their brakes.
    ending: HashMap<Uid, JoinHandle<()>>,
    /// The pods that the list under way has brought so far.
    listed: HashSet<Uid>,
}

impl Tasks {
    fn follow(&mut self, change: Event<api::Pod>) {
        match change {
            Event::Init => self.listed.clear(),
            Event::InitApply(pod) => {
                self.listed.extend(uid_of(&pod));
                self.apply(pod);
            }
            Event::InitDone => {
                let gone: Vec<Uid> =
                    self.running.keys().copied().filter(|uid| !self.listed.contains(uid)).collect();
                gone.into_iter().for_each(|uid| self.end(uid));
                tracing::info!(pods = self.listed.len(), annotated = self.running.len(), "ready");
            }
            Event::Apply(pod) => self.apply(pod),
            Event::Delete(pod) => uid_of(&pod).into_iter().for_each(|uid| self.end(uid)),
        }
    }

    fn apply(&mut self, pod: api::Pod) {
        let Some(uid) = uid_of(&pod) else { return };
        match (Pod::if_managed(pod), self.running.get(&uid)) {
            (None, _) => self.end(uid),
            (Some(pod), Some(task)) => drop(task.pods.send_replace(pod)),
            (Some(pod), None) => {
                let ((pods, receiver), has_event) = (watch::channel(pod), Arc::new(Notify::new()));
                let run = pod_task::run(Arc::clone(&self.context), receiver, Arc::clone(&has_event));
                let earlier = self.ending.remove(&uid);
                let handle = tokio::spawn(async move {
                    if let Some(earlier) = earlier {
                        drop(earlier.await);
                    }
                    run.await;
                });
                self.running.insert(uid, Task { pods, has_event, handle });
            }
        }
    }

    fn end(&mut self, uid: Uid) {
        self.ending.retain(|_, handle| !handle.is_finished());
        self.ending.extend(self.running.remove(&uid).map(|task| (uid, task.handle)));
    }
}

fn uid_of(pod: &api::Pod) -> Option<Uid> {
    pod.metadata.uid.as_ref()?.parse().ok()
}
