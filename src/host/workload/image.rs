//! Pods that run images. Podman pulls and mounts an image, and the keeper runs crun on it through the launcher. So in
//! its cgroups, logs and exits, such a pod is like one of processes.

mod download;
mod storage;

use std::path::PathBuf;
use std::time::Duration;

use super::process::{self, Process};
use super::{Prepared, Runtime, StartedKind, Workload};
use crate::host::actuate::PodCgroups;
use crate::host::cgroup::{self, ChainReader, optional};
use crate::host::launcher::{self, ImageRequest, Request, RunFolder};
use crate::host::paths;
use crate::host::runtime::{Exec, create_private_dir};
use crate::model::{
    Credentials, Invalid, LimitChain, Pod, PodDefinition, PullFailure, PullFailureKind, Usage, VolumeSource,
    reject,
};
use crate::node::{PodFact, PullReport};
use storage::{Image, Lookup};

pub use storage::ImageStore;

pub static KIND: StartedKind = StartedKind {
    matches: |spec| spec.images.is_some(),
    check,
    workload: |runtime, pod| Box::new(Images { runtime, pod }),
};

const UNMOUNT_TIMEOUT: Duration = Duration::from_secs(60);

fn check(definition: &PodDefinition, creator: Credentials) -> Result<(), Invalid> {
    let key = &definition.key;
    if !nix::unistd::geteuid().is_root() {
        reject!("{key}: only a resizelet that runs as root can run images");
    }
    let missing: Vec<&str> =
        ["podman", "crun"].into_iter().filter(|name| paths::find_program(name).is_none()).collect();
    if !missing.is_empty() {
        reject!("{key}: {}", not_installed(&missing));
    }
    (process::KIND.check)(definition, creator)
}

fn not_installed(packages: &[&str]) -> String {
    format!(
        "an image cannot be run without {}; install the package, as with: apt install {}",
        packages.join(" and "),
        packages.join(" ")
    )
}

/// The containers that name no image are processes of the host.
struct Images<'a> {
    runtime: &'a Runtime,
    pod: &'a Pod,
}

impl Images<'_> {
    fn process(&self) -> Process<'_> {
        Process { runtime: self.runtime, pod: self.pod }
    }

    fn folder(&self, container: usize, run: u32) -> RunFolder {
        RunFolder::of(&self.runtime.state_dir, self.pod, container, run)
    }

    fn volumes(&self) -> PathBuf {
        self.runtime.state_dir.volumes(self.pod.uid)
    }

    fn crun_id(&self, container: usize) -> String {
        format!("{}-{}", self.pod.uid, self.pod.spec.containers[container].name)
    }

    /// Mounts the image, and tells the launcher of that run what to do with it.
    fn prepare_run(&self, container: usize, run: u32, image: &Image) -> Result<(), String> {
        let spec = &self.pod.spec;
        image.config.stop_signal()?;
        create_private_dir(&self.volumes())
            .map_err(|cause| format!("cannot make the folder of its volumes: {cause}"))?;
        let request = ImageRequest {
            crun: paths::find_program("crun").ok_or_else(|| not_installed(&["crun"]))?,
            id: self.crun_id(container),
            hostname: self.pod.key.container_name(),
            container: spec.containers[container].with_expanded_variables().map_err(|why| why.0)?,
            root: self.runtime.images.mount(self.pod, container, run, &image.id)?,
            config: image.config.clone(),
            images: spec.images.as_deref().cloned().unwrap_or_default(),
            volumes: self.volumes(),
            stdin: spec.stdin,
        };
        self.folder(container, run).write_request(&Request::Image(Box::new(request)))
    }

    /// The daemon's unit forbids mounts, so the keeper has it done.
    fn unmount_volumes(&self) -> Result<(), String> {
        let mut volumes = self.pod.spec.images.iter().flat_map(|images| &images.volumes);
        if !volumes.any(|volume| matches!(volume.source, VolumeSource::Memory { .. })) {
            return Ok(());
        }
        let program = self.runtime.launcher.unmount_volumes(&self.volumes());
        let exec = Exec { program, timeout: UNMOUNT_TIMEOUT, container: Some(self.pod.uid.to_string()) };
        self.runtime.keeper.run(exec).map_err(|why| format!("cannot unmount its volumes: {why}"))
    }
}

impl Workload for Images<'_> {
    fn prepare(&self) -> Prepared {
        self.process().prepare()
    }

    fn open_cgroups(&self) -> Result<PodCgroups, cgroup::Error> {
        self.process().open_cgroups()
    }

    fn usage(&self, container: usize) -> Result<Usage, cgroup::Error> {
        self.process().usage(container)
    }

    fn limit_chain(&self, container: usize, reader: &mut ChainReader) -> Result<LimitChain, cgroup::Error> {
        self.process().limit_chain(container, reader)
    }

    fn pull(&self, container: usize, run: u32) -> Option<PullReport> {
        Some(match self.runtime.images.look_up(self.pod, container) {
            Lookup::Downloading(progress) => PullReport::Downloading(progress),
            Lookup::Failed(failure) => PullReport::Failed(failure),
            Lookup::Found { image, failed_pull } => match self.prepare_run(container, run, &image) {
                Ok(()) => PullReport::Ready { image_id: image.id, failed_pull },
                Err(message) => PullReport::Failed(PullFailure { kind: PullFailureKind::Mount, message }),
            },
        })
    }

    fn start(&self, container: usize, oom_score_adj: i32) -> Option<PodFact> {
        if self.pod.spec.image_to_run(container).is_none() {
            return self.process().start(container, oom_score_adj);
        }
        let fact = self.process().launch(container, oom_score_adj);
        // Its earlier root folder has kept the image from being pruned until now.
        let earlier = self.pod.status.containers[container].runs;
        if earlier > 0 {
            self.runtime.images.unmount_in_background(self.pod, container, earlier);
        }
        fact
    }

    fn stop(&self, container: usize, grace: Duration) -> Result<(), String> {
        self.process().stop(container, grace)
    }

    fn tear_down(&self, discard: bool) -> Result<(), String> {
        if self.pod.status.finished_at.is_none() {
            let killed = self.process().open_pod().and_then(|cgroup| cgroup.kill());
            optional(killed).map_err(|error| error.to_string())?;
            self.runtime.images.stop_downloads(self.pod.uid);
            // That folder is made before anything is mounted.
            if self.volumes().exists() {
                self.unmount_volumes()?;
                self.runtime.images.remove_pod(self.pod.uid);
            }
            for container in self.pod.container_indices() {
                launcher::forget_container(&self.crun_id(container));
            }
        }
        self.process().tear_down(discard)
    }
}
