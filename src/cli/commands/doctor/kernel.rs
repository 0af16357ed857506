//! Checks of what the kernel offers.

use std::fs;
use std::path::{Path, PathBuf};

use super::finding::{Finding, bad, good, warning};
use crate::host::cgroup::{Dir, Mount};
use crate::v1;

/// Vendors add features to kernels with old version numbers, so this looks at a cgroup's files.
pub(super) fn features(mount: &Mount, node: Option<&v1::Node>) -> Finding {
    let root = node.map(|node| PathBuf::from(&node.cgroup_root));
    // The top of the hierarchy lacks most files, unless it is the top of a container's namespace.
    let below_top = Dir::open(mount.point()).and_then(|top| top.children()).unwrap_or_default();
    let mut candidates =
        root.as_deref().into_iter().chain([mount.point()]).chain(below_top.iter().map(Dir::path));
    match candidates.find(|cgroup| cgroup.join("memory.current").exists()) {
        Some(cgroup) => features_of(cgroup),
        None => warning(
            "no cgroup has the memory controller yet, so its features cannot be seen. Start resizelet",
        ),
    }
}

fn features_of(cgroup: &Path) -> Finding {
    if !cgroup.join("cgroup.kill").exists() {
        return bad("it has no cgroup.kill, which resizelet needs. Upgrade the kernel");
    }
    let mut lacks = Vec::new();
    if !cgroup.join("memory.reclaim").exists() {
        lacks.push("it has no memory.reclaim, so a workload is slowed while its cache is reclaimed");
    }
    match fs::metadata(cgroup.join("memory.peak")) {
        Err(_) => lacks.push("it has no memory.peak, so a trial can miss a very short spike"),
        Ok(peak) if peak.permissions().readonly() => {
            lacks.push("it cannot reset memory.peak, so a trial can miss a very short spike");
        }
        Ok(_) => {}
    }
    if lacks.is_empty() {
        good("it has cgroup.kill, memory.reclaim and a memory.peak that can be reset")
    } else {
        warning(format!("{}. A newer kernel can do better", lacks.join("; ")))
    }
}

pub(super) fn pressure() -> Finding {
    match fs::read("/proc/pressure/memory") {
        Ok(_) => good("the kernel reports it"),
        Err(_) => warning(
            "the kernel reports none, so top shows none and a trial judges thrashing by faults alone. Boot with psi=1",
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::cli::render::style::Tone;

    #[test]
    fn a_kernel_is_judged_by_the_files_that_it_has() {
        let cgroup = tempfile::tempdir().unwrap();
        let mut findings = vec![features_of(cgroup.path())];
        for (name, mode) in [
            ("cgroup.kill", 0o200),
            ("memory.reclaim", 0o200),
            ("memory.peak", 0o644),
            ("memory.peak", 0o444),
        ] {
            let path = cgroup.path().join(name);
            fs::write(&path, "").unwrap();
            fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
            findings.push(features_of(cgroup.path()));
        }
        let expected = [
            (Tone::Bad, "it has no cgroup.kill"),
            (Tone::Warning, "it has no memory.reclaim"),
            (Tone::Warning, "it has no memory.peak"),
            (Tone::Good, "it has cgroup.kill"),
            (Tone::Warning, "it cannot reset memory.peak"),
        ];
        for (finding, (tone, start)) in findings.iter().zip(expected) {
            assert!(finding.tone == tone && finding.text.starts_with(start), "{}", finding.text);
        }
    }
}
