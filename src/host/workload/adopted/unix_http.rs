//! An HTTP client for an owner's API on a Unix socket.

use std::error::Error as StdError;
use std::io;
use std::path::Path;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::{HeaderMap, Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use crate::host::timeout;

const MAX_RESPONSE_BYTES: usize = 16 << 20;

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Debug)]
pub enum Error {
    /// The connection could not be made, or ended before the answer began.
    Unreachable(Box<dyn StdError + Send + Sync>),
    TimedOut(Duration),
    /// The answer is not HTTP, or is cut off or too long.
    Http(Box<dyn StdError + Send + Sync>),
}

impl From<hyper::Error> for Error {
    fn from(error: hyper::Error) -> Self {
        if error.is_parse() { Self::Http(error.into()) } else { Self::Unreachable(error.into()) }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error.into())
    }
}

/// Sends one request on a new connection, and blocks. `json` may be empty, and `timeout` covers the whole exchange.
pub fn send(
    socket: &Path,
    method: Method,
    path: &str,
    json: String,
    timeout: Duration,
) -> Result<Response, Error> {
    let exchange = async {
        let (head, body) = begin(socket, method, path, json).await?.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(Error::Http)?;
        Ok(Response { status: head.status, headers: head.headers, body: body.to_bytes() })
    };
    timeout::block_on(timeout, exchange)?.ok_or(Error::TimedOut(timeout))?
}

/// Reads an answer that has no end. It calls `on_data` once the answer has begun, and for each part of it.
pub async fn follow(socket: &Path, path: &str, on_data: impl Fn()) -> Result<(), Error> {
    let response = begin(socket, Method::GET, path, String::new()).await?;
    if !response.status().is_success() {
        return Err(Error::Http(response.status().to_string().into()));
    }
    let mut body = response.into_body();
    on_data();
    while body.frame().await.transpose()?.is_some() {
        on_data();
    }
    Ok(())
}

/// Calls `on_line` with each line of an answer as it arrives, and returns the answer's status at its end.
pub async fn read_lines(
    socket: &Path,
    method: Method,
    path: &str,
    on_line: impl Fn(&[u8]),
) -> Result<StatusCode, Error> {
    let (head, mut body) = begin(socket, method, path, String::new()).await?.into_parts();
    let mut unread = Vec::new();
    while let Some(frame) = body.frame().await.transpose()? {
        unread.extend(frame.into_data().unwrap_or_default());
        while let Some(end) = unread.iter().position(|&byte| byte == b'\n') {
            on_line(unread.drain(..=end).as_slice());
        }
    }
    on_line(&unread);
    Ok(head.status)
}

async fn begin(
    socket: &Path,
    method: Method,
    path: &str,
    json: String,
) -> Result<hyper::Response<Incoming>, Error> {
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header(HOST, "localhost")
        .header(CONTENT_TYPE, "application/json")
        .body(json)
        .map_err(|error| Error::Http(error.into()))?;
    let stream = UnixStream::connect(socket).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}
