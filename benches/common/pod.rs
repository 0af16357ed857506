//! Resizing a pod of a real daemon.

use resizelet::v1::resizelet_service_client::ResizeletServiceClient;
use resizelet::v1::{self, change::Action};
use tonic::transport::{Channel, Endpoint};

use crate::common::Result;

pub type Client = ResizeletServiceClient<Channel>;

pub async fn connect(socket: &str) -> Result<Client> {
    Ok(Client::new(Endpoint::try_from(format!("unix://{socket}"))?.connect().await?))
}

/// Insists that it changes the pod and is applied, if need be after a wait for room.
pub async fn resize(client: &mut Client, name: &str, millicores: u64) -> Result<()> {
    let cpu_millis = Some(v1::Change { action: Some(Action::Set(millicores)) });
    let list = Some(v1::ResourceListChanges { cpu_millis, memory_bytes: None });
    let resources = Some(v1::ResourceChanges { requests: list, limits: list });
    let containers = vec![v1::ContainerResize { resources, ..Default::default() }];
    let wait = Some(prost_types::Duration { seconds: 60, nanos: 0 });
    let request = v1::ResizePodRequest { name: name.into(), containers, wait, ..Default::default() };
    let reply = client.resize_pod(request).await?.into_inner();
    match (reply.effect(), reply.verdict.unwrap_or_default().outcome()) {
        (v1::Effect::Changed, v1::Outcome::Applied) => Ok(()),
        other => Err(format!("resizelet answered {other:?}").into()),
    }
}
