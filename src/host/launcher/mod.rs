//! The launcher: a short-lived `resizelet` that the keeper starts as root in a container's cgroup, and that then
//! becomes the workload, or crun for an image.
//!
//! A keeper outlives upgrades, and any released one can start a program. So whatever a start needs beyond that is
//! done here, and not in the keeper.

mod enter;
mod folder;
mod host_program;
mod image;
mod oci;
mod request;
mod seccomp;
mod user;
mod volumes;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::host::runtime::Program;

pub use folder::RunFolder;
pub use image::forget_container;
pub use request::{HostRequest, ImageConfig, ImageRequest, Request};

/// The daemon starts these itself. Users see none of them.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Become the workload that a run's folder describes
    #[command(hide = true)]
    Launch { folder: PathBuf },
    /// Run a command in the container of an image
    #[command(hide = true)]
    Enter(enter::Arguments),
    /// Unmount a pod's volumes in memory
    #[command(hide = true)]
    UnmountVolumes { folder: PathBuf },
}

impl Command {
    pub fn run(self) -> ExitCode {
        let result = match self {
            Self::Launch { folder } => launch(&RunFolder::at(folder)),
            Self::Enter(arguments) => enter::run(&arguments),
            Self::UnmountVolumes { folder } => unmount_volumes(&folder).map(|()| ExitCode::SUCCESS),
        };
        result.unwrap_or_else(|why| {
            let _ = writeln!(io::stderr(), "{why}");
            ExitCode::from(128)
        })
    }
}

pub use volumes::unmount_all as unmount_volumes;

/// It returns only if the workload could not be started.
fn launch(folder: &RunFolder) -> Result<ExitCode, String> {
    let mut report = folder.begin_report().map_err(failed("prepare its folder"))?;
    let Err(why) = folder.request().and_then(|request| match request {
        Request::Host(request) => host_program::exec(&request, &mut report),
        Request::Image(request) => image::exec(&request, folder),
    });
    report.fail(&why);
    Err(why)
}

/// Makes the command lines with which the daemon has these commands run.
pub struct Launcher {
    program: PathBuf,
}

impl Launcher {
    /// The path is taken now, because the kernel no longer has one once an upgrade has replaced the file.
    pub fn of_this_program() -> io::Result<Self> {
        Ok(Self { program: std::env::current_exe()? })
    }

    pub fn launch(&self, folder: &RunFolder) -> Program {
        as_root(self.words("launch", folder.path()))
    }

    /// Flags, `--` and the command follow these words.
    pub fn enter(&self, folder: &RunFolder) -> Vec<String> {
        self.words("enter", folder.path())
    }

    pub fn unmount_volumes(&self, folder: &Path) -> Program {
        as_root(self.words("unmount-volumes", folder))
    }

    fn words(&self, command: &str, folder: &Path) -> Vec<String> {
        vec![self.program.display().to_string(), command.to_owned(), folder.display().to_string()]
    }
}

/// The launcher gets none of the workload's environment, which could make root load a library of the user's.
pub fn as_root(argv: Vec<String>) -> Program {
    Program { argv, env: Vec::new(), dir: "/".into(), identity: None }
}

fn failed<E: std::fmt::Display>(action: impl std::fmt::Display) -> impl FnOnce(E) -> String {
    move |cause| format!("cannot {action}: {cause}")
}
