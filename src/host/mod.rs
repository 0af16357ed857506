//! Everything that touches the machine. A call may block unless it says otherwise.
//!
//! The daemon reaches the machine through four traits, which tests implement with fakes: [`Host`],
//! [`Workload`], [`Inventory`] and [`Processes`]. An error that is a `String` is shown to the user as it is.

pub mod accounts;
pub mod actuate;
pub mod cgroup;
pub mod clock;
pub mod descriptors;
pub mod effective;
pub mod launcher;
mod linux;
pub mod memory;
pub mod paths;
mod probes;
pub mod runtime;
pub mod sampler;
pub mod tasks;
mod timeout;
pub mod usage_poller;
pub mod workload;

use std::path::{Path, PathBuf};

use crate::model::{
    Adoption, Credentials, Hook, HookCall, Level, Pod, PodDefinition, Protection, ReadinessProbe,
};
use actuate::Tiers;
use workload::{Inventory, NewPodError, Workload};

pub use linux::LinuxHost;

pub trait Host: Send + Sync {
    /// The path of resizelet's cgroup root.
    fn root(&self) -> &Path;
    /// Whether the root has been removed, or is about to be.
    fn is_root_gone(&self) -> bool;
    fn tiers(&self) -> &Tiers;
    /// Lists the settings of this machine that would keep a memory protection from working.
    fn protection_warnings(&self, protection: Protection) -> Vec<String>;
    /// Checks that a new pod could be started or adopted, and returns what it would adopt. It changes
    /// nothing.
    fn check_new_pod(
        &self,
        definition: &PodDefinition,
        creator: Credentials,
    ) -> Result<Option<Adoption>, NewPodError>;
    /// The pod's workload, of whichever kind. This call does no I/O.
    fn workload<'a>(&'a self, pod: &'a Pod) -> Box<dyn Workload + 'a>;
    /// Makes sure that a process is running which lifts all brakes if the daemon dies or stops answering.
    fn guard_brakes(&self) -> Result<(), String>;

    /// Has the node sent one `PodFact::BrakeReached` at the next memory event in these cgroups, in place of any that
    /// were watched for the pod before.
    fn watch_brakes(&self, pod: &Pod, levels: &[Level]) -> Result<(), String>;

    fn inventory(&self) -> &dyn Inventory;
    fn processes(&self) -> &dyn Processes;
}

/// Reaches the processes of one container, and runs probes and hooks for it.
pub trait Processes {
    /// Whether the container's cgroup holds a process. It says yes if it cannot tell, and never blocks.
    fn is_populated(&self, pod: &Pod, container: usize) -> bool;
    fn log_dir(&self, pod: &Pod, container: usize) -> PathBuf;
    /// Moves a process into the container's cgroup.
    fn join(&self, pod: &Pod, container: usize, pid: i32, oom_score_adj: i32) -> Result<(), String>;
    /// The words that run a command among the files and processes of the container's image, if it runs one.
    fn enter_command(&self, pod: &Pod, container: usize) -> Option<Vec<String>>;
    /// Signals the container's main process.
    fn signal(&self, pod: &Pod, container: usize, signal: i32, whole_group: bool) -> Result<(), String>;
    fn probe(&self, pod: &Pod, container: usize, probe: &ReadinessProbe) -> Result<(), String>;
    fn call_hook(&self, pod: &Pod, hook: &Hook, call: &HookCall) -> Result<(), String>;
}
