//! The `resizelet` program: its flags, its subcommands and its threads.

pub mod api;
pub mod bench_node;
pub mod event_loop;
mod guard;
mod history;
mod metrics;
mod placement;
mod reload;
mod reset;
mod rules;
mod serving;
mod startup;
mod static_objects;
pub mod store;
mod trials;
mod workloads;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::{Config, Flags};
use crate::host::launcher;
use crate::host::runtime::keeper;
use crate::host::runtime::service_process;

/// Each container that is being stopped occupies a thread for up to its grace period.
const MAX_WORKER_THREADS: usize = 16_384;

/// Changes the CPU and memory of running workloads, without restarting them.
///
/// It needs cgroup v2, and runs without flags or a config file. Control it with resizectl. Workloads keep
/// running when it stops.
#[derive(Parser)]
#[command(
    name = "resizelet",
    version,
    mut_args = |flag| flag.global(true),
    disable_help_subcommand = true
)]
struct Arguments {
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Make the running daemon reload its config, and fail if the new config is refused
    Reload,
    /// Stop all pods, restore adopted workloads' original limits, and remove the cgroups, state and logs
    ///
    /// The daemon must be stopped. The config file is kept.
    Reset {
        /// Print the steps without running them
        #[arg(long)]
        dry_run: bool,
    },
    /// Undo the trials, brakes and freezes that a killed daemon has left
    ///
    /// This is meant for a unit's ExecStopPost=. It finds the cgroup roots by itself, and leaves those
    /// of running daemons alone.
    UndoTrials,
    /// Run as the parent process of all workloads. The daemon starts this itself.
    #[command(hide = true)]
    Keeper { folder: PathBuf },
    /// Lift the brakes of a daemon that has died or stopped answering. The daemon starts this itself.
    #[command(hide = true)]
    Guard { folder: PathBuf },
    #[command(flatten)]
    Launcher(launcher::Command),
}

pub fn main() -> ExitCode {
    let Arguments { flags, command } = Arguments::parse();
    let with_log = |body: &dyn Fn(Flags) -> Result<(), Box<dyn Error>>| {
        service_process::run("resizelet", || body(flags))
    };
    match command {
        Some(Command::Keeper { folder }) => with_log(&|_| keeper::run(&folder)),
        Some(Command::Guard { folder }) => with_log(&|_| guard::command(&folder)),
        // The log has a thread, which a process must not have when it changes its user or its namespaces.
        Some(Command::Launcher(command)) => command.run(),
        Some(Command::Reload) => with_log(&|flags| reload::command(&Config::load(flags)?)),
        Some(Command::Reset { dry_run }) => with_log(&|flags| reset::command(&Config::load(flags)?, dry_run)),
        Some(Command::UndoTrials) => with_log(&|_| trials::command()),
        None => with_log(&run),
    }
}

#[cfg(test)]
pub fn command() -> clap::Command {
    <Arguments as clap::CommandFactory>::command()
}

fn run(flags: Flags) -> Result<(), Box<dyn Error>> {
    let config = Config::load(flags.clone())?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_WORKER_THREADS)
        .build()?;
    let result = runtime.block_on(serving::serve(&config, flags));
    // A worker may be waiting for a grace period to end. The next daemon resumes that wait.
    runtime.shutdown_background();
    result
}
