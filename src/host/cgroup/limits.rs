//! The limit files of a real cgroup. The getters of cgroups-rs turn failures into numbers, so they are not
//! used. Its setters open the file each time, so they are used only for the files that seldom change.

use std::error::Error as _;
use std::io;

use cgroups_rs::fs::MaxValue;
use cgroups_rs::fs::memory::{MemController, SetMemory};
use nix::errno::Errno;

use super::memory::{self, PeakFile};
use super::{
    Activity, Cgroup, Dir, Error, PeakMeter, Reclaimed, TrialMark, brake, optional, parse, swap, trial_marks,
};
use crate::model::{
    CPU_PERIOD_MICROS, CpuStat, File, MemoryPressure, MemoryUsage, PerResource, Usage, Value,
};

/// The files that [`Dir::configure_as_container`] sets.
pub const CONTAINER_SETTINGS: [&str; 2] = ["memory.swap.max", "memory.oom.group"];

impl Cgroup for Dir {
    fn read(&self, file: File) -> Result<Value, Error> {
        self.read_limit(file, |text| match file {
            File::CpuMax => parse::cpu_quota(text, CPU_PERIOD_MICROS),
            _ => parse::value(text),
        })
    }

    fn write(&self, file: File, value: Value) -> Result<(), Error> {
        match (self.set(file, value), file, value) {
            // The kernel refuses a quota below `cpu.max.burst`, which someone else may have set.
            (Err(error), File::CpuMax, Value::Number(quota))
                if error.errno() == Some(Errno::EINVAL)
                    && optional(self.read_with("cpu.max.burst", parse::number))? > Some(quota) =>
            {
                self.write_text("cpu.max.burst", &quota.to_string())?;
                self.set(file, value)
            }
            (result, ..) => result,
        }
    }

    fn memory_usage(&self) -> Result<MemoryUsage, Error> {
        memory::usage(self)
    }

    fn activity(&self) -> Result<Activity, Error> {
        self.read_with("cgroup.events", |text| {
            Ok(Activity {
                populated: parse::key(text, "populated")? != 0,
                frozen: parse::key(text, "frozen")? != 0,
            })
        })
    }

    fn memory_pressure(&self) -> Result<MemoryPressure, Error> {
        memory::memory_pressure(self)
    }

    fn lifetime_peak(&self) -> Result<Option<u64>, Error> {
        optional(self.read_with("memory.peak", parse::number))
    }

    fn peak_meter(&self) -> Option<Box<dyn PeakMeter>> {
        Some(Box::new(PeakFile::open(self)?))
    }

    fn thread_waits(&self) -> Result<u64, Error> {
        self.voluntary_context_switches()
    }

    fn suspend_swap(&self) -> Result<(), Error> {
        swap::suspend(self)
    }

    fn resume_swap(&self) -> Result<(), Error> {
        swap::resume(self)
    }

    fn reclaim(&self, bytes: u64) -> Result<Reclaimed, Error> {
        memory::reclaim(self, bytes)
    }

    fn throttle(&self, limit: u64) -> Result<(), Error> {
        memory::throttle(self, limit)
    }

    fn write_memory_high(&self, value: Value) -> Result<(), Error> {
        self.write_limit(File::MemoryHigh, &value.to_string())
    }

    fn trial_mark(&self) -> Result<Option<TrialMark>, Error> {
        trial_marks::trial_mark(self)
    }

    fn set_trial_mark(&self, mark: Option<TrialMark>) -> Result<(), Error> {
        trial_marks::set_trial_mark(self, mark)
    }

    fn brake_mark(&self) -> Result<Option<Value>, Error> {
        brake::mark(self)
    }

    fn set_brake_mark(&self, lifted: Option<Value>) -> Result<(), Error> {
        brake::set_mark(self, lifted)
    }

    fn freeze(&self) -> Result<(), Error> {
        brake::freeze(self)
    }

    fn thaw(&self) -> Result<bool, Error> {
        brake::thaw(self)
    }

    fn set_oom_score_adj(&self, score: i32) -> Result<(), Error> {
        for pid in self.pids()? {
            // The process may have gone, and lowering a score needs CAP_SYS_RESOURCE.
            if let Err(cause) = std::fs::write(format!("/proc/{pid}/oom_score_adj"), score.to_string()) {
                tracing::debug!(pid, score, %cause, "cannot set oom_score_adj");
            }
        }
        Ok(())
    }
}

impl Dir {
    fn set(&self, file: File, value: Value) -> Result<(), Error> {
        let number = value.number().and_then(|number| i64::try_from(number).ok());
        let bytes = Some(number.map_or(MaxValue::Max, MaxValue::Value));
        let one_value = match file {
            File::CpuMax | File::CpuWeight | File::MemoryMax => {
                return self.write_limit(file, &file.text(value));
            }
            File::MemoryHigh => SetMemory { high: bytes, ..SetMemory::default() },
            File::MemoryMin => SetMemory { min: bytes, ..SetMemory::default() },
            File::MemoryLow => SetMemory { low: bytes, ..SetMemory::default() },
        };
        let result = MemController::new(self.fd_path(), self.fd_path(), true).set_mem(one_value);
        result.map_err(|error| {
            let errno = error.source().and_then(|source| source.downcast_ref::<io::Error>()?.raw_os_error());
            let cause =
                errno.map_or_else(|| io::Error::other(error.to_string()), io::Error::from_raw_os_error);
            self.error(format!("write {value} to"), file.name(), cause)
        })
    }

    /// Sets what no resize changes: whether the container may swap, and that an OOM kill ends all its
    /// processes.
    pub fn configure_as_container(&self, may_swap: bool) -> Result<(), Error> {
        let [swap_file, oom_file] = CONTAINER_SETTINGS;
        let differs = |name, wanted| {
            Ok::<_, Error>(optional(self.read_with(name, parse::value))?.is_some_and(|value| value != wanted))
        };
        let swap = if may_swap { Value::Max } else { Value::Number(0) };
        // A workload that has come to rely on swap could be killed for losing it.
        if differs(swap_file, swap)? && (may_swap || !differs("memory.swap.current", Value::Number(0))?) {
            self.write_text(swap_file, &swap.to_string())?;
        }
        if differs(oom_file, Value::Number(1))? {
            self.write_text(oom_file, "1")?;
        }
        Ok(())
    }

    pub fn usage(&self) -> Result<Usage, Error> {
        let pressure =
            |resource| self.read_with(&format!("{resource}.pressure"), parse::recent_pressure).ok();
        Ok(Usage {
            memory: self.memory_usage()?,
            cpu: self.cpu_stat()?,
            pressure: PerResource::from_fn(pressure),
            memory_pressure: self.memory_pressure()?,
            oom_kills: self.oom_kills()?,
            peak_memory: self.lifetime_peak()?,
        })
    }

    pub fn cpu_stat(&self) -> Result<CpuStat, Error> {
        self.read_with("cpu.stat", |text| {
            // Without the cpu controller these lines are missing, and nothing is throttled.
            let throttling = |key| Ok::<_, String>(parse::optional_key(text, key)?.unwrap_or(0));
            Ok(CpuStat {
                used_micros: parse::key(text, "usage_usec")?,
                periods: throttling("nr_periods")?,
                throttled_periods: throttling("nr_throttled")?,
                pod_throttled_periods: 0,
                throttled_micros: throttling("throttled_usec")?,
            })
        })
    }

    /// How many of its processes the kernel has killed for lack of memory.
    pub fn oom_kills(&self) -> Result<u64, Error> {
        self.read_with("memory.events", |text| parse::key(text, "oom_kill"))
    }
}
