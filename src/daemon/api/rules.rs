//! The calls about adoption rules.

use std::collections::BTreeMap;

use tonic::Status;

use super::pods::mode;
use super::{Service, present};
use crate::daemon::event_loop::{Error, Mode};
use crate::daemon::rules::{Cause, Failure};
use crate::host::workload::patterns;
use crate::model::{AdoptionRule, Outcome, namespace_or_default};
use crate::node::{Node, Preconditions, Refusal};
use crate::v1;

impl Service {
    pub async fn apply_rule(
        &self,
        request: v1::ApplyAdoptionRuleRequest,
    ) -> Result<v1::ApplyAdoptionRuleResponse, Status> {
        let rule = patterns::validated_rule(AdoptionRule::from_wire(request.rule.unwrap_or_default()))?;
        let stored = rule.clone();
        let effect = self.daemon.store(mode(request.dry_run), move |node, _| node.apply_rule(stored)).await?;
        let effect = present::effect(effect);
        if request.dry_run {
            return Ok(v1::ApplyAdoptionRuleResponse { effect, rule: Some(rule.into_wire()) });
        }
        self.rules.reconcile_now().await?;
        let maker = rule.clone();
        let keys = self.daemon.read(move |node| {
            node.pods().filter(|pod| maker.has_made(pod)).map(|pod| pod.key.clone()).collect::<Vec<_>>()
        });
        for key in keys.await? {
            // The result is not needed, because `with_matches` reads each pod's outcome below.
            drop(self.daemon.settle(key).await);
        }
        let failures = self.rules.failures();
        let rule = self.daemon.read(move |node| with_matches(node, &rule, &failures)).await?;
        Ok(v1::ApplyAdoptionRuleResponse { effect, rule: Some(rule) })
    }

    pub async fn list_rules(&self, namespace: String) -> Result<Vec<v1::AdoptionRule>, Status> {
        let failures = self.rules.failures();
        let rules = self.daemon.read(move |node| {
            node.catalog()
                .rules
                .of_or_all(&namespace)
                .map(|stored| with_matches(node, &stored.rule, &failures))
                .collect()
        });
        Ok(rules.await?)
    }

    pub async fn release_rule(
        &self,
        request: v1::ReleaseAdoptionRuleRequest,
    ) -> Result<Vec<v1::ReleasePodResponse>, Status> {
        let v1::ReleaseAdoptionRuleRequest { namespace, name, restore } = request;
        let pods = self.daemon.store(Mode::ForReal, move |node, now| {
            node.release_rule(namespace_or_default(&namespace), &name, restore, now)
        });
        let mut responses = Vec::new();
        // They are all being released by now, so each of these only waits.
        for pod in pods.await? {
            let expected = Preconditions::of_uid(pod.uid);
            let outcome = match self.daemon.release(pod.key.clone(), pod.is_restoring(), expected).await {
                Ok(answer) => answer.outcome,
                Err(Error::Refused(Refusal::NotFound(_) | Refusal::Stale { .. })) => Outcome::Applied,
                Err(error) => return Err(error.into()),
            };
            responses.push(v1::ReleasePodResponse {
                verdict: Some(present::verdict(&outcome)),
                pod: Some(self.present(&pod)),
            });
        }
        self.rules.reconcile_now().await?;
        Ok(responses)
    }
}

fn with_matches(node: &Node, rule: &AdoptionRule, failures: &BTreeMap<String, Failure>) -> v1::AdoptionRule {
    let mut matches = BTreeMap::new();
    for pod in node.pods().filter(|pod| rule.has_made(pod) && !pod.is_ending() && !pod.is_restoring()) {
        let verdict = Some(present::verdict(&node.outcome(pod, pod.intent.generation)));
        matches.insert(
            pod.target(0),
            v1::RuleMatch { target: pod.target(0), pod: pod.key.name.clone(), verdict },
        );
    }
    for (target, failure) in failures
        .iter()
        .filter(|(_, failure)| failure.namespace == rule.namespace && failure.rule == rule.name)
    {
        let verdict = match &failure.cause {
            Cause::NoRoom(failure) => present::verdict(&Outcome::NotAdmitted(failure.clone())),
            other => v1::Verdict { message: other.to_string(), ..v1::Verdict::default() },
        };
        let matched = matches
            .entry(target.clone())
            .or_insert(v1::RuleMatch { target: target.clone(), ..v1::RuleMatch::default() });
        matched.verdict = Some(verdict);
    }
    v1::AdoptionRule { matches: matches.into_values().collect(), ..rule.clone().into_wire() }
}
