//! Podman as the owner of containers: root's for the system's daemon, and a user's for that user's daemon.
//!
//! Podman has no daemon. If its socket is switched off, resizelet starts Podman's service on a socket of its own,
//! and the service ends by itself when it is idle.

use std::fmt::Display;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::adopted::{AdoptedKind, Manager, OWNER_TIMEOUT, OwnerContext, UNDER_SYSTEMD};
use super::engine::{Api, Endpoint, EngineClient, EngineKind};
use crate::host::{paths, runtime};
use crate::model::{Capabilities, OwnerKind};

pub static KIND: AdoptedKind = AdoptedKind {
    owner: OwnerKind {
        prefix: "podman",
        noun: "Podman container",
        capabilities: Capabilities {
            protection_within_limit: true,
            repeats_limits_below: true,
            ..UNDER_SYSTEMD
        },
        unsupported_limit: |resource, limit, capacity| ENGINE.unsupported_limit(resource, limit, capacity),
    },
    stored_name: "Podman",
    name_placeholder: "NAME",
    flag_value_name: "NAME",
    flag_help: "A running Podman container, or a pattern",
    parse_name: |name| ENGINE.parse_name(name),
    check_annotations: |annotations| ENGINE.check_annotations(annotations),
    client_warning: || None,
    release_note: |_| None,
    new_manager,
};

/// A Quadlet unit holds its container in `libpod-payload-ID`.
static ENGINE: EngineKind =
    EngineKind { program: "Podman", owner: &KIND.owner, cgroup_prefixes: &["libpod-", "libpod-payload-"] };

pub const LIBPOD: &str = "/v4.0.0/libpod";

/// It is held while the service is started, so that there is only one.
static STARTING: Mutex<()> = Mutex::new(());

const IDLE_SECONDS: u32 = 10;
const START_POLL_INTERVAL: Duration = Duration::from_millis(50);

fn new_manager(context: &OwnerContext) -> Arc<dyn Manager> {
    let endpoint = PodmanSocket::new(context.podman_socket.clone(), &context.state_dir);
    Arc::new(EngineClient::new(&ENGINE, endpoint, Arc::clone(&context.mount), &context.state_dir))
}

/// A client for the calls that only Podman has, whose paths begin with [`LIBPOD`].
pub fn api(configured: Option<PathBuf>, state_dir: &Path) -> Api {
    Api { program: ENGINE.program, endpoint: Box::new(PodmanSocket::new(configured, state_dir)) }
}

/// Makes any text one part of a path or a query.
pub fn encoded(text: &str) -> impl Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

struct PodmanSocket {
    configured: Option<PathBuf>,
    /// It lies in the state folder, which nobody else may enter.
    own: PathBuf,
}

impl PodmanSocket {
    fn new(configured: Option<PathBuf>, state_dir: &Path) -> Self {
        Self { configured, own: state_dir.join(runtime::PODMAN_SOCKET) }
    }
}

impl Endpoint for PodmanSocket {
    fn socket(&self) -> Result<PathBuf, String> {
        if let Some(socket) =
            self.configured.clone().or_else(|| Some(paths::podman_socket()).filter(|usual| listens(usual)))
        {
            return Ok(socket);
        }
        let _starting = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        if !listens(&self.own) {
            start_service(&self.own)?;
        }
        Ok(self.own.clone())
    }
}

/// The connection also makes the service's idle time begin again, so it is still there for the request.
fn listens(socket: &Path) -> bool {
    UnixStream::connect(socket).is_ok()
}

fn start_service(socket: &Path) -> Result<(), String> {
    let program = paths::find_program("podman").ok_or("cannot reach Podman: it is not installed")?;
    let address = format!("unix://{}", socket.display());
    let command =
        [&*program.to_string_lossy(), "system", "service", &format!("--time={IDLE_SECONDS}"), &address];
    runtime::start_podman_service(&command).map_err(|why| format!("cannot start Podman's service: {why}"))?;
    let began = Instant::now();
    while !listens(socket) {
        if began.elapsed() >= 3 * OWNER_TIMEOUT {
            return Err(format!("Podman's service does not start; try it: {}", command.join(" ")));
        }
        std::thread::sleep(START_POLL_INTERVAL);
    }
    Ok(())
}
