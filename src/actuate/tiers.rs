//! The root and the QoS tiers, whose files all pods share.

use std::sync::{Mutex, PoisonError};

use super::{Error, write_and_read_back};
use crate::cgroup::Cgroup;
use crate::model::{File, FileValues};
use crate::node::TierValues;

/// None of these can block or kill. The root's `memory.max` can, and is set apart from them.
const FILES: [File; 3] = [File::CpuWeight, File::MemoryMin, File::MemoryLow];

/// Any worker may bring the tiers up to date. Each writes the newest target, so sums from two pods
/// cannot land in the wrong order.
pub struct Tiers {
    cgroups: [Box<dyn Cgroup>; 3],
    target: Mutex<Option<TierValues>>,
    written: Mutex<Option<[FileValues; 3]>>,
}

impl Tiers {
    pub fn new(root: Box<dyn Cgroup>, burstable: Box<dyn Cgroup>, best_effort: Box<dyn Cgroup>) -> Self {
        Self { cgroups: [root, burstable, best_effort], target: Mutex::new(None), written: Mutex::new(None) }
    }

    /// Sets the target, and says whether it is a new one. Never waits for the kernel.
    pub fn aim_at(&self, target: TierValues) -> bool {
        self.target.lock().unwrap_or_else(PoisonError::into_inner).replace(target) != Some(target)
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.write(true).map(drop)
    }

    /// As `sync`, but reads the files. Says whether any differed from what was last written to it.
    pub fn repair(&self) -> Result<bool, Error> {
        self.write(false)
    }

    fn write(&self, trusts_files: bool) -> Result<bool, Error> {
        let mut written = self.written.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(target) = *self.target.lock().unwrap_or_else(PoisonError::into_inner) else {
            return Ok(false);
        };
        let target = [target.root, target.burstable, target.best_effort];
        // Taken, so that after a failure the files are read afresh.
        let known = written.take();
        let mut drifted = false;
        for (tier, cgroup) in self.cgroups.iter().enumerate() {
            for file in FILES {
                let known = known.map(|known| known[tier][file]);
                let present = known.filter(|_| trusts_files).map_or_else(|| cgroup.read(file), Ok)?;
                drifted |= known.is_some_and(|known| known != present);
                if present != target[tier][file] {
                    write_and_read_back(&**cgroup, file, target[tier][file])?;
                }
            }
        }
        *written = Some(target);
        Ok(drifted)
    }
}
