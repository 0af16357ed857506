//! What the kernel and the keeper report back.

use super::ledger::Save;
use super::values::pod_values;
use super::work::{Job, Step};
use super::{Node, Now};
use crate::model::{
    Amounts, ContainerState, Deletion, EventReason, Exit, InProgress, MemoryUsage, Obstacle, PerLevel, Pod,
    PodValues, Resource, Run, Uid,
};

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
    pub(super) fn abandon(&mut self, pod: &Pod, why: String, now: Now) {
        let grace_seconds = pod.spec.termination_grace_seconds;
        self.mark_deleted(pod.uid, Deletion { at: now.wall, grace_seconds, failed_start: Some(why) });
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
