//! Writes a run's log, within its own limit and the disk's.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::{LOST_TAG, SEGMENT_BYTES, SEGMENTS, Stream, remove_segment, segment_path, segments};
use crate::host::runtime::DiskSpace;

/// An attached run keeps more, because its client wants all the output and may fall behind.
const SEGMENTS_IF_ATTACHED: u64 = 200;
/// A container with less log than this may use half of the space that is kept free. So it still logs when
/// another container has taken the rest of the disk.
const SMALL_LOG_BYTES: u64 = 256 << 10;

pub struct LogWriter {
    dir: PathBuf,
    run: u32,
    segment: u64,
    /// The current segment and its length. It is opened at the first output.
    file: Option<(File, u64)>,
    loss: Loss,
    has_reported_loss: bool,
    kept: u64,
    pub(super) disk_space: fn(&Path) -> io::Result<DiskSpace>,
}

/// Whether output has been dropped since the last that was written, and whether the log says so.
#[derive(PartialEq, Eq)]
enum Loss {
    None,
    Unmarked,
    Marked,
}

struct Segment {
    run: u32,
    number: u64,
    bytes: u64,
}

impl LogWriter {
    /// Continues after whatever the run has logged so far.
    pub fn new(dir: &Path, run: u32, attached: bool) -> Self {
        let mut last = 0;
        for (of_run, segment) in segments(dir) {
            if of_run == run {
                last = last.max(segment);
            } else if of_run.saturating_add(1) < run {
                remove_segment(dir, of_run, Some(segment));
            }
        }
        let kept = if attached { SEGMENTS_IF_ATTACHED } else { SEGMENTS };
        Self {
            dir: dir.to_owned(),
            run,
            segment: last,
            file: None,
            loss: Loss::None,
            has_reported_loss: false,
            kept,
            disk_space: DiskSpace::of,
        }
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
        self.mark_loss(&prefix);
        match self.make_room(records.len() as u64).and_then(|()| self.write(&records)) {
            Ok(()) if self.loss == Loss::Marked => self.loss = Loss::None,
            Ok(()) => {}
            Err(cause) => {
                if !std::mem::replace(&mut self.has_reported_loss, true) {
                    tracing::error!(%cause, dir = %self.dir.display(), "dropping output that cannot be logged");
                }
                if self.loss == Loss::None {
                    self.loss = Loss::Unmarked;
                }
            }
        }
        self.mark_loss(&prefix);
    }

    fn mark_loss(&mut self, prefix: &str) {
        if self.loss == Loss::Unmarked && self.write(format!("{prefix}{LOST_TAG} \n").as_bytes()).is_ok() {
            self.loss = Loss::Marked;
        }
    }

    /// On a disk that is nearly full, new output takes the place of the container's own oldest output.
    fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        let disk = (self.disk_space)(&self.dir)?;
        let mut missing = (disk.kept_free() + bytes).saturating_sub(disk.available);
        if missing == 0 || disk.is_unlimited() {
            return Ok(());
        }
        let own = self.own_segments();
        let own_bytes: u64 = own.iter().map(|segment| segment.bytes).sum();
        if own_bytes < SMALL_LOG_BYTES && missing <= disk.kept_free() / 2 {
            return Ok(());
        } else if own_bytes < missing {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is nearly full"));
        }
        for Segment { run, number, bytes } in own {
            if missing == 0 {
                break;
            }
            remove_segment(&self.dir, run, Some(number));
            missing = missing.saturating_sub(bytes);
            if run == self.run && number == self.segment {
                self.file = None;
                self.segment += 1;
            }
        }
        Ok(())
    }

    /// The container's segments, oldest first.
    fn own_segments(&self) -> Vec<Segment> {
        let measure = |(run, number)| {
            Some(Segment { run, number, bytes: segment_path(&self.dir, run, number).metadata().ok()?.len() })
        };
        let mut own: Vec<_> = segments(&self.dir).filter_map(measure).collect();
        own.sort_unstable_by_key(|segment| (segment.run, segment.number));
        own
    }

    fn write(&mut self, records: &[u8]) -> io::Result<()> {
        if self.file.take_if(|(_, length)| *length >= SEGMENT_BYTES).is_some() {
            self.segment += 1;
            remove_segment(&self.dir, self.run, self.segment.checked_sub(self.kept));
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
        // Half a record would corrupt the next one too, so a failed write is truncated away.
        file.write_all(records).inspect_err(|_| drop(file.set_len(*length)))?;
        *length += records.len() as u64;
        Ok(())
    }
}
