//! The real machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::actuate::Tiers;
use super::cgroup::{self, Cgroup, Dir, container_path, optional};
use super::launcher::{RunFolder, as_root};
use super::runtime::{self, Exec, Program, systemd};
use super::workload::{self, Adopted, Inventory, NewPodError, Owners, ProbePlace, Runtime, Workload};
use super::{Host, Processes, probes};
use crate::model::{
    Adoption, Credentials, File, Hook, HookCall, Invalid, Level, Pod, PodDefinition, ProbeTest, Protection,
    ReadinessProbe, duration_text,
};

/// How long crun may take to bring a probe or a hook into a container, before the command's own timeout begins.
const TIME_TO_ENTER: Duration = Duration::from_secs(30);

pub struct LinuxHost {
    runtime: Runtime,
    owners: Owners,
    tiers: Tiers,
}

impl LinuxHost {
    pub fn new(runtime: Runtime, owners: Owners) -> Self {
        let root = Arc::clone(&runtime.root);
        let tiers = Tiers::new(move || Ok(root.tiers()?.map(|dir| Box::new(dir) as Box<dyn Cgroup>)));
        Self { runtime, owners, tiers }
    }

    fn open_container(&self, pod: &Pod, index: usize) -> Result<Dir, cgroup::Error> {
        Dir::open(&container_path(self.root(), pod, index))
    }

    fn run_exec_probe(
        &self,
        pod: &Pod,
        index: usize,
        command: &[String],
        timeout: Duration,
    ) -> Result<(), String> {
        if let Some(adoption) = &pod.status.adoption
            && let ProbePlace::Inside(executor) = self.owners.place_of_exec_probe(adoption)?
        {
            return executor.exec(&adoption.owner.name, &pod.spec.containers[index], command, timeout);
        }
        self.run_command(pod, index, command, Vec::new(), timeout)
    }

    /// Runs a command with the container's user, environment, directory and image, but outside its cgroup.
    fn run_command(
        &self,
        pod: &Pod,
        index: usize,
        command: &[String],
        extra_env: Vec<(String, String)>,
        timeout: Duration,
    ) -> Result<(), String> {
        let counted_for = Some(format!("{}/{}", pod.uid, pod.spec.containers[index].name));
        if let Some(mut words) = self.enter_command(pod, index) {
            words.push(format!("--timeout={}", duration_text(timeout)));
            words.extend(extra_env.iter().map(|(name, value)| format!("--env={name}={value}")));
            words.extend(["--".to_owned()].into_iter().chain(command.iter().cloned()));
            let exec =
                Exec { program: as_root(words), timeout: timeout + TIME_TO_ENTER, container: counted_for };
            return self.runtime.keeper.run(exec);
        }
        let cgroup = workload::cgroup_path(self.root(), pod, Level::Container(index));
        let mut container = pod.spec.containers[index].clone();
        if let Some(adoption) = pod.status.adoption.as_ref().filter(|_| container.run_as_user.is_none()) {
            container.run_as_user = self.owners.configured_user(adoption)?;
        }
        container.command = command.to_vec();
        container.args.clear();
        container.env.extend(extra_env);
        container.env.push(("RESIZELET_CGROUP".to_owned(), cgroup.display().to_string()));
        let program = Program::of(&container, pod.creation.creator);
        self.runtime.keeper.run(Exec { program, timeout, container: counted_for })
    }
}

impl Host for LinuxHost {
    fn root(&self) -> &Path {
        self.runtime.root.path()
    }

    fn is_root_gone(&self) -> bool {
        self.runtime.root.is_gone()
            || (systemd::is_in_workloads_unit(self.root()) && systemd::is_workloads_unit_stopped())
    }

    fn tiers(&self) -> &Tiers {
        &self.tiers
    }

    fn protection_warnings(&self, protection: Protection) -> Vec<String> {
        let file = match protection {
            Protection::Min => File::MemoryMin,
            Protection::Low => File::MemoryLow,
            Protection::None => return Vec::new(),
        };
        Vec::from_iter(self.runtime.root.dir().cancelled_protection(file))
    }

    fn check_new_pod(
        &self,
        definition: &PodDefinition,
        creator: Credentials,
    ) -> Result<Option<Adoption>, NewPodError> {
        if let Some(owner) = workload::owner_of(definition)? {
            let adoption =
                self.owners.inspect(&owner).map_err(|why| why.with_suggestion(&owner, &self.owners))?;
            let mut probes = definition.spec.containers.iter().filter_map(|own| own.readiness_probe.as_ref());
            if probes.any(|probe| matches!(probe.test, ProbeTest::Exec(_))) {
                let refused =
                    |why| Invalid(format!("its exec probe cannot run: {why}")).within(&definition.key);
                self.owners.place_of_exec_probe(&adoption).map_err(refused)?;
            }
            return Ok(Some(adoption));
        }
        (workload::started_kind(&definition.spec).check)(definition, creator)?;
        Ok(None)
    }

    fn workload<'a>(&'a self, pod: &'a Pod) -> Box<dyn Workload + 'a> {
        match &pod.status.adoption {
            Some(adoption) => Box::new(Adopted { owners: &self.owners, pod, adoption }),
            None => (workload::started_kind(&pod.spec).workload)(&self.runtime, pod),
        }
    }

    fn guard_brakes(&self) -> Result<(), String> {
        self.runtime
            .guard
            .ensure_running()
            .map_err(|cause| format!("cannot start the guard of its brakes: {cause}"))
    }

    fn watch_brakes(&self, pod: &Pod, levels: &[Level]) -> Result<(), String> {
        let Some(watch) = &self.runtime.brakes else {
            return if levels.is_empty() { Ok(()) } else { Err("there is no inotify instance".to_owned()) };
        };
        let cgroups: Vec<_> =
            levels.iter().map(|&level| workload::cgroup_path(self.root(), pod, level)).collect();
        watch.watch_once(pod.uid, &cgroups).map_err(|cause| cause.to_string())
    }

    fn inventory(&self) -> &dyn Inventory {
        &self.owners
    }

    fn processes(&self) -> &dyn Processes {
        self
    }
}

impl Processes for LinuxHost {
    fn is_populated(&self, pod: &Pod, container: usize) -> bool {
        let populated = optional(self.open_container(pod, container).and_then(|dir| dir.is_populated()));
        !matches!(populated, Ok(None | Some(false)))
    }

    fn log_dir(&self, pod: &Pod, container: usize) -> PathBuf {
        self.runtime.state_dir.container(pod.uid, &pod.spec.containers[container].name)
    }

    fn join(&self, pod: &Pod, container: usize, pid: i32, oom_score_adj: i32) -> Result<(), String> {
        let cgroup = self.open_container(pod, container).map_err(|error| error.to_string())?;
        runtime::join(&cgroup, self.root(), pid, oom_score_adj)
    }

    fn enter_command(&self, pod: &Pod, container: usize) -> Option<Vec<String>> {
        pod.spec.image_to_run(container)?;
        Some(self.runtime.launcher.enter(&RunFolder::latest(&self.runtime.state_dir, pod, container)))
    }

    fn signal(&self, pod: &Pod, container: usize, signal: i32, whole_group: bool) -> Result<(), String> {
        let started = pod.status.containers[container].process().ok_or("it has no process of resizelet's")?;
        let main = RunFolder::latest(&self.runtime.state_dir, pod, container).main_process(started);
        runtime::signal(&main, signal, whole_group)
    }

    fn probe(&self, pod: &Pod, container: usize, probe: &ReadinessProbe) -> Result<(), String> {
        let timeout = Duration::from_secs(probe.timeout_seconds.into());
        match &probe.test {
            ProbeTest::Exec(command) => self.run_exec_probe(pod, container, command, timeout),
            ProbeTest::Tcp { host, port } => probes::connect(host, *port, timeout),
            ProbeTest::Http { host, port, path, headers } => probes::get(host, *port, path, headers, timeout),
        }
    }

    fn call_hook(&self, pod: &Pod, hook: &Hook, call: &HookCall) -> Result<(), String> {
        let timeout = Duration::from_secs(hook.timeout_seconds.into());
        self.run_command(pod, call.container, &hook.command, call.environment(pod), timeout)
    }
}
