//! Lists the cgroups of a tree.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Whoever has a delegated cgroup can make a tree of any depth in it.
const MAX_DEPTH: usize = 8;

/// Each child directory adds a link, so a leaf is known without listing its dozens of files. The count has
/// 64 bits on x86-64, and 32 on arm64.
pub(super) fn is_link_count_of_leaf(links: impl Into<u64>) -> bool {
    links.into() == 2
}

/// Whether `cgroup` exists, and has no cgroup below it.
pub fn is_leaf(cgroup: &Path) -> bool {
    cgroup.metadata().is_ok_and(|dir| is_link_count_of_leaf(dir.nlink()))
}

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
            if depth < MAX_DEPTH && descends(&entry.path()) && !is_leaf(&entry.path()) {
                unread.push((entry.path(), depth + 1));
            }
            paths.push(entry.path());
        }
    }
    paths
}
