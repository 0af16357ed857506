//! Follows the usage of some pods, and reconnects whenever the stream ends.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use tokio::sync::mpsc::Sender;
use tokio::task::JoinSet;
use tonic::Status;

use super::client::is_transient;
use super::long_term::HostClient;
use super::pod_watch::RECONNECT_DELAY;
use crate::formats::proto;
use crate::model::{Uid, escape_control};
use crate::v1;

/// The key is a container's name. `None` stands for a container that the daemon cannot read.
pub type PodUsage = HashMap<String, Option<v1::Usage>>;

/// One of the daemon's polls. The usage of each container that is not in it is as before.
pub struct UsageRound {
    pub time: Timestamp,
    pub changed: HashMap<Uid, PodUsage>,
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
            task.spawn(watch_usage(client, request, events));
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

/// Never returns.
async fn watch_usage(
    mut client: HostClient,
    request: v1::WatchUsageRequest,
    events: Sender<impl From<UsageRound>>,
) {
    let mut logged = None;
    loop {
        if let Err(status) = watch_once(&mut client, request.clone(), &events).await
            && !is_transient(&status)
            && logged.replace(status.code()) != Some(status.code())
        {
            let why = escape_control(status.message());
            tracing::warn!("cannot watch the pods' usage, and will keep trying: {:?}: {why}", status.code());
        }
        tokio::time::sleep(RECONNECT_DELAY).await;
    }
}

async fn watch_once(
    client: &mut HostClient,
    request: v1::WatchUsageRequest,
    events: &Sender<impl From<UsageRound>>,
) -> Result<(), Status> {
    let mut messages = client.watch_usage(request).await?.into_inner();
    while let Some(message) = messages.message().await? {
        let time = proto::time(message.time).ok_or_else(|| Status::internal("a reading has no time"))?;
        let mut round = UsageRound { time, changed: HashMap::new() };
        for v1::ContainerUsage { pod_uid, name, usage } in message.containers {
            let uid = pod_uid.parse().map_err(|_| Status::internal("a container has no uid"))?;
            round.changed.entry(uid).or_default().insert(name, usage);
        }
        // Sending fails only while the program is exiting.
        drop(events.send(round.into()).await);
    }
    Ok(())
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
}
