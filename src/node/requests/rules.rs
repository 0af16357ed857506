//! Requests about adoption rules, and about the pods that those make.

use std::sync::Arc;

use super::catalog::Effect;
use super::delete::{begin_restoring, check_has_no_override};
use crate::model::{AdoptionRule, EventReason, Pod, PodKey, StoredRule, Uid, reject};
use crate::node::Node;
use crate::node::now::Now;
use crate::node::refusal::{Preconditions, Refusal};

impl Node {
    /// A changed rule forgets the sizes that it had kept for workloads that have gone.
    pub fn apply_rule(&mut self, rule: AdoptionRule) -> Result<Effect, Refusal> {
        rule.check()?;
        let (effect, generation) = match self.state.catalog().rules.get(&rule.namespace, &rule.name) {
            None => (Effect::Created, 1),
            Some(stored) if stored.rule == rule => return Ok(Effect::Unchanged),
            Some(stored) if stored.rule.priority != rule.priority => {
                reject!("{rule}: its priority cannot change; release it first")
            }
            Some(stored) => (Effect::Changed, stored.generation + 1),
        };
        let (namespace, name) = (rule.namespace.clone(), rule.name.clone());
        self.state.edit_catalog().rules.put(&namespace, &name, StoredRule::new(rule, generation));
        Ok(effect)
    }

    /// Removes a rule, begins to release its pods, and returns those.
    pub fn release_rule(
        &mut self,
        namespace: &str,
        name: &str,
        restore: bool,
        now: Now,
    ) -> Result<Vec<Arc<Pod>>, Refusal> {
        let Some(stored) = self.state.catalog().rules.get(namespace, name) else {
            return Err(Refusal::NoSuch("rule", name.to_owned()));
        };
        let pods: Vec<_> =
            self.state.ledger().pods_in(namespace).filter(|pod| stored.rule.has_made(pod)).cloned().collect();
        let restores = |pod: &Pod| (restore || pod.is_restoring()) && !pod.is_ending();
        for pod in pods.iter().filter(|pod| !restores(pod) && !pod.is_ending()) {
            check_has_no_override(pod)?;
        }
        self.state.edit_catalog().rules.remove(namespace, name);
        for pod in &pods {
            self.release(&pod.key, restores(pod), Preconditions::default(), now)?;
        }
        Ok(pods.iter().filter_map(|pod| self.state.pod(pod.uid)).collect())
    }

    /// Releases a rule's pod whose workload has gone or no longer matches. The workload gets its own limits back,
    /// since they are no longer backed by room.
    pub fn release_for_rule(&mut self, uid: Uid, now: Now) {
        let Some(pod) = self.state.pod(uid).filter(|pod| !pod.is_ending() && !pod.is_restoring()) else {
            return;
        };
        if let Some(name) = pod.rule_name()
            && let Some(stored) = self.state.edit_catalog().rules.get_mut(&pod.key.namespace, name)
        {
            stored.keep_size_of(&pod);
        }
        begin_restoring(&mut self.state, &pod, now);
    }

    /// `key` is the name that the workload's pod has, or would have had.
    pub fn note_not_adopted(&mut self, key: &PodKey, why: String, now: Now) {
        self.state.record_without_pod(key, EventReason::NotAdopted, why, now);
    }
}
