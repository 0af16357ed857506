//! Follows an engine's stream of events.

use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::EngineClient;
use crate::host::workload::adopted::{OnChange, unix_http};

const FILTERS: &str = r#"{"type":["container"],"event":["start","die","rename"]}"#;

/// An event is only a reason to look again, so its text is not read.
pub async fn follow(client: Arc<EngineClient>, on_change: OnChange) -> Result<(), String> {
    let asked = Arc::clone(&client);
    let socket = tokio::task::spawn_blocking(move || asked.api.endpoint.socket());
    let socket = socket.await.map_err(|why| why.to_string())??;
    let path = format!("/events?filters={}", utf8_percent_encode(FILTERS, NON_ALPHANUMERIC));
    let on_data = || {
        client.names.clear();
        on_change();
    };
    unix_http::follow(&socket, &path, on_data).await.map_err(|error| client.api.explain(&socket, error))
}
