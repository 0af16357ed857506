//! Usage histories as CSV, with a row for each sample of each workload.

mod cells;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{self, Read};

use csv::{ReaderBuilder, StringRecord, Trim};
use encoding_rs_io::DecodeReaderBytesBuilder;
use jiff::Timestamp;

use crate::model::{BUCKET_SECONDS, Bucket, Invalid, PerResource, closest, reject};

pub const MAX_FILE_BYTES: u64 = 128 << 20;
/// An export may begin with a title or a line such as `sep=;`.
const MOST_ROWS_BEFORE_HEADER: usize = 10;
const LONGEST_GAP_SECONDS: i64 = 366 * 86_400;
/// A figure in megabytes is nearly always below this.
const LEAST_PEAK_BYTES: u64 = 64 << 10;

const TIME: &str = "time";
const NAME: &str = "name";
const REQUIRED: [&str; 4] = [TIME, NAME, NUMBERS[0], NUMBERS[1]];
/// The columns that hold numbers, in the order of [`numbers`].
const NUMBERS: [&str; 12] = [
    "cpu_millicores",
    "memory_bytes",
    "cpu_peak_millicores",
    "cache_bytes",
    "refaults",
    "oom_kills",
    "cpu_periods",
    "cpu_throttled_periods",
    "cpu_limit_millicores",
    "memory_limit_bytes",
    "resizes",
    "seconds",
];

type Numbers = [Option<u64>; NUMBERS.len()];

/// The key is the workload's name.
pub type Histories = BTreeMap<String, Vec<Bucket>>;

/// Yields each column of a bucket's row but the time and the name. `None` is an empty cell.
pub fn columns(bucket: &Bucket) -> impl Iterator<Item = (&'static str, Option<u64>)> {
    NUMBERS.into_iter().zip(numbers(bucket))
}

fn numbers(bucket: &Bucket) -> Numbers {
    let if_measured = |amount| (bucket.seconds > 0).then_some(amount);
    [
        if_measured(bucket.cpu_mean),
        Some(bucket.pinned_peak),
        if_measured(bucket.cpu_peak),
        Some(bucket.cache_peak),
        Some(bucket.refaults),
        Some(bucket.oom_kills),
        Some(bucket.cpu_periods),
        Some(bucket.cpu_throttled_periods),
        bucket.limits.cpu,
        bucket.limits.memory,
        Some(bucket.resizes),
        Some(bucket.seconds.into()),
    ]
}

/// A row that does not say how long it has measured stands for a whole bucket.
fn bucket_at(time: i64, numbers: Numbers) -> Bucket {
    let [
        cpu,
        memory,
        cpu_peak,
        cache,
        refaults,
        oom_kills,
        periods,
        throttled,
        cpu_limit,
        memory_limit,
        resizes,
        seconds,
    ] = numbers;
    let seconds = seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(BUCKET_SECONDS);
    Bucket {
        start: time,
        seconds: if cpu.is_some() { seconds } else { 0 },
        cpu_mean: cpu.unwrap_or(0),
        cpu_peak: cpu_peak.max(cpu).unwrap_or(0),
        cpu_periods: periods.unwrap_or(0),
        cpu_throttled_periods: throttled.unwrap_or(0),
        pinned_peak: memory.unwrap_or(0),
        cache_peak: cache.unwrap_or(0),
        refaults: refaults.unwrap_or(0),
        oom_kills: oom_kills.unwrap_or(0),
        limits: PerResource {
            cpu: cpu_limit.filter(|&limit| limit > 0),
            memory: memory_limit.filter(|&limit| limit > 0),
        },
        resizes: resizes.unwrap_or(0),
    }
}

pub fn write(histories: &[(String, Vec<Bucket>)], out: impl io::Write) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record([TIME, NAME].iter().chain(&NUMBERS))?;
    for (name, history) in histories {
        for bucket in history {
            let time = Timestamp::from_second(bucket.start).map_err(io::Error::other)?.to_string();
            let cells =
                numbers(bucket).map(|number| number.map(|number| number.to_string()).unwrap_or_default());
            writer.write_record([&time, name].into_iter().chain(&cells))?;
        }
    }
    writer.flush()
}

/// Reads UTF-8, or UTF-16 with a byte order mark. The rows and the columns may come in any order.
pub fn read(source: impl Read) -> Result<Histories, Invalid> {
    let mut source = source.take(MAX_FILE_BYTES + 1);
    let mut text = Vec::new();
    let decoded = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(&mut source)
        .read_to_end(&mut text);
    match decoded {
        Err(cause) => reject!("cannot read it: {cause}"),
        Ok(_) if source.limit() == 0 => reject!("it is larger than {} MiB", MAX_FILE_BYTES >> 20),
        Ok(_) => {}
    }
    let (header, rows) = find_header(&text)?;
    let mut samples: BTreeMap<String, Vec<Sample>> = BTreeMap::new();
    for row in rows {
        let row = row.map_err(|error| unreadable(&text, &error))?;
        let place = place_of(&row);
        if let Some((name, bucket)) = header.read(&row).map_err(|why| at_line(&text, place, why))? {
            samples.entry(name.to_owned()).or_default().push(Sample { bucket, place });
        }
    }
    if samples.is_empty() {
        return Err(at_line(
            &text,
            place_of(&header.row),
            Invalid("there is no usage below the header".to_owned()),
        ));
    }
    check_memory_unit(&text, &samples)?;
    samples
        .into_iter()
        .map(|(name, samples)| into_buckets(&text, &name, samples).map(|buckets| (name, buckets)))
        .collect()
}

/// The bucket's start is still the sample's own time.
struct Sample {
    bucket: Bucket,
    place: Place,
}

fn into_buckets(text: &[u8], name: &str, mut samples: Vec<Sample>) -> Result<Vec<Bucket>, Invalid> {
    samples.sort_by_key(|sample| sample.bucket.start);
    check_gaps(text, name, &samples)?;
    let mut history = Vec::new();
    for same_time in samples.chunk_by(|one, other| one.bucket.start == other.bucket.start) {
        let first = &same_time[0];
        if let Some(other) = same_time.iter().find(|other| other.bucket != first.bucket) {
            let [first, other] = [first, other].map(|sample| line_at(text, sample.place));
            reject!("line {other}: {name:?} has other values for the same time in line {first}");
        }
        Bucket { start: Bucket::start_of(first.bucket.start), ..first.bucket }.append_to(&mut history);
    }
    for bucket in &mut history {
        bucket.seconds = bucket.seconds.min(BUCKET_SECONDS);
    }
    Ok(history)
}

/// Only the last days count, so one mistyped year would hide all the rest. The samples are sorted by time.
fn check_gaps(text: &[u8], name: &str, samples: &[Sample]) -> Result<(), Invalid> {
    for [before, after] in samples.array_windows() {
        if after.bucket.start - before.bucket.start > LONGEST_GAP_SECONDS {
            let [before, after] = [before, after].map(|sample| line_at(text, sample.place));
            reject!("line {after}: this time of {name:?} is over a year after the one in line {before}");
        }
    }
    Ok(())
}

fn check_memory_unit(text: &[u8], samples: &BTreeMap<String, Vec<Sample>>) -> Result<(), Invalid> {
    match samples.values().flatten().max_by_key(|sample| sample.bucket.pinned_peak) {
        Some(Sample { bucket, place }) if bucket.pinned_peak < LEAST_PEAK_BYTES => reject!(
            "line {}: memory_bytes is at most {}, which is less than a process takes; give it in bytes",
            line_at(text, *place),
            bucket.pinned_peak
        ),
        _ => Ok(()),
    }
}

struct Header {
    row: StringRecord,
    time: usize,
    name: usize,
    numbers: [Option<usize>; NUMBERS.len()],
}

/// The separator is the one with which a row has the required columns.
fn find_header(text: &[u8]) -> Result<(Header, csv::StringRecordsIntoIter<&[u8]>), Invalid> {
    let mut nearest: Option<(usize, StringRecord)> = None;
    for separator in *b",;\t" {
        let reader = ReaderBuilder::new()
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .trim(Trim::All)
            .from_reader(text);
        let mut rows = reader.into_records();
        for row in rows.by_ref().take(MOST_ROWS_BEFORE_HEADER) {
            let row = row.map_err(|error| unreadable(text, &error))?;
            let found = REQUIRED
                .iter()
                .filter(|column| row.iter().any(|cell| cell.eq_ignore_ascii_case(column)))
                .count();
            if found == REQUIRED.len() {
                return Ok((Header::new(text, row)?, rows));
            }
            if nearest.as_ref().is_none_or(|(most, _)| found > *most) {
                nearest = Some((found, row));
            }
        }
    }
    let Some((_, row)) = nearest else { reject!("line 1: it is empty") };
    Header::new(text, row).and_then(|_| reject!("line 1: it has no header"))
}

impl Header {
    fn new(text: &[u8], row: StringRecord) -> Result<Self, Invalid> {
        let line = line_at(text, place_of(&row));
        let find = |column: &str| {
            let mut places = (0..row.len()).filter(|&index| row[index].eq_ignore_ascii_case(column));
            match (places.next(), places.next()) {
                (Some(_), Some(_)) => reject!("line {line}: two columns are named {column}"),
                (None, _) if REQUIRED.contains(&column) => {
                    let unknown = row.iter().filter(|cell| !REQUIRED.contains(&&*cell.to_lowercase()));
                    let likely = closest(column, unknown).map(|cell| format!(" ({cell:?} is not it)"));
                    let (likely, all) = (likely.unwrap_or_default(), REQUIRED.join(", "));
                    reject!("line {line}: the column {column} is missing{likely}; the header must name {all}")
                }
                (place, _) => Ok::<_, Invalid>(place),
            }
        };
        let (time, name) = (find(TIME)?.unwrap_or_default(), find(NAME)?.unwrap_or_default());
        let mut numbers = [None; NUMBERS.len()];
        for (place, column) in numbers.iter_mut().zip(NUMBERS) {
            *place = find(column)?;
        }
        Ok(Self { row, time, name, numbers })
    }

    /// Returns `None` for a row without usage, such as a gap in an export, or the header of a second file.
    fn read<'a>(&self, row: &'a StringRecord) -> Result<Option<(&'a str, Bucket)>, Invalid> {
        let is_header = row
            .get(self.time)
            .is_some_and(|cell| cell.trim_start_matches('\u{feff}').eq_ignore_ascii_case(TIME));
        if row.iter().all(str::is_empty) || (is_header && row.iter().skip(1).eq(self.row.iter().skip(1))) {
            return Ok(None);
        }
        let filled =
            |row: &StringRecord| row.len() - row.iter().rev().take_while(|cell| cell.is_empty()).count();
        if row.len() < filled(&self.row) || filled(row) > self.row.len() {
            reject!("it has {} cells, and the header has {}", row.len(), filled(&self.row));
        }
        let time = cells::time(&row[self.time]).map_err(|why| why.within(TIME))?;
        let name = &row[self.name];
        if name.is_empty() {
            reject!("the name is empty");
        }
        let mut numbers = Numbers::default();
        for ((number, place), column) in numbers.iter_mut().zip(self.numbers).zip(NUMBERS) {
            if let Some(place) = place {
                *number = cells::number(&row[place]).map_err(|why| why.within(column))?;
            }
        }
        Ok(numbers[..2].iter().any(Option::is_some).then(|| (name, bucket_at(time, numbers))))
    }
}

/// Where the reading of a row has begun, as an offset in the text.
type Place = u64;

fn place_of(row: &StringRecord) -> Place {
    row.position().map_or(0, csv::Position::byte)
}

/// The reader's own count of lines is too low for a row that follows a blank line or a CRLF.
fn line_at(text: &[u8], place: Place) -> usize {
    let (before, rest) = text.split_at(usize::try_from(place).unwrap_or(usize::MAX).min(text.len()));
    let skipped = rest.iter().take_while(|byte| b"\r\n".contains(byte));
    1 + before.iter().chain(skipped).filter(|&&byte| byte == b'\n').count()
}

fn at_line(text: &[u8], place: Place, why: Invalid) -> Invalid {
    why.within(format_args!("line {}", line_at(text, place)))
}

fn unreadable(text: &[u8], error: &csv::Error) -> Invalid {
    let why = match error.kind() {
        csv::ErrorKind::Utf8 { .. } => "it is not UTF-8 text; save it as CSV in UTF-8".to_owned(),
        _ => error.to_string(),
    };
    at_line(text, error.position().map_or(0, csv::Position::byte), Invalid(why))
}
