//! Sends requests to an engine's socket.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::{Method, StatusCode};
use serde::de::DeserializeOwned;

use crate::host::workload::adopted::unix_http::{self, Response};

/// Where an engine listens.
pub trait Endpoint: Send + Sync {
    /// Returns the socket for the next request, or says why there is none. It may block.
    fn socket(&self) -> Result<PathBuf, String>;
}

pub struct Api {
    pub program: &'static str,
    pub endpoint: Box<dyn Endpoint>,
}

impl Api {
    /// Returns `None` for "not found".
    pub fn request(
        &self,
        method: Method,
        path: &str,
        json: String,
        timeout: Duration,
    ) -> Result<Option<Response>, String> {
        let socket = self.endpoint.socket()?;
        let response = unix_http::send(&socket, method, path, json, timeout)
            .map_err(|error| self.explain(&socket, error))?;
        match response.status {
            // The answer is "not modified" if the container has stopped or started already.
            status if status.is_success() || status == StatusCode::NOT_MODIFIED => Ok(Some(response)),
            StatusCode::NOT_FOUND => Ok(None),
            status => {
                let error: serde_json::Value = serde_json::from_slice(&response.body).unwrap_or_default();
                let message = error["message"].as_str().unwrap_or("it gives no reason");
                Err(format!("{} refuses ({}): {message}", self.program, status.as_u16()))
            }
        }
    }

    pub fn parse<T: DeserializeOwned>(&self, response: &Response) -> Result<T, String> {
        serde_json::from_slice(&response.body)
            .map_err(|why| format!("cannot make sense of {}'s answer: {why}", self.program))
    }

    pub fn explain(&self, socket: &Path, error: unix_http::Error) -> String {
        let (program, socket) = (self.program, socket.display());
        match error {
            unix_http::Error::Unreachable(cause) => format!("cannot reach {program} on {socket}: {cause}"),
            unix_http::Error::TimedOut(after) => {
                format!("{program} gave no answer within {} s", after.as_secs())
            }
            unix_http::Error::Http(cause) => {
                format!("what listens on {socket} does not answer as {program} does: {cause}")
            }
        }
    }
}
