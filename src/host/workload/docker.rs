//! Docker as the owner of containers.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::adopted::{AdoptedKind, Manager, OwnerContext, UNDER_SYSTEMD};
use super::engine::{Endpoint, EngineClient, EngineKind};
use super::systemd::SocketActivation;
use crate::host::runtime;
use crate::model::{Capabilities, OwnerKind};

pub static KIND: AdoptedKind = AdoptedKind {
    owner: OwnerKind {
        prefix: "docker",
        noun: "Docker container",
        capabilities: Capabilities { protection_within_limit: true, ..UNDER_SYSTEMD },
        unsupported_limit: |resource, limit, capacity| ENGINE.unsupported_limit(resource, limit, capacity),
    },
    stored_name: "Docker",
    name_placeholder: "NAME",
    flag_value_name: "NAME",
    flag_help: "A running Docker container, or a pattern",
    parse_name: |name| ENGINE.parse_name(name),
    check_annotations: |annotations| ENGINE.check_annotations(annotations),
    client_warning: || docker_host_warning(env::var_os(DOCKER_HOST).as_deref()),
    release_note: |_| None,
    new_manager,
};

/// With the cgroupfs driver, a container's cgroup is named by its id alone.
pub(super) static ENGINE: EngineKind =
    EngineKind { program: "Docker", owner: &KIND.owner, cgroup_prefixes: &["docker-", ""] };

const DOCKER_HOST: &str = "DOCKER_HOST";
const DEFAULT_SOCKET: &str = "/var/run/docker.sock";

fn new_manager(context: &OwnerContext) -> Arc<dyn Manager> {
    let endpoint = DockerSocket {
        path: choose_socket(context.docker_socket.as_deref(), env::var_os(DOCKER_HOST).as_deref()),
        activation: runtime::systemd::is_running().then(SocketActivation::default),
    };
    Arc::new(EngineClient::new(&ENGINE, endpoint, Arc::clone(&context.mount), &context.state_dir))
}

struct DockerSocket {
    /// The error says why there is no socket to use.
    path: Result<PathBuf, String>,
    /// `None` on a machine without systemd.
    activation: Option<SocketActivation>,
}

impl Endpoint for DockerSocket {
    fn socket(&self) -> Result<PathBuf, String> {
        let socket = self.path.clone()?;
        // Podman's service is meant to start for a request and end when idle, and starts no container.
        let stopped =
            self.activation.as_ref().and_then(|activation| activation.service_to_be_started(&socket));
        match stopped.filter(|service| !service.starts_with("podman")) {
            Some(service) => Err(format!(
                "cannot reach Docker on {}: {service} is stopped, and resizelet does not start it",
                socket.display()
            )),
            None => Ok(socket),
        }
    }
}

/// The config file wins over `docker_host`, the value of `DOCKER_HOST`.
fn choose_socket(configured: Option<&Path>, docker_host: Option<&OsStr>) -> Result<PathBuf, String> {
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
fn docker_host_warning(docker_host: Option<&OsStr>) -> Option<String> {
    (choose_socket(None, docker_host) != choose_socket(None, None)).then(|| {
        "DOCKER_HOST does not reach the daemon from here. It looks for the container on its own socket, which is \
         dockerSocket in its config file"
            .to_owned()
    })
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
