//! Where the probes and hooks of an adopted workload run, and as whom. A workload can choose the user of
//! its processes, so that user is never taken over.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use procfs::process::Process;

use super::{Executor, Owners};
use crate::host::cgroup::Dir;
use crate::model::Adoption;

pub enum ProbePlace<'a> {
    Inside(&'a dyn Executor),
    /// The workload's own programs are those of the host.
    Host,
}

impl Owners {
    /// Fails for a container that its owner cannot run a command in. The command was written for the
    /// container's files, so it must not run on the host instead.
    pub fn place_of_exec_probe(&self, adoption: &Adoption) -> Result<ProbePlace<'_>, String> {
        let owner = &adoption.owner;
        if let Some(executor) = self.manager(owner)?.executor() {
            return Ok(ProbePlace::Inside(executor));
        }
        if holds_container(&adoption.path)? {
            return Err(format!(
                "{owner} holds a container, in which resizelet cannot run a command. Use a tcpSocket or httpGet \
                 probe, or adopt the container with --docker or --podman"
            ));
        }
        Ok(ProbePlace::Host)
    }

    /// The user that the owner's settings name, for a command on the host.
    pub fn configured_user(&self, adoption: &Adoption) -> Result<Option<u32>, String> {
        self.manager(&adoption.owner)?.configured_user(&adoption.owner.name)
    }
}

struct ProcessView {
    start_ticks: u64,
    has_other_root: bool,
    has_other_pid_namespace: bool,
}

/// A server may `chroot` its workers. So another root folder makes a container only in the oldest
/// process, or together with another pid namespace.
fn holds_container(cgroup: &Path) -> Result<bool, String> {
    let mut pids = Vec::new();
    let cgroup = Dir::open(cgroup).map_err(|error| error.to_string())?;
    cgroup.visit_subtree(&mut |dir| pids.extend(dir.pids().unwrap_or_default()));
    // A process may have exited since.
    let processes: Vec<ProcessView> = pids.into_iter().filter_map(view_of).collect();
    let Some(oldest) = processes.iter().min_by_key(|process| process.start_ticks) else {
        return Err("the workload has no process that resizelet can inspect".to_owned());
    };
    Ok(oldest.has_other_root
        || processes.iter().any(|process| process.has_other_root && process.has_other_pid_namespace))
}

fn view_of(pid: i32) -> Option<ProcessView> {
    let differs = |link: &str| {
        let id = |process: &str| {
            let file = std::fs::metadata(format!("/proc/{process}/{link}")).ok()?;
            Some((file.dev(), file.ino()))
        };
        Some(id(&pid.to_string())? != id("self")?)
    };
    Some(ProcessView {
        start_ticks: Process::new(pid).ok()?.stat().ok()?.starttime,
        has_other_root: differs("root")?,
        has_other_pid_namespace: differs("ns/pid")?,
    })
}
