//! How a request ends, and the reasons why it cannot go ahead.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Hold, Leftover, PodKey, Resource};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// The values were written to the kernel and read back.
    Applied,
    /// The request is allocated, but not all its values are written yet.
    InProgress(Option<Obstacle>),
    NotAdmitted(AdmissionFailure),
    /// A later request took this one's place.
    Superseded,
}

/// Why the node does not admit a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum AdmissionFailure {
    /// The request would fit if other pods took less.
    Deferred(Vec<Shortfall>),
    /// The request is deferred until the pod that it borrows from has given up the resources.
    AwaitsLender { lender: PodKey, obstacle: Option<String> },
    /// The request is larger than the node.
    Infeasible(Vec<Shortfall>),
    /// The request is infeasible, because this container would have to restart and resizelet did not start
    /// its processes.
    Unrestartable(String),
    /// The request is infeasible, because the owner of the adopted pod cannot apply it. The text says why.
    Unsupported(String),
    /// A new pod is deferred, although the node may have room for it. The text says why.
    Queued(String),
}

/// What a new pod has to wait for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Blocker {
    /// The failure is a deferral.
    Room(AdmissionFailure),
    /// The text says which quota, and how much of it is used.
    Quota(String),
    /// It would take room or quota that this pod of a higher priority waits for.
    Priority { pod: PodKey, priority: i32 },
}

impl Blocker {
    pub const NAMES: [&str; 3] = ["Room", "Quota", "Priority"];

    pub fn name(&self) -> &'static str {
        Self::NAMES[match self {
            Self::Room(_) => 0,
            Self::Quota(_) => 1,
            Self::Priority { .. } => 2,
        }]
    }

    pub fn into_failure(self) -> AdmissionFailure {
        match self {
            Self::Room(failure) => failure,
            Self::Quota(why) => AdmissionFailure::Queued(why),
            Self::Priority { pod, priority } => AdmissionFailure::Queued(format!(
                "what is free is kept for {pod}, which waits with the higher priority {priority}"
            )),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortfall {
    pub resource: Resource,
    /// This is the pod's whole request, and not only the increase.
    pub requested: u64,
    /// This is the sum of the other pods' charges, `reserved` and `leftovers`.
    pub used: u64,
    /// Other pods have reserved this much ahead of this pod.
    #[serde(default)]
    pub reserved: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leftovers: Vec<Leftover>,
    pub allocatable: u64,
}

impl Shortfall {
    /// Returns the largest request that would fit now.
    pub fn available(&self) -> u64 {
        self.allocatable.saturating_sub(self.used)
    }

    /// Returns the amount that must be freed for the request to fit.
    pub fn missing(&self) -> u64 {
        self.requested.saturating_add(self.used).saturating_sub(self.allocatable)
    }
}

impl AdmissionFailure {
    pub fn shortfalls(&self) -> &[Shortfall] {
        match self {
            Self::Deferred(shortfalls) | Self::Infeasible(shortfalls) => shortfalls,
            Self::AwaitsLender { .. } | Self::Unrestartable(_) | Self::Unsupported(_) | Self::Queued(_) => {
                &[]
            }
        }
    }

    pub fn is_deferred(&self) -> bool {
        matches!(self, Self::Deferred(_) | Self::AwaitsLender { .. } | Self::Queued(_))
    }
}

impl fmt::Display for AdmissionFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Unrestartable(name) = self {
            write!(
                f,
                "the resizePolicy of container {name:?} asks for a restart, and it holds processes that resizelet did not start; end those, and ask again"
            )?;
        } else if let Self::Unsupported(why) | Self::Queued(why) = self {
            f.write_str(why)?;
        } else if let Self::AwaitsLender { lender, obstacle } = self {
            write!(f, "it waits for {lender} to give up the room")?;
            if let Some(why) = obstacle {
                write!(f, ", where {why}")?;
            }
        }
        for (index, short) in self.shortfalls().iter().enumerate() {
            let resource = short.resource;
            let requested = resource.quantity(short.requested);
            let held_by_pods =
                short.used.saturating_sub(short.reserved).saturating_sub(Leftover::total(&short.leftovers));
            let used = resource.quantity(held_by_pods).rounded_up();
            let allocatable = resource.quantity(short.allocatable).rounded_down();
            let missing = resource.quantity(short.missing()).rounded_up();
            if index > 0 {
                f.write_str("; ")?;
            }
            if self.is_deferred() {
                write!(
                    f,
                    "{resource} is short by {missing}: the pod requests {requested}, and other pods \
                     hold {used} of the node's {allocatable}"
                )?;
                if short.reserved > 0 {
                    write!(f, " and have reserved {} more", resource.quantity(short.reserved).rounded_up())?;
                }
                if !short.leftovers.is_empty() {
                    write!(f, ", and {}", Leftover::summary(&short.leftovers))?;
                }
            } else {
                write!(f, "the pod requests {requested} {resource}, and the whole node has {allocatable}")?;
            }
        }
        Ok(())
    }
}

/// The reason why an allocation has not been applied to the kernel. The node keeps retrying.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    /// These memory decreases are not safe now.
    Held(Vec<Hold>),
    Failed(String),
}

impl Obstacle {
    pub fn holds(&self) -> &[Hold] {
        match self {
            Self::Held(holds) => holds,
            Self::Failed(_) => &[],
        }
    }

    /// Returns whether `other` is the same obstacle. The usage is ignored, because it changes all the time.
    /// Each failed trial counts as a new obstacle.
    pub fn is_like(&self, other: &Self) -> bool {
        let cooldown = |hold: &Hold| hold.trial.map(|trial| trial.cooldown);
        let is_like = |(ours, theirs): (&Hold, &Hold)| {
            ours.container == theirs.container
                && ours.limit == theirs.limit
                && cooldown(ours) == cooldown(theirs)
        };
        match (self, other) {
            (Self::Held(ours), Self::Held(theirs)) => {
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(is_like)
            }
            _ => self == other,
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(why) => f.write_str(why),
            Self::Held(holds) => {
                f.write_str(&holds.iter().map(Hold::to_string).collect::<Vec<_>>().join("; "))
            }
        }
    }
}
