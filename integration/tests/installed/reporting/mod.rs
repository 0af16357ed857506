//! What resizelet reports of adopted units and containers: their limits, OOM kills and readiness.

mod limits;
mod oom;
mod probes;

use super::*;

/// Starts a Podman container that has only busybox, and returns the name of its scope.
fn podman_scope(name: &str, flags: &str) -> (String, Cleanup) {
    let root = format!("/run/{name}-root");
    let id = shell(&format!(
        "mkdir -p {root}/bin; cp /bin/busybox {root}/bin; podman run --detach --name {name} --network host \
         --stop-signal KILL {flags} --rootfs {root} /bin/busybox sleep 99999"
    ));
    let cleanup = Cleanup(format!("resizectl release {name}; podman rm --force {name}; rm -r {root}"));
    (format!("libpod-{id}.scope"), cleanup)
}
