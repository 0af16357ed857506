//! Pods, quantities and the rules about them. This layer does no I/O and knows no protobuf.
//!
//! The types that derive `Serialize` are parts of the stored format and of the keeper's protocol. Give a
//! new field a default, and never rename one.

mod history;
mod inventory;
mod names;
mod pod;
mod policy;
mod resources;
mod scheduling;

#[cfg(test)]
pub mod fixtures;

pub use history::{BUCKET_SECONDS, Bucket, HISTORY_LENGTH, POD_TARGET_PREFIX, Reading};
pub use inventory::{ComposeService, RunningWorkload, did_you_mean, is_user_slice};
pub use pod::admission::{Admission, Eviction, Pending, Reservation};
pub use pod::adoption::{Adoption, Owner, OwnerKind, OwnerSettings};
pub use pod::annotations::{
    ADOPT_ANNOTATION, Annotations, BOOST_ANNOTATION, CEILING_ANNOTATION, EVICTABLE_ANNOTATION, Protection,
    QOS_ANNOTATION, RUN_IMAGES_ANNOTATION, THROTTLING_ANNOTATION, ThrottlingFactor, is_reserved_key,
};
pub use pod::author::{Author, LastChange, Recommendation};
pub use pod::boost::{Boost, BoostAmount, BoostedRun};
pub use pod::capabilities::Capabilities;
pub use pod::ceiling::{
    BrakeStatus, BrakeWait, Grown, GrownLimits, ceiling_text, parse_ceiling, validate_ceiling,
};
pub use pod::confinement::MAX_CONFINED_GRACE_SECONDS;
pub use pod::event::{Event, EventReason};
pub use pod::hold::{FailedTrial, Hold, TrialFailure, TrialUnderWay};
pub use pod::hook::{Hook, HookCall, HookPhase, HookState};
pub use pod::image::{ImageOptions, PodImages, Pull, PullFailure, PullFailureKind, PullPolicy};
pub use pod::leftover::Leftover;
pub use pod::loan::{Handover, Loan, Timed};
pub use pod::metadata_edit::{MapEdit, MetadataEdit};
pub use pod::name::{
    DEFAULT_NAMESPACE, PodKey, Scope, check_annotation_key, check_dns_label, check_key, check_label,
    check_subdomain, closest, escape_control, is_control, namespace_or_default,
};
pub use pod::oom::{KILLED_EXIT_CODE, OomKills, OwnerExit, OwnerOom, RunEnd};
pub use pod::outcome::{AdmissionFailure, Blocker, Obstacle, Outcome, Shortfall};
pub use pod::parking::Parking;
pub use pod::readiness::{ProbeTest, ReadinessProbe};
pub use pod::run::{Exit, ExitReason, ProcessId, Run};
pub use pod::security::Security;
pub use pod::spec::{
    CallerPipe, Confinement, ContainerSpec, OtherResources, PodDefinition, PodSpec, PreemptionPolicy,
    ResizePolicy, RestartPolicy, Role,
};
pub use pod::status::{ContainerState, ContainerStatus, Decrease, FinalUsage, InProgress, Phase, Status};
pub use pod::validate::{validate_resize, validate_sizing};
pub use pod::volume::{HostPathKind, Volume, VolumeMount, VolumeSource};
pub use pod::{Creation, Credentials, Deletion, Intent, Overrides, Pod, Uid};
pub use policy::access::{Access, AccessRole, ApiLimits, Grant};
pub use policy::adoption_rule::{
    AdoptionRule, COMPOSE_PREFIX, Pattern, RULE_GENERATION_ANNOTATION, RULE_LABEL, StoredRule, is_glob,
};
pub use policy::catalog::{Catalog, NODE_CRITICAL, Namespace, NodeSettings, PriorityClass, StaticObject};
pub use policy::limit_range::{Bounds, LimitRange};
pub use policy::node::NodePolicy;
pub use policy::quota::{Dimension, PerDimension, Quota, QuotaUse};
pub use policy::scaling::{
    ContainerPolicy, HttpAddress, ScaleToZero, ScalingPolicy, SignalSource, UpdateMode,
};
pub use policy::settings::{
    check_trial_window, duration_text, parse_amounts, parse_duration, parse_long_duration, parse_pairs,
    parse_trial_window,
};
pub use resources::bandwidth::CpuBandwidth;
pub use resources::change::{Bound, Change, Difference, ResourceChanges, SizingChange};
pub use resources::effective::{
    CgroupLimit, Effective, LimitChain, LimitFile, Position, Subtree, TighterLimit,
};
pub use resources::files::{CPU_PERIOD_MICROS, CpuStat, File, FileValues, PodValues, Usage, Value};
pub use resources::level::{Level, PerLevel};
pub use resources::memory::{MemoryPressure, MemoryUsage, brake_under, limit_with_brake_at, with_margin};
pub use resources::quantity::{Quantity, approximate_bytes};
pub use resources::shares::ShareScale;
pub use resources::totals::QosClass;
pub use resources::{Amounts, PerResource, Resource, Resources, Sizing};
pub use scheduling::budget::{Budget, BudgetLimit, IntOrPercent, Requirement};
pub use scheduling::claim::{Claim, Growth, Precedence, Sums};
pub use scheduling::contract::{
    Decision, NoVictims, NoVictimsCause, NodeInfo, NodeMessage, NodeUpdate, PodInfo, SchedulerMessage,
};
pub use scheduling::wait::{Wait, summarize_pods};

/// Input that breaks a rule. The text names the cause, and the remedy where there is one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl Invalid {
    /// Prefixes the message with the place that the error is about.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}

/// Returns early with an [`Invalid`], formatted as by `format!`.
macro_rules! reject {
    ($($text:tt)*) => {
        return Err($crate::model::Invalid(format!($($text)*)).into())
    };
}
pub(crate) use reject;
