//! Keeps the usage history in an SQLite file of its own. The file is open only while it is used, so it takes no
//! memory in between, and may be removed at any time.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::{fs, io};

use rusqlite::{Connection, ErrorCode, Row, params};

use crate::host::runtime::DiskSpace;
use crate::model::{Bucket, HISTORY_LENGTH, PerResource};

const FORMAT: u32 = 1;
const CACHED_PAGES: u32 = 64;
/// Beyond this the oldest buckets go early.
const MAX_BYTES: i64 = 128 << 20;
/// Expired buckets are removed together, which writes fewer pages.
const EXPIRY_STEP_SECONDS: i64 = 6 * 3600;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    Unusable { path: PathBuf, cause: String },
    #[error("{} has format {found}, and this resizelet knows only {FORMAT}. It is left untouched", path.display())]
    TooNew { path: PathBuf, found: u32 },
    #[error("the disk of {} is nearly full", .0.display())]
    DiskFull(PathBuf),
}

pub struct HistoryFile {
    path: PathBuf,
    pub(super) max_bytes: i64,
}

impl HistoryFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, max_bytes: MAX_BYTES }
    }

    /// Stores a bucket for each target, and removes what has expired by the time of those buckets.
    pub fn add(&self, buckets: &BTreeMap<String, Bucket>) -> Result<(), Error> {
        let Some(now) = buckets.values().map(|bucket| bucket.start).max() else { return Ok(()) };
        let disk = self.path.parent().and_then(|folder| DiskSpace::of(folder).ok());
        if disk.is_some_and(|disk| disk.available < disk.kept_free()) {
            return Err(Error::DiskFull(self.path.clone()));
        }
        self.with_database(|db| {
            let transaction = db.unchecked_transaction()?;
            for (target, bucket) in buckets {
                insert(db, target, bucket)?;
            }
            let mut oldest = now - HISTORY_LENGTH.as_secs().cast_signed();
            remove_before(db, oldest - oldest.rem_euclid(EXPIRY_STEP_SECONDS))?;
            while oldest < now && used_bytes(db)? > self.max_bytes {
                oldest = now.min(oldest + EXPIRY_STEP_SECONDS);
                remove_before(db, oldest)?;
            }
            transaction.commit()
        })
    }

    pub fn read(&self, target: &str, starts: RangeInclusive<i64>) -> Result<Vec<Bucket>, Error> {
        self.with_database(|db| select(db, target, &starts))
    }

    /// Returns each target with the sum of its OOM kills.
    pub fn oom_kills(&self) -> Result<BTreeMap<String, u64>, Error> {
        const QUERY: &str = "SELECT name, (SELECT coalesce(sum(oom_kills), 0) FROM buckets INDEXED BY kills \
                             WHERE target = id AND oom_kills > 0) FROM targets";
        self.with_database(|db| {
            db.prepare(QUERY)?.query_map([], |row| Ok((row.get(0)?, unsigned(row, 1)?)))?.collect()
        })
    }

    /// A damaged file is set aside, and the work is done on a new one.
    fn with_database<T>(&self, work: impl Fn(&Connection) -> rusqlite::Result<T>) -> Result<T, Error> {
        let result = match self.open_and_run(&work)? {
            Err(cause) if is_damage(&cause) => {
                let aside = self.set_aside().map_err(|why| self.unusable(why))?;
                let (path, aside) = (self.path.display(), aside.display());
                tracing::warn!(
                    "the usage history in {path} is damaged ({cause}). It is now {aside}, and a new one begins"
                );
                self.open_and_run(&work)?
            }
            result => result,
        };
        result.map_err(|cause| self.unusable(cause))
    }

    fn open_and_run<T>(
        &self,
        work: impl Fn(&Connection) -> rusqlite::Result<T>,
    ) -> Result<rusqlite::Result<T>, Error> {
        // SQLite would make the file readable for all.
        fs::File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&self.path)
            .map_err(|why| self.unusable(why))?;
        Ok(match self.open() {
            Ok((_, found)) if found > FORMAT => return Err(Error::TooNew { path: self.path.clone(), found }),
            Ok((db, _)) => work(&db),
            Err(cause) => Err(cause),
        })
    }

    /// Also returns the format that the file had.
    fn open(&self) -> rusqlite::Result<(Connection, u32)> {
        let db = Connection::open(&self.path)?;
        db.pragma_update(None, "cache_size", CACHED_PAGES)?;
        let format = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if format == 0 {
            db.execute_batch(concat!("BEGIN;", include_str!("schema.sql"), "COMMIT;"))?;
        }
        Ok((db, format))
    }

    /// Only the latest damaged file is kept, so that they cannot fill the disk.
    fn set_aside(&self) -> io::Result<PathBuf> {
        let aside = self.path.with_added_extension("damaged");
        fs::rename(&self.path, &aside).map(|()| aside)
    }

    fn unusable(&self, cause: impl ToString) -> Error {
        Error::Unusable { path: self.path.clone(), cause: cause.to_string() }
    }
}

/// The statements are fixed and match the schema, so a failure that does not come from the machine comes from the file.
fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        None | Some(
            ErrorCode::DatabaseCorrupt
                | ErrorCode::NotADatabase
                | ErrorCode::ConstraintViolation
                | ErrorCode::Unknown
        )
    )
}

/// A bucket that an earlier daemon has begun is added to.
fn insert(db: &Connection, target: &str, later: &Bucket) -> rusqlite::Result<()> {
    let mut merged = select(db, target, &(later.start..=later.start))?;
    later.append_to(&mut merged);
    db.prepare_cached("INSERT OR IGNORE INTO targets (name) VALUES (?)")?.execute([target])?;
    let mut insert = db.prepare_cached(
        "INSERT OR REPLACE INTO buckets VALUES ((SELECT id FROM targets WHERE name = ?), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
    for bucket in merged {
        insert.execute(params![
            target,
            bucket.start,
            bucket.seconds,
            signed(bucket.cpu_mean),
            signed(bucket.cpu_peak),
            signed(bucket.cpu_periods),
            signed(bucket.cpu_throttled_periods),
            signed(bucket.pinned_peak),
            signed(bucket.cache_peak),
            signed(bucket.refaults),
            signed(bucket.oom_kills),
            bucket.limits.cpu.map(signed),
            bucket.limits.memory.map(signed),
            signed(bucket.resizes),
        ])?;
    }
    Ok(())
}

fn select(db: &Connection, target: &str, starts: &RangeInclusive<i64>) -> rusqlite::Result<Vec<Bucket>> {
    let mut select = db.prepare_cached(
        "SELECT * FROM buckets WHERE target = (SELECT id FROM targets WHERE name = ?) AND start BETWEEN ? AND ? ORDER BY start",
    )?;
    let bucket = |row: &Row<'_>| {
        let limit = |index| row.get::<_, Option<i64>>(index).map(|limit| limit.map(i64::unsigned_abs));
        Ok(Bucket {
            start: row.get(1)?,
            seconds: row.get(2)?,
            cpu_mean: unsigned(row, 3)?,
            cpu_peak: unsigned(row, 4)?,
            cpu_periods: unsigned(row, 5)?,
            cpu_throttled_periods: unsigned(row, 6)?,
            pinned_peak: unsigned(row, 7)?,
            cache_peak: unsigned(row, 8)?,
            refaults: unsigned(row, 9)?,
            oom_kills: unsigned(row, 10)?,
            limits: PerResource { cpu: limit(11)?, memory: limit(12)? },
            resizes: unsigned(row, 13)?,
        })
    };
    select.query_map(params![target, starts.start(), starts.end()], bucket)?.collect()
}

fn unsigned(row: &Row<'_>, index: usize) -> rusqlite::Result<u64> {
    let number: i64 = row.get(index)?;
    number.try_into().map_err(|_| rusqlite::Error::IntegralValueOutOfRange(index, number))
}

/// Naming each target lets SQLite use the primary key instead of reading all buckets.
fn remove_before(db: &Connection, start: i64) -> rusqlite::Result<()> {
    if db.execute("DELETE FROM buckets WHERE target IN (SELECT id FROM targets) AND start < ?", [start])? > 0
    {
        db.execute("DELETE FROM targets WHERE NOT EXISTS (SELECT 1 FROM buckets WHERE target = id)", [])?;
    }
    Ok(())
}

/// SQLite uses the pages of removed buckets again.
fn used_bytes(db: &Connection) -> rusqlite::Result<i64> {
    let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    Ok((pragma("page_count")? - pragma("freelist_count")?) * pragma("page_size")?)
}
