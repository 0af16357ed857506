//! An adopted workload as a [`Cgroup`], so that plans work on it as on any other.

use std::sync::{Arc, Mutex, PoisonError};

use super::manager::{Manager, Original};
use crate::host::actuate::PodCgroups;
use crate::host::cgroup::{Activity, Cgroup, Dir, Error, PeakMeter, Reclaimed, TrialMark, optional};
use crate::model::{File, FileValues, MemoryPressure, MemoryUsage, Value};

/// A workload's manager, and its name there.
pub struct Managed {
    pub manager: Arc<dyn Manager>,
    pub name: String,
    pub original: Original,
    /// The files that resizelet has never had to set.
    pub untouched: Vec<File>,
}

/// An adopted pod has only its container's cgroup. The pod level gets a placeholder that has no limits.
pub fn as_pod(container: impl Cgroup + 'static) -> PodCgroups {
    PodCgroups {
        pod: Box::new(Stopped { managed: None, limits: Mutex::default() }),
        containers: vec![Box::new(container)],
    }
}

/// The cgroup of a running workload. Its limits are written through its owner.
pub struct Running {
    dir: Dir,
    managed: Managed,
}

impl Running {
    pub fn new(dir: Dir, managed: Managed) -> Self {
        Self { dir, managed }
    }

    pub fn report_memory_limit(&self) -> Result<(), Error> {
        let Managed { manager, name, .. } = &self.managed;
        manager.note_memory_limit(name, self.read(File::MemoryMax)?).map_err(Error::Owner)
    }

    /// Has the owner make `change`. An owner rewrites all its limits at any change, and an old, lower
    /// `memory.max` could kill. So it is also sent each limit in which its record differs from the kernel.
    /// A limit that is still the owner's is sent only if it is one of memory, and the record's is lower.
    pub fn update_owner(&self, change: Option<(File, Value)>) -> Result<(), Error> {
        let Managed { manager, name, original, untouched } = &self.managed;
        if !manager.records_limits() {
            return Ok(());
        }
        let record = manager.look_up(name).map_err(Error::Owner)?;
        let Some(record) = record.filter(|record| record.cgroup.as_deref() == Some(self.dir.path())) else {
            return Err(Error::Owner(format!("{name} has just stopped, or has been renamed")));
        };
        let mut limits = Vec::from_iter(change);
        for file in [File::CpuMax, File::MemoryMax, File::MemoryHigh] {
            // The `memory.high` of a trial is temporary, so the owner must not record it.
            let value = match self.trial_mark()? {
                Some(mark) if file == File::MemoryHigh => mark.before,
                _ => self.read(file)?,
            };
            let is_due = if untouched.contains(&file) {
                file.caps_memory() && value > record.limits[file]
            } else {
                value != record.limits[file]
            };
            if is_due && change.is_none_or(|(changed, _)| changed != file) {
                limits.push((file, value));
            }
        }
        if limits.is_empty() {
            Ok(())
        } else {
            manager.set_limits(name, &limits, original).map_err(Error::Owner)
        }
    }
}

impl Cgroup for Running {
    /// systemd gives a unit a controller's files only once something needs them.
    fn read(&self, file: File) -> Result<Value, Error> {
        match optional(self.dir.read(file))? {
            Some(value) => Ok(value),
            None => self.activity().map(|_| FileValues::default()[file]),
        }
    }

    /// A lower memory limit goes to the kernel first, because the usage was checked only a moment ago and
    /// the owner may be slow. So do `memory.high`, `memory.min` and `memory.low`, because Docker has no
    /// setting for them and the end of a trial must not wait for an owner.
    fn write(&self, file: File, value: Value) -> Result<(), Error> {
        let Managed { manager, original, .. } = &self.managed;
        if !manager.records_limits() {
            manager.write_directly(&self.dir, file, value, original)?;
        } else if file.caps_memory() && value < self.read(file)? {
            self.dir.write(file, value)?;
        } else if matches!(file, File::MemoryHigh | File::MemoryMin | File::MemoryLow) {
            optional(self.dir.write(file, value))?;
        }
        self.update_owner(Some((file, value)))?;
        // Once a unit has no setting left for a controller, systemd stops writing its files, and they can stay as they are.
        if value == FileValues::default()[file] && self.read(file)? != value {
            optional(self.dir.write(file, value))?;
        }
        Ok(())
    }

    fn memory_usage(&self) -> Result<MemoryUsage, Error> {
        self.dir.memory_usage()
    }

    fn activity(&self) -> Result<Activity, Error> {
        self.dir.activity()
    }

    fn memory_pressure(&self) -> Result<MemoryPressure, Error> {
        self.dir.memory_pressure()
    }

    fn lifetime_peak(&self) -> Result<Option<u64>, Error> {
        self.dir.lifetime_peak()
    }

    fn peak_meter(&self) -> Option<Box<dyn PeakMeter>> {
        self.dir.peak_meter()
    }

    fn thread_waits(&self) -> Result<u64, Error> {
        self.dir.thread_waits()
    }

    fn suspend_swap(&self) -> Result<(), Error> {
        self.dir.suspend_swap()
    }

    fn resume_swap(&self) -> Result<(), Error> {
        self.dir.resume_swap()
    }

    fn reclaim(&self, bytes: u64) -> Result<Reclaimed, Error> {
        self.dir.reclaim(bytes)
    }

    fn throttle(&self, limit: u64) -> Result<(), Error> {
        self.dir.throttle(limit)
    }

    fn write_memory_high(&self, value: Value) -> Result<(), Error> {
        self.dir.write_memory_high(value)
    }

    fn trial_mark(&self) -> Result<Option<TrialMark>, Error> {
        self.dir.trial_mark()
    }

    fn set_trial_mark(&self, mark: Option<TrialMark>) -> Result<(), Error> {
        self.dir.set_trial_mark(mark)
    }

    /// A new cgroup can have the owner's brake before it is marked itself.
    fn brake_mark(&self) -> Result<Option<Value>, Error> {
        Ok(self.dir.brake_mark()?.or_else(|| self.managed.manager.brake_mark(&self.managed.name)))
    }

    /// The owner's mark is set first and removed last, so a cgroup that is marked has both.
    fn set_brake_mark(&self, lifted: Option<Value>) -> Result<(), Error> {
        let Managed { manager, name, .. } = &self.managed;
        let mark_owner = || manager.set_brake_mark(name, Some(self.dir.path()), lifted).map_err(Error::Owner);
        match lifted {
            Some(_) => mark_owner().and_then(|()| self.dir.set_brake_mark(lifted)),
            None => self.dir.set_brake_mark(None).and_then(|()| mark_owner()),
        }
    }

    fn freeze(&self) -> Result<(), Error> {
        self.dir.freeze()
    }

    fn thaw(&self) -> Result<bool, Error> {
        self.dir.thaw()
    }

    /// The owner chooses the OOM score.
    fn set_oom_score_adj(&self, _: i32) -> Result<(), Error> {
        Ok(())
    }
}

/// A stopped workload, which has no cgroup and uses nothing. Its limits are those that its owner would
/// start it with.
pub struct Stopped {
    /// `None` for the placeholder at the pod level.
    managed: Option<Managed>,
    limits: Mutex<FileValues>,
}

impl Stopped {
    pub fn new(managed: Managed, limits: FileValues) -> Self {
        Self { managed: Some(managed), limits: Mutex::new(limits) }
    }
}

impl Cgroup for Stopped {
    fn read(&self, file: File) -> Result<Value, Error> {
        Ok(self.limits.lock().unwrap_or_else(PoisonError::into_inner)[file])
    }

    fn write(&self, file: File, value: Value) -> Result<(), Error> {
        let Some(Managed { manager, name, original, .. }) = &self.managed else {
            return Err(Error::Owner("an adopted pod has no cgroup besides its container's".to_owned()));
        };
        if manager.look_up(name).map_err(Error::Owner)?.is_some_and(|record| record.cgroup.is_some()) {
            return Err(Error::HasStarted(name.clone()));
        }
        manager.set_limits(name, &[(file, value)], original).map_err(Error::Owner)?;
        self.limits.lock().unwrap_or_else(PoisonError::into_inner)[file] = value;
        Ok(())
    }

    fn memory_usage(&self) -> Result<MemoryUsage, Error> {
        Ok(MemoryUsage::default())
    }

    fn activity(&self) -> Result<Activity, Error> {
        Ok(Activity { populated: false, frozen: false })
    }

    fn memory_pressure(&self) -> Result<MemoryPressure, Error> {
        Ok(MemoryPressure::default())
    }

    fn lifetime_peak(&self) -> Result<Option<u64>, Error> {
        Ok(None)
    }

    fn peak_meter(&self) -> Option<Box<dyn PeakMeter>> {
        None
    }

    fn thread_waits(&self) -> Result<u64, Error> {
        Ok(0)
    }

    fn suspend_swap(&self) -> Result<(), Error> {
        Ok(())
    }

    fn resume_swap(&self) -> Result<(), Error> {
        Ok(())
    }

    fn reclaim(&self, _: u64) -> Result<Reclaimed, Error> {
        Ok(Reclaimed::Less)
    }

    fn write_memory_high(&self, _: Value) -> Result<(), Error> {
        Ok(())
    }

    fn throttle(&self, _: u64) -> Result<(), Error> {
        Ok(())
    }

    fn trial_mark(&self) -> Result<Option<TrialMark>, Error> {
        Ok(None)
    }

    fn set_trial_mark(&self, _: Option<TrialMark>) -> Result<(), Error> {
        Ok(())
    }

    fn brake_mark(&self) -> Result<Option<Value>, Error> {
        Ok(None)
    }

    fn set_brake_mark(&self, lifted: Option<Value>) -> Result<(), Error> {
        let Some(Managed { manager, name, .. }) = &self.managed else { return Ok(()) };
        manager.set_brake_mark(name, None, lifted).map_err(Error::Owner)
    }

    fn freeze(&self) -> Result<(), Error> {
        Ok(())
    }

    fn thaw(&self) -> Result<bool, Error> {
        Ok(false)
    }

    fn set_oom_score_adj(&self, _: i32) -> Result<(), Error> {
        Ok(())
    }
}
