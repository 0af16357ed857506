//! Becomes a program of the host.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, fchown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::folder::StartReport;
use super::{HostRequest, failed};
use crate::model::CallerPipe;

/// For a confined pod, every file is looked at with its creator's rights alone.
pub fn exec(request: &HostRequest, report: &mut StartReport) -> Result<Infallible, String> {
    let HostRequest { program, stdin, is_confined } = request;
    if !is_confined {
        take_stdin(*stdin)?;
    }
    if let Some(who) = &program.identity {
        // The pipes must be the user's, so that the program can open `/dev/stdout`.
        let give_pipes =
            fchown(io::stdout(), Some(who.uid), None).and(fchown(io::stderr(), Some(who.uid), None));
        give_pipes.and_then(|()| who.assume()).map_err(failed(format_args!("become user {}", who.uid)))?;
    }
    if *is_confined {
        nix::sys::prctl::set_no_new_privs().map_err(failed("give up new privileges"))?;
        take_stdin(*stdin)?;
    }
    std::env::set_current_dir(&program.dir)
        .map_err(failed(format_args!("enter its working directory {:?}", program.dir)))?;
    let mut command = Command::new(program.locate().map_err(|why| why.0)?);
    let (name, args) = program.argv.split_first().ok_or("the command is empty")?;
    command.arg0(name).args(args).env_clear().envs(program.env.iter().cloned());
    report.succeed().map_err(failed("record its start"))?;
    Err(format!("cannot run {name:?}: {}", command.exec()))
}

/// Makes the caller's pipe this process's standard input.
pub fn take_stdin(pipe: Option<CallerPipe>) -> Result<(), String> {
    let Some(CallerPipe { pid, descriptor, inode }) = pipe else { return Ok(()) };
    let take = || {
        let path = format!("/proc/{pid}/fd/{descriptor}");
        let is_the_pipe = |file: std::fs::Metadata| file.file_type().is_fifo() && file.ino() == inode;
        // Opening something else could block, or act on a device.
        let file = is_the_pipe(std::fs::metadata(&path)?).then(|| File::open(&path)).transpose()?;
        match file.filter(|file| file.metadata().is_ok_and(is_the_pipe)) {
            Some(file) => Ok(nix::unistd::dup2_stdin(file)?),
            None => Err(io::Error::other("that is not its pipe")),
        }
    };
    take().map_err(failed(format_args!("take standard input from process {pid}, which may have ended")))
}
