//! The `resizectl` program. It uses only the public gRPC API.

mod apply;
mod client;
mod delete;
mod describe;
mod failure;
mod files;
mod get;
mod json;
mod output;
mod resize;
mod resources;
mod run;
mod tables;
mod target;
mod verdict;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use failure::{Exit, Failure};

const EXIT_CODES: &str = "\
Exit codes:
  0  applied                     3  Deferred, or a new pod that does not fit now
  1  other failure; not found    4  Infeasible
  2  invalid; nothing is stored  5  allocated, but held";

/// Runs workloads and changes their CPU and memory in place, through resizelet.
#[derive(Parser)]
#[command(name = "resizectl", version, after_help = EXIT_CODES)]
struct Arguments {
    #[command(flatten)]
    context: Context,
    #[command(subcommand)]
    command: Command,
}

/// What every command shares.
#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct Context {
    /// The daemon's socket [default: /run/resizelet/resizelet.sock]
    #[arg(long, global = true, env = "RESIZELET_SOCKET", value_name = "PATH")]
    socket: Option<PathBuf>,
    /// [default: default]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Start a command as a pod that can be resized freely
    Run(run::Arguments),
    /// Change the CPU or memory of a running pod
    Resize(resize::Arguments),
    /// Create pods from manifests, or resize them to match
    Apply(apply::Arguments),
    /// List pods, the node or events
    Get(get::Arguments),
    /// Show a pod or the node in detail
    Describe(describe::Arguments),
    /// End pods, and wait until their room is free
    Delete(delete::Arguments),
}

pub fn main() -> ExitCode {
    let Arguments { context, command } = Arguments::parse();
    let result = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime.block_on(command.run(&context)),
        Err(cause) => Err(Failure::other(cause)),
    };
    result.unwrap_or_else(Failure::report).into()
}

impl Command {
    async fn run(self, context: &Context) -> Result<Exit, Failure> {
        match self {
            Self::Run(arguments) => run::run(context, arguments).await,
            Self::Resize(arguments) => resize::run(context, arguments).await,
            Self::Apply(arguments) => apply::run(context, arguments).await,
            Self::Get(arguments) => get::run(context, arguments).await,
            Self::Describe(arguments) => describe::run(context, arguments).await,
            Self::Delete(arguments) => delete::run(context, arguments).await,
        }
    }
}

impl Context {
    fn namespace(&self) -> &str {
        self.namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or(crate::model::DEFAULT_NAMESPACE)
    }
}
