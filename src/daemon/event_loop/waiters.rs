//! Callers whose change is stored, and who wait for it to take effect.

use std::sync::Arc;
use std::time::Instant;

use super::{Error, Reply};
use crate::model::{Admission, AdmissionFailure, Difference, File, Outcome, Pod, Resource, Sizing, Uid};
use crate::node::{Effect, Node, Preview};

#[derive(Debug)]
pub struct Answer {
    pub pod: Arc<Pod>,
    pub outcome: Outcome,
    pub effect: Effect,
    /// The differences between what was in force before the request and what it asked for.
    pub changes: Vec<Difference>,
    /// The containers that started again while the caller waited.
    pub restarted: Vec<String>,
    /// The messages of the pod's events since the request that the outcome does not cover.
    pub notes: Vec<String>,
    /// This is set only for a dry run that would be admitted.
    pub preview: Option<Preview>,
}

/// The state of a pod that a caller waits for.
pub struct Goal {
    uid: Uid,
    until: Until,
    effect: Effect,
    changes: Vec<Difference>,
    /// Each container's count of runs at the time of a resize, or 0 if the resize cannot restart it.
    runs: Vec<u32>,
    /// The first event that can become a note. With `None` the answer has no notes.
    first_event: Option<u64>,
}

enum Until {
    Started,
    /// The caller waits through a deferral or a hold only if there is a `deadline`.
    Resized {
        generation: u64,
        deadline: Option<Instant>,
    },
    Gone,
}

impl Goal {
    /// An adopted pod runs already, and what is left is to resize it.
    pub fn started(node: &Node, uid: Uid) -> Self {
        let adopted = node.pod(uid).filter(|pod| pod.status.adoption.is_some());
        let until = adopted.map_or(Until::Started, |pod| Until::Resized {
            generation: pod.intent.generation,
            deadline: None,
        });
        Self { uid, until, effect: Effect::Created, changes: Vec::new(), runs: Vec::new(), first_event: None }
    }

    pub fn gone(uid: Uid) -> Self {
        Self {
            uid,
            until: Until::Gone,
            effect: Effect::Changed,
            changes: Vec::new(),
            runs: Vec::new(),
            first_event: None,
        }
    }

    /// `before` is the pod as it was before the request that `node` has just taken.
    pub fn resized(node: &Node, before: Arc<Pod>, deadline: Option<Instant>) -> Self {
        let after = node.pod(before.uid).unwrap_or(&before);
        let changes: Vec<Difference> =
            size_before(&before, after).differences(&after.intent.desired).collect();
        // One edit can be undone while another, of a limit that nobody has named, stays.
        let undoes_edit = before.has_drifted() && after.admission.pending.is_none() && !changes.is_empty();
        let is_unchanged = !undoes_edit
            && after.intent.generation == before.intent.generation
            && after.intent.labels == before.intent.labels
            && after.intent.annotations == before.intent.annotations
            && after.overrides.timed == before.overrides.timed
            && after.overrides.parking == before.overrides.parking
            && after.has_drifted() == before.has_drifted();
        // An owner may restart its workload meanwhile, which the request must not take for its own doing.
        let runs = |index: usize| {
            let may_restart = !after.capabilities().started_by_owner
                || after.status.containers[index].restarting
                || changes.iter().any(|change| after.spec.containers[index].restarts_on(change.resource));
            if may_restart { before.status.containers[index].runs } else { 0 }
        };
        Self {
            uid: before.uid,
            until: Until::Resized { generation: after.intent.generation, deadline },
            effect: if is_unchanged { Effect::Unchanged } else { Effect::Changed },
            runs: before.container_indices().map(runs).collect(),
            changes,
            first_event: None,
        }
    }

    /// Events from this sequence number on can become notes in the answer.
    pub fn with_notes_from(self, first_event: u64) -> Self {
        Self { first_event: Some(first_event), ..self }
    }

    fn deadline(&self) -> Option<Instant> {
        match self.until {
            Until::Resized { deadline, .. } => deadline,
            Until::Started | Until::Gone => None,
        }
    }

    /// Returns `None` while there is more to wait for.
    fn result(&self, node: &Node, pod: &Pod, now: Instant) -> Option<Result<Outcome, Error>> {
        match self.until {
            // A pod that is preempted while its limits are being restored is never released.
            Until::Gone if pod.is_ending() && pod.intent.deletion.is_none() => {
                Some(Err(Error::Interrupted(pod.key.clone())))
            }
            Until::Gone => {
                let outcome = node.outcome(pod, pod.intent.generation);
                (pod.is_restoring() && matches!(outcome, Outcome::InProgress(Some(_)))).then_some(Ok(outcome))
            }
            Until::Started if pod.admission.eviction.is_some() && !node.has_started(pod) => {
                Some(Err(Error::Interrupted(pod.key.clone())))
            }
            Until::Started => {
                (pod.intent.deletion.is_none() && node.has_started(pod)).then_some(Ok(Outcome::Applied))
            }
            Until::Resized { .. } if pod.is_ending() => Some(Err(Error::Interrupted(pod.key.clone()))),
            Until::Resized { generation, deadline } => {
                let outcome = node.outcome(pod, generation);
                let waits = match (&outcome, deadline) {
                    (
                        Outcome::InProgress(None)
                        | Outcome::NotAdmitted(AdmissionFailure::AwaitsLender { obstacle: None, .. }),
                        None,
                    ) => true,
                    (Outcome::InProgress(_), Some(until)) => now < until,
                    (Outcome::NotAdmitted(failure), Some(until)) => failure.is_deferred() && now < until,
                    _ => false,
                };
                match outcome {
                    _ if waits => None,
                    // A hold that is being checked again is still the state that the pod has reached.
                    Outcome::InProgress(None) => Some(Ok(Outcome::InProgress(pod.obstacle().cloned()))),
                    other => Some(Ok(other)),
                }
            }
        }
    }

    fn answer(self, node: &Node, pod: Arc<Pod>, outcome: Outcome) -> Answer {
        let events = self.first_event.into_iter().flat_map(|first| node.events_from(first));
        let notes = events.filter(|event| event.uid == pod.uid && event.reason.is_side_effect());
        let notes = notes.map(|event| event.message.clone()).collect();
        let restarted = self
            .runs
            .iter()
            .enumerate()
            .filter(|&(index, &runs)| runs > 0 && pod.status.containers[index].runs > runs);
        let restarted = restarted.map(|(index, _)| pod.spec.containers[index].name.clone()).collect();
        Answer { pod, outcome, restarted, notes, effect: self.effect, changes: self.changes, preview: None }
    }

    /// The answer that the request would get, if its writes succeed.
    pub fn predict(self, node: &Node) -> Option<Answer> {
        let pod = node.view(node.pod(self.uid)?);
        Some(match pod.outcome() {
            Outcome::NotAdmitted(AdmissionFailure::AwaitsLender { .. }) => {
                let admitted = Arc::new(Pod {
                    admission: Admission {
                        allocated: pod.intent.desired.clone(),
                        pending: None,
                        ..pod.admission.clone()
                    },
                    ..Pod::clone(&pod)
                });
                Answer {
                    preview: Some(node.preview(&admitted)),
                    ..self.answer(node, admitted, Outcome::Applied)
                }
            }
            refused @ Outcome::NotAdmitted(_) => self.answer(node, pod, refused),
            _ => Answer { preview: Some(node.preview(&pod)), ..self.answer(node, pod, Outcome::Applied) },
        })
    }
}

#[derive(Default)]
pub struct Waiters(Vec<Waiter>);

struct Waiter {
    goal: Goal,
    reply: Reply,
}

impl Waiters {
    pub fn add(&mut self, goal: Goal, reply: Reply) {
        self.0.push(Waiter { goal, reply });
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.iter().filter_map(|waiter| waiter.goal.deadline()).min()
    }

    pub fn fail_those_without_deadline(&mut self, error: &Error) {
        for waiter in self.0.extract_if(.., |waiter| waiter.goal.deadline().is_none()) {
            drop(waiter.reply.send(Err(error.clone())));
        }
    }

    /// Answers those whose wait is over, and forgets those who have hung up.
    pub fn answer(&mut self, node: &Node, now: Instant) {
        for Waiter { goal, reply } in std::mem::take(&mut self.0) {
            let Some(pod) = node.pod(goal.uid).filter(|_| !reply.is_closed()) else { continue };
            let result = goal.result(node, pod, now).or_else(|| {
                let problem = node.keeper_problem().filter(|_| node.awaits_keeper(pod))?;
                Some(Err(Error::AwaitsKeeper(pod.key.clone(), problem.to_owned())))
            });
            match result {
                Some(result) => {
                    drop(reply.send(result.map(|outcome| goal.answer(node, node.view(pod), outcome))))
                }
                None => self.0.push(Waiter { goal, reply }),
            }
        }
    }

    pub fn answer_for_removed_pod(&mut self, node: &Node, pod: &Arc<Pod>) {
        let failed_start = pod.intent.deletion.as_ref().and_then(|deletion| deletion.failed_start.as_ref());
        for Waiter { goal, reply } in self.0.extract_if(.., |waiter| waiter.goal.uid == pod.uid) {
            drop(reply.send(match (&goal.until, failed_start) {
                (Until::Gone, _) => Ok(goal.answer(node, Arc::clone(pod), Outcome::Applied)),
                (Until::Started, Some(why)) => Err(Error::NotStarted(pod.key.clone(), why.clone())),
                _ => Err(Error::Interrupted(pod.key.clone())),
            }));
        }
    }
}

/// The size that a request changes. It does not undo an owner's edit of a limit that nobody has named.
fn size_before(before: &Pod, after: &Pod) -> Sizing {
    let mut sizing = before.without_boost(before.actual());
    if let Some(adoption) = &after.status.adoption {
        for resource in Resource::ALL.into_iter().filter(|&own| adoption.is_untouched(File::limit_of(own))) {
            sizing.containers[0].copy_from(&before.status.actuated.containers[0], resource);
        }
    }
    sizing
}
