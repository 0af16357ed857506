//! Requests and limits. CPU is in millicores and memory in bytes throughout.

pub mod bandwidth;
pub mod change;
mod defaults;
pub mod effective;
pub mod files;
pub mod level;
pub mod memory;
pub mod quantity;
pub mod shares;
pub mod totals;

use std::fmt;
use std::ops::{Index, IndexMut};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::model::{Invalid, PerLevel, Quantity, reject};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    /// Returns the highest limit that the kernel accepts.
    pub const fn max_limit(self) -> u64 {
        match self {
            Self::Cpu => 175_921_860_444,
            Self::Memory => i64::MAX.unsigned_abs(),
        }
    }

    /// Returns the lowest request that the autoscaler sets. The value for CPU is the kernel's smallest quota,
    /// and is also a parked pod's limit.
    pub const fn min_request(self) -> u64 {
        match self {
            Self::Cpu => 10,
            Self::Memory => 8 << 20,
        }
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    pub const fn quantity(self, amount: u64) -> Quantity {
        Quantity { resource: self, amount }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Resource {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match Self::ALL.into_iter().find(|resource| resource.name() == text) {
            Some(resource) => Ok(resource),
            None => reject!("unknown resource {text:?}: use cpu or memory"),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerResource<T> {
    pub cpu: T,
    pub memory: T,
}

impl<T> PerResource<T> {
    pub fn from_fn(mut value: impl FnMut(Resource) -> T) -> Self {
        Self { cpu: value(Resource::Cpu), memory: value(Resource::Memory) }
    }
}

impl<T> Index<Resource> for PerResource<T> {
    type Output = T;

    fn index(&self, resource: Resource) -> &T {
        match resource {
            Resource::Cpu => &self.cpu,
            Resource::Memory => &self.memory,
        }
    }
}

impl<T> IndexMut<Resource> for PerResource<T> {
    fn index_mut(&mut self, resource: Resource) -> &mut T {
        match resource {
            Resource::Cpu => &mut self.cpu,
            Resource::Memory => &mut self.memory,
        }
    }
}

pub type Amounts = PerResource<u64>;

impl fmt::Display for Amounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [cpu, memory] = Resource::ALL.map(|resource| resource.quantity(self[resource]));
        write!(f, "cpu={cpu},memory={memory}")
    }
}

impl Amounts {
    /// Returns text such as `500m cpu and 1Gi memory`. A resource whose amount is zero is left out.
    pub fn in_words(self) -> String {
        let nonzero = Resource::ALL.into_iter().filter(|&resource| self[resource] > 0);
        nonzero
            .map(|resource| format!("{} {resource}", resource.quantity(self[resource])))
            .collect::<Vec<_>>()
            .join(" and ")
    }
}

/// One `resources` block, of a container or of a whole pod.
///
/// As in Kubernetes, an explicit zero is different from an absent value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub requests: PerResource<Option<u64>>,
    pub limits: PerResource<Option<u64>>,
}

impl Resources {
    pub fn request(&self, resource: Resource) -> u64 {
        self.requests[resource].unwrap_or(0)
    }

    /// Returns the effective limit. A limit of zero means no limit.
    pub fn limit(&self, resource: Resource) -> Option<u64> {
        self.limits[resource].filter(|&limit| limit > 0)
    }

    /// Having no limit compares as the highest limit.
    pub fn memory_limit_or_max(&self) -> u64 {
        self.limit(Resource::Memory).unwrap_or(u64::MAX)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn differs_in(&self, other: &Self, resource: Resource) -> bool {
        self.request(resource) != other.request(resource) || self.limit(resource) != other.limit(resource)
    }

    pub fn copy_from(&mut self, other: &Self, resource: Resource) {
        self.requests[resource] = other.requests[resource];
        self.limits[resource] = other.limits[resource];
    }
}

/// Everything about a pod that a resize can change. `pod` is empty unless the pod has pod-level
/// resources.
pub type Sizing = PerLevel<Resources>;
