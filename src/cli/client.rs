//! Connects to the daemon, and wraps the calls that several commands make.

use std::collections::HashSet;
use std::error::Error;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tonic::Code;
use tonic::transport::{Channel, Endpoint};

use super::{Context, Failure};
use crate::host::paths;
use crate::model::{LimitRange, PodKey, Quota, QuotaUse};
use crate::transport::{DialAddress, Dialer};
use crate::v1::host_service_client::HostServiceClient;
use crate::v1::{self, resizelet_service_client::ResizeletServiceClient};

/// Connecting is retried this long, so that a script can start the daemon and use it on the next line.
const CONNECT_RETRY_TIME: Duration = Duration::from_millis(1500);

pub const NOT_LISTENING: &str = "no resizelet is listening";

pub type Client = ResizeletServiceClient<Channel>;

pub type HostClient = HostServiceClient<Channel>;

/// The clients of both services, on one connection.
#[derive(Clone)]
pub struct Clients {
    pub pods: Client,
    pub host: HostClient,
}

impl Context {
    pub async fn connect(&self) -> Result<Client, Failure> {
        Ok(self.connect_both().await?.pods)
    }

    pub async fn connect_both(&self) -> Result<Clients, Failure> {
        match &self.server {
            Some(server) => self.connect_over_tls(server).await,
            None => self.connect_to_socket().await,
        }
    }

    async fn connect_to_socket(&self) -> Result<Clients, Failure> {
        let began = Instant::now();
        loop {
            let socket = self.socket();
            let endpoint =
                Endpoint::try_from(format!("unix://{}", socket.display())).map_err(Failure::other)?;
            let error = match endpoint.connect().await {
                Ok(channel) => return Ok(self.new_clients(channel)),
                Err(error) => error,
            };
            let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
            let cause = causes.find_map(|cause| cause.downcast_ref::<io::Error>());
            let is_not_listening = cause.is_some_and(|cause| {
                matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
            });
            if is_not_listening && began.elapsed() < CONNECT_RETRY_TIME {
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            }
            let socket = socket.display();
            return Err(Failure::other(match cause {
                Some(_) if is_not_listening => format!(
                    "{NOT_LISTENING} on {socket}. Start it (sudo systemctl start resizelet, or sudo resizelet), \
                     or name its socket with --socket or RESIZELET_SOCKET"
                ),
                Some(cause) if cause.kind() == ErrorKind::PermissionDenied => format!(
                    "permission denied on {socket}: only the daemon's user and root may use it, unless its \
                     config names a group. Try sudo"
                ),
                Some(cause) => format!("cannot connect to {socket}: {cause}"),
                None => format!("cannot connect to {socket}: {error}"),
            }));
        }
    }

    async fn connect_over_tls(&self, server: &str) -> Result<Clients, Failure> {
        let dialer = Dialer::new(DialAddress::parse(&format!("https://{server}"))?, &self.tls)?;
        let unreachable =
            |why: &str| Failure::other(format_args!("cannot reach resizelet on {server}: {why}"));
        let mut clients = self.new_clients(dialer.dial().await.map_err(|why| unreachable(&why))?);
        // This first call detects a rejected certificate, which would otherwise look like a connection that
        // was lost during a change.
        match clients.pods.get_node(v1::GetNodeRequest {}).await {
            Err(status) if status.source().is_some() => Err(unreachable(dialer.explain_silence())),
            _ => Ok(clients),
        }
    }

    fn new_clients(&self, channel: Channel) -> Clients {
        let pods = Client::new(channel.clone()).max_decoding_message_size(usize::MAX);
        self.client.get_or_init(|| pods.clone());
        Clients { pods, host: HostClient::new(channel).max_decoding_message_size(usize::MAX) }
    }

    fn socket(&self) -> PathBuf {
        self.socket.clone().unwrap_or_else(paths::socket_to_dial)
    }
}

pub async fn get_pod(client: &mut Client, key: &PodKey, with_usage: bool) -> Result<v1::Pod, Failure> {
    let request = v1::GetPodRequest { namespace: key.namespace.clone(), name: key.name.clone(), with_usage };
    Ok(client.get_pod(request).await?.into_inner().pod.unwrap_or_default())
}

/// An empty namespace means all.
pub async fn list_pods(client: &mut Client, namespace: &str) -> Result<Vec<v1::Pod>, Failure> {
    Ok(client
        .list_pods(v1::ListPodsRequest { namespace: namespace.to_owned(), with_usage: false })
        .await?
        .into_inner()
        .pods)
}

/// An empty namespace or name means all. A daemon that is older than the call shows none.
pub async fn list_waiting_pods(
    host: &mut HostClient,
    namespace: &str,
    name: &str,
) -> Result<Vec<v1::Pod>, Failure> {
    let request = v1::ListWaitingPodsRequest { namespace: namespace.to_owned(), name: name.to_owned() };
    match host.list_waiting_pods(request).await {
        Err(status) if status.code() == Code::Unimplemented => Ok(Vec::new()),
        reply => Ok(reply?.into_inner().pods),
    }
}

/// The stored pods come first. The queue is read before them, so a pod that is admitted meanwhile is not missed.
pub async fn list_pods_and_waiting(
    clients: &mut Clients,
    namespace: &str,
    with_usage: bool,
) -> Result<Vec<v1::Pod>, Failure> {
    let mut waiting = list_waiting_pods(&mut clients.host, namespace, "").await?;
    let request = v1::ListPodsRequest { namespace: namespace.to_owned(), with_usage };
    let mut pods = clients.pods.list_pods(request).await?.into_inner().pods;
    let uid = |pod: &v1::Pod| pod.metadata.as_ref().map(|metadata| metadata.uid.clone());
    let admitted: HashSet<_> = pods.iter().map(uid).collect();
    waiting.retain(|pod| !admitted.contains(&uid(pod)));
    pods.append(&mut waiting);
    Ok(pods)
}

pub async fn get_pod_or_waiting(
    clients: &mut Clients,
    key: &PodKey,
    with_usage: bool,
) -> Result<v1::Pod, Failure> {
    if let Ok(pod) = get_pod(&mut clients.pods, key, with_usage).await {
        return Ok(pod);
    }
    match list_waiting_pods(&mut clients.host, &key.namespace, &key.name).await?.into_iter().next() {
        Some(waiting) => Ok(waiting),
        // It may have been admitted between the two calls.
        None => get_pod(&mut clients.pods, key, with_usage).await,
    }
}

/// An empty namespace or name means all.
pub async fn list_events(
    client: &mut Client,
    namespace: &str,
    name: &str,
) -> Result<Vec<v1::Event>, Failure> {
    let request = v1::ListEventsRequest { namespace: namespace.to_owned(), name: name.to_owned() };
    Ok(client.list_events(request).await?.into_inner().events)
}

/// An empty namespace means all.
pub async fn list_limit_ranges(client: &mut Client, namespace: &str) -> Result<Vec<LimitRange>, Failure> {
    let reply =
        client.list_limit_ranges(v1::ListLimitRangesRequest { namespace: namespace.to_owned() }).await?;
    Ok(reply.into_inner().limit_ranges.into_iter().map(LimitRange::from_wire).collect())
}

/// An empty namespace means all.
pub async fn list_quotas(client: &mut Client, namespace: &str) -> Result<Vec<(Quota, QuotaUse)>, Failure> {
    let reply = client
        .list_resource_quotas(v1::ListResourceQuotasRequest { namespace: namespace.to_owned() })
        .await?;
    Ok(reply.into_inner().resource_quotas.into_iter().map(Quota::from_wire).collect())
}

/// Returns the node. It fails if any of `names` is not the node's name.
pub async fn get_node(client: &mut Client, names: &[String]) -> Result<v1::Node, Failure> {
    let node = client.get_node(v1::GetNodeRequest {}).await?.into_inner().node.unwrap_or_default();
    match names.iter().find(|&name| *name != node.name) {
        Some(other) => {
            Err(Failure::other(format_args!("node {other:?} not found; this one is {:?}", node.name)))
        }
        None => Ok(node),
    }
}

/// An empty namespace means all.
pub async fn list_rules(host: &mut HostClient, namespace: &str) -> Result<Vec<v1::AdoptionRule>, Failure> {
    Ok(host
        .list_adoption_rules(v1::ListAdoptionRulesRequest { namespace: namespace.to_owned() })
        .await?
        .into_inner()
        .rules)
}
