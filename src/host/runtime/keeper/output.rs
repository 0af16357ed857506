//! Copies a run's standard output and error into its log.
//!
//! They are named pipes that the workload holds open for reading too. So a keeper's death sends it
//! no SIGPIPE, and the next keeper can open the same pipes and carry on.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use jiff::Timestamp;
use nix::errno::Errno;
use nix::libc::O_NONBLOCK;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use tokio::io::unix::AsyncFd;

use super::cpu_budget::CpuBudget;
use super::watch_readable;
use crate::host::runtime::log::{LogWriter, Stream};

/// A pipe holds 64 KiB unless its writer enlarges it, up to 1 MiB.
const READ_SIZE: usize = 16 * 1024;
const READS_TO_DRAIN: usize = 64;

pub struct Output {
    pipes: [AsyncFd<OwnedFd>; 2],
    log: LogWriter,
}

/// Opens the workload's ends of the pipes. They belong to `owner`, so that it can open `/dev/stdout`.
pub fn workload_ends(dir: &Path, owner: Option<u32>) -> io::Result<[File; 2]> {
    let open = |stream: Stream| {
        let path = dir.join(stream.name());
        match mkfifo(&path, Mode::from_bits_truncate(0o600)) {
            Ok(()) | Err(Errno::EEXIST) => {}
            Err(errno) => return Err(io::Error::from(errno)),
        }
        std::os::unix::fs::chown(&path, owner, None)?;
        File::options().read(true).write(true).open(path)
    };
    Ok([open(Stream::Stdout)?, open(Stream::Stderr)?])
}

impl Output {
    pub fn open(dir: &Path, run: u32, attached: bool) -> io::Result<Self> {
        let open = |stream: Stream| {
            let pipe = File::options()
                .read(true)
                .write(true)
                .custom_flags(O_NONBLOCK)
                .open(dir.join(stream.name()))?;
            watch_readable(pipe.into())
        };
        Ok(Self {
            pipes: [open(Stream::Stdout)?, open(Stream::Stderr)?],
            log: LogWriter::new(dir, run, attached),
        })
    }

    /// Copies until an error. It is safe to cancel, since it writes what it reads before it next waits.
    pub async fn copy(&mut self, mut budget: CpuBudget) -> io::Result<std::convert::Infallible> {
        loop {
            let (stream, mut ready) = tokio::select! {
                ready = self.pipes[0].readable() => (Stream::Stdout, ready?),
                ready = self.pipes[1].readable() => (Stream::Stderr, ready?),
            };
            let copy = || ready.try_io(|pipe| copy_once(pipe.get_ref(), stream, &mut self.log));
            if let Ok(result) = budget.spend(copy) {
                result?;
            }
            budget.wait().await;
        }
    }

    /// Copies what the pipes still hold.
    pub fn drain(&mut self) {
        for (pipe, stream) in self.pipes.iter().zip([Stream::Stdout, Stream::Stderr]) {
            let _ = (0..READS_TO_DRAIN).try_for_each(|_| copy_once(pipe.get_ref(), stream, &mut self.log));
        }
    }
}

fn copy_once(pipe: &OwnedFd, stream: Stream, log: &mut LogWriter) -> io::Result<()> {
    let mut buffer = [0; READ_SIZE];
    let length = nix::unistd::read(pipe, &mut buffer)?;
    log.append(stream, &buffer[..length], Timestamp::now());
    Ok(())
}
