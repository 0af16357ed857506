//! The layout of the state folder.
//!
//! ```text
//! state.db                  pods and events
//! history.db                the usage history
//! podman.sock               while Podman is asked and its own socket is off
//! daemon.lock, keeper.lock  held while each runs
//! keeper.sock, keeper.log
//! pods/<uid>/<container>/   run.json, the output pipes, logs, and the launcher's folder run-<number>
//! pods/<uid>/_volumes/      the pod's emptyDir volumes
//! ```

use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use nix::unistd::geteuid;

use crate::model::Uid;

pub const PODMAN_SOCKET: &str = "podman.sock";
/// No container's name has an underscore.
const VOLUMES: &str = "_volumes";

#[derive(Debug, thiserror::Error)]
pub enum StateDirError {
    #[error("cannot use the state folder {}: {cause}. Name a folder that you can write with --state-dir", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error(
        "other users can write to the state folder {}, and could make resizelet run their commands. \
         Make it yours alone (chown, chmod 700), or name another with --state-dir", .0.display()
    )]
    Exposed(PathBuf),
    #[error("another resizelet is using the state folder {}. Stop it, or name another with --state-dir", .0.display())]
    InUse(PathBuf),
}

#[derive(Debug)]
pub struct StateDir {
    path: PathBuf,
    dir: File,
}

impl StateDir {
    /// Opens the folder, making it if need be.
    pub fn open(path: &Path) -> Result<Self, StateDirError> {
        let open = || {
            if let Some(parent) = path.parent() {
                std::fs::create_dir_all(parent)?;
            }
            create_private_dir(path)?;
            let dir = File::open(path)?;
            Ok((dir.metadata()?, Self { path: path.canonicalize()?, dir }))
        };
        let (metadata, this) = open().map_err(|cause| StateDirError::Io { path: path.to_owned(), cause })?;
        if metadata.uid() != geteuid().as_raw() || metadata.mode() & 0o002 != 0 {
            return Err(StateDirError::Exposed(this.path));
        }
        Ok(this)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn database(&self) -> PathBuf {
        self.path.join("state.db")
    }

    pub fn history(&self) -> PathBuf {
        self.path.join("history.db")
    }

    pub fn lock_as_daemon(&self) -> Result<Flock<File>, StateDirError> {
        self.lock("daemon.lock")
    }

    pub(super) fn lock_as_keeper(&self) -> Result<Flock<File>, StateDirError> {
        self.lock("keeper.lock")
    }

    pub(super) fn keeper_log(&self) -> Result<File, StateDirError> {
        self.private_file("keeper.log")
    }

    /// The path goes through the open directory, because a socket's path may have only 107 bytes.
    pub(super) fn keeper_socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/keeper.sock", self.dir.as_raw_fd()).into()
    }

    pub(super) fn pods(&self) -> PathBuf {
        self.path.join("pods")
    }

    pub fn container(&self, pod: Uid, container: &str) -> PathBuf {
        self.pods().join(pod.to_string()).join(container)
    }

    /// The folder is made before anything is mounted for a pod of images, even if that has no volume.
    pub fn volumes(&self, pod: Uid) -> PathBuf {
        self.container(pod, VOLUMES)
    }

    /// There is one for each pod that may have mounts, whether or not the store knows that pod.
    pub fn all_volumes(&self) -> Vec<PathBuf> {
        let pods = self.pods().read_dir().into_iter().flatten().flatten();
        pods.map(|pod| pod.path().join(VOLUMES)).filter(|folder| folder.exists()).collect()
    }

    /// Removes a pod's logs, records and volumes.
    pub fn discard(&self, pod: Uid) -> Result<(), StateDirError> {
        match std::fs::remove_dir_all(self.pods().join(pod.to_string())) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(self.error(cause)),
            _ => Ok(()),
        }
    }

    /// Removes resizelet's files, and the folder if that leaves it empty. The caller holds the daemon's lock.
    pub fn remove(&self) -> Result<(), StateDirError> {
        const KEEPER_EXIT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);
        let began = std::time::Instant::now();
        // The keeper may still be recording the last exits.
        while self.lock_as_keeper().is_err() && began.elapsed() < KEEPER_EXIT_TIMEOUT {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        let _keeper = self.lock_as_keeper()?;
        let remove_ours = || {
            for entry in self.path.read_dir()? {
                let entry = entry?;
                match &*entry.file_name().to_string_lossy() {
                    "pods" => std::fs::remove_dir_all(entry.path())?,
                    "daemon.lock" | "keeper.lock" | "keeper.sock" | "keeper.log" | PODMAN_SOCKET => {
                        std::fs::remove_file(entry.path())?
                    }
                    name if name.starts_with("state.db") || name.starts_with("history.db") => {
                        std::fs::remove_file(entry.path())?
                    }
                    _ => {}
                }
            }
            Ok(())
        };
        remove_ours().map_err(|cause| self.error(cause))?;
        // It may be a mount point, or hold files of someone else's.
        let _ = std::fs::remove_dir(&self.path);
        Ok(())
    }

    fn lock(&self, name: &str) -> Result<Flock<File>, StateDirError> {
        Flock::lock(self.private_file(name)?, FlockArg::LockExclusiveNonblock).map_err(|(_, errno)| {
            match errno {
                Errno::EWOULDBLOCK => StateDirError::InUse(self.path.clone()),
                _ => self.error(errno.into()),
            }
        })
    }

    fn private_file(&self, name: &str) -> Result<File, StateDirError> {
        let file = File::options().append(true).create(true).mode(0o600).open(self.path.join(name));
        file.map_err(|cause| self.error(cause))
    }

    fn error(&self, cause: io::Error) -> StateDirError {
        StateDirError::Io { path: self.path.clone(), cause }
    }
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub(super) fn make_private(path: &Path) -> io::Result<()> {
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o600))
}
