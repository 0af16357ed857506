//! The node's state in SQLite. When a commit returns, it is on disk.

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, params};
use serde::de::DeserializeOwned;

use crate::model::{Catalog, Event, Pod, Uid};

/// Step `n` takes a store from format `n` to `n + 1`. Only ever append to this.
const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the state file {}: {cause}", path.display())]
    Sqlite { path: PathBuf, cause: rusqlite::Error },
    #[error(
        "the state file {} has format {found}, and this resizelet knows only up to {}. It was left \
         untouched; run the newer resizelet that wrote it", path.display(), MIGRATIONS.len()
    )]
    TooNew { path: PathBuf, found: u32 },
    #[error(
        "the state file {} is damaged: {why}. It was left untouched, and so were the workloads. Put \
         back a copy, or move it away to start with no pods", path.display()
    )]
    Damaged { path: PathBuf, why: String },
}

pub struct Store {
    connection: Connection,
    path: PathBuf,
}

/// Changes that are stored together or not at all.
#[derive(Default)]
pub struct Batch<'a> {
    /// `None` removes the pod.
    pub pods: Vec<(Uid, Option<&'a Pod>)>,
    pub events: Vec<&'a Event>,
    /// Events with a lower sequence number are removed.
    pub oldest_event: u64,
    /// `None` leaves it as it is.
    pub catalog: Option<&'a Catalog>,
}

impl Store {
    /// Opens the store, making or migrating it as needed.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let connection = Connection::open(path).map_err(|cause| classify(path, cause))?;
        let store = Self { connection, path: path.to_owned() };
        let found: u32 = store.with(|db| db.pragma_query_value(None, "user_version", |row| row.get(0)))?;
        let Some(steps) = MIGRATIONS.get(found as usize..) else {
            return Err(Error::TooNew { path: store.path, found });
        };
        store.with(|db| {
            // WAL with FULL costs one sync a commit. NORMAL could lose an acknowledged one.
            db.pragma_update(None, "journal_mode", "WAL")?;
            db.pragma_update(None, "synchronous", "FULL")?;
            for (step, version) in steps.iter().zip(found + 1..) {
                db.execute_batch(&format!("BEGIN; {step} PRAGMA user_version = {version}; COMMIT;"))?;
            }
            Ok(())
        })?;
        Ok(store)
    }

    pub fn pods(&self) -> Result<Vec<Pod>, Error> {
        let pods: Vec<Pod> = self.records("SELECT record FROM pods ORDER BY uid")?;
        // Everything else indexes these lists by container.
        let is_whole = |pod: &Pod| {
            let sizings = [&pod.desired, &pod.allocated, &pod.actuated].map(|sizing| sizing.containers.len());
            sizings.iter().chain([&pod.containers.len()]).all(|&length| length == pod.spec.containers.len())
        };
        match pods.iter().find(|pod| !is_whole(pod)) {
            Some(pod) => {
                Err(Error::Damaged { path: self.path.clone(), why: format!("{} lacks a container", pod.key) })
            }
            None => Ok(pods),
        }
    }

    pub fn events(&self) -> Result<Vec<Event>, Error> {
        self.records("SELECT record FROM events ORDER BY sequence")
    }

    pub fn catalog(&self) -> Result<Catalog, Error> {
        Ok(self.records("SELECT value FROM settings WHERE name = 'catalog'")?.pop().unwrap_or_default())
    }

    pub fn commit(&self, batch: &Batch<'_>) -> Result<(), Error> {
        let sequence = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
        self.with(|db| {
            let transaction = db.unchecked_transaction()?;
            for (uid, pod) in &batch.pods {
                match pod {
                    Some(pod) => db
                        .prepare_cached(
                            "INSERT INTO pods VALUES (?1, ?2) ON CONFLICT DO UPDATE SET record = ?2",
                        )?
                        .execute([uid.to_string(), to_json(pod)?])?,
                    None => {
                        db.prepare_cached("DELETE FROM pods WHERE uid = ?1")?.execute([uid.to_string()])?
                    }
                };
            }
            for event in &batch.events {
                db.prepare_cached("INSERT OR REPLACE INTO events VALUES (?1, ?2)")?
                    .execute(params![sequence(event.sequence), to_json(event)?])?;
            }
            db.prepare_cached("DELETE FROM events WHERE sequence < ?1")?
                .execute([sequence(batch.oldest_event)])?;
            if let Some(catalog) = batch.catalog {
                db.execute("INSERT OR REPLACE INTO settings VALUES ('catalog', ?1)", [to_json(catalog)?])?;
            }
            transaction.commit()
        })
    }

    pub fn setting(&self, name: &str) -> Result<Option<String>, Error> {
        self.with(|db| {
            db.query_row("SELECT value FROM settings WHERE name = ?1", [name], |row| row.get(0)).optional()
        })
    }

    pub fn set_setting(&self, name: &str, value: &str) -> Result<(), Error> {
        if self.setting(name)?.as_deref() == Some(value) {
            return Ok(());
        }
        self.with(|db| db.execute("INSERT OR REPLACE INTO settings VALUES (?1, ?2)", [name, value])).map(drop)
    }

    fn records<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>, Error> {
        let texts: Vec<String> =
            self.with(|db| db.prepare(query)?.query_map([], |row| row.get(0))?.collect())?;
        let damaged = |cause| Error::Damaged {
            path: self.path.clone(),
            why: format!("a record is unreadable ({cause})"),
        };
        texts.iter().map(|text| serde_json::from_str(text).map_err(damaged)).collect()
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, Error> {
        work(&self.connection).map_err(|cause| classify(&self.path, cause))
    }
}

fn to_json(record: &impl serde::Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(record).map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))
}

fn classify(path: &Path, cause: rusqlite::Error) -> Error {
    use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
    match cause.sqlite_error_code() {
        Some(DatabaseCorrupt | NotADatabase) => {
            Error::Damaged { path: path.to_owned(), why: cause.to_string() }
        }
        _ => Error::Sqlite { path: path.to_owned(), cause },
    }
}
