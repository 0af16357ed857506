//! The free space of the disk that holds the state folder, and how much of it logs must leave.

use std::io;
use std::path::Path;

const MOST_KEPT_FREE: u64 = 64 << 20;

#[derive(Debug, Clone, Copy)]
pub struct DiskSpace {
    pub available: u64,
    pub total: u64,
}

impl DiskSpace {
    pub fn of(path: &Path) -> io::Result<Self> {
        let disk = rustix::fs::statvfs(path)?;
        Ok(Self {
            available: disk.f_bavail.saturating_mul(disk.f_frsize),
            total: disk.f_blocks.saturating_mul(disk.f_frsize),
        })
    }

    /// A file system without a limit, such as ramfs, reports a size of zero.
    pub fn is_unlimited(self) -> bool {
        self.total == 0
    }

    /// Logs do not grow into this much free space, which is for the store and the rest of the machine.
    pub fn kept_free(self) -> u64 {
        MOST_KEPT_FREE.min(self.total / 8)
    }
}
