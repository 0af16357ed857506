//! Keeps spare disk space inside the store's own files, so that commits go on when something else fills the
//! disk. Space that is freed only when it is needed could be taken by whatever is filling it.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Read};

use rusqlite::ffi::{SQLITE_FCNTL_CHUNK_SIZE, SQLITE_FCNTL_SIZE_HINT, sqlite3_file_control};

use super::{Error, Store, file};

/// The database has between half of this and all of it to grow into.
const RESERVE_BYTES: u64 = 1 << 20;
const LOG_BYTES: u64 = 2 << 20;
/// After this many pages the log is written from its start again, so it rarely outgrows [`LOG_BYTES`].
pub const LOG_PAGES: u32 = 480;

impl Store {
    /// The store works without its reserve, so a failure is ignored, and the next call tries again.
    pub(super) fn reserve_space(&mut self) {
        // On a nearly full disk the database file gets the space first. SQLite can reuse the write-ahead log only
        // after it has copied the log's pages into that file.
        self.reserve_in_database();
        self.is_log_padded = self.is_log_padded || self.pad_log().is_ok();
    }

    fn reserve_in_database(&mut self) {
        let Ok(used) = self.used_bytes() else { return };
        if used + RESERVE_BYTES / 2 <= self.file_bytes {
            return;
        }
        self.extend_file(used + RESERVE_BYTES);
        // The disk may have had only a part of that.
        self.file_bytes = self.path.metadata().map_or(0, |metadata| metadata.len());
        self.extend_file(self.file_bytes);
    }

    /// Pads the write-ahead log with zeros, which SQLite takes for its end. Besides reserving the space, this makes
    /// each commit an overwrite, whose sync needs no commit of the file system's journal.
    fn pad_log(&self) -> io::Result<u64> {
        // SQLite holds no lock on the log, so closing this descriptor releases none.
        let mut log = File::options().append(true).open(file::with_suffix(&self.path, "-wal"))?;
        let missing = LOG_BYTES.saturating_sub(log.metadata()?.len());
        io::copy(&mut io::repeat(0).take(missing), &mut log)
    }

    pub(super) fn used_bytes(&self) -> Result<u64, Error> {
        let number =
            |pragma| self.with_db(|db| db.prepare_cached(pragma)?.query_row([], |row| row.get::<_, u32>(0)));
        Ok(u64::from(number("PRAGMA page_count")?) * u64::from(number("PRAGMA page_size")?))
    }

    /// A checkpoint cuts the file down to a whole number of chunks. So the file is made one chunk of this size.
    fn extend_file(&self, bytes: u64) {
        let Ok(mut chunk) = c_int::try_from(bytes) else { return };
        let mut size = i64::from(chunk);
        // SAFETY: the connection is open, and no other thread uses it. Each operation gets a pointer to the
        // type that SQLite documents for it, and does not keep that pointer.
        unsafe {
            let db = self.connection.handle();
            sqlite3_file_control(db, c"main".as_ptr(), SQLITE_FCNTL_CHUNK_SIZE, (&raw mut chunk).cast());
            sqlite3_file_control(db, c"main".as_ptr(), SQLITE_FCNTL_SIZE_HINT, (&raw mut size).cast());
        }
    }
}
