//! How much the root can really use: the size of the machine, reduced by every limit on or above the root.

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
}

impl Dir {
    /// A warning if `file` (`memory.min` or `memory.low`) is zero in an ancestor.
    pub fn cancelled_protection(&self, file: File) -> Option<String> {
        let without = self.ancestors().filter(|dir| matches!(dir.read(file), Ok(Value::Number(0))));
        let ancestors = without
            .map(|dir| dir.path().display().to_string())
            .reduce(|all, next| format!("{all} and {next}"))?;
        let property = if file == File::MemoryMin { "MemoryMin" } else { "MemoryLow" };
        Some(format!(
            "{file} is 0 in {ancestors}, which cancels that protection of pods when the machine runs short. \
             Raise it there (under systemd: systemctl set-property UNIT {property}=SIZE)"
        ))
    }
}

/// This ignores the CPU affinity of this process, since workloads need not share it.
pub fn online_cpus() -> Result<u64, Error> {
    let path = PathBuf::from("/sys/devices/system/cpu/online");
    match std::fs::read_to_string(&path) {
        Ok(text) => parse::cpu_count(&text).map_err(|why| Error::Malformed { path, why }),
        Err(cause) => Err(Error::Io { action: "read".into(), path, cause }),
    }
}
