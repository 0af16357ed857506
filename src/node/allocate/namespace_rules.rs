//! LimitRanges and ResourceQuotas. They apply to requests, and leave existing pods as they are.

use crate::model::{Invalid, Pod, PodDefinition, PodKey, PodSpec, QuotaUse, Sizing, validate_resize};
use crate::node::state::State;

/// A pod that hands room to another. Quotas count it at the size that it shrinks to.
#[derive(Clone, Copy)]
pub struct Giver<'a> {
    pub pod: &'a Pod,
    pub shrinks_to: &'a Sizing,
}

/// Validates a definition, and fills in the defaults of its namespace and of its pod-level resources.
/// `present` is the existing
/// pod that the definition is for, if there is one.
pub fn with_defaults(
    state: &State,
    definition: PodDefinition,
    present: Option<&Pod>,
) -> Result<PodDefinition, Invalid> {
    // Validation copies a given limit to a missing request, which must happen before any default does.
    let mut definition = definition.validated()?;
    let given = definition.sizing.clone();
    for range in state.catalog().limit_ranges.of(&definition.key.namespace) {
        range.fill_in(&mut definition.sizing, present.map(Pod::unparked_sizing));
    }
    if definition.sizing != given {
        definition = definition
            .validated()
            .map_err(|why| Invalid(format!("{why} (with the defaults of its namespace's LimitRange)")))?;
    }
    let present = present
        .map(Pod::unparked_sizing)
        .filter(|present| present.containers.len() == given.containers.len());
    definition.sizing = definition.sizing.with_pod_defaults(&definition.spec, present);
    Ok(definition)
}

/// Checks what does not depend on other pods. Whether the quotas have room is for the queue to say.
pub fn check_new_pod(state: &State, key: &PodKey, spec: &PodSpec, sizing: &Sizing) -> Result<(), Invalid> {
    check_limit_ranges(state, key, spec, None, sizing)?;
    state.catalog().quotas.of(&key.namespace).try_for_each(|quota| quota.require_values(spec, None, sizing))
}

/// Checks a new size against the rules of every resize and the namespace's LimitRanges.
pub fn check_resize(state: &State, pod: &Pod, sizing: &Sizing) -> Result<(), Invalid> {
    let old = pod.unparked_sizing();
    if sizing == old {
        return Ok(());
    }
    validate_resize(&pod.spec, pod.qos, pod.policy().flexible, old, sizing)
        .and_then(|()| check_limit_ranges(state, &pod.key, &pod.spec, Some(old), sizing))
        .map_err(|why| why.within(&pod.key))
}

pub fn check_limit_ranges(
    state: &State,
    key: &PodKey,
    spec: &PodSpec,
    old: Option<&Sizing>,
    new: &Sizing,
) -> Result<(), Invalid> {
    state.catalog().limit_ranges.of(&key.namespace).try_for_each(|range| range.admit(spec, old, new))
}

pub fn check_quotas(state: &State, pod: &Pod, sizing: &Sizing, giver: Option<Giver>) -> Result<(), Invalid> {
    let namespace = &pod.key.namespace;
    let mut quotas = state.catalog().quotas.of(namespace).peekable();
    if quotas.peek().is_none() {
        return Ok(());
    }
    let mut others = QuotaUse::default();
    for other in state.ledger().pods_in(namespace).filter(|other| other.uid != pod.uid) {
        others = others.plus(match giver.filter(|giver| giver.pod.uid == other.uid) {
            Some(_) if other.is_ending() => QuotaUse::default(),
            Some(giver) => QuotaUse::of_sizing(&other.spec, giver.shrinks_to),
            None => QuotaUse::of_pod(other),
        });
    }
    let own = QuotaUse::of_pod(pod).max(QuotaUse::of_sizing(&pod.spec, sizing));
    let before = quota_use(state, namespace);
    quotas.try_for_each(|quota| {
        quota.require_values(&pod.spec, Some(pod.unparked_sizing()), sizing)?;
        quota.admit(before, others, own)
    })
}

pub fn quota_use(state: &State, namespace: &str) -> QuotaUse {
    state.ledger().pods_in(namespace).fold(QuotaUse::default(), |sum, pod| sum.plus(QuotaUse::of_pod(pod)))
}
