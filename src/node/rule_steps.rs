//! Decides what the adoption rules call for, given what runs on the machine.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::{Pod, PodDefinition, PodKey, RunningWorkload, StoredRule, Uid};

/// A workload that is stopped for this long is gone. One that restarts, or is made anew, keeps its pod and its room.
pub const GONE_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Release(Uid),
    /// Give a pod the definition of its changed rule.
    Update(Match),
    Adopt(Match),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Match {
    pub target: String,
    pub definition: PodDefinition,
}

#[derive(Default)]
pub struct Planner {
    stopped_since: HashMap<Uid, Instant>,
}

impl Planner {
    /// The releases come first, and then the rules in order of priority. A workload that has a pod is left to that,
    /// and one that several rules match goes to the first.
    pub fn plan(
        &mut self,
        rules: &[StoredRule],
        pods: &[Arc<Pod>],
        running: &[RunningWorkload],
        now: Instant,
    ) -> Vec<Step> {
        let mut rules: Vec<&StoredRule> = rules.iter().collect();
        rules.sort_by_key(|stored| std::cmp::Reverse(stored.rule.priority));
        let mut steps = self.steps_for_pods(&rules, pods, running, now);
        steps.sort_by_key(|step| !matches!(step, Step::Release(_)));

        let mut taken: Vec<PodKey> = pods.iter().map(|pod| pod.key.clone()).collect();
        let mut unclaimed: Vec<&RunningWorkload> =
            running.iter().filter(|workload| !has_pod(workload, pods)).collect();
        for stored in rules {
            for RunningWorkload { owner, .. } in
                unclaimed.extract_if(.., |workload| stored.rule.matches(workload))
            {
                let key = PodKey::derived_from(&stored.rule.namespace, &stored.rule.pod_name(owner), |key| {
                    taken.contains(key)
                });
                taken.push(key.clone());
                steps.push(Step::Adopt(Match {
                    target: owner.reference(),
                    definition: stored.definition(key, owner),
                }));
            }
        }
        steps
    }

    /// When [`Self::plan`] must be called again at the latest.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.stopped_since.values().min().map(|&since| since + GONE_AFTER)
    }

    fn steps_for_pods(
        &mut self,
        rules: &[&StoredRule],
        pods: &[Arc<Pod>],
        running: &[RunningWorkload],
        now: Instant,
    ) -> Vec<Step> {
        let was_stopped = std::mem::take(&mut self.stopped_since);
        let mut steps = Vec::new();
        for pod in pods.iter().filter(|pod| !pod.is_ending() && !pod.is_restoring()) {
            let Some(stored) = rules.iter().find(|stored| stored.rule.has_made(pod)) else { continue };
            let Some(owner) = pod.status.adoption.as_ref().map(|adoption| &adoption.owner) else { continue };
            match running.iter().find(|workload| workload.owner == *owner) {
                Some(workload) if !stored.rule.matches(workload) => steps.push(Step::Release(pod.uid)),
                Some(_) if !stored.is_current_in(pod) => {
                    steps.push(Step::Update(Match {
                        target: owner.reference(),
                        definition: stored.definition(pod.key.clone(), owner),
                    }));
                }
                None if !pod.status.containers[0].is_running() => {
                    match was_stopped.get(&pod.uid).copied().unwrap_or(now) {
                        since if now >= since + GONE_AFTER => steps.push(Step::Release(pod.uid)),
                        since => drop(self.stopped_since.insert(pod.uid, since)),
                    }
                }
                _ => {}
            }
        }
        steps
    }
}

/// The pod of a workload that was preempted no longer counts, since its owner has started it again.
fn has_pod(workload: &RunningWorkload, pods: &[Arc<Pod>]) -> bool {
    let mut adoptions = pods
        .iter()
        .filter(|pod| pod.status.finished_at.is_none())
        .filter_map(|pod| pod.status.adoption.as_ref());
    adoptions.any(|adoption| adoption.owner == workload.owner)
}
