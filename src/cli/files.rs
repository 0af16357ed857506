//! Reads what `-f` names: files, folders and standard input.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::Context;
use crate::manifest::{self, LARGEST_FILE, Manifest, Object};
use crate::model::{Catalog, Invalid, reject};

/// Reads and validates every document, so that a fault in one stops all before any is used.
pub fn read(context: &Context, paths: &[PathBuf]) -> Result<Vec<Manifest>, Invalid> {
    if paths.is_empty() {
        reject!("name a manifest with -f");
    }
    let mut all = Vec::new();
    let (mut seen, mut catalog) = (BTreeSet::new(), Catalog::default());
    for path in paths {
        for file in files_in(path)? {
            let mut read = || {
                for mut manifest in manifest::read(&contents(&file)?, context.namespace.as_deref())? {
                    let mut namespace = String::new();
                    if let Object::Pod(pod) = &mut manifest.object {
                        **pod = pod.clone().validated()?;
                        namespace.clone_from(&pod.key.namespace);
                    }
                    if !seen.insert((namespace, manifest.object.title())) {
                        reject!("{} is defined twice", manifest.object.title());
                    }
                    if let Object::PriorityClass(class) = &manifest.object {
                        catalog.put_priority_class(class.clone())?;
                    }
                    all.push(manifest);
                }
                Ok(())
            };
            read().map_err(|why: Invalid| {
                if is_stdin(&file) { why.within("standard input") } else { why.within(file.display()) }
            })?;
        }
    }
    Ok(all)
}

fn is_stdin(file: &Path) -> bool {
    file == Path::new("-")
}

pub fn contents(file: &Path) -> Result<Vec<u8>, Invalid> {
    if file.to_str().is_some_and(|text| text.starts_with("http://") || text.starts_with("https://")) {
        reject!("resizectl fetches nothing; use: curl -sSL URL | resizectl apply -f -");
    }
    let mut bytes = Vec::new();
    let source: io::Result<Box<dyn Read>> = if is_stdin(file) {
        Ok(Box::new(io::stdin()))
    } else {
        std::fs::File::open(file).map(|file| Box::new(file) as _)
    };
    // Bounded, so that a wrong path, such as a device, cannot fill the memory.
    match source.and_then(|source| source.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)) {
        Err(cause) => reject!("cannot read it: {cause}"),
        Ok(length) if length > LARGEST_FILE => {
            reject!("it is larger than {} MiB, so it is no manifest", LARGEST_FILE >> 20)
        }
        Ok(_) => Ok(bytes),
    }
}

/// A folder stands for its manifests, by name. Folders inside it are left out, as kubectl does.
fn files_in(path: &Path) -> Result<Vec<PathBuf>, Invalid> {
    if is_stdin(path) || !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let listing = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> =
        listing.map_err(|cause| Invalid(format!("cannot list {}: {cause}", path.display())))?;
    let is_manifest = |file: &PathBuf| {
        file.extension()
            .is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)))
    };
    files.retain(|file| is_manifest(file) && !file.is_dir());
    files.sort();
    if files.is_empty() {
        reject!("{} holds no file that ends in .yaml, .yml or .json", path.display());
    }
    Ok(files)
}
