//! What all kinds of adopted workload share. Limits are set through the workload's owner, which would
//! otherwise put its own back.

mod cgroups;
mod commands;
mod inventory;
mod manager;
mod oom;
mod owners;
pub mod unix_http;

use std::time::Duration;

use super::{NewPodError, Prepared, Workload};
use crate::host::actuate::PodCgroups;
use crate::host::cgroup::{self, ChainReader, Dir};
use crate::model::{Adoption, CgroupLimit, File, LimitChain, LimitFile, Pod, Usage};
use crate::node::PodFact;
use cgroups::Running;

pub use commands::ProbePlace;
pub use inventory::{Inventory, Listing};
pub use manager::{
    AdoptedKind, Executor, Following, Manager, Names, OWNER_TIMEOUT, OnChange, Original, OwnerContext,
    Record, UNDER_SYSTEMD, is_container_id, is_simple_name, round_to_pages,
};
pub use owners::Owners;

/// The workload of an adopted pod, of any kind. Such a pod has one container.
pub struct Adopted<'a> {
    pub owners: &'a Owners,
    pub pod: &'a Pod,
    pub adoption: &'a Adoption,
}

impl Workload for Adopted<'_> {
    fn prepare(&self) -> Prepared {
        Prepared::Found(self.owners.find(self.adoption, self.pod.status.in_progress.is_some()))
    }

    fn find_awaited(&self) -> Result<Option<Adoption>, String> {
        match self.owners.inspect(&self.adoption.owner) {
            Err(NewPodError::NotFound(_) | NewPodError::NotRunning(_)) => Ok(None),
            found => found.map(Some).map_err(|error| error.to_string()),
        }
    }

    fn open_cgroups(&self) -> Result<PodCgroups, cgroup::Error> {
        let managed = self.owners.managed(self.adoption).map_err(cgroup::Error::Owner)?;
        Ok(cgroups::as_pod(Running::new(Dir::open(&self.adoption.path)?, managed)))
    }

    fn usage(&self, _: usize) -> Result<Usage, cgroup::Error> {
        Dir::open(&self.adoption.path)?.usage()
    }

    fn limit_chain(&self, _: usize, reader: &mut ChainReader) -> Result<LimitChain, cgroup::Error> {
        let Adoption { path, incarnation, left_alone, .. } = self.adoption;
        let mut chain = reader.read(path)?;
        // A stopped workload will start with the `memory.high` in its owner's record.
        if incarnation.is_none()
            && chain.own.limits.is_empty()
            && let Some(amount) = left_alone[File::MemoryHigh].number()
        {
            chain.own.limits.push(CgroupLimit { cgroup: path.clone(), file: LimitFile::MemoryHigh, amount });
        }
        Ok(chain)
    }

    fn start(&self, _: usize, _: i32) -> Option<PodFact> {
        let owner = &self.adoption.owner;
        let result = self.owners.manager(owner).and_then(|manager| manager.start(&owner.name));
        Some(PodFact::StartedByOwner(result))
    }

    fn stop(&self, _: usize, grace: Duration) -> Result<(), String> {
        let owner = &self.adoption.owner;
        let manager = self.owners.manager(owner)?;
        if self.pod.is_ending() {
            manager.stop(&owner.name, grace)
        } else {
            manager.stop_for_restart(&owner.name, grace)
        }
    }

    fn tear_down(&self, discard: bool) -> Result<(), String> {
        // The workload was released when the pod finished, and another pod may have adopted it since. An awaited one
        // was never touched.
        if self.pod.status.finished_at.is_some() || self.adoption.is_awaited() {
            return Ok(());
        }
        // The pod was evicted. If the workload is between two runs, its owner must not start the next.
        if !discard {
            self.stop(0, Duration::from_secs(self.pod.spec.termination_grace_seconds.into()))?;
        }
        self.owners.release(self.adoption)
    }
}
