//! Reads what a pod's annotations ask of each container.

use std::collections::BTreeMap;

use super::pod::{Container, Kind, Pod, TARGET_ANNOTATION};
use crate::model::{
    CEILING_ANNOTATION, Invalid, Quantity, Resource, approximate_bytes, parse_ceiling, reject,
};

/// A runtime cannot start a container again under much less.
const LEAST_TARGET: u64 = 6 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Policy {
    pub ceiling: Option<u64>,
    pub target: Option<u64>,
}

/// It has an entry for each container of which something is asked, by its name.
pub type Policies = BTreeMap<String, Policy>;

pub fn of(pod: &Pod) -> Result<Policies, Invalid> {
    let ceiling = pod.ceiling.as_deref().map_or(Ok(None), parse_ceiling);
    let ceiling = ceiling.map_err(|why| why.within(CEILING_ANNOTATION))?;
    if ceiling.is_none() && pod.target.is_none() {
        return Ok(Policies::new());
    } else if let Some(why) = pod.why_fixed {
        reject!("its containers cannot be resized, because {why}");
    }
    let limited = with_limit(pod)?;
    let targets = pod.target.as_deref().map_or(Ok(BTreeMap::new()), |text| targets(text, &limited, ceiling));
    let targets = targets.map_err(|why| why.within(TARGET_ANNOTATION))?;
    let mut policies = Policies::new();
    for Container { name, restarts_on_resize, .. } in limited {
        let policy = Policy { ceiling, target: targets.get(name.as_str()).copied() };
        if policy == Policy::default() {
            continue;
        } else if *restarts_on_resize {
            reject!(
                "container {name:?} has the resizePolicy RestartContainer for memory, so a resize would end it"
            );
        }
        policies.insert(name.clone(), policy);
    }
    Ok(policies)
}

/// It returns at least one container.
fn with_limit(pod: &Pod) -> Result<Vec<&Container>, Invalid> {
    let mut limited = Vec::new();
    for container in pod.containers.iter().filter(|own| own.kind != Kind::Init) {
        let size = container
            .size
            .clone()
            .map_err(|why| why.within(format_args!("container {:?}", container.name)))?;
        limited.extend(size.map(|_| container));
    }
    if limited.is_empty() {
        reject!("no container has a memory limit");
    }
    Ok(limited)
}

/// Reads `256Mi` or `app=256Mi,proxy=64Mi`.
fn targets<'a>(
    text: &str,
    limited: &[&'a Container],
    ceiling: Option<u64>,
) -> Result<BTreeMap<&'a str, u64>, Invalid> {
    let names = || limited.iter().map(|own| own.name.as_str());
    let listed = names().collect::<Vec<_>>().join(", ");
    let mut targets = BTreeMap::new();
    for entry in text.split(',') {
        let (name, amount) = match (entry.split_once('='), limited) {
            (Some((given, amount)), _) => match names().find(|name| *name == given.trim()) {
                Some(name) => (name, amount),
                None => {
                    reject!("{:.70?} is not among the containers with a memory limit: {listed}", given.trim())
                }
            },
            (None, [only]) => (only.name.as_str(), entry),
            (None, _) => {
                reject!("write it as NAME=SIZE, since several containers have a memory limit: {listed}")
            }
        };
        let bytes = Quantity::parse(Resource::Memory, amount)?.amount;
        if bytes < LEAST_TARGET {
            reject!(
                "{} is below the least limit, {}",
                approximate_bytes(bytes),
                approximate_bytes(LEAST_TARGET)
            );
        } else if let Some(ceiling) = ceiling.filter(|&ceiling| ceiling < bytes) {
            reject!("{} is above the ceiling of {}", approximate_bytes(bytes), approximate_bytes(ceiling));
        } else if targets.insert(name, bytes).is_some() {
            reject!("it gives container {name:?} two sizes");
        }
    }
    Ok(targets)
}
