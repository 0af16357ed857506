//! Creates the store's file atomically, and renames a damaged store.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// The write-ahead log is renamed first, because SQLite would delete it if it were left beside a new store.
const SUFFIXES: [&str; 4] = ["-wal", "-shm", "", WATERMARK_SUFFIX];
pub const WATERMARK_SUFFIX: &str = "-latest";

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Creates an empty file in which to build a new store. Only its owner may read it, because it will hold the
/// pods' environment variables.
pub fn draft(path: &Path) -> io::Result<PathBuf> {
    let draft = with_suffix(path, ".new");
    for leftover in ["-journal"].iter().chain(&SUFFIXES).map(|suffix| with_suffix(&draft, suffix)) {
        ignore_not_found(fs::remove_file(leftover))?;
    }
    File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    Ok(draft)
}

pub fn publish(draft: &Path, path: &Path) -> io::Result<()> {
    ignore_not_found(fs::remove_file(with_suffix(path, WATERMARK_SUFFIX)))?;
    fs::rename(draft, path)?;
    sync_folder(path)
}

pub fn remove_log(path: &Path) -> io::Result<()> {
    ignore_not_found(fs::remove_file(with_suffix(path, "-wal")))?;
    ignore_not_found(fs::remove_file(with_suffix(path, "-shm")))
}

/// Renames the store and its log to an unused name, and returns that name.
pub fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let is_free =
        |name: &PathBuf| SUFFIXES.iter().all(|suffix| with_suffix(name, suffix).symlink_metadata().is_err());
    let aside = (1..u32::MAX).map(|number| with_suffix(path, &format!(".damaged-{number}"))).find(is_free);
    let aside = aside.ok_or_else(|| io::Error::other("no name is free"))?;
    for suffix in SUFFIXES {
        ignore_not_found(fs::rename(with_suffix(path, suffix), with_suffix(&aside, suffix)))?;
    }
    sync_folder(path)?;
    Ok(aside)
}

pub fn size_if_exists(path: &Path) -> io::Result<Option<u64>> {
    match path.metadata() {
        Ok(metadata) => Ok(Some(metadata.len())),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
    }
}

fn ignore_not_found(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

fn sync_folder(file: &Path) -> io::Result<()> {
    if let Some(folder) = file.parent() {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}
