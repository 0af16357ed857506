//! Commands that resizelet runs itself, through the keeper, in cgroups under its root.

use std::time::Duration;

use jiff::Timestamp;

use super::{Prepared, Runtime, StartedKind, Workload};
use crate::host::actuate::PodCgroups;
use crate::host::cgroup::{self, Cgroup, ChainReader, Dir, container_path, optional, pod_path};
use crate::host::launcher::{HostRequest, Request, RunFolder};
use crate::host::runtime::{self, Launch, Program};
use crate::model::{Credentials, Exit, Invalid, Level, LimitChain, Pod, PodDefinition, Role, Run, Usage};
use crate::node::PodFact;

pub static KIND: StartedKind =
    StartedKind { matches: |_| true, check, workload: |runtime, pod| Box::new(Process { runtime, pod }) };

fn check(definition: &PodDefinition, creator: Credentials) -> Result<(), Invalid> {
    let spec = &definition.spec;
    let first_init = spec.containers.iter().position(|container| container.role != Role::App);
    for (index, container) in spec.containers.iter().enumerate() {
        if spec.runs_process(index) && spec.image_to_run(index).is_none() {
            // An init container may create the files that the containers after it need. And the daemon must not tell
            // the creator of a confined pod about files that only root can see.
            let files_must_exist =
                first_init.is_none_or(|first| index == first) && spec.confinement.is_none();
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
    pub fn open_pod(&self) -> Result<Dir, cgroup::Error> {
        Dir::open(&pod_path(self.runtime.root.path(), self.pod))
    }

    fn open_container(&self, index: usize) -> Result<Dir, cgroup::Error> {
        Dir::open(&container_path(self.runtime.root.path(), self.pod, index))
    }

    fn next_launch(&self, container: usize, program: Program, oom_score_adj: i32) -> Launch {
        let cgroup = container_path(self.runtime.root.path(), self.pod, container);
        Launch::next(self.pod, container, program, cgroup, oom_score_adj)
    }

    fn next_folder(&self, container: usize) -> RunFolder {
        RunFolder::of(
            &self.runtime.state_dir,
            self.pod,
            container,
            self.pod.status.containers[container].runs + 1,
        )
    }

    /// Has the keeper start the launcher, whose request must be in the next run's folder. The run counts as begun only
    /// once the launcher has become the workload.
    pub fn launch(&self, container: usize, oom_score_adj: i32) -> Option<PodFact> {
        let folder = self.next_folder(container);
        let launch = self.next_launch(container, self.runtime.launcher.launch(&folder), oom_score_adj);
        let mut run = self.runtime.keeper.start_and_await(launch, || folder.pid().is_some())?;
        if let Some(exit) = &run.exit
            && let Some(why) = folder.failure().filter(|_| exit.code != 0)
        {
            run = Run { process: None, exit: Some(Exit::not_started(why, exit.finished_at)), ..run };
        }
        RunFolder::latest(&self.runtime.state_dir, self.pod, container).remove();
        Some(PodFact::Run(Box::new(run)))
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
        reader.read_in_root(&self.runtime.root_ancestry, &container_path(root, self.pod, container))
    }

    fn start(&self, container: usize, oom_score_adj: i32) -> Option<PodFact> {
        let spec = &self.pod.spec;
        let mut program = Program::of(&spec.containers[container], self.pod.creation.creator);
        if spec.confinement.is_none() && spec.stdin.is_none() {
            self.runtime.keeper.start(self.next_launch(container, program, oom_score_adj));
            return None;
        }
        if let Some((who, confinement)) = program.identity.as_mut().zip(spec.confinement.as_ref()) {
            who.groups.clone_from(&confinement.groups);
        }
        let request = HostRequest { program, stdin: spec.stdin, is_confined: spec.confinement.is_some() };
        match self.next_folder(container).write_request(&Request::Host(Box::new(request))) {
            Ok(()) => self.launch(container, oom_score_adj),
            Err(why) => {
                Some(PodFact::Run(Box::new(Run::not_started(self.pod, container, why, Timestamp::now()))))
            }
        }
    }

    fn stop(&self, container: usize, grace: Duration) -> Result<(), String> {
        let cgroup = optional(self.open_container(container)).map_err(|error| error.to_string())?;
        let folder = RunFolder::latest(&self.runtime.state_dir, self.pod, container);
        let main =
            self.pod.status.containers[container].process().map(|started| folder.main_process(started));
        runtime::stop(cgroup.as_ref(), main.as_ref(), folder.stop_signal(), grace)
            .map_err(|error| error.to_string())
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
