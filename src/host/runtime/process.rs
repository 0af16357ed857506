//! Identifies, signals, stops and moves processes, without being misled by a reused pid.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use procfs::ProcResult;
use procfs::process::{Process, StatFlags};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open, pidfd_send_signal};

use crate::host::cgroup::{self, Dir, Mount, optional};
use crate::model::ProcessId;

/// The name that a keeper gives its process.
pub(super) const KEEPER_NAME: &std::ffi::CStr = c"resizelet-keep";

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

/// A pidfd keeps referring to the same process, even after its pid is reused.
pub(super) fn pidfd_of(pid: i32) -> io::Result<OwnedFd> {
    Ok(pidfd_open(Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidInput)?, PidfdFlags::empty())?)
}

/// Opens a pidfd, or returns `None` if the process is gone.
pub(super) fn open(process: &ProcessId) -> Option<OwnedFd> {
    // The pidfd is opened first. If the identity still matches afterwards, it refers to the right process.
    pidfd_of(process.pid).ok().filter(|_| is_alive(process))
}

fn is_alive(process: &ProcessId) -> bool {
    identify(process.pid).is_ok_and(|found| found == *process)
}

/// Sends `stop_signal`, waits up to `grace`, and kills what is left in `cgroup`. The signal goes to `main`
/// or, without one, to every process. Someone may have moved `main` out of the cgroup,
/// and removed that.
pub fn stop(
    cgroup: Option<&Dir>,
    main: Option<&ProcessId>,
    stop_signal: i32,
    grace: Duration,
) -> Result<(), cgroup::Error> {
    let pidfds: Vec<OwnedFd> = match main {
        Some(main) => open(main).into_iter().collect(),
        None => {
            let pids = optional(cgroup.map(Dir::pids).transpose())?.flatten();
            pids.into_iter().flatten().filter_map(|pid| pidfd_of(pid).ok()).collect()
        }
    };
    let signal_all = |signal| {
        for pidfd in &pidfds {
            // It fails only for a process that has exited since.
            let _ = pidfd_send_signal(pidfd, signal);
        }
    };
    let began = Instant::now();
    signal_all(to_signal(stop_signal).unwrap_or(Signal::TERM));
    if let Some(cgroup) = cgroup {
        optional(cgroup.wait_until_empty(grace))?;
    }
    for pidfd in &pidfds {
        let left = PollTimeout::try_from(grace.saturating_sub(began.elapsed())).unwrap_or(PollTimeout::MAX);
        // A pidfd is readable once its process has exited.
        let _ = poll(&mut [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)], left);
    }
    signal_all(Signal::KILL);
    if let Some(cgroup) = cgroup {
        optional(cgroup.kill())?;
    }
    Ok(())
}

fn to_signal(number: i32) -> Option<Signal> {
    // SAFETY: the signal is only sent to other processes, so it cannot disturb this one's C library.
    (1..=nix::libc::SIGRTMAX()).contains(&number).then(|| unsafe { Signal::from_raw_unchecked(number) })
}

/// Identifies the process `pid`, if it is a child of `parent`.
pub fn child_of(parent: &ProcessId, pid: i32) -> Option<ProcessId> {
    let child = identify(pid).ok()?;
    (Process::new(pid).ok()?.stat().ok()?.ppid == parent.pid && is_alive(parent)).then_some(child)
}

/// Whether the process has this user as its real, effective and saved one.
pub fn is_run_by(pid: i32, uid: u32) -> bool {
    let status = Process::new(pid).and_then(|process| process.status());
    status.is_ok_and(|status| [status.ruid, status.euid, status.suid] == [uid; 3])
}

/// With `group`, the signal also reaches the process's children, since each workload leads a process group.
pub fn signal(process: &ProcessId, number: i32, group: bool) -> Result<(), String> {
    let signal = Signal::from_named_raw(number).ok_or_else(|| format!("{number} is not a signal"))?;
    let pidfd = open(process).ok_or("its process has exited")?;
    let sent = match Pid::from_raw(process.pid).filter(|_| group) {
        Some(leader) => kill_process_group(leader, signal),
        None => pidfd_send_signal(pidfd, signal),
    };
    sent.map_err(|cause| format!("cannot signal its process: {cause}"))
}

/// Moves a process into `cgroup`, where it will be killed with the container. So it refuses those
/// that the machine or resizelet cannot do without, and those in another container under `root`.
pub fn join(cgroup: &Dir, root: &Path, pid: i32, oom_score_adj: i32) -> Result<(), String> {
    // A thread's id would move its whole process, so the process is what is checked.
    let look_up = || {
        let process = Process::new(Process::new(pid)?.status()?.tgid)?;
        ProcResult::Ok((process.stat()?, process))
    };
    let (stat, process) = look_up().map_err(|_| "there is no such process")?;
    let pid = process.pid;
    let is_daemon = pid.cast_unsigned() == std::process::id();
    if pid == 1
        || is_daemon
        || stat.comm.as_bytes() == KEEPER_NAME.to_bytes()
        || stat.flags & StatFlags::PF_KTHREAD.bits() != 0
    {
        return Err(format!("it is {}, which must never end with a pod", stat.comm));
    }
    let present = Mount::find().and_then(|mount| mount.cgroup_of(&process));
    if present.is_ok_and(|present| present.starts_with(root) && !present.starts_with(cgroup.path())) {
        return Err("it is in another container already".to_owned());
    }
    cgroup.add_process(pid).map_err(|error| error.to_string())?;
    // Lowering a score needs CAP_SYS_RESOURCE, which the daemon may lack.
    let _ = std::fs::write(format!("/proc/{pid}/oom_score_adj"), oom_score_adj.to_string());
    Ok(())
}
