//! Reads a run's log, while it is written and its segments are removed.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use jiff::Timestamp;

use super::{LOST_TAG, SEGMENT_BYTES, SEGMENTS, Stream, remove_segment, segment_path, segments};

/// This exceeds the longest record, which is one read from a pipe.
const READ_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LogPosition {
    pub run: u32,
    pub segment: u64,
    pub offset: u64,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct LogBatch {
    /// Consecutive output of one stream is joined.
    pub chunks: Vec<(Stream, Vec<u8>)>,
    /// Some output before this batch was dropped, or was removed before it was read.
    pub gap: bool,
}

pub struct LogReader {
    dir: PathBuf,
    pub position: LogPosition,
    /// The file is held open, so that a segment that is removed can still be read to its end.
    file: Option<File>,
    /// The reader removes the segments that it has finished, down to the usual number.
    release: bool,
    times: Times,
}

/// What the reader does with the time at which a line was begun.
#[derive(Default)]
struct Times {
    since: Option<Timestamp>,
    are_shown: bool,
    /// For each stream that is in the middle of a line, whether that line is wanted.
    open_lines: [Option<bool>; 2],
}

impl Times {
    /// Returns what goes before the text of a record, or `None` if the record is left out.
    fn prefix(&mut self, time: &[u8], stream: Stream, ends_line: bool) -> Option<Vec<u8>> {
        let is_recent = |since| {
            str::from_utf8(time)
                .ok()
                .and_then(|text| text.parse::<Timestamp>().ok())
                .is_some_and(|at| at >= since)
        };
        let open = &mut self.open_lines[stream as usize];
        let is_wanted = open.unwrap_or_else(|| self.since.is_none_or(is_recent));
        let begins_line = std::mem::replace(open, (!ends_line).then_some(is_wanted)).is_none();
        is_wanted.then(|| if begins_line && self.are_shown { [time, b" "].concat() } else { Vec::new() })
    }
}

impl LogReader {
    pub fn new(dir: PathBuf, position: LogPosition, release: bool) -> Self {
        Self { dir, position, file: None, release, times: Times::default() }
    }

    /// Leaves out the lines from before `since`, and with `are_shown` puts its time before each line.
    pub fn with_times(self, since: Option<Timestamp>, are_shown: bool) -> Self {
        Self { times: Times { since, are_shown, ..Times::default() }, ..self }
    }

    /// Reads the next output. The batch has no chunks if there is none yet.
    pub fn read(&mut self) -> io::Result<LogBatch> {
        let mut batch = LogBatch::default();
        loop {
            let LogPosition { run, segment, offset } = self.position;
            if self.file.is_none() {
                self.file = match File::open(segment_path(&self.dir, run, segment)) {
                    Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
                    opened => Some(opened?),
                };
            }
            // The later segment is looked for before the read, because once it exists, this one is complete.
            let later = || {
                segments(&self.dir)
                    .filter(|&found| found.0 == run && found.1 > segment)
                    .map(|found| found.1)
                    .min()
            };
            let is_removed = match &self.file {
                Some(file) => file.metadata()?.nlink() == 0,
                None => true,
            };
            let next = (is_removed || offset >= SEGMENT_BYTES).then(later).flatten();

            self.position.offset += self
                .file
                .as_ref()
                .map_or(Ok(0), |file| read_records(file, offset, &mut self.times, &mut batch))?;
            let is_at_end = self.position.offset == offset;
            if !is_at_end && batch.chunks.is_empty() {
                continue;
            }
            let Some(next) = next.filter(|_| is_at_end) else {
                // The pod was deleted, and with it whatever followed this full segment.
                batch.gap |= is_at_end && offset >= SEGMENT_BYTES && !self.dir.exists();
                return Ok(batch);
            };
            batch.gap |= self.file.take().is_none() || next > segment + 1;
            remove_segment(&self.dir, run, next.checked_sub(SEGMENTS).filter(|_| self.release));
            self.position = LogPosition { run, segment: next, offset: 0 };
        }
    }
}

/// Adds the whole records at `offset` to `batch`, and returns their length. It stops before a gap, which
/// belongs to the next batch.
fn read_records(file: &File, offset: u64, times: &mut Times, batch: &mut LogBatch) -> io::Result<u64> {
    let waiting = usize::try_from(file.metadata()?.len().saturating_sub(offset)).unwrap_or(READ_BYTES);
    let mut buffer = vec![0; waiting.min(READ_BYTES)];
    let length = file.read_at(&mut buffer, offset)?;
    let whole = buffer[..length].iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
    let mut taken = 0;
    for record in buffer[..whole].split_inclusive(|&byte| byte == b'\n') {
        taken += record.len();
        let mut parts = record.splitn(4, |&byte| byte == b' ');
        let [Some(time), Some(stream), Some(tag), Some(line)] = std::array::from_fn(|_| parts.next()) else {
            continue;
        };
        if tag == LOST_TAG.as_bytes() {
            if !batch.chunks.is_empty() {
                return Ok((taken - record.len()) as u64);
            }
            batch.gap = true;
            continue;
        }
        let stream = if stream == Stream::Stderr.name().as_bytes() { Stream::Stderr } else { Stream::Stdout };
        let text = if tag == b"P" { &line[..line.len() - 1] } else { line };
        let Some(prefix) = times.prefix(time, stream, tag != b"P") else { continue };
        match batch.chunks.last_mut() {
            Some((last, data)) if *last == stream => data.extend(prefix.iter().chain(text)),
            _ => batch.chunks.push((stream, [&prefix, text].concat())),
        }
    }
    Ok(whole as u64)
}
