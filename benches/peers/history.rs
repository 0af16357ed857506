//! What it costs to record 250 systemd units, with a week of their history on disk.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use procfs::process::Process;
use serde_json::Value;

use crate::common::Result;
use crate::footprint::{cpu_time, mebibytes, memory};
use crate::node::Node;
use crate::{RunLength, table};

/// Rows arrive in the daemon's order, by time, since that decides how full the file's pages are. Each has the
/// numbers of a large and busy workload, which take the most bytes.
const ADD_PAST: &str = "
    WITH RECURSIVE past(age) AS (SELECT ?1 UNION ALL SELECT age - 1 FROM past WHERE age > 2)
    INSERT INTO buckets
    SELECT id, (unixepoch() / 300 - age) * 300, 300, 1000 + abs(random() % 3000), 4000, 3000, 200,
        8e9 + abs(random() % 1000000000), 9e9, 1000, 0, 8000, 32e9, 0
    FROM past CROSS JOIN targets WHERE name LIKE 'unit:recorded@%'";

pub async fn measure(run_length: RunLength) -> Result<()> {
    // In ten minutes the daemon takes ten samples and stores two buckets.
    let (count, buckets, rest) =
        run_length.choose((250, 7 * 288 + 1, Duration::from_mins(10)), (2, 300, Duration::from_secs(1)));
    let units: Vec<String> = (0..count).map(|number| format!("recorded@{number}")).collect();
    std::fs::write("/run/systemd/system/recorded@.service", "[Service]\nExecStart=sleep infinity\n")?;
    output_of(Command::new("systemctl").arg("start").args(&units))?;

    let node = Node::start("history", 200).await?;
    recommended(&node)?;
    let settings = node.stop().await?;
    let file = settings.state().join("history.db");
    let rows = add_past(&file, buckets)?;
    let node = settings.start().await?;
    let daemon = [Process::new(node.pid())?];
    // The first sample opens files that the later ones use again.
    tokio::time::sleep(rest / 20).await;
    let before = cpu_time(&daemon)?;
    tokio::time::sleep(rest).await;
    let share = (cpu_time(&daemon)? - before).div_duration_f64(rest) * 100.0;

    table::head(&[&format!("With {count} units"), "Result"])?;
    table::row(&[
        &format!("{rows} rows on disk"),
        &format!("{:.1} MB", file.metadata()?.len() as f64 / 1e6),
    ])?;
    table::row(&[&format!("The daemon's CPU over {} s", rest.as_secs()), &format!("{share:.2}% of a core")])?;
    table::row(&["The daemon's PSS", &mebibytes(memory(&daemon, "Pss")?)])?;
    let began = Instant::now();
    if recommended(&node)? != count {
        return Err("not every unit has got a size".into());
    }
    table::row(&["`resizectl recommend`", &format!("{:.1} s", began.elapsed().as_secs_f64())])?;
    table::row(&["The daemon's PSS after that", &mebibytes(memory(&daemon, "Pss")?)])?;
    node.stop().await?;
    output_of(Command::new("systemctl").arg("stop").args(&units)).map(drop)
}

fn add_past(file: &Path, buckets: u32) -> Result<usize> {
    Ok(rusqlite::Connection::open(file)?.execute(ADD_PAST, [buckets])?)
}

/// Returns how many workloads get a size.
fn recommended(node: &Node) -> Result<usize> {
    let mut command = Command::new("resizectl");
    command.args(["--socket", &node.settings.socket(), "recommend", "-o", "json"]);
    let reply: Value = serde_json::from_slice(&output_of(&mut command)?)?;
    Ok(reply["items"].as_array().into_iter().flatten().filter(|item| item["recommended"].is_object()).count())
}

fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(output.stdout)
}
