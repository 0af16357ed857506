//! Deleting pods and namespaces, and releasing adopted workloads.

use crate::model::{DEFAULT_NAMESPACE, Deletion, Invalid, Namespace, Pod, PodKey, StoredRule, Uid, reject};
use crate::node::Node;
use crate::node::allocate::admission::begin_actuation;
use crate::node::allocate::adoption;
use crate::node::now::Now;
use crate::node::refusal::{Preconditions, Refusal};
use crate::node::state::{Save, State};

impl Node {
    /// Begins to end a pod. It keeps its name and its room until its cgroup is gone. A repeat can
    /// shorten the grace period, and never extends it.
    pub fn delete(
        &mut self,
        key: &PodKey,
        grace_seconds: Option<u32>,
        expected: Preconditions,
        now: Now,
    ) -> Result<Uid, Refusal> {
        let pod = self.state.find_expected(key, expected)?;
        check_deletable(&pod)?;
        let grace_seconds = grace_seconds.unwrap_or(pod.spec.termination_grace_seconds);
        self.state.mark_deleted(pod.uid, Deletion::after(grace_seconds, now.wall));
        Ok(pod.uid)
    }

    /// Begins to delete every pod in the namespace, and returns them.
    pub fn delete_namespace(&mut self, name: &str, now: Now) -> Result<Vec<(PodKey, Uid)>, Refusal> {
        Namespace { name: name.to_owned(), ..Namespace::default() }.check()?;
        if name == DEFAULT_NAMESPACE {
            reject!("the default namespace cannot be deleted; delete its pods instead");
        }
        let pods: Vec<_> = self.state.ledger().pods_in(name).cloned().collect();
        for pod in &pods {
            check_deletable(pod)?;
        }
        if let Some(StoredRule { rule, .. }) = self.state.catalog().rules.of(name).next() {
            reject!("namespace {name:?} has the {rule}; release that first");
        }
        let catalog = self.state.edit_catalog();
        let had_limit_ranges = catalog.limit_ranges.remove_all(name);
        let had_quotas = catalog.quotas.remove_all(name);
        let was_declared = catalog.namespaces.remove(name).is_some();
        if !was_declared && !had_limit_ranges && !had_quotas && pods.is_empty() {
            return Err(Refusal::NoSuch("namespace", name.to_owned()));
        }
        for pod in &pods {
            self.state.mark_deleted(pod.uid, Deletion::after(pod.spec.termination_grace_seconds, now.wall));
        }
        Ok(pods.iter().map(|pod| (pod.key.clone(), pod.uid)).collect())
    }

    /// Begins to release an adopted workload. With `restore`, it first gets back the limits that it
    /// had before it was adopted.
    pub fn release(
        &mut self,
        key: &PodKey,
        restore: bool,
        expected: Preconditions,
        now: Now,
    ) -> Result<Uid, Refusal> {
        let pod = self.state.find_expected(key, expected)?;
        if !pod.capabilities().outlives_pod {
            reject!("{key} is not adopted; to end it, use delete");
        }
        check_has_no_rule(&self.state, &pod)?;
        if pod.is_ending() {
            if restore && pod.intent.deletion.is_none() {
                reject!(
                    "{key} was preempted, so resizelet no longer sets its limits; release it without restoring"
                );
            }
            adoption::release(&mut self.state, &pod, now);
        } else if restore {
            begin_restoring(&mut self.state, &pod, now);
        } else {
            check_has_no_override(&pod)?;
            adoption::release(&mut self.state, &pod, now);
        }
        Ok(pod.uid)
    }
}

/// Deleting a pod ends its processes, and those of an adopted workload belong to its owner.
fn check_deletable(pod: &Pod) -> Result<(), Invalid> {
    if let Some(adoption) = &pod.status.adoption
        && pod.status.finished_at.is_none()
        && pod.intent.deletion.is_none()
    {
        let (key, owner) = (&pod.key, &adoption.owner);
        reject!(
            "{key} is {owner}, which resizelet only adopted. To let it go, run: resizectl release {}",
            key.name
        );
    }
    Ok(())
}

/// The rule would adopt the workload again at once.
fn check_has_no_rule(state: &State, pod: &Pod) -> Result<(), Invalid> {
    let rule = pod.rule_name().filter(|name| state.catalog().rules.get(&pod.key.namespace, name).is_some());
    match rule.filter(|_| !pod.is_ending() && !pod.is_restoring()) {
        Some(name) => reject!(
            "{} belongs to the rule {name:?}. Exclude {} in that, or end the rule: resizectl release rule/{name}",
            pod.key,
            pod.target(0)
        ),
        None => Ok(()),
    }
}

/// Refuses to release a pod with a temporary size, which would become permanent.
pub(super) fn check_has_no_override(pod: &Pod) -> Result<(), Invalid> {
    let (state, remedy) = if pod.overrides.parking.is_some() {
        ("is parked", "wake it")
    } else if pod.overrides.timed.is_some() {
        ("has a timed resize", "cancel it")
    } else if !pod.overrides.lent.is_empty() {
        ("has lent room", "cancel the borrower's resize")
    } else {
        return Ok(());
    };
    reject!(
        "{} {state}, and would keep that size for good; {remedy} first, or release it with --restore",
        pod.key
    )
}

pub(super) fn begin_restoring(state: &mut State, pod: &Pod, now: Now) {
    state.edit(pod.uid, Save::Now, |pod| {
        pod.admission.stop_waiting();
        if let Some(timed) = &mut pod.overrides.timed {
            timed.revert_at = None;
        }
        if let Some(adoption) = &mut pod.status.adoption {
            adoption.restoring = true;
        }
    });
    begin_actuation(state, pod, now);
}
