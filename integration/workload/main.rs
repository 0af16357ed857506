//! Processes for the demo, the real-kernel tests and the benchmarks to resize.

mod take;

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Parser;
use memmap2::{Advice, Mmap, MmapMut, MmapOptions, UncheckedAdvice};
use signal_hook::consts::SIGUSR1;
use signal_hook::iterator::Signals;

const MI: usize = 1 << 20;
const PAGE: usize = 4096;

#[derive(Parser)]
enum Workload {
    /// Use one whole CPU
    Spin,
    /// Fill anonymous memory, and free it on SIGUSR1
    Hold { mebibytes: usize },
    /// Wait for SIGUSR1, then fill anonymous memory. Each further signal frees or fills it again
    Leap { mebibytes: usize },
    /// Take memory as fast as possible in one of several ways, and print the milliseconds that this took
    Take {
        way: take::Way,
        mebibytes: usize,
        /// Then keep it for this long
        #[arg(long, default_value_t = 0)]
        keep_seconds: u64,
    },
    /// Fill anonymous memory, and give it back with `MADV_FREE`
    FreeLazily {
        mebibytes: usize,
        /// Then write to all of it again
        #[arg(long)]
        reuse: bool,
    },
    /// Fill huge pages from the kernel's pool, and keep them
    HugePages { mebibytes: usize },
    /// In each period, fill anonymous memory, keep it for a time and free it
    Swing { mebibytes: usize, period_millis: u64, keep_millis: u64 },
    /// Take another mebibyte of anonymous memory at each interval, without end
    Climb { interval_millis: u64 },
    /// Keep 16Mi, and use the second amount of CPU for a tenth of each period and the first for the rest
    Bursts { idle_millicores: u32, busy_millicores: u32, period_seconds: u64 },
    /// Keep some memory, and after a time take more at an even rate, up to a total
    Grow { mebibytes: usize, after_seconds: u64, kibibytes_a_second: usize, for_seconds: usize },
    /// Read a file from start to end, again and again
    StreamReads { file: PathBuf },
    /// Write a file from start to end, again and again
    StreamWrites { file: PathBuf, mebibytes: usize },
    /// Read a file's pages in no order, without end
    RandomReads {
        file: PathBuf,
        /// Through a mapping rather than by system calls
        #[arg(long)]
        mapped: bool,
    },
}

fn main() -> io::Result<()> {
    match Workload::parse() {
        Workload::Spin => loop {
            black_box(());
        },
        Workload::Hold { mebibytes } => {
            let mut signals = Signals::new([SIGUSR1])?;
            let mut memory = Some(fill(mebibytes)?);
            signals.forever().for_each(|_| drop(memory.take()));
            Ok(())
        }
        Workload::Leap { mebibytes } => {
            let (mut signals, mut memory) = (Signals::new([SIGUSR1])?, None);
            writeln!(io::stdout(), "ready")?;
            for _ in signals.forever() {
                memory = if memory.is_some() { None } else { Some(fill(mebibytes)?) };
            }
            Ok(())
        }
        Workload::Take { way, mebibytes, keep_seconds } => {
            let began = Instant::now();
            let _memory = take::take(way, mebibytes)?;
            writeln!(io::stdout(), "{}", began.elapsed().as_millis())?;
            sleep(Duration::from_secs(keep_seconds));
            Ok(())
        }
        Workload::FreeLazily { mebibytes, reuse } => {
            let mut memory = fill(mebibytes)?;
            // SAFETY: nothing reads the memory again, so it does not matter which pages the kernel drops.
            unsafe { memory.unchecked_advise(UncheckedAdvice::Free) }?;
            if reuse {
                touch(&mut memory);
            }
            report_ready_and_keep(memory)
        }
        Workload::HugePages { mebibytes } => {
            let mut memory = MmapOptions::new().len(mebibytes * MI).huge(None).map_anon()?;
            touch(&mut memory);
            report_ready_and_keep(memory)
        }
        Workload::Swing { mebibytes, period_millis, keep_millis } => loop {
            let (began, memory) = (Instant::now(), fill(mebibytes)?);
            sleep(Duration::from_millis(keep_millis));
            drop(memory);
            sleep(Duration::from_millis(period_millis).saturating_sub(began.elapsed()));
        },
        Workload::Climb { interval_millis } => loop {
            std::mem::forget(fill(1)?);
            sleep(Duration::from_millis(interval_millis));
        },
        Workload::Bursts { idle_millicores, busy_millicores, period_seconds } => {
            let (_memory, began) = (fill(16)?, Instant::now());
            loop {
                let tenth = began.elapsed().as_millis() / u128::from(period_seconds * 100) % 10;
                work_one_slot(if tenth == 3 { busy_millicores } else { idle_millicores })?;
            }
        }
        Workload::Grow { mebibytes, after_seconds, kibibytes_a_second, for_seconds } => {
            let (_memory, mut more) =
                (fill(mebibytes)?, MmapMut::map_anon(kibibytes_a_second * for_seconds * 1024)?);
            more.advise(Advice::NoHugePage)?;
            let mut due = Instant::now() + Duration::from_secs(after_seconds);
            for piece in more.chunks_mut(kibibytes_a_second * 1024 / 10) {
                sleep(due.saturating_duration_since(Instant::now()));
                touch(piece);
                due += Duration::from_millis(100);
            }
            loop {
                std::thread::park();
            }
        }
        Workload::StreamReads { file } => {
            let (mut file, mut buffer) = (File::open(file)?, vec![0; MI / 8]);
            loop {
                if file.read(&mut buffer)? == 0 {
                    file.rewind()?;
                }
            }
        }
        Workload::StreamWrites { file, mebibytes } => {
            let (file, buffer) = (File::create(file)?, vec![1; MI]);
            (0..mebibytes).cycle().try_for_each(|index| file.write_all_at(&buffer, (index * MI) as u64))
        }
        Workload::RandomReads { file, mapped } => read_at_random(&File::open(file)?, mapped),
    }
}

/// Work that is throttled takes longer, and is not made up for.
fn work_one_slot(millicores: u32) -> io::Result<()> {
    const SLOT: Duration = Duration::from_millis(50);
    let used = || nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
    let (began, enough) = (Instant::now(), used()? + SLOT * millicores / 1000);
    while used()? < enough {}
    sleep(SLOT.saturating_sub(began.elapsed()));
    Ok(())
}

/// Straight from the kernel, so that dropping it really frees it.
fn fill(mebibytes: usize) -> io::Result<MmapMut> {
    let mut memory = MmapMut::map_anon(mebibytes * MI)?;
    touch(&mut memory);
    Ok(memory)
}

fn touch(memory: &mut [u8]) {
    memory.iter_mut().step_by(PAGE).for_each(|byte| *byte = 1);
    black_box(memory);
}

fn report_ready_and_keep(_memory: MmapMut) -> io::Result<()> {
    writeln!(io::stdout(), "ready")?;
    loop {
        std::thread::park();
    }
}

fn read_at_random(file: &File, mapped: bool) -> io::Result<()> {
    // SAFETY: nothing changes the file while it is read.
    let mapping = unsafe { Mmap::map(file) }?;
    mapping.advise(Advice::Random)?;
    let (mut random, mut buffer) = (fastrand::Rng::with_seed(1), [0; PAGE]);
    loop {
        let offset = random.usize(..mapping.len() / PAGE) * PAGE;
        if mapped {
            black_box(mapping[offset]);
        } else {
            file.read_exact_at(&mut buffer, offset as u64)?;
        }
    }
}
