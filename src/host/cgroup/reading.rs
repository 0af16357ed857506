//! Reads all that the usage history keeps of a cgroup.

use super::{Dir, Error, memory, optional, parse};
use crate::model::{File, PerResource, Reading, Value};

impl Dir {
    pub fn reading(&self) -> Result<Reading, Error> {
        let (memory, refaults) = memory::usage_and_refaults(self)?;
        // A cgroup without the cpu controller has no such file, and no limit.
        let cpu = optional(self.read_with(File::CpuMax.name(), |text| parse::cpu_quota(text, 1000)))?;
        let limits = PerResource {
            cpu: cpu.and_then(Value::number),
            memory: self.read_with(File::MemoryMax.name(), parse::value)?.number(),
        };
        let (oom_kills, limit_ooms) = self.oom_kills_and_limit_ooms()?;
        Ok(Reading { cpu: self.cpu_stat()?, memory, refaults, oom_kills, limit_ooms, limits })
    }

    /// See [`Reading::limit_ooms`].
    pub fn oom_kills_and_limit_ooms(&self) -> Result<(u64, u64), Error> {
        self.read_with("memory.events", |text| Ok((parse::key(text, "oom_kill")?, parse::key(text, "oom")?)))
    }
}
