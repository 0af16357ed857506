//! Commands that resizelet runs itself, through the keeper, in cgroups under its root.

use std::time::Duration;

use super::{Prepared, Runtime, StartedKind, Workload};
use crate::host::actuate::PodCgroups;
use crate::host::cgroup::{self, Cgroup, ChainReader, Dir, container_path, optional, pod_path};
use crate::host::runtime::{self, Launch};
use crate::model::{Credentials, Invalid, Level, LimitChain, Pod, PodDefinition, Role, Usage};
use crate::node::PodFact;

pub static KIND: StartedKind =
    StartedKind { matches: |_| true, check, workload: |runtime, pod| Box::new(Process { runtime, pod }) };

fn check(definition: &PodDefinition, creator: Credentials) -> Result<(), Invalid> {
    let spec = &definition.spec;
    let first_init = spec.containers.iter().position(|container| container.role != Role::App);
    for (index, container) in spec.containers.iter().enumerate() {
        if spec.runs_process(index) {
            // An init container may create the files that the containers after it need.
            let files_must_exist = first_init.is_none_or(|first| index == first);
            runtime::check_container(container, creator, files_must_exist)
                .map_err(|why| why.within(spec.describe(Level::Container(index))).within(&definition.key))?;
        }
    }
    Ok(())
}

pub struct Process<'a> {
    pub runtime: &'a Runtime,
    pub pod: &'a Pod,
}

impl Process<'_> {
    fn open_pod(&self) -> Result<Dir, cgroup::Error> {
        Dir::open(&pod_path(self.runtime.root.path(), self.pod))
    }

    fn open_container(&self, index: usize) -> Result<Dir, cgroup::Error> {
        Dir::open(&container_path(self.runtime.root.path(), self.pod, index))
    }

    fn create_cgroups(&self) -> Result<PodCgroups, cgroup::Error> {
        let dirs = self.runtime.root.ensure_pod(self.pod, self.runtime.may_swap)?;
        if let Some(edits) = &self.runtime.edits
            && let Err(cause) = edits.follow(self.pod.uid, &dirs)
        {
            let pod = &self.pod.key;
            tracing::warn!(%cause, "edits to the cgroups of {pod} will be noticed late; raise fs.inotify.max_user_watches");
        }
        Ok(PodCgroups { pod: boxed(dirs.pod), containers: dirs.containers.into_iter().map(boxed).collect() })
    }
}

fn boxed(dir: Dir) -> Box<dyn Cgroup> {
    Box::new(dir)
}

impl Workload for Process<'_> {
    fn prepare(&self) -> Prepared {
        Prepared::Created(self.create_cgroups().map_err(|error| error.to_string()))
    }

    fn open_cgroups(&self) -> Result<PodCgroups, cgroup::Error> {
        let mut cgroups = PodCgroups { pod: boxed(self.open_pod()?), containers: Vec::new() };
        for index in 0..self.pod.status.containers.len() {
            cgroups.containers.push(boxed(self.open_container(index)?));
        }
        Ok(cgroups)
    }

    fn usage(&self, container: usize) -> Result<Usage, cgroup::Error> {
        let mut usage = self.open_container(container)?.usage()?;
        usage.cpu.pod_throttled_periods = self.open_pod()?.cpu_stat()?.throttled_periods;
        Ok(usage)
    }

    fn limit_chain(&self, container: usize, reader: &mut ChainReader) -> Result<LimitChain, cgroup::Error> {
        let root = self.runtime.root.path();
        reader.read_in_root(root, &container_path(root, self.pod, container))
    }

    fn start(&self, container: usize, oom_score_adj: i32) -> Option<PodFact> {
        let cgroup = container_path(self.runtime.root.path(), self.pod, container);
        self.runtime.keeper.start(Launch::next(self.pod, container, cgroup, oom_score_adj));
        None
    }

    fn stop(&self, container: usize, grace: Duration) -> Result<(), String> {
        let cgroup = optional(self.open_container(container)).map_err(|error| error.to_string())?;
        let main = self.pod.status.containers[container].process();
        runtime::stop(cgroup.as_ref(), main, grace).map_err(|error| error.to_string())
    }

    fn tear_down(&self, discard: bool) -> Result<(), String> {
        let uid = self.pod.uid;
        if let Some(edits) = &self.runtime.edits {
            edits.forget(uid);
        }
        let removed = self
            .open_pod()
            .and_then(|dir| dir.kill().and_then(|()| self.runtime.leftovers.remove_or_keep(self.pod, dir)));
        optional(removed).map_err(|error| error.to_string())?;
        if discard {
            self.runtime.state_dir.discard(uid).map_err(|error| error.to_string())?;
            self.runtime.keeper.forget(uid);
        }
        Ok(())
    }
}
