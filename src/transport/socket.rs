//! A listening Unix socket. By default, only its owner can connect to it.

use std::fs;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::libc;
use nix::sys::socket::{AddressFamily, Backlog, SockFlag, SockType, UnixAddr, bind, listen, socket};
use nix::sys::stat::{Mode, fchmod};
use tokio_stream::Stream;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {}: {cause}. Name another path with {flag}", path.display())]
pub struct BindError {
    path: PathBuf,
    cause: io::Error,
    flag: &'static str,
}

/// The socket's file is removed on drop. Clients that connect before it is served wait in the backlog.
pub struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    /// `flag` is the command-line flag that sets the path. The error message suggests it.
    pub fn bind(path: &Path, flag: &'static str) -> Result<Self, BindError> {
        match prepare_path(path).and_then(|()| listen_privately(path)) {
            Ok(listener) => Ok(Self { listener, path: path.to_owned() }),
            Err(cause) => Err(BindError { path: path.to_owned(), cause, flag }),
        }
    }

    /// Lets every user connect, or only the owner. A file mode cannot grant access to two groups, so a server
    /// that allows several opens the socket to all and checks each peer itself.
    pub fn open_to_all(&self, is_open: bool) -> io::Result<()> {
        fs::set_permissions(&self.path, PermissionsExt::from_mode(if is_open { 0o666 } else { 0o600 }))
    }

    /// Yields each connection. It pauses after a failed `accept`, because the connection stays in the backlog,
    /// and would fail again at once for as long as there is no free descriptor.
    pub fn incoming(&self) -> io::Result<impl Stream<Item = tokio::net::UnixStream> + use<>> {
        let listener = tokio::net::UnixListener::from_std(self.listener.try_clone()?)?;
        Ok(futures_lite::stream::unfold(listener, |listener| async {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => return Some((stream, listener)),
                    Err(cause) => tracing::warn!(%cause, "cannot accept a connection"),
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Creates the parent folder, or removes a stale socket. Any other file at the path is an error.
fn prepare_path(path: &Path) -> io::Result<()> {
    let Ok(existing) = path.symlink_metadata() else {
        return path.parent().map_or(Ok(()), fs::create_dir_all);
    };
    if !existing.file_type().is_socket() {
        return Err(io::Error::other("a file that is not a socket is in the way"));
    }
    match UnixStream::connect(path) {
        Ok(_) => Err(io::Error::other("another resizelet, or some other program, is listening there")),
        Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(cause) => Err(cause),
    }
}

fn listen_privately(path: &Path) -> io::Result<UnixListener> {
    let address =
        UnixAddr::new(path).map_err(|_| io::Error::other("a socket's path may have at most 107 bytes"))?;
    let fd = socket(
        AddressFamily::Unix,
        SockType::Stream,
        SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
        None,
    )?;
    // Linux gives the file the mode that the socket has when it is bound.
    fchmod(&fd, Mode::S_IRUSR | Mode::S_IWUSR)?;
    bind(fd.as_raw_fd(), &address)?;
    listen(&fd, Backlog::MAXCONN)?;
    Ok(fd.into())
}

/// Returns the supplementary groups that the peer had when it connected.
pub fn peer_groups(stream: &impl AsRawFd) -> io::Result<Vec<u32>> {
    const SIZE: usize = size_of::<u32>();
    let mut groups = vec![0_u32; 64];
    loop {
        let mut bytes = libc::socklen_t::try_from(groups.len() * SIZE).map_err(io::Error::other)?;
        // SAFETY: `groups` has room for `bytes` bytes, and the kernel writes no more than that.
        let result = unsafe {
            libc::getsockopt(
                stream.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERGROUPS,
                groups.as_mut_ptr().cast(),
                &raw mut bytes,
            )
        };
        let failure = (result != 0).then(io::Error::last_os_error);
        // The kernel sets `bytes` to the size of the list, even when it fails with ERANGE.
        groups.resize(bytes as usize / SIZE, 0);
        match failure {
            None => return Ok(groups),
            Some(cause) if cause.raw_os_error() == Some(libc::ERANGE) => {}
            Some(cause) => return Err(cause),
        }
    }
}
