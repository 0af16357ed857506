//! Workloads that someone else runs. They stay in their own cgroups, and resizelet only sets their limits.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::model::{
    CPU_PERIOD_MICROS, Capabilities, File, FileValues, OomKills, PerResource, Resource, Resources,
};

/// What the node needs to know of a kind of owner. Each kind is defined in `host::workload`.
#[derive(Debug)]
pub struct OwnerKind {
    /// The word before the colon in a reference such as `unit:db.service`. It identifies the kind.
    pub prefix: &'static str,
    /// What messages call one of its workloads, such as "Docker container".
    pub noun: &'static str,
    pub capabilities: Capabilities,
    /// Says why the owner would refuse a new limit, on a machine with `capacity` millicores.
    pub unsupported_limit: fn(resource: Resource, limit: Option<u64>, capacity: u64) -> Option<String>,
}

impl PartialEq for OwnerKind {
    fn eq(&self, other: &Self) -> bool {
        self.prefix == other.prefix
    }
}

impl Eq for OwnerKind {}

/// Who runs an adopted workload, and the workload's name there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Owner {
    pub kind: &'static OwnerKind,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Adoption {
    /// The name in it is the one that the owner itself uses, not an alias or an id.
    pub owner: Owner,
    /// The workload's cgroup, as last seen.
    pub path: PathBuf,
    /// Identifies that cgroup among all that have had its path. It is `None` while the workload is stopped.
    pub incarnation: Option<String>,
    /// The values of its cgroup files when it was adopted.
    pub first: FileValues,
    /// The values of the files that resizelet does not manage.
    pub left_alone: FileValues,
    /// Why its owner could not start it again after a stop.
    pub unrestartable: Option<String>,
    /// Someone else has changed a limit since resizelet set it.
    pub drifted: bool,
    /// The limits are going back to `first`, and the pod is then released.
    pub restoring: bool,
    pub oom_kills: OomKills,
}

impl Owner {
    /// The text by which the adopt annotation and the API name it.
    pub fn reference(&self) -> String {
        format!("{}:{}", self.kind.prefix, self.name)
    }

    /// Says why the owner would refuse the change, on a machine with `capacity` millicores.
    pub fn unsupported_change(&self, from: &Resources, to: &Resources, capacity: u64) -> Option<String> {
        Resource::ALL
            .into_iter()
            .filter(|&resource| from.limit(resource) != to.limit(resource))
            .find_map(|resource| (self.kind.unsupported_limit)(resource, to.limit(resource), capacity))
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}", self.kind.noun, self.name)
    }
}

impl Adoption {
    pub fn first_limits(&self) -> PerResource<Option<u64>> {
        PerResource {
            cpu: self.first[File::CpuMax].number().map(|quota| quota.div_ceil(CPU_PERIOD_MICROS / 1000)),
            memory: self.first[File::MemoryMax].number(),
        }
    }

    pub fn overlaps(&self, path: &Path) -> bool {
        self.path.starts_with(path) || path.starts_with(&self.path)
    }
}
