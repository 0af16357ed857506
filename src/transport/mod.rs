//! Unix sockets, addresses, mutual TLS and plain HTTP, for all servers and clients.

mod address;
pub mod http;
mod metrics;
mod socket;
mod status;
mod tls;
mod tls_listener;

use std::error::Error;
use std::time::Duration;

pub use address::{DialAddress, Dialer, ListenAddress, parse_host_and_port};
pub use metrics::serve_metrics;
pub use socket::{Socket, peer_groups};
pub use status::status_code_name;
pub use tls::{TlsFiles, TlsFlags, names_in};
pub use tls_listener::TlsListener;

/// A peer is pinged after this much idle time, and has the same time to answer.
pub const PING_INTERVAL: Duration = Duration::from_secs(5);

/// Returns the message of the innermost error. The outer ones say only that the transport failed.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
