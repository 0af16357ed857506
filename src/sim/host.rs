//! A machine with no root and no cgroups. The simulator runs its tasks on it, and so does the real
//! daemon in the API's tests.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use jiff::Timestamp;

use super::Kernel;
use super::owner::{AdoptedUnit, FakeOwner};
use super::process::{FakeProcess, cgroup_name, name_of};
use crate::daemon::event_loop::Handle;
use crate::host::actuate::Tiers;
use crate::host::workload::{self, Inventory, NewPodError, Workload};
use crate::host::{Host, Processes};
use crate::model::{
    Adoption, Credentials, File, Hook, HookCall, Level, Pod, PodDefinition, Protection, ReadinessProbe,
    Resource, Run, Uid,
};
use crate::node::PullReport;

pub struct FakeHost {
    pub kernel: Kernel,
    pub owner: FakeOwner,
    /// The keeper reports exits here.
    pub(super) daemon: Handle,
    tiers: Tiers,
    state: Mutex<HostState>,
}

#[derive(Default)]
pub struct HostState {
    /// Starts, stops and hooks, as `start web/c0`.
    pub history: Vec<String>,
    /// Containers of this name fail to start.
    pub unstartable: Option<&'static str>,
    /// What the pull of each image reports. Any other image is there at once.
    pub pulls: BTreeMap<String, PullReport>,
    pub probes_pass: bool,
    pub hooks_fail: bool,
    /// The keeper's record of each container's latest run.
    pub runs: BTreeMap<(Uid, usize), Run>,
    /// Fake cgroups go by a pod's name. This keeps a late task away from the next pod of that name.
    pub torn_down: BTreeSet<Uid>,
    /// Without it, the host reads the real clock.
    pub virtual_time: Option<Timestamp>,
}

impl HostState {
    pub fn now(&self) -> Timestamp {
        self.virtual_time.unwrap_or_else(Timestamp::now)
    }
}

impl FakeHost {
    pub fn new(kernel: Kernel, daemon: Handle) -> Self {
        let owner = FakeOwner::new(kernel.clone());
        Self { tiers: kernel.tiers(), kernel, owner, daemon, state: Mutex::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, HostState> {
        self.state.lock().unwrap()
    }

    /// A new daemon knows nothing of what the last one wrote to the tiers.
    pub(super) fn connect(&mut self, daemon: Handle) {
        self.daemon = daemon;
        self.tiers = self.kernel.tiers();
    }
}

impl Host for FakeHost {
    fn root(&self) -> &Path {
        Path::new("/fake")
    }

    fn is_root_gone(&self) -> bool {
        false
    }

    fn tiers(&self) -> &Tiers {
        &self.tiers
    }

    fn protection_warnings(&self, _: Protection) -> Vec<String> {
        Vec::new()
    }

    fn check_new_pod(
        &self,
        definition: &PodDefinition,
        _: Credentials,
    ) -> Result<Option<Adoption>, NewPodError> {
        workload::owner_of(definition)?.map(|owner| self.owner.inspect(owner)).transpose()
    }

    fn workload<'a>(&'a self, pod: &'a Pod) -> Box<dyn Workload + 'a> {
        match &pod.status.adoption {
            Some(adoption) => Box::new(AdoptedUnit { owner: &self.owner, pod, name: &adoption.owner.name }),
            None => Box::new(FakeProcess { host: self, pod }),
        }
    }

    /// [`Sim::crash`](super::Sim::crash) does the guard's work.
    fn guard_brakes(&self) -> Result<(), String> {
        Ok(())
    }

    fn watch_brakes(&self, pod: &Pod, levels: &[Level]) -> Result<(), String> {
        let mut kernel = self.kernel.state();
        for cgroup in kernel.cgroups.values_mut() {
            cgroup.watcher.take_if(|uid| *uid == pod.uid);
        }
        for &level in levels {
            kernel.cgroups.get_mut(&name_of(pod, level)).ok_or("it has no cgroup")?.watcher = Some(pod.uid);
        }
        Ok(())
    }

    fn inventory(&self) -> &dyn Inventory {
        &self.owner
    }

    fn processes(&self) -> &dyn Processes {
        self
    }
}

impl Processes for FakeHost {
    fn is_populated(&self, _: &Pod, _: usize) -> bool {
        false
    }

    fn log_dir(&self, _: &Pod, _: usize) -> PathBuf {
        self.root().join("logs")
    }

    fn join(&self, _: &Pod, _: usize, _: i32, _: i32) -> Result<(), String> {
        Err("this machine has no processes".into())
    }

    fn enter_command(&self, _: &Pod, _: usize) -> Option<Vec<String>> {
        None
    }

    fn signal(&self, _: &Pod, _: usize, _: i32, _: bool) -> Result<(), String> {
        Err("this machine has no processes".into())
    }

    fn probe(&self, _: &Pod, _: usize, _: &ReadinessProbe) -> Result<(), String> {
        if self.state().probes_pass { Ok(()) } else { Err("refused".into()) }
    }

    /// The history gets the memory limits that the hook is told of, and the one in force meanwhile.
    fn call_hook(&self, pod: &Pod, _: &Hook, call: &HookCall) -> Result<(), String> {
        let name = cgroup_name(pod, call.container);
        let in_force =
            self.kernel.state().cgroups.get(&name).and_then(|own| own.values[File::MemoryMax].number());
        let [old, new, in_force] = [call.old.limits.memory, call.new.limits.memory, in_force]
            .map(|limit| Resource::Memory.quantity(limit.unwrap_or(0)));
        let mut state = self.state();
        state.history.push(format!("{} {name} {old} to {new} at {in_force}", call.phase.name()));
        if state.hooks_fail { Err("it exited with 1".into()) } else { Ok(()) }
    }
}
