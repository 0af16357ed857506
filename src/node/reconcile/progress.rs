//! What follows when the files have been read or a plan reports: values come into force, room is
//! freed, and in the end the resize is complete.

use super::converge::has_stopped_during_decrease;
use super::fact::{PlanEnd, PlanProgress, PlanReport, Rereads};
use super::growth::EarlyGrowth;
use super::job::{Goal, Job, RunningTrial};
use super::obstacle;
use super::work::Work;
use crate::model::{
    Decrease, EventReason, File, Level, NodePolicy, Obstacle, Pod, PodValues, Resource, Sizing,
    TrialUnderWay, Uid, approximate_bytes,
};
use crate::node::allocate::{adoption, resize_events};
use crate::node::now::Now;
use crate::node::state::{Save, State};
use crate::node::values::pod_values;
use crate::sizing::Cooldown;

pub fn handle_prepared(
    state: &mut State,
    work: &mut Work,
    pod: &Pod,
    values: Result<PodValues, String>,
    now: Now,
) {
    work.job.finish();
    match values {
        Ok(values) => work.files.handle_read(state, pod, values, now),
        Err(why) => {
            work.files.forget();
            obstacle::report(state, work, pod.uid, Obstacle::Failed(why), now);
        }
    }
}

pub fn handle_progressed(state: &mut State, work: &mut Work, pod: &Pod, progress: PlanProgress, now: Now) {
    let Some(plan) = work.job.plan_mut() else { return };
    plan.is_lowering = progress.is_lowering;
    if let Some(goal) = plan.amendment.take_if(|_| progress.was_amended) {
        plan.goal = goal;
    }
    plan.trial = progress.trial.map(|(level, limit)| {
        let earlier = plan.trial.filter(|earlier| (earlier.level, earlier.limit) == (level, limit));
        earlier.unwrap_or(RunningTrial { level, limit, since: now.wall })
    });
    let trial = plan.trial.filter(|_| !plan.cancelled).map(|trial| TrialUnderWay {
        container: pod.spec.container_name(trial.level).map(str::to_owned),
        limit: limit_on_trial(pod, &plan.goal, trial),
        window: plan.trial_window,
        since: trial.since,
    });
    // A plan that still runs may have gone on to an earlier allocation's values by now.
    let mut possible = vec![&progress.actual, &plan.goal.target];
    possible.extend(plan.amendment.as_ref().map(|goal| &goal.target));
    let policy = *state.policy();
    state.edit(pod.uid, how_to_save(pod), |pod| {
        update_actuated(pod, &plan.goal, &progress.actual, now);
        lower_charge(&policy, pod, &possible);
        pod.status.set_trial(trial);
    });
    work.files.set(progress.actual);
}

/// After a power cut, nothing but the store can show that a lower memory limit has passed its trial.
fn how_to_save(pod: &Pod) -> Save {
    if pod.admission.allocated.levels().any(|level| pod.is_lowering(level)) {
        Save::Later
    } else {
        Save::Unsynced
    }
}

/// Under a ceiling a limit is tried out at its brake, and the limit is what was asked for.
fn limit_on_trial(pod: &Pod, goal: &Goal, trial: RunningTrial) -> u64 {
    goal.target[trial.level][File::MemoryMax]
        .number()
        .filter(|_| pod.ceiling().is_some())
        .unwrap_or(trial.limit)
}

pub fn handle_applied(state: &mut State, work: &mut Work, uid: Uid, report: PlanReport, now: Now) {
    let Some(Job::Applying(plan)) = work.job.finish() else { return };
    let PlanReport { actual, end, rereads } = report;
    for rereads in &rereads {
        record_rereads(state, uid, rereads, now);
    }
    let policy = *state.policy();
    let save = state.pod(uid).map_or(Save::Later, |pod| how_to_save(&pod));
    state.edit(uid, save, |pod| {
        update_actuated(pod, &plan.goal, &actual, now);
        lower_charge(&policy, pod, &[&actual]);
        pod.status.set_trial(None);
        if end == PlanEnd::Done {
            pod.status.clear_obstacle();
        }
    });
    if matches!(end, PlanEnd::Blocked(Obstacle::Failed(_)) | PlanEnd::Outdated(_)) {
        // After a failure the files may hold anything, or the cgroups may be gone.
        work.files.forget();
    } else {
        work.files.set(actual);
    }
    let Some(pod) = state.pod(uid) else { return };
    let is_adopted = pod.status.adoption.is_some();
    let awaits_next_run = has_stopped_during_decrease(&pod) && pod.holds().is_empty();
    let is_current = !plan.cancelled && plan.amendment.is_none();
    match end {
        PlanEnd::Done => {
            work.retry.reset();
            work.growth = EarlyGrowth::default();
        }
        PlanEnd::CoolingDown if is_current && awaits_next_run => {
            let why = "it has stopped, and its lower memory limit is tried out once it runs again".to_owned();
            obstacle::report(state, work, uid, Obstacle::Failed(why), now);
        }
        PlanEnd::Outdated(_) if is_adopted && work.retry.take_free_attempt() => {}
        PlanEnd::Outdated(why) if is_current => {
            obstacle::report(state, work, uid, Obstacle::Failed(why), now)
        }
        PlanEnd::CoolingDown if is_current => {
            work.cooldown.record_fit(now.steady);
            work.retry.wait(state, uid, Cooldown::SAMPLE_INTERVAL, now);
        }
        PlanEnd::Blocked(obstacle) if is_current => obstacle::report(state, work, uid, obstacle, now),
        _ => {}
    }
}

fn record_rereads(state: &mut State, uid: Uid, rereads: &Rereads, now: Now) {
    let Some(pod) = state.pod(uid) else { return };
    let message = format!(
        "the files that {} reads no longer fit its cache: under {}, it read {} a second from disk again. \
         If that makes it too slow, raise the limit",
        pod.spec.describe(rereads.level),
        approximate_bytes(rereads.limit),
        approximate_bytes(rereads.bytes_per_second),
    );
    state.record(&pod, EventReason::CacheTooSmall, message, now);
}

/// Each cgroup and resource counts by itself: while the pod's own limit is held, its containers'
/// limits may all be in force.
fn update_actuated(pod: &mut Pod, goal: &Goal, actual: &PodValues, now: Now) {
    let before = pod.status.actuated.clone();
    for level in goal.sizing.levels() {
        for resource in Resource::ALL {
            if actual[level].agrees_on(&goal.target[level], resource) {
                pod.status.actuated[level].copy_from(&goal.sizing[level], resource);
            }
        }
    }
    remember_decreases(pod, &before, now);
}

/// Remembers each container's latest memory decrease, to explain an OOM kill that follows it.
fn remember_decreases(pod: &mut Pod, before: &Sizing, now: Now) {
    for (index, status) in pod.status.containers.iter_mut().enumerate() {
        for level in [Level::Container(index), Level::Pod] {
            let from = before[level].limit(Resource::Memory);
            let to = pod.status.actuated[level].limit(Resource::Memory);
            if from != to {
                let lower = to.filter(|&to| from.is_none_or(|from| to < from));
                status.last_decrease = lower.map(|to| Decrease { at: now.wall, from, to });
                break;
            }
        }
    }
}

/// Frees the room of each resource whose files hold the allocation in all of `possible`.
fn lower_charge(policy: &NodePolicy, pod: &mut Pod, possible: &[&PodValues]) {
    let allocated = pod_values(policy, pod, &pod.admission.allocated);
    for resource in Resource::ALL {
        let is_in_force = possible
            .iter()
            .all(|values| values.levels().all(|level| values[level].agrees_on(&allocated[level], resource)));
        if is_in_force {
            pod.admission.charged[resource] = pod.charge_when_actuated()[resource];
        }
    }
}

/// Ends the pod's `in_progress` condition once no write, restart or hook is left.
pub fn complete_resize(state: &mut State, work: &Work, uid: Uid, now: Now) {
    let Some(pod) = state.pod(uid) else { return };
    let Some(in_progress) = &pod.status.in_progress else { return };
    // With no job under way and nothing that puts one off, the files are right.
    let files_are_right = work.is_idle() && work.files.values().is_some() && work.retry.is_due(now);
    let restart_is_left = pod.container_indices().any(|index| {
        let status = &pod.status.containers[index];
        if pod.is_restoring() {
            // A restore stops nothing, so it waits only for a workload that is stopped already.
            status.restarting && !status.is_running()
        } else {
            status.restarting || pod.needs_restart(index)
        }
    });
    if !files_are_right || restart_is_left || !work.hooks.are_done(&pod) || in_progress.obstacle.is_some() {
        return;
    }
    resize_events::record_completed(state, &pod, in_progress.generation, now);
    state.edit(uid, Save::Unsynced, |pod| {
        pod.status.in_progress = None;
        if pod.admission.pending.is_none() {
            pod.intent.trial_window = None;
        }
    });
    if pod.is_restoring() {
        adoption::release(state, &pod, now);
    }
}
