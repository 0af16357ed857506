//! Keeps open the files that most resizes write. Opening one costs several times as much as using it.

use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use nix::fcntl::OFlag;

use super::{Dir, Error};
use crate::host::descriptors::DescriptorBudget;
use crate::model::File;

const FILES: [File; 3] = [File::CpuMax, File::CpuWeight, File::MemoryMax];
/// The limit is for the whole process, so that this cache never uses up descriptors that are needed.
static MAX_OPEN: LazyLock<usize> =
    LazyLock::new(|| DescriptorBudget::of_this_process().open_cgroup_files.min(512));
static OPEN_COUNT: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug, Default)]
pub struct OpenFiles {
    /// A file is kept from its first write until it fails, or its [`Dir`] is dropped.
    cache: [Mutex<Option<OpenFile>>; 3],
    /// `memory.high` stays open throughout a trial, so that it can be put back when no descriptor is left.
    memory_high: Mutex<Option<Arc<fs::File>>>,
}

#[derive(Debug)]
struct OpenFile(fs::File);

impl OpenFile {
    fn if_under_limit(file: fs::File) -> Option<Self> {
        let more = |count| (count < *MAX_OPEN).then_some(count + 1);
        OPEN_COUNT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, more).ok().map(|_| Self(file))
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        OPEN_COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Dir {
    /// Returns `None` if the file is not open. It leaves its slot meanwhile, so that no thread waits
    /// for a slow write.
    fn with_open_file<T>(
        &self,
        file: File,
        work: impl FnOnce(&fs::File) -> io::Result<T>,
    ) -> Option<io::Result<T>> {
        if file == File::MemoryHigh {
            let kept = self.open_files.memory_high.lock().unwrap_or_else(PoisonError::into_inner).clone()?;
            return Some(work(&kept));
        }
        let kept = self.slot(file)?.take()?;
        let result = work(&kept.0);
        *self.slot(file)? = result.is_ok().then_some(kept);
        Some(result)
    }

    pub(super) fn keep_memory_high_open(&self, keep: bool) -> Result<(), Error> {
        let file = keep.then(|| self.open_file(File::MemoryHigh.name(), OFlag::O_RDWR)).transpose()?;
        *self.open_files.memory_high.lock().unwrap_or_else(PoisonError::into_inner) = file.map(Arc::new);
        Ok(())
    }

    fn slot(&self, file: File) -> Option<std::sync::MutexGuard<'_, Option<OpenFile>>> {
        let index = FILES.iter().position(|&kept| kept == file)?;
        Some(self.open_files.cache[index].lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn write_limit(&self, file: File, text: &str) -> Result<(), Error> {
        let failed = |cause| self.error(format!("write {text:?} to"), file.name(), cause);
        let write = |open: &fs::File| open.write_all_at(text.as_bytes(), 0);
        if let Some(result) = self.with_open_file(file, write) {
            return result.map_err(failed);
        }
        let open = self.open_file(file.name(), OFlag::O_RDWR)?;
        write(&open).map_err(failed)?;
        if let Some(mut slot) = self.slot(file) {
            *slot = OpenFile::if_under_limit(open);
        }
        Ok(())
    }

    pub(super) fn read_limit<T>(
        &self,
        file: File,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, Error> {
        // A read at offset 0 makes the kernel print the current value. No value is longer than two numbers.
        let mut buffer = [0; 64];
        match self.with_open_file(file, |open| open.read_at(&mut buffer, 0)) {
            Some(Ok(length)) => parse(&String::from_utf8_lossy(&buffer[..length]))
                .map_err(|why| Error::Malformed { path: self.path().join(file.name()), why }),
            Some(Err(_)) | None => self.read_with(file.name(), parse),
        }
    }
}
