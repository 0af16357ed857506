//! Follows a workload that its owner starts, stops and may give other limits. Each cgroup that the
//! owner makes for it is called an incarnation.

use std::path::PathBuf;
use std::time::Duration;

use super::drift::{differences, files_that_can_drift};
use super::fact::Observation;
use super::work::Work;
use super::{adopted_runs, obstacle};
use crate::model::{
    ContainerState, EventReason, File, Level, Obstacle, Owner, Pod, PodValues, Resource, RunEnd, Uid, Value,
    brake_under,
};
use crate::node::allocate::admission::begin_actuation;
use crate::node::allocate::adoption::{check_no_overlap, release};
use crate::node::now::Now;
use crate::node::owner_settings::{claim_files, manages};
use crate::node::state::{Save, State};
use crate::node::values::{is_value_of_brake, pod_values, stated_values};

/// Owners send no notifications, so the workload is polled.
const POLL_WHILE_RUNNING: Duration = Duration::from_secs(2);
const POLL_WHILE_STOPPED: Duration = Duration::from_secs(1);

/// What the workload's files hold now, beside what was known of them.
struct Reading<'a> {
    known: Option<&'a PodValues>,
    found: &'a PodValues,
    is_new_incarnation: bool,
}

pub fn handle_observed(state: &mut State, work: &mut Work, pod: &Pod, observation: Observation, now: Now) {
    let Observation { cgroup, mut values, runs } = observation;
    work.job.finish();
    let Some(adoption) = pod.status.adoption.as_ref().filter(|_| !pod.is_ending()) else { return };
    let poll_interval = if cgroup.is_some() { POLL_WHILE_RUNNING } else { POLL_WHILE_STOPPED };
    work.files.check_after(state, pod.uid, poll_interval, now);

    let is_new_incarnation =
        adoption.incarnation.as_ref() != cgroup.as_ref().map(|(_, incarnation)| incarnation);
    if is_new_incarnation {
        match cgroup {
            None => note_stop(state, pod, &adoption.owner, runs.end, now),
            Some((path, incarnation)) => match check_no_overlap(state, adoption, &path, pod.uid) {
                Ok(()) => {
                    adopted_runs::note_end(state, pod, &adoption.owner, runs.end, now);
                    note_start(state, pod, &adoption.owner, path, incarnation, now);
                }
                Err(why) => values = Err(why.0),
            },
        }
    }
    if let Some(processes) = runs.killed_processes.filter(|_| values.is_ok()) {
        adopted_runs::note_killed_processes(state, pod.uid, processes, now);
    }

    // The watch of a cgroup that has been replaced reports nothing.
    if is_new_incarnation || values.is_err() {
        work.brake_checks.request_check();
    }

    let known = work.files.forget();
    match values {
        Ok(Some(found)) => {
            let reading = Reading { known: known.as_ref(), found: &found, is_new_incarnation };
            remember_owners_values(state, work, pod.uid, &reading);
            check_managed_values(state, pod.uid, &reading, now);
            work.files.set(found);
        }
        Ok(None) if adoption.restoring => release(state, pod, now),
        Ok(None) if pod.status.in_progress.is_none() => work.retry.wait(state, pod.uid, poll_interval, now),
        Ok(None) => {
            let why = format!("{} does not exist now, and gets its limits when it is back", adoption.owner);
            obstacle::report(state, work, pod.uid, Obstacle::Failed(why), now);
        }
        Err(why) => obstacle::report(state, work, pod.uid, Obstacle::Failed(why), now),
    }
}

fn note_stop(state: &mut State, pod: &Pod, owner: &Owner, end: RunEnd, now: Now) {
    if !adopted_runs::note_end(state, pod, owner, end, now) {
        state.record(pod, EventReason::Exited, format!("{owner} has stopped, and keeps its room"), now);
    }
    state.edit(pod.uid, Save::Now, |pod| {
        let is_unchecked = pod.is_lowering(Level::Container(0)) && pod.status.containers[0].is_running();
        let limit = pod.admission.allocated.containers[0].limit(Resource::Memory);
        pod.status.containers[0].unchecked_limit = limit.filter(|_| is_unchecked);
        pod.status.containers[0].state = ContainerState::Waiting;
        if let Some(adoption) = &mut pod.status.adoption {
            adoption.incarnation = None;
        }
    });
}

fn note_start(state: &mut State, pod: &Pod, owner: &Owner, path: PathBuf, incarnation: String, now: Now) {
    state.record(pod, EventReason::Started, format!("{owner} has started"), now);
    state.edit(pod.uid, Save::Now, |pod| {
        let started_with = pod.status.actuated.containers[0];
        let status = &mut pod.status.containers[0];
        status.state = ContainerState::Running { since: now.wall, process: None, started_with };
        status.runs += 1;
        status.restarting = false;
        status.unthrottled = false;
        status.unchecked_limit = None;
        if let Some(adoption) = &mut pod.status.adoption {
            adoption.path = path;
            adoption.incarnation = Some(incarnation);
        }
    });
}

/// Keeps `left_alone` up to date for the files that resizelet does not manage. During a resize, a file that
/// resizelet has set before may still hold that value, so then only an edit counts.
fn remember_owners_values(state: &mut State, work: &Work, uid: Uid, reading: &Reading) {
    let (found, policy) = (reading.found.containers[0], *state.policy());
    state.edit(uid, Save::Later, |pod| {
        claim_files(pod);
        let [target, earlier] = [&pod.admission.allocated, &pod.status.actuated]
            .map(|sizing| pod_values(&policy, pod, sizing).containers[0]);
        let may_be_brake = |sizing| is_value_of_brake(&policy, pod, sizing, found[File::MemoryHigh]);
        let is_being_written = pod.status.in_progress.is_some() && pod.holds().is_empty();
        let has_value_of_brake =
            [&pod.admission.allocated, &pod.status.actuated].into_iter().any(may_be_brake)
                || found[File::MemoryMax]
                    .number()
                    .map(brake_under)
                    .is_some_and(|at| found[File::MemoryHigh] == Value::Number(at));
        // A ceiling that has just been removed may still have its brake.
        let is_brake = match pod.ceiling() {
            Some(_) => has_value_of_brake || is_being_written,
            None => {
                (has_value_of_brake || work.ceiling.may_have_brakes()) && pod.status.in_progress.is_some()
            }
        };
        for file in File::ALL {
            let is_edited = reading.known.is_some_and(|known| known.containers[0][file] != found[file]);
            let is_new = if reading.is_new_incarnation { found[file] != earlier[file] } else { is_edited };
            let is_owners = !manages(pod, &pod.admission.allocated, file)
                && found[file] != target[file]
                && !(file == File::MemoryHigh && is_brake)
                && (is_new || pod.status.in_progress.is_none());
            if let Some(adoption) = &mut pod.status.adoption
                && (is_owners || adoption.is_untouched(file))
            {
                adoption.left_alone[file] = found[file];
            }
        }
    });
}

/// A new incarnation gets its allocation again. An edit to a running one is only reported, because
/// its owner may know better.
fn check_managed_values(state: &mut State, uid: Uid, reading: &Reading, now: Now) {
    let Some(pod) = state.pod(uid).filter(|pod| pod.status.in_progress.is_none()) else { return };
    let (found, target) = (reading.found, pod_values(state.policy(), &pod, &pod.admission.allocated));
    let differing = |target: &PodValues| -> Vec<File> {
        files_that_can_drift(&pod)
            .into_iter()
            .filter(|&file| found.containers[0][file] != target.containers[0][file])
            .collect()
    };
    let to_write = differing(&target);
    // A file that is not managed differs only if it has yet to follow a limit.
    let is_edited = to_write.iter().any(|&file| manages(&pod, &pod.admission.allocated, file));
    if !to_write.is_empty() && (reading.is_new_incarnation || !is_edited) {
        return begin_actuation(state, &pod, now);
    }
    let target = stated_values(state.policy(), &pod, &pod.admission.allocated);
    let wrong = differing(&target);
    if wrong.is_empty() {
        return set_drifted(state, uid, false);
    }
    let is_reported = pod.has_drifted()
        && reading.known.is_none_or(|known| differences(&pod, known, found, &wrong).is_empty());
    if !is_reported {
        set_drifted(state, uid, true);
        let edits = differences(&pod, &target, found, &wrong).join(", ");
        let until = if is_edited { "its next resize or restart" } else { "a resize names them" };
        let message = format!("someone else has changed its limits, which stay so until {until}: {edits}");
        state.record(&pod, EventReason::CgroupDrift, message, now);
    }
}

fn set_drifted(state: &mut State, uid: Uid, drifted: bool) {
    state.edit(uid, Save::Later, |pod| {
        if let Some(adoption) = &mut pod.status.adoption {
            adoption.drifted = drifted;
        }
    });
}
