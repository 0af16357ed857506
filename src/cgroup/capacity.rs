//! How much the root can really use: the machine, cut down by every limit on or above the root.

use std::path::PathBuf;

use procfs::{Current, Meminfo};

use super::{Cgroup, Dir, Error, Root, SetupError, optional, parse};
use crate::model::{Amounts, CPU_PERIOD_MICROS, File, Value};

impl Root {
    pub fn capacity(&self) -> Result<Amounts, SetupError> {
        let mut capacity = Amounts { cpu: online_cpus()? * 1000, memory: Meminfo::current()?.mem_total };
        let ancestors: Vec<Dir> = self.dir().ancestors().collect();
        for dir in ancestors.iter().chain([self.dir()]) {
            // The top of the hierarchy has no limit files, and cpuset may not be enabled.
            let limit = |file| Ok::<_, Error>(optional(dir.read(file))?.and_then(Value::number));
            let by_quota = limit(File::CpuMax)?.map(|quota| quota / (CPU_PERIOD_MICROS / 1000));
            let by_cpuset =
                optional(dir.read_with("cpuset.cpus.effective", parse::cpu_count))?.map(|cpus| cpus * 1000);
            capacity.cpu = by_quota.into_iter().chain(by_cpuset).fold(capacity.cpu, u64::min);
            if !(self.owns_memory_limit() && dir.path() == self.path()) {
                capacity.memory = limit(File::MemoryMax)?.into_iter().fold(capacity.memory, u64::min);
            }
        }
        Ok(capacity)
    }

    /// The ancestors whose `file` (`memory.min` or `memory.low`) is zero, and so cancels that
    /// protection when the whole machine is short of memory.
    pub fn ancestors_without(&self, file: File) -> Vec<PathBuf> {
        let ancestors = self.dir().ancestors();
        ancestors
            .filter(|dir| matches!(dir.read(file), Ok(Value::Number(0))))
            .map(|dir| dir.path().to_owned())
            .collect()
    }
}

/// Not the affinity of this process, which workloads need not share.
fn online_cpus() -> Result<u64, Error> {
    let path = PathBuf::from("/sys/devices/system/cpu/online");
    match std::fs::read_to_string(&path) {
        Ok(text) => parse::cpu_count(&text).map_err(|why| Error::Malformed { path, why }),
        Err(cause) => Err(Error::Io { action: "read".into(), path, cause }),
    }
}
