//! Knowing a process for certain, and ending it.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use procfs::ProcResult;
use procfs::process::Process;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::cgroup::{self, Dir};
use crate::model::ProcessId;

pub fn boot_id() -> ProcResult<&'static str> {
    static BOOT_ID: OnceLock<String> = OnceLock::new();
    if let Some(id) = BOOT_ID.get() {
        return Ok(id);
    }
    let id = procfs::sys::kernel::random::boot_id()?;
    Ok(BOOT_ID.get_or_init(|| id.trim().to_owned()))
}

pub(super) fn identify(pid: i32) -> ProcResult<ProcessId> {
    Ok(ProcessId { boot_id: boot_id()?.to_owned(), pid, start_ticks: Process::new(pid)?.stat()?.starttime })
}

/// A handle that keeps meaning this process, even once its pid is used again.
pub(super) fn handle_of(pid: i32) -> io::Result<OwnedFd> {
    Ok(pidfd_open(Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidInput)?, PidfdFlags::empty())?)
}

/// `None` if the process is gone.
pub(super) fn open(process: &ProcessId) -> Option<OwnedFd> {
    // The handle first: if the identity still matches afterwards, the handle is the right one.
    handle_of(process.pid).ok().filter(|_| is_alive(process))
}

fn is_alive(process: &ProcessId) -> bool {
    identify(process.pid).is_ok_and(|found| found == *process)
}

/// Sends SIGTERM, waits up to `grace`, and kills what is left in `cgroup`. SIGTERM goes to `main`
/// or, where we started nothing, to every process.
pub fn stop(cgroup: &Dir, main: Option<&ProcessId>, grace: Duration) -> Result<(), cgroup::Error> {
    let handles: Vec<OwnedFd> = match main {
        Some(main) => open(main).into_iter().collect(),
        None => cgroup.pids()?.into_iter().filter_map(|pid| handle_of(pid).ok()).collect(),
    };
    let signal_all = |signal| {
        for handle in &handles {
            // It fails only for a process that has exited since.
            let _ = pidfd_send_signal(handle, signal);
        }
    };
    signal_all(Signal::TERM);
    cgroup.wait_until_empty(grace)?;
    // Also by handle, in case someone has moved the process out of its cgroup.
    signal_all(Signal::KILL);
    cgroup.kill()
}

/// Lets this process hold a few descriptors for each of many containers. Returns the soft and hard
/// limits as they were.
pub fn raise_descriptor_limit() -> io::Result<(u64, u64)> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    Ok((soft, hard))
}
