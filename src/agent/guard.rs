//! The first process of the container. It runs the agent as its child, and lifts every brake once that has ended or
//! fallen silent. A runtime kills the rest of a container with its first process, so the guard cannot be the child.

use std::error::Error;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::cgroups::release_all;
use crate::host::runtime::guard::wait_while_well;

/// The child gets this process's flags and this one. Its standard input takes its heartbeats.
pub const CHILD_FLAG: &str = "guarded";

/// The agent keeps nothing that is not on the cgroups, so it is simply killed.
pub fn run(cgroup_top: &Path) -> Result<(), Box<dyn Error>> {
    // The last agent may have been killed along with its guard.
    release_all(cgroup_top);
    let (mut heartbeats, theirs) = UnixStream::pair()?;
    let is_asked_to_stop = close_at_signal(&heartbeats)?;
    let mut agent = Command::new("/proc/self/exe")
        .arg0("resizelet-kube")
        .args(std::env::args_os().skip(1))
        .arg(format!("--{CHILD_FLAG}"))
        .stdin(OwnedFd::from(theirs))
        .spawn()?;
    let has_ended = wait_while_well(&mut heartbeats);
    let ended = agent.kill().and_then(|()| agent.wait());
    release_all(cgroup_top);
    match has_ended? {
        _ if is_asked_to_stop.load(Ordering::Acquire) => Ok(()),
        true => Err(format!("the agent has ended, with {}", ended?).into()),
        false => Err("the agent has stopped answering, and was killed".into()),
    }
}

fn close_at_signal(stream: &UnixStream) -> io::Result<Arc<AtomicBool>> {
    let (mut signals, stream) = (Signals::new([SIGTERM, SIGINT])?, stream.try_clone()?);
    let has_signal = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&has_signal);
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        flag.store(signals.forever().next().is_some(), Ordering::Release);
        stream.shutdown(std::net::Shutdown::Read)
    })?;
    Ok(has_signal)
}
