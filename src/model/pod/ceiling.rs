//! The memory ceiling: the node raises a pod's memory limits when they are about to be reached, and lowers them
//! again afterwards. The size that was asked for is called the *base*.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    CEILING_ANNOTATION, Invalid, Level, PerLevel, Pod, PodSpec, Quantity, Resource, Resources, Sizing, reject,
};

/// The memory limit that each cgroup has grown to, or zero.
pub type GrownLimits = PerLevel<u64>;

/// The pod's desired size is `base`, raised to `limits`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grown {
    pub base: Sizing,
    /// The base of the allocated size. It differs from `base` while a request is not admitted.
    pub allocated_base: Sizing,
    pub limits: GrownLimits,
}

/// What has happened at the pod's brakes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrakeStatus {
    pub growths: u64,
    /// The total time of the waits that have ended or lost their brake.
    pub waited: Duration,
    pub waits: Vec<BrakeWait>,
}

/// A cgroup that has come to its brake, and needs a higher limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrakeWait {
    pub level: Level,
    /// The limit that is in force.
    pub limit: u64,
    pub since: Timestamp,
    /// The deadline has passed, so the brake is off for as long as the limit is no higher.
    pub is_lifted: bool,
}

impl BrakeStatus {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn wait_of(&self, level: Level) -> Option<&BrakeWait> {
        self.waits.iter().find(|wait| wait.level == level)
    }
}

/// Parses a size or `none`.
pub fn parse_ceiling(text: &str) -> Result<Option<u64>, Invalid> {
    if text.trim() == "none" {
        return Ok(None);
    }
    match Quantity::parse(Resource::Memory, text)?.amount {
        0 => reject!("a ceiling cannot be zero; to have no ceiling, write \"none\""),
        bytes => Ok(Some(bytes)),
    }
}

/// Writes a ceiling as [`parse_ceiling`] reads it.
pub fn ceiling_text(ceiling: Option<u64>) -> String {
    ceiling.map_or("none".to_owned(), |bytes| Resource::Memory.quantity(bytes).to_string())
}

/// Checks that a pod with the base `sizing` may have this ceiling.
pub fn validate_ceiling(spec: &PodSpec, sizing: &Sizing, ceiling: u64) -> Result<(), Invalid> {
    let show = |bytes| Resource::Memory.quantity(bytes);
    if let Some(container) = spec.containers.iter().find(|own| own.restarts_on(Resource::Memory)) {
        reject!(
            "a memory ceiling cannot go with the resizePolicy of container {:?}, which restarts it for memory",
            container.name
        );
    }
    let limits = sizing.levels().filter_map(|level| Some((level, sizing[level].limit(Resource::Memory)?)));
    match limits.max_by_key(|&(_, limit)| limit) {
        None => reject!(
            "a memory ceiling needs a memory limit to grow from, and there is none; give one, as with --memory"
        ),
        Some((level, limit)) if limit > ceiling => reject!(
            "{}: the memory limit ({}) is above the memory ceiling ({}); raise the ceiling, or set it to none",
            spec.describe(level),
            show(limit),
            show(ceiling)
        ),
        Some(_) => Ok(()),
    }
}

impl Sizing {
    /// Raises each memory limit that is below its entry in `limits`, and its request by as much. A container stays
    /// within the pod-level values.
    pub fn raised_to(&self, spec: &PodSpec, limits: &GrownLimits) -> Self {
        let rise = |own: &Resources, to: u64| to.saturating_sub(own.memory_limit_or_max());
        let mut raised = self.clone();
        if rise(&self.pod, limits.pod) > 0 {
            let request = self.pod.requests.memory.unwrap_or(self.container_requests(spec, Resource::Memory));
            raised.pod.requests.memory = Some(request + rise(&self.pod, limits.pod));
            raised.pod.limits.memory = Some(limits.pod);
        }
        for (index, own) in self.containers.iter().enumerate() {
            let limit = limits.containers[index].min(raised.pod.memory_limit_or_max());
            let mut more = rise(own, limit);
            if more == 0 {
                continue;
            }
            if let Some(pod_limit) = raised.pod.limit(Resource::Memory) {
                let claimed = raised.container_requests(spec, Resource::Memory);
                more = more.min(raised.pod.requests.memory.unwrap_or(pod_limit).saturating_sub(claimed));
            } else if let Some(request) = &mut raised.pod.requests.memory {
                *request = request.saturating_add(more);
            }
            raised.containers[index].limits.memory = Some(limit);
            raised.containers[index].requests.memory = Some(own.request(Resource::Memory) + more);
        }
        raised
    }
}

impl Grown {
    /// Returns `None` if the limits raise nothing.
    pub fn if_above_base(self) -> Option<Box<Self>> {
        let raises =
            |base: &Sizing| base.levels().any(|level| self.limits[level] > base[level].memory_limit_or_max());
        (raises(&self.base) || raises(&self.allocated_base)).then(|| Box::new(self))
    }
}

impl Pod {
    /// Each memory limit of the pod may grow up to this.
    pub fn ceiling(&self) -> Option<u64> {
        parse_ceiling(self.intent.annotations.get(CEILING_ANNOTATION)?).ok()?
    }

    /// The desired size without its growth.
    pub fn base(&self) -> &Sizing {
        self.overrides.grown.as_ref().map_or(&self.intent.desired, |grown| &grown.base)
    }

    /// The allocated size without its growth and its boost.
    pub fn allocated_base(&self) -> Sizing {
        match &self.overrides.grown {
            Some(grown) => grown.allocated_base.clone(),
            None => self.without_boost(&self.admission.allocated),
        }
    }

    pub fn grown_limits(&self) -> GrownLimits {
        match &self.overrides.grown {
            Some(grown) => grown.limits.clone(),
            None => PerLevel { pod: 0, containers: vec![0; self.spec.containers.len()] },
        }
    }

    /// The growth that stays when a request makes `base` the pod's base. Growth that has no room must not keep
    /// that request waiting, so it is dropped, and asked for again if it is still needed.
    pub fn growth_on(&self, base: &Sizing) -> Option<Box<Grown>> {
        let mut grown = Grown::clone(self.overrides.grown.as_ref()?);
        let ceiling = self.ceiling().unwrap_or(0);
        for level in base.levels() {
            grown.limits[level] = grown.limits[level].min(ceiling);
            if *base != grown.base {
                grown.limits[level] =
                    grown.limits[level].min(self.admission.allocated[level].memory_limit_or_max());
            }
        }
        Grown { base: base.clone(), ..grown }.if_above_base()
    }

    /// The size that the pod desires once a request has made `base` its base.
    pub fn with_growth(&self, base: &Sizing) -> Sizing {
        self.growth_on(base).map_or_else(|| base.clone(), |grown| base.raised_to(&self.spec, &grown.limits))
    }

    /// Whether a request is not admitted. Growth that waits for room does not count.
    pub fn has_pending_request(&self) -> bool {
        self.admission.pending.is_some()
            && self.overrides.grown.as_ref().is_none_or(|grown| grown.base != grown.allocated_base)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::{MI, definition, resources, seeded};
    use crate::model::validate_sizing;

    #[test]
    fn a_request_rises_by_as_much_as_its_limit() {
        let pod = definition("web", &["1 100Mi/200Mi", "- 50Mi/-", "- 64Mi"]);
        let limits = PerLevel { pod: 0, containers: vec![500 * MI, 500 * MI, 32 * MI] };
        let raised = pod.sizing.raised_to(&pod.spec, &limits);
        assert_eq!(raised.containers, ["1 400Mi/500Mi", "- 50Mi/-", "- 64Mi"].map(resources));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_raised_size_is_valid(
            pod_level in prop::sample::select(vec!["- -", "- 300Mi/-", "- -/400Mi", "- 200Mi/400Mi", "- 400Mi"]),
            limits in prop::array::uniform3(0..1000 * MI),
        ) {
            let mut pod = definition("web", &["- 100Mi/200Mi", "- 100Mi"]);
            pod.sizing.pod = resources(pod_level);
            let limits = PerLevel { pod: limits[0], containers: limits[1..].to_vec() };
            let raised = pod.sizing.raised_to(&pod.spec, &limits);
            prop_assert_eq!(validate_sizing(&pod.spec, &raised), Ok(()));
        }
    }
}
