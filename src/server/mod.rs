//! The `resizelet` program: its flags, its start-up and its end.

mod config;
mod placement;
mod startup;
mod trials;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_tokio::Signals;
use tokio::sync::oneshot;
use tokio_stream::StreamExt;

use crate::daemon::SchedulerLink;
use crate::runtime::keeper;
use crate::{api, service_process};
use config::{Config, Flags};

/// How long replies that are on their way get, once the daemon has stopped.
const LAST_REPLIES: Duration = Duration::from_millis(500);
/// Each container that is being stopped occupies a thread for up to its grace period.
const MOST_WORKERS: usize = 16_384;

/// Changes the CPU and memory of running workloads, without restarting them.
///
/// It needs cgroup v2, and no flags or config. Drive it with resizectl. Workloads keep running
/// when it stops.
#[derive(Parser)]
#[command(
    name = "resizelet",
    version,
    args_conflicts_with_subcommands = true,
    disable_help_subcommand = true
)]
struct Arguments {
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Lift the memory.high of any trial that a killed daemon left unfinished
    ///
    /// It is meant for a unit's ExecStopPost=. It finds the cgroup roots by itself, and leaves those
    /// of running daemons alone.
    UndoTrials,
    /// The parent of all workloads. The daemon starts it.
    #[command(hide = true)]
    Keeper { state_dir: PathBuf },
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    service_process::run("resizelet", || match arguments.command {
        Some(Command::Keeper { state_dir }) => keeper::run(&state_dir),
        Some(Command::UndoTrials) => trials::command(),
        None => run(&Config::load(arguments.flags)?),
    })
}

fn run(config: &Config) -> Result<(), Box<dyn Error>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MOST_WORKERS)
        .build()?;
    let result = runtime.block_on(serve(config));
    // A worker may be waiting out a grace period. The next daemon takes that up again.
    runtime.shutdown_background();
    result
}

async fn serve(config: &Config) -> Result<(), Box<dyn Error>> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let startup::Started { daemon, handle, host, socket, upkeep, state_dir, lock: _lock } =
        startup::start(config)?;
    let root = host.root().to_owned();

    let (finished, mut finish) = oneshot::channel();
    std::thread::Builder::new().name("node".into()).spawn(move || finished.send(daemon.run()))?;
    if let Some(dialer) = config.scheduler.clone() {
        tokio::spawn(SchedulerLink::new(handle.clone(), dialer, config.node_name.clone()).run());
    }
    let (stop_serving, stopped) = oneshot::channel::<()>();
    let server =
        api::serve(&socket, handle.clone(), host, config.node_name.clone(), config.api_limits, async {
            drop(stopped.await)
        });
    tokio::pin!(server);
    tracing::info!(socket = %config.socket.display(), "ready");
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);

    let mut server_failure = None;
    let result = loop {
        // All three are polled in place, so losing the race cancels none of them.
        tokio::select! {
            result = &mut finish => break result.map_err(|_| "the node's thread has crashed"),
            result = &mut server, if server_failure.is_none() => {
                server_failure = Some(result.map_or_else(Box::from, |()| "the gRPC server has ended".into()));
                handle.stop();
            }
            Some(signal) = signals.next() => {
                if signal == SIGHUP {
                    tracing::info!("ignoring SIGHUP");
                } else {
                    tracing::info!("stopping; workloads keep running");
                    handle.stop();
                }
            }
        }
    };
    upkeep.stop();
    // For plans that were stuck in the kernel, and could not undo their own.
    let undone = trials::undo_own(&root, state_dir.path());
    if let Some(failure) = server_failure {
        return Err(failure);
    }
    drop(stop_serving);
    let _ = tokio::time::timeout(LAST_REPLIES, server).await;
    result??;
    undone
}
