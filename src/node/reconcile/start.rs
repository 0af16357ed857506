//! When containers are started.

use std::time::Duration;

use super::runs::handle_run;
use super::task::Task;
use super::work::Work;
use crate::model::{BOOST_ANNOTATION, EventReason, Exit, File, NodePolicy, Pod, PodValues, Role, Run, Uid};
use crate::node::now::Now;
use crate::node::overrides::boost;
use crate::node::state::{Save, State, Timer};
use crate::node::values::{oom_score_adj, pod_values};

/// A boost needs a commit and a start does not, so a start waits only this long for its boost.
const LONGEST_WAIT_FOR_BOOST: Duration = Duration::from_secs(2);
const OWNER_RETRY_DELAY: Duration = Duration::from_secs(10);

/// Ends the boosts that are over, and boosts the containers that are about to start.
pub fn adjust_boosts(state: &mut State, work: &mut Work, uid: Uid, now: Now) {
    let Some(pod) = state.pod(uid) else { return };
    let mut has_changed = boost::end_finished(state, &pod, now);
    if pod.intent.annotations.contains_key(BOOST_ANNOTATION) {
        for index in pod.container_indices() {
            if work.containers.is_due_to_start(&pod, index, now.steady)
                && work.pulls.allows_start(&pod, index)
                && boost::begin(state, uid, index, now)
            {
                let deadline = now.steady + LONGEST_WAIT_FOR_BOOST;
                work.containers.set_boost_deadline(Some(deadline));
                state.schedule().set_timer(uid, Timer::Start(index), deadline);
                has_changed = true;
            }
        }
    }
    // The new CPU values must not wait out the back-off of a held memory decrease.
    if has_changed && pod.obstacle().is_some() {
        work.retry.recheck();
    }
    boost::set_timer(state, uid, now);
}

pub fn start_containers(state: &mut State, work: &mut Work, uid: Uid, now: Now) -> Vec<Task> {
    let Some(pod) = state.pod(uid) else { return Vec::new() };
    if pod.capabilities().started_by_owner {
        Vec::from_iter(start_by_owner(work, &pod, now))
    } else {
        start_by_keeper(state, work, &pod, now)
    }
}

fn start_by_keeper(state: &mut State, work: &mut Work, pod: &Pod, now: Now) -> Vec<Task> {
    let mut tasks = Vec::new();
    let is_boost_overdue = work.containers.is_boost_overdue(now.steady) && pod.status.started_at.is_some();
    // Reclaim and trials can be long, so starts do not wait for them.
    let job_allows_start = work.job.is_idle() || work.job.is_lowering_memory() || is_boost_overdue;
    let Some(files) = work.files.values() else { return tasks };
    if !job_allows_start || work.containers.any_stopping() {
        return tasks;
    }
    let mut due: Vec<usize> = (pod.container_indices())
        .filter(|&index| work.containers.is_due_to_start(pod, index, now.steady))
        .filter(|&index| work.job.is_idle() || !lacks_what_it_was_stopped_for(pod, index))
        .collect();
    if due.is_empty() {
        work.containers.set_boost_deadline(None);
        if pod.status.started_at.is_none() && !work.containers.any_starting() {
            state.edit(pod.uid, Save::Now, |pod| pod.status.started_at = Some(now.wall));
        }
        return tasks;
    }
    due.retain(|&index| {
        work.pulls.allows_start(pod, index) && has_its_limits(state.policy(), pod, files, index)
    });

    for index in due {
        work.containers.begin_start(index);
        if pod.spec.runs_process(index) {
            let oom_score_adj = oom_score_adj(state.policy(), pod, &pod.status.actuated, index);
            tasks.push(Task::Start { container: index, oom_score_adj });
        } else {
            handle_run(state, work, pod, &run_without_process(pod, index, now), now);
        }
    }
    tasks
}

fn lacks_what_it_was_stopped_for(pod: &Pod, index: usize) -> bool {
    let status = &pod.status.containers[index];
    let actuated = &pod.status.actuated.with_inherited_limits(index);
    let allocated = &pod.admission.allocated.with_inherited_limits(index);
    status.restarting
        && (status.recreating || pod.spec.containers[index].restarts_between(actuated, allocated))
}

/// After a failed plan a cgroup may lack its limits, and nothing may start in it. A limit between the
/// actuated and the allocated one is that of a resize which was written just before a crash.
fn has_its_limits(policy: &NodePolicy, pod: &Pod, files: &PodValues, index: usize) -> bool {
    let actuated = pod_values(policy, pod, &pod.status.actuated).containers[index];
    let allocated = pod_values(policy, pod, &pod.admission.allocated).containers[index];
    [File::CpuMax, File::MemoryMax]
        .into_iter()
        .all(|file| files.containers[index][file].lies_between(actuated[file], allocated[file]))
}

/// An empty cgroup runs as soon as it exists. As an init container it has nothing to wait for.
fn run_without_process(pod: &Pod, index: usize, now: Now) -> Run {
    let container = &pod.spec.containers[index];
    Run {
        pod: pod.uid,
        container: container.name.clone(),
        number: pod.status.containers[index].runs + 1,
        resources: pod.status.actuated.containers[index],
        started_at: now.wall,
        process: None,
        exit: (container.role == Role::Init).then(|| Exit::with_code(0, now.wall, now.wall)),
    }
}

/// resizelet asks an owner to start only what resizelet has stopped for a resize.
fn start_by_owner(work: &mut Work, pod: &Pod, now: Now) -> Option<Task> {
    let has_had_its_plan = work.files.values().is_some() || pod.obstacle().is_some();
    let is_due = pod.status.containers[0].restarting
        && work.containers.is_due_to_start(pod, 0, now.steady)
        && work.job.is_idle()
        && has_had_its_plan;
    if !is_due {
        return None;
    }
    work.containers.begin_start(0);
    Some(Task::StartByOwner)
}

pub fn handle_started_by_owner(
    state: &mut State,
    work: &mut Work,
    pod: &Pod,
    result: Result<(), String>,
    now: Now,
) {
    work.containers.finish_start(0);
    work.files.forget();
    match result {
        Ok(()) => state.edit(pod.uid, Save::Now, |pod| pod.status.containers[0].restarting = false),
        // A workload that cannot start must not hold up its release, so there is only one attempt.
        Err(why) if pod.is_ending() => {
            state.record(pod, EventReason::Failed, why, now);
            state.edit(pod.uid, Save::Now, |pod| pod.status.containers[0].restarting = false);
        }
        Err(why) => {
            let retry_at = now.steady + OWNER_RETRY_DELAY;
            work.containers.set_back_off(0, Some(retry_at));
            state.schedule().set_timer(pod.uid, Timer::Start(0), retry_at);
            let message = format!("{why}; it is tried again in {} s", OWNER_RETRY_DELAY.as_secs());
            state.record(pod, EventReason::Failed, message, now);
        }
    }
}
