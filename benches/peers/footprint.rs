//! The memory, disk and CPU that the daemon and the keeper use with 250 running pods: at rest, and over many resizes.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use procfs::process::Process;

use crate::clients::resize_side_by_side;
use crate::common::Result;
use crate::node::{Contents, MI, Node};
use crate::{RunLength, table};

const CLIENTS: usize = 10;

pub async fn measure(run_length: RunLength) -> Result<()> {
    let (pods, stages, each, rest) = run_length
        .choose((250, 5, 2000, Duration::from_secs(60)), (CLIENTS + 1, 1, 2, Duration::from_secs(1)));
    let node = Node::start("footprint", 200).await?;
    node.fill(0..pods - 1, Contents::Process).await?;
    let workload = std::fs::read_to_string(node.run("last", 500).await?.join("cgroup.procs"))?;
    let keeper = Process::new(workload.trim().parse()?)?.stat()?.ppid;
    let programs = [Process::new(node.pid())?, Process::new(keeper)?];

    // The daemon first finishes the work that creating the pods has caused.
    tokio::time::sleep(rest / 4).await;
    let before = cpu_time(&programs)?;
    tokio::time::sleep(rest).await;
    let share = (cpu_time(&programs)? - before).div_duration_f64(rest) * 100.0;
    table::print_line(&format!("Idle with {pods} pods, over {} s: {share:.2}% of a core.", rest.as_secs()))?;

    table::head(&[
        "After resizes",
        "PSS of daemon and keeper",
        "Of that, the heap and stacks",
        "State on disk",
    ])?;
    for stage in 0..=stages {
        if stage > 0 {
            resize_side_by_side(&node, CLIENTS, each).await?;
        }
        let [all, anonymous] = [memory(&programs, "Pss")?, memory(&programs, "Pss_Anon")?].map(mebibytes);
        let resizes = (stage * each * CLIENTS as u64).to_string();
        table::row(&[&resizes, &all, &anonymous, &mebibytes(disk_use(&node.settings.state())?)])?;
    }
    node.stop().await.map(drop)
}

/// This includes threads that have ended.
pub fn cpu_time(programs: &[Process]) -> Result<Duration> {
    let of = |program: &Process| {
        let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(program.pid))?;
        Ok(Duration::from(clock.now()?))
    };
    programs.iter().map(of).sum()
}

pub fn memory(programs: &[Process], key: &str) -> Result<u64> {
    let of = |program: &Process| {
        let totals = program.smaps_rollup()?.memory_map_rollup;
        Ok(*totals.iter().find_map(|total| total.extension.map.get(key)).ok_or("the kernel gives no PSS")?)
    };
    programs.iter().map(of).sum()
}

fn disk_use(path: &Path) -> Result<u64> {
    let own = path.symlink_metadata()?;
    let mut bytes = own.blocks() * 512;
    if own.is_dir() {
        for entry in path.read_dir()? {
            bytes += disk_use(&entry?.path())?;
        }
    }
    Ok(bytes)
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / MI as f64)
}
