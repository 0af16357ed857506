//! The processes in a cgroup: listing, moving and ending them.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{Cgroup, Dir, Error, optional, parse};

/// How long killed processes get to disappear.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);
/// A process can fork while the others move, so moving takes more than one pass.
const MOVE_PASSES: usize = 50;

impl Dir {
    pub fn pids(&self) -> Result<Vec<i32>, Error> {
        self.read_with("cgroup.procs", parse::pids)
    }

    /// Adds up the counts of the threads in and below it. A thread that ends meanwhile, or that this process may
    /// not see, is left out.
    pub(super) fn voluntary_context_switches(&self) -> Result<u64, Error> {
        let mut sum = 0_u64;
        for thread in self.read_with("cgroup.threads", parse::pids)? {
            let status = procfs::process::Process::new(thread).and_then(|thread| thread.status());
            sum = sum
                .saturating_add(status.ok().and_then(|status| status.voluntary_ctxt_switches).unwrap_or(0));
        }
        for child in self.children()? {
            sum = sum.saturating_add(optional(child.voluntary_context_switches())?.unwrap_or(0));
        }
        Ok(sum)
    }

    /// Whether it, or any cgroup below it, holds a process.
    pub fn is_populated(&self) -> Result<bool, Error> {
        Ok(self.activity()?.populated)
    }

    /// Opens `cgroup.procs`. A process moves itself into this cgroup by writing `0` to it.
    pub fn procs_file(&self) -> Result<File, Error> {
        self.open_file("cgroup.procs", OFlag::O_WRONLY)
    }

    pub fn add_process(&self, pid: i32) -> Result<(), Error> {
        self.write_text("cgroup.procs", &pid.to_string())
    }

    /// Moves this cgroup's own processes into the child `leaf`, so that it can enable controllers.
    pub fn move_processes_to(&self, leaf: &str) -> Result<(), Error> {
        for _ in 0..MOVE_PASSES {
            let pids = self.pids()?;
            if pids.is_empty() {
                break;
            }
            let leaf = self.ensure_child(leaf)?;
            for pid in pids {
                match leaf.add_process(pid) {
                    Err(error) if error.errno() != Some(Errno::ESRCH) => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Waits until no process is left in or below it. Returns `false` if `timeout` passes first.
    pub fn wait_until_empty(&self, timeout: Duration) -> Result<bool, Error> {
        const NAME: &str = "cgroup.events";
        let started = Instant::now();
        let events = self.open_file(NAME, OFlag::O_RDONLY)?;
        loop {
            // Reading arms the descriptor, so a change after this read wakes the poll.
            let mut buffer = [0; 256];
            let length = events.read_at(&mut buffer, 0).map_err(|cause| self.error("read", NAME, cause))?;
            let populated = parse::key(&String::from_utf8_lossy(&buffer[..length]), "populated");
            if populated.map_err(|why| self.malformed(NAME, why))? == 0 {
                return Ok(true);
            }
            let Some(left) = timeout.checked_sub(started.elapsed()) else { return Ok(false) };
            // The kernel spaces notifications 10 ms apart, and drops a waiting one if the cgroup
            // is removed. So the file is read again each second.
            let wait = PollTimeout::try_from(left.min(Duration::from_secs(1)) + Duration::from_millis(1));
            match poll(
                &mut [PollFd::new(events.as_fd(), PollFlags::POLLPRI)],
                wait.unwrap_or(PollTimeout::MAX),
            ) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(errno) => return Err(self.error("watch", NAME, errno)),
            }
        }
    }

    /// Kills every process in and below it, and waits until they are gone.
    pub fn kill(&self) -> Result<(), Error> {
        if self.is_populated()? {
            self.write_text("cgroup.kill", "1")?;
            if !self.wait_until_empty(KILL_TIMEOUT)? {
                return Err(Error::StillPopulated(self.path().to_owned()));
            }
        }
        Ok(())
    }
}
