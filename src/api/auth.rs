//! Who may call. The socket's mode keeps others out too, but a mode can be changed.

use std::sync::Arc;

use nix::unistd::geteuid;
use tonic::{Request, Status};

use super::limits::Peer;
use crate::model::Credentials;

pub fn caller<T>(request: &Request<T>) -> Result<Credentials, Status> {
    let peer = request.extensions().get::<Arc<Peer>>().and_then(|peer| peer.credentials);
    let peer = peer.ok_or_else(|| Status::permission_denied("the caller's identity is not known"))?;
    Ok(Credentials { uid: peer.uid(), gid: peer.gid() })
}

/// `None` if the caller is in a pid namespace that we cannot see into.
pub fn caller_pid<T>(request: &Request<T>) -> Option<i32> {
    request.extensions().get::<Arc<Peer>>()?.credentials?.pid().filter(|&pid| pid > 0)
}

pub fn authorize(request: Request<()>) -> Result<Request<()>, Status> {
    match caller(&request)?.uid {
        uid if uid == 0 || uid == geteuid().as_raw() => Ok(request),
        uid => Err(Status::permission_denied(format!(
            "user {uid} may not use this resizelet; only its own user and root may"
        ))),
    }
}
