//! Lists the cgroups of a tree.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Whoever has a delegated cgroup can make a tree of any depth in it.
const MAX_DEPTH: usize = 8;

/// Returns the cgroups below `top`. It looks inside one only if `descends` says so, and leaves out what cannot be
/// read, since cgroups come and go meanwhile.
pub fn paths_below(top: &Path, descends: &dyn Fn(&Path) -> bool) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    let mut unread = vec![(top.to_owned(), 1)];
    while let Some((parent, depth)) = unread.pop() {
        for entry in parent.read_dir().into_iter().flatten().flatten() {
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                continue;
            }
            // Each child directory adds a link, so a leaf has two and its dozens of files need not be listed.
            if depth < MAX_DEPTH
                && descends(&entry.path())
                && entry.metadata().is_ok_and(|dir| dir.nlink() != 2)
            {
                unread.push((entry.path(), depth + 1));
            }
            paths.push(entry.path());
        }
    }
    paths
}
