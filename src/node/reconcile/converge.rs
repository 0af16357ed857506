//! When a pod's files are read or get a plan, and what that plan must know to lower memory safely.

use std::time::Duration;

use super::growth::EarlyGrowth;
use super::hooks::is_before_hook_due;
use super::job::{Goal, Job, RunningPlan};
use super::plan::{
    Plan, PlannedBrake, TrialOptions, Write, order_around_pod_brake, ordered_writes, writes_while_held,
};
use super::task::Task;
use super::work::Work;
use crate::model::{
    ContainerState, ContainerStatus, File, FileValues, Level, NodePolicy, Pod, PodValues, Resource, Uid,
    Value, brake_under,
};
use crate::node::now::Now;
use crate::node::state::State;
use crate::node::values::{oom_score_adj, pod_brakes, pod_values};

/// What would be done next for a pod.
#[derive(Debug)]
pub struct Preview {
    /// The containers that would be stopped before the plan, and started after it.
    pub restarts: Vec<usize>,
    pub plan: Plan,
}

/// Returns the next task that brings the pod's files to its allocated size, if one is due.
pub fn converge_files(state: &State, work: &mut Work, uid: Uid, now: Now) -> Option<Task> {
    let (policy, pod) = (state.policy(), state.ledger().get(uid)?);
    if !work.job.is_idle() {
        return update_running_plan(policy, work, pod, now);
    }
    // A reading of a cgroup that is about to be removed would be out of date when it arrives.
    if work.containers.any_stopping() && pod.capabilities().stop_removes_cgroup {
        return None;
    }
    if work.files.take_due_check(now) {
        work.job.begin(Job::Preparing);
        return Some(Task::Prepare);
    }
    if work.containers.any_stopping() || !work.retry.is_due(now) {
        return None;
    }
    let Some(actual) = work.files.values() else {
        work.job.begin(Job::Preparing);
        return Some(Task::Prepare);
    };
    let drift_is_left_alone = pod.has_drifted() && pod.status.in_progress.is_none();
    if (drift_is_left_alone && pod.ceiling().is_none()) || is_before_hook_due(pod) {
        return None;
    }
    let mut target = pod_values(policy, pod, &pod.admission.allocated);
    if drift_is_left_alone {
        // Of all its files, only the brake is still kept right.
        let high = target.containers[0][File::MemoryHigh];
        target = actual.clone();
        target.containers[0][File::MemoryHigh] = high;
        if target == *actual {
            return None;
        }
    }
    let is_settled = *actual == target
        && pod.status.actuated == pod.admission.allocated
        && pod.admission.charged == pod.charge_when_actuated()
        && pod.obstacle().is_none()
        && pod.ceiling().is_none_or(|ceiling| work.planned_ceiling == Some(ceiling));
    if is_settled {
        return None;
    }

    let trial_window = policy.trial_window(pod);
    let is_cooling_down = !trial_window.is_zero()
        && !pod.status.containers.iter().any(ContainerStatus::is_recreating)
        && work.cooldown.blocks_trial(pod.holds(), now.steady);
    let trial_blocked = is_cooling_down || held_container_is_between_runs(pod, trial_window);
    let trial = trial_options(pod, trial_window, trial_blocked, now);
    let plan = Plan { trial, ..plan(policy, pod, &work.growth, actual.clone(), &target) };
    work.planned_ceiling = pod.ceiling();
    work.job.begin(Job::Applying(Box::new(RunningPlan {
        goal: Goal { sizing: pod.admission.allocated.clone(), target },
        amendment: None,
        trial: None,
        trial_window,
        trial_blocked,
        is_lowering: false,
        cancelled: false,
    })));
    Some(Task::Apply(Box::new(plan)))
}

/// `known` is what the pod's files hold, if they have been read.
pub fn preview(policy: &NodePolicy, pod: &Pod, known: Option<&PodValues>) -> Preview {
    let from = known.cloned().unwrap_or_else(|| {
        let container = pod.status.adoption.as_ref().map(|adoption| adoption.first).unwrap_or_default();
        PodValues { pod: FileValues::default(), containers: vec![container; pod.spec.containers.len()] }
    });
    Preview {
        restarts: pod.container_indices().filter(|&index| pod.needs_restart(index)).collect(),
        plan: plan(
            policy,
            pod,
            &EarlyGrowth::default(),
            from,
            &pod_values(policy, pod, &pod.admission.allocated),
        ),
    }
}

/// Brings a plan that is out of date to an end, or amends it if it has a trial that is still wanted.
fn update_running_plan(policy: &NodePolicy, work: &mut Work, pod: &Pod, now: Now) -> Option<Task> {
    let running = work.job.plan().filter(|running| !running.cancelled)?;
    let window = running.trial_window;
    let trial_shows_nothing =
        running.is_lowering && !running.trial_blocked && held_container_is_between_runs(pod, window);
    if window != policy.trial_window(pod) || trial_shows_nothing {
        return work.job.cancel_plan();
    }
    let sizing = pod.admission.allocated.clone();
    let goal = Goal { target: pod_values(policy, pod, &sizing), sizing };
    // A plan that has come to a decrease has made and reported all the growth that it knew of.
    let has_new_growth = running.is_lowering
        && running.amendment.is_none()
        && work
            .files
            .values()
            .is_some_and(|files| !work.growth.writes(policy, pod, files, &goal.target).is_empty());
    if goal == *running.amendment.as_ref().unwrap_or(&running.goal) && !has_new_growth {
        return None;
    }

    let (Some(on_trial), Some(files)) = (running.trial, work.files.values()) else {
        return work.job.cancel_plan();
    };
    let trial = trial_options(pod, window, false, now);
    let amended = Plan { trial, ..plan(policy, pod, &work.growth, files.clone(), &goal.target) };
    let trial_is_wanted = amended.writes.iter().any(|write| {
        write.lowers_memory_cap()
            && write.level == on_trial.level
            && write.to.number() == Some(on_trial.limit)
    });
    // A restart or a hook must come before the new writes, and only a new plan waits for them. A new brake needs
    // the file that the trial is using.
    let needs_new_plan = is_before_hook_due(pod)
        || pod.status.containers.iter().any(|status| status.restarting)
        || amended.brakes.iter().any(|brake| brake.missing.is_some());
    if !trial_is_wanted || needs_new_plan {
        return work.job.cancel_plan();
    }
    let running = work.job.plan_mut().filter(|running| running.amendment.is_none())?;
    running.amendment = Some(goal);
    Some(Task::AmendPlan(Box::new(amended)))
}

fn plan(policy: &NodePolicy, pod: &Pod, growth: &EarlyGrowth, from: PodValues, target: &PodValues) -> Plan {
    let mut oom_scores = Vec::new();
    let mut stopped = Vec::new();
    for index in pod.container_indices() {
        let score = oom_score_adj(policy, pod, &pod.admission.allocated, index);
        if score != oom_score_adj(policy, pod, &pod.status.actuated, index) {
            oom_scores.push((index, score));
        }
        if pod.status.containers[index].state == ContainerState::Waiting && pod.status.started_at.is_some() {
            stopped.push(Level::Container(index));
        }
    }
    let brakes = planned_brakes(policy, pod, &from, target);
    let mut grown = from.clone();
    for brake in &brakes {
        if let Some(missing) = brake.missing {
            grown[brake.level][File::MemoryHigh] = Value::Number(missing);
        }
    }
    let growth = growth.writes(policy, pod, &grown, target);
    for write in &growth {
        grown[write.level][write.file] = write.to;
    }
    let mut writes = ordered_writes(&grown, target, &stopped);
    if brakes.iter().any(|brake| brake.level == Level::Pod) {
        order_around_pod_brake(&mut writes);
    }
    let while_held = if writes.iter().any(Write::lowers_memory_cap) {
        writes_while_held(&grown, target, &pod_values(policy, pod, &pod.status.actuated), &stopped)
    } else {
        Vec::new()
    };
    Plan { brakes, growth, writes, while_held, from, oom_scores, trial: TrialOptions::default() }
}

/// The brake of a lower limit is tried out like that limit. Meanwhile, the limit in force has its own.
fn planned_brakes(policy: &NodePolicy, pod: &Pod, from: &PodValues, target: &PodValues) -> Vec<PlannedBrake> {
    let mut planned = Vec::new();
    for brake in
        pod_brakes(policy, pod, &pod.admission.allocated).into_iter().filter(|brake| !brake.is_lifted)
    {
        let level = brake.level;
        let due = if target[level][File::MemoryMax] < from[level][File::MemoryMax] {
            let in_force = pod_brakes(policy, pod, &pod.status.actuated);
            // After a crash or an edit, the file may hold more than is known to be in force.
            let of_file = from[level][File::MemoryMax].number().map_or(0, brake_under);
            let own = in_force.into_iter().find(|own| own.level == level && !own.is_lifted);
            own.map(|own| own.at.max(brake.at).max(of_file))
        } else {
            Some(brake.at)
        };
        let missing = due.filter(|&due| from[level][File::MemoryHigh] > Value::Number(due));
        planned.push(PlannedBrake { level, lifted: brake.lifted, missing });
    }
    planned
}

fn trial_options(pod: &Pod, window: Duration, blocked: bool, now: Now) -> TrialOptions {
    let mut options = TrialOptions { window, blocked, ..TrialOptions::default() };
    for (index, status) in pod.status.containers.iter().enumerate() {
        let is_older_than_window = match status.state {
            ContainerState::Running { since, .. } => since <= now.wall && now.since(since) >= window,
            ContainerState::Terminated(_) => true,
            ContainerState::Waiting => false,
        };
        if is_older_than_window {
            options.older_than_window.push(Level::Container(index));
        }
        if status.process().is_some() {
            options.running.push(Level::Container(index));
        }
        if status.final_exit_code().is_some() {
            options.ended.push(index);
        }
    }
    if options.older_than_window.len() == pod.status.containers.len() {
        options.older_than_window.push(Level::Pod);
    }
    if !options.running.is_empty() {
        options.running.push(Level::Pod);
    }
    options
}

/// Any limit fits the empty cgroup of a container between two runs, and the next run would need as
/// much as the last. So a trial shows nothing then, unless the restart is meant to lower its memory.
fn held_container_is_between_runs(pod: &Pod, trial_window: Duration) -> bool {
    let is_held =
        |name: &str| pod.holds().iter().any(|hold| hold.container.as_deref().is_none_or(|held| held == name));
    !trial_window.is_zero()
        && pod.spec.containers.iter().zip(&pod.status.containers).any(|(container, status)| {
            status.state == ContainerState::Waiting
                && status.runs > 0
                && !container.restarts_on(Resource::Memory)
                && !status.is_recreating()
                && (is_held(&container.name) || has_stopped_during_decrease(pod))
        })
}

/// Whether an owner has stopped its workload before a decrease that is still wanted had passed its trial.
pub fn has_stopped_during_decrease(pod: &Pod) -> bool {
    let unchecked = pod.status.containers[0].unchecked_limit;
    unchecked.is_some()
        && unchecked == pod.admission.allocated.containers[0].limit(Resource::Memory)
        && !pod.is_restoring()
}
