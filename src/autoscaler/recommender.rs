//! Keeps the usage history of one pod, and recommends a size for each of its containers.

use std::collections::BTreeMap;
use std::time::Duration;

use super::controlled_resource::ControlledResource;
use super::inputs::Inputs;
use super::long_term::LongTermSizes;
use crate::model::{PerResource, Resource, Resources, Role};
use crate::sizing::recommendation::{Demand, PodHistory, ResourceHistory, Size, UsageWindow};

#[derive(Default)]
pub struct Recommender {
    history: PodHistory,
    /// The key is the container's index.
    usage_windows: BTreeMap<usize, UsageWindow>,
    pub long_term: LongTermSizes,
}

impl Recommender {
    pub fn new(history: PodHistory) -> Self {
        Self { history, ..Self::default() }
    }

    pub fn history(&self) -> &PodHistory {
        &self.history
    }

    /// Adds the pod's usage to the history. Returns the observed time since the last sample.
    pub fn record_sample(&mut self, inputs: Inputs<'_>) -> Duration {
        let mut observed_time = Duration::ZERO;
        for (index, container) in inputs.pod.spec.containers.iter().enumerate() {
            if container.role != Role::Init {
                observed_time = observed_time.max(self.record_container_sample(index, inputs));
            }
        }
        observed_time
    }

    /// Makes the next sample the first of a new series, so that no rate spans a time without samples.
    pub fn pause_sampling(&mut self) {
        self.usage_windows.clear();
    }

    fn record_container_sample(&mut self, index: usize, inputs: Inputs<'_>) -> Duration {
        let Inputs { pod, policy, now, .. } = inputs;
        let name = &pod.spec.containers[index].name;
        let allocated = PerResource::from_fn(|resource| Size::of(&pod.allocated.containers[index], resource));
        let histories = self
            .history
            .entry(name.clone())
            .or_insert_with(|| PerResource::from_fn(|resource| ResourceHistory::new(allocated[resource])));
        let window = self.usage_windows.entry(index).or_default();
        let is_external = pod.external_change_time.is_some();
        for resource in Resource::ALL {
            let has_changed =
                histories[resource].record_size(allocated[resource], is_external, policy.half_life[resource]);
            if has_changed && resource == Resource::Cpu {
                window.record_new_cpu_limit();
            }
        }

        let Some(load) = pod.counters[index].and_then(|counters| window.add_sample(now, counters)) else {
            return Duration::ZERO;
        };
        let has_ceiling = pod.ceiling.bytes().is_some();
        let container_policy = policy.for_container(name);
        for resource in Resource::ALL {
            if resource == Resource::Cpu && pod.is_boosted {
                continue;
            }
            let history = &mut histories[resource];
            let limits = [allocated[resource].limit, pod.actual.containers[index].limit(resource)];
            let lowest_limit = limits.into_iter().flatten().min();
            let demand = Demand::from_load(
                resource,
                &load,
                &container_policy,
                history.baseline,
                lowest_limit,
                has_ceiling,
            );
            let desired = Size::of(&pod.desired.containers[index], resource);
            history.record_demand(demand, desired.request, load.observed_time, policy.half_life[resource]);
        }
        load.observed_time
    }

    /// Lists the resources that the policy controls and that have a history, container by container.
    pub fn controlled_resources<'a>(&'a self, inputs: Inputs<'a>) -> Vec<ControlledResource<'a>> {
        let mut controlled = Vec::new();
        for (container_index, container) in inputs.pod.spec.containers.iter().enumerate() {
            let Some(histories) = self.history.get(&container.name) else { continue };
            let container_policy = inputs.policy.for_container(&container.name);
            for resource in Resource::ALL {
                if container_policy.controls[resource] {
                    controlled.push(ControlledResource {
                        container_index,
                        container_name: &container.name,
                        resource,
                        container_policy,
                        history: &histories[resource],
                        long_term: self.long_term.get(&container.name).filter(|_| inputs.policy.uses_history),
                        inputs,
                    });
                }
            }
        }
        controlled
    }

    /// Returns the name and the recommended resources of each container that the policy controls.
    pub fn recommend(&self, inputs: Inputs<'_>) -> Vec<(String, Resources)> {
        let controlled = self.controlled_resources(inputs);
        let mut recommendations = Vec::new();
        for container in controlled.chunk_by(|a, b| a.container_index == b.container_index) {
            let mut resources = Resources::default();
            for target in container {
                target.recommended_size().write_to(&mut resources, target.resource);
            }
            recommendations.push((container[0].container_name.to_owned(), resources));
        }
        recommendations
    }
}
