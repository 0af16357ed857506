//! Exit codes, and the errors that end a command.

use std::fmt::Display;
use std::process::ExitCode;

use tonic::{Code, Status};

use crate::cli::render::output::print_stderr;
use crate::model::Invalid;

/// An exit code. Scripts rely on these numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Exit(pub u8);

impl Exit {
    pub const SUCCESS: Self = Self(0);
    pub const FAILED: Self = Self(1);
    pub const INVALID: Self = Self(2);
    pub const DEFERRED: Self = Self(3);
    pub const INFEASIBLE: Self = Self(4);
    pub const HELD: Self = Self(5);
    /// `run --attach` ends with this after its `--timeout`, as timeout(1) does.
    pub const TIMED_OUT: Self = Self(124);
    /// `run --attach` exits with this if resizectl fails, rather than the command that it runs.
    pub const ATTACH_FAILED: Self = Self(125);

    /// Combines two results. The first failure wins.
    pub fn and(self, next: Self) -> Self {
        if self == Self::SUCCESS { next } else { self }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.0.into()
    }
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    /// If the message is empty, nothing is printed.
    pub message: String,
}

impl Failure {
    pub fn other(why: impl Display) -> Self {
        Self { exit: Exit::FAILED, message: why.to_string() }
    }

    pub fn report(self) -> Exit {
        if !self.message.is_empty() {
            print_stderr(format_args!("error: {}", self.message));
        }
        self.exit
    }
}

impl From<Invalid> for Failure {
    fn from(Invalid(message): Invalid) -> Self {
        Self { exit: Exit::INVALID, message }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match status.code() {
            _ if is_disconnection(&status) => Self::other(
                "lost the connection to resizelet. If you asked for a change, it may have been stored; ask again once it is back",
            ),
            Code::InvalidArgument => Invalid(status.message().to_owned()).into(),
            Code::OutOfRange => {
                Invalid(format!("the request is too large for resizelet: {}", status.message())).into()
            }
            Code::Unimplemented => Self::other(
                "the server does not know this call; check that it is resizelet, and is not older than resizectl",
            ),
            _ => Self::other(status.message()),
        }
    }
}

/// Returns whether the daemon has stopped or crashed. A status has a source only if the client's transport
/// created it.
pub fn is_disconnection(status: &Status) -> bool {
    status.code() == Code::Unavailable || std::error::Error::source(status).is_some()
}
