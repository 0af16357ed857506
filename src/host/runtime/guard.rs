//! The guard: a child of the daemon that lifts its brakes when it dies or stops answering. The daemon starts it
//! with the first brake, and shows that it is well by a heartbeat.
//!
//! The keeper does not do this, since one from an earlier version may still be running.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokio::sync::Notify;

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);
/// After this long without a heartbeat, the daemon counts as away.
const SILENCE: Duration = Duration::from_secs(10);

/// The daemon's end.
pub struct Guard {
    state_dir: PathBuf,
    process: Mutex<Option<(Child, UnixStream)>>,
    started: Notify,
}

impl Guard {
    pub fn new(state_dir: &Path) -> Self {
        Self { state_dir: state_dir.to_owned(), process: Mutex::new(None), started: Notify::new() }
    }

    /// Starts the guard, unless it is running.
    pub fn ensure_running(&self) -> io::Result<()> {
        let mut process = self.process();
        if let Some((child, _)) = &mut *process
            && child.try_wait()?.is_none()
        {
            return Ok(());
        }
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        // This path leads to the running program even after an upgrade has replaced its file.
        let child = Command::new("/proc/self/exe")
            .arg0("resizelet")
            .arg("guard")
            .arg(&self.state_dir)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()?;
        *process = Some((child, ours));
        self.started.notify_one();
        Ok(())
    }

    pub fn has_started(&self) -> bool {
        self.process().is_some()
    }

    pub async fn wait_for_start(&self) {
        self.started.notified().await;
    }

    /// A guard that has been killed is started again.
    pub fn send_heartbeat(&self) -> io::Result<()> {
        self.ensure_running()?;
        self.process().as_mut().map_or(Ok(()), |(_, stream)| stream.write_all(&[0]))
    }

    fn process(&self) -> MutexGuard<'_, Option<(Child, UnixStream)>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs as the guard. It calls `lift_brakes` after each silence, and once more when the daemon has ended.
pub fn run(lift_brakes: impl Fn()) -> io::Result<()> {
    // A signal that ends the daemon often goes to all its processes, and the guard's work begins only then.
    let _ignored = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let mut heartbeats = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    loop {
        let has_ended = wait_while_well(&mut heartbeats);
        lift_brakes();
        if has_ended? {
            return Ok(());
        }
    }
}

/// Reads heartbeats. It returns `true` once the other end is closed, and `false` once that has fallen silent.
pub fn wait_while_well(heartbeats: &mut UnixStream) -> io::Result<bool> {
    heartbeats.set_read_timeout(Some(SILENCE))?;
    loop {
        match heartbeats.read(&mut [0; 64]) {
            Ok(1..) => {}
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(false),
            ended => return ended.map(|_| true),
        }
    }
}
