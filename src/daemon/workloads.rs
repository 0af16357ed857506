//! Joins what runs on the machine with the pods that manage some of it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::host::Host;
use crate::host::workload::{Listing, Names, cgroup_path};
use crate::model::{ComposeService, Level, Pod};

#[derive(Default)]
pub struct Workloads {
    pub by_target: BTreeMap<String, Workload>,
    /// Each says why some workloads are missing.
    pub problems: Vec<String>,
}

#[derive(Default)]
pub struct Workload {
    /// It is `None` unless the workload runs.
    pub cgroup: Option<PathBuf>,
    pub compose: Option<ComposeService>,
    /// The pod that manages it, and the index of its container there.
    pub container: Option<(Arc<Pod>, usize)>,
}

impl Workloads {
    /// It blocks while an owner is asked.
    pub fn find(host: &dyn Host, pods: &[Arc<Pod>], names: Names) -> Self {
        let Listing { workloads, problems } = host.inventory().list(names);
        let mut by_target = BTreeMap::new();
        for running in workloads.into_iter().filter(|running| running.is_listed) {
            let workload =
                Workload { cgroup: Some(running.cgroup), compose: running.compose, container: None };
            by_target.insert(running.owner.reference(), workload);
        }
        for pod in pods.iter().filter(|pod| pod.status.finished_at.is_none()) {
            for index in pod.container_indices() {
                let workload: &mut Workload = by_target.entry(pod.target(index)).or_default();
                // The cgroup of a container that is about to restart counts too, since it shows the kill.
                let status = &pod.status.containers[index];
                let is_between_runs = pod.capabilities().in_cgroup_root
                    && status.runs > 0
                    && status.final_exit_code().is_none();
                if workload.cgroup.is_none() && (status.is_running() || is_between_runs) {
                    workload.cgroup = Some(cgroup_path(host.root(), pod, Level::Container(index)));
                }
                workload.container = Some((Arc::clone(pod), index));
            }
        }
        Self { by_target, problems }
    }
}
