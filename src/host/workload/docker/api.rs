//! Finds Docker's socket, and sends requests to it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::{Method, StatusCode};

use crate::host::workload::adopted::unix_http::{self, Response};
use crate::host::workload::systemd::SocketActivation;

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";

pub struct Api {
    /// The error says why there is no socket to use.
    pub socket: Result<PathBuf, String>,
    /// `None` on a machine without systemd.
    pub activation: Option<SocketActivation>,
}

/// The config file wins over `docker_host`, the value of `DOCKER_HOST`.
pub fn choose_socket(configured: Option<&Path>, docker_host: Option<&OsStr>) -> Result<PathBuf, String> {
    match (configured, docker_host.filter(|host| !host.is_empty())) {
        (Some(socket), _) => Ok(socket.to_owned()),
        (None, None) => Ok(DEFAULT_SOCKET.into()),
        (None, Some(host)) => match host.as_bytes().strip_prefix(b"unix://") {
            Some(b"") => Ok(DEFAULT_SOCKET.into()),
            Some(path) => Ok(OsStr::from_bytes(path).into()),
            None => Err(format!(
                "the daemon's DOCKER_HOST is {host:?}, and resizelet reaches Docker only on a Unix socket of \
                 this machine; name one with dockerSocket in the config file"
            )),
        },
    }
}

/// A client cannot choose the daemon's socket, and its user may expect that it does.
pub fn docker_host_warning(docker_host: Option<&OsStr>) -> Option<String> {
    (choose_socket(None, docker_host) != choose_socket(None, None)).then(|| {
        "DOCKER_HOST does not reach the daemon from here. It looks for the container on its own socket, which is \
         dockerSocket in its config file"
            .to_owned()
    })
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
        let socket = self.socket.as_ref()?;
        let shown = socket.display();
        // Podman's service is meant to start for a request and end when idle, and starts no container.
        let stopped =
            self.activation.as_ref().and_then(|activation| activation.service_to_be_started(socket));
        if let Some(service) = stopped.filter(|service| !service.starts_with("podman")) {
            return Err(format!(
                "cannot reach Docker on {shown}: {service} is stopped, and resizelet does not start it"
            ));
        }
        let response = unix_http::send(socket, method, path, json, timeout).map_err(|error| match error {
            unix_http::Error::Unreachable(cause) => format!("cannot reach Docker on {shown}: {cause}"),
            unix_http::Error::TimedOut => format!("Docker gave no answer within {} s", timeout.as_secs()),
            unix_http::Error::Http(cause) => {
                format!("what listens on {shown} does not answer as Docker does: {cause}")
            }
        })?;
        match response.status {
            // Docker answers "not modified" if the container has stopped or started already.
            status if status.is_success() || status == StatusCode::NOT_MODIFIED => Ok(Some(response)),
            StatusCode::NOT_FOUND => Ok(None),
            status => {
                let error: serde_json::Value = serde_json::from_slice(&response.body).unwrap_or_default();
                let message = error["message"].as_str().unwrap_or("it gives no reason");
                Err(format!("Docker refuses ({}): {message}", status.as_u16()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_config_wins_over_docker_host_which_must_name_a_unix_socket() {
        let chosen = |configured: Option<&str>, host: &str| {
            choose_socket(configured.map(Path::new), Some(host.as_ref()))
        };
        assert_eq!(chosen(Some("/a"), "tcp://example.invalid"), Ok("/a".into()));
        assert_eq!(chosen(None, "unix:///b"), Ok("/b".into()));
        assert_eq!(chosen(None, ""), Ok(DEFAULT_SOCKET.into()));
        assert!(chosen(None, "ssh://example.invalid").unwrap_err().contains("dockerSocket"));
        assert_eq!(docker_host_warning(Some("unix:///var/run/docker.sock".as_ref())), None);
    }
}
