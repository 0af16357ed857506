//! The limit that a container can really use. The kernel enforces the lowest limit on the way from a
//! process to the top of the hierarchy, and resizelet sets only one cgroup on that way.

#[cfg(test)]
mod tests;

use std::fmt;
use std::path::PathBuf;

use crate::model::{File, PerResource, Pod, Resource, Sizing, approximate_bytes};

/// The kernel rounds a memory limit down to a page, so a smaller difference means nothing.
const LARGEST_PAGE: u64 = 64 << 10;
/// A slice can hold any number of units that have limits of their own.
const MAX_NAMED_BELOW: usize = 8;

/// A cgroup file that bounds what processes can use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LimitFile {
    CpuMax,
    Cpuset,
    MemoryMax,
    MemoryHigh,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CgroupLimit {
    pub cgroup: PathBuf,
    pub file: LimitFile,
    /// This is in millicores or bytes.
    pub amount: u64,
}

/// A cgroup, with those below it that hold a process.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Subtree {
    pub limits: Vec<CgroupLimit>,
    /// Whether it holds a process that is in none of `children`.
    pub has_other_processes: bool,
    pub children: Vec<Subtree>,
}

/// The limits of all the cgroups that a container's processes are in.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LimitChain {
    pub above: Vec<CgroupLimit>,
    pub own: Subtree,
}

/// Where a cgroup lies, seen from the container's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Above,
    Own,
    Below,
}

/// A limit that resizelet does not set, and that is lower than the container's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TighterLimit {
    pub limit: CgroupLimit,
    pub position: Position,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Effective {
    /// The most that all the container's processes can use together.
    pub limits: PerResource<Option<u64>>,
    /// The lowest of each resource comes first.
    pub tighter: Vec<TighterLimit>,
}

impl LimitFile {
    pub const fn name(self) -> &'static str {
        match self {
            Self::CpuMax => File::CpuMax.name(),
            Self::Cpuset => "cpuset.cpus",
            Self::MemoryMax => File::MemoryMax.name(),
            Self::MemoryHigh => File::MemoryHigh.name(),
        }
    }

    pub const fn resource(self) -> Resource {
        match self {
            Self::CpuMax | Self::Cpuset => Resource::Cpu,
            Self::MemoryMax | Self::MemoryHigh => Resource::Memory,
        }
    }
}

impl CgroupLimit {
    fn is_lower_than(&self, limit: Option<u64>) -> bool {
        let rounding = if self.file.resource() == Resource::Memory { LARGEST_PAGE } else { 1 };
        limit.is_none_or(|limit| self.amount.saturating_add(rounding) <= limit)
    }
}

impl Subtree {
    /// The most that its processes can use together.
    fn most(&self, resource: Resource) -> Option<u64> {
        lowest(&self.limits, resource).into_iter().chain(self.most_in_children(resource)).min()
    }

    fn most_in_children(&self, resource: Resource) -> Option<u64> {
        if self.has_other_processes || self.children.is_empty() {
            return None;
        }
        self.children.iter().try_fold(0_u64, |sum, child| Some(sum.saturating_add(child.most(resource)?)))
    }

    fn limits_below(&self) -> Vec<&CgroupLimit> {
        self.children.iter().flat_map(|child| child.limits.iter().chain(child.limits_below())).collect()
    }
}

fn lowest<'a>(limits: impl IntoIterator<Item = &'a CgroupLimit>, resource: Resource) -> Option<u64> {
    limits.into_iter().filter(|limit| limit.file.resource() == resource).map(|limit| limit.amount).min()
}

impl Pod {
    /// What a container can use under `sizing`, and each limit that stands in the way of more.
    pub fn effective_limits(&self, sizing: &Sizing, container: usize, chain: &LimitChain) -> Effective {
        let own = &sizing.containers[container];
        let granted = sizing.with_inherited_limits(container).limits;
        // The limits above the cgroup root are the size of the node, which any ceiling may exceed.
        let ceiling = self.ceiling().filter(|_| !self.capabilities().in_cgroup_root);
        let most =
            PerResource { memory: granted.memory.map(|limit| limit.max(ceiling.unwrap_or(0))), ..granted };
        let is_tighter = |limit: &&CgroupLimit| limit.is_lower_than(most[limit.file.resource()]);
        let mut below: Vec<_> = chain.own.limits_below().into_iter().filter(is_tighter).collect();
        if self.capabilities().repeats_limits_below {
            let actual = self.actual().containers[container].limits;
            below.retain(|limit| limit.is_lower_than(actual[limit.file.resource()]));
        }
        let in_children = PerResource::from_fn(|resource| {
            chain.own.most_in_children(resource).filter(|_| lowest(below.clone(), resource).is_some())
        });
        // The limits on and above the cgroup root are the size of the node. To a container that has no limit,
        // they are news only if they are lower than its request, or than what would be shown without them.
        let is_size_of_node = |limit: &CgroupLimit| {
            let resource = limit.file.resource();
            let expected = own.request(resource).max(in_children[resource].unwrap_or(0));
            self.capabilities().in_cgroup_root
                && granted[resource].is_none()
                && !limit.is_lower_than(Some(expected))
        };
        let above: Vec<_> =
            chain.above.iter().filter(is_tighter).filter(|limit| !is_size_of_node(limit)).collect();
        let in_own: Vec<_> =
            chain.own.limits.iter().filter(is_tighter).filter(|limit| !self.sets(limit.file)).collect();

        let limits = PerResource::from_fn(|resource| {
            let outside = lowest(above.iter().chain(&in_own).copied(), resource);
            [granted[resource], outside, in_children[resource]].into_iter().flatten().min()
        });
        below.sort_by_key(|limit| limit.amount);
        let mut tighter = Vec::new();
        for resource in Resource::ALL {
            let first = tighter.len();
            for (position, limits, count) in [
                (Position::Above, &above, usize::MAX),
                (Position::Own, &in_own, usize::MAX),
                (Position::Below, &below, MAX_NAMED_BELOW),
            ] {
                let named = limits.iter().filter(|limit| limit.file.resource() == resource).take(count);
                tighter.extend(named.map(|&limit| TighterLimit { limit: limit.clone(), position }));
            }
            tighter[first..].sort_by_key(|tighter| tighter.limit.amount);
        }
        Effective { limits, tighter }
    }

    /// Whether resizelet sets this file of a container's cgroup. Another value in it is drift.
    fn sets(&self, file: LimitFile) -> bool {
        match file {
            LimitFile::CpuMax | LimitFile::MemoryMax => true,
            LimitFile::MemoryHigh => self.capabilities().in_cgroup_root || self.policy().throttling.is_some(),
            LimitFile::Cpuset => false,
        }
    }
}

/// The text says what happens to "it", the container, and why.
impl fmt::Display for TighterLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let CgroupLimit { cgroup, file, amount } = &self.limit;
        let amount = match file.resource() {
            Resource::Cpu => format!("{} cpu", Resource::Cpu.quantity(*amount)),
            Resource::Memory => format!("{} memory", approximate_bytes(*amount)),
        };
        let effect = match file {
            LimitFile::CpuMax => "throttled at",
            LimitFile::Cpuset => "confined to",
            LimitFile::MemoryMax => "killed at",
            LimitFile::MemoryHigh => "stalled at",
        };
        let (subject, position) = match self.position {
            Position::Above => ("it is", "a cgroup above it"),
            Position::Own => ("it is", "its own cgroup"),
            Position::Below => ("processes of it are", "a cgroup below its own"),
        };
        let (file, cgroup) = (file.name(), cgroup.display());
        write!(f, "{subject} {effect} {amount} by {file} of {cgroup}, {position}")
    }
}
