//! Requests about adopted pods, and what their owner does meanwhile.

use super::Chaos;
use super::adoption_rules::unnamed_label;
use crate::daemon::event_loop::Answer;
use crate::model::fixtures::MI;
use crate::model::{File, FileValues, Pod, PodDefinition, ResizePolicy, Resource, Value};
use crate::node::Preconditions;
use crate::sim::client::Call;
use crate::sim::owner::{adopting, adopting_container, limits, unit_name};

/// In a run with adoption, pods of these names adopt the unit of the same name.
const ADOPTED_NAMES: [&str; 2] = ["b", "e"];

impl Chaos {
    pub(super) fn adopts(&self, name: &str) -> bool {
        self.has_adoption && ADOPTED_NAMES.contains(&name)
    }

    pub(super) fn install_missing_units(&mut self) {
        for name in ADOPTED_NAMES.map(unit_name) {
            if self.sim.host.owner.unit(&name).is_none() {
                let configured = self.configured_limits();
                self.sim.host.owner.install(&name, configured);
            }
        }
    }

    fn configured_limits(&mut self) -> FileValues {
        let mut values = self.pick(&[FileValues::default(), limits(1000, 600 * MI), limits(300, 200 * MI)]);
        values[File::MemoryLow] = Value::Number(self.pick(&[0, 50 * MI, 150 * MI]));
        values[File::CpuWeight] = Value::Number(self.pick(&[100, 500]));
        values
    }

    pub(super) fn adopting_definition(&mut self, name: &str) -> PodDefinition {
        let size = self.pick(&["500m 300Mi", "1 600Mi", "- 120Mi", "500m -", "- -"]);
        let mut pod = if self.random.bool() { adopting(name, size) } else { adopting_container(name, size) };
        for resource in Resource::ALL {
            if pod.sizing.containers[0].limit(resource).is_none() {
                pod.labels.insert(unnamed_label(resource), "true".into());
            }
        }
        pod.spec.priority = self.random.i32(0..3);
        if let Some(resource) = self.pick(&[None, None, Some(Resource::Cpu), Some(Resource::Memory)]) {
            pod.spec.containers[0].resize_policy[resource] = ResizePolicy::RestartContainer;
        }
        if self.random.u8(..3) > 0 { pod.annotated("evictable", "true") } else { pod }
    }

    pub(super) fn send_release(&mut self, pod: &Pod) -> Call<Answer> {
        let restore = self.random.bool();
        self.note(format_args!("release {}, restoring its limits: {restore}", pod.key.name));
        self.rules.adoption.note_release(pod, restore);
        let key = pod.key.clone();
        let expected = Preconditions::of_uid(pod.uid);
        self.sim.send(async move |daemon| daemon.release(key, restore, expected).await)
    }

    pub(super) fn owner_step(&mut self) {
        let name = unit_name(self.pick(&ADOPTED_NAMES));
        let owner = self.sim.host.owner.clone();
        let is_fault = self.random.u8(..4) == 0;
        let what = match self.random.u8(..20) {
            0..4 => {
                owner.stop(&name);
                owner.start(&name);
                "restarts"
            }
            4 => {
                owner.stop(&name);
                "stops"
            }
            5..9 => {
                self.install_missing_units();
                owner.start(&name);
                "starts"
            }
            9..11 => {
                owner.forget_limits(&name);
                "forgets the limits of"
            }
            11..13 => {
                let (file, value) = self.pick(&[
                    (File::MemoryMax, Value::Max),
                    (File::CpuMax, Value::Number(12_000)),
                    (File::MemoryLow, Value::Number(20 * MI)),
                    (File::MemoryMin, Value::Number(10 * MI)),
                ]);
                owner.edit(&name, file, value);
                self.note(format_args!("{file} is set to {value}"));
                "edits"
            }
            13 if is_fault => {
                owner.remove(&name);
                "removes"
            }
            13..17 => {
                if let Some(unit) = owner.state().units.get_mut(&name) {
                    unit.fails_to_start = is_fault;
                }
                if is_fault { "cannot start" } else { "can start" }
            }
            _ => {
                owner.state().is_unreachable = is_fault;
                if is_fault { "is unreachable for" } else { "is reachable for" }
            }
        };
        self.note(format_args!("the owner {what} {name}"));
    }

    pub(super) fn stop_owner_faults(&mut self) {
        self.install_missing_units();
        let mut owner = self.sim.host.owner.state();
        owner.is_unreachable = false;
        for unit in owner.units.values_mut() {
            unit.fails_to_start = false;
        }
    }

    pub(super) fn start_all_units(&mut self) {
        for name in ADOPTED_NAMES.map(unit_name) {
            self.sim.host.owner.start(&name);
        }
    }
}
