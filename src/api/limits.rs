//! How much clients may take of the daemon. Past a limit a call is refused at once, with the reason.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio::net::unix::UCred;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_stream::{Stream, StreamExt};
use tonic::codegen::BoxStream;
use tonic::transport::server::Connected;
use tonic::{Request, Status};

pub const LARGEST_REQUEST: usize = 4 << 20;
/// HTTP/2 has the client hold back further calls until one ends.
pub const CALLS_PER_CONNECTION: u32 = 8192;
/// This many connections beyond the limit are kept open, so that they can be told why they are refused.
const OVERFLOW: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub connections: usize,
    /// Streams of pods and of logs.
    pub watchers: usize,
}

#[derive(Clone)]
pub struct Seats {
    free: Arc<Semaphore>,
    count: usize,
    what: &'static str,
    config_key: &'static str,
}

/// It is free again when dropped.
pub struct Seat {
    _permit: OwnedSemaphorePermit,
}

impl Seats {
    pub fn new(count: usize, what: &'static str, config_key: &'static str) -> Self {
        Self { free: Arc::new(Semaphore::new(count)), count, what, config_key }
    }

    pub fn take(&self) -> Result<Seat, Status> {
        let Self { count, what, config_key, .. } = self;
        Arc::clone(&self.free).try_acquire_owned().map(|_permit| Seat { _permit }).map_err(|_| {
            Status::resource_exhausted(format!(
                "resizelet has as many {what} as {config_key} allows ({count}); close one, or raise that in the config"
            ))
        })
    }
}

impl Seat {
    pub fn keep_during<T>(
        self,
        stream: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> BoxStream<T> {
        Box::pin(stream.map(move |item| {
            let _held = &self;
            item
        }))
    }
}

pub struct Door {
    seats: Seats,
    standing_room: Arc<Semaphore>,
}

impl Door {
    pub fn new(connections: usize) -> Self {
        let seats = Seats::new(connections, "connections", "maxConnections");
        Self { seats, standing_room: Arc::new(Semaphore::new(connections + OVERFLOW)) }
    }

    /// `None` closes the connection.
    pub fn let_in(&self, accepted: io::Result<UnixStream>) -> Option<io::Result<Connection>> {
        let _place = Arc::clone(&self.standing_room).try_acquire_owned().ok()?;
        Some(accepted.map(|stream| {
            let seat = self.seats.take().map_or_else(|_| OnceLock::new(), OnceLock::from);
            let peer = Peer { credentials: stream.peer_cred().ok(), seats: self.seats.clone(), seat };
            Connection { stream, peer: Arc::new(peer), _place }
        }))
    }
}

/// The other end of a connection. Each request carries it.
pub struct Peer {
    pub credentials: Option<UCred>,
    seats: Seats,
    seat: OnceLock<Seat>,
}

/// A connection that came when there were too many gets a seat with its first call after one is free.
pub fn require_seat(request: Request<()>) -> Result<Request<()>, Status> {
    if let Some(peer) = request.extensions().get::<Arc<Peer>>().filter(|peer| peer.seat.get().is_none()) {
        drop(peer.seat.set(peer.seats.take()?));
    }
    Ok(request)
}

pub struct Connection {
    stream: UnixStream,
    peer: Arc<Peer>,
    _place: OwnedSemaphorePermit,
}

impl Connected for Connection {
    type ConnectInfo = Arc<Peer>;

    fn connect_info(&self) -> Arc<Peer> {
        Arc::clone(&self.peer)
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
