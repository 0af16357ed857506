//! Runs the autoscaler's decisions in a closed loop with a simulated container and node.

mod ceiling;
mod long_term;
mod policies;
mod rules;
mod sampling;
mod traces;

use std::time::Duration;

use jiff::Timestamp;

use super::inputs::Inputs;
use super::node_snapshot::NodeSnapshot;
use super::pod_scaler::PodScaler;
use super::pod_snapshot::{Ceiling, PodSnapshot, PodState};
use super::signal_state::SignalState;
use super::status::RecommendationStatus;
use super::updater::{Action, Update};
use crate::formats::manifest::read_scaling_policies;
use crate::model::fixtures::{MI, definition, resources};
use crate::model::{Amounts, Invalid, Resource, Resources, ScalingPolicy, Uid, validate_resize};
use crate::sizing::recommendation::Counters;

const STEP: Duration = Duration::from_millis(250);

/// `spec` is the part of the manifest after the selector, and starts at line 6.
fn try_policy(spec: &str) -> Result<ScalingPolicy, Invalid> {
    let head = "apiVersion: autoscaling.k8s.io/v1\nkind: VerticalPodAutoscaler\nmetadata: {name: p}\nspec:\n  selector: {}";
    Ok(read_scaling_policies(format!("{head}\n  {}", spec.replace('\n', "\n  ")).as_bytes())?.remove(0))
}

fn for_all(rules: &str) -> String {
    format!("resourcePolicy: {{containerPolicies: [{{containerName: '*', {rules}}}]}}")
}

#[derive(Debug, PartialEq)]
struct RecordedAction {
    seconds_since_start: f64,
    action: Action,
    reason: String,
}

struct Simulation {
    pod: PodSnapshot,
    policy: ScalingPolicy,
    scaler: PodScaler,
    signal: SignalState,
    node: NodeSnapshot,
    now: Timestamp,
    counters: Counters,
    restart_helps: bool,
    status: RecommendationStatus,
    /// A new ceiling shows only in `pod`.
    actions: Vec<RecordedAction>,
    reserved_cpu_seconds: f64,
    throttled: Duration,
}

impl Simulation {
    /// The node has 8 CPUs and 16Gi, and no other pod.
    fn new(size: &str, policy: &str) -> Self {
        let pod = definition("p", &[size]);
        let now = Timestamp::UNIX_EPOCH;
        let allocatable = Amounts { cpu: 8000, memory: 16 << 30 };
        let charged = pod.sizing.requests(&pod.spec);
        let pod = PodSnapshot {
            uid: Uid::nil(),
            generation: 1,
            key: pod.key,
            labels: pod.labels,
            spec: pod.spec,
            adopted_target: None,
            is_flexible: false,
            is_restartable: true,
            is_boosted: false,
            ceiling: Ceiling::Unset,
            desired: pod.sizing.clone(),
            allocated: pod.sizing.clone(),
            actual: pod.sizing,
            charged,
            is_decrease_held: false,
            state: PodState::Active,
            external_change_time: None,
            ready_since: Some(now),
            running: vec![true],
            counters: vec![None],
            published: None,
        };
        Self {
            pod,
            policy: try_policy(policy).unwrap(),
            scaler: PodScaler::default(),
            signal: SignalState::NotReadYet,
            node: NodeSnapshot { capacity: allocatable, allocatable, charged, ..NodeSnapshot::default() },
            now,
            counters: Counters { is_running: true, ..Counters::default() },
            restart_helps: true,
            status: RecommendationStatus::default(),
            actions: Vec::new(),
            reserved_cpu_seconds: 0.0,
            throttled: Duration::ZERO,
        }
    }

    /// A container then dies at its limit.
    fn without_ceiling(mut self) -> Self {
        self.pod.ceiling = Ceiling::ByPerson(None);
        self
    }

    fn size(&self) -> Resources {
        self.pod.actual.containers[0]
    }

    fn seconds(&self) -> f64 {
        self.now.as_duration().as_secs_f64()
    }

    /// Runs the container for `time` with this demand. The autoscaler then takes a sample, and the node
    /// applies its update at once.
    fn step(&mut self, time: Duration, cpu_micros: u64, pinned: u64) {
        let micros = u64::try_from(time.as_micros()).unwrap();
        let quota = self.size().limit(Resource::Cpu).map_or(u64::MAX, |limit| limit * micros / 1000);
        self.counters.cpu_micros += cpu_micros.min(quota);
        if cpu_micros > quota {
            self.counters.throttled_periods += micros / 100_000;
            self.throttled += time;
        }
        let most = self.size().memory_limit_or_max().max(self.pod.ceiling.bytes().unwrap_or(0));
        let fits = pinned <= most;
        self.counters.oom_kills += u64::from(!fits);
        self.counters.pinned_bytes = if fits { pinned } else { 0 };
        self.counters.memory_bytes = self.counters.memory_bytes.max(self.counters.pinned_bytes);
        self.reserved_cpu_seconds += self.pod.charged.cpu as f64 / 1000.0 * time.as_secs_f64();
        self.now += time;
        self.pod.counters = vec![Some(self.counters)];

        let Self { pod, policy, signal, node, now, scaler, .. } = self;
        let decision = scaler.decide(Inputs { pod, policy, signal, node, now: *now });
        self.status = decision.status;
        if let Some(Update { action, reason }) = decision.update {
            self.apply(&action);
            if !matches!(action, Action::SetCeiling(_)) {
                self.actions.push(RecordedAction { seconds_since_start: self.seconds(), action, reason });
            }
        }
        self.admit();
    }

    fn run(&mut self, seconds: u64, millicores: u64, mebibytes: u64) {
        for _ in 0..seconds * 4 {
            self.step(STEP, millicores * 250, mebibytes * MI);
        }
    }

    fn apply(&mut self, action: &Action) {
        let pod = &mut self.pod;
        match action {
            Action::Resize(sizing) => {
                validate_resize(&pod.spec, pod.desired.qos_class(false), false, &pod.desired, sizing)
                    .unwrap();
                pod.desired = sizing.clone();
                pod.external_change_time = None;
            }
            Action::SetCeiling(bytes) => pod.ceiling = Ceiling::ByController(*bytes),
            Action::Restart => pod.is_decrease_held &= !self.restart_helps,
            Action::Park => pod.state = PodState::ParkedByAutoscaler,
            Action::Wake => pod.state = PodState::Active,
        }
    }

    fn admit(&mut self) {
        let Self { pod, node, .. } = self;
        let others = node.charged.saturating_sub(pod.charged);
        let wanted = pod.desired.requests(&pod.spec);
        if Resource::ALL
            .iter()
            .all(|&resource| others[resource] + wanted[resource] <= node.allocatable[resource])
        {
            pod.allocated = pod.desired.clone();
            if !(pod.is_decrease_held && pod.is_memory_decrease_pending(0)) {
                pod.actual = pod.allocated.clone();
                pod.charged = wanted;
                node.charged = Amounts::from_fn(|resource| others[resource] + wanted[resource]);
            }
        }
    }
}
