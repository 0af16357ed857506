//! A container's output on disk.
//!
//! Each run writes numbered segments, `<run>.<segment>.log`, in the format of container runtimes:
//! `<time> <stdout|stderr> <F|P> <text>`, where `P` marks text that no newline ended.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

/// A run keeps its last two segments, and a container its last two runs.
const SEGMENT_BYTES: u64 = 5 << 20;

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

/// The run and the number of every segment in `dir`.
fn segments(dir: &Path) -> impl Iterator<Item = (u32, u64)> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name();
        let (run, segment) = name.to_str()?.strip_suffix(".log")?.split_once('.')?;
        Some((run.parse().ok()?, segment.parse().ok()?))
    })
}

pub struct LogWriter {
    dir: PathBuf,
    run: u32,
    segment: u64,
    /// Opened at the first output, with its length.
    file: Option<(File, u64)>,
    failing: bool,
}

impl LogWriter {
    /// Carries on after whatever the run has logged so far.
    pub fn new(dir: &Path, run: u32) -> Self {
        let mut last = 0;
        for (of_run, segment) in segments(dir) {
            if of_run == run {
                last = last.max(segment);
            } else if of_run.saturating_add(1) < run {
                let _ = fs::remove_file(segment_path(dir, of_run, segment));
            }
        }
        Self { dir: dir.to_owned(), run, segment: last, file: None, failing: false }
    }

    /// Output that cannot be written is dropped: a full disk must not block the workload.
    pub fn append(&mut self, stream: Stream, output: &[u8], at: Timestamp) {
        let prefix = format!("{at:.9} {} ", stream.name());
        let mut records = Vec::with_capacity(output.len() + 256);
        for line in output.split_inclusive(|&byte| byte == b'\n') {
            let (tag, text) = line.strip_suffix(b"\n").map_or((b"P ", line), |text| (b"F ", text));
            for part in [prefix.as_bytes(), tag, text, b"\n"] {
                records.extend_from_slice(part);
            }
        }
        let result = self.write(&records);
        if let (Err(cause), false) = (&result, self.failing) {
            tracing::error!(%cause, dir = %self.dir.display(), "dropping output that cannot be logged");
        }
        self.failing = result.is_err();
    }

    fn write(&mut self, records: &[u8]) -> io::Result<()> {
        if self.file.take_if(|(_, length)| *length >= SEGMENT_BYTES).is_some() {
            if let Some(oldest) = self.segment.checked_sub(1) {
                let _ = fs::remove_file(segment_path(&self.dir, self.run, oldest));
            }
            self.segment += 1;
        }
        let (file, length) = match &mut self.file {
            Some(open) => open,
            closed => {
                let file = File::options().append(true).create(true).open(segment_path(
                    &self.dir,
                    self.run,
                    self.segment,
                ))?;
                let length = file.metadata()?.len();
                closed.insert((file, length))
            }
        };
        // Half a record would spoil the next one too.
        file.write_all(records).inspect_err(|_| drop(file.set_len(*length)))?;
        *length += records.len() as u64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorted_segments(dir: &Path) -> Vec<(u32, u64)> {
        let mut found: Vec<_> = segments(dir).collect();
        found.sort_unstable();
        found
    }

    #[test]
    fn records_mark_stream_and_line_ends() {
        let dir = tempfile::tempdir().unwrap();
        LogWriter::new(dir.path(), 1).append(Stream::Stderr, b"one\n\ntw", Timestamp::UNIX_EPOCH);
        let at = "1970-01-01T00:00:00.000000000Z";
        let expected = format!("{at} stderr F one\n{at} stderr F \n{at} stderr P tw\n");
        assert_eq!(fs::read_to_string(dir.path().join("1.0.log")).unwrap(), expected);
    }

    #[test]
    fn old_segments_and_old_runs_are_removed() {
        let dir = tempfile::tempdir().unwrap();
        let mut log = LogWriter::new(dir.path(), 1);
        for _ in 0..17 {
            log.append(Stream::Stdout, &vec![b'x'; 1 << 20], Timestamp::UNIX_EPOCH);
        }
        assert_eq!(sorted_segments(dir.path()), [(1, 2), (1, 3)]);
        for run in [2, 3] {
            LogWriter::new(dir.path(), run).append(Stream::Stdout, b"x", Timestamp::UNIX_EPOCH);
        }
        assert_eq!(sorted_segments(dir.path()), [(2, 0), (3, 0)]);
    }
}
