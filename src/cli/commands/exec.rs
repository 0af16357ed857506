//! `resizectl exec` and `resizectl join`.

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::unistd::{getegid, geteuid};

use crate::cli::render::output::print_status;
use crate::cli::{Context, Exit, Failure};
use crate::formats::proto;
use crate::host::runtime::Program;
use crate::model::{ContainerSpec, Credentials, Invalid};
use crate::v1;

#[derive(clap::Args)]
#[command(
    after_help = "The command shares the container's limits, environment and user. In the container of an image it sees \
    that image's files, and otherwise the host's. Its own cgroup is in $RESIZELET_CGROUP.\n\n\
    Example:\n  resizectl exec web -- sh -c 'cat $RESIZELET_CGROUP/cpu.max'"
)]
pub struct ExecArguments {
    /// The pod
    name: String,
    /// The container [default: the first]
    #[arg(short, long)]
    container: Option<String>,
    /// Pass on input from a terminal too; only the container of an image needs this
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Give the command a terminal; only the container of an image needs this
    #[arg(short, long)]
    tty: bool,
    /// The program and its arguments, after --
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

#[derive(clap::Args)]
pub struct JoinArguments {
    /// The pod
    name: String,
    /// The process to move. It ends with the container. Its existing children stay outside
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
    /// The container [default: the first]
    #[arg(short, long)]
    container: Option<String>,
}

/// This process joins the container and then executes the command, so the terminal, signals and exit code
/// need no forwarding.
pub async fn exec(context: &Context, arguments: ExecArguments) -> Result<Exit, Failure> {
    let request = v1::JoinContainerRequest {
        container: Some(context.container(&arguments.name, arguments.container.clone())?),
        pid: None,
    };
    let joined = context.connect().await?.join_container(request).await?.into_inner();
    if let Some((launcher, words)) = joined.enter_command.split_first() {
        let is_terminal = io::stdin().is_terminal();
        let mut command = Command::new(launcher);
        command.args(words).args((arguments.stdin || !is_terminal).then_some("--stdin"));
        command.args((arguments.tty && is_terminal).then_some("--tty")).arg("--").args(&arguments.command);
        return Err(Failure::other(format_args!("cannot run {launcher}: {}", command.exec())));
    }
    let (container, _) = proto::container_from_wire(joined.container.unwrap_or_default(), true)?;
    // The working directory may be one inside an image, which does not exist on the host.
    let working_dir = container.working_dir.filter(|dir| std::path::Path::new(dir).is_dir());
    let container =
        ContainerSpec { command: arguments.command.clone(), args: Vec::new(), working_dir, ..container };
    let program = Program::of(&container, Credentials { uid: geteuid().as_raw(), gid: getegid().as_raw() });

    let mut command = Command::new(program.locate()?);
    command.env_clear().envs(program.env).envs(std::env::var("TERM").map(|term| ("TERM", term)));
    command.env("RESIZELET_CGROUP", joined.cgroup_path).current_dir(program.dir);
    if let Some((name, args)) = arguments.command.split_first() {
        command.arg0(name).args(args);
    }
    if let Some(who) = program.identity {
        who.assume()
            .map_err(|cause| Failure::other(format_args!("cannot become user {}: {cause}", who.uid)))?;
    }
    Err(Invalid(format!("cannot run {:?}: {}", arguments.command.join(" "), command.exec())).into())
}

pub async fn join(
    context: &Context,
    JoinArguments { name, pid, container }: JoinArguments,
) -> Result<Exit, Failure> {
    let reference = context.container(&name, container)?;
    let request = v1::JoinContainerRequest { container: Some(reference.clone()), pid: Some(pid) };
    let joined = context.connect().await?.join_container(request).await?.into_inner();
    print_status(format_args!(
        "process {pid} joined container {} of pod/{}",
        joined.container.unwrap_or_default().name,
        reference.pod
    ));
    Ok(Exit::SUCCESS)
}
