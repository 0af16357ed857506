//! Reads the CPU time of one cgroup again and again.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::kept_file::KeptFile;
use super::parse;

pub struct CpuTime {
    path: PathBuf,
    file: KeptFile,
}

impl CpuTime {
    pub fn of(cgroup: &Path) -> Self {
        Self { path: cgroup.join("cpu.stat"), file: KeptFile::default() }
    }

    /// Returns `None` while there is no cgroup. It follows a new cgroup of the same path.
    pub fn micros(&self) -> Option<u64> {
        self.file.poll(|| File::open(&self.path), |text| parse::key(text, "usage_usec")).ok()?.ok()
    }
}
