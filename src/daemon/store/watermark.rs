//! Keeps the sequence number of the last stored event in a file beside the store. SQLite treats a damaged
//! write-ahead log as one that ends early, so without this it would silently open an older state.
//!
//! It is written after each synced commit and is never synced itself, so it can lag behind the store but not lead it.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use super::file::{WATERMARK_SUFFIX, with_suffix};

/// The store still works if this file cannot be written, as on a full disk.
pub struct Watermark(Option<File>);

impl Watermark {
    /// Returns the sequence number of the last event that was stored.
    pub fn read(store: &Path) -> Option<i64> {
        fs::read_to_string(with_suffix(store, WATERMARK_SUFFIX)).ok()?.trim().parse().ok()
    }

    pub fn open(store: &Path) -> Self {
        let path = with_suffix(store, WATERMARK_SUFFIX);
        Self(File::options().write(true).create(true).truncate(false).mode(0o600).open(path).ok())
    }

    pub fn raise_to(&self, sequence: u64) {
        if let Some(file) = &self.0 {
            // The text has a fixed width, so that it can be overwritten in place.
            let _ = file.write_all_at(format!("{sequence:20}\n").as_bytes(), 0);
        }
    }
}
