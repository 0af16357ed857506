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
    files.retain(|file| is_manifest(file));
    files.sort();
    Ok(files)
}

/// Whatever a folder lacks is removed, so a manifest that is skipped there could end a workload. Hidden folders, such
/// as `.git`, do not count.
pub fn refuse_skipped_manifests(folder: &Path) -> Result<(), Invalid> {
    match first_manifest_below(folder) {
        Some(file) => reject!(
            "{} is in a subfolder, which is not read; move it to {}, or out of that folder",
            file.display(),
            folder.display()
        ),
        None => Ok(()),
    }
}

fn first_manifest_below(folder: &Path) -> Option<PathBuf> {
    let entries = folder.read_dir().ok()?.flatten().filter(|entry| {
        entry.file_type().is_ok_and(|kind| kind.is_dir())
            && !entry.file_name().as_encoded_bytes().starts_with(b".")
    });
    entries.map(|entry| entry.path()).find_map(|subfolder| {
        manifests_in_folder(&subfolder).ok()?.into_iter().next().or_else(|| first_manifest_below(&subfolder))
    })
}

fn is_manifest(file: &Path) -> bool {
    let has_ending = |ending: &&str| file.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending));
    ["yaml", "yml", "json"].iter().any(has_ending) && !file.is_dir()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_in_a_subfolder_is_refused_unless_that_is_hidden() {
        for (file, is_refused) in [
            ("a.yaml", false),
            ("apps/a.yaml", true),
            ("a/b/c.json", true),
            (".git/a.yml", false),
            ("docs/a.md", false),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
            assert_eq!(refuse_skipped_manifests(folder.path()).is_err(), is_refused, "{file}");
        }
    }
}
