//! How a command ends.

use std::fmt::Display;
use std::process::ExitCode;

use tonic::{Code, Status};

use super::output::complain;
use crate::model::Invalid;

/// The exit codes are part of the interface.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Exit(pub u8);

impl Exit {
    pub const SUCCESS: Self = Self(0);
    pub const FAILED: Self = Self(1);
    pub const INVALID: Self = Self(2);
    pub const DEFERRED: Self = Self(3);
    pub const INFEASIBLE: Self = Self(4);
    pub const HELD: Self = Self(5);

    /// Of several results, the first that is no success counts.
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
    /// Empty if there is nothing to say.
    pub message: String,
}

impl Failure {
    pub fn other(why: impl Display) -> Self {
        Self { exit: Exit::FAILED, message: why.to_string() }
    }

    pub fn report(self) -> Exit {
        if !self.message.is_empty() {
            complain(format_args!("error: {}", self.message));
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
        const UNCERTAIN: &str = "a change may or may not have been stored, and is safe to repeat";
        match status.code() {
            // Only a status that was made on our side has a source.
            _ if std::error::Error::source(&status).is_some() => {
                Self::other(format_args!("lost the connection to resizelet; {UNCERTAIN}"))
            }
            Code::Unavailable => Self::other(format_args!("{}; {UNCERTAIN}", status.message())),
            Code::InvalidArgument => Invalid(status.message().to_owned()).into(),
            Code::Unimplemented => Self::other(
                "what listens on the socket does not know this call; is it resizelet, and as new as resizectl?",
            ),
            _ => Self::other(status.message()),
        }
    }
}
