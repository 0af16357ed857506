//! Workloads that someone else runs. They stay in their own cgroups, and resizelet only sets their limits.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::model::{
    ADOPT_ANNOTATION, CPU_PERIOD_MICROS, Capabilities, ContainerSpec, File, FileValues, OomKills,
    PerResource, PodDefinition, PodKey, PodSpec, QOS_ANNOTATION, Resource, Resources, Sizing,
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

/// Settings in an owner's own names and units, such as `CpuShares`. Only that owner's client reads them.
pub type OwnerSettings = BTreeMap<String, u64>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Adoption {
    /// The name in it is the one that the owner itself uses, not an alias or an id.
    pub owner: Owner,
    /// The workload's cgroup, as last seen. It is empty while the workload [is awaited](Self::is_awaited).
    pub path: PathBuf,
    /// Identifies that cgroup among all that have had its path. It is `None` while the workload is stopped.
    pub incarnation: Option<String>,
    /// The values of its cgroup files when it was adopted.
    pub first: FileValues,
    /// The owner's settings that gave those values.
    pub first_settings: OwnerSettings,
    /// The owner's values of the files that resizelet does not manage.
    pub left_alone: FileValues,
    /// The files that resizelet has never had to set. Whatever they hold is the owner's.
    pub untouched: Vec<File>,
    /// Nobody has named a CPU request. The pod's is a copy of its first limit, and sets no weight.
    pub cpu_request_is_copied: bool,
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

    /// The name without a unit's type or a cgroup's parents.
    pub fn short_name(&self) -> &str {
        let name = self.name.rsplit('/').next().unwrap_or_default();
        [".service", ".slice", ".scope"].iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name)
    }

    /// Says why the owner would refuse the change, on a machine with `capacity` millicores.
    pub fn unsupported_change(&self, from: &Resources, to: &Resources, capacity: u64) -> Option<String> {
        Resource::ALL
            .into_iter()
            .filter(|&resource| from.limit(resource) != to.limit(resource))
            .find_map(|resource| (self.kind.unsupported_limit)(resource, to.limit(resource), capacity))
    }
}

impl PodDefinition {
    /// A flexible pod that adopts the workload. It keeps each limit that `resources` leaves out.
    pub fn adopting(key: PodKey, owner: &Owner, resources: Resources) -> Self {
        let annotations = [(QOS_ANNOTATION, "flexible".to_owned()), (ADOPT_ANNOTATION, owner.reference())];
        let containers = vec![ContainerSpec { name: key.container_name(), ..ContainerSpec::default() }];
        Self {
            key,
            labels: BTreeMap::new(),
            annotations: annotations.map(|(key, value)| (key.to_owned(), value)).into(),
            spec: PodSpec { containers, ..PodSpec::default() },
            sizing: Sizing { pod: Resources::default(), containers: vec![resources] },
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}", self.kind.noun, self.name)
    }
}

impl Adoption {
    /// The adoption of a workload of which nothing has been seen yet.
    pub fn awaiting(owner: Owner) -> Self {
        Self {
            owner,
            path: PathBuf::new(),
            incarnation: None,
            first: FileValues::default(),
            first_settings: OwnerSettings::new(),
            left_alone: FileValues::default(),
            untouched: File::ALL.to_vec(),
            cpu_request_is_copied: false,
            unrestartable: None,
            drifted: false,
            restoring: false,
            oom_kills: OomKills::default(),
        }
    }

    /// The workload has not run since its pod was made, so nothing of it has been read or changed.
    pub fn is_awaited(&self) -> bool {
        self.path.as_os_str().is_empty()
    }

    pub fn first_limits(&self) -> PerResource<Option<u64>> {
        PerResource {
            cpu: self.first[File::CpuMax].number().map(|quota| quota.div_ceil(CPU_PERIOD_MICROS / 1000)),
            memory: self.first[File::MemoryMax].number(),
        }
    }

    pub fn is_untouched(&self, file: File) -> bool {
        self.untouched.contains(&file)
    }

    /// Whether the owner has changed a limit that nobody has named, so that the pod's copy is out of date.
    pub fn has_outdated_limit(&self) -> bool {
        let mut limits = Resource::ALL.map(File::limit_of).into_iter();
        limits.any(|file| self.is_untouched(file) && self.left_alone[file] != self.first[file])
    }

    /// What a restore makes of the `present` values: the files that resizelet has set get their first values.
    pub fn restored(&self, present: &FileValues) -> FileValues {
        let mut values = *present;
        for file in File::ALL.into_iter().filter(|&file| !self.is_untouched(file)) {
            values[file] = self.first[file];
        }
        if self.is_untouched(File::MemoryMax) { values } else { self.startable(values) }
    }

    /// Lowers what must follow the memory limit, for the owner to start the workload with `values`.
    pub fn startable(&self, mut values: FileValues) -> FileValues {
        if self.owner.kind.capabilities.protection_within_limit {
            values[File::MemoryLow] = values[File::MemoryLow].min(values[File::MemoryMax]);
        }
        values
    }

    pub fn overlaps(&self, path: &Path) -> bool {
        let are_known = !self.is_awaited() && !path.as_os_str().is_empty();
        are_known && (self.path.starts_with(path) || path.starts_with(&self.path))
    }
}
