//! Measures resizelet beside its peers on a real kernel, and prints each part as a Markdown table.
//! `integration/run bench` starts the peers.

mod autoscale;
mod chart;
mod clients;
#[path = "../common/mod.rs"]
mod common;
mod floor;
mod footprint;
mod history;
mod http;
mod idle;
mod images;
mod kubelet;
mod latency;
mod lists;
mod node;
#[path = "../common/pod.rs"]
mod pod;
mod reclaim;
mod scale;
mod table;
mod turns;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use common::Result;

#[derive(Parser)]
struct Arguments {
    /// Do only enough to show that it runs
    #[arg(long, global = true)]
    quick: bool,
    #[command(subcommand)]
    part: Part,
}

#[derive(Subcommand)]
enum Part {
    /// One resize over gRPC, beside the floor and Docker's API
    Api(latency::Docker),
    /// Each peer's whole command
    Commands(latency::Targets),
    /// One resize while another pod reclaims a gigabyte
    Reclaim,
    /// The rate of 64 clients against that of one
    Clients(clients::Disks),
    /// One resize, and a start, with up to 1,000 pods
    Scale,
    /// One resize while a client lists 1,000 pods again and again
    Lists,
    /// The CPU of the daemon and the autoscaler, with 100 idle pods
    Idle,
    /// Memory, disk and idle CPU
    Footprint,
    /// The disk, CPU and memory that recording the usage of 250 units takes
    History,
    /// The start of an image, and the memory that stays beside it, against Podman
    Images,
    /// A resize and a deferred one, beside a kubelet
    Kubelet(kubelet::Cluster),
    /// Three workloads under a fixed size, a loop that looks once a minute, and the autoscaler
    Autoscale,
    /// Print what those workloads use, as in tests/fixtures/traces.csv
    Traces,
    /// Draw the latencies in the tables of a Markdown file
    Chart { tables: PathBuf, svg: PathBuf },
    /// The other end of the empty round trip
    #[command(hide = true)]
    ServeNothing { socket: PathBuf },
}

#[derive(Clone, Copy)]
pub struct RunLength {
    quick: bool,
}

impl RunLength {
    pub fn choose<T>(self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { quick, part } = Arguments::parse();
    let run_length = RunLength { quick };
    match part {
        Part::Api(docker) => latency::api(&docker, run_length).await,
        Part::Commands(targets) => latency::commands(&targets, run_length).await,
        Part::Reclaim => reclaim::measure(run_length).await,
        Part::Clients(disks) => clients::measure(&disks, run_length).await,
        Part::Scale => scale::measure(run_length).await,
        Part::Lists => lists::measure(run_length).await,
        Part::Idle => idle::measure(run_length).await,
        Part::Footprint => footprint::measure(run_length).await,
        Part::History => history::measure(run_length).await,
        Part::Images => images::measure(run_length).await,
        Part::Kubelet(cluster) => kubelet::measure(&cluster, run_length).await,
        Part::Autoscale => autoscale::measure(run_length).await,
        Part::Traces => autoscale::record_traces().await,
        Part::Chart { tables, svg } => chart::draw(&std::fs::read_to_string(tables)?, &svg),
        Part::ServeNothing { socket } => floor::serve_nothing(&socket).await,
    }
}
