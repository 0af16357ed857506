//! Divides the daemon's file descriptors among their uses. About half are given out here, so that no number of
//! clients leaves too few for the pods' cgroups and the store.

use nix::sys::resource::{Resource, getrlimit};

pub struct DescriptorBudget {
    /// For the connections of admins, and as many again for those of the other roles.
    pub sockets: usize,
    /// For the connections of callers with no role, and as many again for TLS handshakes.
    pub unauthorized_sockets: usize,
    /// For the log streams of admins, and as many again for those of the other roles.
    pub streams: usize,
    pub open_cgroup_files: usize,
    /// For the `memory.peak` of the workloads whose usage is recorded.
    pub peak_meters: usize,
    /// For the limits above the root, and the `cpu.stat` of the containers whose usage is watched.
    pub polled_cgroup_files: usize,
}

impl DescriptorBudget {
    /// The daemon raises its soft limit to the hard one.
    pub fn of_this_process() -> Self {
        let hard_limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(_, hard)| hard);
        let share = |parts: u64| usize::try_from(hard_limit / parts).unwrap_or(usize::MAX).max(2);
        Self {
            sockets: share(8),
            unauthorized_sockets: share(32),
            streams: share(16),
            open_cgroup_files: share(16),
            peak_meters: share(32),
            polled_cgroup_files: share(32),
        }
    }
}
