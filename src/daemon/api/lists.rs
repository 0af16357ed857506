//! Builds and encodes long replies on a thread of their own, so that they do not delay the other calls.

use std::convert::Infallible;
use std::io;

use http_body_util::BodyExt;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Body as _;
use tonic::codegen::http::{Request, Response};
use tonic::service::Routes;
use tower::ServiceExt;

use super::auth::call_of;

/// The replies of these calls grow with the node. None of them is a stream.
const LONG_CALLS: [&str; 6] =
    ["ListPods", "ListWaitingPods", "ListEvents", "ExportPods", "ListWorkloads", "GetHistory"];

pub fn is_asked_by(request: &Request<Body>) -> bool {
    call_of(request.uri().path()).is_some_and(|call| LONG_CALLS.contains(&call))
}

/// The thread ends when this is dropped.
pub struct ListThread {
    runtime: Handle,
    _running: oneshot::Sender<()>,
}

impl ListThread {
    pub fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_time().build()?;
        let (running, ended) = oneshot::channel();
        let thread = Self { runtime: runtime.handle().clone(), _running: running };
        std::thread::Builder::new().name("lists".into()).spawn(move || runtime.block_on(ended))?;
        Ok(thread)
    }

    pub async fn call(&self, routes: Routes, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        // If the caller hangs up, dropping the set ends the task.
        let mut task = JoinSet::new();
        task.spawn_on(encoded_reply(routes, request), &self.runtime);
        let reply = task.join_next().await.and_then(Result::ok);
        Ok(reply.unwrap_or_else(|| Status::unavailable("resizelet is stopping").into_http()))
    }
}

/// tonic encodes a message only when its body is read.
async fn encoded_reply(routes: Routes, request: Request<Body>) -> Response<Body> {
    let Ok(reply) = routes.oneshot(request).await;
    // An error has only headers. A collected body would not end the stream with them, as gRPC demands.
    if reply.body().is_end_stream() {
        return reply;
    }
    let (head, body) = reply.into_parts();
    match body.collect().await {
        Ok(whole) => Response::from_parts(head, Body::new(whole)),
        Err(status) => status.into_http(),
    }
}
