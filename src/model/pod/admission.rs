//! What the node has granted to a pod, refused it or taken from it.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    AdmissionFailure, Amounts, Handover, Level, Obstacle, Outcome, Pod, PodKey, Sizing, Wait,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Admission {
    pub allocated: Sizing,
    /// The room that the pod holds. It rises on allocation, and falls only after read-back.
    pub charged: Amounts,
    pub pending: Option<Pending>,
    /// Room that another pod is passing to this one. It ends with the request that it serves.
    pub handover: Option<Box<Handover>>,
    pub eviction: Option<Eviction>,
}

/// The `PodResizePending` condition: `desired` is not admitted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    #[serde(rename = "misfit")]
    pub failure: AdmissionFailure,
    pub generation: u64,
    /// This sets its place in the queue. An edit of a deferred request does not change it.
    pub since: Timestamp,
    /// The reservation ends with the request that it is for.
    #[serde(default)]
    pub reservation: Option<Reservation>,
    #[serde(default)]
    pub reservation_expired: bool,
    /// Why a deferred resize waits. It is set only in a pod that is shown to a client.
    #[serde(skip)]
    pub wait: Option<Wait>,
}

impl Pending {
    pub fn new(failure: AdmissionFailure, generation: u64, since: Timestamp) -> Self {
        Self { failure, generation, since, reservation: None, reservation_expired: false, wait: None }
    }
}

/// A reservation keeps the whole increase of a deferred resize from pods of equal and lower priority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    /// This is higher than the place of every reservation that existed when it was made.
    pub place: u64,
    pub until: Timestamp,
}

/// The `DisruptionTarget` condition: the pod ends, to make room for another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Eviction {
    pub at: Timestamp,
    pub for_pod: PodKey,
    pub for_priority: i32,
}

impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "preempted to make room for the resize of {}, which has priority {}",
            self.for_pod, self.for_priority
        )
    }
}

impl Admission {
    /// Ends the wait for room.
    pub fn stop_waiting(&mut self) {
        self.pending = None;
        self.handover = None;
    }
}

impl Pod {
    /// The room that the pod needs for its desired size, beyond what it holds.
    pub fn desired_increase(&self) -> Amounts {
        self.intent.desired.requests(&self.spec).saturating_sub(self.admission.charged)
    }

    /// Charges the pod for what its allocation has grown by.
    pub fn raise_charge(&mut self) {
        let due = self.charge_when_actuated();
        self.admission.charged =
            Amounts::from_fn(|resource| self.admission.charged[resource].max(due[resource]));
    }

    /// Whether a lower memory limit is allocated for that cgroup, and is not yet in force.
    pub fn is_lowering(&self, level: Level) -> bool {
        self.admission.allocated[level].memory_limit_or_max()
            < self.status.actuated[level].memory_limit_or_max()
    }

    /// Whether a higher memory limit is allocated for that cgroup, and is not yet in force.
    pub fn is_raising(&self, level: Level) -> bool {
        self.admission.allocated[level].memory_limit_or_max()
            > self.status.actuated[level].memory_limit_or_max()
    }

    /// Says where the pod's latest generation stands.
    pub fn outcome(&self) -> Outcome {
        match (&self.admission.pending, &self.status.in_progress) {
            (Some(pending), _) => Outcome::NotAdmitted(pending.failure.clone()),
            (None, _) if self.is_awaited() => Outcome::InProgress(Some(Obstacle::Failed(
                "its workload has not run yet, and gets its limits when it does".to_owned(),
            ))),
            (None, Some(in_progress)) => Outcome::InProgress(in_progress.obstacle.clone()),
            (None, None) => Outcome::Applied,
        }
    }

    pub fn is_evictable(&self) -> bool {
        !self.is_ending() && (!self.capabilities().outlives_pod || self.policy().evictable)
    }

    pub fn reservation(&self) -> Option<Reservation> {
        self.admission.pending.as_ref()?.reservation
    }
}
