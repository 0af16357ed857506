//! The store, in memory. It is all that a crash leaves of the daemon.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;

use crate::daemon::store::{Batch, Error, PodRecord};
use crate::model::{Catalog, Event, Pod, Uid};
use crate::node::Stored;

#[derive(Default)]
pub struct Disk {
    pub pods: BTreeMap<Uid, Arc<Pod>>,
    events: Vec<Event>,
    catalog: Catalog,
    /// While the last commit is not synced, this has the pods as of the last one that was.
    synced_pods: Option<BTreeMap<Uid, Arc<Pod>>>,
    pub is_full: bool,
    pub commits: u64,
    pub syncs: u64,
    /// Each version of a pod that was committed, until someone takes them.
    pub history: Vec<Arc<Pod>>,
}

impl Disk {
    pub fn commit(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
        if self.is_full {
            return Err(Error::Io {
                action: "write",
                path: "disk".into(),
                cause: ErrorKind::StorageFull.into(),
            });
        }
        self.synced_pods =
            batch.skips_sync.then(|| self.synced_pods.take().unwrap_or_else(|| self.pods.clone()));
        for &(uid, pod) in &batch.pods {
            match pod {
                Some(pod) => {
                    let pod = Arc::new(pod.clone());
                    self.history.push(Arc::clone(&pod));
                    self.pods.insert(uid, pod);
                }
                None => drop(self.pods.remove(&uid)),
            }
        }
        self.events.extend(batch.events.iter().copied().cloned());
        if !batch.removed_events.is_empty() {
            self.events.retain(|event| !batch.removed_events.contains(&event.sequence));
        }
        if let Some(catalog) = batch.catalog {
            self.catalog.clone_from(catalog);
        }
        self.commits += 1;
        self.syncs += u64::from(!batch.skips_sync);
        Ok(())
    }

    pub fn cut_power(&mut self) {
        if let Some(pods) = self.synced_pods.take() {
            self.pods = pods;
        }
    }

    /// The pods go through the stored format, so that a field which it lacks is lost here too.
    pub fn read(&self) -> Stored {
        let records: Vec<PodRecord> = self.pods.values().map(|pod| PodRecord::from(&**pod)).collect();
        let records: Vec<PodRecord> =
            serde_json::from_str(&serde_json::to_string(&records).unwrap()).unwrap();
        Stored {
            pods: records.into_iter().map(Pod::from).collect(),
            events: self.events.clone(),
            catalog: self.catalog.clone(),
            ..Stored::default()
        }
    }
}
