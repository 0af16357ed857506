use jiff::Timestamp;

use super::reader::LogBatch;
use super::*;
use crate::host::runtime::DiskSpace;

fn sorted_segments(dir: &Path) -> Vec<(u32, u64)> {
    let mut found: Vec<_> = segments(dir).collect();
    found.sort_unstable();
    found
}

#[test]
fn records_mark_stream_and_line_ends() {
    let dir = tempfile::tempdir().unwrap();
    LogWriter::new(dir.path(), 1, false).append(Stream::Stderr, b"one\n\ntw", Timestamp::UNIX_EPOCH);
    let at = "1970-01-01T00:00:00.000000000Z";
    let expected = format!("{at} stderr F one\n{at} stderr F \n{at} stderr P tw\n");
    assert_eq!(fs::read_to_string(dir.path().join("1.0.log")).unwrap(), expected);
}

/// All that is left of standard output, and whether any was lost.
fn read_all(reader: &mut LogReader) -> (Vec<u8>, bool) {
    let batches: Vec<_> =
        std::iter::from_fn(|| Some(reader.read().unwrap()).filter(|batch| !batch.chunks.is_empty()))
            .collect();
    let chunks =
        batches.iter().flat_map(|batch| &batch.chunks).filter(|(stream, _)| *stream == Stream::Stdout);
    (chunks.flat_map(|(_, data)| data).copied().collect(), batches.iter().any(|batch| batch.gap))
}

#[test]
fn a_reader_gets_the_very_bytes_or_is_told_of_a_gap() {
    let output: Vec<u8> = (0..=255).cycle().take(14 << 20).collect();
    for attached in [true, false] {
        let dir = tempfile::tempdir().unwrap();
        let mut reader =
            LogReader::new(dir.path().into(), LogPosition { run: 1, ..Default::default() }, true);
        assert_eq!(reader.read().unwrap(), LogBatch::default());
        let mut log = LogWriter::new(dir.path(), 1, attached);
        for piece in output.chunks(16_001) {
            log.append(Stream::Stdout, piece, Timestamp::UNIX_EPOCH);
            log.append(Stream::Stderr, b"noise", Timestamp::UNIX_EPOCH);
        }
        let (read, gap) = read_all(&mut reader);
        assert!(output.ends_with(&read) && read.len() > 4 << 20);
        assert_eq!(
            (read.len() == output.len(), gap, sorted_segments(dir.path()).len()),
            (attached, !attached, 2)
        );

        log.append(Stream::Stdout, b"more", Timestamp::UNIX_EPOCH);
        assert_eq!(
            read_all(&mut LogReader::new(dir.path().into(), reader.position, false)),
            (b"more".to_vec(), false)
        );
    }
}

#[test]
fn a_reader_is_told_if_the_log_is_deleted_ahead_of_it() {
    for (mebibytes, gap) in [(4, false), (7, true)] {
        let dir = tempfile::tempdir().unwrap();
        let mut log = LogWriter::new(dir.path(), 1, true);
        (0..mebibytes * 64)
            .for_each(|_| log.append(Stream::Stdout, &[b'x'; 16 << 10], Timestamp::UNIX_EPOCH));
        let mut reader =
            LogReader::new(dir.path().into(), LogPosition { run: 1, ..Default::default() }, true);
        reader.read().unwrap();
        drop(dir);
        read_all(&mut reader);
        assert_eq!(reader.read().unwrap().gap, gap);
    }
}

#[test]
fn old_segments_and_old_runs_are_removed() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = LogWriter::new(dir.path(), 1, false);
    for _ in 0..17 {
        log.append(Stream::Stdout, &vec![b'x'; 1 << 20], Timestamp::UNIX_EPOCH);
    }
    assert_eq!(sorted_segments(dir.path()), [(1, 2), (1, 3)]);
    for run in [2, 3] {
        LogWriter::new(dir.path(), run, false).append(Stream::Stdout, b"x", Timestamp::UNIX_EPOCH);
    }
    assert_eq!(sorted_segments(dir.path()), [(2, 0), (3, 0)]);
}

/// A disk of 4Mi that holds only the files in `dir`. Logs must leave 512Ki of it.
fn small_disk(dir: &Path) -> std::io::Result<DiskSpace> {
    let used: u64 = fs::read_dir(dir)?.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    Ok(DiskSpace { available: (4_u64 << 20).saturating_sub(used), total: 4 << 20 })
}

fn log_on_small_disk(dir: &Path) -> (LogWriter, LogReader) {
    let mut log = LogWriter::new(dir, 1, true);
    log.disk_space = small_disk;
    (log, LogReader::new(dir.into(), LogPosition { run: 1, ..Default::default() }, false))
}

#[test]
fn on_a_small_disk_the_latest_output_is_kept_and_a_reader_that_keeps_up_misses_none() {
    let dir = tempfile::tempdir().unwrap();
    let (mut log, mut reader) = log_on_small_disk(dir.path());
    for byte in b'a'..=b'z' {
        let output = vec![byte; 200 << 10];
        log.append(Stream::Stdout, &output, Timestamp::UNIX_EPOCH);
        assert!(small_disk(dir.path()).unwrap().available >= 512 << 10);
        assert!(read_all(&mut reader) == (output, false));
    }
    assert_eq!(sorted_segments(dir.path()), [(1, 1)]);
}

#[test]
fn a_reader_is_told_where_output_was_dropped_for_lack_of_space() {
    let dir = tempfile::tempdir().unwrap();
    let (mut log, mut reader) = log_on_small_disk(dir.path());
    let filler = File::create(dir.path().join("filler")).unwrap();
    for (free_kibibytes, output) in [(400, "small "), (200, "dropped "), (200, "dropped "), (4096, "later")] {
        filler.set_len((4096 - free_kibibytes) << 10).unwrap();
        log.append(Stream::Stdout, output.as_bytes(), Timestamp::UNIX_EPOCH);
    }
    for (output, gap) in [("small ", false), ("later", true)] {
        assert_eq!(reader.read().unwrap(), LogBatch { chunks: vec![(Stream::Stdout, output.into())], gap });
    }
}
