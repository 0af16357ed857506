//! Answers a scrape.

use std::sync::Arc;

use prometheus_client::encoding::text::{encode, encode_registry};
use tokio::net::TcpListener;

use super::{Metrics, gauges, pods};
use crate::daemon::event_loop::Handle;
use crate::host::Host;
use crate::node::Node;
use crate::transport::serve_metrics;

impl Metrics {
    /// Returns all metrics in the OpenMetrics text format.
    pub fn render(&self, node: &Node) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        encode_registry(&mut text, &self.registry)?;
        encode(&mut text, &gauges::of(node))?;
        Ok(text)
    }
}

/// With `for_pods`, each container's metrics are read from that host.
pub async fn serve(
    listener: TcpListener,
    metrics: Arc<Metrics>,
    daemon: Handle,
    for_pods: Option<Arc<dyn Host>>,
) {
    serve_metrics(listener, move || scrape(Arc::clone(&metrics), daemon.clone(), for_pods.clone())).await;
}

async fn scrape(metrics: Arc<Metrics>, daemon: Handle, for_pods: Option<Arc<dyn Host>>) -> Option<String> {
    let mut text = String::new();
    if let Some(host) = for_pods {
        let all = daemon.read(|node| node.pods().cloned().collect::<Vec<_>>()).await.ok()?;
        let registry = tokio::task::spawn_blocking(move || pods::of(&all, &*host)).await.ok()?;
        encode_registry(&mut text, &registry).ok()?;
    }
    Some(text + &daemon.read(move |node| metrics.render(node)).await.ok()?.ok()?)
}
