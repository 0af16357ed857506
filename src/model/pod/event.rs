//! Things that happened to a pod.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Author, PodKey, Uid};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// The sequence number keeps rising for the whole life of the node.
    pub sequence: u64,
    pub at: Timestamp,
    pub pod: PodKey,
    pub uid: Uid,
    pub reason: EventReason,
    pub message: String,
    /// If the message holds JSON, this says the same in words, with the old and the new values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// This is the author of the change that the event reports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<Arc<Author>>,
}

/// The reasons that Kubernetes also has are spelt as it spells them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventReason {
    Admitted,
    Started,
    Failed,
    Exited,
    ExitStatusLost,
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
    MemoryGrown,
    MemoryCeilingReached,
    CacheTooSmall,
    MemoryLeftBehind,
    CgroupDrift,
    Preempted,
    RoomReserved,
    ReservationExpired,
    Released,
    RevertScheduled,
    Reverted,
    RevertCancelled,
    Borrowed,
    Lent,
    NotGivenBack,
    Parked,
    Woken,
    Boosted,
    BoostSkipped,
    BoostEnded,
    Unhealthy,
    HookFailed,
    Recreating,
    ControllerWarning,
    NotAdopted,
    Pulling,
    Pulled,
    DeadlineExceeded,
}

impl EventReason {
    /// Returns whether the event is one that a caller could not infer from the outcome of its request.
    pub fn is_side_effect(self) -> bool {
        matches!(self, Self::RevertCancelled | Self::Borrowed | Self::HookFailed | Self::CacheTooSmall)
    }

    pub fn is_warning(self) -> bool {
        !matches!(
            self,
            Self::Admitted
                | Self::Pulling
                | Self::Pulled
                | Self::Started
                | Self::Exited
                | Self::Killing
                | Self::Released
                | Self::Preempted
                | Self::RoomReserved
                | Self::ResizeStarted
                | Self::ResizeCompleted
                | Self::MemoryGrown
                | Self::RevertScheduled
                | Self::Reverted
                | Self::RevertCancelled
                | Self::Borrowed
                | Self::Lent
                | Self::Parked
                | Self::Woken
                | Self::Boosted
                | Self::BoostEnded
        )
    }
}
