//! Follows the memory that ended pods have left in tmpfs and shared memory.
//!
//! That memory still counts against the root's limit. So the pod's cgroup stays for as long as it has any, empty
//! and marked with the pod's name. It shows how much is left, and any later daemon finds it again.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::root::{LEFTOVER_ATTRIBUTE, pod_cgroups};
use super::{Cgroup, Dir, Error, optional};
use crate::model::{File, Leftover, Pod, Value};

/// Memory is counted in these units. Less than one is not worth a cgroup, of which a kernel has only 65,535.
const UNIT: u64 = 1 << 20;
/// The kernel sends no notification when the memory is freed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

type ByPath = BTreeMap<PathBuf, Leftover>;

pub struct LeftoverWatch {
    known: Mutex<ByPath>,
    has_any: Condvar,
    /// It is called with `known` locked, so the last report is always the newest.
    report: Box<dyn Fn(Vec<Leftover>) + Send + Sync>,
}

/// What is left below a cgroup root, by the path of the cgroup that holds it. It changes nothing.
pub fn leftovers_in(root: &Dir) -> Result<ByPath, Error> {
    let mut found = ByPath::new();
    for (uid, dir) in pod_cgroups(root)? {
        if let Some(name) = dir.attribute(LEFTOVER_ATTRIBUTE)? {
            let pod = String::from_utf8_lossy(&name).into_owned();
            found.insert(dir.path().to_owned(), Leftover { uid, pod, bytes: bytes_left(&dir)? });
        }
    }
    Ok(found)
}

impl LeftoverWatch {
    /// `report` gets the whole list at each change from `known`.
    pub fn start(
        known: ByPath,
        report: impl Fn(Vec<Leftover>) + Send + Sync + 'static,
    ) -> io::Result<Arc<Self>> {
        let watch =
            Arc::new(Self { known: Mutex::new(known), has_any: Condvar::new(), report: Box::new(report) });
        let own = Arc::clone(&watch);
        std::thread::Builder::new().name("leftovers".into()).spawn(move || {
            loop {
                drop(own.has_any.wait_while(own.lock(), |known| known.is_empty()));
                std::thread::sleep(POLL_INTERVAL);
                own.poll();
            }
        })?;
        Ok(watch)
    }

    /// Removes the cgroups of a pod that has no process left, but keeps its own if it still holds memory.
    pub fn remove_or_keep(&self, pod: &Pod, dir: Dir) -> Result<(), Error> {
        let bytes = bytes_left(&dir)?;
        if bytes == 0 {
            return dir.remove();
        }
        let leftover = Leftover { uid: pod.uid, pod: pod.key.path(), bytes };
        dir.set_attribute(LEFTOVER_ATTRIBUTE, leftover.pod.as_bytes())?;
        dir.children()?.into_iter().try_for_each(Dir::remove)?;
        // Its protection would come out of that of the pods beside it.
        dir.write(File::MemoryMin, Value::Number(0))?;
        dir.write(File::MemoryLow, Value::Number(0))?;
        let mut known = self.lock();
        known.insert(dir.path().to_owned(), leftover);
        (self.report)(known.values().cloned().collect());
        self.has_any.notify_one();
        Ok(())
    }

    fn poll(&self) {
        let mut known = self.lock();
        let mut has_changed = false;
        known.retain(|path, leftover| match optional(measure_or_remove(path)) {
            Ok(bytes) => {
                let bytes = bytes.unwrap_or(0);
                has_changed |= bytes == 0 || bytes != leftover.bytes;
                leftover.bytes = bytes;
                bytes > 0
            }
            Err(error) => {
                tracing::debug!("what {} has left stays charged: {error}", leftover.pod);
                true
            }
        });
        if has_changed {
            (self.report)(known.values().cloned().collect());
        }
    }

    fn lock(&self) -> MutexGuard<'_, ByPath> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn measure_or_remove(path: &Path) -> Result<u64, Error> {
    let dir = Dir::open(path)?;
    let bytes = bytes_left(&dir)?;
    if bytes == 0 {
        dir.remove()?;
    }
    Ok(bytes)
}

fn bytes_left(dir: &Dir) -> Result<u64, Error> {
    // A cgroup without the memory controller holds no memory.
    let usage = optional(dir.memory_usage())?.unwrap_or_default();
    let bytes = usage.shared.saturating_add(usage.huge_pages).saturating_add(usage.locked);
    Ok(if bytes < UNIT { 0 } else { bytes.div_ceil(UNIT).saturating_mul(UNIT) })
}
