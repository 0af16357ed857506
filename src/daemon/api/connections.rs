//! Accepts connections from the Unix socket and from TCP, and authorizes each request on them.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_rustls::server::TlsStream;
use tonic::codegen::http;
use tonic::transport::server::Connected;
use tonic::{Request, Status};

use super::auth::Identity;
use super::limits::{Limiter, Permit};
use crate::host::descriptors::DescriptorBudget;
use crate::model::{Access, AccessRole, ApiLimits, Credentials};
use crate::transport::{names_in, peer_groups};

/// This many connections beyond the limit are kept open, so that they can be told why they are refused.
const OVERFLOW: usize = 256;

/// Admins, the other roles and callers with no role each have their own pool, so that they cannot crowd each
/// other out.
struct Pool {
    connections: Limiter,
    /// Counts every open connection, including those over the limit.
    open_sockets: Arc<Semaphore>,
    watchers: Limiter,
}

impl Pool {
    /// The configured limits are lowered to fit `max_sockets` and `max_streams`.
    fn new(limits: ApiLimits, max_sockets: usize, max_streams: usize) -> Arc<Self> {
        let overflow = OVERFLOW.min(max_sockets / 4);
        let connections =
            Limiter::new(limits.connections, max_sockets - overflow, "connections", "maxConnections");
        Arc::new(Self {
            open_sockets: Arc::new(Semaphore::new(connections.count() + overflow)),
            connections,
            watchers: Limiter::new(limits.watchers, max_streams, "watchers", "maxWatchers"),
        })
    }
}

#[derive(Clone)]
pub struct Acceptor {
    access: watch::Receiver<Access>,
    admins: Arc<Pool>,
    others: Arc<Pool>,
    unauthorized: Arc<Pool>,
}

impl Acceptor {
    pub fn new(limits: ApiLimits, access: watch::Receiver<Access>) -> Self {
        let DescriptorBudget { sockets, unauthorized_sockets, streams, .. } =
            DescriptorBudget::of_this_process();
        Self {
            access,
            admins: Pool::new(limits, sockets, streams),
            others: Pool::new(limits, sockets, streams),
            unauthorized: Pool::new(
                ApiLimits { connections: 16, watchers: 16 },
                unauthorized_sockets,
                streams,
            ),
        }
    }

    /// Returns `None` if the connection must be closed.
    pub fn accept_local(&self, stream: UnixStream) -> Option<Connection> {
        let (peer, groups) = stream.peer_cred().and_then(|peer| Ok((peer, peer_groups(&stream)?))).ok()?;
        let credentials = Credentials { uid: peer.uid(), gid: peer.gid() };
        self.accept(
            Identity::Local { credentials, groups, pid: peer.pid().filter(|&pid| pid > 0) },
            Box::new(stream),
        )
    }

    pub fn accept_remote(&self, stream: TlsStream<TcpStream>) -> Option<Connection> {
        let (tcp, tls) = stream.get_ref();
        let identity = Identity::Remote {
            names: names_in(tls.peer_certificates()?.first()?),
            address: tcp.peer_addr().ok()?,
        };
        self.accept(identity, Box::new(stream))
    }

    fn accept(&self, identity: Identity, stream: Box<dyn Duplex>) -> Option<Connection> {
        let pool = Arc::clone(match self.access.borrow().role_of(&identity) {
            Some(AccessRole::Admin) => &self.admins,
            Some(_) => &self.others,
            None => &self.unauthorized,
        });
        let _socket_permit = Arc::clone(&pool.open_sockets).try_acquire_owned().ok()?;
        let permit = pool.connections.take().map_or_else(|_| OnceLock::new(), OnceLock::from);
        Some(Connection { stream, peer: Arc::new(Peer { identity, pool, permit }), _socket_permit })
    }

    /// Adds the [`Caller`](super::auth::Caller), with the roles that are configured now. A connection that
    /// arrived over the limit gets a permit with its first call after one is free.
    pub fn check(&self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let peer = Peer::of(&request)?;
        let path = request.extensions().get::<http::Uri>().map_or("", http::Uri::path);
        let caller = self.access.borrow().authorize(&peer.identity, path)?;
        if peer.permit.get().is_none() {
            // Another call on this connection may have set it first, and then this permit is returned.
            let _ = peer.permit.set(peer.pool.connections.take()?);
        }
        request.extensions_mut().insert(caller);
        Ok(request)
    }
}

/// tonic does not pass a request's URI to an interceptor, so it is copied to where the interceptor can
/// read it.
pub fn copy_uri_to_extensions<B>(mut request: http::Request<B>) -> http::Request<B> {
    let uri = request.uri().clone();
    request.extensions_mut().insert(uri);
    request
}

pub struct Peer {
    identity: Identity,
    pool: Arc<Pool>,
    permit: OnceLock<Permit>,
}

impl Peer {
    pub fn of<T>(request: &Request<T>) -> Result<Arc<Self>, Status> {
        request
            .extensions()
            .get()
            .cloned()
            .ok_or_else(|| Status::permission_denied("the caller's identity is not known"))
    }

    pub fn acquire_watcher_permit(&self) -> Result<Permit, Status> {
        self.pool.watchers.take()
    }
}

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub struct Connection {
    stream: Box<dyn Duplex>,
    peer: Arc<Peer>,
    _socket_permit: OwnedSemaphorePermit,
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
