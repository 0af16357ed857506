//! The ways in which a process can take much memory at once.

use std::any::Any;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};

use memmap2::{Advice, MmapMut};
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::signal::{Signal, raise};

use crate::{MI, touch};

const THREADS: usize = 8;
const PROCESSES: usize = 4;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Way {
    Touch,
    Threads,
    Processes,
    Huge,
    HugeThreads,
    Populate,
    PopulateHuge,
    Tmpfs,
    Fallocate,
}

/// The memory is freed when the result is dropped.
pub fn take(way: Way, mebibytes: usize) -> io::Result<Box<dyn Any>> {
    let bytes = mebibytes * MI;
    Ok(match way {
        Way::Touch => Box::new(touched(map(bytes, Advice::NoHugePage)?, 1)),
        Way::Threads => Box::new(touched(map(bytes, Advice::NoHugePage)?, THREADS)),
        Way::Huge => Box::new(touched(map(bytes, Advice::HugePage)?, 1)),
        Way::HugeThreads => Box::new(touched(map(bytes, Advice::HugePage)?, THREADS)),
        Way::Populate => Box::new(populated(map(bytes, Advice::NoHugePage)?)?),
        Way::PopulateHuge => Box::new(populated(map(bytes, Advice::HugePage)?)?),
        Way::Processes => Box::new(in_processes(mebibytes)?),
        Way::Tmpfs => {
            let (mut file, block) = (unnamed_tmpfs_file()?, vec![1; MI / 4]);
            (0..bytes / block.len()).try_for_each(|_| file.write_all(&block))?;
            Box::new(file)
        }
        Way::Fallocate => {
            let file = unnamed_tmpfs_file()?;
            fallocate(&file, FallocateFlags::empty(), 0, bytes.try_into().map_err(io::Error::other)?)?;
            Box::new(file)
        }
    })
}

fn map(bytes: usize, page_size: Advice) -> io::Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes)?;
    memory.advise(page_size)?;
    Ok(memory)
}

fn touched(mut memory: MmapMut, threads: usize) -> MmapMut {
    let share = memory.len() / threads;
    std::thread::scope(|scope| {
        for part in memory.chunks_mut(share) {
            scope.spawn(|| touch(part));
        }
    });
    memory
}

fn populated(memory: MmapMut) -> io::Result<MmapMut> {
    memory.advise(Advice::PopulateWrite)?;
    Ok(memory)
}

fn unnamed_tmpfs_file() -> io::Result<File> {
    let path = format!("/dev/shm/workload-{}", std::process::id());
    let file = File::create(&path)?;
    fs::remove_file(path)?;
    Ok(file)
}

struct Children(Vec<Child>);

impl Drop for Children {
    fn drop(&mut self) {
        for child in &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// If the kernel kills a child, this process dies of the same signal.
fn in_processes(mebibytes: usize) -> io::Result<Children> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["take", "touch", &mebibytes.div_ceil(PROCESSES).to_string(), "--keep-seconds", "3600"]);
    command.stdout(Stdio::piped());
    let mut children = Children((0..PROCESSES).map(|_| command.spawn()).collect::<Result<_, _>>()?);
    let mut all_live = true;
    for output in children.0.iter_mut().filter_map(|child| child.stdout.as_mut()) {
        all_live &= output.read(&mut [0])? > 0;
    }
    for child in &mut children.0 {
        all_live &= child.try_wait()?.is_none();
    }
    if !all_live {
        children = Children(Vec::new());
        raise(Signal::SIGKILL)?;
    }
    Ok(children)
}
