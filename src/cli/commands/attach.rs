//! `resizectl run --attach`, which forwards the command's output, signals and exit code.

use std::io;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook_tokio::Signals;
use tokio_stream::StreamExt;
use tonic::{Code, Status};

use super::logs::warn_of_gap;
use crate::cli::client::Client;
use crate::cli::failure::is_disconnection;
use crate::cli::render::output::{warn, write_and_flush};
use crate::cli::{Exit, Failure};
use crate::v1;

/// Calls are retried this long while the daemon is down, such as for an upgrade. The command keeps running.
pub const RECONNECT_TIMEOUT: Duration = Duration::from_secs(120);

/// After our output is closed, the command gets SIGPIPE for this long, and then SIGTERM. Its own writes go to
/// the log and never fail, so a command that ignores SIGPIPE would otherwise run forever.
const BROKEN_PIPE_GRACE: Duration = Duration::from_secs(1);

/// The first process of an image gets only the signals that it handles, so it is killed this long after being asked to end.
const IMAGE_GRACE: Duration = Duration::from_secs(30);

pub fn catch_signals() -> Result<Signals, Failure> {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    let is_under_nohup = status.is_ok_and(|status| status.sigign & (1 << (SIGHUP - 1)) != 0);
    let mut signals = vec![SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
    if !is_under_nohup {
        signals.push(SIGHUP);
    }
    Signals::new(signals).map_err(Failure::other)
}

/// Retries an idempotent call until the daemon answers, or has been down for `RECONNECT_TIMEOUT`.
pub async fn retry_while_disconnected<T, F: Future<Output = Result<T, Status>>>(
    mut call: impl FnMut() -> F,
) -> Result<T, Status> {
    const RETRY_DELAY: Duration = Duration::from_millis(200);
    let mut last_contact = Instant::now();
    loop {
        let began = Instant::now();
        let result = call().await;
        // If the call took this long, it must have reached the daemon.
        if began.elapsed() > 5 * RETRY_DELAY {
            last_contact = Instant::now();
        }
        if !result.as_ref().is_err_and(is_disconnection) || last_contact.elapsed() > RECONNECT_TIMEOUT {
            return result;
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

/// Returns the command's exit code.
pub async fn attach(
    client: &Client,
    container: &v1::ContainerReference,
    signals: Signals,
    is_image: bool,
) -> Result<Exit, Failure> {
    tokio::spawn(forward_signals(client.clone(), container.clone(), signals, is_image));

    let mut request = v1::StreamLogsRequest {
        container: Some(container.clone()),
        follow: true,
        release: true,
        ..Default::default()
    };
    let mut pipe_broken_at = None;
    let mut has_lost_output = false;
    loop {
        let open = || {
            let mut client = client.clone();
            let request = request.clone();
            async move { client.stream_logs(request).await }
        };
        let mut stream = retry_while_disconnected(open).await?.into_inner();
        loop {
            let message = match stream.message().await {
                Err(status) if is_disconnection(&status) => break,
                message => message?
                    .ok_or_else(|| Failure::other("the pod was deleted before its exit code was known"))?,
            };
            warn_of_gap(&message);
            has_lost_output |= message.gap;
            // The write runs on another thread, so that signals are still forwarded while it blocks.
            if !tokio::task::spawn_blocking(move || write_chunks(&message.chunks))
                .await
                .map_err(Failure::other)?
            {
                let ignores_sigpipe =
                    pipe_broken_at.get_or_insert_with(Instant::now).elapsed() > BROKEN_PIPE_GRACE;
                let stronger = if is_image { SIGKILL } else { SIGTERM };
                signal(client, container, if ignores_sigpipe { stronger } else { SIGPIPE }).await;
            }
            request.after = message.position;
            if let Some(exit) = message.exit {
                return exit_code(exit, &container.pod, has_lost_output);
            }
        }
    }
}

async fn forward_signals(
    client: Client,
    container: v1::ContainerReference,
    mut signals: Signals,
    is_image: bool,
) {
    let mut is_asked_to_end = false;
    while let Some(number) = signals.next().await {
        let asks_image_to_end = is_image && [SIGINT, SIGQUIT, SIGTERM, SIGHUP].contains(&number);
        let is_repeat = asks_image_to_end && std::mem::replace(&mut is_asked_to_end, true);
        signal(&client, &container, if is_repeat { SIGKILL } else { number }).await;
        if asks_image_to_end && !is_repeat {
            let (pod, seconds) = (&container.pod, IMAGE_GRACE.as_secs());
            warn(format_args!(
                "pod/{pod} is asked to end, and is killed in {seconds} s or at the next Ctrl-C"
            ));
            let (client, container) = (client.clone(), container.clone());
            tokio::spawn(async move {
                tokio::time::sleep(IMAGE_GRACE).await;
                signal(&client, &container, SIGKILL).await;
            });
        }
    }
}

fn exit_code(exit: v1::ContainerTerminated, pod: &str, has_lost_output: bool) -> Result<Exit, Failure> {
    if exit.reason == "Unknown" {
        return Err(Failure::other(exit.message));
    }
    if exit.exit_code == 0 && has_lost_output {
        return Err(Failure::other("the command succeeded, but some of its output was lost"));
    }
    if exit.reason == "OOMKilled" {
        warn(format_args!("pod/{pod} ran out of memory, and was killed (OOMKilled)"));
    }
    Ok(Exit(exit.exit_code.try_into().unwrap_or(u8::MAX)))
}

/// Returns whether every chunk was written. If one stream is closed, the other is still written to.
fn write_chunks(chunks: &[v1::LogChunk]) -> bool {
    let write = |chunk: &v1::LogChunk| {
        if chunk.stderr {
            write_and_flush(io::stderr(), &chunk.data)
        } else {
            write_and_flush(io::stdout(), &chunk.data)
        }
    };
    chunks.iter().map(write).filter(Result::is_err).count() == 0
}

/// Sends a signal to the command. One that terminates goes to the whole process group, as it would from a
/// terminal, because a shell does not forward signals.
async fn signal(client: &Client, container: &v1::ContainerReference, signal: i32) {
    let process_group = ![SIGUSR1, SIGUSR2].contains(&signal);
    let send = || {
        let mut client = client.clone();
        let container = Some(container.clone());
        async move {
            client.signal_container(v1::SignalContainerRequest { container, signal, process_group }).await
        }
    };
    match retry_while_disconnected(send).await {
        // These two codes mean that the command has just ended, which the log stream reports.
        Err(status) if ![Code::FailedPrecondition, Code::NotFound].contains(&status.code()) => {
            warn(format_args!("cannot pass on signal {signal}: {}", status.message()));
        }
        _ => {}
    }
}
