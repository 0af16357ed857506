//! Gets each container of an image a root folder for its next run.
//!
//! A pull task returns within a moment, with how far the download has come, and is then given again. So nothing has
//! to be cancelled when the pod is deleted.

use std::time::{Duration, Instant};

use super::fact::PullReport;
use super::task::Task;
use crate::model::{ContainerState, EventReason, Pod, Pull, PullFailure, Uid};
use crate::node::now::Now;
use crate::node::state::{Save, State, Timer};

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(10);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(300);

pub struct Pulls(Vec<Container>);

#[derive(Clone, Copy, Default)]
struct Container {
    /// The run for which a task is under way.
    asked_for: Option<u32>,
    /// The latest run that has got its root folder.
    ready_for: u32,
    failures: u32,
    retry_at: Option<Instant>,
}

impl Pulls {
    pub fn new(containers: usize) -> Self {
        Self(vec![Container::default(); containers])
    }

    pub fn is_idle(&self) -> bool {
        self.0.iter().all(|container| container.asked_for.is_none())
    }

    /// A new pod starts nothing until it has all its images, so that a failed pull undoes its creation.
    pub fn allows_start(&self, pod: &Pod, index: usize) -> bool {
        match pod.status.started_at {
            Some(_) => !self.lacks_root(pod, index),
            None => !pod.container_indices().any(|any| self.lacks_root(pod, any)),
        }
    }

    fn lacks_root(&self, pod: &Pod, index: usize) -> bool {
        let status = &pod.status.containers[index];
        pod.spec.image_to_run(index).is_some()
            && status.state == ContainerState::Waiting
            && self.0[index].ready_for <= status.runs
    }

    pub fn pull_due(&mut self, state: &State, uid: Uid, now: Now) -> Vec<Task> {
        let Some(pod) = state.ledger().get(uid) else { return Vec::new() };
        let mut tasks = Vec::new();
        for index in pod.container_indices() {
            let Container { asked_for, retry_at, .. } = self.0[index];
            if self.lacks_root(pod, index)
                && asked_for.is_none()
                && retry_at.is_none_or(|at| at <= now.steady)
            {
                let run = pod.status.containers[index].runs + 1;
                self.0[index].asked_for = Some(run);
                tasks.push(Task::PullImage { container: index, run });
            }
        }
        tasks
    }

    pub fn handle_report(
        &mut self,
        state: &mut State,
        pod: &Pod,
        index: usize,
        report: PullReport,
        now: Now,
    ) {
        let Some(run) = self.0[index].asked_for.take() else { return };
        let image = pod.spec.image_to_run(index).unwrap_or_default();
        let was_downloading =
            matches!(pod.status.containers[index].pull.as_deref(), Some(Pull::Downloading(_)));
        let pull = match report {
            PullReport::Downloading(progress) => {
                if !was_downloading {
                    state.record(pod, EventReason::Pulling, format!("pulling image {image}"), now);
                }
                Some(Pull::Downloading(progress))
            }
            PullReport::Ready { image_id, failed_pull } => {
                self.0[index] = Container { ready_for: run, ..Container::default() };
                if let Some(why) = failed_pull {
                    let message = format!("{why}; the copy that is on this machine is used");
                    state.record(pod, EventReason::Failed, message, now);
                } else if was_downloading {
                    state.record(pod, EventReason::Pulled, format!("pulled image {image}"), now);
                }
                state
                    .edit(pod.uid, Save::Later, |pod| pod.status.containers[index].image_id = Some(image_id));
                None
            }
            PullReport::Failed(failure) => {
                self.handle_failure(state, pod, index, &failure, now);
                Some(Pull::Failed(failure))
            }
        };
        state.edit(pod.uid, Save::Later, |pod| pod.status.containers[index].pull = pull.map(Box::new));
    }

    fn handle_failure(
        &mut self,
        state: &mut State,
        pod: &Pod,
        index: usize,
        failure: &PullFailure,
        now: Now,
    ) {
        let name = &pod.spec.containers[index].name;
        let message = format!("container {name:?}: {}: {}", failure.kind.name(), failure.message);
        state.record(pod, EventReason::Failed, message.clone(), now);
        if pod.status.started_at.is_none() {
            return state.undo_creation(pod, message, now);
        }
        let own = &mut self.0[index];
        let delay =
            FIRST_RETRY_DELAY.saturating_mul(2_u32.saturating_pow(own.failures)).min(LONGEST_RETRY_DELAY);
        own.failures = own.failures.saturating_add(1);
        own.retry_at = Some(now.steady + delay);
        state.schedule().set_timer(pod.uid, Timer::Pull(index), now.steady + delay);
    }
}
