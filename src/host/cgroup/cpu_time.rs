//! Reads the CPU time of one cgroup again and again.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::open_files::{FOR_POLLING, OpenFile, read_from_start};
use super::parse;

pub struct CpuTime {
    path: PathBuf,
    file: Option<OpenFile>,
}

impl CpuTime {
    pub fn of(cgroup: &Path) -> Self {
        Self { path: cgroup.join("cpu.stat"), file: None }
    }

    /// Returns `None` while there is no cgroup. It follows a new cgroup of the same path.
    pub fn micros(&mut self) -> Option<u64> {
        let read = |file: &File| read_from_start(file, |text| parse::key(text, "usage_usec")).ok()?.ok();
        if let Some(micros) = self.file.as_deref().and_then(read) {
            return Some(micros);
        }
        self.file = None;
        let file = File::open(&self.path).ok()?;
        let micros = read(&file);
        self.file = FOR_POLLING.keep(file);
        micros
    }
}
