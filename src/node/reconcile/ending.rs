//! What to do next for a pod that is deleted, is evicted or has no container left to run.

use super::job::Job;
use super::own_size;
use super::stop::{report_failed_kill, stop};
use super::task::Task;
use super::work::Work;
use crate::model::{Amounts, FinalUsage, Pod, Role, Uid};
use crate::node::now::Now;
use crate::node::overrides::{debts, loans};
use crate::node::state::{Save, State, Timer};

/// Stops the app containers together, then the sidecars from last to first, and then removes the cgroups.
pub fn reconcile(state: &mut State, work: &mut Work, uid: Uid, now: Now) -> Vec<Task> {
    work.retention.delete_when_due(state, uid, now);
    end_resizes(state, uid, now);
    let mut tasks = Vec::from_iter(work.job.cancel_plan());
    let Some(pod) = state.pod(uid) else { return tasks };
    if pod.status.finished_at.is_none() && !work.job.is_tearing_down() && !pod.is_awaited() {
        tasks.extend(work.brake_checks.lift_all(state, &pod, now));
    }
    if !work.retry.is_due(now) {
        return tasks;
    }
    if is_released_during_restart(&pod) {
        if work.is_idle() {
            work.containers.begin_start(0);
            tasks.push(Task::StartByOwner);
        }
        return tasks;
    }
    let next = next_to_stop(&pod);
    tasks.extend(own_size::restore(state.policy(), work, &pod, next.is_empty()));
    let awaits_own_size = pod.overrides.own_size.is_some() && !work.own_size_has_failed;
    // A start can hang, as in a frozen cgroup. Once the grace period is over, the teardown kills it.
    let grace = pod.grace_left(now.wall);
    if (work.containers.any_starting() || awaits_own_size) && !grace.is_zero() {
        state.schedule().set_timer(uid, Timer::Grace, now.steady + grace);
        return tasks;
    }
    work.containers.abandon_starts();

    let discard = pod.intent.deletion.is_some();
    if next.is_empty()
        && work.is_idle()
        && work.pulls.is_idle()
        && !work.brake_checks.is_running()
        && (discard || pod.status.finished_at.is_none())
    {
        work.job.begin(Job::TearingDown { discard });
        tasks.push(Task::TearDown { discard });
    }
    let why = match pod.admission.eviction {
        Some(_) => "because the pod is preempted",
        None if discard => "because the pod is deleted",
        None if pod.status.deadline_exceeded_at.is_some() => "because the pod is past its deadline",
        None => "because the pod has ended",
    };
    for index in next {
        tasks.extend(stop(state, work, &pod, index, grace, why, now));
    }
    tasks
}

/// Drops the pod's unfinished resize and its overrides, and repays what it has borrowed.
fn end_resizes(state: &mut State, uid: Uid, now: Now) {
    let Some(pod) = state.pod(uid) else { return };
    let debts = debts::take(state, &pod);
    loans::repay(state, uid, debts, now);
    state.edit_without_reconciling(uid, Save::Later, |pod| {
        if let Some(own) = own_size::due_to(pod).filter(|_| !pod.is_awaited()) {
            pod.overrides.own_size = Some(Box::new(own));
            pod.overrides.lent.clear();
        }
        pod.admission.stop_waiting();
        pod.status.in_progress = None;
        pod.overrides.timed = None;
        pod.overrides.boost = None;
        pod.overrides.parking = None;
        pod.status.brakes.waits.clear();
    });
}

fn keeps_running(pod: &Pod) -> bool {
    pod.capabilities().outlives_pod && pod.intent.deletion.is_some()
}

/// An owner does not start a workload that resizelet has stopped for a resize, so resizelet must.
fn is_released_during_restart(pod: &Pod) -> bool {
    keeps_running(pod) && pod.admission.eviction.is_none() && pod.status.containers[0].restarting
}

fn next_to_stop(pod: &Pod) -> Vec<usize> {
    if keeps_running(pod) {
        return Vec::new();
    }
    let running = |role| pod.spec.indices_of(role).filter(|&index| pod.status.containers[index].is_running());
    let mut next: Vec<usize> = running(Role::Init).chain(running(Role::App)).collect();
    if next.is_empty() {
        next.extend(running(Role::Sidecar).next_back());
    }
    next
}

pub fn handle_torn_down(
    state: &mut State,
    work: &mut Work,
    pod: &Pod,
    result: Result<Vec<Option<FinalUsage>>, String>,
    now: Now,
) {
    let Some(Job::TearingDown { discard }) = work.job.finish() else { return };
    match result {
        Err(why) => report_failed_kill(state, work, pod, why, now),
        Ok(_) if discard => state.remove(pod.uid),
        Ok(usages) => state.edit(pod.uid, Save::Now, |pod| {
            for (container, usage) in pod.status.containers.iter_mut().zip(usages) {
                container.final_usage = usage;
            }
            pod.status.finished_at = Some(now.wall);
            pod.admission.charged = Amounts::default();
        }),
    }
}
