//! Translates between a container's settings and the values of its cgroup files.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::host::workload::adopted::{Original, round_to_pages};
use crate::model::{CPU_PERIOD_MICROS, CpuBandwidth, File, FileValues, OwnerSettings, ShareScale, Value};

/// The least that Docker takes as a memory limit, and as a reservation.
pub const MIN_MEMORY: u64 = 6 << 20;
const NANOCPUS_PER_QUOTA_MICROSECOND: u64 = 1_000_000_000 / CPU_PERIOD_MICROS;
/// Docker cannot unset a memory limit, but the kernel treats this one as none.
const UNLIMITED_MEMORY: u64 = i64::MAX.unsigned_abs();

/// The program that answers on Docker's socket.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Engine {
    #[default]
    Docker,
    Podman {
        machine_cpus: u64,
    },
}

/// Zero means "not set", and in an update it means "leave unchanged".
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct HostConfig {
    nano_cpus: i64,
    cpu_quota: i64,
    cpu_period: i64,
    cpu_shares: i64,
    memory: i64,
    /// Memory and swap together.
    memory_swap: i64,
    memory_reservation: i64,
    restart_policy: Option<RestartPolicy>,
    pub auto_remove: bool,
    #[serde(skip)]
    pub engine: Engine,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "PascalCase", default)]
struct RestartPolicy {
    name: String,
    maximum_retry_count: i64,
}

fn positive(number: i64) -> Option<u64> {
    u64::try_from(number).ok().filter(|&number| number > 0)
}

impl HostConfig {
    pub fn limits(&self, scale: ShareScale) -> FileValues {
        let by_nano_cpus = self.nano_cpus().map(|nano_cpus| nano_cpus / NANOCPUS_PER_QUOTA_MICROSECOND);
        let quota = by_nano_cpus.or_else(|| self.bandwidth()?.quota_per(CPU_PERIOD_MICROS));
        let mut limits = FileValues::default();
        for (file, value) in [
            (File::CpuMax, quota.map(Value::Number)),
            (File::CpuWeight, positive(self.cpu_shares).map(|shares| Value::Number(scale.weight(shares)))),
            (File::MemoryMax, positive(self.memory).map(round_to_pages)),
            (File::MemoryLow, positive(self.memory_reservation).map(round_to_pages)),
        ] {
            limits[file] = value.unwrap_or(limits[file]);
        }
        limits
    }

    /// The settings that [`Self::update`] may change, and can put back.
    pub fn settings(&self) -> OwnerSettings {
        let all = [
            ("NanoCpus", self.nano_cpus),
            ("CpuQuota", self.cpu_quota),
            ("CpuPeriod", self.cpu_period),
            ("CpuShares", self.cpu_shares),
            ("Memory", self.memory),
            ("MemoryReservation", self.memory_reservation),
        ];
        all.into_iter().filter_map(|(name, number)| Some((name.to_owned(), positive(number)?))).collect()
    }

    /// The body of an update request, or `None` if Docker has no setting for any of the files.
    pub fn update(
        &self,
        limits: &[(File, Value)],
        original: &Original,
        scale: ShareScale,
    ) -> Option<serde_json::Value> {
        let wanted = |file| limits.iter().find(|(own, _)| *own == file).map(|&(_, value)| value);
        let mut update = json!({});
        if let Some(limit) = wanted(File::CpuMax) {
            self.set_cpu_limit(&mut update, limit, original);
        }
        if let Some(value @ Value::Number(weight)) = wanted(File::CpuWeight) {
            let gives_weight = |&shares: &u64| {
                [ShareScale::Curved, ShareScale::Linear].iter().any(|any| any.weight(shares) == weight)
            };
            let shares = original.setting("CpuShares", File::CpuWeight, value).filter(gives_weight);
            update["CpuShares"] = shares.unwrap_or(scale.shares(weight)).into();
        }
        self.set_memory(&mut update, wanted(File::MemoryMax), wanted(File::MemoryLow), original);
        if update == json!({}) {
            return None;
        }
        // Podman takes a missing restart policy for "no".
        if let (Engine::Podman { .. }, Some(policy)) = (self.engine, &self.restart_policy) {
            update["RestartPolicy"] = json!(policy);
        }
        Some(update)
    }

    /// Podman shows a quota as `NanoCpus` too, and ignores that field in an update.
    fn nano_cpus(&self) -> Option<u64> {
        positive(self.nano_cpus).filter(|_| self.engine == Engine::Docker)
    }

    fn period(&self) -> u64 {
        positive(self.cpu_period).unwrap_or(CPU_PERIOD_MICROS)
    }

    fn bandwidth(&self) -> Option<CpuBandwidth> {
        Some(CpuBandwidth { quota: positive(self.cpu_quota)?, period: self.period() })
    }

    fn set_cpu_limit(&self, update: &mut serde_json::Value, limit: Value, original: &Original) {
        let first = |name| original.setting(name, File::CpuMax, limit);
        let quota = match (limit, self.engine) {
            (Value::Number(quota), _) => quota,
            (Value::Max, Engine::Docker) => return update["CpuQuota"] = (-1).into(),
            // Podman's runtime, crun, turns a quota of -1 into the smallest that there is.
            (Value::Max, Engine::Podman { machine_cpus }) => machine_cpus * CPU_PERIOD_MICROS,
        };
        // A container keeps the way of limiting CPU that it has: Docker refuses the other.
        if self.nano_cpus().is_some() {
            let first = first("NanoCpus").filter(|first| first / NANOCPUS_PER_QUOTA_MICROSECOND == quota);
            update["NanoCpus"] = first.unwrap_or(quota * NANOCPUS_PER_QUOTA_MICROSECOND).into();
            return;
        }
        let first_period = original.settings.get("CpuPeriod").copied();
        let period = self.bandwidth().map_or(self.period(), |present| present.chosen_period(first_period));
        let bandwidth = first("CpuQuota")
            .map(|quota| CpuBandwidth { quota, period })
            .filter(|first| first.quota_per(CPU_PERIOD_MICROS) == Some(quota))
            .unwrap_or(CpuBandwidth::expressing(quota, period));
        update["CpuQuota"] = bandwidth.quota.into();
        // A period can never be unset, and with one Docker refuses `--cpus`. crun tells systemd of a quota
        // only if there is a period.
        if self.cpu_period > 0 || bandwidth.period != CPU_PERIOD_MICROS || self.engine != Engine::Docker {
            update["CpuPeriod"] = bandwidth.period.into();
        }
    }

    /// Docker accepts an update that leaves the reservation above the limit, and then refuses to start the
    /// container. So the reservation is checked at every change of either.
    fn set_memory(
        &self,
        update: &mut serde_json::Value,
        limit: Option<Value>,
        reservation: Option<Value>,
        original: &Original,
    ) {
        let bytes = |name, file, value: Value| {
            let first = original.setting(name, file, value).filter(|&first| round_to_pages(first) == value);
            first.or(value.number()).unwrap_or(UNLIMITED_MEMORY).min(UNLIMITED_MEMORY)
        };
        let new_memory = limit.map(|limit| bytes("Memory", File::MemoryMax, limit));
        if let Some(memory) = new_memory {
            let swap = positive(self.memory_swap).zip(positive(self.memory));
            let total = swap.map(|(total, memory)| total.saturating_sub(memory)).map(|swap| memory + swap);
            update["Memory"] = memory.into();
            update["MemorySwap"] = total.and_then(|total| i64::try_from(total).ok()).unwrap_or(-1).into();
        }
        // A reservation cannot be unset, so a container that has none is not given one.
        if let Some(present) = positive(self.memory_reservation)
            && (limit.is_some() || reservation.is_some())
        {
            let wanted = reservation
                .map_or(present, |low| bytes("MemoryReservation", File::MemoryLow, low).max(MIN_MEMORY));
            let wanted = wanted.min(new_memory.or(positive(self.memory)).unwrap_or(UNLIMITED_MEMORY));
            if wanted != present {
                update["MemoryReservation"] = wanted.into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MI: u64 = 1 << 20;

    fn config(json: &serde_json::Value) -> HostConfig {
        HostConfig::deserialize(json).unwrap()
    }

    fn update(present: &serde_json::Value, file: File, number: u64) -> serde_json::Value {
        let limits = [(file, Value::Number(number))];
        config(present).update(&limits, &Original::default(), ShareScale::Curved).unwrap_or_default()
    }

    #[test]
    fn a_cpu_limit_keeps_its_form_and_its_period() {
        for (present, expected) in [
            (json!({}), json!({"CpuQuota": 5000})),
            (json!({"NanoCpus": 1}), json!({"NanoCpus": 50_000_000})),
            (json!({"CpuQuota": 9000, "CpuPeriod": 50_000}), json!({"CpuQuota": 2500, "CpuPeriod": 50_000})),
            (json!({"CpuPeriod": 10_000}), json!({"CpuQuota": 1000, "CpuPeriod": 20_000})),
        ] {
            assert_eq!(update(&present, File::CpuMax, 5000), expected);
            assert_eq!(config(&expected).limits(ShareScale::Curved)[File::CpuMax], Value::Number(5000));
        }
    }

    #[test]
    fn a_memory_limit_keeps_the_amount_of_swap_and_takes_the_reservation_down_with_it() {
        for (present, total, reservation) in [
            (json!({}), json!(-1), None),
            (json!({"Memory": 10 * MI, "MemorySwap": 30 * MI}), json!(120 * MI), None),
            (json!({"Memory": 900 * MI, "MemorySwap": 900 * MI}), json!(100 * MI), None),
            (json!({"Memory": 900 * MI, "MemorySwap": -1, "MemoryReservation": 100 * MI}), json!(-1), None),
            (json!({"MemoryReservation": 150 * MI}), json!(-1), Some(100 * MI)),
        ] {
            let update = update(&present, File::MemoryMax, 100 * MI);
            assert_eq!((&update["Memory"], &update["MemorySwap"]), (&json!(100 * MI), &total));
            assert_eq!(update["MemoryReservation"].as_u64(), reservation);
        }
    }

    #[test]
    fn a_reservation_is_neither_made_up_nor_raised_above_the_limit() {
        assert_eq!(update(&json!({}), File::MemoryLow, 50 * MI), json!(null));
        let present = json!({"Memory": 40 * MI, "MemoryReservation": 10 * MI});
        assert_eq!(update(&present, File::MemoryLow, 50 * MI), json!({"MemoryReservation": 40 * MI}));
    }

    #[test]
    fn a_first_value_is_put_back_in_the_numbers_that_it_had() {
        let first = json!({"CpuQuota": 10_000, "CpuPeriod": 30_000, "CpuShares": 512, "Memory": 200_000_001,
            "MemorySwap": 300_000_001, "MemoryReservation": 150_000_001});
        let values = config(&first).limits(ShareScale::Curved);
        let original = Original { values, settings: config(&first).settings() };
        let resized = json!({"CpuQuota": 1000, "CpuPeriod": 100_000, "CpuShares": 9, "Memory": 10 * MI,
            "MemorySwap": 10 * MI + 100_000_000, "MemoryReservation": 10 * MI});
        let limits = File::ALL.map(|file| (file, values[file]));
        assert_eq!(config(&resized).update(&limits, &original, ShareScale::Curved), Some(first));
    }
}
