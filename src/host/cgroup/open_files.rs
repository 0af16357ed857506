//! Keeps open the files that most resizes write or read. Opening one costs several times as much as using it.

use std::fs;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use nix::fcntl::OFlag;

use super::{Dir, Error};
use crate::host::descriptors::DescriptorBudget;
use crate::model::File;

const FILES: [File; 3] = [File::CpuMax, File::CpuWeight, File::MemoryMax];

static FOR_WRITING: LazyLock<Allowance> =
    LazyLock::new(|| Allowance(DescriptorBudget::of_this_process().open_cgroup_files.min(512).into()));
pub(super) static FOR_POLLING: LazyLock<Allowance> =
    LazyLock::new(|| Allowance(DescriptorBudget::of_this_process().polled_cgroup_files.into()));

#[derive(Debug, Default)]
pub struct OpenFiles {
    /// A file is kept from its first write until it fails, or its [`Dir`] is dropped.
    cache: [Mutex<Option<OpenFile>>; 3],
    /// `memory.high` stays open throughout a trial, so that it can be put back when no descriptor is left.
    memory_high: Mutex<Option<Arc<fs::File>>>,
    for_reading: Vec<(&'static str, OpenFile)>,
}

/// How many more files the whole process may keep open, so that these never use up descriptors that are needed.
#[derive(Debug)]
pub(super) struct Allowance(AtomicUsize);

impl Allowance {
    pub(super) fn keep(&'static self, file: fs::File) -> Option<OpenFile> {
        let taken = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        taken.ok().map(|_| OpenFile { file, allowance: self })
    }
}

#[derive(Debug)]
pub(super) struct OpenFile {
    file: fs::File,
    allowance: &'static Allowance,
}

impl Deref for OpenFile {
    type Target = fs::File;

    fn deref(&self) -> &fs::File {
        &self.file
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.allowance.0.fetch_add(1, Ordering::Relaxed);
    }
}

/// A read at offset 0 makes the kernel print the current contents. The file must be short.
pub(super) fn read_from_start<T>(file: &fs::File, parse: impl FnOnce(&str) -> T) -> io::Result<T> {
    let mut buffer = [0; 512];
    match file.read_at(&mut buffer, 0)? {
        length if length < buffer.len() => Ok(parse(&String::from_utf8_lossy(&buffer[..length]))),
        _ => Err(io::ErrorKind::FileTooLarge.into()),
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
        let result = work(&kept);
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
            *slot = FOR_WRITING.keep(open);
        }
        Ok(())
    }

    pub(super) fn read_limit<T>(
        &self,
        file: File,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, Error> {
        match self.with_open_file(file, |open| read_from_start(open, &parse)) {
            Some(Ok(parsed)) => {
                parsed.map_err(|why| Error::Malformed { path: self.path().join(file.name()), why })
            }
            Some(Err(_)) | None => self.read_short(file.name(), parse),
        }
    }

    /// A file that cannot be opened now is opened for each read.
    pub(super) fn with_files_open_for_reading(mut self, names: &[&'static str]) -> Self {
        let open = |&name| Some((name, FOR_POLLING.keep(self.open_file(name, OFlag::O_RDONLY).ok()?)?));
        self.open_files.for_reading = names.iter().filter_map(open).collect();
        self
    }

    pub(super) fn read_short<T>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, Error> {
        let kept = self.open_files.for_reading.iter().find(|(own, _)| *own == name);
        match kept.map(|(_, open)| read_from_start(open, &parse)) {
            Some(Ok(Ok(value))) => Ok(value),
            // A kept file fails once its controller is disabled, even if the controller is enabled again later.
            _ => self.read_with(name, parse),
        }
    }
}
