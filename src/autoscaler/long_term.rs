//! Reads the sizes that the daemon's history of days calls for, as `resizectl recommend` would give them.

use std::collections::BTreeMap;
use std::time::Duration;

use tonic::transport::Channel;
use tonic::{Code, Status};

use super::pod_snapshot::PodSnapshot;
use crate::model::{Bucket, Resources};
use crate::sizing::recommendation::UsageSummary;
use crate::v1::{self, host_service_client::HostServiceClient};

pub const REFRESH_INTERVAL: Duration = Duration::from_mins(10);
/// It is less than `recommend` asks for, so that the first night's peak is known by morning.
const MIN_HISTORY: Duration = Duration::from_hours(1);

pub type HostClient = HostServiceClient<Channel>;
/// The key is a container's name.
pub type LongTermSizes = BTreeMap<String, Resources>;

/// A daemon that records no history gives no sizes.
pub async fn read(mut client: HostClient, pod: PodSnapshot) -> Result<LongTermSizes, Status> {
    let mut sizes = LongTermSizes::new();
    for container in &pod.spec.containers {
        let target = pod.adopted_target.clone().unwrap_or_else(|| pod.key.target(&container.name));
        let buckets = match client.get_history(v1::GetHistoryRequest { target, since: None }).await {
            Err(status) if matches!(status.code(), Code::Unimplemented | Code::FailedPrecondition) => {
                Vec::new()
            }
            reply => reply?.into_inner().buckets,
        };
        let history: Vec<Bucket> = buckets.into_iter().map(Bucket::from_wire).collect();
        sizes.extend(size_for(&history).map(|size| (container.name.clone(), size)));
    }
    Ok(sizes)
}

pub fn size_for(history: &[Bucket]) -> Option<Resources> {
    UsageSummary::of(history).filter(|summary| summary.covers(MIN_HISTORY)).map(|summary| summary.size())
}
