//! Finds the cgroups that the kubelet and the runtime have made, under the systemd and the cgroupfs driver.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::pod::Pod;
use crate::host::actuate;
use crate::host::cgroup::{BrakeWatch, Cgroup, Dir, paths_below};
use crate::model::{File, Uid};

const WATCHED_FILES: [&str; 3] = ["memory.events", "memory.high", "memory.max"];

/// A cgroup in a pod's own, with its `memory.max`.
pub struct Child {
    pub path: PathBuf,
    pub limit: Option<u64>,
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// A pod's cgroup is `pod<uid>`, or `kubepods-burstable-pod<uid with underscores>.slice`.
pub fn uid_of(path: &Path) -> Option<Uid> {
    let name = name_of(path);
    let (_, uid) = name.strip_suffix(".slice").unwrap_or(name).rsplit_once("pod")?;
    let is_kubelets = path.parent()?.iter().any(|part| part.to_string_lossy().contains("kubepods"));
    uid.replace('_', "-").parse().ok().filter(|_| is_kubelets)
}

/// Users and pods can make cgroups of any name in their own, so those are not searched.
pub fn pods_in(top: &Path) -> Vec<PathBuf> {
    let descends = |path: &Path| uid_of(path).is_none() && name_of(path) != "user.slice";
    let mut paths = paths_below(top, &descends);
    paths.retain(|path| uid_of(path).is_some());
    paths
}

fn children_of(pod: &Path) -> Vec<PathBuf> {
    paths_below(pod, &|_| false)
}

/// Returns the cgroups in a pod's, and whether `watch` will report the next change of any of them.
pub fn watch_and_read(watch: &BrakeWatch, uid: Uid, pod: &Path) -> (Vec<Child>, bool) {
    // The watch comes before the readings, so that no change falls between the two.
    let paths = children_of(pod);
    let files = paths.iter().flat_map(|path| WATCHED_FILES.map(|file| path.join(file)));
    let watched = watch.watch_paths_once(uid, &files.chain([pod.to_owned()]).collect::<Vec<_>>());
    let is_watched = watched.is_ok() && children_of(pod) == paths;
    let limit_of = |path: &Path| Dir::open(path).and_then(|dir| dir.read(File::MemoryMax)).ok()?.number();
    (paths.into_iter().map(|path| Child { limit: limit_of(&path), path }).collect(), is_watched)
}

/// Returns each container's cgroup, by the container's name.
///
/// The pod's status has the id of a run only a second or more after its start. Until then, a cgroup is told by its limit,
/// unless another container could have that one.
pub fn assign<'a>(pod: &'a Pod, children: &'a [Child]) -> BTreeMap<&'a str, &'a Path> {
    let has_id = |child: &Child, id: &str| {
        let name = name_of(&child.path);
        name.strip_suffix(".scope").unwrap_or(name).ends_with(id) && !name.contains("conmon")
    };
    let mut assigned = BTreeMap::new();
    let mut unknown = Vec::new();
    for container in &pod.containers {
        match children.iter().find(|child| container.id.as_ref().is_some_and(|id| has_id(child, id))) {
            Some(child) => drop(assigned.insert(container.name.as_str(), child.path.as_path())),
            None => unknown.push(container),
        }
    }
    let unassigned: Vec<_> =
        children.iter().filter(|child| !assigned.values().any(|path| *path == child.path)).collect();
    for child in unassigned {
        let page = procfs::page_size();
        let fits = |limit: Option<u64>| limit.is_some_and(|limit| child.limit == Some(limit / page * page));
        if let [only] = unknown.iter().filter(|own| fits(own.limit())).collect::<Vec<_>>()[..] {
            assigned.insert(&only.name, &child.path);
        }
    }
    assigned
}

/// Undoes every brake, freeze and trial in the kubelet's pods. No agent may be running.
pub fn release_all(top: &Path) {
    for path in pods_in(top).iter().flat_map(|pod| children_of(pod)) {
        match Dir::open(&path).map_err(Into::into).and_then(|dir| actuate::undo_trial_and_brake(&dir)) {
            Ok(true) => tracing::info!("lifted the brake of {}", path.display()),
            Err(error) if !error.is_absent() => tracing::error!("cannot lift a brake: {error}"),
            _ => {}
        }
    }
}
