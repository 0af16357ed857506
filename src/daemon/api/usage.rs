//! The stream behind `WatchUsage`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::time::{Interval, MissedTickBehavior, interval};
use tokio_stream::Stream;
use tonic::Status;

use super::{Service, present};
use crate::formats::proto::time_to_wire;
use crate::host::usage_poller::{Sample, UsagePoller};
use crate::model::{Invalid, Uid};
use crate::v1;

const INTERVAL: Duration = Duration::from_millis(250);

struct UsageStream {
    service: Service,
    uids: Arc<BTreeSet<Uid>>,
    poller: UsagePoller,
    timer: Interval,
}

/// Nothing is read while the client does not take the messages.
pub fn stream(
    service: Service,
    request: &v1::WatchUsageRequest,
) -> Result<impl Stream<Item = Result<v1::WatchUsageResponse, Status>> + use<>, Invalid> {
    let parse =
        |uid: &String| uid.parse().map_err(|_| Invalid(format!("the pod uid {uid:.64?} is not a UUID")));
    let uids = Arc::new(request.pod_uids.iter().map(parse).collect::<Result<_, _>>()?);
    let mut timer = interval(INTERVAL);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let watch = UsageStream { service, uids, poller: UsagePoller::default(), timer };
    Ok(futures_util::stream::try_unfold(watch, async |mut watch| Ok(Some((watch.next().await?, watch)))))
}

impl UsageStream {
    async fn next(&mut self) -> Result<v1::WatchUsageResponse, Status> {
        self.timer.tick().await;
        let uids = Arc::clone(&self.uids);
        let pods = self
            .service
            .daemon
            .read(move |node| node.pods().filter(|pod| uids.contains(&pod.uid)).cloned().collect::<Vec<_>>());
        let pods = pods.await?;
        if pods.len() < self.uids.len() {
            self.uids = Arc::new(pods.iter().map(|pod| pod.uid).collect());
        }
        let mut poller = std::mem::take(&mut self.poller);
        let polled = self.service.on_host(move |host| {
            let time = Some(time_to_wire(Timestamp::now()));
            let samples = poller.poll(host, &pods, Instant::now());
            let containers = samples.into_iter().map(container_usage).collect();
            (v1::WatchUsageResponse { containers, time }, poller)
        });
        let (message, poller) = polled.await?;
        self.poller = poller;
        Ok(message)
    }
}

fn container_usage(Sample { pod, container, time, usage }: Sample<'_>) -> v1::ContainerUsage {
    v1::ContainerUsage {
        pod_uid: pod.uid.to_string(),
        name: pod.spec.containers[container].name.clone(),
        usage: usage.map(present::usage),
        time: Some(time_to_wire(time)),
    }
}
