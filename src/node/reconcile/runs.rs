//! What follows when a container's process starts or exits. A run lasts from one to the other.

use std::collections::HashSet;
use std::time::Duration;

use super::work::Work;
use crate::model::{
    ContainerState, ContainerStatus, Decrease, EventReason, Exit, ExitReason, Pod, RestartPolicy, Role, Run,
    Uid, approximate_bytes, duration_text,
};
use crate::node::now::Now;
use crate::node::state::{Save, State, Timer};

const FIRST_CRASH_DELAY: Duration = Duration::from_secs(10);
const LONGEST_CRASH_DELAY: Duration = Duration::from_secs(300);
/// A run this long ends a series of crashes.
const STABLE_RUN: jiff::SignedDuration = jiff::SignedDuration::from_mins(10);
/// The message about an OOM kill mentions a memory decrease that is at most this old.
const RECENT_DECREASE: Duration = Duration::from_mins(10);

#[derive(PartialEq, Eq, Hash)]
pub struct RunId<'a> {
    pod: Uid,
    container: &'a str,
    number: u32,
}

impl<'a> RunId<'a> {
    pub fn of(run: &'a Run) -> Self {
        Self { pod: run.pod, container: &run.container, number: run.number }
    }
}

pub fn handle_run(state: &mut State, work: &mut Work, pod: &Pod, run: &Run, now: Now) {
    let Ok(index) = pod.spec.find_container(&run.container) else { return };
    let status = &pod.status.containers[index];
    let is_new = run.number > status.runs;
    if is_new {
        work.containers.finish_start(index);
        begin_run(state, pod, index, run, now);
    }
    if let Some(exit) = &run.exit
        && (is_new || (run.number == status.runs && status.is_running()))
    {
        end_run(state, work, pod.uid, index, exit.clone(), now);
    }
}

/// Handles what a newly connected keeper does not know. `known` has all the runs that it reported.
pub fn handle_new_keeper(state: &mut State, work: &mut Work, pod: &Pod, known: &HashSet<RunId>, now: Now) {
    // A start that the last keeper never answered is asked for again.
    if work.containers.any_starting() && !pod.capabilities().started_by_owner {
        work.containers.abandon_starts();
        state.schedule().enqueue(pod.uid);
    }
    for (index, status) in pod.status.containers.iter().enumerate() {
        let run = RunId { pod: pod.uid, container: &pod.spec.containers[index].name, number: status.runs };
        if let ContainerState::Running { since, process: Some(_), .. } = status.state
            && !known.contains(&run)
        {
            end_run(state, work, pod.uid, index, Exit::unseen(since, now.wall), now);
        }
    }
}

/// What init containers have set up does not outlast a reboot.
pub fn rerun_init_containers_after_reboot(state: &mut State, uid: Uid) {
    let boot_id = state.boot_id().to_owned();
    state.edit(uid, Save::Now, |pod| {
        if pod.status.boot_id == boot_id || pod.is_ending() {
            return;
        }
        pod.status.boot_id = boot_id;
        for index in pod.spec.indices_of(Role::Init) {
            let status = &mut pod.status.containers[index];
            if status.final_exit_code().is_some() {
                let image_id = status.image_id.take();
                *status = ContainerStatus { runs: status.runs, image_id, ..ContainerStatus::default() };
            }
        }
    });
}

fn begin_run(state: &mut State, pod: &Pod, index: usize, run: &Run, now: Now) {
    let name = &run.container;
    let message = match (&run.process, &run.exit) {
        (Some(process), _) => Some(format!("started container {name} as pid {}", process.pid)),
        (None, None) => Some(format!("made an empty cgroup for container {name}")),
        (None, Some(_)) => None,
    };
    if let Some(message) = message {
        state.record(pod, EventReason::Started, message, now);
    }
    state.edit(pod.uid, Save::Later, |pod| {
        let status = &mut pod.status.containers[index];
        status.runs = run.number;
        status.restarting = false;
        status.state = ContainerState::Running {
            since: run.started_at,
            process: run.process.clone(),
            started_with: run.resources,
        };
    });
}

pub fn end_run(state: &mut State, work: &mut Work, uid: Uid, index: usize, mut exit: Exit, now: Now) {
    let Some(pod) = state.pod(uid) else { return };
    let status = &pod.status.containers[index];
    let restarts = !pod.is_ending() && (status.restarting || policy_restarts(&pod, index, &exit));
    let crashes = crashes_after(status, &exit);
    let delay = crash_delay(crashes).filter(|_| restarts);
    work.containers.note_exit(index);
    work.containers.set_back_off(index, delay.map(|delay| now.steady + delay));

    let name = &pod.spec.containers[index].name;
    match exit.reason {
        ExitReason::StartError => {
            // A missing cgroup may be the cause.
            work.files.forget();
            let message = format!("container {name:?}: {}", exit.message);
            if pod.status.started_at.is_none() {
                state.undo_creation(&pod, message.clone(), now);
            }
            state.record(&pod, EventReason::Failed, message, now);
        }
        ExitReason::OOMKilled => {
            let cause = status.last_decrease.and_then(|decrease| describe_if_recent(decrease, &exit));
            exit.message = format!("ran out of memory and was killed{}", cause.unwrap_or_default());
            state.record(&pod, EventReason::OOMKilled, format!("container {name} {}", exit.message), now);
        }
        _ => {
            let message = format!("container {name} exited with code {}", exit.code);
            state.record(&pod, EventReason::Exited, message, now);
        }
    }
    if restarts && !status.restarting && exit.reason == ExitReason::Unknown && is_job(&pod, index) {
        let message =
            format!("container {name} runs again, although it may have succeeded: {}", exit.message);
        state.record(&pod, EventReason::ExitStatusLost, message, now);
    }
    if let Some(delay) = delay {
        state.schedule().set_timer(uid, Timer::Start(index), now.steady + delay);
        let message = format!("container {name} starts again in {} s", delay.as_secs());
        state.record(&pod, EventReason::BackOff, message, now);
    }
    // The keeper remembers only the latest run, so this exit is stored before the next run begins.
    state.edit(uid, Save::Now, |pod| {
        let status = &mut pod.status.containers[index];
        status.crashes = crashes;
        status.unthrottled = false;
        if restarts {
            status.state = ContainerState::Waiting;
            status.last_exit = Some(exit);
        } else {
            status.state = ContainerState::Terminated(exit);
        }
        pod.status.unthrottled &= pod.status.containers.iter().any(ContainerStatus::is_running);
        // A pod may end before the node has seen all its containers start.
        if pod.is_ending() && pod.intent.deletion.is_none() {
            pod.status.started_at.get_or_insert(now.wall);
        }
    });
}

pub fn describe_if_recent(Decrease { at, from, to }: Decrease, exit: &Exit) -> Option<String> {
    // The decrease is dated by its report, which a kill that follows at once can precede by less than a second.
    let age = Duration::from_secs(exit.finished_at.duration_since(at).as_secs().try_into().ok()?);
    let (from, to) = (from.map_or("none".to_owned(), approximate_bytes), approximate_bytes(to));
    (age <= RECENT_DECREASE)
        .then(|| format!(", {} after its memory limit went down from {from} to {to}", duration_text(age)))
}

fn policy_restarts(pod: &Pod, index: usize, exit: &Exit) -> bool {
    match (pod.spec.containers[index].role, pod.spec.restart_policy) {
        (Role::Sidecar, _) | (Role::App, RestartPolicy::Always) => true,
        (_, RestartPolicy::Never) => false,
        _ => exit.code != 0,
    }
}

/// Whether the container is meant to run only until it has succeeded once.
fn is_job(pod: &Pod, index: usize) -> bool {
    match pod.spec.containers[index].role {
        Role::Init => true,
        Role::App => pod.spec.restart_policy != RestartPolicy::Always,
        Role::Sidecar => false,
    }
}

/// Counts the short runs in a row. A restart for a resize is no crash.
fn crashes_after(status: &ContainerStatus, exit: &Exit) -> u32 {
    if status.restarting {
        0
    } else if exit.finished_at.duration_since(exit.started_at) >= STABLE_RUN {
        1
    } else {
        status.crashes.saturating_add(1)
    }
}

/// The first restart is at once. Later ones wait 10 s, then twice as long each time.
fn crash_delay(crashes: u32) -> Option<Duration> {
    let doublings = crashes.checked_sub(2)?;
    Some(FIRST_CRASH_DELAY.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_CRASH_DELAY))
}
