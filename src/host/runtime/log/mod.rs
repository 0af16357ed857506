//! A container's output on disk.
//!
//! Each run writes numbered segments, `<run>.<segment>.log`, in the format of container runtimes:
//! `<time> <stdout|stderr> <F|P> <text>`, where `P` marks text that no newline ended. An empty record
//! with the tag `P:lost` stands where output was dropped.

mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

pub use reader::{LogPosition, LogReader};
pub use writer::LogWriter;

/// A run keeps its last two segments, and a container its last two runs.
const SEGMENT_BYTES: u64 = 5 << 20;
const SEGMENTS: u64 = 2;
const LOST_TAG: &str = "P:lost";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

fn segment_path(dir: &Path, run: u32, segment: u64) -> PathBuf {
    dir.join(format!("{run}.{segment}.log"))
}

fn remove_segment(dir: &Path, run: u32, segment: Option<u64>) {
    // The writer and a reader may both try to remove it, so a failure is ignored.
    if let Some(segment) = segment {
        let _ = fs::remove_file(segment_path(dir, run, segment));
    }
}

/// The run and the number of every segment in `dir`.
fn segments(dir: &Path) -> impl Iterator<Item = (u32, u64)> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name();
        let (run, segment) = name.to_str()?.strip_suffix(".log")?.split_once('.')?;
        Some((run.parse().ok()?, segment.parse().ok()?))
    })
}

/// Frees the disk space of a container's logs, and returns whether there were any.
pub fn discard_logs(dir: &Path) -> bool {
    let all: Vec<_> = segments(dir).collect();
    for &(run, segment) in &all {
        // Removing a file frees nothing while the keeper or a reader has it open.
        let _ = File::options().write(true).truncate(true).open(segment_path(dir, run, segment));
        remove_segment(dir, run, Some(segment));
    }
    !all.is_empty()
}
