//! `cpu.max` and `cpu.max.burst` as they are written, for a cgroup whose period is someone else's choice.

use super::{Dir, Error, optional, parse};
use crate::model::{File, Value};

const BURST: &str = "cpu.max.burst";

/// The numbers are microseconds.
#[derive(Debug, Clone, Copy)]
pub struct CpuSettings {
    pub quota: Value,
    pub period: u64,
    pub burst: u64,
}

impl Dir {
    pub fn cpu_settings(&self) -> Result<CpuSettings, Error> {
        let burst = optional(self.read_with(BURST, parse::number))?.unwrap_or(0);
        self.read_with(File::CpuMax.name(), |text| {
            let (quota, period) = text.split_once(' ').ok_or("it has no period")?;
            Ok(CpuSettings { quota: parse::value(quota)?, period: parse::number(period)?, burst })
        })
    }

    /// The kernel refuses a burst above the quota, so the burst falls first and rises last.
    pub fn set_cpu_settings(&self, settings: CpuSettings) -> Result<(), Error> {
        let CpuSettings { quota, period, burst } = settings;
        let present = self.cpu_settings()?.burst;
        if burst < present {
            self.write_text(BURST, &burst.to_string())?;
        }
        self.write_limit(File::CpuMax, &format!("{quota} {period}"))?;
        if burst > present {
            self.write_text(BURST, &burst.to_string())?;
        }
        Ok(())
    }
}
