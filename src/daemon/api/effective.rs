//! Adds to a reply what the pod can really use, where that is less than its limits.

use crate::host::effective::Chains;
use crate::model::{Effective, Pod, Position, Resource, TighterLimit};
use crate::v1;

/// `shown` is how the API shows `pod`.
pub fn add_to_status(shown: &mut v1::Pod, pod: &Pod, chains: &Chains) {
    let Some(status) = &mut shown.status else { return };
    let containers = status.init_container_statuses.iter_mut().chain(&mut status.container_statuses);
    for (index, (container, chain)) in containers.zip(chains).enumerate() {
        container.effective = match chain {
            Ok(chain) => effective(pod.effective_limits(pod.actual(), index, chain)),
            Err(why) => Some(v1::EffectiveLimits { error: why.clone(), ..Default::default() }),
        };
    }
}

/// Names each limit that keeps the pod from using its desired size.
pub fn notes(pod: &Pod, chains: &Chains) -> Vec<String> {
    let mut notes = Vec::new();
    for (index, (container, chain)) in pod.spec.containers.iter().zip(chains).enumerate() {
        let name = &container.name;
        match chain {
            Ok(chain) => {
                for tighter in pod.effective_limits(&pod.intent.desired, index, chain).tighter {
                    notes.push(format!(
                        "container {name} has a tighter limit, which resizelet does not change: {tighter}"
                    ));
                }
            }
            Err(why) => notes.push(format!("container {name} may have a tighter limit elsewhere: {why}")),
        }
    }
    notes
}

fn effective(Effective { limits, tighter }: Effective) -> Option<v1::EffectiveLimits> {
    (!tighter.is_empty()).then(|| v1::EffectiveLimits {
        limits: Some(v1::ResourceList {
            cpu_millis: limits[Resource::Cpu],
            memory_bytes: limits[Resource::Memory],
        }),
        tighter: tighter.iter().map(tighter_limit).collect(),
        error: String::new(),
    })
}

fn tighter_limit(tighter: &TighterLimit) -> v1::TighterLimit {
    let position = match tighter.position {
        Position::Above => v1::CgroupPosition::Above,
        Position::Own => v1::CgroupPosition::Own,
        Position::Below => v1::CgroupPosition::Below,
    };
    v1::TighterLimit {
        cgroup_path: tighter.limit.cgroup.display().to_string(),
        position: position.into(),
        file: tighter.limit.file.name().to_owned(),
        resource: v1::Resource::from(tighter.limit.file.resource()).into(),
        amount: tighter.limit.amount,
        message: tighter.to_string(),
    }
}
