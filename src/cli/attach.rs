//! `resizectl run --attach`: stands in for the command, with its output, signals and exit code.

use std::io;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook_tokio::Signals;
use tokio_stream::StreamExt;
use tonic::{Code, Status};

use super::client::Client;
use super::failure::is_disconnection;
use super::logs::warn_of_gap;
use super::output::{warn, write_now};
use super::{Exit, Failure};
use crate::v1;

/// How long the daemon may be away, as for an upgrade, while the command runs on.
const DAEMON_ABSENCE: Duration = Duration::from_secs(120);

pub fn catch_signals() -> Result<Signals, Failure> {
    Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]).map_err(Failure::other)
}

/// Repeats a call that is safe to repeat, for as long as the daemon may be away.
pub async fn patiently<T, F: Future<Output = Result<T, Status>>>(
    mut call: impl FnMut() -> F,
) -> Result<T, Status> {
    let mut lost_at = None;
    loop {
        match call().await {
            Err(status)
                if is_disconnection(&status)
                    && lost_at.get_or_insert_with(Instant::now).elapsed() < DAEMON_ABSENCE =>
            {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            result => return result,
        }
    }
}

/// Returns the command's exit code.
pub async fn attach(
    client: &Client,
    container: &v1::ContainerReference,
    mut signals: Signals,
) -> Result<Exit, Failure> {
    let (forwarder, target) = (client.clone(), container.clone());
    tokio::spawn(async move {
        while let Some(number) = signals.next().await {
            signal(&forwarder, &target, number).await;
        }
    });

    let mut request = v1::StreamLogsRequest {
        container: Some(container.clone()),
        follow: true,
        release: true,
        ..Default::default()
    };
    let mut broken = [false; 2];
    loop {
        let open = || {
            let (mut client, request) = (client.clone(), request.clone());
            async move { client.stream_logs(request).await }
        };
        let mut stream = patiently(open).await?.into_inner();
        loop {
            let message = match stream.message().await {
                Err(status) if is_disconnection(&status) => break,
                message => message?
                    .ok_or_else(|| Failure::other("the pod was deleted before its exit code was known"))?,
            };
            warn_of_gap(&message);
            // Off this thread, so that signals are still passed on while our reader is slow.
            let was_broken = broken;
            broken = tokio::task::spawn_blocking(move || pass_on(&message.chunks, was_broken))
                .await
                .map_err(Failure::other)?;
            if broken != was_broken {
                signal(client, container, SIGPIPE).await;
            }
            request.after = message.position;
            match message.exit {
                Some(exit) if exit.reason == "Unknown" => return Err(Failure::other(exit.message)),
                Some(exit) => {
                    if exit.reason == "OOMKilled" {
                        warn(format_args!(
                            "pod/{} ran out of memory, and was killed (OOMKilled)",
                            container.pod
                        ));
                    }
                    return Ok(Exit(exit.exit_code.try_into().unwrap_or(u8::MAX)));
                }
                None => {}
            }
        }
    }
}

/// `broken` says which of standard output and standard error can no longer be written.
fn pass_on(chunks: &[v1::LogChunk], mut broken: [bool; 2]) -> [bool; 2] {
    for chunk in chunks {
        let write = || {
            if chunk.stderr {
                write_now(io::stderr(), &chunk.data)
            } else {
                write_now(io::stdout(), &chunk.data)
            }
        };
        let stream = &mut broken[usize::from(chunk.stderr)];
        *stream = *stream || write().is_err();
    }
    broken
}

async fn signal(client: &Client, container: &v1::ContainerReference, signal: i32) {
    let send = || {
        let (mut client, container) = (client.clone(), Some(container.clone()));
        async move { client.signal_container(v1::SignalContainerRequest { container, signal }).await }
    };
    match patiently(send).await {
        // The command has just ended, which the log stream will say.
        Err(status) if ![Code::FailedPrecondition, Code::NotFound].contains(&status.code()) => {
            warn(format_args!("cannot pass on signal {signal}: {}", status.message()));
        }
        _ => {}
    }
}
