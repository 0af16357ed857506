//! When containers are stopped, and what follows once they have.

use std::time::Duration;

use super::containers::Stop;
use super::runs::end_run;
use super::task::Task;
use super::work::Work;
use crate::model::{ContainerState, EventReason, Exit, Level, NodePolicy, Obstacle, Pod, Resource, Uid};
use crate::node::now::Now;
use crate::node::state::{Save, State};

/// Stops the containers that must restart to get their new size.
pub fn stop_for_resize(state: &mut State, work: &mut Work, uid: Uid, now: Now) -> Vec<Task> {
    let mut tasks = Vec::new();
    let Some(pod) = state.pod(uid) else { return tasks };
    // A reading that is under way would report a cgroup that the stop has removed.
    let awaits_reading = work.job.is_preparing() && pod.capabilities().stop_removes_cgroup;
    if !work.retry.is_due(now) || pod.is_restoring() || awaits_reading {
        return tasks;
    }
    let grace = Duration::from_secs(pod.spec.termination_grace_seconds.into());
    for index in pod.container_indices() {
        if work.containers.is_idle(index) && must_restart_now(state.policy(), work, &pod, index) {
            state.edit(uid, Save::Now, |pod| {
                let status = &mut pod.status.containers[index];
                status.recreating = status.is_recreating();
                status.restarting = true;
            });
            tasks.extend(stop(state, work, &pod, index, grace, "to apply its new resources", now));
        }
    }
    tasks
}

/// While its new values cannot be written, a container keeps running: a restart would gain nothing.
fn must_restart_now(policy: &NodePolicy, work: &Work, pod: &Pod, index: usize) -> bool {
    let status = &pod.status.containers[index];
    if !status.is_running() {
        return false;
    }
    status.restarting
        || match pod.obstacle() {
            None | Some(Obstacle::Held(_)) if work.growth.completes(policy, pod, index) => {
                pod.needs_restart(index)
            }
            None if !awaits_trial_of_another(policy, pod, index) => pod.needs_restart(index),
            None | Some(Obstacle::Held(_)) => pod.needs_restart_for(index, Resource::Cpu),
            Some(Obstacle::Failed(_)) => false,
        }
}

/// Unless its growth is admitted early, a container gets more memory only after the trials of the containers
/// that give it up.
fn awaits_trial_of_another(policy: &NodePolicy, pod: &Pod, index: usize) -> bool {
    let is_on_trial = |other: usize| {
        pod.is_lowering(Level::Container(other)) && !pod.spec.containers[other].restarts_on(Resource::Memory)
    };
    pod.container_indices().any(is_on_trial)
        && !pod.is_lowering(Level::Container(index))
        && !policy.trial_window(pod).is_zero()
}

/// Returns no task if the container is being stopped already, with no longer a grace period.
pub fn stop(
    state: &mut State,
    work: &mut Work,
    pod: &Pod,
    container: usize,
    grace: Duration,
    why: &str,
    now: Now,
) -> Option<Task> {
    match work.containers.begin_stop(container, now.steady + grace) {
        Stop::Begun => {
            let name = &pod.spec.containers[container].name;
            state.record(pod, EventReason::Killing, format!("stopping container {name} {why}"), now);
        }
        Stop::Hastened => {}
        Stop::Unchanged => return None,
    }
    Some(Task::Stop { container, grace })
}

pub fn handle_stopped(
    state: &mut State,
    work: &mut Work,
    pod: &Pod,
    index: usize,
    result: Result<(), String>,
    now: Now,
) {
    let status = &pod.status.containers[index];
    work.containers.finish_stop(index, result.is_ok() && status.process().is_some());
    if status.is_recreating() && pod.obstacle().is_some() {
        work.retry.recheck();
    }
    if pod.capabilities().stop_removes_cgroup {
        work.files.forget();
    }
    if let Err(why) = result {
        report_failed_kill(state, work, pod, why, now);
    } else if pod.capabilities().started_by_owner && !pod.is_ending() {
        state.edit(pod.uid, Save::Now, |pod| {
            pod.status.containers[index].state = ContainerState::Waiting;
            pod.status.containers[index].last_exit = None;
            if let Some(adoption) = &mut pod.status.adoption {
                adoption.incarnation = None;
            }
        });
    } else if let ContainerState::Running { since, process: None, .. } = status.state {
        // The keeper has started no process here, so it will report no exit.
        end_run(state, work, pod.uid, index, Exit::with_code(0, since, now.wall), now);
    }
}

pub fn report_failed_kill(state: &mut State, work: &mut Work, pod: &Pod, why: String, now: Now) {
    work.retry.back_off(state, pod.uid, now);
    state.record(pod, EventReason::FailedKillPod, why, now);
}
