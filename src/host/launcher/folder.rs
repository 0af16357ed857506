//! The folder of one run, through which the daemon, the launcher and crun tell each other of it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use nix::libc;
use serde::{Deserialize, Serialize};

use super::{Request, failed};
use crate::host::runtime::{StateDir, child_of, create_private_dir};
use crate::model::{Pod, ProcessId};

const REQUEST: &str = "request.json";

pub struct RunFolder(PathBuf);

/// A line of crun's log. The launcher writes its own failure in the same form.
#[derive(Serialize, Deserialize)]
struct LogLine {
    level: String,
    msg: String,
}

/// The files in which the launcher says how the start has gone. They stay open when it gives up root's rights.
pub struct StartReport {
    pid: File,
    log: File,
}

impl RunFolder {
    pub fn of(state_dir: &StateDir, pod: &Pod, container: usize, run: u32) -> Self {
        Self(state_dir.container(pod.uid, &pod.spec.containers[container].name).join(format!("run-{run}")))
    }

    /// The folder of the container's latest run.
    pub fn latest(state_dir: &StateDir, pod: &Pod, container: usize) -> Self {
        Self::of(state_dir, pod, container, pod.status.containers[container].runs)
    }

    pub(super) fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn pid_file(&self) -> PathBuf {
        self.0.join("pid")
    }

    pub(super) fn log_file(&self) -> PathBuf {
        self.0.join("log.json")
    }

    pub(super) fn oci_config(&self) -> PathBuf {
        self.0.join("config.json")
    }

    /// The file is replaced in one step, since a launcher that an earlier daemon has asked for may be reading it.
    pub fn write_request(&self, request: &Request) -> Result<(), String> {
        let write = || {
            create_private_dir(&self.0)?;
            let new = self.0.join("request.new");
            fs::write(&new, serde_json::to_vec(request)?)?;
            fs::rename(new, self.0.join(REQUEST))
        };
        write().map_err(failed(format_args!("write to {}", self.0.display())))
    }

    pub(super) fn request(&self) -> Result<Request, String> {
        let read = || io::Result::Ok(serde_json::from_slice(&fs::read(self.0.join(REQUEST))?)?);
        read().map_err(failed(format_args!("read the request in {}", self.0.display())))
    }

    pub(super) fn begin_report(&self) -> io::Result<StartReport> {
        Ok(StartReport { pid: File::create(self.pid_file())?, log: File::create(self.log_file())? })
    }

    /// The pid of the workload's own process, once that is set up.
    pub fn pid(&self) -> Option<i32> {
        read_pid(&self.pid_file())
    }

    /// The workload's own process. For an image, the one that the keeper has `started` is crun, which passes on only
    /// some signals.
    pub fn main_process(&self, started: &ProcessId) -> ProcessId {
        self.pid().and_then(|pid| child_of(started, pid)).unwrap_or_else(|| started.clone())
    }

    /// Why the workload could not be started, if that is so.
    pub fn failure(&self) -> Option<String> {
        let log = fs::read_to_string(self.log_file()).ok()?;
        let lines = log.lines().filter_map(|line| serde_json::from_str::<LogLine>(line).ok());
        lines.into_iter().find(|line| line.level == "error").map(|line| line.msg)
    }

    /// The signal that asks the run to end.
    pub fn stop_signal(&self) -> i32 {
        match self.request() {
            Ok(Request::Image(request)) => request.config.stop_signal().unwrap_or(libc::SIGTERM),
            _ => libc::SIGTERM,
        }
    }

    pub fn remove(&self) {
        // Whatever stays goes with the pod's folder.
        let _ = fs::remove_dir_all(&self.0);
    }
}

pub(super) fn read_pid(file: &Path) -> Option<i32> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

impl StartReport {
    pub fn succeed(&mut self) -> io::Result<()> {
        self.pid.write_all(std::process::id().to_string().as_bytes())
    }

    /// The cause also goes to the container's log, so a failed write loses nothing.
    pub fn fail(&mut self, why: &str) {
        let _ = serde_json::to_writer(&self.log, &LogLine { level: "error".to_owned(), msg: why.to_owned() });
    }
}
