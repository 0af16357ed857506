//! Runs a command in the container of an image, with the user, environment and confinement of its first process.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ExitCode, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use super::folder::read_pid;
use super::image::crun;
use super::oci::set_variables;
use super::{Request, RunFolder, failed};
use crate::model::{duration_text, parse_duration};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Arguments {
    folder: PathBuf,
    #[arg(long)]
    stdin: bool,
    #[arg(long)]
    tty: bool,
    #[arg(long)]
    env: Vec<String>,
    /// It counts from when the command is in the container.
    #[arg(long, value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, String> {
    let folder = RunFolder::at(arguments.folder.clone());
    let Request::Image(request) = folder.request()? else {
        return Err("the container runs no image".to_owned());
    };
    let process = process_file(&folder, arguments).map_err(failed("read the container's config"))?;
    let mut command = crun(&request.crun);
    command.args(["exec", "--process", &format!("/proc/self/fd/{}", process.as_raw_fd())]);
    if arguments.tty {
        return Err(format!("cannot run crun: {}", command.arg("--tty").arg(&request.id).exec()));
    }
    // crun would give the caller's own files to the container's user, so the command gets pipes in their place.
    command.stdin(if arguments.stdin { Stdio::piped() } else { Stdio::null() });
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let pid_file = folder.path().join(format!("enter-{}", std::process::id()));
    command.arg("--pid-file").arg(&pid_file).arg(&request.id);
    let signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])
        .map_err(failed("catch signals"))?;
    let result = command.spawn().and_then(|child| supervise(child, signals, &pid_file, arguments.timeout));
    let _ = fs::remove_file(pid_file);
    result.map_err(|cause| cause.to_string())
}

/// The file is in memory, so a probe works on a full disk, and crun inherits it.
fn process_file(folder: &RunFolder, arguments: &Arguments) -> io::Result<File> {
    let mut config: Value = serde_json::from_slice(&fs::read(folder.oci_config())?)?;
    let process =
        config.get_mut("process").filter(|process| process.is_object()).ok_or(io::ErrorKind::InvalidData)?;
    let mut env: Vec<String> = serde_json::from_value(process["env"].take())?;
    let own = ["RESIZELET_CGROUP=/sys/fs/cgroup".to_owned()];
    let terminal = std::env::var("TERM").ok().filter(|_| arguments.tty).map(|term| format!("TERM={term}"));
    set_variables(&mut env, own.into_iter().chain(terminal).chain(arguments.env.iter().cloned()));
    process["env"] = env.into();
    process["args"] = arguments.command.clone().into();
    process["terminal"] = arguments.tty.into();
    let mut file = File::from(memfd_create("process", MemfdFlags::empty())?);
    file.write_all(process.to_string().as_bytes())?;
    Ok(file)
}

/// Passes on input, output and signals, and returns the command's exit code.
fn supervise(
    mut crun: Child,
    mut signals: Signals,
    pid_file: &Path,
    timeout: Option<Duration>,
) -> io::Result<ExitCode> {
    crun.stdin.take().map(|pipe| copy(io::stdin(), pipe)).transpose()?;
    let stdout = crun.stdout.take().map(|pipe| copy(pipe, io::stdout())).transpose()?;
    let stderr = crun.stderr.take().map(|pipe| copy(pipe, io::stderr())).transpose()?;
    let mut entered: Option<(Pid, Instant)> = None;
    let status = loop {
        if let Some(status) = crun.try_wait()? {
            break status;
        }
        entered = entered.or_else(|| Some((Pid::from_raw(read_pid(pid_file)?), Instant::now())));
        // The command leads a process group. crun has not ended, so that group's id has not been given out again.
        for signal in signals.pending().filter_map(|number| Signal::try_from(number).ok()) {
            let _ = match entered {
                Some((leader, _)) => killpg(leader, signal),
                None => kill(Pid::from_raw(crun.id().cast_signed()), signal),
            };
        }
        if let Some(((leader, since), timeout)) = entered.zip(timeout)
            && since.elapsed() >= timeout
        {
            let _ = killpg(leader, Signal::SIGKILL);
            return Err(io::Error::other(format!(
                "it did not end within {}, and was killed",
                duration_text(timeout)
            )));
        }
        thread::sleep(entered.map_or(POLL_INTERVAL, |(_, since)| {
            (since.elapsed() / 8).clamp(POLL_INTERVAL, 10 * POLL_INTERVAL)
        }));
    };
    // As on the host, a probe's or a hook's other processes end with it.
    if let Some(leader) = read_pid(pid_file).filter(|_| timeout.is_some()) {
        let _ = killpg(Pid::from_raw(leader), Signal::SIGKILL);
    }
    // As in a pipeline, the output ends when the last process has closed it.
    while stdout.iter().chain(&stderr).any(|copy| !copy.is_finished()) && signals.pending().next().is_none() {
        thread::sleep(POLL_INTERVAL);
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX)))
}

/// The thread ends when either side is closed, and closes the other.
fn copy(
    mut from: impl Read + Send + 'static,
    mut to: impl Write + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().spawn(move || {
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && to.write_all(&buffer[..length]).and_then(|()| to.flush()).is_ok()
        {}
    })
}
