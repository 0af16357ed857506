//! Accepts TCP connections with mutual TLS. tonic's own acceptor cannot reload certificates, and does not
//! report which clients it rejected.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::server::TlsStream;
use tokio_stream::wrappers::ReceiverStream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// This limits the memory that unauthenticated clients can use. Further connections wait in the backlog.
const MAX_HANDSHAKES: usize = 256;
/// The backlog is large because all nodes reconnect at once after a restart.
const BACKLOG: u32 = 4096;
/// Failures are logged at most this often. The loop also sleeps this long after a failed `accept`, such as
/// when it has run out of file descriptors.
const WARNING_INTERVAL: Duration = Duration::from_secs(1);

type Connection = io::Result<TlsStream<TcpStream>>;

pub struct TlsListener(TcpListener);

impl TlsListener {
    pub async fn bind(address: &str) -> io::Result<Self> {
        let address = lookup_host(address).await?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Accepted connections inherit this, so they are closed eventually if the peer disappears.
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG).map(Self)
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Yields the connections whose handshake succeeded. Each uses the `config` that is current when it is
    /// accepted. The stream never yields an error. `max_sockets` bounds those that it holds before it yields them.
    pub fn incoming(
        self,
        config: watch::Receiver<Arc<ServerConfig>>,
        max_sockets: usize,
    ) -> ReceiverStream<Connection> {
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(self.accept(config, max_sockets.min(MAX_HANDSHAKES), sender));
        ReceiverStream::new(receiver)
    }

    async fn accept(
        self,
        config: watch::Receiver<Arc<ServerConfig>>,
        max_handshakes: usize,
        out: mpsc::Sender<Connection>,
    ) {
        let mut handshakes = JoinSet::new();
        let mut next_warning_at = Instant::now();
        loop {
            // All three futures are cancellation safe.
            tokio::select! {
                () = out.closed() => return,
                accepted = self.0.accept(), if handshakes.len() < max_handshakes => match accepted {
                    Ok((stream, peer)) => {
                        let acceptor = TlsAcceptor::from(Arc::clone(&config.borrow()));
                        handshakes.spawn(async move { (peer, handshake(acceptor, stream).await) });
                    }
                    Err(cause) => {
                        tracing::warn!(%cause, "cannot accept a connection");
                        tokio::time::sleep(WARNING_INTERVAL).await;
                    }
                },
                Some(Ok((peer, result))) = handshakes.join_next() => match result {
                    Ok(stream) => drop(out.send(Ok(stream)).await),
                    Err(cause) if next_warning_at <= Instant::now() => {
                        tracing::warn!(%peer, %cause, "a TLS handshake failed");
                        next_warning_at = Instant::now() + WARNING_INTERVAL;
                    }
                    Err(_) => {}
                },
            }
        }
    }
}

async fn handshake(acceptor: TlsAcceptor, stream: TcpStream) -> Connection {
    stream.set_nodelay(true)?;
    tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await?
}
