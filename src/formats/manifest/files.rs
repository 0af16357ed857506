//! Finds and reads the files that hold manifests.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::size_limits::MAX_FILE_BYTES;
use crate::model::{Invalid, reject};

pub fn read_file(file: &Path) -> Result<Vec<u8>, Invalid> {
    read_all(std::fs::File::open(file))
}

/// Reads at most `MAX_FILE_BYTES`, so that a wrong path, such as a device, cannot fill the memory.
pub fn read_all(source: io::Result<impl Read>) -> Result<Vec<u8>, Invalid> {
    let mut bytes = Vec::new();
    match source.and_then(|source| source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)) {
        Err(cause) => reject!("cannot read it: {cause}"),
        Ok(length) if length > MAX_FILE_BYTES => reject!("it is larger than {} MiB", MAX_FILE_BYTES >> 20),
        Ok(_) => Ok(bytes),
    }
}

/// Reads the file or folder that `--policy` names. It fails if any object is invalid, or if two have the same
/// `title`.
pub fn read_policy<T>(
    path: &Path,
    read: fn(&[u8]) -> Result<Vec<T>, Invalid>,
    title: fn(&T) -> String,
) -> Result<Vec<T>, Invalid> {
    let mut all = Vec::new();
    let mut seen = HashSet::new();
    for file in files_in(path)? {
        let objects = read_file(&file).and_then(|bytes| read(&bytes));
        for object in objects.map_err(|why| why.within(file.display()))? {
            if !seen.insert(title(&object)) {
                reject!("{}: {} is defined twice", file.display(), title(&object));
            }
            all.push(object);
        }
    }
    Ok(all)
}

/// Returns the manifests in a folder, of which there must be one, or else `path` itself.
pub fn files_in(path: &Path) -> Result<Vec<PathBuf>, Invalid> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let files = manifests_in_folder(path)?;
    if files.is_empty() {
        reject!("{} holds no file that ends in .yaml, .yml or .json", path.display());
    }
    Ok(files)
}

/// They are sorted by name. Like kubectl, it skips subfolders.
pub fn manifests_in_folder(path: &Path) -> Result<Vec<PathBuf>, Invalid> {
    let listing = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> =
        listing.map_err(|cause| Invalid(format!("cannot list {}: {cause}", path.display())))?;
    let is_manifest = |file: &PathBuf| {
        file.extension()
            .is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)))
    };
    files.retain(|file| is_manifest(file) && !file.is_dir());
    files.sort();
    Ok(files)
}
