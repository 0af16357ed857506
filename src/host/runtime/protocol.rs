//! The messages between the daemon and the keeper. Each is one line of JSON.
//!
//! A keeper outlives upgrades, so a new daemon must understand an old keeper. Add variants and fields, but
//! never rename or remove one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Launch, Program};
use crate::model::{Run, Uid};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The keeper answers with a `Run`. Asking for the same run again starts nothing.
    Start(Box<Launch>),
    /// The pod is deleted, so the keeper drops its runs.
    Forget(Uid),
    /// The keeper answers with a `Done` with the same id.
    Do(Uid, Box<Exec>),
}

/// A hook or a probe. The keeper runs it, so that the hardening of the daemon's unit does not apply to it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Exec {
    pub program: Program,
    pub timeout: Duration,
    /// Names the container that it is for. The keeper limits how many run for one container.
    #[serde(default)]
    pub container: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromKeeper {
    Done(Uid, Result<(), String>),
    #[serde(untagged)]
    Report(Report),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The first message of a connection: the latest run of each container.
    AllRuns(Vec<Run>),
    /// A run has begun or ended. Once it has ended, its cgroup is empty and its log complete.
    Run(Box<Run>),
}

pub fn to_line(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
