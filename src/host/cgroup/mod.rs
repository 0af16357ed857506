//! The only code that touches cgroupfs. A failed read is an error, never a number.

mod bandwidth;
mod brake;
mod brake_events;
mod capacity;
mod chain;
mod cpu_time;
mod dir;
mod edits;
mod kept_file;
mod leftovers;
mod limits;
mod memory;
mod mount;
mod oom;
mod open_files;
pub(crate) mod parse;
mod processes;
mod reading;
mod root;
#[cfg(feature = "kubernetes")]
mod size_marks;
mod swap;
mod trial_marks;
mod walk;
mod watches;

use std::io;
use std::path::PathBuf;

use crate::model::{File, MemoryPressure, MemoryUsage, Value};

pub use bandwidth::CpuSettings;
pub use brake_events::BrakeWatch;
pub use capacity::online_cpus;
pub use chain::{ChainReader, OpenAncestry};
pub use cpu_time::CpuTime;
pub use dir::Dir;
pub use edits::EditWatch;
pub use leftovers::{LeftoverWatch, leftovers_in};
pub use mount::Mount;
pub use oom::OomCounters;
pub use root::{
    Root, SetupError, container_path, lock_if_unused, pod_path, require_controllers, roots_in,
    state_dir_of_root,
};
pub use trial_marks::adopted_in;
pub use walk::{is_leaf, paths_below};

/// The operations that a plan needs on one cgroup. Tests implement it with a fake kernel.
pub trait Cgroup: Send + Sync {
    fn read(&self, file: File) -> Result<Value, Error>;
    fn write(&self, file: File, value: Value) -> Result<(), Error>;
    fn memory_usage(&self) -> Result<MemoryUsage, Error>;
    fn activity(&self) -> Result<Activity, Error>;
    fn memory_pressure(&self) -> Result<MemoryPressure, Error>;
    /// The highest usage since the cgroup was made. `None` if the kernel has no `memory.peak`.
    fn lifetime_peak(&self) -> Result<Option<u64>, Error>;
    /// Returns `None` if the kernel cannot reset `memory.peak`.
    fn peak_meter(&self) -> Option<Box<dyn PeakMeter>>;
    /// How often the threads that are now in it or below it have had to wait, for whatever cause.
    fn thread_waits(&self) -> Result<u64, Error>;
    /// Asks the kernel to free `bytes` of cache.
    fn reclaim(&self, bytes: u64) -> Result<Reclaimed, Error>;
    /// Lets no more of its memory go to swap until `resume_swap`. It does nothing if that could kill.
    fn suspend_swap(&self) -> Result<(), Error>;
    /// Does nothing unless swap is suspended.
    fn resume_swap(&self) -> Result<(), Error>;
    /// Sets `memory.high`, and unlike `write` does not wait for the reclaim that follows.
    fn throttle(&self, limit: u64) -> Result<(), Error>;
    /// Sets `memory.high` in the kernel alone, so that no owner is asked or records it. During a trial this
    /// needs no new file descriptor.
    fn write_memory_high(&self, value: Value) -> Result<(), Error>;
    fn trial_mark(&self) -> Result<Option<TrialMark>, Error>;
    fn set_trial_mark(&self, mark: Option<TrialMark>) -> Result<(), Error>;
    /// If its `memory.high` is a brake, returns the value that it gets when the brake is lifted.
    fn brake_mark(&self) -> Result<Option<Value>, Error>;
    fn set_brake_mark(&self, lifted: Option<Value>) -> Result<(), Error>;
    /// Stops its processes until `thaw`. It does nothing if someone else has frozen it.
    fn freeze(&self) -> Result<(), Error>;
    /// Undoes `freeze`, and says whether there was one.
    fn thaw(&self) -> Result<bool, Error>;
    /// Sets the score of each process in the cgroup, and skips those that it has no permission for.
    fn set_oom_score_adj(&self, score: i32) -> Result<(), Error>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reclaimed {
    All,
    Less,
    /// The kernel has no `memory.reclaim`.
    Unsupported,
}

#[derive(Debug, Clone, Copy)]
pub struct Activity {
    /// It or a cgroup below it holds a process.
    pub populated: bool,
    pub frozen: bool,
}

pub trait PeakMeter: Send {
    /// The highest usage since the last call, or since the meter was made.
    fn take(&mut self) -> Result<u64, Error>;
}

/// Kept in an extended attribute while a trial has changed `memory.high` from `before` to `limit`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TrialMark {
    pub before: Value,
    pub limit: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: String, path: PathBuf, cause: io::Error },
    #[error("cannot make sense of {}: {why}", path.display())]
    Malformed { path: PathBuf, why: String },
    #[error("processes in {} outlast SIGKILL; they may be stuck in I/O", .0.display())]
    StillPopulated(PathBuf),
    #[error("{0} has just started, and gets its limits in its new cgroup")]
    HasStarted(String),
    /// An error from an adopted workload's owner.
    #[error("{0}")]
    Owner(String),
}

impl Error {
    fn errno(&self) -> Option<nix::errno::Errno> {
        match self {
            Self::Io { cause, .. } => cause.raw_os_error().map(nix::errno::Errno::from_raw),
            _ => None,
        }
    }

    /// Whether the file or its cgroup does not exist. A file that was open when its cgroup was
    /// removed gives ENODEV.
    pub fn is_absent(&self) -> bool {
        matches!(self.errno(), Some(nix::errno::Errno::ENOENT | nix::errno::Errno::ENODEV))
    }
}

/// Turns "it does not exist" into `None`, where the caller knows that to be fine.
pub fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is_absent() => Ok(None),
        other => other.map(Some),
    }
}
