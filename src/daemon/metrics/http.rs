//! Serves `GET /metrics` over plain HTTP.

use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::text::{encode, encode_registry};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{Metrics, gauges, pods};
use crate::daemon::event_loop::Handle;
use crate::host::Host;
use crate::node::Node;

const MAX_CONNECTIONS: usize = 32;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const OPENMETRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

impl Metrics {
    /// Returns all metrics in the OpenMetrics text format.
    pub fn render(&self, node: &Node) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        encode_registry(&mut text, &self.registry)?;
        encode(&mut text, &gauges::of(node))?;
        Ok(text)
    }
}

/// Anyone may connect, so the number and the lifetime of connections are limited. Otherwise clients could use
/// up the daemon's file descriptors. With `for_pods`, each container's metrics are read from that host.
pub async fn serve(
    listener: TcpListener,
    metrics: Arc<Metrics>,
    daemon: Handle,
    for_pods: Option<Arc<dyn Host>>,
) {
    let mut connections = JoinSet::new();
    loop {
        while connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let metrics = Arc::clone(&metrics);
        let (daemon, for_pods) = (daemon.clone(), for_pods.clone());
        let service = service_fn(move |request| {
            handle_request(request, Arc::clone(&metrics), daemon.clone(), for_pods.clone())
        });
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        connections.spawn(tokio::time::timeout(CONNECTION_TIMEOUT, connection));
    }
}

async fn handle_request(
    request: Request<Incoming>,
    metrics: Arc<Metrics>,
    daemon: Handle,
    for_pods: Option<Arc<dyn Host>>,
) -> Result<Response<String>, hyper::http::Error> {
    let response = Response::builder();
    if request.uri().path() != "/metrics" {
        return response.status(StatusCode::NOT_FOUND).body("See /metrics\n".to_owned());
    }
    match scrape(metrics, &daemon, for_pods).await {
        Some(text) => response.header(header::CONTENT_TYPE, OPENMETRICS_CONTENT_TYPE).body(text),
        None => response.status(StatusCode::SERVICE_UNAVAILABLE).body(String::new()),
    }
}

async fn scrape(metrics: Arc<Metrics>, daemon: &Handle, for_pods: Option<Arc<dyn Host>>) -> Option<String> {
    let mut text = String::new();
    if let Some(host) = for_pods {
        let all = daemon.read(|node| node.pods().cloned().collect::<Vec<_>>()).await.ok()?;
        let registry = tokio::task::spawn_blocking(move || pods::of(&all, &*host)).await.ok()?;
        encode_registry(&mut text, &registry).ok()?;
    }
    Some(text + &daemon.read(move |node| metrics.render(node)).await.ok()?.ok()?)
}
