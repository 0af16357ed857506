//! The node's capacity, and the configuration that says how pods share it.

use std::time::Duration;

use crate::model::{Amounts, Level, Pod, Protection, QosClass, ThrottlingFactor};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct NodePolicy {
    pub capacity: Amounts,
    /// The requests of all pods together may not exceed this.
    pub allocatable: Amounts,
    pub page_size: u64,
    /// This applies to pods whose annotations set no factor.
    pub throttling_factor: Option<ThrottlingFactor>,
    /// If this is set, Guaranteed pods are protected with `memory.min` and Burstable pods with `memory.low`,
    /// unless their annotations say otherwise.
    pub tiered_reservation: bool,
    /// A workload may be stalled under `memory.high` for this long. `None` means that there is no deadline.
    pub throttling_deadline: Option<Duration>,
    /// A pod that has ended stays listed for this long.
    pub finished_pod_retention: Duration,
    /// A lower memory limit is tried out for this long, unless the request gives its own window.
    pub trial_window: Duration,
    /// Pods that have ended count too, but they are removed to make way for new ones.
    pub max_pods: usize,
    /// A new pod that names an image runs it, without being asked to.
    pub runs_images: bool,
}

impl NodePolicy {
    pub fn trial_window(&self, pod: &Pod) -> Duration {
        pod.intent.trial_window.unwrap_or(self.trial_window)
    }

    pub fn protection(&self, pod: &Pod) -> Protection {
        match (pod.qos, pod.policy().protection) {
            (QosClass::BestEffort, _) => Protection::None,
            (_, Some(own)) => own,
            (QosClass::Guaranteed, None) if self.tiered_reservation => Protection::Min,
            (QosClass::Burstable, None) if self.tiered_reservation => Protection::Low,
            _ => Protection::None,
        }
    }

    pub fn throttling(&self, pod: &Pod, level: Level) -> Option<ThrottlingFactor> {
        if pod.is_unthrottled(level) {
            return None;
        }
        pod.policy().throttling.unwrap_or(self.throttling_factor)
    }
}
