//! Runs a started daemon: its listeners, its signal handling and its shutdown.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_tokio::Signals;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_stream::StreamExt;

use super::history::History;
use super::reload::Reloadable;
use super::rules::Rules;
use super::startup::{self, Started};
use super::static_objects::StaticObjects;
use super::trials;
use crate::config::{Config, Flags};
use crate::daemon::api;
use crate::daemon::event_loop::{Handle, SchedulerLink};
use crate::daemon::metrics::{self, Metrics};
use crate::host::cgroup::Mount;
use crate::host::descriptors::DescriptorBudget;
use crate::host::runtime::guard::{Guard, HEARTBEAT_INTERVAL};
use crate::transport::TlsListener;

/// After the event loop has stopped, replies that are in flight get this long to reach their clients.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);

pub async fn serve(config: &Config, flags: Flags) -> Result<(), Box<dyn Error>> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    // The ports are bound first, so that a port that is in use leaves the machine as it was.
    let ports = bind_ports(config).await?;
    let Started { mut daemon, handle, host, root, socket, upkeep, guard, state_dir, lock: _lock } =
        startup::start(config)?;
    if let Some(listener) = ports.metrics {
        let metrics = Arc::new(Metrics::default());
        tokio::spawn(metrics::serve(
            listener,
            Arc::clone(&metrics),
            handle.clone(),
            config.has_pod_metrics.then(|| Arc::clone(&host)),
        ));
        daemon = daemon.with_observer(move |changes, now| metrics.count(changes, now));
    }
    let mut finish = daemon.start()?;
    if let Some(dialer) = config.scheduler.clone() {
        tokio::spawn(SchedulerLink::new(handle.clone(), dialer, config.node_name.clone()).run());
    }
    tokio::spawn(ping_watchdog(handle.clone()));
    tokio::spawn(send_heartbeats(handle.clone(), Arc::clone(&guard)));

    let certificates =
        config.listen.as_ref().map(|(_, files)| files.server_config()).transpose()?.map(watch::Sender::new);
    let remote = match (ports.api, &certificates) {
        (Some(listener), Some(certificates)) => listener
            .incoming(certificates.subscribe(), DescriptorBudget::of_this_process().unauthorized_sockets),
        // The sender is dropped at once, so this stream of connections is empty.
        _ => mpsc::channel(1).1.into(),
    };
    let access = watch::Sender::new(config.access.clone());
    let (reloads, mut reload_requests) = mpsc::channel(1);
    let history = config
        .records_history
        .then(|| Arc::new(History::new(Arc::clone(&host), handle.clone(), state_dir.history())));
    if let Some(history) = &history {
        tokio::spawn(Arc::clone(history).record());
    }
    let rules = Arc::new(Rules::new(handle.clone(), Arc::clone(&host)));
    let (problems_sender, static_problems) = watch::channel(Vec::new());
    let service = api::Service {
        daemon: handle.clone(),
        host,
        node_name: config.node_name.clone(),
        history: history.clone(),
        rules: Arc::clone(&rules),
        static_problems,
        reloads,
    };
    let static_objects = Arc::new(StaticObjects::new(service.clone(), problems_sender));
    let (at_start, folder) = (Arc::clone(&static_objects), config.static_manifests());
    tokio::spawn(async move { at_start.apply(folder).await });
    tokio::spawn(rules.run());
    let (stop_serving, stopped) = oneshot::channel::<()>();
    let server = api::serve(&socket, remote, service, (config.api_limits, access.subscribe()), async {
        drop(stopped.await)
    });
    tokio::pin!(server);
    let running = Reloadable {
        flags,
        config,
        root: &root,
        daemon: &handle,
        upkeep: &upkeep,
        socket: &socket,
        static_objects,
        access,
        certificates,
    };
    tracing::info!(socket = %config.socket.display(), "ready");
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    let mut server_failure = None;
    let result = loop {
        // The loop only borrows these futures, so a branch that loses the race is not cancelled.
        tokio::select! {
            result = &mut finish => break result.map_err(|_| "the node's thread has crashed"),
            result = &mut server, if server_failure.is_none() => {
                server_failure = Some(result.map_or_else(Box::from, |()| "the gRPC server has ended".into()));
                handle.stop();
            }
            Some(reply) = reload_requests.recv() => running.reload(Some(reply)),
            Some(signal) = signals.next() => {
                if signal == SIGHUP {
                    running.reload(None);
                } else {
                    tracing::info!("stopping; workloads keep running");
                    handle.stop();
                }
            }
        }
    };
    upkeep.stop();
    // A worker that was stuck in the kernel could not undo its own trial, and no brake may outlast the daemon.
    let mut undone = trials::undo_own(root.path(), state_dir.path());
    if guard.has_started() {
        undone = undone.and(trials::undo_adopted(Mount::find()?.point(), |owner| owner == state_dir.path()));
    }
    if let Some(history) = history {
        history.store();
    }
    if let Some(failure) = server_failure {
        return Err(failure);
    }
    drop(stop_serving);
    let _ = tokio::time::timeout(SHUTDOWN_GRACE, server).await;
    result??;
    undone
}

#[derive(Default)]
struct Ports {
    api: Option<TlsListener>,
    metrics: Option<TcpListener>,
}

async fn bind_ports(config: &Config) -> Result<Ports, Box<dyn Error>> {
    let mut ports = Ports::default();
    if let Some((address, _)) = &config.listen {
        let listener = TlsListener::bind(address)
            .await
            .map_err(|cause| format!("cannot listen on {address}: {cause}"))?;
        tracing::info!("serving the API on {}", listener.address()?);
        ports.api = Some(listener);
        if config.access.certificates.is_empty() {
            tracing::warn!(
                "no certificate has a role, so every call over TCP is refused; see access in the config"
            );
        }
    }
    if let Some(address) = &config.metrics_listen {
        let listener = TcpListener::bind(address)
            .await
            .map_err(|cause| format!("cannot serve metrics on {address}: {cause}"))?;
        tracing::info!("serving metrics on {}", listener.local_addr()?);
        ports.metrics = Some(listener);
    }
    Ok(ports)
}

/// Tells the guard, once there is one, that both this thread and the node's thread respond.
async fn send_heartbeats(daemon: Handle, guard: Arc<Guard>) {
    guard.wait_for_start().await;
    while daemon.read(|_| ()).await.is_ok() {
        if let Err(cause) = guard.send_heartbeat() {
            tracing::warn!(%cause, "cannot reach the guard of the brakes");
        }
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}

/// Pings systemd's watchdog for as long as both this thread and the node's thread respond.
async fn ping_watchdog(daemon: Handle) {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    while daemon.read(|_| ()).await.is_ok() {
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(limit / 3).await;
    }
}
