//! Follows the usage of some pods, and reconnects whenever the stream ends.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use tokio::sync::mpsc::Sender;
use tokio::task::JoinSet;
use tokio_stream::{Stream, StreamExt};
use tonic::{Code, Status, Streaming};

use super::client::is_transient;
use super::long_term::HostClient;
use super::pod_watch::RECONNECT_DELAY;
use crate::formats::proto;
use crate::model::{Uid, escape_control};
use crate::v1;

/// The key is a container's name. `None` stands for a container that the daemon cannot read.
pub type PodUsage = HashMap<String, Option<v1::Usage>>;

/// The containers of one pod that a round has read.
pub struct PodReading {
    /// When the first of them was read, which can be long after the round began.
    pub time: Timestamp,
    pub usage: PodUsage,
}

/// One of the daemon's polls. The usage of each container that is not in it is as before.
pub struct UsageRound {
    pub time: Timestamp,
    pub changed: HashMap<Uid, PodReading>,
}

/// Dropping it ends the stream.
#[derive(Default)]
pub struct UsageWatch {
    pods: BTreeSet<Uid>,
    awaits_first_round: bool,
    _task: JoinSet<()>,
}

impl UsageWatch {
    pub fn start(
        client: HostClient,
        pods: BTreeSet<Uid>,
        events: Sender<impl From<UsageRound> + Send + 'static>,
    ) -> Self {
        let mut task = JoinSet::new();
        if !pods.is_empty() {
            let request = v1::WatchUsageRequest { pod_uids: pods.iter().map(Uid::to_string).collect() };
            task.spawn(watch_usage(move || open_stream(client.clone(), request.clone()), events));
        }
        Self { awaits_first_round: !pods.is_empty(), pods, _task: task }
    }

    pub fn has(&self, uid: Uid) -> bool {
        self.pods.contains(&uid)
    }

    pub fn note_round(&mut self) {
        self.awaits_first_round = false;
    }

    /// Whether the stream should be replaced, which makes the daemon read every pod again. So a stream is kept until
    /// its first message, and pods that are no longer wanted stay in it until they are the majority.
    pub fn is_outdated(&self, wanted: &BTreeSet<Uid>) -> bool {
        !self.awaits_first_round && (!wanted.is_subset(&self.pods) || wanted.len() * 2 < self.pods.len())
    }
}

/// The daemon's replies to `WatchUsage`, or those that a test makes.
trait UsageReplies: Stream<Item = Result<v1::WatchUsageResponse, Status>> + Unpin {}

impl<S: Stream<Item = Result<v1::WatchUsageResponse, Status>> + Unpin> UsageReplies for S {}

async fn open_stream(
    mut client: HostClient,
    request: v1::WatchUsageRequest,
) -> Result<Streaming<v1::WatchUsageResponse>, Status> {
    Ok(client.watch_usage(request).await?.into_inner())
}

/// Logs each outage once, and never returns.
async fn watch_usage<Opening: Future<Output = Result<impl UsageReplies, Status>>>(
    mut open: impl FnMut() -> Opening,
    events: Sender<impl From<UsageRound>>,
) {
    let mut logged_error = None;
    loop {
        if let Err(status) = watch_once(open(), &events, &mut logged_error).await
            && !is_transient(&status)
            && logged_error.replace(status.code()) != Some(status.code())
        {
            let why = escape_control(status.message());
            tracing::warn!("cannot watch the pods' usage, and will keep trying: {:?}: {why}", status.code());
        }
        tokio::time::sleep(RECONNECT_DELAY).await;
    }
}

/// Each round clears `logged_error`, so that the next outage is logged too.
async fn watch_once(
    opening: impl Future<Output = Result<impl UsageReplies, Status>>,
    events: &Sender<impl From<UsageRound>>,
    logged_error: &mut Option<Code>,
) -> Result<(), Status> {
    let mut messages = opening.await?;
    while let Some(message) = messages.try_next().await? {
        let round = round_of(message)?;
        *logged_error = None;
        // Sending fails only while the program is exiting.
        drop(events.send(round.into()).await);
    }
    Ok(())
}

fn round_of(message: v1::WatchUsageResponse) -> Result<UsageRound, Status> {
    let time_of = |time| proto::time(time).ok_or_else(|| Status::internal("a reading has no time"));
    let mut round = UsageRound { time: time_of(message.time)?, changed: HashMap::new() };
    for v1::ContainerUsage { pod_uid, name, usage, time } in message.containers {
        let uid = pod_uid.parse().map_err(|_| Status::internal("a container has no uid"))?;
        let empty = PodReading { time: time_of(time)?, usage: PodUsage::new() };
        round.changed.entry(uid).or_insert(empty).usage.insert(name, usage);
    }
    Ok(round)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_replaced_for_a_new_pod_or_mostly_old_ones_once_it_has_delivered() {
        let pods = |numbers: &[u128]| numbers.iter().copied().map(Uid::from_u128).collect();
        let mut watch =
            UsageWatch { pods: pods(&[1, 2, 3]), awaits_first_round: true, _task: JoinSet::new() };
        assert!(!watch.is_outdated(&pods(&[4])));
        watch.note_round();
        let wanted: [&[u128]; 4] = [&[1, 2, 3], &[1, 2], &[1], &[1, 2, 4]];
        assert_eq!(wanted.map(|wanted| watch.is_outdated(&pods(wanted))), [false, false, true, true]);
    }

    #[tokio::test]
    async fn each_outage_is_logged_once() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let _logging = tracing::subscriber::set_default(
            tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish(),
        );
        let round = || Ok(v1::WatchUsageResponse { time: Some(Default::default()), containers: Vec::new() });
        let refusal = || Err(Status::permission_denied("no"));
        let mut replies = [refusal(), refusal(), round(), refusal(), round()].into_iter();
        let open = || std::future::ready(Ok(tokio_stream::iter(replies.next())));
        let (events, mut rounds) = tokio::sync::mpsc::channel::<UsageRound>(1);
        tokio::select! {
            () = watch_usage(open, events) => {}
            _ = async { (rounds.recv().await, rounds.recv().await) } => {}
        }
        assert_eq!(std::fs::read_to_string(log).unwrap().matches("cannot watch").count(), 2);
    }
}
