//! The cgroup files that resizelet manages, and what they hold.

use std::fmt;
use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::model::{MemoryUsage, PerLevel, PerResource, Resource};

pub const CPU_PERIOD_MICROS: u64 = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum File {
    /// The value is the microseconds of CPU time in each [`CPU_PERIOD_MICROS`].
    CpuMax,
    CpuWeight,
    MemoryMax,
    MemoryHigh,
    MemoryMin,
    MemoryLow,
}

impl File {
    pub const ALL: [Self; 6] =
        [Self::CpuMax, Self::CpuWeight, Self::MemoryMax, Self::MemoryHigh, Self::MemoryMin, Self::MemoryLow];

    pub const fn name(self) -> &'static str {
        match self {
            Self::CpuMax => "cpu.max",
            Self::CpuWeight => "cpu.weight",
            Self::MemoryMax => "memory.max",
            Self::MemoryHigh => "memory.high",
            Self::MemoryMin => "memory.min",
            Self::MemoryLow => "memory.low",
        }
    }

    pub const fn resource(self) -> Resource {
        match self {
            Self::CpuMax | Self::CpuWeight => Resource::Cpu,
            _ => Resource::Memory,
        }
    }

    pub const fn limit_of(resource: Resource) -> Self {
        match resource {
            Resource::Cpu => Self::CpuMax,
            Resource::Memory => Self::MemoryMax,
        }
    }

    /// Formats `value` as the kernel prints it in this file.
    pub fn text(self, value: Value) -> String {
        if self == Self::CpuMax { format!("{value} {CPU_PERIOD_MICROS}") } else { value.to_string() }
    }

    /// Returns whether lowering this file can kill or stall a workload.
    pub const fn caps_memory(self) -> bool {
        matches!(self, Self::MemoryMax | Self::MemoryHigh)
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The value of one file. `Max` is greater than every number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Value {
    Number(u64),
    Max,
}

impl Value {
    pub fn lies_between(self, one: Self, other: Self) -> bool {
        (one.min(other)..=one.max(other)).contains(&self)
    }

    pub const fn number(self) -> Option<u64> {
        match self {
            Self::Number(number) => Some(number),
            Self::Max => None,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Max => f.write_str("max"),
        }
    }
}

/// The managed files of one cgroup, in the order of [`File::ALL`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileValues([Value; 6]);

/// The defaults are the values that the kernel gives a new cgroup.
impl Default for FileValues {
    fn default() -> Self {
        Self(File::ALL.map(|file| match file {
            File::CpuMax | File::MemoryMax | File::MemoryHigh => Value::Max,
            File::CpuWeight => Value::Number(100),
            File::MemoryMin | File::MemoryLow => Value::Number(0),
        }))
    }
}

impl FileValues {
    pub fn agrees_on(&self, other: &Self, resource: Resource) -> bool {
        File::ALL.into_iter().all(|file| file.resource() != resource || self[file] == other[file])
    }
}

impl Index<File> for FileValues {
    type Output = Value;

    fn index(&self, file: File) -> &Value {
        &self.0[file as usize]
    }
}

impl IndexMut<File> for FileValues {
    fn index_mut(&mut self, file: File) -> &mut Value {
        &mut self.0[file as usize]
    }
}

pub type PodValues = PerLevel<FileValues>;

/// A cgroup's CPU usage since it was created.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CpuStat {
    pub used_micros: u64,
    pub periods: u64,
    pub throttled_periods: u64,
    /// If the container and the pod have the same limit, the kernel may count a throttled period only in the
    /// pod's cgroup.
    pub pod_throttled_periods: u64,
    pub throttled_micros: u64,
}

/// A sample of a cgroup's usage and pressure.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub memory: MemoryUsage,
    pub cpu: CpuStat,
    /// This is PSI's `some avg10`: the percentage of the last ten seconds in which some process waited. It is
    /// `None` on a kernel without PSI.
    pub pressure: PerResource<Option<f32>>,
    pub memory_pressure: crate::model::MemoryPressure,
    pub oom_kills: u64,
    /// The highest `memory.total` since the cgroup was made. It is `None` on a kernel without `memory.peak`.
    pub peak_memory: Option<u64>,
}
