//! Things that happened to a pod.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{PodKey, Uid};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Counts up over the life of the node.
    pub sequence: u64,
    pub at: Timestamp,
    pub pod: PodKey,
    pub uid: Uid,
    pub reason: EventReason,
    pub message: String,
}

/// Spelt as Kubernetes spells them, where it has the event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventReason {
    Admitted,
    Started,
    Failed,
    Exited,
    OOMKilled,
    BackOff,
    Killing,
    FailedKillPod,
    ResizeStarted,
    ResizeCompleted,
    ResizeDeferred,
    ResizeInfeasible,
    ResizeError,
    ResizeWithdrawn,
    MemoryThrottled,
    MemoryThrottleLifted,
    CgroupDrift,
    Preempted,
    RoomReserved,
    ReservationExpired,
    Released,
}

impl EventReason {
    pub fn is_warning(self) -> bool {
        !matches!(
            self,
            Self::Admitted
                | Self::Started
                | Self::Exited
                | Self::Killing
                | Self::Released
                | Self::Preempted
                | Self::RoomReserved
                | Self::ResizeStarted
                | Self::ResizeCompleted
        )
    }
}
