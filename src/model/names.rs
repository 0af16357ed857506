//! The names under which users see the model's enums.
//!
//! Scripts match on these names, so they stay the same when a variant is renamed.

use crate::model::{
    EventReason, ExitReason, HostPathKind, PreemptionPolicy, PullFailureKind, PullPolicy, QosClass,
    ResizePolicy, RestartPolicy,
};

impl EventReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Admitted => "Admitted",
            Self::Started => "Started",
            Self::Failed => "Failed",
            Self::Exited => "Exited",
            Self::ExitStatusLost => "ExitStatusLost",
            Self::OOMKilled => "OOMKilled",
            Self::BackOff => "BackOff",
            Self::Killing => "Killing",
            Self::FailedKillPod => "FailedKillPod",
            Self::ResizeStarted => "ResizeStarted",
            Self::ResizeCompleted => "ResizeCompleted",
            Self::ResizeDeferred => "ResizeDeferred",
            Self::ResizeInfeasible => "ResizeInfeasible",
            Self::ResizeError => "ResizeError",
            Self::ResizeWithdrawn => "ResizeWithdrawn",
            Self::MemoryThrottled => "MemoryThrottled",
            Self::MemoryThrottleLifted => "MemoryThrottleLifted",
            Self::MemoryGrown => "MemoryGrown",
            Self::MemoryCeilingReached => "MemoryCeilingReached",
            Self::CacheTooSmall => "CacheTooSmall",
            Self::MemoryLeftBehind => "MemoryLeftBehind",
            Self::CgroupDrift => "CgroupDrift",
            Self::Preempted => "Preempted",
            Self::RoomReserved => "RoomReserved",
            Self::ReservationExpired => "ReservationExpired",
            Self::Released => "Released",
            Self::RevertScheduled => "RevertScheduled",
            Self::Reverted => "Reverted",
            Self::RevertCancelled => "RevertCancelled",
            Self::Borrowed => "Borrowed",
            Self::Lent => "Lent",
            Self::NotGivenBack => "NotGivenBack",
            Self::Parked => "Parked",
            Self::Woken => "Woken",
            Self::Boosted => "Boosted",
            Self::BoostSkipped => "BoostSkipped",
            Self::BoostEnded => "BoostEnded",
            Self::Unhealthy => "Unhealthy",
            Self::HookFailed => "HookFailed",
            Self::Recreating => "Recreating",
            Self::ControllerWarning => "ControllerWarning",
            Self::NotAdopted => "NotAdopted",
            Self::Pulling => "Pulling",
            Self::Pulled => "Pulled",
            Self::DeadlineExceeded => "DeadlineExceeded",
        }
    }
}

impl ExitReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Completed => "Completed",
            Self::Error => "Error",
            Self::OOMKilled => "OOMKilled",
            Self::StartError => "StartError",
            Self::Unknown => "Unknown",
        }
    }
}

impl QosClass {
    pub fn name(self) -> &'static str {
        match self {
            Self::Guaranteed => "Guaranteed",
            Self::Burstable => "Burstable",
            Self::BestEffort => "BestEffort",
        }
    }
}

impl PreemptionPolicy {
    pub const ALL: [Self; 2] = [Self::PreemptLowerPriority, Self::Never];

    pub fn name(self) -> &'static str {
        match self {
            Self::PreemptLowerPriority => "PreemptLowerPriority",
            Self::Never => "Never",
        }
    }
}

impl RestartPolicy {
    pub const ALL: [Self; 3] = [Self::Always, Self::OnFailure, Self::Never];

    pub fn name(self) -> &'static str {
        match self {
            Self::Always => "Always",
            Self::OnFailure => "OnFailure",
            Self::Never => "Never",
        }
    }
}

impl ResizePolicy {
    pub const ALL: [Self; 2] = [Self::NotRequired, Self::RestartContainer];

    pub fn name(self) -> &'static str {
        match self {
            Self::NotRequired => "NotRequired",
            Self::RestartContainer => "RestartContainer",
        }
    }
}

impl PullPolicy {
    pub const NAMES: [(&str, Self); 3] =
        [("Always", Self::Always), ("IfNotPresent", Self::IfNotPresent), ("Never", Self::Never)];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

impl PullFailureKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pull => "ErrImagePull",
            Self::NeverPull => "ErrImageNeverPull",
            Self::Mount => "CreateContainerError",
        }
    }
}

impl HostPathKind {
    pub const NAMES: [(&str, Self); 6] = [
        ("", Self::Any),
        ("Directory", Self::Directory),
        ("DirectoryOrCreate", Self::DirectoryOrCreate),
        ("File", Self::File),
        ("FileOrCreate", Self::FileOrCreate),
        ("Socket", Self::Socket),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;

    /// Reads each name as the store does, so the stored names are pinned too.
    fn assert_names<T: DeserializeOwned>(name_of: fn(T) -> &'static str, released_names: &str) {
        for name in released_names.split_whitespace() {
            let variant = serde_json::from_value(name.into()).unwrap();
            assert_eq!(name_of(variant), name);
        }
    }

    #[test]
    fn released_names_do_not_change() {
        assert_names(
            EventReason::name,
            "Admitted Started Failed Exited ExitStatusLost OOMKilled BackOff Killing FailedKillPod ResizeStarted \
             ResizeCompleted ResizeDeferred ResizeInfeasible ResizeError ResizeWithdrawn MemoryThrottled \
             MemoryThrottleLifted CgroupDrift Preempted RoomReserved ReservationExpired Released \
             RevertScheduled Reverted RevertCancelled Borrowed Lent NotGivenBack Parked Woken Boosted \
             BoostSkipped BoostEnded Unhealthy HookFailed Recreating ControllerWarning",
        );
        assert_names(ExitReason::name, "Completed Error OOMKilled StartError Unknown");
        assert_names(QosClass::name, "Guaranteed Burstable BestEffort");
        assert_names(PreemptionPolicy::name, "PreemptLowerPriority Never");
        assert_names(RestartPolicy::name, "Always OnFailure Never");
        assert_names(ResizePolicy::name, "NotRequired RestartContainer");
    }
}
