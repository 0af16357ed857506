//! What a kind of workload can do. The node decides by these, and never by the kind itself.
//!
//! The simulator checks the flags only in the combinations of its own pods, systemd and Docker. A kind with another needs tests of its own.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capabilities {
    /// Its cgroups lie under resizelet's cgroup root, and nobody else sets their files.
    pub in_cgroup_root: bool,
    /// Its owner starts it, and starts it again after an exit. The keeper knows nothing of it.
    pub started_by_owner: bool,
    /// Its cgroup goes away when it stops, and the next run gets a new one.
    pub stop_removes_cgroup: bool,
    /// It keeps running when its pod is removed, and is preempted only if it is marked evictable.
    pub outlives_pod: bool,
    /// A CPU quota is rounded up to a multiple of this many microseconds.
    pub cpu_quota_step_micros: u64,
    /// Its owner refuses to start it while its `memory.low` is above its memory limit.
    pub protection_within_limit: bool,
    /// Its owner also writes each of its limits to a cgroup below, so those follow a resize.
    pub repeats_limits_below: bool,
    /// A `memory.high` that is set while it is stopped is in force from its next start.
    pub keeps_memory_high: bool,
}

impl Capabilities {
    pub const STARTED_BY_RESIZELET: Self = Self {
        in_cgroup_root: true,
        started_by_owner: false,
        stop_removes_cgroup: false,
        outlives_pod: false,
        cpu_quota_step_micros: 1,
        protection_within_limit: false,
        repeats_limits_below: false,
        keeps_memory_high: true,
    };

    pub const ADOPTED: Self = Self {
        in_cgroup_root: false,
        started_by_owner: true,
        stop_removes_cgroup: true,
        outlives_pod: true,
        cpu_quota_step_micros: 1,
        protection_within_limit: false,
        repeats_limits_below: false,
        keeps_memory_high: false,
    };
}
