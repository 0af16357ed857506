//! Serves `GET /metrics` over plain HTTP.

use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

const MAX_CONNECTIONS: usize = 32;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const OPENMETRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Anyone may connect, so the number and the lifetime of connections are limited. Otherwise clients could use
/// up the program's file descriptors. `scrape` returns the metrics in the OpenMetrics text format.
pub async fn serve_metrics<Scrape>(
    listener: TcpListener,
    scrape: impl Fn() -> Scrape + Clone + Send + 'static,
) where
    Scrape: Future<Output = Option<String>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        while connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let scrape = scrape.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            respond((request.uri().path() == "/metrics").then(&scrape))
        });
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        connections.spawn(tokio::time::timeout(CONNECTION_TIMEOUT, connection));
    }
}

async fn respond(
    scrape: Option<impl Future<Output = Option<String>>>,
) -> Result<Response<String>, hyper::http::Error> {
    let response = Response::builder();
    let Some(scrape) = scrape else {
        return response.status(StatusCode::NOT_FOUND).body("See /metrics\n".to_owned());
    };
    match scrape.await {
        Some(text) => response.header(header::CONTENT_TYPE, OPENMETRICS_CONTENT_TYPE).body(text),
        None => response.status(StatusCode::SERVICE_UNAVAILABLE).body(String::new()),
    }
}
