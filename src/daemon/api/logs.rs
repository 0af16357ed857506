//! The stream behind `StreamLogs`.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::Service;
use super::auth::Caller;
use super::containers::{FoundContainer, container_lookup, failed_precondition};
use super::present;
use crate::daemon::event_loop::{Error, Handle, Watched};
use crate::formats::proto;
use crate::host::runtime::{LogPosition, LogReader, Stream};
use crate::model::{ContainerState, Exit, Pod};
use crate::v1;

/// A followed log is polled at an interval that doubles while there is no output.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

type LogStream = ReceiverStream<Result<v1::StreamLogsResponse, Status>>;

struct Follower {
    daemon: Handle,
    changes: broadcast::Receiver<Watched>,
    /// The latest version of the pod that has arrived.
    pod: Arc<Pod>,
    gone: bool,
    lagged: bool,
    index: usize,
    run: u32,
    follow: bool,
}

impl Service {
    pub async fn logs(&self, request: v1::StreamLogsRequest, caller: &Caller) -> Result<LogStream, Status> {
        let (found, changes) = self.daemon.watch(container_lookup(request.container, caller)?).await?;
        let FoundContainer { pod, index } = found?;
        let status = &pod.status.containers[index];
        let position = match request.after {
            Some(v1::LogPosition { run, segment, offset }) => LogPosition { run, segment, offset },
            None => {
                // While it waits to start again, its latest run is the previous one too.
                let back = request.previous && status.state != ContainerState::Waiting;
                LogPosition { run: status.runs.saturating_sub(back.into()), ..LogPosition::default() }
            }
        };
        if position.run == 0 {
            return Err(failed_precondition(
                &pod,
                index,
                if request.previous { "it has no previous run" } else { "it is waiting to start" },
            ));
        }
        let reader = LogReader::new(self.host.processes().log_dir(&pod, index), position, request.release)
            .with_times(proto::time(request.since_time), request.timestamps);
        let follower = Follower {
            daemon: self.daemon.clone(),
            changes,
            pod,
            gone: false,
            lagged: false,
            index,
            run: position.run,
            follow: request.follow,
        };
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            // Both sides only wait and read, so either may be dropped at any point.
            tokio::select! {
                () = sender.closed() => {}
                result = follower.send_all(reader, &sender) => if let Err(status) = result {
                    drop(sender.send(Err(status)).await);
                },
            }
        });
        Ok(receiver.into())
    }
}

impl Follower {
    async fn send_all(
        mut self,
        mut reader: LogReader,
        sender: &mpsc::Sender<Result<v1::StreamLogsResponse, Status>>,
    ) -> Result<(), Status> {
        let mut pause = MIN_POLL_INTERVAL;
        loop {
            // This is checked before the read, because a run's log is complete by the time that it has ended.
            let is_last = !self.follow || self.has_ended();
            let reading = tokio::task::spawn_blocking(move || reader.read().map(|batch| (batch, reader)));
            let batch;
            (batch, reader) = reading
                .await
                .map_err(std::io::Error::other)
                .flatten()
                .map_err(|cause| Status::internal(format!("cannot read the log: {cause}")))?;

            let is_at_end = batch.chunks.is_empty();
            if !is_at_end || batch.gap || is_last {
                let LogPosition { run, segment, offset } = reader.position;
                let chunks = batch
                    .chunks
                    .into_iter()
                    .map(|(stream, data)| v1::LogChunk { stderr: stream == Stream::Stderr, data });
                let exit = self.exit().filter(|_| is_at_end && is_last).map(present::terminated);
                let response = v1::StreamLogsResponse {
                    chunks: chunks.collect(),
                    position: Some(v1::LogPosition { run, segment, offset }),
                    gap: batch.gap,
                    exit,
                };
                drop(sender.send(Ok(response)).await);
                pause = MIN_POLL_INTERVAL;
            }
            if is_at_end && is_last {
                return Ok(());
            } else if is_at_end {
                tokio::time::timeout(pause, self.next_change()).await.unwrap_or(Ok(()))?;
                self.catch_up().await?;
                pause = (pause * 2).min(MAX_POLL_INTERVAL);
            }
        }
    }

    fn has_ended(&self) -> bool {
        let status = &self.pod.status.containers[self.index];
        self.gone || status.runs != self.run || !status.is_running()
    }

    fn exit(&self) -> Option<&Exit> {
        let status = &self.pod.status.containers[self.index];
        match (&status.state, status.runs.checked_sub(self.run)?) {
            (ContainerState::Terminated(exit), 0) => Some(exit),
            (ContainerState::Waiting, 0)
            | (ContainerState::Running { .. } | ContainerState::Terminated(_), 1) => {
                status.last_exit.as_ref()
            }
            _ => None,
        }
    }

    /// Waits for the pod's next change. It is safe to cancel.
    async fn next_change(&mut self) -> Result<(), Error> {
        let uid = self.pod.uid;
        loop {
            match self.changes.recv().await {
                Ok(Watched::Modified(pod)) if pod.uid == uid => self.pod = pod,
                Ok(Watched::Deleted(pod)) if pod.uid == uid => {
                    self.pod = pod;
                    self.gone = true;
                }
                Ok(_) => continue,
                Err(RecvError::Closed) => return Err(Error::Stopping),
                Err(RecvError::Lagged(_)) => self.lagged = true,
            }
            return Ok(());
        }
    }

    /// Reads the pod again if changes were missed.
    async fn catch_up(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.lagged) {
            let uid = self.pod.uid;
            let (pod, changes) = self.daemon.watch(move |node| node.pod(uid).cloned()).await?;
            self.changes = changes;
            match pod {
                Some(pod) => self.pod = pod,
                None => self.gone = true,
            }
        }
        Ok(())
    }
}
