//! How a request ends, and the reasons why it cannot go ahead.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{MemoryUsage, Resource, approximate_bytes};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// Written to the kernel and read back.
    Applied,
    /// Allocated, but not yet written in full.
    InProgress(Option<Obstacle>),
    NotAdmitted(Misfit),
    /// A later request took this one's place.
    Superseded,
}

/// Why the node does not admit a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Misfit {
    /// It would fit if other pods took less.
    Deferred(Vec<Shortfall>),
    /// It is larger than the node.
    Infeasible(Vec<Shortfall>),
    /// Also infeasible: this container would have to restart, and its processes are not ours.
    Unrestartable(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortfall {
    pub resource: Resource,
    /// The pod's whole request.
    pub requested: u64,
    /// What the other pods are charged.
    pub used: u64,
    pub allocatable: u64,
}

impl Shortfall {
    /// The largest request that would fit now.
    pub fn available(&self) -> u64 {
        self.allocatable.saturating_sub(self.used)
    }

    /// The room that must come free.
    pub fn missing(&self) -> u64 {
        self.requested.saturating_add(self.used).saturating_sub(self.allocatable)
    }
}

impl Misfit {
    pub fn shortfalls(&self) -> &[Shortfall] {
        match self {
            Self::Deferred(shortfalls) | Self::Infeasible(shortfalls) => shortfalls,
            Self::Unrestartable(_) => &[],
        }
    }

    pub fn is_deferred(&self) -> bool {
        matches!(self, Self::Deferred(_))
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Unrestartable(name) = self {
            write!(
                f,
                "the resizePolicy of container {name:?} asks for a restart, and it holds processes that resizelet did not start"
            )?;
        }
        for (index, short) in self.shortfalls().iter().enumerate() {
            let resource = short.resource;
            let [requested, used, allocatable, missing] =
                [short.requested, short.used, short.allocatable, short.missing()]
                    .map(|amount| resource.quantity(amount));
            f.write_str(if index > 0 { "; " } else { "" })?;
            if self.is_deferred() {
                write!(
                    f,
                    "{resource} is short by {missing}: the pod requests {requested}, and other pods \
                     hold {used} of the node's {allocatable}"
                )?;
            } else {
                write!(f, "the pod requests {requested} {resource}, and the whole node has {allocatable}")?;
            }
        }
        Ok(())
    }
}

/// What keeps an allocation from reaching the kernel. It is tried again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    /// Memory decreases that are not safe now.
    Held(Vec<Hold>),
    Failed(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// `None` for the pod's own cgroup.
    pub container: Option<String>,
    /// `memory.max` or `memory.high`.
    pub file: String,
    pub limit: u64,
    pub usage: MemoryUsage,
    pub frozen: bool,
}

impl Obstacle {
    /// Whether `other` is the same trouble, leaving aside the usage, which moves all the time.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Held(ours), Self::Held(theirs)) => (ours.iter().map(|hold| (&hold.container, hold.limit)))
                .eq(theirs.iter().map(|hold| (&hold.container, hold.limit))),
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

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.container {
            Some(name) => write!(f, "{} of container {name:?}", self.file)?,
            None => write!(f, "{} of the pod", self.file)?,
        }
        write!(f, " cannot go down to {}: ", approximate_bytes(self.limit))?;
        if self.frozen {
            return f.write_str("its cgroup is frozen");
        }
        if self.usage.least_safe_limit() <= self.limit {
            return write!(
                f,
                "its usage is {} ({} bytes), and the kernel could not reclaim enough of it",
                approximate_bytes(self.usage.total),
                self.usage.total
            );
        }
        let parts: Vec<String> = (self.usage.pinned_parts().iter())
            .filter(|(_, bytes)| *bytes > 0)
            .map(|(kind, bytes)| format!("{} {kind}", approximate_bytes(*bytes)))
            .collect();
        write!(
            f,
            "its usage that cannot be reclaimed is {} ({} bytes: {}), so the least that would fit \
             now is {}Mi",
            approximate_bytes(self.usage.pinned()),
            self.usage.pinned(),
            parts.join(", "),
            self.usage.least_safe_limit().div_ceil(1 << 20)
        )
    }
}
