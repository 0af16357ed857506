//! Watches the daemon's pods, and reconnects whenever the watch ends.

use std::error::Error;
use std::time::Duration;

use tokio::sync::mpsc::Sender;
use tonic::Status;

use super::client::Client;
use super::pod_snapshot::PodSnapshot;
use crate::model::Uid;
use crate::transport::root_cause;
use crate::v1::{self, WatchType};

pub const RECONNECT_DELAY: Duration = Duration::from_millis(500);

pub enum WatchEvent {
    /// A watch has started, and these are all the pods.
    Connected(Vec<PodSnapshot>),
    Changed(Box<PodSnapshot>),
    Deleted(Uid),
    Disconnected {
        error: String,
    },
}

/// Never returns.
pub async fn watch_pods(mut client: Client, events: Sender<impl From<WatchEvent>>) {
    loop {
        let error = match watch_once(&mut client, &events).await {
            Ok(()) => "the daemon ended the watch".to_owned(),
            Err(status) => match status.source() {
                Some(source) => root_cause(source),
                None => status.message().to_owned(),
            },
        };
        send(&events, WatchEvent::Disconnected { error }).await;
        tokio::time::sleep(RECONNECT_DELAY).await;
    }
}

async fn watch_once(client: &mut Client, events: &Sender<impl From<WatchEvent>>) -> Result<(), Status> {
    let mut entries = client.watch_pods(v1::WatchPodsRequest::default()).await?.into_inner();
    // The daemon first lists the existing pods, and ends that list with an entry that has no pod.
    let mut initial_pods = Some(Vec::new());
    while let Some(entry) = entries.message().await? {
        let is_deletion = entry.r#type() == WatchType::Deleted;
        let Some(pod) = entry.pod else {
            send(events, WatchEvent::Connected(initial_pods.take().unwrap_or_default())).await;
            continue;
        };
        let pod = PodSnapshot::from_wire(pod)?;
        match &mut initial_pods {
            Some(pods) => pods.push(pod),
            None if is_deletion => send(events, WatchEvent::Deleted(pod.uid)).await,
            None => send(events, WatchEvent::Changed(Box::new(pod))).await,
        }
    }
    Ok(())
}

/// Sending fails only while the program is exiting.
async fn send(events: &Sender<impl From<WatchEvent>>, event: WatchEvent) {
    drop(events.send(event.into()).await);
}
