//! A program that runs workloads of its own, as systemd and Docker do.
//!
//! A running unit has a cgroup of its name, such as `db.service`, outside resizelet's root. Each
//! start makes a new cgroup from the owner's record of the limits. That record is kept as an empty
//! cgroup, such as `db.service.record`, so that the kernel logs the writes to it too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::Kernel;
use super::kernel::no_such_cgroup;
use crate::host::actuate::{self, PodCgroups};
use crate::host::cgroup::{Cgroup, ChainReader, Error};
use crate::host::workload::{
    Following, Found, Inventory, Listing, Names, NewPodError, OnChange, Prepared, Workload,
};
use crate::model::fixtures::{definition, running};
use crate::model::{
    Adoption, File, FileValues, LimitChain, Owner, OwnerKind, Pod, PodDefinition, RunningWorkload, Uid,
    Usage, Value,
};
use crate::node::PodFact;

#[derive(Clone)]
pub struct FakeOwner {
    kernel: Kernel,
    state: Arc<Mutex<OwnerState>>,
}

#[derive(Default)]
pub struct OwnerState {
    pub units: BTreeMap<String, Unit>,
    /// The owner answers no request. Its workloads run on.
    pub is_unreachable: bool,
    /// The starts and stops that resizelet has asked for.
    pub requests: Vec<OwnerRequest>,
    starts: u64,
    /// It is called at each start.
    on_change: Option<OnChange>,
}

#[derive(Default, Clone)]
pub struct Unit {
    /// The limits in its unit file. The owner goes back to them when it forgets.
    configured: FileValues,
    /// It is `None` while the unit is stopped.
    pub incarnation: Option<String>,
    pub fails_to_start: bool,
    /// The owner has changed a file of the present cgroup.
    pub was_edited: bool,
    /// The owner has done something to it since resizelet last looked.
    pub has_unseen_change: bool,
    /// The pod for which resizelet has stopped it, until something tries to start it.
    pub stopped_for: Option<Uid>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OwnerRequest {
    Start(Uid),
    Stop(Uid),
}

pub fn unit_name(pod: &str) -> String {
    format!("{pod}.service")
}

/// A pod that adopts the unit of its own name.
pub fn adopting(name: &str, size: &str) -> PodDefinition {
    let mut pod = definition(name, &[size]).flexible().annotated("adopt", &format!("unit:{name}"));
    pod.spec.containers[0].command.clear();
    pod
}

/// Like [`adopting`], and the pod takes the unit for a Docker container.
pub fn adopting_container(name: &str, size: &str) -> PodDefinition {
    adopting(name, size).annotated("adopt", &format!("docker:{}", unit_name(name)))
}

pub fn limits(millicores: u64, memory: u64) -> FileValues {
    let mut values = FileValues::default();
    values[File::CpuMax] = Value::Number(millicores * 100);
    values[File::MemoryMax] = Value::Number(memory);
    values
}

pub fn record_name(unit: &str) -> String {
    format!("{unit}.record")
}

/// Whether a cgroup of the fake kernel is a unit's, or a unit's record.
pub fn is_owners_cgroup(name: &str) -> bool {
    name.contains(".service")
}

/// What the owner does by itself.
impl FakeOwner {
    pub fn new(kernel: Kernel) -> Self {
        Self { kernel, state: Arc::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, OwnerState> {
        self.state.lock().unwrap()
    }

    pub fn unit(&self, name: &str) -> Option<Unit> {
        self.state().units.get(name).cloned()
    }

    /// Makes a unit and starts it.
    pub fn install(&self, name: &str, configured: FileValues) {
        self.remove(name);
        self.state().units.insert(name.to_owned(), Unit { configured, ..Unit::default() });
        self.forget_limits(name);
        self.start(name);
    }

    pub fn remove(&self, name: &str) {
        self.stop(name);
        self.state().units.remove(name);
        self.kernel.state().remove(&record_name(name));
    }

    /// Says whether the unit runs afterwards.
    pub fn start(&self, name: &str) -> bool {
        let state = &mut *self.state();
        let Some(unit) = state.units.get_mut(name) else { return false };
        if unit.incarnation.is_none() && !unit.fails_to_start {
            state.starts += 1;
            unit.incarnation = Some(state.starts.to_string());
            unit.was_edited = false;
            unit.has_unseen_change = true;
            unit.stopped_for = None;
            let mut kernel = self.kernel.state();
            let recorded = kernel.cgroup(&record_name(name)).values;
            kernel.cgroup(name).values = recorded;
            kernel.cgroup(name).brake_mark = kernel.cgroup(&record_name(name)).brake_mark;
            kernel.populate(name);
            if let Some(on_change) = &state.on_change {
                on_change();
            }
        }
        unit.incarnation.is_some()
    }

    pub fn stop(&self, name: &str) {
        if let Some(unit) = self.state().units.get_mut(name) {
            unit.has_unseen_change |= unit.incarnation.take().is_some();
            self.kernel.state().remove(name);
        }
    }

    /// The record goes back to the unit file. A running cgroup stays as it is.
    pub fn forget_limits(&self, name: &str) {
        if let Some(unit) = self.state().units.get_mut(name) {
            unit.has_unseen_change = true;
            self.kernel.state().cgroup(&record_name(name)).values = unit.configured;
        }
    }

    /// Someone sets a limit through the owner, as with `systemctl set-property`.
    pub fn edit(&self, name: &str, file: File, value: Value) {
        let mut state = self.state();
        let Some(unit) = state.units.get_mut(name) else { return };
        unit.has_unseen_change = true;
        self.kernel.state().set(&record_name(name), file, value);
        if unit.incarnation.is_some() {
            unit.was_edited = true;
            self.kernel.state().set(name, file, value);
        }
    }

    /// Each unit starts with the limits in its unit file.
    pub fn boot(&self) {
        let units = self.state().units.clone();
        for (name, unit) in units {
            self.install(&name, unit.configured);
        }
    }

    pub fn inspect(&self, owner: Owner) -> Result<Adoption, NewPodError> {
        self.connect().map_err(NewPodError::OwnerUnreachable)?;
        let Some(unit) = self.unit(&owner.name) else { return Err(NewPodError::not_found(&owner)) };
        if unit.incarnation.is_none() {
            return Err(NewPodError::not_running(&owner));
        }
        let first = self.kernel.state().cgroup(&owner.name).values;
        Ok(Adoption {
            path: path_of(&owner.name),
            incarnation: unit.incarnation,
            first,
            left_alone: first,
            ..Adoption::awaiting(owner)
        })
    }

    fn connect(&self) -> Result<(), String> {
        if self.state().is_unreachable { Err("the owner does not answer".into()) } else { Ok(()) }
    }

    /// The record takes the limits that are in force, apart from the `memory.high` of a trial.
    fn record_limits(&self, name: &str, keeps_memory_high: bool) {
        let mut kernel = self.kernel.state();
        let mut values = kernel.cgroup(name).values;
        if let Some(mark) = kernel.cgroup(name).mark {
            values[File::MemoryHigh] = mark.before;
        }
        let brake_mark = kernel.cgroup(name).brake_mark;
        // Docker has no setting for `memory.high`.
        if !keeps_memory_high {
            values[File::MemoryHigh] = kernel.cgroup(&record_name(name)).values[File::MemoryHigh];
        }
        let record = kernel.cgroup(&record_name(name));
        record.values = values;
        record.brake_mark = brake_mark
            .or(record.brake_mark)
            .filter(|&lifted| keeps_memory_high && values[File::MemoryHigh] < lifted);
    }
}

fn path_of(unit: &str) -> PathBuf {
    Path::new("/owner").join(unit)
}

/// The workload of an adopted pod. It treats the fake owner as `host::workload::Adopted` treats a real one.
pub struct AdoptedUnit<'a> {
    pub owner: &'a FakeOwner,
    pub pod: &'a Pod,
    pub name: &'a str,
}

impl AdoptedUnit<'_> {
    fn find(&self) -> Result<Option<Unit>, String> {
        let unit = self.owner.unit(self.name);
        let known = self.pod.status.adoption.as_ref().and_then(|adoption| adoption.incarnation.as_ref());
        // The owner is not asked while the known cgroup exists.
        if known.is_none() || unit.as_ref().and_then(|unit| unit.incarnation.as_ref()) != known {
            self.owner.connect()?;
        }
        Ok(unit)
    }

    fn manage_running(&self) -> Result<PodCgroups, String> {
        if self.pod.status.in_progress.is_some() {
            self.owner.connect()?;
            self.owner.record_limits(self.name, self.pod.capabilities().keeps_memory_high);
        }
        Ok(self.open_running())
    }

    /// A lower memory limit and a `memory.high` go to the kernel even if the owner does not answer.
    fn open_running(&self) -> PodCgroups {
        let keeps_memory_high = self.pod.capabilities().keeps_memory_high;
        let (owner, name) = (self.owner.clone(), self.name.to_owned());
        self.as_pod(self.owner.kernel.open_with_writer(self.name, move |cgroup, file, value| {
            let needs_owner = match file {
                File::CpuMax | File::CpuWeight => true,
                File::MemoryMax => value >= cgroup.read(file)?,
                File::MemoryHigh | File::MemoryMin | File::MemoryLow => false,
            };
            if needs_owner {
                owner.connect().map_err(Error::Owner)?;
            }
            cgroup.write(file, value)?;
            owner.connect().map_err(Error::Owner)?;
            owner.record_limits(&name, keeps_memory_high);
            Ok(())
        }))
    }

    fn open_record(&self) -> PodCgroups {
        let (owner, name) = (self.owner.clone(), self.name.to_owned());
        self.as_pod(self.owner.kernel.open_with_writer(
            &record_name(self.name),
            move |record, file, value| {
                owner.connect().map_err(Error::Owner)?;
                if owner.kernel.state().has(&name) {
                    return Err(Error::HasStarted(name.clone()));
                }
                record.write(file, value)
            },
        ))
    }

    /// The pod level gets a placeholder, which has no limits.
    fn as_pod(&self, container: Box<dyn Cgroup>) -> PodCgroups {
        let refuse = |_: &dyn Cgroup, _, _| Err(Error::Owner("an adopted pod has no pod cgroup".into()));
        PodCgroups { pod: self.owner.kernel.open_with_writer("/none", refuse), containers: vec![container] }
    }

    fn start_unit(&self) -> Result<(), String> {
        if let Some(unit) = self.owner.state().units.get_mut(self.name) {
            unit.stopped_for = None;
        }
        self.owner.connect()?;
        self.owner.state().requests.push(OwnerRequest::Start(self.pod.uid));
        if self.owner.start(self.name) { Ok(()) } else { Err(format!("{} failed to start", self.name)) }
    }
}

impl Inventory for FakeOwner {
    fn list(&self, _: Names) -> Listing {
        let state = self.state();
        let started = state.units.iter().filter(|(_, unit)| unit.incarnation.is_some());
        let workloads = started
            .map(|(name, _)| RunningWorkload { cgroup: path_of(name), ..running(&format!("unit:{name}")) });
        Listing { workloads: workloads.collect(), problems: Vec::new() }
    }

    fn follow(&self, _: &OwnerKind, on_change: OnChange) -> Following {
        on_change();
        self.state().on_change = Some(on_change);
        Box::pin(std::future::pending())
    }
}

impl Workload for AdoptedUnit<'_> {
    fn prepare(&self) -> Prepared {
        let (cgroup, cgroups) = match self.find() {
            Ok(Some(Unit { incarnation: Some(incarnation), .. })) => {
                (Some((path_of(self.name), incarnation)), self.manage_running().map(Some))
            }
            Ok(Some(_)) => (None, Ok(Some(self.open_record()))),
            Ok(None) => (None, Ok(None)),
            Err(why) => (None, Err(why)),
        };
        let found = Found { cgroup, cgroups, runs: Default::default() };
        if let Some(unit) = self.owner.state().units.get_mut(self.name) {
            unit.has_unseen_change &= found.cgroups.is_err();
        }
        Prepared::Found(found)
    }

    fn find_awaited(&self) -> Result<Option<Adoption>, String> {
        Ok(self
            .pod
            .status
            .adoption
            .as_ref()
            .and_then(|awaited| self.owner.inspect(awaited.owner.clone()).ok()))
    }

    fn open_cgroups(&self) -> Result<PodCgroups, Error> {
        let is_running = self.owner.kernel.state().has(self.name);
        if is_running { Ok(self.open_running()) } else { Err(no_such_cgroup(self.name)) }
    }

    fn usage(&self, container: usize) -> Result<Usage, Error> {
        Ok(Usage { memory: self.open_cgroups()?.containers[container].memory_usage()?, ..Usage::default() })
    }

    fn limit_chain(&self, _: usize, _: &mut ChainReader) -> Result<LimitChain, Error> {
        Ok(self.owner.kernel.state().limit_chain(self.name))
    }

    fn start(&self, _: usize, _: i32) -> Option<PodFact> {
        Some(PodFact::StartedByOwner(self.start_unit()))
    }

    fn stop(&self, _: usize, _: Duration) -> Result<(), String> {
        self.owner.connect()?;
        self.owner.stop(self.name);
        let mut state = self.owner.state();
        state.requests.push(OwnerRequest::Stop(self.pod.uid));
        if let Some(unit) = state.units.get_mut(self.name) {
            unit.stopped_for = Some(self.pod.uid);
        }
        Ok(())
    }

    fn tear_down(&self, discard: bool) -> Result<(), String> {
        if self.pod.status.finished_at.is_some() {
            return Ok(());
        }
        if !discard {
            self.stop(0, Duration::ZERO)?;
        }
        for name in [self.name.to_owned(), record_name(self.name)] {
            if self.owner.kernel.state().has(&name) {
                actuate::undo_trial_and_brake(&*self.owner.kernel.open(&name))
                    .map_err(|why| why.to_string())?;
            }
        }
        Ok(())
    }
}
