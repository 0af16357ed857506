//! Chooses the next action for one pod: a resize, a ceiling, a restart, parking, waking or nothing.

use std::time::Duration;

use jiff::Timestamp;

use super::ceiling::due_ceiling;
use super::controlled_resource::ControlledResource;
use super::inputs::Inputs;
use super::pod_snapshot::PodSnapshot;
use super::proposal::propose_resize;
use super::signal_state::SignalState;
use crate::model::{Resource, Sizing, UpdateMode, approximate_bytes, duration_text};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Resize(Sizing),
    SetCeiling(u64),
    /// A restart frees the memory that holds up a decrease.
    Restart,
    Park,
    Wake,
}

impl Action {
    /// Returns the end of a log line that begins with the pod's name.
    pub fn description(&self, pod: &PodSnapshot) -> String {
        match self {
            Self::Resize(sizing) => format!("is resized to requests of {}", sizing.requests(&pod.spec)),
            Self::SetCeiling(bytes) => format!("gets a memory ceiling of {}", approximate_bytes(*bytes)),
            Self::Restart => "is restarted".to_owned(),
            Self::Park => "is parked".to_owned(),
            Self::Wake => "is woken".to_owned(),
        }
    }
}

#[derive(Debug)]
pub struct Update {
    pub action: Action,
    pub reason: String,
}

#[derive(Default)]
pub struct Plan {
    pub update: Option<Update>,
    /// The note says why there is no update, when that is normal.
    pub note: Option<String>,
    /// The warning says why the pod does not get what it needs.
    pub warning: Option<String>,
}

impl Plan {
    fn update(action: Action, reason: impl Into<String>) -> Self {
        Self { update: Some(Update { action, reason: reason.into() }), ..Self::default() }
    }

    pub fn note(note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..Self::default() }
    }

    fn warning(warning: impl Into<String>) -> Self {
        Self { warning: Some(warning.into()), ..Self::default() }
    }
}

/// Its state is about the memory decrease that the pod is waiting for, if there is one.
#[derive(Default)]
pub struct Updater {
    decrease_pending_for: Duration,
    has_restarted_for_decrease: bool,
}

impl Updater {
    pub fn record_time(&mut self, pod: &PodSnapshot, observed_time: Duration) {
        if pod.pending_memory_decreases().next().is_some() {
            self.decrease_pending_for += observed_time;
        } else {
            *self = Self::default();
        }
    }

    pub fn plan_for_active_pod(&mut self, controlled: &[ControlledResource<'_>], inputs: Inputs<'_>) -> Plan {
        let Inputs { pod, policy, signal, now, .. } = inputs;
        if policy.mode == UpdateMode::Off {
            return Plan::note("updateMode is Off, so the autoscaler only recommends");
        }
        if let Some(changed_at) = pod.external_change_time {
            let until = changed_at.saturating_add(policy.yield_for).unwrap_or(Timestamp::MAX);
            if now < until {
                return Plan::note(format!(
                    "the autoscaler yields to someone else's resize until {until:.0}"
                ));
            }
            if pod.desired != pod.actual {
                return Plan::warning(
                    "the autoscaler waits until someone else's resize is applied or cancelled",
                );
            }
        }
        if let Some(scale_to_zero) = &policy.scale_to_zero
            && let Some(ready_since) = pod.ready_since
            && signal.has_been_idle_for(scale_to_zero.idle_for, ready_since)
        {
            let reason =
                format!("its signal has shown no work for {}", duration_text(scale_to_zero.idle_for));
            return Plan::update(Action::Park, reason);
        }
        if !pod.desired.pod.is_empty() {
            return Plan::note("the pod has pod-level resources, so the autoscaler only recommends");
        }
        self.plan_resize(controlled, inputs)
    }

    fn plan_resize(&mut self, controlled: &[ControlledResource<'_>], inputs: Inputs<'_>) -> Plan {
        let timeout = inputs.policy.held_for_at_most;
        let has_timed_out = inputs.pod.is_decrease_held && self.decrease_pending_for >= timeout;
        let timeout_reason =
            has_timed_out.then(|| format!("a memory decrease has been held for {}", duration_text(timeout)));
        // A second restart would not free what the first did not, such as files in a tmpfs.
        if let Some(reason) = &timeout_reason
            && !self.has_restarted_for_decrease
            && may_restart(controlled, inputs)
        {
            self.decrease_pending_for = Duration::ZERO;
            self.has_restarted_for_decrease = true;
            return Plan::update(Action::Restart, reason);
        }
        let proposal = propose_resize(controlled, inputs, timeout_reason.as_deref());
        match proposal.resize {
            Some(resize) => Plan {
                warning: proposal.warning,
                ..Plan::update(Action::Resize(resize.sizing), resize.reason)
            },
            None => Plan {
                update: due_ceiling(controlled, inputs).map(|ceiling| Update {
                    action: Action::SetCeiling(ceiling),
                    reason: "its memory may grow that far at once".to_owned(),
                }),
                warning: timeout_reason.or(proposal.warning),
                note: None,
            },
        }
    }
}

/// Plans for a pod that the autoscaler itself has parked.
pub fn plan_for_parked_pod(Inputs { policy, signal, .. }: Inputs<'_>) -> Plan {
    if policy.mode == UpdateMode::Off || policy.scale_to_zero.is_none() {
        Plan::update(Action::Wake, "the policy no longer scales to zero")
    } else if let SignalState::Active { value } = signal {
        Plan::update(Action::Wake, format!("its signal shows work: {value}"))
    } else {
        Plan::note("the pod is parked until its signal shows work")
    }
}

/// The autoscaler never restarts a pod for a decrease of memory that the policy does not control.
fn may_restart(controlled: &[ControlledResource<'_>], Inputs { pod, policy, .. }: Inputs<'_>) -> bool {
    let controls_memory_of = |index: usize| {
        controlled.iter().any(|target| target.container_index == index && target.resource == Resource::Memory)
    };
    policy.mode == UpdateMode::InPlaceOrRecreate
        && pod.is_restartable
        && pod.desired == pod.allocated
        && pod.pending_memory_decreases().all(controls_memory_of)
}
