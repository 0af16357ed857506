//! The real API, daemon and store, over a real socket, on a fake machine.

mod calls;
mod limits;
mod loops;
mod outside;
mod roles;
mod rules;
mod scheduler;
mod usage;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Code;
use tonic::transport::{Channel, Endpoint};

use super::{Access, ApiLimits, Service, serve};
use crate::daemon::event_loop::{self, Daemon, Handle};
use crate::daemon::rules::Rules;
use crate::daemon::store::Store;
use crate::model::fixtures::{MI, change, definition};
use crate::model::{File, PodDefinition};
use crate::node::Node;
use crate::sim::{FakeHost, Kernel, policy};
use crate::transport::Socket;
use crate::v1::resizelet_service_client::ResizeletServiceClient;
use crate::v1::{self, Outcome, WatchType};

const LIMITS: ApiLimits = ApiLimits { connections: 3, watchers: 3 };

struct Server {
    client: ResizeletServiceClient<Channel>,
    channel: Channel,
    kernel: Kernel,
    daemon: Handle,
    host: Arc<FakeHost>,
    service: Service,
    over_tcp: mpsc::Sender<std::io::Result<tokio_rustls::server::TlsStream<tokio::net::TcpStream>>>,
    access: watch::Sender<Access>,
    dir: tempfile::TempDir,
}

impl Server {
    /// A node of 4 CPUs, where `a` and `b` have one each.
    async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let kernel = Kernel::default();
        let (handle, inbox) = event_loop::channel();
        let host = Arc::new(FakeHost::new(kernel.clone(), handle.clone()));
        let node = Node::restore(policy("cpu=4"), "boot".into(), Default::default(), event_loop::now());
        let (store, _) = Store::open(&dir.path().join("db")).unwrap();
        let daemon = Daemon::new(node, store, host.clone(), inbox, tokio::runtime::Handle::current());
        drop(daemon.start().unwrap());

        let socket = Socket::bind(&dir.path().join("socket"), "").unwrap();
        let ((over_tcp, remote), (access, roles)) = (mpsc::channel(1), watch::channel(Access::default()));
        let rules = Arc::new(Rules::new(handle.clone(), host.clone()));
        tokio::spawn(Arc::clone(&rules).run());
        let service = Service {
            daemon: handle.clone(),
            host: host.clone(),
            node_name: "node".into(),
            history: None,
            rules,
            static_problems: watch::channel(Vec::new()).1,
            reloads: mpsc::channel(1).0,
        };
        let served = service.clone();
        tokio::spawn(async move {
            serve(&socket, ReceiverStream::new(remote), served, (LIMITS, roles), std::future::pending()).await
        });
        let channel = connect(&dir).await;
        let server = Self {
            client: ResizeletServiceClient::new(channel.clone()),
            channel,
            kernel,
            daemon: handle,
            host,
            service,
            over_tcp,
            access,
            dir,
        };
        for name in ["a", "b"] {
            server.create(definition(name, &["1 1Gi"]).flexible(), "").await.unwrap();
        }
        server
    }

    fn database(&self) -> PathBuf {
        self.dir.path().join("db")
    }

    async fn create(&self, pod: PodDefinition, request_id: &str) -> tonic::Result<v1::CreatePodResponse> {
        let request =
            v1::CreatePodRequest { pod: Some(pod.into_wire()), request_id: request_id.into(), wait: None };
        Ok(self.client.clone().create_pod(request).await?.into_inner())
    }

    async fn send(&self, request: v1::ResizePodRequest) -> tonic::Result<v1::ResizePodResponse> {
        Ok(self.client.clone().resize_pod(request).await?.into_inner())
    }

    async fn resize(&self, name: &str, size: &str) -> v1::Verdict {
        self.send(resize(name, size)).await.unwrap().verdict.unwrap()
    }

    async fn delete(&self, name: &str) {
        self.client
            .clone()
            .delete_pod(v1::DeletePodRequest { name: name.into(), ..Default::default() })
            .await
            .unwrap();
    }

    async fn watch(&self, name: &str) -> tonic::Streaming<v1::WatchPodsResponse> {
        self.client
            .clone()
            .watch_pods(v1::WatchPodsRequest { name: name.into(), ..Default::default() })
            .await
            .unwrap()
            .into_inner()
    }

    /// Asks for more than is free on `a`, and returns the call once it is waiting.
    async fn wait_for_room(&self) -> tokio::task::JoinHandle<tonic::Result<Outcome>> {
        let (mut client, mut watch) = (self.client.clone(), self.watch("a").await);
        let wait = Some(prost_types::Duration { seconds: i64::MAX, nanos: 0 });
        let call = tokio::spawn(async move {
            Ok(client
                .resize_pod(v1::ResizePodRequest { wait, ..resize("a", "4 =") })
                .await?
                .into_inner()
                .verdict
                .unwrap()
                .outcome())
        });
        while watch.next().await.unwrap().unwrap().r#type() != WatchType::Modified {}
        call
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.daemon.stop();
    }
}

async fn connect(dir: &tempfile::TempDir) -> Channel {
    Endpoint::try_from(format!("unix://{}/socket", dir.path().display())).unwrap().connect().await.unwrap()
}

fn resize(name: &str, size: &str) -> v1::ResizePodRequest {
    change("", size).into_wire("", name)
}
