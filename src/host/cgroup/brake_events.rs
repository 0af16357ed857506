//! Uses inotify to notice that a cgroup has come to its brake. The kernel then counts a `high` in `memory.events`.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags, InotifyEvent};

use super::watches::PodWatches;
use crate::model::Uid;

const CHANGES: AddWatchFlags = AddWatchFlags::IN_MODIFY.union(AddWatchFlags::IN_CREATE);

pub struct BrakeWatch(Arc<PodWatches>);

impl BrakeWatch {
    /// A thread passes each pod that has an event to `on_event`.
    pub fn start(on_event: impl Fn(Uid) + Send + 'static) -> io::Result<Self> {
        // The kernel first queues the event of a one-shot watch, and then removes the watch. If it is renewed in
        // between, it is removed all the same. So the removal (IN_IGNORED) counts as an event, and leads to a new watch.
        let is_event = |event: &InotifyEvent| event.mask.intersects(CHANGES | AddWatchFlags::IN_IGNORED);
        PodWatches::start("brakes", Duration::ZERO, is_event, on_event).map(Self)
    }

    /// Watches these cgroups in place of any that the pod had. Each reports only its next event, because cache
    /// that streams through a cgroup raises a hundred a second.
    pub fn watch_once(&self, uid: Uid, cgroups: &[PathBuf]) -> io::Result<()> {
        let files: Vec<_> = cgroups.iter().map(|cgroup| cgroup.join("memory.events")).collect();
        self.watch_paths_once(uid, &files)
    }

    /// As [`Self::watch_once`], for any change of a file, and for a new cgroup in a directory.
    pub fn watch_paths_once(&self, uid: Uid, paths: &[PathBuf]) -> io::Result<()> {
        self.0.replace(uid, paths, CHANGES | AddWatchFlags::IN_ONESHOT)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_watch_that_ends_without_an_event_is_reported() {
        let (cgroup, (sender, events)) = (tempfile::tempdir().unwrap(), mpsc::channel());
        let file = cgroup.path().join("memory.events");
        fs::write(&file, "").unwrap();
        let watch = BrakeWatch::start(move |uid| sender.send(uid).unwrap()).unwrap();
        watch.watch_once(Uid::default(), &[cgroup.path().to_owned()]).unwrap();
        fs::remove_file(file).unwrap();
        assert_eq!(events.recv_timeout(Duration::from_mins(1)), Ok(Uid::default()));
    }
}
