//! Stores the node's state in SQLite. When a commit returns, its data is on disk, unless its batch skips the sync.

mod file;
mod record;
mod reserve;
mod rewrite;
#[cfg(test)]
mod tests;
mod watermark;

use std::path::{Path, PathBuf};

use rusqlite::config::DbConfig;
use rusqlite::types::FromSql;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, params};
use serde::de::DeserializeOwned;

use crate::model::{Catalog, Event, Pod, Uid};
use rewrite::Files;
use watermark::Watermark;

pub use record::PodRecord;

/// Step `n` takes a store from format `n` to `n + 1`. Only ever append to this.
const MIGRATIONS: [&str; 5] = [
    include_str!("schema.sql"),
    // Format 2 adds evictions, reservations and the node's opt-out. The tables are the same, but a
    // version that overlooked those fields would start evicted pods again.
    "",
    // Format 3 adds adopted pods, which an older version would treat as pods that it had started.
    "",
    // Format 4 adds timed resizes, parking, boosts and quotas, which an older version would forget.
    "",
    // Format 5 adds memory ceilings, adoption rules, Podman, images, confined pods and reasons of events, which an
    // older version could not read or would overlook.
    "",
];

const CACHED_PAGES: u32 = 64;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the state file {}: {cause}", path.display())]
    Sqlite { path: PathBuf, cause: rusqlite::Error },
    #[error(
        "the state file {} has format {found}, and this resizelet knows only up to {}. It was left \
         untouched; run the newer resizelet that wrote it", path.display(), MIGRATIONS.len()
    )]
    TooNew { path: PathBuf, found: u32 },
    #[error("the state file {} is damaged: {why}", path.display())]
    Damaged { path: PathBuf, why: String },
    #[error(
        "the state file {0} is damaged: {why}. It was set aside as {1}, and workloads and their limits \
         were left as they are. Put a good copy back as {0} and start again. Or start without one: the \
         pods then run on, but resizelet no longer manages them", path.display(), aside.display()
    )]
    SetAside { path: PathBuf, why: String, aside: PathBuf },
    #[error("the state file {} was removed or replaced, and cannot be written anew: {cause}", path.display())]
    Lost { path: PathBuf, cause: std::io::Error },
    #[error("cannot {action} the state file {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: std::io::Error },
}

impl Error {
    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Sqlite { cause, .. } if cause.sqlite_error_code() == Some(ErrorCode::DiskFull))
    }

    fn damaged(path: &Path, why: impl Into<String>) -> Self {
        Self::Damaged { path: path.to_owned(), why: why.into() }
    }
}

/// Everything that the store holds, apart from its settings.
#[derive(Debug, PartialEq)]
pub struct Contents {
    pub pods: Vec<Pod>,
    pub events: Vec<Event>,
    pub catalog: Catalog,
}

pub struct Store {
    connection: Connection,
    path: PathBuf,
    /// The files that the connection has open.
    files: Files,
    /// The size of the database file, which includes its reserve.
    file_bytes: u64,
    is_log_padded: bool,
    watermark: Option<Watermark>,
    /// Whether the connection's `synchronous` pragma is `FULL`.
    is_set_to_sync: bool,
    /// Whether all that has been committed is known to be on disk.
    is_synced: bool,
}

/// Changes that are stored together or not at all.
#[derive(Default)]
pub struct Batch<'a> {
    /// `None` removes the pod.
    pub pods: Vec<(Uid, Option<&'a Pod>)>,
    pub events: Vec<&'a Event>,
    /// These are sequence numbers.
    pub removed_events: &'a [u64],
    /// `None` leaves the stored catalog unchanged.
    pub catalog: Option<&'a Catalog>,
    /// A power cut may lose a batch that skips its sync, until a later one is synced.
    pub skips_sync: bool,
}

impl Store {
    /// Opens the store and reads all of it, creating or migrating it as needed. A damaged store is renamed
    /// with its bytes unchanged, so the next call starts with an empty one.
    pub fn open(path: &Path) -> Result<(Self, Contents), Error> {
        Self::open_with(path, &MIGRATIONS).map_err(|error| match error {
            Error::Damaged { path, why } => match file::set_aside(&path) {
                Ok(aside) => Error::SetAside { path, why, aside },
                Err(cause) => {
                    Error::Damaged { path, why: format!("{why}; and it cannot be set aside: {cause}") }
                }
            },
            other => other,
        })
    }

    /// Reads the pods without changing anything. This also works while a daemon has the store open.
    pub fn read_pods(path: &Path) -> Result<Vec<Pod>, Error> {
        Self::connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?.pods()
    }

    fn open_with(path: &Path, migrations: &[&str]) -> Result<(Self, Contents), Error> {
        Self::create_if_missing(path, migrations)?;
        let last_stored_event = Watermark::read(path);
        let store = Self::connect(path, OpenFlags::default())?;
        // Closing would checkpoint the write-ahead log into the file, and a store that is refused must not
        // change.
        let keep_log =
            |keep| store.with_db(|db| db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keep));
        keep_log(true)?;
        let found: u32 = store.with_db(|db| db.pragma_query_value(None, "user_version", |row| row.get(0)))?;
        if found as usize > migrations.len() {
            return Err(Error::TooNew { path: store.path, found });
        }
        let integrity: String =
            store.with_db(|db| db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)))?;
        if integrity != "ok" {
            return Err(Error::damaged(path, integrity.replace('\n', " ")));
        }
        if found == 0 {
            return Err(Error::damaged(path, "it has no format number"));
        }
        // The migration is committed only after its result has been read successfully.
        store.with_db(|db| {
            db.pragma_update(None, "synchronous", "FULL")?;
            migrate(db, migrations, found)
        })?;
        let contents = Contents { pods: store.pods()?, events: store.events()?, catalog: store.catalog()? };
        if store.rows::<Option<i64>>("SELECT max(sequence) FROM events")?.pop().flatten() < last_stored_event
        {
            return Err(Error::damaged(path, "it lacks the latest changes that were stored in it"));
        }
        store.with_db(|db| {
            db.execute_batch("COMMIT")?;
            db.pragma_update(None, "journal_mode", "WAL")
        })?;
        keep_log(false)?;
        // A small cache is enough, because the node now has everything in memory and a commit touches few
        // pages.
        store.with_db(|db| db.pragma_update(None, "cache_size", CACHED_PAGES))?;
        store.with_db(|db| db.pragma_update(None, "wal_autocheckpoint", reserve::LOG_PAGES))?;
        // A new store gets its log at the first read.
        store.used_bytes()?;
        let mut store = Self { files: Files::at(path)?, watermark: Some(Watermark::open(path)), ..store };
        store.reserve_space();
        Ok((store, contents))
    }

    fn create_if_missing(path: &Path, migrations: &[&str]) -> Result<(), Error> {
        let io_error = |action, cause| Error::Io { action, path: path.to_owned(), cause };
        let size_of = |file: &Path| file::size_if_exists(file).map_err(|cause| io_error("look at", cause));
        // SQLite would treat either of the first two cases as a new store, and delete the write-ahead log.
        match (size_of(path)?, size_of(&file::with_suffix(path, "-wal"))?) {
            (Some(0), _) => Err(Error::damaged(path, "it is empty")),
            (None, Some(1..)) => Err(Error::damaged(path, "it is missing, and its log is still there")),
            (Some(_), _) => Ok(()),
            (None, _) => {
                let draft = file::draft(path).map_err(|cause| io_error("create", cause))?;
                Self::connect(&draft, OpenFlags::default())?.with_db(|db| {
                    migrate(db, migrations, 0)?;
                    db.execute_batch("COMMIT")
                })?;
                file::publish(&draft, path).map_err(|cause| io_error("create", cause))
            }
        }
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<Self, Error> {
        let connection =
            Connection::open_with_flags(path, flags).map_err(|cause| classify_error(path, cause))?;
        Ok(Self {
            connection,
            path: path.to_owned(),
            files: Files::default(),
            file_bytes: 0,
            is_log_padded: false,
            watermark: None,
            is_set_to_sync: true,
            is_synced: true,
        })
    }

    fn pods(&self) -> Result<Vec<Pod>, Error> {
        let records: Vec<PodRecord> = self.records("SELECT record FROM pods ORDER BY uid")?;
        let pods: Vec<Pod> = records.into_iter().map(Pod::from).collect();
        // The rest of the code indexes these lists by container, and would panic on a short one.
        for pod in &pods {
            let lengths = [
                pod.intent.desired.containers.len(),
                pod.admission.allocated.containers.len(),
                pod.status.actuated.containers.len(),
                pod.status.containers.len(),
            ];
            if lengths.iter().any(|&length| length != pod.spec.containers.len()) {
                return Err(Error::damaged(&self.path, format!("{} lacks a container", pod.key)));
            }
        }
        Ok(pods)
    }

    /// An unreadable event is skipped, because it is no reason to give up the pods.
    fn events(&self) -> Result<Vec<Event>, Error> {
        let records: Vec<Vec<u8>> = self.rows("SELECT CAST(record AS BLOB) FROM events ORDER BY sequence")?;
        Ok(records.iter().filter_map(|record| serde_json::from_slice(record).ok()).collect())
    }

    fn catalog(&self) -> Result<Catalog, Error> {
        Ok(self.records("SELECT value FROM settings WHERE name = 'catalog'")?.pop().unwrap_or_default())
    }

    pub fn commit(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
        self.rewrite_if_lost()?;
        let must_sync = !batch.skips_sync;
        if self.is_set_to_sync != must_sync {
            // In WAL mode, `FULL` costs one sync for each commit. With `NORMAL`, a power cut may lose the commit.
            let level = if must_sync { "FULL" } else { "NORMAL" };
            self.with_db(|db| db.pragma_update(None, "synchronous", level))?;
            self.is_set_to_sync = must_sync;
        }
        match self.commit_once(batch) {
            // After a checkpoint the log is written from its start again, in space that it already has.
            Err(error) if error.is_disk_full() => {
                self.with_db(|db| db.query_row("PRAGMA wal_checkpoint", [], |_| Ok(())))?;
                self.commit_once(batch)?;
            }
            result => result?,
        }
        self.is_synced = must_sync;
        self.reserve_space();
        Ok(())
    }

    fn commit_once(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
        // This avoids rusqlite's `Transaction`, which compiles BEGIN and COMMIT again each time.
        let run = |db: &Connection, statement| db.prepare_cached(statement)?.execute([]);
        self.with_db(|db| {
            run(db, "BEGIN IMMEDIATE")?;
            let result = write_batch(db, batch).and_then(|()| run(db, "COMMIT"));
            if !db.is_autocommit() {
                run(db, "ROLLBACK")?;
            }
            result
        })
        .map(drop)
    }

    /// Records how far the store has come. Call this after a commit, once the callers that waited for it have
    /// their replies.
    pub fn note_latest_event(&self, sequence: u64) {
        if let Some(watermark) = self.watermark.as_ref().filter(|_| self.is_synced) {
            watermark.raise_to(sequence);
        }
    }

    pub fn setting(&self, name: &str) -> Result<Option<String>, Error> {
        self.with_db(|db| {
            db.query_row("SELECT value FROM settings WHERE name = ?1", [name], |row| row.get(0)).optional()
        })
    }

    pub fn set_setting(&self, name: &str, value: &str) -> Result<(), Error> {
        if self.setting(name)?.as_deref() == Some(value) {
            return Ok(());
        }
        self.with_db(|db| db.execute("INSERT OR REPLACE INTO settings VALUES (?1, ?2)", [name, value]))
            .map(drop)
    }

    fn records<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>, Error> {
        let texts: Vec<String> = self.rows(query)?;
        let damaged = |cause| Error::damaged(&self.path, format!("a record is unreadable ({cause})"));
        texts.iter().map(|text| serde_json::from_str(text).map_err(damaged)).collect()
    }

    /// The queries are fixed and match the schema, so a failure that is not an I/O error means that the store
    /// is damaged.
    fn rows<T: FromSql>(&self, query: &str) -> Result<Vec<T>, Error> {
        self.with_db(|db| db.prepare(query)?.query_map([], |row| row.get(0))?.collect()).map_err(|error| {
            match error {
                Error::Sqlite { path, cause }
                    if matches!(cause.sqlite_error_code(), None | Some(ErrorCode::Unknown)) =>
                {
                    Error::Damaged { path, why: format!("a record is unreadable ({cause})") }
                }
                other => other,
            }
        })
    }

    fn with_db<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, Error> {
        work(&self.connection).map_err(|cause| classify_error(&self.path, cause))
    }
}

fn write_batch(db: &Connection, batch: &Batch<'_>) -> rusqlite::Result<()> {
    let sequence = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
    for (uid, pod) in &batch.pods {
        match pod {
            Some(pod) => db
                .prepare_cached("INSERT INTO pods VALUES (?1, ?2) ON CONFLICT DO UPDATE SET record = ?2")?
                .execute([uid.to_string(), to_json(&PodRecord::from(*pod))?])?,
            None => db.prepare_cached("DELETE FROM pods WHERE uid = ?1")?.execute([uid.to_string()])?,
        };
    }
    let mut insert = db.prepare_cached("INSERT OR REPLACE INTO events VALUES (?1, ?2)")?;
    for event in &batch.events {
        insert.execute(params![sequence(event.sequence), to_json(event)?])?;
    }
    for &removed in batch.removed_events {
        db.prepare_cached("DELETE FROM events WHERE sequence = ?1")?.execute([sequence(removed)])?;
    }
    if let Some(catalog) = batch.catalog {
        db.execute("INSERT OR REPLACE INTO settings VALUES ('catalog', ?1)", [to_json(catalog)?])?;
    }
    Ok(())
}

/// Begins a transaction that takes the store from format `found` to the latest. The caller commits it.
fn migrate(db: &Connection, migrations: &[&str], found: u32) -> rusqlite::Result<()> {
    db.execute_batch("BEGIN")?;
    for (step, format) in migrations.iter().zip(1_u32..).skip(found as usize) {
        db.execute_batch(&format!("{step} PRAGMA user_version = {format};"))?;
    }
    Ok(())
}

fn to_json(record: &impl serde::Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(record).map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))
}

fn classify_error(path: &Path, cause: rusqlite::Error) -> Error {
    match cause.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Error::damaged(path, cause.to_string()),
        _ => Error::Sqlite { path: path.to_owned(), cause },
    }
}
