//! The time that the start of an image takes, and the memory that stays beside it, against `podman run`.

use std::process::Command;
use std::time::Duration;

use procfs::process::Process;

use crate::common::Result;
use crate::footprint::memory;
use crate::node::{Node, timed};
use crate::turns::{Case, time_interleaved};
use crate::{RunLength, table};

/// `integration/peers/bench` has built it.
const IMAGE: &str = "localhost/busybox:1";
const PODMAN_RUN: &str = "podman run --network host --cpus 1 --memory 64m";
/// Podman's service ends once it has been idle for 10 s.
const LONGER_THAN_IDLE_TIME: Duration = Duration::from_secs(13);

fn run(line: &str) -> Result<String> {
    let mut words = line.split_whitespace();
    let output = Command::new(words.next().ok_or("the command is empty")?).args(words).output()?;
    if !output.status.success() {
        return Err(format!("{line}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// Times `line`, after a `pause` and before `afterwards`.
fn case<'a>(pause: Duration, line: String, afterwards: Option<String>) -> Case<'a> {
    Case::new(1, async move |_| {
        tokio::time::sleep(pause).await;
        let time = timed(async { run(&line) }).await?;
        afterwards.as_deref().map(run).transpose().map(|_| time)
    })
}

pub async fn measure(run_length: RunLength) -> Result<()> {
    let node = Node::start("images", 200).await?;
    let ctl = format!("resizectl --socket {}", node.settings.socket());
    let ours = format!("{ctl} run --image {IMAGE} --cpu 1 --memory 64Mi");
    let server = || {
        (format!("{ours} server -- sleep 9999"), Some(format!("{ctl} delete pod server --grace-period 0")))
    };
    let podman_server = || {
        let line = format!("{PODMAN_RUN} --detach --name server {IMAGE} sleep 9999");
        (line, Some("podman rm --force --time 0 server".to_owned()))
    };
    let job = (format!("{ours} --attach --rm -- true"), None);
    let podman_job = (format!("{PODMAN_RUN} --rm {IMAGE} true"), None);
    for (subject, rounds, pause, own, podman) in [
        ("A server's start", run_length.choose(30, 1), Duration::ZERO, server(), podman_server()),
        ("A whole job", run_length.choose(30, 0), Duration::ZERO, job, podman_job),
        (
            "A server's start after a rest",
            run_length.choose(5, 0),
            LONGER_THAN_IDLE_TIME,
            server(),
            podman_server(),
        ),
    ] {
        if rounds > 0 {
            let mut cases = [case(pause, own.0, own.1), case(Duration::ZERO, podman.0, podman.1)];
            let [own, podman] = time_interleaved(rounds, cases.each_mut()).await?;
            table::latency_head(subject, "Times as long")?;
            table::latency_row("`resizectl run --image`", own, 1.0)?;
            table::latency_row("`podman run`", podman, podman.times(own))?;
        }
    }
    measure_memory(&node, &ours, run_length.choose(20, 1))?;
    run(&format!("{ctl} delete pod --all --grace-period 0"))?;
    run("podman rm --force --time 0 --all")?;
    node.stop().await.map(drop)
}

fn named(name: &str) -> Result<Vec<Process>> {
    let all = procfs::process::all_processes()?.flatten();
    Ok(all.filter(|process| process.stat().is_ok_and(|stat| stat.comm == name)).collect())
}

fn measure_memory(node: &Node, ours: &str, count: u64) -> Result<()> {
    let start = |line: String| (0..count).try_for_each(|_| run(&line).map(drop));
    let own_memory = || {
        let programs = [vec![Process::new(node.pid())?], named("resizelet-keep")?, named("crun")?];
        memory(&programs.into_iter().flatten().collect::<Vec<_>>(), "Pss")
    };
    let before = own_memory()?;
    start(format!("{ours} -- sleep 9999"))?;
    let own = own_memory()?.saturating_sub(before);
    start(format!("{PODMAN_RUN} --detach {IMAGE} sleep 9999"))?;
    let podman = memory(&named("conmon")?, "Pss")?;
    table::head(&[&format!("Beside each of {count} containers"), "PSS"])?;
    table::row(&[
        "crun, and the growth of the daemon and the keeper",
        &format!("{} KiB", own / count / 1024),
    ])?;
    table::row(&["Podman's conmon", &format!("{} KiB", podman / count / 1024)])
}
