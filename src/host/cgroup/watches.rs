//! An inotify instance whose watches belong to pods.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};

use crate::model::Uid;

pub struct PodWatches {
    inotify: Inotify,
    watches: Mutex<Watches>,
}

#[derive(Default)]
struct Watches {
    pod_by_watch: HashMap<WatchDescriptor, Uid>,
    watches_by_pod: HashMap<Uid, Vec<WatchDescriptor>>,
}

impl PodWatches {
    /// A thread of this `name` passes each pod that has a relevant event to `on_event`, and then takes a `pause`.
    pub fn start(
        name: &'static str,
        pause: Duration,
        is_relevant: fn(&InotifyEvent) -> bool,
        on_event: impl Fn(Uid) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let watch =
            Arc::new(Self { inotify: Inotify::init(InitFlags::IN_CLOEXEC)?, watches: Mutex::default() });
        let listener = Arc::clone(&watch);
        std::thread::Builder::new().name(name.into()).spawn(move || {
            loop {
                match listener.inotify.read_events() {
                    Ok(events) => listener.pods_of(&events, is_relevant).into_iter().for_each(&on_event),
                    Err(Errno::EINTR) => {}
                    Err(cause) => return tracing::warn!(%cause, "cannot watch cgroups for {name} any more"),
                }
                std::thread::sleep(pause);
            }
        })?;
        Ok(watch)
    }

    /// Watches these paths in place of any that the pod had. The kernel does not end the watch of a removed cgroup
    /// by itself.
    pub fn replace(&self, uid: Uid, paths: &[PathBuf], events: AddWatchFlags) -> io::Result<()> {
        let mut watches = self.watches();
        let results: Vec<_> = paths.iter().map(|path| self.inotify.add_watch(path, events)).collect();
        let new: Vec<_> = results.iter().flatten().copied().collect();
        for old in watches.watches_by_pod.remove(&uid).into_iter().flatten().filter(|old| !new.contains(old))
        {
            watches.pod_by_watch.remove(&old);
            // This fails only if the watch has ended already.
            let _ = self.inotify.rm_watch(old);
        }
        if !new.is_empty() {
            watches.pod_by_watch.extend(new.iter().map(|&watch| (watch, uid)));
            watches.watches_by_pod.insert(uid, new);
        }
        Ok(results.into_iter().try_for_each(|result| result.map(drop))?)
    }

    fn pods_of(&self, events: &[InotifyEvent], is_relevant: fn(&InotifyEvent) -> bool) -> BTreeSet<Uid> {
        let watches = self.watches();
        if events.iter().any(|event| event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW)) {
            return watches.watches_by_pod.keys().copied().collect();
        }
        let relevant = events.iter().filter(|event| is_relevant(event));
        relevant.filter_map(|event| watches.pod_by_watch.get(&event.wd).copied()).collect()
    }

    fn watches(&self) -> MutexGuard<'_, Watches> {
        self.watches.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
