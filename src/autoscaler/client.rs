//! The autoscaler's unary gRPC calls to the daemon.

use std::error::Error;
use std::time::Duration;

use tonic::transport::Channel;
use tonic::{Code, Status};

use super::CONTROLLER_NAME;
use super::node_snapshot::NodeSnapshot;
use super::pod_snapshot::PodSnapshot;
use super::status::RecommendationStatus;
use super::updater::{Action, Update};
use crate::formats::proto;
use crate::model::{Change, LimitRange, PodKey, Quota, Sizing, SizingChange};
use crate::v1::{self, resizelet_service_client::ResizeletServiceClient};

/// This timeout only guards against a hang. The daemon finishes a change even if its caller has gone.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REASON_BYTES: usize = 1000;

pub type Client = ResizeletServiceClient<Channel>;

pub async fn with_timeout<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let result = tokio::time::timeout(CALL_TIMEOUT, call).await;
    result.unwrap_or_else(|_| Err(Status::unavailable("the daemon did not answer")))
}

/// Returns whether the call lost a race with another caller or could not reach the daemon. Such an error
/// goes away by itself, so it is not reported.
pub fn is_transient(status: &Status) -> bool {
    let lost_race = matches!(status.code(), Code::Aborted | Code::NotFound | Code::FailedPrecondition);
    let is_transport_error = status.source().is_some();
    lost_race || is_transport_error || status.code() == Code::Unavailable
}

pub async fn get_node(mut client: Client) -> Result<NodeSnapshot, Status> {
    let node = client.get_node(v1::GetNodeRequest {}).await?.into_inner().node.unwrap_or_default();
    let ranges = client.list_limit_ranges(v1::ListLimitRangesRequest::default()).await?.into_inner();
    let quotas = client.list_resource_quotas(v1::ListResourceQuotasRequest::default()).await?.into_inner();
    Ok(NodeSnapshot {
        capacity: proto::amounts(node.capacity),
        allocatable: proto::amounts(node.allocatable),
        charged: proto::amounts(node.charged),
        limit_ranges: ranges.limit_ranges.into_iter().map(LimitRange::from_wire).collect(),
        quotas: quotas.resource_quotas.into_iter().map(Quota::from_wire).collect(),
    })
}

/// The daemon aborts the call if anyone has resized the pod since the snapshot was taken.
pub async fn update_pod(mut client: Client, pod: PodSnapshot, update: Update) -> Result<(), Status> {
    let PodKey { namespace, name } = pod.key.clone();
    let preconditions =
        Some(v1::Preconditions { uid: Some(pod.uid.to_string()), generation: Some(pod.generation) });
    let attribution = Some(attribution(update.reason));
    match update.action {
        Action::Park => {
            client.park_pod(v1::ParkPodRequest { namespace, name, preconditions, attribution }).await?;
        }
        Action::Wake => {
            let request = v1::WakePodRequest { namespace, name, preconditions, attribution, wait: None };
            client.wake_pod(request).await?;
        }
        Action::Restart => {
            let unchanged = resize_request(&pod, &pod.desired);
            let request = v1::ResizePodRequest { preconditions, attribution, restart: true, ..unchanged };
            client.resize_pod(request).await?;
        }
        Action::SetCeiling(bytes) => {
            let memory_ceiling = Change::Set(bytes).into_wire();
            let unchanged = resize_request(&pod, &pod.desired);
            client
                .resize_pod(v1::ResizePodRequest { preconditions, attribution, memory_ceiling, ..unchanged })
                .await?;
        }
        Action::Resize(sizing) => {
            let request =
                v1::ResizePodRequest { preconditions, attribution, ..resize_request(&pod, &sizing) };
            client.resize_pod(request).await?;
        }
    }
    Ok(())
}

pub async fn publish_status(
    mut client: Client,
    pod: PodSnapshot,
    status: RecommendationStatus,
) -> Result<(), Status> {
    let request = v1::RecommendPodRequest {
        namespace: pod.key.namespace,
        name: pod.key.name,
        preconditions: Some(v1::Preconditions { uid: Some(pod.uid.to_string()), generation: None }),
        attribution: Some(attribution(status.message)),
        containers: proto::recommended_to_wire(status.containers),
        warning: status.is_warning,
    };
    client.recommend_pod(request).await?;
    Ok(())
}

fn resize_request(pod: &PodSnapshot, sizing: &Sizing) -> v1::ResizePodRequest {
    SizingChange::between(&pod.spec, &pod.desired, sizing).into_wire(&pod.key.namespace, &pod.key.name)
}

fn attribution(mut reason: String) -> v1::Attribution {
    reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
    v1::Attribution { controller: CONTROLLER_NAME.to_owned(), reason }
}
