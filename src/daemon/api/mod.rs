//! The gRPC services. They convert, authorize and forward, and hold no state.

mod audit;
mod auth;
mod connections;
mod containers;
mod effective;
mod errors;
mod host_service;
mod limits;
mod lists;
mod logs;
mod metadata;
mod parking;
mod pods;
mod present;
mod reflection;
mod rules;
mod service;
mod usage;
mod watch;
mod workloads;

#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::sync::watch::Receiver;
use tokio::sync::{mpsc, oneshot};
use tokio_rustls::server::TlsStream;
use tokio_stream::{Stream, StreamExt};
use tonic::service::{InterceptorLayer, Routes};
use tonic::transport::Server;
use tower::layer::layer_fn;
use tower::util::MapRequestLayer;
use tower::{ServiceExt, service_fn};

use super::event_loop::Handle;
use super::history::History;
use super::rules::Rules;
use crate::host::Host;
use crate::model::{Access, ApiLimits, Invalid};
use crate::transport::Socket;
use crate::v1::host_service_server::HostServiceServer;
use crate::v1::resizelet_service_server::ResizeletServiceServer;
use connections::Acceptor;
use lists::ListThread;

pub use auth::Caller;

/// What the calls are passed on to.
#[derive(Clone)]
pub struct Service {
    pub daemon: Handle,
    pub host: Arc<dyn Host>,
    pub node_name: String,
    /// It is `None` if no history is recorded.
    pub history: Option<Arc<History>>,
    pub rules: Arc<Rules>,
    /// Why something in `staticPodPath` was not applied the last time.
    pub static_problems: Receiver<Vec<String>>,
    /// Asks for a reload of the config. The result comes back through the enclosed sender.
    pub reloads: mpsc::Sender<oneshot::Sender<Result<(), Invalid>>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot serve on the socket: {0}")]
    Io(#[from] std::io::Error),
    #[error("cannot serve gRPC: {0}")]
    Transport(#[from] tonic::transport::Error),
}

/// Serves until `shutdown` completes and the calls under way have ended.
pub async fn serve(
    socket: &Socket,
    tcp: impl Stream<Item = io::Result<TlsStream<TcpStream>>>,
    service: Service,
    (limits, access): (ApiLimits, Receiver<Access>),
    shutdown: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<ResizeletServiceServer<Service>>().await;
    reporter.set_serving::<HostServiceServer<Service>>().await;
    let acceptor = Acceptor::new(limits, access);
    let local = socket.incoming()?.filter_map(|stream| acceptor.accept_local(stream).map(Ok));
    let remote = tcp.filter_map(|accepted| accepted.map(|stream| acceptor.accept_remote(stream)).transpose());
    let connections = local.merge(remote);
    let checker = acceptor.clone();
    let list_thread = Arc::new(ListThread::start()?);
    let dispatch = move |routes: Routes| {
        let list_thread = Arc::clone(&list_thread);
        service_fn(move |request| {
            let (list_thread, routes) = (Arc::clone(&list_thread), routes.clone());
            async move {
                if reflection::is_asked_by(&request) {
                    reflection::call(request).await
                } else if lists::is_asked_by(&request) {
                    list_thread.call(routes, request).await
                } else {
                    routes.oneshot(request).await
                }
            }
        })
    };
    Server::builder()
        .max_concurrent_streams(limits::MAX_CALLS_PER_CONNECTION)
        .layer(MapRequestLayer::new(connections::copy_uri_to_extensions))
        .layer(InterceptorLayer::new(move |request| checker.check(request)))
        .layer(layer_fn(dispatch))
        .add_service(
            HostServiceServer::new(service.clone()).max_decoding_message_size(limits::MAX_REQUEST_BYTES),
        )
        .add_service(
            ResizeletServiceServer::new(service).max_decoding_message_size(limits::MAX_REQUEST_BYTES),
        )
        .add_service(health)
        .serve_with_incoming_shutdown(connections, shutdown)
        .await?;
    Ok(())
}
