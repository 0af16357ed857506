//! Chooses the files that a [`Dir`] keeps open: those that most resizes write or read.

use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError};

use nix::fcntl::OFlag;

use super::kept_file::{FOR_WRITING, KeptFile, read_from_start};
use super::{Dir, Error};
use crate::model::File;

const WRITTEN_FILES: [File; 3] = [File::CpuMax, File::CpuWeight, File::MemoryMax];

#[derive(Debug, Default)]
pub struct OpenFiles {
    /// Each of [`WRITTEN_FILES`] is kept from its first write.
    written: [KeptFile; 3],
    /// Each is kept from its first read.
    polled: Vec<(&'static str, KeptFile)>,
    /// `memory.high` stays open throughout a trial, even after a failure and beyond any allowance, so that it can be
    /// put back when no descriptor is left.
    memory_high: Mutex<Option<Arc<fs::File>>>,
}

impl OpenFiles {
    fn written(&self, file: File) -> Option<&KeptFile> {
        self.written.get(WRITTEN_FILES.iter().position(|&written| written == file)?)
    }

    /// Returns `None` if the file is not open.
    fn with_open<T>(
        &self,
        file: File,
        work: impl FnOnce(&fs::File) -> io::Result<T>,
    ) -> Option<io::Result<T>> {
        if file == File::MemoryHigh {
            let kept = self.memory_high.lock().unwrap_or_else(PoisonError::into_inner).clone()?;
            return Some(work(&kept));
        }
        self.written(file)?.with_open(work)
    }
}

impl Dir {
    pub(super) fn keep_memory_high_open(&self, keep: bool) -> Result<(), Error> {
        let file = keep.then(|| self.open_file(File::MemoryHigh.name(), OFlag::O_RDWR)).transpose()?;
        *self.open_files.memory_high.lock().unwrap_or_else(PoisonError::into_inner) = file.map(Arc::new);
        Ok(())
    }

    pub(super) fn write_limit(&self, file: File, text: &str) -> Result<(), Error> {
        let failed = |cause| self.error(format!("write {text:?} to"), file.name(), cause);
        let write = |open: &fs::File| open.write_all_at(text.as_bytes(), 0);
        if let Some(result) = self.open_files.with_open(file, write) {
            return result.map_err(failed);
        }
        let open = self.open_file(file.name(), OFlag::O_RDWR)?;
        write(&open).map_err(failed)?;
        if let Some(kept) = self.open_files.written(file) {
            kept.keep(open, &FOR_WRITING);
        }
        Ok(())
    }

    pub(super) fn read_limit<T>(
        &self,
        file: File,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, Error> {
        match self.open_files.with_open(file, |open| read_from_start(open, &parse)) {
            Some(Ok(parsed)) => parsed.map_err(|why| self.malformed(file.name(), why)),
            Some(Err(_)) | None => self.read_polled(file.name(), parse),
        }
    }

    /// Makes [`Dir::read_polled`] keep these files open.
    pub(super) fn with_polled_files(mut self, names: &[&'static str]) -> Self {
        self.open_files.polled = names.iter().map(|&name| (name, KeptFile::default())).collect();
        self
    }

    pub(super) fn read_polled<T>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, Error> {
        let Some((_, kept)) = self.open_files.polled.iter().find(|(polled, _)| *polled == name) else {
            return self.read_with(name, parse);
        };
        match kept.poll(|| self.open_at(name, OFlag::O_RDONLY), &parse) {
            Ok(parsed) => parsed.map_err(|why| self.malformed(name, why)),
            // A list of CPUs can be long.
            Err(cause) if cause.kind() == io::ErrorKind::FileTooLarge => self.read_with(name, parse),
            Err(cause) => Err(self.error("read", name, cause)),
        }
    }
}
