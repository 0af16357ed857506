//! What clients ask for, and what workloads do.

use std::time::Duration;

use super::calls::{OpenCall, WAIT};
use super::{Chaos, WINDOW};
use crate::daemon::event_loop::{Mode, Timing};
use crate::host::Host;
use crate::model::fixtures::{MI, change, definition, key};
use crate::model::{
    Pod, PodDefinition, PreemptionPolicy, ResizePolicy, Resource, RestartPolicy, Role, SizingChange,
};
use crate::node::{Preconditions, ResizeOptions};
use crate::sim::Load;
use crate::sim::owner::unit_name;

/// Each request is its limit, so the kernel's files show how much room a pod has taken.
const TIGHT_SIZES: [&str; 9] =
    ["1 =", "2 =", "9 =", "= 100Mi", "= 200Mi", "= 400Mi", "= 900Mi", "500m 200Mi", "2 100Mi"];
const LOOSE_SIZES: [&str; 5] = ["3/- =", "= 100Mi/900Mi", "= 100Mi/250Mi", "= 50Mi/-", "- -"];
/// Only this pod gets the loose sizes, and pod-level limits.
const LOOSE_POD: &str = "c";

impl Chaos {
    pub(super) fn request(&mut self) {
        self.between_snapshots(|chaos| {
            let name = chaos.some_name();
            let open = match chaos.sim.node().find(&key(name)).cloned() {
                Ok(pod) => Some(chaos.send_change(&pod)),
                Err(_) => chaos.send_create(name),
            };
            let hangs_up = chaos.random.u8(..20) == 0;
            chaos.calls.extend(open.filter(|_| !hangs_up));
        });
    }

    /// Returns `None` for a unit that cannot be adopted now.
    fn send_create(&mut self, name: &str) -> Option<OpenCall> {
        let definition =
            if self.adopts(name) { self.adopting_definition(name) } else { self.definition(name) };
        let definition = self.with_ceiling(definition);
        let mut options = self.sim.next_create_options();
        options.adoption = self.sim.host.check_new_pod(&definition, options.creator).ok()?;
        let wait = self.pick(&[None, None, Some(WAIT), Some(Duration::MAX)]);
        // An adopted pod takes the requests that it lacks from the unit's limits, so they are not known here.
        let wait = wait.map(|wait| if self.adopts(name) { WAIT } else { wait });
        self.note(format_args!("create {name}, waiting for {wait:?}: {:?}", definition.spec));
        let waits_for_room = (wait == Some(Duration::MAX))
            .then(|| (definition.spec.priority, definition.sizing.requests(&definition.spec)));
        let call = self.sim.send(async move |daemon| daemon.create(definition, options, wait).await);
        Some(OpenCall { call, waits_for_room, has_deadline: false })
    }

    fn send_change(&mut self, pod: &Pod) -> OpenCall {
        let (key, name) = (pod.key.clone(), &pod.key.name);
        let kind = self.random.u8(..20);
        let container = format!("c{}", self.random.usize(..pod.spec.containers.len()));
        let size = if name == LOOSE_POD && self.random.bool() {
            self.pick(&LOOSE_SIZES)
        } else {
            self.pick(&TIGHT_SIZES)
        };
        match kind {
            0 | 19 if pod.status.adoption.is_some() => self.send_release(pod).into(),
            _ if kind == 0 || pod.is_ending() => {
                self.note(format_args!("delete {name}"));
                self.sim.send(async |daemon| daemon.delete(key, None, Preconditions::default()).await).into()
            }
            10.. if self.has_overrides => self.send_override(pod, &container, size),
            1 | 2 => {
                self.note(format_args!("cancel {name}"));
                self.sim.send(async |daemon| daemon.cancel(key, Default::default()).await).into()
            }
            3..6 if name == LOOSE_POD => {
                let size = self.pick(&["= =/700Mi", "= =/1Gi", "= -"]);
                self.note(format_args!("resize the pod {name} to {size}"));
                let change = SizingChange { pod: change("", size).containers[0].1, containers: Vec::new() };
                self.send_resize(pod, change, ResizeOptions::default())
            }
            _ => {
                self.note(format_args!("resize {name}/{container} to {size}"));
                self.send_resize(pod, change(&container, size), ResizeOptions::default())
            }
        }
    }

    pub(super) fn send_resize(
        &mut self,
        pod: &Pod,
        change: SizingChange,
        mut options: ResizeOptions,
    ) -> OpenCall {
        let wait = self.pick(&[None, None, Some(WAIT)]);
        let trial = (self.random.u8(..12) == 0).then(|| self.pick(&[Duration::ZERO, WINDOW * 3]));
        if let Some(window) = trial {
            self.note(format_args!("with a window of {window:?}"));
            self.rules.note_window(pod.uid, window);
        }
        self.rules.adoption.note_resize(pod, &change);
        // By the time the loop has the request, another pod may have the name.
        options.request.expected.uid = Some(pod.uid);
        let key = pod.key.clone();
        let call = self.sim.send(async move |daemon| {
            daemon.resize(key, change, options, Timing { wait, trial }, Mode::ForReal).await
        });
        OpenCall { has_deadline: wait.is_some(), ..call.into() }
    }

    fn definition(&mut self, name: &str) -> PodDefinition {
        let mut pod = definition(name, &["500m 300Mi"; 2]).flexible();
        pod.spec.containers[0].role = self.pick(&[Role::App, Role::App, Role::Init, Role::Sidecar]);
        pod.spec.restart_policy =
            self.pick(&[RestartPolicy::Always, RestartPolicy::OnFailure, RestartPolicy::Never]);
        pod.spec.priority = self.random.i32(0..3);
        if self.random.u8(..8) == 0 {
            pod.spec.preemption_policy = PreemptionPolicy::Never;
        }
        let restarts_on = self.pick(&[None, None, Some(Resource::Cpu), Some(Resource::Memory)]);
        if let Some(resource) = restarts_on.filter(|_| pod.spec.restart_policy != RestartPolicy::Never) {
            pod.spec.containers[1].resize_policy[resource] = ResizePolicy::RestartContainer;
        }
        if self.has_overrides { self.with_overrides(pod) } else { pod }
    }

    /// Draws a container's cgroup at random. Returns `None` if it does not exist.
    pub(super) fn some_cgroup(&mut self) -> Option<String> {
        let pod = self.some_name();
        let name = if self.adopts(pod) { unit_name(pod) } else { format!("{pod}/c{}", self.random.u8(..2)) };
        let exists = self.sim.kernel.state().has(&name);
        exists.then_some(name)
    }

    pub(super) fn change_usage(&mut self) {
        let Some(name) = self.some_cgroup() else { return };
        let bytes = self.random.u64(..400) * MI;
        let workload = self.pick(&[
            Load::Steady,
            Load::Steady,
            Load::Swing { bytes, period: WINDOW * 4 / 5 },
            Load::Climb { bytes_per_second: 100 * MI, up_to: bytes },
            Load::Stream,
            Load::NeedCache { bytes },
        ]);
        let (anonymous, cache) = (self.pick(&[0, bytes / 4, bytes]), self.random.u64(..200) * MI);
        self.note(format_args!("{name} has {}Mi, and does {workload:?}", anonymous / MI));
        let mut kernel = self.sim.kernel.state();
        if kernel.cgroup(&name).populated_since.is_some() {
            kernel.cgroup(&name).load = workload;
            kernel.cgroup(&name).cache = cache;
            kernel.want(&name, anonymous);
        }
    }
}
