//! A cgroup's memory usage by kind, and the lowest limit that is safe for it. Memory that the kernel cannot
//! reclaim is called *pinned*.

use serde::{Deserialize, Serialize};

/// A cgroup's memory at one moment, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryUsage {
    /// This is `memory.current`, which includes the page cache.
    pub total: u64,
    /// This leaves out `lazily_freed`.
    pub anonymous: u64,
    /// This is tmpfs and shared memory. The kernel counts it as cache, but cannot drop it.
    pub shared: u64,
    /// These file pages are locked in memory.
    pub locked: u64,
    /// This is the kernel memory that reclaim cannot free.
    pub kernel: u64,
    pub swapped: u64,
    /// This cache can be reclaimed only after it is written to disk.
    #[serde(default)]
    pub dirty: u64,
    /// These come from the kernel's pool of huge pages. Only `memory_hugetlb_accounting` adds them to `total`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub huge_pages: u64,
    /// These anonymous pages were given back with `MADV_FREE`, and count as cache. The workload may have written
    /// to them since, which the kernel notices only when it tries to reclaim them.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub lazily_freed: u64,
}

fn is_zero(bytes: &u64) -> bool {
    *bytes == 0
}

impl MemoryUsage {
    /// Returns the name and the size of each kind of pinned memory.
    pub fn pinned_parts(&self) -> [(&'static str, u64); 6] {
        [
            ("anonymous", self.anonymous),
            ("shared memory or tmpfs", self.shared),
            ("locked", self.locked),
            ("huge pages", self.huge_pages),
            ("kernel", self.kernel),
            ("swapped", self.swapped),
        ]
    }

    pub fn pinned(&self) -> u64 {
        self.pinned_parts().iter().fold(0, |sum, (_, bytes)| sum.saturating_add(*bytes))
    }

    /// Returns the part of `total` that reclaim can free.
    pub fn cache(&self) -> u64 {
        self.total.saturating_sub(self.pinned().saturating_sub(self.swapped))
    }

    pub fn least_safe_limit(&self) -> u64 {
        with_margin(self.pinned())
    }
}

/// Returns the lowest limit under which a workload with this much pinned memory can still run.
pub fn with_margin(pinned: u64) -> u64 {
    pinned.saturating_add(pinned / 16)
}

/// Each thread can take one more huge page before a brake stops it, however small the limit is.
const LEAST_BRAKE_DISTANCE: u64 = 32 << 20;
/// A brake is a multiple of the largest page, so that the kernel keeps it as it is written.
const BRAKE_STEP: u64 = 64 << 10;

/// Returns the `memory.high` that slows a workload down before it reaches `limit`. The kernel's delay depends
/// on the excess as a share of that value, so the distance grows with the limit.
pub fn brake_under(limit: u64) -> u64 {
    let distance = (limit / 8).max(LEAST_BRAKE_DISTANCE.min(limit / 2));
    ((limit - distance) / BRAKE_STEP).max(1) * BRAKE_STEP
}

/// Returns a limit in whole mebibytes whose brake is at `brake`, or just above.
pub fn limit_with_brake_at(brake: u64) -> u64 {
    let brake = brake.div_ceil(BRAKE_STEP).saturating_mul(BRAKE_STEP);
    let limit = brake.saturating_add(brake.div_ceil(7).max(LEAST_BRAKE_DISTANCE.min(brake)));
    limit.checked_next_multiple_of(1 << 20).unwrap_or(limit)
}

/// Counters of memory pressure since the cgroup was created.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MemoryPressure {
    /// For this long, all its processes waited for memory or the disk. It is `None` on a kernel without PSI.
    pub stalled_micros: Option<u64>,
    /// This counts the pages that were reclaimed and then needed again.
    pub refaults: u64,
    /// This is the size of those pages together.
    pub refaulted_bytes: u64,
    /// This counts the page faults that had to wait for the disk.
    pub major_faults: u64,
}
