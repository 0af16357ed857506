//! Translates between a unit's properties and the values of its cgroup files.

use super::bus::Properties;
use crate::host::workload::adopted::{Original, round_to_pages};
use crate::model::{CPU_PERIOD_MICROS, CpuBandwidth, File, FileValues, OwnerSettings, Value};

/// systemd uses this for both "infinity" and "not set".
pub const NONE: u64 = u64::MAX;
/// The weight that stands for `CPUWeight=idle`.
pub const IDLE: u64 = 0;
const MICROS_PER_SECOND: u64 = 1_000_000;
const PERIODS_PER_SECOND: u64 = MICROS_PER_SECOND / CPU_PERIOD_MICROS;

/// A property, and a value for it.
pub type Assignment = (&'static str, u64);

pub fn property(file: File) -> &'static str {
    match file {
        File::CpuMax => "CPUQuotaPerSecUSec",
        File::CpuWeight => "CPUWeight",
        File::MemoryMax => "MemoryMax",
        File::MemoryHigh => "MemoryHigh",
        File::MemoryMin => "MemoryMin",
        File::MemoryLow => "MemoryLow",
    }
}

/// The plain way to give `file` its value.
pub fn assignment(file: File, value: Value) -> Assignment {
    let scale = if file == File::CpuMax { PERIODS_PER_SECOND } else { 1 };
    (property(file), value.number().map_or(NONE, |number| number * scale))
}

/// The properties that decide a unit's cgroup files.
#[derive(Clone)]
pub struct UnitSettings {
    /// The property of each file, in the order of [`File::ALL`].
    numbers: [u64; 6],
    quota_period: u64,
    swap_max: u64,
    /// Before version 258, systemd falls back on these two settings of cgroup v1.
    cpu_shares: u64,
    memory_limit: u64,
}

impl UnitSettings {
    pub fn of(unit: &Properties) -> Result<Self, String> {
        let mut numbers = [NONE; 6];
        for file in File::ALL {
            let missing = || format!("systemd shows no {} for {}", property(file), unit.text("Id"));
            numbers[file as usize] = unit.get(property(file)).ok_or_else(missing)?;
        }
        let optional = |name| unit.get(name).unwrap_or(NONE);
        Ok(Self {
            numbers,
            quota_period: optional("CPUQuotaPeriodUSec"),
            swap_max: optional("MemorySwapMax"),
            cpu_shares: optional("CPUShares"),
            memory_limit: optional("MemoryLimit"),
        })
    }

    pub fn limits(&self) -> FileValues {
        let mut limits = FileValues::default();
        for file in File::ALL {
            limits[file] = self.value(file);
        }
        limits
    }

    /// The settings that [`Self::assignments`] may change, and can put back.
    pub fn settings(&self) -> OwnerSettings {
        File::ALL.into_iter().map(|file| (property(file).to_owned(), self.numbers[file as usize])).collect()
    }

    /// What to set so that the files get `limits`, and no other file changes.
    pub fn assignments(&self, limits: &[(File, Value)], original: &Original) -> Vec<Assignment> {
        let mut after = self.clone();
        for &(file, value) in limits {
            after.numbers[file as usize] = assignment(file, value).1;
        }
        let mut assignments = Vec::new();
        for &(file, value) in limits {
            let gives_value = |&first: &u64| {
                let mut restored = after.clone();
                restored.numbers[file as usize] = first;
                // What `cpu.weight` shows for an idle cgroup depends on the kernel.
                restored.value(file) == value || (file, first) == (File::CpuWeight, IDLE)
            };
            let first = original.setting(property(file), file, value).filter(gives_value);
            assignments.push(first.map_or(assignment(file, value), |first| (property(file), first)));
        }
        // `MemoryLimit=` counts only while no newer memory setting is made.
        let named = limits.iter().find(|(file, _)| *file == File::MemoryMax).map(|&(_, value)| value);
        match (named, self.value(File::MemoryMax), after.value(File::MemoryMax)) {
            (Some(Value::Max), _, Value::Number(_)) | (None, Value::Max, Value::Number(_)) => {
                assignments.push(("MemoryLimit", NONE));
            }
            (None, Value::Number(_), Value::Max) => assignments.push(("MemoryMax", self.memory_limit)),
            _ => {}
        }
        assignments
    }

    /// What systemd writes to `file`.
    fn value(&self, file: File) -> Value {
        match (file, self.numbers[file as usize]) {
            (File::CpuMax, NONE) => Value::Max,
            (File::CpuMax, per_second) => {
                self.bandwidth(per_second).quota_per(CPU_PERIOD_MICROS).map_or(Value::Max, Value::Number)
            }
            (File::CpuWeight, NONE) if self.cpu_shares == NONE => FileValues::default()[file],
            (File::CpuWeight, NONE) => {
                Value::Number((self.cpu_shares.saturating_mul(100) / 1024).clamp(1, 10_000))
            }
            (File::CpuWeight, weight) => Value::Number(weight),
            (File::MemoryMax, NONE) if !self.has_newer_memory_setting() => round_to_pages(self.memory_limit),
            (_, bytes) => round_to_pages(bytes),
        }
    }

    /// systemd lengthens the period until the quota is one that the kernel takes.
    fn bandwidth(&self, per_second: u64) -> CpuBandwidth {
        let least = CpuBandwidth::MIN_QUOTA_MICROS;
        let chosen = if self.quota_period == NONE { CPU_PERIOD_MICROS } else { self.quota_period };
        let period =
            chosen.max(least * MICROS_PER_SECOND / per_second.max(1)).clamp(least, MICROS_PER_SECOND);
        CpuBandwidth { quota: (per_second.saturating_mul(period) / MICROS_PER_SECOND).max(least), period }
    }

    fn has_newer_memory_setting(&self) -> bool {
        let number = |file: File| self.numbers[file as usize];
        number(File::MemoryMin) > 0
            || number(File::MemoryLow) > 0
            || number(File::MemoryHigh) != NONE
            || self.swap_max != NONE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MI: u64 = 1 << 20;
    const UNSET: UnitSettings = UnitSettings {
        numbers: [NONE, NONE, NONE, NONE, 0, 0],
        quota_period: NONE,
        swap_max: NONE,
        cpu_shares: NONE,
        memory_limit: NONE,
    };

    #[test]
    fn every_whole_percent_reads_back_in_any_period() {
        for quota_period in [NONE, 1, 1000, 7001, 33_333, 5_000_000] {
            for limit in (1000..400_000).step_by(1000).map(Value::Number) {
                let mut unit = UnitSettings { quota_period, ..UNSET };
                unit.numbers[0] = assignment(File::CpuMax, limit).1;
                assert_eq!(unit.value(File::CpuMax), limit, "{quota_period}");
            }
        }
    }

    #[test]
    fn a_first_value_is_put_back_in_the_numbers_that_it_had() {
        for first in [
            UnitSettings { cpu_shares: 512, memory_limit: 200 * MI, ..UNSET },
            UnitSettings { numbers: [333_300, IDLE, 100_000_001, NONE, 0, 0], quota_period: 7000, ..UNSET },
        ] {
            let original = Original { values: first.limits(), settings: first.settings() };
            let resized = UnitSettings { numbers: [500_000, 59, 64 * MI, NONE, 0, 0], ..first.clone() };
            let limits = File::ALL.map(|file| (file, original.values[file]));
            let expected = File::ALL.map(|file| (property(file), first.numbers[file as usize]));
            assert_eq!(resized.assignments(&limits, &original), expected);
        }
    }

    #[test]
    fn an_old_style_memory_limit_neither_lapses_nor_comes_back() {
        let unit = UnitSettings { memory_limit: 200 * MI, ..UNSET };
        let assignments = |file, value| unit.assignments(&[(file, value)], &Original::default());
        assert_eq!(
            assignments(File::MemoryLow, Value::Number(MI)),
            [("MemoryLow", MI), ("MemoryMax", 200 * MI)]
        );
        assert_eq!(assignments(File::MemoryMax, Value::Max), [("MemoryMax", NONE), ("MemoryLimit", NONE)]);
        assert_eq!(assignments(File::CpuWeight, Value::Number(5)), [("CPUWeight", 5)]);
    }
}
