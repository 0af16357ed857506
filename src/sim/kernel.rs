//! Cgroups in memory. Like the real ones, they take any limit and kill to meet it.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use nix::errno::Errno;

use super::load::Load;
use crate::host::actuate::{PodCgroups, Tiers};
use crate::host::cgroup::{Activity, Cgroup, Error, PeakMeter, Reclaimed, TrialMark};
use crate::model::{File, FileValues, MemoryPressure, MemoryUsage, Pod, Uid, Value};

#[derive(Default)]
pub struct FakeCgroup {
    /// A cgroup that is made again gets a new id, so a handle to the old one keeps failing.
    id: u64,
    pub values: FileValues,
    pub mark: Option<TrialMark>,
    pub brake_mark: Option<Value>,
    pub is_frozen_by_daemon: bool,
    /// The pod that is told of the next memory event.
    pub watcher: Option<Uid>,
    /// When `memory.high` last changed.
    high_since: Duration,
    pub load: Load,
    pub anonymous: u64,
    pub shared: u64,
    pub cache: u64,
    /// The part of `cache` that reclaim fails to free.
    pub stuck_cache: u64,
    /// The stuck cache shows as dirty.
    pub is_being_written: bool,
    /// One reclaim frees at most this, as while dirty cache is written out.
    pub reclaim_step: Option<u64>,
    /// The peak usage of this cgroup, without that of its children.
    pub peak: u64,
    pub memory_pressure: MemoryPressure,
    pub thread_waits: u64,
    pub swap_is_suspended: bool,
    pub populated_since: Option<Duration>,
    pub frozen: bool,
    pub unreadable: bool,
    pub oom_score_adj: Option<i32>,
}

impl FakeCgroup {
    pub fn total(&self) -> u64 {
        self.anonymous + self.shared + self.cache
    }
}

/// A write by the daemon, with what the kernel knew at that moment.
#[derive(Debug)]
pub struct Written {
    pub cgroup: String,
    pub file: File,
    pub from: Value,
    pub to: Value,
    /// It sets or lifts a trial's `memory.high`.
    pub is_for_trial: bool,
    /// The cgroup is marked as having a brake.
    pub is_braked: bool,
    /// What `memory.max` held.
    pub limit: Value,
    /// The cgroup's usage was read since [`State::usage_reads`] was last cleared.
    pub usage_was_read: bool,
    pub pinned: u64,
    pub peak: u64,
    /// For how long `memory.high` had been no higher than `to`.
    pub tried_for: Duration,
}

impl std::fmt::Display for Written {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} {}", self.cgroup, self.file, self.to)
    }
}

/// Cgroups are named `web` for a pod, `web/c0` for a container, and `/root` for the shared ones.
/// The module `owner` names those of adopted workloads.
#[derive(Default)]
pub struct State {
    pub(super) cgroups: BTreeMap<String, FakeCgroup>,
    cgroups_made: u64,
    pub clock: Duration,
    pub lacks_reclaim_file: bool,
    pub writes: Vec<Written>,
    pub usage_reads: Vec<u64>,
    /// This many changes to pods succeed, and then one fails.
    pub writes_until_failure: Option<usize>,
    /// Every change to a pod fails.
    pub refuses_writes: bool,
    /// The daemon dies after this many changes: at zero, none of its changes arrives.
    pub writes_until_crash: Option<usize>,
    /// The cgroups whose limit went below what they could give back.
    pub killed: Vec<String>,
    /// The cgroups whose workload then grew past its limit.
    pub outgrown: Vec<String>,
    /// The pods that have had a memory event, and are yet to be told.
    pub memory_events: Vec<Uid>,
    /// Reclaim, removal and writes to `cpu.max` in this pod block their thread, and `blocked` counts the threads that do.
    blocking: Option<String>,
    pub blocked: usize,
}

impl State {
    pub fn cgroup(&mut self, name: &str) -> &mut FakeCgroup {
        if !self.has(name) {
            self.cgroups_made += 1;
            self.cgroups
                .insert(name.to_owned(), FakeCgroup { id: self.cgroups_made, ..FakeCgroup::default() });
        }
        self.cgroups.get_mut(name).unwrap()
    }

    pub fn has(&self, name: &str) -> bool {
        self.cgroups.contains_key(name)
    }

    /// Starts a process in a cgroup.
    pub fn populate(&mut self, name: &str) {
        self.cgroup(name).populated_since = Some(self.clock);
    }

    /// Freezing a pod freezes its containers.
    pub fn is_frozen(&self, name: &str) -> bool {
        let is_frozen_above =
            self.cgroups.get(name.split('/').next().unwrap()).is_some_and(|pod| pod.is_frozen_by_daemon);
        is_frozen_above || self.cgroups.get(name).is_some_and(|own| own.frozen || own.is_frozen_by_daemon)
    }

    pub fn remove(&mut self, name: &str) {
        self.cgroups.retain(|path, _| !is_within(path, name));
    }

    pub fn subtree(&mut self, name: &str) -> impl Iterator<Item = &mut FakeCgroup> {
        self.cgroups.iter_mut().filter(move |(path, _)| is_within(path, name)).map(|(_, cgroup)| cgroup)
    }

    pub fn usage(&mut self, name: &str) -> MemoryUsage {
        self.subtree(name).fold(MemoryUsage::default(), |sum, cgroup| {
            cgroup.peak = cgroup.peak.max(cgroup.total());
            MemoryUsage {
                total: sum.total + cgroup.total(),
                anonymous: sum.anonymous + cgroup.anonymous,
                shared: sum.shared + cgroup.shared,
                dirty: sum.dirty + if cgroup.is_being_written { cgroup.stuck_cache } else { 0 },
                ..sum
            }
        })
    }

    fn peak(&mut self, name: &str) -> u64 {
        self.subtree(name).map(|cgroup| cgroup.peak.max(cgroup.total())).sum()
    }

    /// Sets a file, whoever the writer is.
    pub fn set(&mut self, name: &str, file: File, value: Value) {
        let (clock, cgroup) = (self.clock, self.cgroup(name));
        if std::mem::replace(&mut cgroup.values[file], value) != value && file == File::MemoryHigh {
            cgroup.high_since = clock;
        }
        if let (true, Value::Number(cap)) = (file.caps_memory(), value) {
            let excess = self.usage(name).total.saturating_sub(cap);
            self.reclaim(name, excess);
        }
    }

    /// Returns what it could not free.
    fn reclaim(&mut self, name: &str, mut bytes: u64) -> u64 {
        for cgroup in self.subtree(name) {
            let free = cgroup.cache.saturating_sub(cgroup.stuck_cache);
            let freed = bytes.min(free).min(cgroup.reclaim_step.unwrap_or(u64::MAX));
            cgroup.cache -= freed;
            bytes -= freed;
        }
        bytes
    }
}

fn is_within(path: &str, ancestor: &str) -> bool {
    path.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[derive(Clone, Default)]
pub struct Kernel(Arc<(Mutex<State>, Condvar)>);

impl Kernel {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap()
    }

    pub fn file(&self, cgroup: &str, file: File) -> String {
        self.state().cgroups[cgroup].values[file].to_string()
    }

    /// The writes to pods and containers since the last call, each as `web/c0 cpu.max 50000`.
    pub fn take_writes(&self) -> Vec<String> {
        let writes = std::mem::take(&mut self.state().writes).into_iter();
        let of_pods = writes.filter(|write| !write.cgroup.starts_with('/'));
        of_pods.map(|write| write.to_string()).collect()
    }

    /// Until it is called with `None`, reclaim, removal and writes to `cpu.max` in that pod do not return.
    pub fn block(&self, pod: Option<&str>) {
        self.state().blocking = pod.map(str::to_owned);
        self.0.1.notify_all();
    }

    pub fn wait_while_blocked(&self, cgroup: &str) {
        let mut state = self.state();
        state.blocked += 1;
        let is_blocked =
            |state: &mut State| state.blocking.as_ref().is_some_and(|pod| is_within(cgroup, pod));
        self.0.1.wait_while(state, is_blocked).unwrap().blocked -= 1;
    }

    pub fn open(&self, name: &str) -> Box<dyn Cgroup> {
        let id = self.state().cgroup(name).id;
        Box::new(OpenCgroup { kernel: self.clone(), name: name.to_owned(), id, writer: None })
    }

    /// Each write goes to `writer`, which is given the plain cgroup.
    pub fn open_with_writer(
        &self,
        name: &str,
        writer: impl Fn(&dyn Cgroup, File, Value) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Box<dyn Cgroup> {
        let id = self.state().cgroup(name).id;
        Box::new(OpenCgroup {
            kernel: self.clone(),
            name: name.to_owned(),
            id,
            writer: Some(Box::new(writer)),
        })
    }

    pub fn ensure(&self, pod: &Pod) -> PodCgroups {
        let name = &pod.key.name;
        let containers =
            pod.spec.containers.iter().map(|container| self.open(&format!("{name}/{}", container.name)));
        PodCgroups { pod: self.open(name), containers: containers.collect() }
    }

    pub fn tiers(&self) -> Tiers {
        let kernel = self.clone();
        Tiers::new(move || Ok(["/root", "/burstable", "/besteffort"].map(|name| kernel.open(name))))
    }
}

type Writer = Box<dyn Fn(&dyn Cgroup, File, Value) -> Result<(), Error> + Send + Sync>;

struct OpenCgroup {
    kernel: Kernel,
    name: String,
    id: u64,
    writer: Option<Writer>,
}

pub fn no_such_cgroup(name: &str) -> Error {
    io_error(name, Errno::ENOENT)
}

fn io_error(cgroup: &str, errno: Errno) -> Error {
    Error::Io { action: "use".into(), path: cgroup.into(), cause: errno.into() }
}

impl OpenCgroup {
    fn state(&self) -> Result<MutexGuard<'_, State>, Error> {
        let exists = |state: &MutexGuard<'_, State>| {
            state.cgroups.get(&self.name).is_some_and(|own| own.id == self.id)
        };
        Some(self.kernel.state()).filter(exists).ok_or_else(|| no_such_cgroup(&self.name))
    }

    fn state_for_change(&self) -> Result<MutexGuard<'_, State>, Error> {
        let mut state = self.state()?;
        if self.name.starts_with('/') {
            return Ok(state);
        }
        let (until_crash, until_failure) = (state.writes_until_crash, state.writes_until_failure);
        state.writes_until_crash = until_crash.map(|left| left.saturating_sub(1));
        state.writes_until_failure = until_failure.and_then(|left| left.checked_sub(1));
        if state.refuses_writes || until_crash == Some(0) || until_failure == Some(0) {
            Err(io_error(&self.name, Errno::EIO))
        } else {
            Ok(state)
        }
    }

    fn change(&self, file: File, to: Value, is_for_trial: bool) -> Result<(), Error> {
        let mut state = self.state_for_change()?;
        let (pinned, peak) = (state.usage(&self.name).pinned(), state.peak(&self.name));
        let own = &state.cgroups[&self.name];
        let written = Written {
            cgroup: self.name.clone(),
            file,
            from: own.values[file],
            to,
            is_for_trial,
            is_braked: own.brake_mark.is_some(),
            limit: own.values[File::MemoryMax],
            usage_was_read: state.usage_reads.contains(&self.id),
            pinned,
            peak,
            tried_for: if own.values[File::MemoryHigh] <= to {
                state.clock - own.high_since
            } else {
                Duration::ZERO
            },
        };
        state.writes.push(written);
        state.set(&self.name, file, to);
        // systemd applies a property at once if the unit has started meanwhile.
        if let Some(unit) = self.name.strip_suffix(".record").filter(|_| file == File::MemoryHigh)
            && state.cgroups.get(unit).is_some_and(|live| live.brake_mark == Some(to))
        {
            state.set(unit, file, to);
        }
        if file == File::MemoryMax && to < Value::Number(pinned) {
            state.killed.push(self.name.clone());
        }
        Ok(())
    }
}

impl Cgroup for OpenCgroup {
    fn read(&self, file: File) -> Result<Value, Error> {
        Ok(self.state()?.cgroup(&self.name).values[file])
    }

    fn write(&self, file: File, value: Value) -> Result<(), Error> {
        if file == File::CpuMax {
            self.kernel.wait_while_blocked(&self.name);
        }
        let Some(writer) = &self.writer else { return self.change(file, value, false) };
        let plain = Self { kernel: self.kernel.clone(), name: self.name.clone(), id: self.id, writer: None };
        writer(&plain, file, value)
    }

    fn throttle(&self, limit: u64) -> Result<(), Error> {
        self.change(File::MemoryHigh, Value::Number(limit), true)
    }

    fn write_memory_high(&self, value: Value) -> Result<(), Error> {
        self.change(File::MemoryHigh, value, true)
    }

    fn memory_usage(&self) -> Result<MemoryUsage, Error> {
        let mut state = self.state()?;
        if state.cgroup(&self.name).unreadable {
            return Err(io_error(&self.name, Errno::EIO));
        }
        if !state.usage_reads.contains(&self.id) {
            state.usage_reads.push(self.id);
        }
        Ok(state.usage(&self.name))
    }

    fn activity(&self) -> Result<Activity, Error> {
        let mut state = self.state()?;
        let populated = state.subtree(&self.name).any(|cgroup| cgroup.populated_since.is_some());
        Ok(Activity { populated, frozen: state.is_frozen(&self.name) })
    }

    fn memory_pressure(&self) -> Result<MemoryPressure, Error> {
        Ok(self.state()?.cgroup(&self.name).memory_pressure)
    }

    fn lifetime_peak(&self) -> Result<Option<u64>, Error> {
        Ok(Some(self.state()?.peak(&self.name)))
    }

    fn peak_meter(&self) -> Option<Box<dyn PeakMeter>> {
        None
    }

    fn thread_waits(&self) -> Result<u64, Error> {
        Ok(self.state()?.cgroup(&self.name).thread_waits)
    }

    fn suspend_swap(&self) -> Result<(), Error> {
        self.state()?.cgroup(&self.name).swap_is_suspended = true;
        Ok(())
    }

    fn resume_swap(&self) -> Result<(), Error> {
        self.state()?.cgroup(&self.name).swap_is_suspended = false;
        Ok(())
    }

    fn reclaim(&self, bytes: u64) -> Result<Reclaimed, Error> {
        self.kernel.wait_while_blocked(&self.name);
        let mut state = self.state()?;
        if state.lacks_reclaim_file {
            return Ok(Reclaimed::Unsupported);
        }
        let freed_all = state.reclaim(&self.name, bytes) == 0;
        // The workload goes on meanwhile.
        state.pass(Duration::ZERO);
        Ok(if freed_all { Reclaimed::All } else { Reclaimed::Less })
    }

    fn trial_mark(&self) -> Result<Option<TrialMark>, Error> {
        Ok(self.state()?.cgroup(&self.name).mark)
    }

    fn set_trial_mark(&self, mark: Option<TrialMark>) -> Result<(), Error> {
        self.state_for_change()?.cgroup(&self.name).mark = mark;
        Ok(())
    }

    fn brake_mark(&self) -> Result<Option<Value>, Error> {
        Ok(self.state()?.cgroup(&self.name).brake_mark)
    }

    fn set_brake_mark(&self, lifted: Option<Value>) -> Result<(), Error> {
        if self.brake_mark()? != lifted {
            self.state_for_change()?.cgroup(&self.name).brake_mark = lifted;
        }
        Ok(())
    }

    fn freeze(&self) -> Result<(), Error> {
        let mut state = self.state_for_change()?;
        let own = state.cgroup(&self.name);
        own.is_frozen_by_daemon |= !own.frozen;
        Ok(())
    }

    fn thaw(&self) -> Result<bool, Error> {
        let was_frozen = self.state()?.cgroup(&self.name).is_frozen_by_daemon;
        if was_frozen {
            self.state_for_change()?.cgroup(&self.name).is_frozen_by_daemon = false;
        }
        Ok(was_frozen)
    }

    fn set_oom_score_adj(&self, score: i32) -> Result<(), Error> {
        self.state()?.cgroup(&self.name).oom_score_adj = Some(score);
        Ok(())
    }
}
