//! Accepts TCP connections from holders of a certificate. tonic's own acceptor cannot take new
//! certificates, and does not say whom it turned away.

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

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// Bounds what strangers can make us hold. Further connections wait in the kernel's queue.
const MOST_HANDSHAKES: usize = 256;
/// A whole fleet dials at once after a restart.
const BACKLOG: u32 = 4096;
/// Also the pause after a failed accept, as when descriptors have run out.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(1);

type Connection = io::Result<TlsStream<TcpStream>>;

pub struct TlsListener(TcpListener);

impl TlsListener {
    pub async fn bind(address: &str) -> io::Result<Self> {
        let address = lookup_host(address).await?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Connections inherit it, so that one whose peer has vanished ends in time.
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG).map(Self)
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Each connection is checked by the `config` of its moment. None of the items is an error.
    pub fn incoming(self, config: watch::Receiver<Arc<ServerConfig>>) -> ReceiverStream<Connection> {
        let (sender, receiver) = mpsc::channel(MOST_HANDSHAKES);
        tokio::spawn(self.accept(config, sender));
        ReceiverStream::new(receiver)
    }

    async fn accept(self, config: watch::Receiver<Arc<ServerConfig>>, out: mpsc::Sender<Connection>) {
        let mut handshakes = JoinSet::new();
        let mut quiet_until = Instant::now();
        loop {
            // Each of these can be cancelled with nothing lost.
            tokio::select! {
                () = out.closed() => return,
                accepted = self.0.accept(), if handshakes.len() < MOST_HANDSHAKES => match accepted {
                    Ok((stream, peer)) => {
                        let acceptor = TlsAcceptor::from(Arc::clone(&config.borrow()));
                        handshakes.spawn(async move { (peer, shake_hands(acceptor, stream).await) });
                    }
                    Err(cause) => {
                        tracing::warn!(%cause, "cannot accept a connection");
                        tokio::time::sleep(COMPLAINT_INTERVAL).await;
                    }
                },
                Some(Ok((peer, result))) = handshakes.join_next() => match result {
                    Ok(stream) => drop(out.send(Ok(stream)).await),
                    Err(cause) if quiet_until <= Instant::now() => {
                        tracing::warn!(%peer, %cause, "a TLS handshake failed");
                        quiet_until = Instant::now() + COMPLAINT_INTERVAL;
                    }
                    Err(_) => {}
                },
            }
        }
    }
}

async fn shake_hands(acceptor: TlsAcceptor, stream: TcpStream) -> Connection {
    stream.set_nodelay(true)?;
    tokio::time::timeout(HANDSHAKE_TIME, acceptor.accept(stream)).await?
}
