//! `resizelet reset` removes everything that a daemon has put on the machine.

use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::config::Config;
use crate::daemon::store::Store;
use crate::host::actuate::{self, Execution};
use crate::host::cgroup::{self, Dir, Mount, optional};
use crate::host::launcher::{self, RunFolder};
use crate::host::runtime::{self, StateDir, StateDirError, systemd};
use crate::host::workload::{ImageStore, Owners};
use crate::model::{Adoption, FileValues, Pod, PodValues};
use crate::node::{Plan, PlanEnd, TrialOptions, ordered_writes};

type StepResult = Result<(), Box<dyn Error>>;

/// If a step fails, the other steps still run.
pub fn command(config: &Config, dry_run: bool) -> StepResult {
    let mount = Mount::find()?;
    let state_dir = config.state_dir.exists().then(|| StateDir::open(&config.state_dir)).transpose()?;
    let state_path = state_dir.as_ref().map_or(&*config.state_dir, StateDir::path);
    let _lock = match state_dir.as_ref().filter(|_| !dry_run).map(StateDir::lock_as_daemon).transpose() {
        Err(StateDirError::InUse(_)) => {
            return Err("resizelet is running; stop it first (systemctl stop resizelet)".into());
        }
        other => other?,
    };
    let mut steps = Steps { dry_run, taken: 0, failed: 0 };
    let pods = match state_dir.as_ref().map(StateDir::database).filter(|path| path.exists()) {
        Some(database) => Store::read_pods(&database).unwrap_or_else(|why| {
            steps.fail(&why);
            Vec::new()
        }),
        None => Vec::new(),
    };
    let roots = cgroup::roots_in(mount.point()).into_iter().filter(|(_, owner)| owner == state_path);
    let roots: Vec<PathBuf> = roots.map(|(root, _)| root.path().to_owned()).collect();
    let own_root = roots.first().cloned().unwrap_or_else(|| state_path.to_owned());
    let owners = Owners::new(config.owner_context(mount, &own_root, state_path));

    let (adopted, owned): (Vec<&Pod>, Vec<&Pod>) = pods
        .iter()
        .filter(|pod| pod.status.finished_at.is_none() && !pod.is_awaited())
        .partition(|pod| pod.status.adoption.is_some());
    for (pod, adoption) in adopted.into_iter().filter_map(|pod| Some((pod, pod.status.adoption.as_ref()?))) {
        steps.take(format_args!("restore the original limits of {}", adoption.owner), || {
            restore(&owners, pod, adoption, config.trial_window())
        });
    }
    for root in &roots {
        let names: Vec<String> = owned.iter().map(|pod| pod.key.path()).collect();
        if let Some(state_dir) = state_dir.as_ref().filter(|_| !names.is_empty()) {
            steps.take(format_args!("end the pods {}", names.join(", ")), || {
                stop_gracefully(root, state_dir, &owned)
            });
        }
        steps.take(format_args!("remove the cgroup {}, and end all that is in it", root.display()), || {
            remove_root(root)
        });
    }
    let volumes = state_dir.as_ref().map(StateDir::all_volumes).unwrap_or_default();
    if !volumes.is_empty() {
        steps.take(format_args!("remove the root folders and the volumes of images"), || {
            volumes.iter().try_for_each(|folder| launcher::unmount_volumes(folder))?;
            Ok(ImageStore::new(config.podman_socket.clone(), state_path).remove_all()?)
        });
    }
    let is_default_place = config.cgroup_root.is_none() && state_path == crate::host::paths::state_dir();
    let owns_units = systemd::is_running()
        && (roots.iter().any(|root| systemd::is_in_workloads_unit(root)) || is_default_place);
    // Podman's service runs on for some seconds after a call, such as the removal of the root folders above.
    if owns_units && !systemd::are_podman_units_stopped() {
        steps.take(format_args!("stop the Podman service that resizelet has started"), || {
            Ok(systemd::stop_podman_units()?)
        });
    }
    if owns_units && !systemd::is_workloads_unit_stopped() {
        steps.take(format_args!("stop {}", systemd::WORKLOADS_UNIT), || {
            systemd::stop_workloads_unit()?;
            Ok(systemd::remove_drop_ins()?)
        });
    }
    // The state holds the original limits, which a second attempt would need.
    if let Some(state_dir) = state_dir.as_ref().filter(|_| steps.failed == 0) {
        steps.take(format_args!("remove the state and the logs in {}", state_path.display()), || {
            Ok(state_dir.remove()?)
        });
    }
    match (steps.taken, steps.failed) {
        (0, 0) => Ok(writeln!(io::stdout(), "There is nothing to reset.")?),
        (_, 0) => Ok(()),
        (_, failed) => Err(format!("{failed} of the steps failed. The state in {} is kept, so that this can be run again; to give up, remove it", state_path.display()).into()),
    }
}

struct Steps {
    dry_run: bool,
    taken: usize,
    failed: usize,
}

impl Steps {
    fn take(&mut self, what: std::fmt::Arguments<'_>, step: impl FnOnce() -> StepResult) {
        self.taken += 1;
        let _ = writeln!(io::stdout(), "{}{what}", if self.dry_run { "would " } else { "" });
        if !self.dry_run
            && let Err(why) = step()
        {
            self.fail(&why);
        }
    }

    fn fail(&mut self, why: &dyn std::fmt::Display) {
        self.failed += 1;
        let _ = writeln!(io::stderr(), "resizelet: {why}");
    }
}

/// A lower memory limit gets the usual check and trial, and is not written if it is unsafe.
fn restore(owners: &Owners, pod: &Pod, adoption: &Adoption, window: Duration) -> StepResult {
    let Some(cgroups) = owners.find(adoption, true).cgroups? else { return Ok(()) };
    let from = actuate::observe(&cgroups)?;
    let writes = ordered_writes(
        &from,
        &PodValues { pod: FileValues::default(), containers: vec![adoption.restored(&from.containers[0])] },
        &[],
    );
    let plan = Plan {
        brakes: Vec::new(),
        from,
        growth: Vec::new(),
        writes,
        oom_scores: Vec::new(),
        trial: TrialOptions { window, ..TrialOptions::default() },
        while_held: Vec::new(),
    };
    let report = actuate::run(
        Execution::new(plan, Arc::clone(&pod.spec), Arc::new(cgroups)),
        &AtomicBool::new(false),
        drop,
    );
    owners.release(adoption)?;
    match report.end {
        PlanEnd::Blocked(why) => Err(format!("{} keeps its present limits: {why}", adoption.owner).into()),
        PlanEnd::Outdated(why) => Err(format!("{} keeps its present limits: {why}", adoption.owner).into()),
        _ => Ok(()),
    }
}

/// Stops all containers in parallel, so that their grace periods overlap.
fn stop_gracefully(root: &Path, state_dir: &StateDir, pods: &[&Pod]) -> StepResult {
    let stop = |pod: &Pod, index: usize| {
        let dir = optional(Dir::open(&cgroup::container_path(root, pod, index)))?;
        let grace = pod.spec.termination_grace_seconds;
        let folder = RunFolder::latest(state_dir, pod, index);
        let main = pod.status.containers[index].process().map(|started| folder.main_process(started));
        runtime::stop(dir.as_ref(), main.as_ref(), folder.stop_signal(), Duration::from_secs(grace.into()))
    };
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for &pod in pods {
            for index in 0..pod.status.containers.len() {
                threads.push(std::thread::Builder::new().spawn_scoped(scope, move || stop(pod, index)));
            }
        }
        for thread in threads {
            thread?.join().map_err(|_| "a thread has crashed")??;
        }
        Ok(())
    })
}

fn remove_root(root: &Path) -> StepResult {
    let dir = Dir::open(root)?;
    dir.kill()?;
    Ok(dir.remove()?)
}
