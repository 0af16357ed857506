//! The gRPC services. They convert, authorize and forward, and hold no state.

mod auth;
mod containers;
mod errors;
mod limits;
mod logs;
mod pods;
mod present;
mod service;
mod watch;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::service::InterceptorLayer;
use tonic::transport::Server;
use tonic_reflection::server::Builder as Reflection;

use crate::daemon::{Handle, Host};
use crate::transport::Socket;
use crate::v1::resizelet_service_server::ResizeletServiceServer;
use limits::Seats;
use service::Service;

pub use limits::Limits;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot serve on the socket: {0}")]
    Io(#[from] std::io::Error),
    #[error("cannot serve gRPC: {0}")]
    Transport(#[from] tonic::transport::Error),
    #[error("cannot serve gRPC reflection: {0}")]
    Reflection(#[from] tonic_reflection::server::Error),
}

/// Serves until `shutdown` completes and the calls under way have ended.
pub async fn serve(
    socket: &Socket,
    daemon: Handle,
    host: Arc<dyn Host>,
    node_name: String,
    limits: Limits,
    shutdown: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<ResizeletServiceServer<Service>>().await;
    let reflection = || {
        Reflection::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let service =
        Service { daemon, host, node_name, watchers: Seats::new(limits.watchers, "watchers", "maxWatchers") };
    let door = limits::Door::new(limits.connections);
    let connections =
        UnixListenerStream::new(socket.listener()?).filter_map(move |accepted| door.let_in(accepted));
    Server::builder()
        .max_concurrent_streams(limits::CALLS_PER_CONNECTION)
        .layer(InterceptorLayer::new(|request| auth::authorize(request).and_then(limits::require_seat)))
        .add_service(ResizeletServiceServer::new(service).max_decoding_message_size(limits::LARGEST_REQUEST))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming_shutdown(connections, shutdown)
        .await?;
    Ok(())
}
