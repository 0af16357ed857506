//! Callers whose change is stored, and who wait for it to take effect.

use std::sync::Arc;
use std::time::Instant;

use super::{Error, Reply};
use crate::model::{Difference, Misfit, Outcome, Pod, Uid};
use crate::node::Node;

#[derive(Debug)]
pub struct Answer {
    pub pod: Arc<Pod>,
    pub outcome: Outcome,
    pub effect: Effect,
    /// From what was in force before the request, to what it asked for.
    pub changes: Vec<Difference>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Unchanged,
    Created,
    Changed,
}

pub struct Goal {
    uid: Uid,
    until: Until,
    effect: Effect,
    changes: Vec<Difference>,
}

enum Until {
    Started,
    /// With `patience`, a deferral or a hold is waited through until then.
    Resized {
        generation: u64,
        patience: Option<Instant>,
    },
    Gone,
}

impl Goal {
    pub fn started(uid: Uid) -> Self {
        Self { uid, until: Until::Started, effect: Effect::Created, changes: Vec::new() }
    }

    pub fn gone(uid: Uid) -> Self {
        Self { uid, until: Until::Gone, effect: Effect::Changed, changes: Vec::new() }
    }

    /// `before` is the pod as it was before the request that `node` has just taken.
    pub fn resized(node: &Node, before: Arc<Pod>, patience: Option<Instant>) -> Self {
        let after = node.pod(before.uid).unwrap_or(&before);
        Self {
            uid: before.uid,
            until: Until::Resized { generation: after.generation, patience },
            effect: if *after == before { Effect::Unchanged } else { Effect::Changed },
            changes: before.actuated.differences(&after.desired).collect(),
        }
    }

    /// `None` while there is more to wait for.
    fn result(&self, node: &Node, pod: &Pod, now: Instant) -> Option<Result<Outcome, Error>> {
        match self.until {
            Until::Gone => None,
            Until::Started => {
                (pod.deletion.is_none() && node.has_started(pod)).then_some(Ok(Outcome::Applied))
            }
            Until::Resized { .. } if pod.is_ending() => Some(Err(Error::Interrupted(pod.key.clone()))),
            Until::Resized { generation, patience } => {
                let outcome = node.outcome(pod, generation);
                let waits = match (&outcome, patience) {
                    (Outcome::InProgress(None), None) => true,
                    (Outcome::InProgress(_) | Outcome::NotAdmitted(Misfit::Deferred(_)), Some(until)) => {
                        now < until
                    }
                    _ => false,
                };
                // A hold that is being looked at again is still the state reached.
                let reached = |outcome| match outcome {
                    Outcome::InProgress(None) => Outcome::InProgress(pod.obstacle().cloned()),
                    other => other,
                };
                (!waits).then(|| Ok(reached(outcome)))
            }
        }
    }

    fn answer(self, pod: Arc<Pod>, outcome: Outcome) -> Answer {
        Answer { pod, outcome, effect: self.effect, changes: self.changes }
    }
}

#[derive(Default)]
pub struct Waiters(Vec<(Goal, Reply)>);

impl Waiters {
    pub fn add(&mut self, goal: Goal, reply: Reply) {
        self.0.push((goal, reply));
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let deadlines = self.0.iter().filter_map(|(goal, _)| match goal.until {
            Until::Resized { patience, .. } => patience,
            _ => None,
        });
        deadlines.min()
    }

    /// Answers those whose wait is over, and forgets those who have hung up.
    pub fn answer(&mut self, node: &Node, now: Instant) {
        for (goal, reply) in std::mem::take(&mut self.0) {
            let Some(pod) = node.pod(goal.uid).filter(|_| !reply.is_closed()) else { continue };
            match goal.result(node, pod, now) {
                Some(result) => drop(reply.send(result.map(|outcome| goal.answer(node.view(pod), outcome)))),
                None => self.0.push((goal, reply)),
            }
        }
    }

    pub fn pod_is_gone(&mut self, pod: &Arc<Pod>) {
        let failed_start = pod.deletion.as_ref().and_then(|deletion| deletion.failed_start.as_ref());
        for (goal, reply) in self.0.extract_if(.., |(goal, _)| goal.uid == pod.uid) {
            drop(reply.send(match (&goal.until, failed_start) {
                (Until::Gone, _) => Ok(goal.answer(Arc::clone(pod), Outcome::Applied)),
                (Until::Started, Some(why)) => Err(Error::NotStarted(pod.key.clone(), why.clone())),
                _ => Err(Error::Interrupted(pod.key.clone())),
            }));
        }
    }
}
