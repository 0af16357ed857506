//! Uses inotify to notice writes to a pod's limit files, resizelet's own included, and removals of its
//! cgroups.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags, InotifyEvent};

use super::Dir;
use super::limits::CONTAINER_SETTINGS;
use super::watches::PodWatches;
use crate::model::{File, PerLevel, Uid};

/// Edits are gathered for this long, so that a burst of resizes does not wake the daemon for each write.
const DEBOUNCE: Duration = Duration::from_millis(200);
/// IN_MODIFY is left out, because the kernel also sends it for each change of `memory.events`.
const EVENTS: AddWatchFlags = AddWatchFlags::IN_CLOSE_WRITE.union(AddWatchFlags::IN_DELETE);

pub struct EditWatch(Arc<PodWatches>);

impl EditWatch {
    /// A thread passes each edited pod to `on_edit`.
    pub fn start(on_edit: impl Fn(Uid) + Send + 'static) -> io::Result<Self> {
        PodWatches::start("edits", DEBOUNCE, is_edit, on_edit).map(Self)
    }

    /// Watches these cgroups in place of any that the pod had.
    pub fn follow(&self, uid: Uid, dirs: &PerLevel<Dir>) -> io::Result<()> {
        let paths: Vec<_> = dirs.levels().map(|level| dirs[level].fd_path()).collect();
        self.0.replace(uid, &paths, EVENTS)
    }

    pub fn forget(&self, uid: Uid) {
        // Only a new watch can fail.
        let _ = self.0.replace(uid, &[], EVENTS);
    }
}

fn is_edit(event: &InotifyEvent) -> bool {
    let mut managed = File::ALL.map(File::name).into_iter().chain(CONTAINER_SETTINGS);
    event.mask.contains(AddWatchFlags::IN_DELETE)
        || event.name.as_ref().is_some_and(|name| managed.any(|file| name == file))
}
