//! Requests and pods that make the node change sizes by itself.

use std::time::Duration;

use super::Chaos;
use super::calls::OpenCall;
use crate::model::fixtures::{change, key, probe};
use crate::model::{Hook, Pod, PodDefinition, Resource};
use crate::node::{RequestOptions, ResizeOptions};
use crate::sim::script::controller;

impl Chaos {
    pub(super) fn send_override(&mut self, pod: &Pod, container: &str, size: &str) -> OpenCall {
        let (name, own_key) = (&pod.key.name, pod.key.clone());
        let options = if self.random.u8(..4) == 0 { controller() } else { RequestOptions::default() };
        self.sim.host.state().probes_pass = self.random.bool();
        self.sim.host.state().hooks_fail = self.random.u8(..4) == 0;
        match self.random.u8(..10) {
            0 | 1 => {
                self.note(format_args!("park {name}"));
                let pinned = self.pick(&[None, Some(0), Some(60 << 20)]);
                let pinned = vec![pinned; pod.spec.containers.len()];
                self.sim.send(async |daemon| daemon.park(own_key, pinned, options).await).into()
            }
            2 | 3 => {
                self.note(format_args!("wake {name}"));
                self.sim.send(async |daemon| daemon.wake(own_key, options, None).await).into()
            }
            kind => {
                let options = ResizeOptions {
                    request: options,
                    lasts: self.pick(&[None, Some(1), Some(20)]).map(Duration::from_secs),
                    lender: (kind > 5).then(|| key(self.some_name())),
                    restart: kind == 4,
                    ..ResizeOptions::default()
                };
                if options.restart {
                    self.rules.adoption.note_restart_request(pod);
                }
                let size = if options.lender.is_some() {
                    self.pick(&["700m =", "= 400Mi", "600m 350Mi"])
                } else {
                    size
                };
                self.note(format_args!("resize {name}/{container} to {size}: {options:?}"));
                self.send_resize(pod, change(container, size), options)
            }
        }
    }

    pub(super) fn with_overrides(&mut self, mut pod: PodDefinition) -> PodDefinition {
        let last = &mut pod.spec.containers[1];
        last.hook = self.random.bool().then(|| Hook::new(vec!["tell".into()], 0));
        last.readiness_probe = self.random.bool().then(|| probe(60));
        let is_boosted = self.random.bool() && !last.restarts_on(Resource::Cpu);
        if is_boosted {
            pod.annotated("startup-boost", "2x").annotated("startup-boost-timeout", "20s")
        } else {
            pod
        }
    }
}
