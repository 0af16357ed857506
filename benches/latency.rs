//! Times one CPU resize on a warm connection, taking turns with Docker's API.
//! `integration/run bench` sets the scene.

mod common;
#[path = "common/pod.rs"]
mod pod;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use clap::Parser;
use common::{Result, percentile};

const ROUNDS: usize = 10;
const RESIZES_A_ROUND: usize = 20;

#[derive(Parser)]
struct Arguments {
    /// The socket of a running resizelet
    #[arg(long)]
    resizelet: String,
    /// The socket of a running Docker
    #[arg(long)]
    docker: String,
    /// The name of both the pod and the container
    name: String,
    /// `cargo bench` passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { resizelet, docker, name, .. } = Arguments::parse();
    let mut resizelet = pod::connect(&resizelet).await?;
    let mut docker = BufReader::new(UnixStream::connect(docker)?);

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..=ROUNDS {
        let sizes = || [600, 500].into_iter().cycle().take(RESIZES_A_ROUND);
        for millicores in sizes() {
            let began = Instant::now();
            pod::resize(&mut resizelet, &name, millicores).await?;
            ours.push(began.elapsed());
        }
        for millicores in sizes() {
            let began = Instant::now();
            resize_container(&mut docker, &name, millicores)?;
            theirs.push(began.elapsed());
        }
    }

    // The first round only warms up.
    let ours = report("resizelet", &mut ours[RESIZES_A_ROUND..])?;
    let theirs = report("Docker API", &mut theirs[RESIZES_A_ROUND..])?;
    Ok(writeln!(io::stdout(), "Docker's median is {:.1} times resizelet's", theirs.div_duration_f64(ours))?)
}

fn resize_container(docker: &mut BufReader<UnixStream>, name: &str, millicores: u64) -> Result<()> {
    let body = format!("{{\"NanoCpus\":{}}}", millicores * 1_000_000);
    let headers =
        format!("Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
    docker.get_mut().write_all(
        format!("POST /containers/{name}/update HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes(),
    )?;
    let head: Vec<String> = docker
        .lines()
        .take_while(|line| !line.as_ref().is_ok_and(String::is_empty))
        .collect::<io::Result<_>>()?;
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    match (head.first(), length) {
        (Some(status), Some(length)) if status.contains(" 200 ") => {
            Ok(docker.read_exact(&mut vec![0; length])?)
        }
        _ => Err(format!("Docker answered {head:?}").into()),
    }
}

/// Prints the figures, and returns the median.
fn report(name: &str, times: &mut [Duration]) -> Result<Duration> {
    let (median, p99) = (percentile(times, 50)?, percentile(times, 99)?);
    writeln!(io::stdout(), "{name:<12}median {median:>9.2?}   p99 {p99:>9.2?}   ({} resizes)", times.len())?;
    Ok(median)
}
