//! Checks of the cgroup tree: its controllers, delegation, swap and memory protection.

use std::path::Path;

use nix::unistd::{AccessFlags, access, geteuid};
use procfs::{Current, Meminfo};

use super::finding::{Finding, bad, good, warning};
use crate::host::cgroup::{self, Cgroup, Dir, Mount};
use crate::host::runtime::systemd;
use crate::model::{File, Leftover, Value, approximate_bytes};
use crate::v1;

pub(super) fn controllers(cgroup: &Path) -> Finding {
    match Dir::open(cgroup)
        .map_err(cgroup::SetupError::Cgroup)
        .and_then(|dir| cgroup::require_controllers(&dir))
    {
        Ok(()) => good(format!("cpu and memory are available in {}", cgroup.display())),
        Err(why) => bad(why.to_string()),
    }
}

pub(super) fn delegation(mount: &Mount, node: Option<&v1::Node>) -> Finding {
    let uid = geteuid();
    let own = || mount.own_path().map_err(|why| why.to_string());
    let parent = match node {
        Some(node) => return good(format!("the daemon has its cgroup root in {}", node.cgroup_root)),
        None if !systemd::is_running() => own(),
        None if uid.is_root() => {
            return good(format!("systemd gives the daemon the unit {}", systemd::WORKLOADS_UNIT));
        }
        None => Ok(mount.point().join(format!("user.slice/user-{uid}.slice/user@{uid}.service"))),
    };
    match parent {
        Err(why) => bad(why),
        Ok(parent) if access(&parent, AccessFlags::W_OK).is_ok() => controllers(&parent),
        Ok(parent) if uid.is_root() => {
            bad(format!("{} cannot be written. If this is a container, make it privileged", parent.display()))
        }
        Ok(parent) => warning(format!(
            "{} is not delegated to you, so the daemon must run as root. To run it as yourself: loginctl enable-linger",
            parent.display()
        )),
    }
}

pub(super) fn swap(mount: &Mount) -> Finding {
    let below_top = Dir::open(mount.point()).and_then(|top| top.children()).unwrap_or_default();
    let has = |file: &str| {
        below_top.iter().map(Dir::path).chain([mount.point()]).any(|dir| dir.join(file).exists())
    };
    match Meminfo::current().map(|memory| memory.swap_total) {
        Err(why) => warning(format!("/proc/meminfo cannot be read: {why}")),
        Ok(0) => good("there is none"),
        Ok(_) if has("memory.current") && !has("memory.swap.current") => warning(
            "it is on, and not counted by cgroup, so a decrease can push a workload into it unseen. Boot without swapaccount=0, or run: swapoff -a",
        ),
        Ok(bytes) => good(format!(
            "{}. Pods that resizelet starts use it only if memorySwap allows, and swapped memory counts as in use",
            approximate_bytes(bytes)
        )),
    }
}

pub(super) fn protection(mount: &Mount, node: Option<&v1::Node>) -> Finding {
    let roots = roots(mount, node);
    let is_set = |root: &Dir, file| root.read(file).is_ok_and(|value| value > Value::Number(0));
    let protected: Vec<_> = roots
        .iter()
        .flat_map(|root| [File::MemoryMin, File::MemoryLow].map(|file| (root, file)))
        .filter(|&(root, file)| is_set(root, file))
        .collect();
    match protected.iter().filter_map(|(root, file)| root.cancelled_protection(*file)).collect::<Vec<_>>() {
        _ if protected.is_empty() => good("no pod asks for memory protection"),
        none if none.is_empty() => good("every ancestor of the cgroup root passes it on"),
        warnings => warning(warnings.join(". ")),
    }
}

pub(super) fn leftovers(mount: &Mount, node: Option<&v1::Node>) -> Finding {
    let mut all = Vec::new();
    for root in roots(mount, node) {
        match cgroup::leftovers_in(&root) {
            Ok(found) => all.extend(found.into_values().filter(|leftover| leftover.bytes > 0)),
            Err(why) => return warning(why.to_string()),
        }
    }
    if all.is_empty() {
        good("no pod that has ended has left memory behind")
    } else {
        warning(format!("{}. {}", Leftover::summary(&all), Leftover::REMEDY))
    }
}

fn roots(mount: &Mount, node: Option<&v1::Node>) -> Vec<Dir> {
    match node {
        Some(node) => Vec::from_iter(Dir::open(node.cgroup_root.as_ref())),
        None => cgroup::roots_in(mount.point()).into_iter().map(|(root, _)| root).collect(),
    }
}
