//! Starts, stops and watches processes. It never changes a limit.
//!
//! Workloads must outlive the daemon, so their parent is the [`keeper`], a second process. The
//! daemon talks to it through a [`Link`].

mod disk_space;
pub mod guard;
pub mod keeper;
mod launch;
mod link;
mod log;
mod podman_service;
mod process;
mod protocol;
pub mod service_log;
pub mod service_process;
pub mod short_command;
mod state_dir;
pub mod systemd;

pub use disk_space::DiskSpace;
pub use guard::Guard;
pub use launch::{DEFAULT_PATH, Launch, Program, check_container};
pub use link::{KeeperHome, Link, LinkEvent};
pub use log::{LogPosition, LogReader, Stream, discard_logs};
pub use podman_service::start_podman_service;
pub use process::{boot_id, child_of, is_run_by, join, signal, stop};
pub use protocol::{Exec, Report};
pub use state_dir::{PODMAN_SOCKET, StateDir, StateDirError, create_private_dir};
