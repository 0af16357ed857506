//! The autoscaler's flags, signals and main loop.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_tokio::Signals;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};
use tokio_stream::StreamExt;
use tonic::transport::Endpoint;

use super::client::Client;
use super::controller::{Controller, TICK_INTERVAL};
use super::long_term::HostClient;
use super::state_file::StateFile;
use crate::formats::manifest;
use crate::host::paths;
use crate::host::runtime::service_process;
use crate::model::{Invalid, ScalingPolicy};

const SAVE_INTERVAL: Duration = Duration::from_secs(10);

/// Resizes the pods of one resizelet to follow their usage, and parks those that have no work.
///
/// SIGHUP reloads the policy. If the new policy is invalid, the old one stays in force.
#[derive(Parser)]
#[command(name = "resizelet-autoscaler", version)]
struct Arguments {
    /// VerticalPodAutoscaler manifests: a file, or a folder of files
    #[arg(long, value_name = "FILE|DIR")]
    policy: PathBuf,
    /// The daemon's socket [default: /run/resizelet/resizelet.sock]
    #[arg(long, env = "RESIZELET_SOCKET", value_name = "PATH")]
    socket: Option<PathBuf>,
    /// The folder in which the usage history is stored [default: /var/lib/resizelet-autoscaler]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Check the policy and exit
    #[arg(long)]
    check: bool,
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    service_process::run("resizelet-autoscaler", || {
        let policies = read_policies(&arguments.policy)?;
        if arguments.check {
            tracing::info!(policies = policies.len(), "the policy is valid");
            return Ok(());
        }
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(serve(arguments, policies))
    })
}

#[cfg(test)]
pub fn command() -> clap::Command {
    <Arguments as clap::CommandFactory>::command()
}

async fn serve(arguments: Arguments, policies: Vec<ScalingPolicy>) -> Result<(), Box<dyn Error>> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let socket = std::path::absolute(arguments.socket.unwrap_or_else(paths::socket_to_dial))?;
    let state_dir = arguments.state_dir.unwrap_or_else(paths::autoscaler_state_dir);
    let file = Arc::new(StateFile::open(&state_dir, &socket)?);
    let mut saved = file.load()?;
    let channel = Endpoint::try_from(format!("unix://{}", socket.display()))?.connect_lazy();
    tracing::info!(policies = policies.len(), socket = %socket.display(), "ready");
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);

    let (mut controller, mut events) =
        Controller::start(Client::new(channel.clone()), HostClient::new(channel), saved.clone());
    controller.set_policies(policies);
    let mut tick_timer = interval(TICK_INTERVAL);
    tick_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut save_timer = interval(SAVE_INTERVAL);
    save_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut saving = JoinSet::new();
    loop {
        // Each future is safe to cancel, because it consumes nothing until it completes.
        tokio::select! {
            Some(event) = events.recv() => controller.handle_event(event),
            _ = tick_timer.tick() => controller.tick(),
            _ = save_timer.tick(), if saving.is_empty() => {
                let histories = controller.histories();
                if histories != saved {
                    let file = Arc::clone(&file);
                    saving.spawn_blocking(move || file.save(&histories).map(|()| histories));
                }
            }
            Some(result) = saving.join_next() => match result? {
                Ok(histories) => saved = histories,
                Err(error) => tracing::error!("{error}"),
            },
            signal = signals.next() => match signal {
                Some(SIGHUP) => reload(&mut controller, &arguments.policy),
                _ => break,
            }
        }
    }
    saving.join_all().await;
    Ok(file.save(&controller.histories())?)
}

fn read_policies(path: &Path) -> Result<Vec<ScalingPolicy>, Invalid> {
    manifest::read_policy(path, manifest::read_scaling_policies, |policy| {
        format!("the policy {}", policy.path())
    })
}

fn reload(controller: &mut Controller, path: &Path) {
    match read_policies(path) {
        Ok(policies) => {
            tracing::info!(policies = policies.len(), "the policy is reloaded");
            controller.set_policies(policies);
        }
        Err(error) => tracing::error!("the old policy stays in force: {error}"),
    }
}
