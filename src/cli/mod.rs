//! The `resizectl` program. It reaches the daemon only through the public gRPC API.

mod client;
mod commands;
mod completion;
mod failure;
mod files;
mod images;
mod jsonpath;
mod liveness;
mod objects;
mod pod_choice;
mod pod_view;
mod render;
mod resources;
mod selector;
mod target;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};

use crate::model::{Invalid, parse_duration};
use crate::transport::{TlsFlags, parse_host_and_port};
use commands::{
    adopt, apply, attach, delete, describe, diff, discover, doctor, edit, exec, export, get, history, label,
    logs, park, patch, recommend, resize, run, set, top, version, wait,
};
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

/// The options that all commands share.
#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct Context {
    /// The daemon's socket [default: /run/resizelet/resizelet.sock]
    #[arg(long, global = true, env = "RESIZELET_SOCKET", value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Connect to a daemon over TCP instead; needs the three --tls flags
    #[arg(long, global = true, value_name = "HOST:PORT", value_parser = parse_host_and_port)]
    server: Option<String>,
    #[command(flatten)]
    tls: TlsFlags,
    /// The namespace to act in [default: default]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// Give up, with exit code 1, once the daemon has not answered for this long; 0 never does
    #[arg(long, global = true, value_name = "DURATION", default_value = "20s", value_parser = parse_timeout)]
    request_timeout: Duration,
    /// The first connection that the command has made.
    #[arg(skip)]
    client: OnceLock<client::Client>,
}

/// As for kubectl, a plain number is in seconds.
fn parse_timeout(text: &str) -> Result<Duration, Invalid> {
    text.parse::<u32>()
        .map_or_else(|_| parse_duration(text), |seconds| Ok(Duration::from_secs(seconds.into())))
}

// `defer` makes clap build only the flags of the command that is run. With it, a doc comment on a command's
// struct of flags would replace the summary below, so those structs have none.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// List the services, user slices and containers of this machine, with their usage and limits
    Discover(discover::Arguments),
    /// Draw what a pod, a unit or a container has used
    History(history::Arguments),
    /// Say what size each workload should have, and apply that if asked
    Recommend(recommend::Arguments),
    /// Start a command or an image as a pod that can be resized freely
    Run(run::Arguments),
    /// Manage the limits of a systemd unit, a Docker or Podman container or a cgroup, or of all that match a pattern
    Adopt(adopt::Arguments),
    /// Stop managing an adopted pod or the pods of a rule, and leave the workloads running
    Release(adopt::ReleaseArguments),
    /// Change the CPU or memory of a running pod
    Resize(resize::Arguments),
    /// Resize a pod with a patch, as kubectl does
    Patch(patch::Arguments),
    /// Resize pods, as kubectl set resources does
    #[command(subcommand)]
    Set(set::Command),
    /// Change a pod or another object in an editor
    Edit(edit::Arguments),
    /// Set or remove labels of pods or namespaces
    Label(label::Arguments),
    /// Set or remove annotations of pods
    Annotate(label::Arguments),
    /// Cancel a resize that is pending, held or on trial, or end a timed resize now
    Cancel(resize::PodArguments),
    /// Free an idle pod's CPU, cache and spare memory, and keep its processes
    Park(resize::PodArguments),
    /// Return a parked pod to its earlier size
    Wake(park::WakeArguments),
    /// Create pods from manifests, or resize them to match
    Apply(apply::Arguments),
    /// Create objects that do not exist yet from manifests, or create a namespace
    Create(apply::CreateArguments),
    /// Show what apply would change
    Diff(diff::Arguments),
    /// Print manifests that make the pods, rules and other objects again
    Export(export::Arguments),
    /// List pods, rules, the node, events, namespaces, priority classes, limit ranges or quotas
    Get(get::Arguments),
    /// List what has happened to pods, in words
    Events(get::EventsArguments),
    /// Show a pod or the node in detail
    Describe(describe::Arguments),
    /// Wait until pods are ready, resized or deleted
    Wait(wait::Arguments),
    /// Print a container's output
    Logs(logs::Arguments),
    /// Run a command inside a container
    Exec(exec::ExecArguments),
    /// Move a running process into a container's cgroup
    Join(exec::JoinArguments),
    /// Delete pods or other objects, and wait until they are gone
    Delete(delete::Arguments),
    /// Watch the node's allocation, and each pod's usage, throttling and pressure
    Top(top::Arguments),
    /// Check the machine and the daemon, and say how to fix each problem
    Doctor,
    /// Print the versions of resizectl and of the daemon
    Version(version::Arguments),
    /// Print the names of the pods that could end a command line. The completion scripts call this
    #[command(hide = true)]
    CompletePods {
        #[arg(last = true)]
        words: Vec<String>,
    },
    /// Print a shell completion script
    Completion {
        /// The shell that will run the script
        shell: clap_complete::Shell,
    },
}

pub fn command() -> clap::Command {
    Arguments::command()
}

pub fn main() -> ExitCode {
    let Arguments { context, command } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        // With --attach, a usage error must not look like one of the command's own exit codes.
        Err(error) if error.use_stderr() && asks_to_attach() => {
            let _ = error.print();
            return Exit::ATTACH_FAILED.into();
        }
        Err(error) => error.exit(),
    };
    let result = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime.block_on(command.run_while_daemon_answers(&context)),
        Err(cause) => Err(Failure::other(cause)),
    };
    result.unwrap_or_else(Failure::report).into()
}

fn asks_to_attach() -> bool {
    let has = |wanted: &str| std::env::args_os().take_while(|word| word != "--").any(|word| word == wanted);
    has("--attach") || (has("run") && (has("--stdin") || has("-i")))
}

impl Command {
    async fn run_while_daemon_answers(self, context: &Context) -> Result<Exit, Failure> {
        let (timeout, exit) = match &self {
            // An attached command outlasts a restart of the daemon, such as by its watchdog.
            Self::Run(arguments) if arguments.attaches() => {
                (context.request_timeout.max(attach::RECONNECT_TIMEOUT), Exit::ATTACH_FAILED)
            }
            _ => (context.request_timeout, Exit::FAILED),
        };
        tokio::select! {
            result = self.run(context) => result,
            failure = liveness::until_daemon_is_silent(context, timeout), if !context.request_timeout.is_zero() => {
                Err(Failure { exit, ..failure })
            }
        }
    }

    async fn run(self, context: &Context) -> Result<Exit, Failure> {
        match self {
            Self::Discover(arguments) => discover::run(context, arguments).await,
            Self::History(arguments) => history::run(context, arguments).await,
            Self::Recommend(arguments) => recommend::run(context, arguments).await,
            Self::Run(arguments) => run::run(context, arguments).await,
            Self::Adopt(arguments) => adopt::adopt(context, arguments).await,
            Self::Release(arguments) => adopt::release(context, arguments).await,
            Self::Resize(arguments) => resize::run(context, arguments).await,
            Self::Patch(arguments) => patch::run(context, arguments).await,
            Self::Cancel(arguments) => resize::cancel(context, arguments).await,
            Self::Park(arguments) => park::park(context, arguments).await,
            Self::Wake(arguments) => park::wake(context, arguments).await,
            Self::Apply(arguments) => apply::apply(context, arguments).await,
            Self::Create(arguments) => apply::create(context, arguments).await,
            Self::Diff(arguments) => diff::run(context, arguments).await,
            Self::Export(arguments) => export::run(context, arguments).await,
            Self::Wait(arguments) => wait::run(context, arguments).await,
            Self::Logs(arguments) => logs::run(context, arguments).await,
            Self::Exec(arguments) => exec::exec(context, arguments).await,
            Self::Join(arguments) => exec::join(context, arguments).await,
            Self::Get(arguments) => get::run(context, arguments).await,
            Self::Describe(arguments) => describe::run(context, arguments).await,
            Self::Top(arguments) => top::run(context, arguments).await,
            Self::Doctor => doctor::run(context).await,
            Self::Set(command) => set::run(context, command).await,
            Self::Edit(arguments) => edit::run(context, arguments).await,
            Self::Label(arguments) => label::run(context, arguments, label::Map::Labels).await,
            Self::Annotate(arguments) => label::run(context, arguments, label::Map::Annotations).await,
            Self::Events(arguments) => get::events(context, arguments).await,
            Self::Version(arguments) => version::run(context, arguments).await,
            Self::Completion { shell } => completion::print_script(shell, command()),
            Self::CompletePods { words } => completion::print_pods(command(), &words).await,
            Self::Delete(arguments) => delete::run(context, arguments).await,
        }
    }
}

impl Context {
    fn namespace(&self) -> &str {
        crate::model::namespace_or_default(self.namespace.as_deref().unwrap_or_default())
    }
}
