//! What the long-running programs do alike.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::model::Invalid;

/// Logs to standard error while `body` runs. The exit code is 2 for bad input, and 1 for any other failure.
pub fn run(program: &str, body: impl FnOnce() -> Result<(), Box<dyn Error>>) -> ExitCode {
    // A log that cannot be written, as after the terminal has closed, is no reason to stop.
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
    let Err(error) = body() else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "{program}: {error}");
    ExitCode::from(if error.is::<Invalid>() { 2 } else { 1 })
}

/// Lets this process hold all the descriptors that it may. Returns the soft and hard limits as they were.
pub fn raise_descriptor_limit() -> io::Result<(u64, u64)> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    Ok((soft, hard))
}
