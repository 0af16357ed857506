//! What the kernel and the keeper report back.

use std::collections::HashSet;
use std::time::Duration;

use super::ledger::Save;
use super::values::pod_values;
use super::work::{Job, Step};
use super::{Node, Now};
use crate::model::{
    Amounts, ContainerState, ContainerStatus, Deletion, EventReason, Exit, ExitReason, InProgress,
    MemoryUsage, Obstacle, PerLevel, Pod, PodValues, Resource, RestartPolicy, Role, Run, Uid,
};

const FIRST_CRASH_DELAY: Duration = Duration::from_secs(10);
const LONGEST_CRASH_DELAY: Duration = Duration::from_secs(300);
/// A run this long ends a series of crashes.
const STABLE_RUN: jiff::SignedDuration = jiff::SignedDuration::from_mins(10);

/// Errors are text here: the node only shows them and tries again.
#[derive(Debug)]
pub enum Fact {
    Prepared(Uid, Result<PodValues, String>),
    Applied(Uid, PlanReport),
    /// `None` if the usage could not be read.
    Probed(Uid, Option<PerLevel<MemoryUsage>>),
    /// A run has begun or ended. Hearing of it twice is harmless.
    Run(Box<Run>),
    /// Every container's latest run, on each new connection to the keeper.
    AllRuns(Vec<Run>),
    Stopped(Uid, usize, Result<(), String>),
    TornDown(Uid, Result<(), String>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct PlanReport {
    /// The plan's `from`, with every value that was read since.
    pub actual: PodValues,
    pub end: PlanEnd,
}

#[derive(Debug, PartialEq, Eq)]
pub enum PlanEnd {
    Done,
    Cancelled,
    Blocked(Obstacle),
}

impl Node {
    pub fn handle(&mut self, fact: Fact, now: Now) {
        match fact {
            Fact::Prepared(uid, values) => self.handle_prepared(uid, values, now),
            Fact::Applied(uid, report) => self.handle_applied(uid, report, now),
            Fact::Probed(uid, usage) => self.handle_probed(uid, usage, now),
            Fact::Run(run) => self.handle_run(&run, now),
            Fact::AllRuns(runs) => self.handle_all_runs(&runs, now),
            Fact::Stopped(uid, container, result) => self.handle_stopped(uid, container, result, now),
            Fact::TornDown(uid, result) => self.handle_torn_down(uid, result, now),
        }
    }

    fn finish_job(&mut self, uid: Uid) -> Option<Job> {
        self.attention.insert(uid);
        self.work.get_mut(&uid)?.job.take()
    }

    fn back_off(&mut self, uid: Uid, now: Now) {
        if let Some(work) = self.work.get_mut(&uid) {
            self.timers.insert((work.back_off(now.steady), uid));
        }
    }

    fn handle_prepared(&mut self, uid: Uid, values: Result<PodValues, String>, now: Now) {
        self.finish_job(uid);
        match (self.pod_and_work(uid), values) {
            (Some((_, work)), Ok(values)) => work.actual = Some(values),
            (_, Err(why)) => self.report_obstacle(uid, Obstacle::Failed(why), now),
            (None, Ok(_)) => {}
        }
    }

    fn handle_applied(&mut self, uid: Uid, report: PlanReport, now: Now) {
        let Some(Job::Applying { sizing, target, cancelled }) = self.finish_job(uid) else { return };
        let PlanReport { actual, end } = report;
        let policy = self.policy;
        self.edit(uid, Save::Later, |pod| {
            for level in sizing.levels() {
                for resource in Resource::ALL {
                    // While the pod's own limit is held, its containers' may all be in force.
                    if actual[level].agrees_on(&target[level], resource) {
                        pod.actuated[level].copy_from(&sizing[level], resource);
                    }
                }
            }
            let allocated = pod_values(&policy, pod, &pod.allocated);
            for resource in Resource::ALL {
                if actual.levels().all(|level| actual[level].agrees_on(&allocated[level], resource)) {
                    pod.charged[resource] = pod.allocated.requests(&pod.spec)[resource];
                }
            }
            if let (PlanEnd::Done, Some(in_progress)) = (&end, &mut pod.in_progress) {
                in_progress.obstacle = None;
            }
        });
        let Some(work) = self.work.get_mut(&uid) else { return };
        // After a failure the files may hold anything, or the cgroups may be gone.
        work.actual = (!matches!(end, PlanEnd::Blocked(Obstacle::Failed(_)))).then_some(actual);
        match end {
            PlanEnd::Done => work.reset_retries(),
            PlanEnd::Blocked(obstacle) if !cancelled => self.report_obstacle(uid, obstacle, now),
            _ => {}
        }
    }

    fn report_obstacle(&mut self, uid: Uid, obstacle: Obstacle, now: Now) {
        let Some(pod) = self.pod(uid).filter(|pod| !pod.is_ending()).cloned() else { return };
        if pod.started_at.is_none() {
            return self.abandon(&pod, obstacle.to_string(), now);
        }
        self.back_off(uid, now);
        if !pod.obstacle().is_some_and(|earlier| earlier.is_like(&obstacle)) {
            let generation =
                pod.in_progress.as_ref().map_or(pod.generation, |in_progress| in_progress.generation);
            self.record_resize(&pod, EventReason::ResizeError, generation, Some(obstacle.to_string()), now);
        }
        self.edit(uid, Save::Later, |pod| {
            let fresh = InProgress { obstacle: None, generation: pod.generation, since: now.wall };
            pod.in_progress.get_or_insert(fresh).obstacle = Some(obstacle);
        });
    }

    /// Takes away a new pod that could not be started, so that its creation changes nothing.
    fn abandon(&mut self, pod: &Pod, why: String, now: Now) {
        let grace_seconds = pod.spec.termination_grace_seconds;
        self.mark_deleted(pod.uid, Deletion { at: now.wall, grace_seconds, failed_start: Some(why) });
    }

    pub(super) fn handle_run(&mut self, run: &Run, now: Now) {
        let Some((pod, work)) = self.pod_and_work(run.pod) else { return };
        let Ok(index) = pod.spec.find_container(&run.container) else { return };
        if run.number > pod.containers[index].runs {
            if work.containers[index].step == Step::Starting {
                work.containers[index].step = Step::Idle;
            }
            self.begin_run(&pod, index, run, now);
        }
        let is_current =
            |pod: &Pod| pod.containers[index].runs == run.number && pod.containers[index].is_running();
        if let Some(exit) = run.exit.clone().filter(|_| self.pod(run.pod).is_some_and(|pod| is_current(pod)))
        {
            self.end_run(run.pod, index, exit, now);
        }
    }

    fn begin_run(&mut self, pod: &Pod, index: usize, run: &Run, now: Now) {
        let name = &run.container;
        match (&run.process, &run.exit) {
            (Some(process), _) => {
                self.record(
                    pod,
                    EventReason::Started,
                    format!("started container {name} as pid {}", process.pid),
                    now,
                );
            }
            (None, None) => self.record(
                pod,
                EventReason::Started,
                format!("made an empty cgroup for container {name}"),
                now,
            ),
            (None, Some(_)) => {}
        }
        self.edit(pod.uid, Save::Later, |pod| {
            let status = &mut pod.containers[index];
            status.runs = run.number;
            status.restarting = false;
            status.state = ContainerState::Running {
                since: run.started_at,
                process: run.process.clone(),
                started_with: run.resources,
            };
        });
    }

    fn end_run(&mut self, uid: Uid, index: usize, exit: Exit, now: Now) {
        let Some((pod, work)) = self.pod_and_work(uid) else { return };
        let status = &pod.containers[index];
        let restarts = !pod.is_ending() && (status.restarting || restarts_after(&pod, index, &exit));
        let stable = exit.finished_at.duration_since(exit.started_at) >= STABLE_RUN;
        let crashes = if status.restarting {
            0
        } else if stable {
            1
        } else {
            status.crashes.saturating_add(1)
        };
        let delay = crash_delay(crashes).filter(|_| restarts);

        let container = &mut work.containers[index];
        container.start_at = delay.map(|delay| now.steady + delay);
        if container.step == Step::Stopped {
            container.step = Step::Idle;
        }
        if exit.reason == ExitReason::StartError {
            // Its cgroup may be what is missing.
            work.actual = None;
        }

        let name = &pod.spec.containers[index].name;
        let (reason, message) = match exit.reason {
            ExitReason::StartError => (EventReason::Failed, format!("container {name:?}: {}", exit.message)),
            ExitReason::OOMKilled => {
                (EventReason::OOMKilled, format!("container {name} ran out of memory and was killed"))
            }
            _ => (EventReason::Exited, format!("container {name} exited with code {}", exit.code)),
        };
        if exit.reason == ExitReason::StartError && pod.started_at.is_none() {
            self.abandon(&pod, message.clone(), now);
        }
        self.record(&pod, reason, message, now);
        if let Some(delay) = delay {
            self.timers.insert((now.steady + delay, uid));
            self.record(
                &pod,
                EventReason::BackOff,
                format!("container {name} starts again in {} s", delay.as_secs()),
                now,
            );
        }
        // The keeper remembers only the latest run, so this exit is stored before the next begins.
        self.edit(uid, Save::Now, |pod| {
            let status = &mut pod.containers[index];
            status.crashes = crashes;
            status.unthrottled = false;
            if restarts {
                (status.state, status.last_exit) = (ContainerState::Waiting, Some(exit));
            } else {
                status.state = ContainerState::Terminated(exit);
            }
            pod.unthrottled &= pod.containers.iter().any(ContainerStatus::is_running);
            // It may end before the node has seen all its containers start.
            if pod.is_ending() && pod.deletion.is_none() {
                pod.started_at.get_or_insert(now.wall);
            }
        });
    }

    fn handle_all_runs(&mut self, runs: &[Run], now: Now) {
        for run in runs {
            self.handle_run(run, now);
        }
        let known: HashSet<_> = runs.iter().map(|run| (run.pod, &*run.container, run.number)).collect();
        for pod in self.pods().cloned().collect::<Vec<_>>() {
            // A start that the last keeper never answered is asked for again.
            if let Some(work) = self.work.get_mut(&pod.uid).filter(|work| work.is_starting()) {
                work.forget_starts();
                self.attention.insert(pod.uid);
            }
            for (index, status) in pod.containers.iter().enumerate() {
                if let ContainerState::Running { since, process: Some(_), .. } = status.state
                    && !known.contains(&(pod.uid, &pod.spec.containers[index].name, status.runs))
                {
                    self.end_run(pod.uid, index, Exit::unseen(since, now.wall), now);
                }
            }
        }
    }

    fn handle_stopped(&mut self, uid: Uid, index: usize, result: Result<(), String>, now: Now) {
        self.attention.insert(uid);
        let Some((pod, work)) = self.pod_and_work(uid) else { return };
        let awaits_exit = result.is_ok() && pod.containers[index].process().is_some();
        work.containers[index].step = if awaits_exit { Step::Stopped } else { Step::Idle };
        match (result, &pod.containers[index].state) {
            (Err(why), _) => self.fail_to_kill(&pod, why, now),
            (Ok(()), &ContainerState::Running { since, process: None, .. }) => {
                self.end_run(uid, index, Exit::with_code(0, since, now.wall), now);
            }
            (Ok(()), _) => {}
        }
    }

    fn handle_torn_down(&mut self, uid: Uid, result: Result<(), String>, now: Now) {
        let Some(Job::TearingDown { discards }) = self.finish_job(uid) else { return };
        let Some(pod) = self.pod(uid).cloned() else { return };
        match result {
            Err(why) => self.fail_to_kill(&pod, why, now),
            Ok(()) if discards => self.ledger.remove(uid),
            Ok(()) => self.edit(uid, Save::Now, |pod| {
                pod.finished_at = Some(now.wall);
                pod.charged = Amounts::default();
            }),
        }
    }

    fn fail_to_kill(&mut self, pod: &Pod, why: String, now: Now) {
        self.back_off(pod.uid, now);
        self.record(pod, EventReason::FailedKillPod, why, now);
    }
}

fn restarts_after(pod: &Pod, index: usize, exit: &Exit) -> bool {
    match (pod.spec.containers[index].role, pod.spec.restart_policy) {
        (Role::Sidecar, _) | (Role::App, RestartPolicy::Always) => true,
        (_, RestartPolicy::Never) => false,
        _ => exit.code != 0,
    }
}

/// The first restart is at once. Later ones wait 10 s, then twice as long each time.
fn crash_delay(crashes: u32) -> Option<Duration> {
    let doublings = crashes.checked_sub(2)?;
    Some(FIRST_CRASH_DELAY.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_CRASH_DELAY))
}
