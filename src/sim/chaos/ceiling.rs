//! Pods with memory ceilings, and workloads that leap.

use super::Chaos;
use crate::model::fixtures::{MI, key};
use crate::model::{Change, PodDefinition, Resource, SizingChange};
use crate::node::{RequestOptions, ResizeOptions};
use crate::sim::Load;
use crate::sim::script::controller;

impl Chaos {
    pub(super) fn with_ceiling(&mut self, pod: PodDefinition) -> PodDefinition {
        let restarts = pod.spec.containers.iter().any(|container| container.restarts_on(Resource::Memory));
        if !self.has_ceilings || restarts {
            return pod;
        }
        let ceiling = self.pick(&["700Mi", "1Gi", "4Gi", "4Gi"]);
        pod.annotated("memory-ceiling", ceiling)
    }

    pub(super) fn ceiling_step(&mut self) {
        match self.random.u8(..6) {
            0 => self.change_ceiling(),
            // Only several leaps at once use up the node's room.
            1 => (0..8).for_each(|_| self.leap()),
            _ => self.leap(),
        }
    }

    fn change_ceiling(&mut self) {
        let name = self.some_name();
        let Ok(pod) = self.sim.node().find(&key(name)).cloned() else { return };
        let ceiling = self.pick(&[Change::Remove, Change::Set(500 * MI), Change::Set(2048 * MI)]);
        let request = if self.random.bool() { controller() } else { RequestOptions::default() };
        self.note(format_args!("the ceiling of {} is {ceiling:?}", pod.key.name));
        self.between_snapshots(|chaos| {
            let options = ResizeOptions { request, ceiling, ..ResizeOptions::default() };
            let call = chaos.send_resize(&pod, SizingChange::default(), options);
            chaos.calls.push(call);
        });
    }

    fn leap(&mut self) {
        let Some(name) = self.some_cgroup() else { return };
        let most = self.pick(&[1200, 3000]);
        let load = Load::Leap { bytes: self.random.u64(..most) * MI, leak: self.pick(&[0, 0, 8 * MI]) };
        self.note(format_args!("{name} does {load:?}"));
        let mut kernel = self.sim.kernel.state();
        if kernel.cgroup(&name).populated_since.is_some() {
            kernel.cgroup(&name).load = load;
        }
    }
}
