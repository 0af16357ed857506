//! What lowering a memory limit needs of a real cgroup: usage, reclaim and peaks.

use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::{Cgroup, Dir, Error, PeakMeter, Reclaimed, optional, parse};
use crate::model::{File, MemoryPressure, MemoryUsage, Value};

/// The smallest huge page on x86-64, and the usual one elsewhere.
const HUGE_PAGE: u64 = 2 << 20;

pub fn usage(dir: &Dir) -> Result<MemoryUsage, Error> {
    usage_and_refaults(dir).map(|(usage, _)| usage)
}

/// Also returns [`Reading::refaults`](crate::model::Reading::refaults).
pub fn usage_and_refaults(dir: &Dir) -> Result<(MemoryUsage, u64), Error> {
    let Stat { mut usage, explained, refaults } = read_stat(dir)?;
    // Before Linux 6.13, huge pages can be charged, and show only as what `memory.stat` leaves unexplained.
    if explained.is_some_and(|explained| usage.total >= explained.saturating_add(HUGE_PAGE))
        && dir.charges_huge_pages()?
    {
        // The files are not read at one instant. Only what is unexplained by both totals around a second
        // reading counts, or cache that comes and goes would look like huge pages.
        let earlier_total = usage.total;
        let explained;
        Stat { usage, explained, .. } = read_stat(dir)?;
        let unexplained = usage.total.min(earlier_total).saturating_sub(explained.unwrap_or(u64::MAX));
        usage.huge_pages = unexplained.saturating_add(HUGE_PAGE / 2) / HUGE_PAGE * HUGE_PAGE;
    }
    Ok((usage, refaults))
}

struct Stat {
    usage: MemoryUsage,
    /// This is [`parse::total_without_huge_pages`].
    explained: Option<u64>,
    refaults: u64,
}

fn read_stat(dir: &Dir) -> Result<Stat, Error> {
    let (parts, also_in_swap, explained, refaults) = dir.read_with("memory.stat", |text| {
        Ok((
            parse::memory_stat(text)?,
            parse::mapped_and_swapped(text)?,
            parse::total_without_huge_pages(text)?,
            parse::key(text, "workingset_activate_file")?,
        ))
    })?;
    // The file is missing when the kernel does not account for swap.
    let in_swap = optional(dir.read_with("memory.swap.current", parse::number))?.unwrap_or(0);
    let total = dir.read_with("memory.current", parse::number)?;
    let usage = MemoryUsage { swapped: in_swap.saturating_sub(also_in_swap), total, ..parts };
    Ok(Stat { usage, explained, refaults })
}

pub fn memory_pressure(dir: &Dir) -> Result<MemoryPressure, Error> {
    // A kernel may be built without pressure figures, or booted with them off.
    let stall = |name| match optional(dir.read_with(name, parse::full_stall)) {
        Err(error) if error.errno() == Some(Errno::EOPNOTSUPP) => Ok(None),
        other => other,
    };
    // The wait for a page that was reclaimed is mostly counted as I/O pressure, not as memory pressure.
    let stalled_micros =
        stall("memory.pressure")?.zip(stall("io.pressure")?).map(|(one, other)| one.saturating_add(other));
    dir.read_with("memory.stat", |text| {
        let refaults = parse::key(text, "workingset_refault_file")?
            .saturating_add(parse::key(text, "workingset_refault_anon")?);
        let refaulted_bytes = refaults.saturating_mul(procfs::page_size());
        Ok(MemoryPressure {
            stalled_micros,
            refaults,
            refaulted_bytes,
            major_faults: parse::key(text, "pgmajfault")?,
        })
    })
}

pub fn reclaim(dir: &Dir, bytes: u64) -> Result<Reclaimed, Error> {
    // Only cache is wanted: swapped memory counts as pinned anyway. Linux before 6.11 takes no option.
    let result = match dir.write_text("memory.reclaim", &format!("{bytes} swappiness=0")) {
        Err(error) if error.errno() == Some(Errno::EINVAL) => {
            dir.write_text("memory.reclaim", &bytes.to_string())
        }
        other => other,
    };
    match result {
        Ok(()) => Ok(Reclaimed::All),
        Err(error) if error.errno() == Some(Errno::EAGAIN) => Ok(Reclaimed::Less),
        Err(error) if error.errno() == Some(Errno::ENOENT) => Ok(Reclaimed::Unsupported),
        Err(error) => Err(error),
    }
}

/// The kernel sets `memory.high` at once, and then has the writer reclaim for as long as that takes.
/// So another thread writes, and this one is free to watch the workload and to undo the value.
pub fn throttle(dir: &Dir, limit: u64) -> Result<(), Error> {
    let name = File::MemoryHigh.name();
    let failed = |cause| dir.error(format!("write {limit} to"), name, cause);
    let mut file = dir.open_file(name, OFlag::O_WRONLY)?;
    let write = move || file.write_all(limit.to_string().as_bytes());
    let writer = std::thread::Builder::new().name("throttle".into()).spawn(write).map_err(failed)?;
    // Returning before the write has begun, even with an error, could let it take effect after an undo.
    while !writer.is_finished() {
        if dir.read(File::MemoryHigh).is_ok_and(|found| found == Value::Number(limit)) {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    writer.join().unwrap_or_else(|_| Err(std::io::Error::other("its thread has crashed"))).map_err(failed)
}

/// From Linux 6.12, a write to `memory.peak` resets it for that open file alone.
pub struct PeakFile {
    file: fs::File,
    path: PathBuf,
}

impl PeakFile {
    pub fn open(dir: &Dir) -> Option<Self> {
        let file = dir.open_file("memory.peak", OFlag::O_RDWR).ok()?;
        file.write_at(b"reset", 0).ok()?;
        Some(Self { file, path: dir.path().join("memory.peak") })
    }
}

impl PeakMeter for PeakFile {
    fn take(&mut self) -> Result<u64, Error> {
        let mut buffer = [0; 32];
        let read = self
            .file
            .read_at(&mut buffer, 0)
            .and_then(|length| self.file.write_at(b"reset", 0).map(|_| length));
        let length =
            read.map_err(|cause| Error::Io { action: "read".into(), path: self.path.clone(), cause })?;
        parse::number(&String::from_utf8_lossy(&buffer[..length]))
            .map_err(|why| Error::Malformed { path: self.path.clone(), why })
    }
}
