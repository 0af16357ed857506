//! What the agent tells a pod's users. Each notice becomes a Kubernetes event, and counts in the metrics.

use std::fmt;
use std::time::Duration;

use crate::model::{approximate_bytes, duration_text};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    InvalidAnnotation(String),
    /// The container gets no brake and no trial, for this reason.
    LeftAlone(String),
    Grown {
        from: u64,
        to: u64,
        waited: Duration,
    },
    AtCeiling(u64),
    /// The container waits at its brake, and cannot grow for this reason.
    Throttled(String),
    BrakeLifted {
        waited: Duration,
        why: String,
    },
    Lowered {
        from: u64,
        to: u64,
    },
    Held {
        to: u64,
        why: String,
    },
}

impl Notice {
    pub const REASONS: [&str; 8] = [
        "InvalidMemoryAnnotation",
        "MemoryNotManaged",
        "MemoryGrown",
        "MemoryCeilingReached",
        "MemoryThrottled",
        "MemoryThrottleLifted",
        "MemoryLowered",
        "MemoryDecreaseHeld",
    ];

    pub fn reason(&self) -> &'static str {
        let [invalid, left_alone, grown, at_ceiling, throttled, lifted, lowered, held] = Self::REASONS;
        match self {
            Self::InvalidAnnotation(_) => invalid,
            Self::LeftAlone(_) => left_alone,
            Self::Grown { .. } => grown,
            Self::AtCeiling(_) => at_ceiling,
            Self::Throttled(_) => throttled,
            Self::BrakeLifted { .. } => lifted,
            Self::Lowered { .. } => lowered,
            Self::Held { .. } => held,
        }
    }

    pub fn is_warning(&self) -> bool {
        !matches!(self, Self::Grown { .. } | Self::Lowered { .. })
    }
}

/// The text follows the name of the container, or of the pod.
impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = |amount: &u64| approximate_bytes(*amount);
        match self {
            Self::InvalidAnnotation(why) => write!(f, "has an annotation that is ignored: {why}"),
            Self::LeftAlone(why) => write!(f, "is left alone: {why}"),
            Self::Grown { from, to, waited } => {
                write!(
                    f,
                    "has grown from {} to {} after {} at its brake",
                    bytes(from),
                    bytes(to),
                    duration_text(*waited)
                )
            }
            Self::AtCeiling(ceiling) => {
                write!(
                    f,
                    "cannot grow past its ceiling of {}, and is killed if it needs more than its limit",
                    bytes(ceiling)
                )
            }
            Self::Throttled(why) => write!(f, "waits at its brake, and cannot grow: {why}"),
            Self::BrakeLifted { waited, why } => write!(
                f,
                "has waited {} at its brake, and now has a plain limit, at which it can be killed: {why}",
                duration_text(Duration::from_secs(waited.as_secs()))
            ),
            Self::Lowered { from, to } => {
                write!(f, "has gone down from {} to {} after a trial", bytes(from), bytes(to))
            }
            Self::Held { to, why } => write!(f, "cannot go down to {}: {why}", bytes(to)),
        }
    }
}
