//! Remembers enough of each adopted cgroup to tell, once it is gone, whether it had an OOM kill.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::host::cgroup::{Dir, OomCounters};
use crate::model::{Adoption, Owner};

/// For each workload, it holds the latest sample of the cgroup that the node knows, and of a newer one.
#[derive(Default)]
pub struct OomWatch(Mutex<HashMap<String, Vec<Sample>>>);

#[derive(Clone)]
struct Sample {
    incarnation: String,
    inode: u64,
    of_parent: OomCounters,
}

impl OomWatch {
    /// Samples the counters around a running workload's cgroup. If that fails, the last sample stays.
    pub fn sample(&self, adoption: &Adoption, incarnation: &str, dir: &Dir) {
        let earlier = self.latest(&adoption.owner, incarnation).map(|sample| sample.of_parent);
        let of_parent = dir.path().parent().map(|parent| OomCounters::read(parent, earlier.as_ref()));
        let (Some(Ok(Some(of_parent))), Ok(inode)) = (of_parent, dir.inode()) else { return };
        let mut all = self.lock();
        let samples = all.entry(adoption.owner.reference()).or_default();
        samples.retain(|old| {
            old.incarnation != incarnation && adoption.incarnation.as_ref() == Some(&old.incarnation)
        });
        samples.push(Sample { incarnation: incarnation.to_owned(), inode, of_parent });
    }

    /// The last count of killed processes in the cgroup that the node knows, which has been removed.
    pub fn last_count(&self, adoption: &Adoption) -> Option<u64> {
        let Sample { inode, of_parent, .. } = self.latest(&adoption.owner, adoption.incarnation.as_ref()?)?;
        let later = OomCounters::read(adoption.path.parent()?, Some(&of_parent)).ok()??;
        of_parent.last_count_of(inode, &later)
    }

    pub fn forget(&self, owner: &Owner) {
        self.lock().remove(&owner.reference());
    }

    fn latest(&self, owner: &Owner, incarnation: &str) -> Option<Sample> {
        self.lock().get(&owner.reference())?.iter().find(|sample| sample.incarnation == incarnation).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Vec<Sample>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
