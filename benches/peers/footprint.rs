//! The memory, disk and CPU that the daemon, the keeper and the guard use with 250 running pods that have ceilings: at
//! rest, and over many resizes.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use procfs::process::Process;

use crate::clients::resize_side_by_side;
use crate::common::Result;
use crate::node::{Contents, MI, Node, definition};
use crate::{RunLength, table};

const CLIENTS: usize = 10;

pub async fn measure(run_length: RunLength) -> Result<()> {
    let (pods, stages, each, rest) = run_length
        .choose((250, 5, 2000, Duration::from_secs(60)), (CLIENTS + 1, 1, 2, Duration::from_secs(1)));
    let node = Node::start("footprint", 200).await?;
    node.fill_with(0..pods, |name| {
        let mut pod = definition(name, 500, Contents::Process);
        pod.metadata
            .get_or_insert_default()
            .annotations
            .insert("resizelet/memory-ceiling".into(), "1Gi".into());
        pod
    })
    .await?;
    let programs = [Process::new(node.pid())?, helper(&node, "keeper")?, helper(&node, "guard")?];

    // The daemon first finishes the work that creating the pods has caused.
    tokio::time::sleep(rest / 4).await;
    let before = cpu_time(&programs)?;
    tokio::time::sleep(rest).await;
    let share = (cpu_time(&programs)? - before).div_duration_f64(rest) * 100.0;
    table::print_line(&format!("Idle with {pods} pods, over {} s: {share:.2}% of a core.", rest.as_secs()))?;

    table::head(&["After resizes", "PSS", "Of that, the heap and stacks", "State on disk"])?;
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

/// Finds the process that runs this subcommand for the node's daemon.
fn helper(node: &Node, subcommand: &str) -> Result<Process> {
    let state = node.settings.state().display().to_string();
    let runs_it = |process: &Process| {
        process.cmdline().is_ok_and(|words| words.get(1..) == Some(&[subcommand.to_owned(), state.clone()]))
    };
    let found = procfs::process::all_processes()?.flatten().find(runs_it);
    Ok(found.ok_or_else(|| format!("the daemon has no {subcommand}"))?)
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
