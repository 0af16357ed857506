//! The scheduler's flags, listener and signals.

use std::convert::Infallible;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_tokio::Signals;
use tokio::sync::watch;
use tokio_rustls::rustls::ServerConfig;
use tokio_stream::StreamExt;
use tonic::transport::Server;
use tonic::transport::server::Router;
use tonic_reflection::server::Builder as Reflection;

use super::Fleet;
use super::service::Service;
use crate::formats::manifest;
use crate::host::runtime::service_process;
use crate::model::{Budget, Invalid, duration_text, parse_duration, reject};
use crate::scheduler_v1::scheduler_service_server::SchedulerServiceServer;
use crate::transport::{ListenAddress, PING_INTERVAL, Socket, TlsFiles, TlsFlags, TlsListener};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/scheduler-descriptors.bin"));
const MAX_SNAPSHOT_BYTES: usize = 64 << 20;
/// A node reconnects within 2 s of noticing that the scheduler has gone. On a Unix socket it notices at once.
/// Over TCP it can take two ping intervals to notice, and a third if its attempt to connect hangs.
const SETTLING_ON_UNIX: Duration = Duration::from_secs(5);
const SETTLING_ON_TCP: Duration = Duration::from_secs(20);

/// Chooses the pods to evict so that a deferred resize can be applied, for one resizelet or a fleet.
///
/// Start each node with --scheduler to connect it. The scheduler stores nothing. SIGHUP reloads the policy
/// and the certificates.
#[derive(Parser)]
#[command(name = "resizelet-scheduler", version)]
struct Arguments {
    /// The address to listen on. TCP needs the three --tls flags
    #[arg(long, value_name = "unix:///PATH|HOST:PORT", value_parser = ListenAddress::parse)]
    listen: ListenAddress,
    /// PodDisruptionBudget manifests: a file, or a folder of files
    #[arg(long, value_name = "FILE|DIR")]
    policy: Option<PathBuf>,
    /// How long to wait after starting, so that all nodes can report, before evicting a pod that a budget
    /// covers [default: 20s on TCP, 5s on a Unix socket]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    settle: Option<Duration>,
    /// Break a budget when no other choice makes room, as Kubernetes does
    #[arg(long)]
    break_budgets: bool,
    #[command(flatten)]
    tls: TlsFlags,
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    service_process::run("resizelet-scheduler", || {
        // Each connected node takes one file descriptor.
        service_process::raise_descriptor_limit()?;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(arguments))
    })
}

#[cfg(test)]
pub fn command() -> clap::Command {
    <Arguments as clap::CommandFactory>::command()
}

struct BoundServer {
    server: Pin<Box<dyn Future<Output = Result<(), tonic::transport::Error>>>>,
    address: String,
    settling: Duration,
    certificates: Option<Certificates>,
}

struct Certificates {
    files: TlsFiles,
    /// The listener uses the last configuration that was sent here.
    listener_config: watch::Sender<Arc<ServerConfig>>,
}

async fn serve(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let budgets = read_budgets(arguments.policy.as_deref())?;
    let budget_count = budgets.len();
    let service = Service::new(Fleet::new(budgets, arguments.break_budgets));
    let BoundServer { mut server, address, settling, certificates } =
        listen(&arguments, router(&service).await?).await?;

    let settling = arguments.settle.unwrap_or(settling);
    let timer_service = service.clone();
    tokio::spawn(async move {
        tokio::time::sleep(settling).await;
        timer_service.with_fleet(Fleet::finish_settling);
    });
    tracing::info!(listen = %address, budgets = budget_count, settling = %duration_text(settling), "ready");
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);

    loop {
        // The loop only borrows the server and the signals, so a branch that loses the race is not cancelled.
        tokio::select! {
            result = &mut server => {
                result?;
                return Err("the gRPC server has ended".into());
            }
            signal = signals.next() => match signal {
                Some(SIGHUP) => reload(&service, arguments.policy.as_deref(), certificates.as_ref()),
                _ => return Ok(()),
            }
        }
    }
}

async fn router(service: &Service) -> Result<Router, Box<dyn Error>> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<SchedulerServiceServer<Service>>().await;
    let reflection = || Reflection::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
    Ok(Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_INTERVAL))
        .add_service(
            SchedulerServiceServer::new(service.clone()).max_decoding_message_size(MAX_SNAPSHOT_BYTES),
        )
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}

async fn listen(arguments: &Arguments, router: Router) -> Result<BoundServer, Box<dyn Error>> {
    match &arguments.listen {
        ListenAddress::Unix(_) if arguments.tls != TlsFlags::default() => {
            reject!("the --tls flags are only for TCP")
        }
        ListenAddress::Unix(path) => {
            let socket = Socket::bind(path, "--listen")?;
            let incoming = socket.incoming()?.map(Ok::<_, Infallible>);
            let server = Box::pin(async move {
                // Dropping the socket would remove its file, so the server keeps it.
                let _socket = socket;
                router.serve_with_incoming(incoming).await
            });
            let address = format!("unix://{}", path.display());
            Ok(BoundServer { server, address, settling: SETTLING_ON_UNIX, certificates: None })
        }
        ListenAddress::Tcp(address) => {
            let files = arguments.tls.files(address)?;
            let (listener_config, config) = watch::channel(files.server_config()?);
            let listener = TlsListener::bind(address)
                .await
                .map_err(|cause| format!("cannot listen on {address}: {cause}"))?;
            let address = listener.address()?.to_string();
            let server = Box::pin(router.serve_with_incoming(listener.incoming(config, usize::MAX)));
            Ok(BoundServer {
                server,
                address,
                settling: SETTLING_ON_TCP,
                certificates: Some(Certificates { files, listener_config }),
            })
        }
    }
}

fn read_budgets(policy: Option<&Path>) -> Result<Vec<Budget>, Invalid> {
    let Some(path) = policy else { return Ok(Vec::new()) };
    let title = |budget: &Budget| format!("the budget {}/{}", budget.namespace, budget.name);
    manifest::read_policy(path, manifest::read_budgets, title)
}

fn reload(service: &Service, policy: Option<&Path>, certificates: Option<&Certificates>) {
    if let Some(Certificates { files, listener_config }) = certificates {
        match files.server_config() {
            Ok(config) => drop(listener_config.send(config)),
            Err(why) => tracing::error!("the old certificates stay in force: {why}"),
        }
    }
    match read_budgets(policy) {
        Ok(budgets) => {
            tracing::info!(budgets = budgets.len(), "the policy is reloaded");
            service.with_fleet(|fleet| fleet.set_budgets(budgets));
        }
        Err(why) => tracing::error!("the old policy stays in force: {why}"),
    }
}
