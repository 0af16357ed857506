//! Lists what runs on the machine, adopted or not. It changes nothing.

use std::path::Path;
use std::sync::Arc;

use super::manager::{Following, Names, OnChange, is_container_id};
use super::owners::Owners;
use crate::host::cgroup;
use crate::host::runtime::systemd;
use crate::model::{OwnerKind, RunningWorkload};

pub trait Inventory {
    /// It blocks while an owner is asked.
    fn list(&self, names: Names) -> Listing;
    /// See [`Manager::follow`](super::Manager::follow).
    fn follow(&self, kind: &OwnerKind, on_change: OnChange) -> Following;
}

#[derive(Debug, Default)]
pub struct Listing {
    /// They are sorted by reference.
    pub workloads: Vec<RunningWorkload>,
    /// Each says why some workloads are missing.
    pub problems: Vec<String>,
}

impl Inventory for Owners {
    fn list(&self, names: Names) -> Listing {
        let context = self.context();
        let (top, own) =
            match context.mount.top_of_this_user().and_then(|top| Ok((top, context.mount.own_path()?))) {
                Ok(paths) => paths,
                Err(why) => return Listing { workloads: Vec::new(), problems: vec![why.to_string()] },
            };
        let mut cgroups = cgroup::paths_below(&top, &|path| path != context.root && may_hold_workloads(path));
        cgroups.retain(|path| {
            !own.starts_with(path) && !context.root.starts_with(path) && !systemd::is_own_unit(name_of(path))
        });
        let mut listing = Listing::default();
        for (_, manager) in self.managers() {
            match manager.running(&cgroups, names) {
                Ok(workloads) => listing.workloads.extend(workloads),
                Err(why) => listing.problems.push(why),
            }
        }
        listing.workloads.sort_by_cached_key(|workload| workload.owner.reference());
        listing
    }

    fn follow(&self, kind: &OwnerKind, on_change: OnChange) -> Following {
        match self.managers().iter().find(|(own, _)| *own == kind) {
            Some((_, manager)) => Arc::clone(manager).follow(on_change),
            None => Box::pin(std::future::pending()),
        }
    }
}

/// What runs inside a container, a scope or a user's own systemd belongs to other owners than ours.
fn may_hold_workloads(cgroup: &Path) -> bool {
    let name = name_of(cgroup);
    !name.ends_with(".scope")
        && !name.starts_with("user@")
        && !name.rsplit('-').next().is_some_and(is_container_id)
}

fn name_of(cgroup: &Path) -> &str {
    cgroup.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
