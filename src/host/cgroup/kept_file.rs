//! Keeps a cgroup file open between uses. Opening one costs several times as much as reading or writing it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::host::descriptors::DescriptorBudget;

pub static FOR_WRITING: LazyLock<Allowance> =
    LazyLock::new(|| Allowance(DescriptorBudget::of_this_process().open_cgroup_files.min(512).into()));
pub static FOR_POLLING: LazyLock<Allowance> =
    LazyLock::new(|| Allowance(DescriptorBudget::of_this_process().polled_cgroup_files.into()));

/// How many more files the whole process may keep open, so that these never use up descriptors that are needed.
#[derive(Debug)]
pub struct Allowance(AtomicUsize);

/// Holds one open file, and closes it when a read or a write fails. Once its cgroup is removed or its controller is
/// disabled, an open file fails for good, even if the controller is enabled again.
#[derive(Debug, Default)]
pub struct KeptFile(Mutex<Option<CountedFile>>);

#[derive(Debug)]
struct CountedFile {
    file: File,
    allowance: &'static Allowance,
}

impl Drop for CountedFile {
    fn drop(&mut self) {
        self.allowance.0.fetch_add(1, Ordering::Relaxed);
    }
}

impl KeptFile {
    /// Returns `None` if the file is not open. While `work` runs, other threads get `None` too, so that they do not
    /// wait for a slow write.
    pub fn with_open<T>(&self, work: impl FnOnce(&File) -> io::Result<T>) -> Option<io::Result<T>> {
        let kept = self.lock().take()?;
        let result = work(&kept.file);
        *self.lock() = result.is_ok().then_some(kept);
        Some(result)
    }

    /// Keeps `file` open for later calls. If the allowance is used up, it closes the file.
    pub fn keep(&self, file: File, allowance: &'static Allowance) {
        let taken =
            allowance.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        *self.lock() = taken.ok().map(|_| CountedFile { file, allowance });
    }

    /// Reads a short file. It calls `open` if the file is not open, or has failed.
    pub fn poll<T>(
        &self,
        open: impl FnOnce() -> io::Result<File>,
        parse: impl Fn(&str) -> T,
    ) -> io::Result<T> {
        if let Some(Ok(parsed)) = self.with_open(|file| read_from_start(file, &parse)) {
            return Ok(parsed);
        }
        let file = open()?;
        let parsed = read_from_start(&file, parse)?;
        self.keep(file, &FOR_POLLING);
        Ok(parsed)
    }

    fn lock(&self) -> MutexGuard<'_, Option<CountedFile>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A read at offset 0 makes the kernel print the current contents. A long file fails with `FileTooLarge`.
pub fn read_from_start<T>(file: &File, parse: impl FnOnce(&str) -> T) -> io::Result<T> {
    let mut buffer = [0; 512];
    match file.read_at(&mut buffer, 0)? {
        length if length < buffer.len() => Ok(parse(&String::from_utf8_lossy(&buffer[..length]))),
        _ => Err(io::ErrorKind::FileTooLarge.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_polled_file_is_opened_again_only_after_it_has_failed() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let (kept, opens) = (KeptFile::default(), Cell::new(0));
        let poll = |text: &str| {
            std::fs::write(&path, text).unwrap();
            let open = || {
                opens.set(opens.get() + 1);
                File::open(&path)
            };
            (kept.poll(open, str::to_owned).map_err(|error| error.kind()), opens.get())
        };
        assert_eq!(poll("10"), (Ok("10".into()), 1));
        assert_eq!(poll("2"), (Ok("2".into()), 1));
        assert_eq!(poll(&"3".repeat(512)), (Err(io::ErrorKind::FileTooLarge), 2));
        assert_eq!(poll("4"), (Ok("4".into()), 3));
        assert_eq!(poll("5"), (Ok("5".into()), 3));
    }
}
