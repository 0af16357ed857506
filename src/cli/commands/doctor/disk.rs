//! The check of the disk that holds the state folder.

use std::path::{Path, PathBuf};

use super::finding::{Finding, bad, good, warning};
use crate::config::{Config, Flags};
use crate::host::runtime::DiskSpace;
use crate::host::{cgroup, paths};
use crate::model::approximate_bytes;
use crate::v1;

pub(super) fn state_disk(node: Option<&v1::Node>) -> Finding {
    let folder = state_folder(node);
    // The folder may not exist yet, or may lie in one that only the daemon can enter.
    match folder.ancestors().find_map(|path| DiskSpace::of(path).ok()) {
        Some(disk) => judge(disk, &folder),
        None => warning(format!("the free space for {} cannot be read", folder.display())),
    }
}

/// A running daemon may have got its folder from a flag, and has noted it on its cgroup root.
fn state_folder(node: Option<&v1::Node>) -> PathBuf {
    let noted = node.and_then(|node| cgroup::state_dir_of_root(node.cgroup_root.as_ref()));
    noted.unwrap_or_else(|| {
        Config::load(Flags::default()).map_or_else(|_| paths::state_dir(), |config| config.state_dir)
    })
}

fn judge(disk: DiskSpace, folder: &Path) -> Finding {
    let free = format!("{} is free for {}", approximate_bytes(disk.available), folder.display());
    let remedy = "Free some space, or delete pods that have large logs";
    if disk.is_unlimited() {
        good(format!("{} has no size limit", folder.display()))
    } else if disk.available < disk.kept_free() / 2 {
        bad(format!(
            "it is full: only {free}. Output is not logged, new pods may not start, and the store has only its reserve. {remedy}"
        ))
    } else if disk.available < disk.kept_free() * 2 {
        let least = approximate_bytes(disk.kept_free());
        warning(format!("it is nearly full: only {free}, and logs stop growing at {least}. {remedy}"))
    } else {
        good(free)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::render::style::Tone;

    #[test]
    fn a_disk_is_judged_by_the_space_that_logs_must_leave() {
        let tone = |mebibytes: u64| {
            judge(DiskSpace { available: mebibytes << 20, total: 1 << 40 }, "/state".as_ref()).tone
        };
        assert!(
            [0, 31, 32, 127, 128].map(tone)
                == [Tone::Bad, Tone::Bad, Tone::Warning, Tone::Warning, Tone::Good]
        );
    }
}
