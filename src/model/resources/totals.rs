//! Adds up a pod's containers to its effective requests and limits, and derives its QoS class.

use serde::{Deserialize, Serialize};

use crate::model::{Amounts, PerResource, PodSpec, Resource, Resources, Role, Sizing};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum QosClass {
    Guaranteed,
    Burstable,
    BestEffort,
}

impl Sizing {
    /// Returns the most that the containers need at one time. That is either all app containers and sidecars
    /// together, or one init container and the sidecars that started before it.
    pub(super) fn peak(&self, spec: &PodSpec, amount: impl Fn(&Resources) -> u64) -> u64 {
        let mut running = 0_u64;
        let mut peak = 0_u64;
        for (container, resources) in spec.containers.iter().zip(&self.containers) {
            let with_this = running.saturating_add(amount(resources));
            peak = peak.max(with_this);
            if container.role != Role::Init {
                running = with_this;
            }
        }
        peak
    }

    pub fn container_requests(&self, spec: &PodSpec, resource: Resource) -> u64 {
        self.peak(spec, |resources| resources.request(resource))
    }

    /// Returns the pod's effective requests, which admission counts against the node.
    pub fn requests(&self, spec: &PodSpec) -> Amounts {
        Amounts::from_fn(|resource| {
            let own = self.pod.requests[resource];
            with_overhead(spec, resource, own.unwrap_or_else(|| self.container_requests(spec, resource)))
        })
    }

    /// Returns the limit of the pod's cgroup. Without a pod-level limit, there is one only if every container
    /// has one.
    pub fn limit(&self, spec: &PodSpec, resource: Resource) -> Option<u64> {
        let limit = self.pod.limit(resource).or_else(|| self.container_limits(spec, resource))?;
        Some(with_overhead(spec, resource, limit))
    }

    /// Returns the most that the containers' limits add up to at one time, if each container has one.
    pub(super) fn container_limits(&self, spec: &PodSpec, resource: Resource) -> Option<u64> {
        let all_limited = self.containers.iter().all(|resources| resources.limit(resource).is_some());
        all_limited.then(|| self.peak(spec, |resources| resources.limit(resource).unwrap_or(0)))
    }

    pub fn totals(&self, spec: &PodSpec) -> Resources {
        let requests = self.requests(spec);
        Resources {
            requests: PerResource::from_fn(|resource| {
                Some(requests[resource]).filter(|&request| request > 0)
            }),
            limits: PerResource::from_fn(|resource| self.limit(spec, resource)),
        }
    }

    pub fn qos_class(&self, flexible: bool) -> QosClass {
        if flexible {
            return QosClass::Burstable;
        }
        let deciding = if self.pod.is_empty() { &self.containers[..] } else { &[self.pod][..] };
        let mut is_best_effort = true;
        let mut is_guaranteed = true;
        for resources in deciding {
            for resource in Resource::ALL {
                let request = resources.request(resource);
                let limit = resources.limit(resource);
                is_best_effort &= request == 0 && limit.is_none();
                is_guaranteed &= limit == Some(request);
            }
        }
        if is_best_effort {
            QosClass::BestEffort
        } else if is_guaranteed {
            QosClass::Guaranteed
        } else {
            QosClass::Burstable
        }
    }

    /// Returns a container's resources, with the pod-level limit in place of any limit that it lacks.
    pub fn with_inherited_limits(&self, container: usize) -> Resources {
        let own = self.containers[container];
        let limits = PerResource::from_fn(|resource| own.limit(resource).or(self.pod.limit(resource)));
        Resources { limits, ..own }
    }
}

fn with_overhead(spec: &PodSpec, resource: Resource, amount: u64) -> u64 {
    amount.saturating_add(spec.overhead[resource]).min(resource.max_limit())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::{definition, resources, seeded};

    fn with_roles(containers: &[(Role, &str)]) -> (PodSpec, Sizing) {
        let sizes: Vec<&str> = containers.iter().map(|(_, size)| *size).collect();
        let mut pod = definition("p", &sizes);
        for (container, (role, _)) in pod.spec.containers.iter_mut().zip(containers) {
            container.role = *role;
        }
        (pod.spec, pod.sizing)
    }

    #[test]
    fn an_init_container_counts_beside_earlier_sidecars() {
        let (mut spec, sizing) = with_roles(&[
            (Role::Sidecar, "100m -"),
            (Role::Init, "1 -"),
            (Role::App, "500m -"),
            (Role::App, "300m -"),
        ]);
        spec.overhead.cpu = 50;
        assert_eq!(sizing.requests(&spec).cpu, 1150);
        assert_eq!(sizing.limit(&spec, Resource::Cpu), Some(1150));
        assert_eq!(sizing.limit(&spec, Resource::Memory), None);
    }

    #[test]
    fn classes_follow_requests_and_limits() {
        for (sizes, class) in [
            (&["- -"][..], QosClass::BestEffort),
            (&["0 0"], QosClass::BestEffort),
            (&["1 1Gi"], QosClass::Guaranteed),
            (&["1 1Gi", "- -"], QosClass::Burstable),
            (&["1/2 1Gi"], QosClass::Burstable),
            (&["1 -"], QosClass::Burstable),
        ] {
            let sizing = definition("p", sizes).sizing;
            assert_eq!(sizing.qos_class(false), class, "{sizes:?}");
            assert_eq!(sizing.qos_class(true), QosClass::Burstable);
        }
    }

    #[test]
    fn pod_level_resources_decide_class_and_totals() {
        let mut pod = definition("p", &["100m/- -", "- -"]);
        pod.sizing.pod = resources("-/2 -/1Gi");
        let sizing = pod.sizing.with_container_defaults().with_pod_defaults(&pod.spec, None);
        assert_eq!(sizing.pod, resources("100m/2 1Gi"));
        assert_eq!(sizing.limit(&pod.spec, Resource::Cpu), Some(2000));
        let equal = Sizing { pod: resources("2 1Gi"), ..sizing };
        assert_eq!(equal.qos_class(false), QosClass::Guaranteed);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn totals_match_the_upstream_formula(
            inits in prop::collection::vec((any::<bool>(), 1..5000_u64), 0..5),
            apps in prop::collection::vec(1..5000_u64, 1..4),
            overhead in 0..100_u64,
        ) {
            let sidecars_before = |end: usize| inits[..end].iter().filter(|init| init.0).map(|init| init.1).sum::<u64>();
            let steady = apps.iter().sum::<u64>() + sidecars_before(inits.len());
            let init_peak = (0..inits.len()).filter(|&i| !inits[i].0).map(|i| inits[i].1 + sidecars_before(i)).max();

            let roles = inits.iter().map(|&(sidecar, cpu)| (if sidecar { Role::Sidecar } else { Role::Init }, cpu));
            let all: Vec<_> = roles.chain(apps.iter().map(|&cpu| (Role::App, cpu))).map(|(role, cpu)| (role, format!("{cpu}m -"))).collect();
            let (mut spec, sizing) = with_roles(&all.iter().map(|(role, size)| (*role, &**size)).collect::<Vec<_>>());
            spec.overhead.cpu = overhead;

            let expected = steady.max(init_peak.unwrap_or(0)) + overhead;
            prop_assert_eq!(sizing.requests(&spec).cpu, expected);
            prop_assert_eq!(sizing.limit(&spec, Resource::Cpu), Some(expected));
        }
    }
}
