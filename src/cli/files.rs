//! Reads what `-f` names: files, folders and standard input.

use std::io;
use std::path::{Path, PathBuf};

use super::Context;
use crate::config::Manifests;
use crate::formats::manifest::{self, Manifest, ReadOptions};
use crate::model::{Invalid, reject};

/// Reads and validates every document, so that an error in one is found before any is applied. They come in the
/// order in which they are applied.
pub fn read(context: &Context, paths: &[PathBuf]) -> Result<Vec<Manifest>, Invalid> {
    read_with(ReadOptions { namespace: context.namespace.as_deref(), ..ReadOptions::default() }, paths)
}

pub fn read_with(options: ReadOptions<'_>, paths: &[PathBuf]) -> Result<Vec<Manifest>, Invalid> {
    let mut manifests = Manifests::default();
    for_each(paths, |bytes| manifests.add_file(bytes, options))?;
    Ok(manifests.into_sorted())
}

/// Calls `read` with the contents of each file, and adds the file's name to an error.
pub fn for_each(
    paths: &[PathBuf],
    mut read: impl FnMut(&[u8]) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    if paths.is_empty() {
        reject!("name a manifest with -f");
    }
    for path in paths {
        let files = if is_stdin(path) { vec![path.clone()] } else { manifest::files_in(path)? };
        for file in files {
            contents(&file).and_then(|bytes| read(&bytes)).map_err(|why| {
                if is_stdin(&file) { why.within("standard input") } else { why.within(file.display()) }
            })?;
        }
    }
    Ok(())
}

pub fn is_stdin(file: &Path) -> bool {
    file == Path::new("-")
}

pub fn contents(file: &Path) -> Result<Vec<u8>, Invalid> {
    if file.to_str().is_some_and(|text| text.starts_with("http://") || text.starts_with("https://")) {
        reject!("resizectl does not download URLs; use: curl -sSL URL | resizectl apply -f -");
    }
    if is_stdin(file) { manifest::read_all(Ok(io::stdin())) } else { manifest::read_file(file) }
}
