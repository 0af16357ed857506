//! `resizectl top`.

use std::io;
use std::time::{Duration, Instant};

use crate::cli::client::{self, Client};
use crate::cli::pod_view::PodView;
use crate::cli::render::output::{print, write_and_flush, write_failure};
use crate::cli::render::style::{Style, is_terminal};
use crate::cli::render::top::{Sample, draw};
use crate::cli::{Context, Exit, Failure};
use crate::model::{parse_duration, reject};
use crate::v1;

#[derive(clap::Args)]
#[command(
    after_help = "A full bar is the effective limit, or the node's capacity if there is no limit. | marks the request. THROTTLED is the share of \
    periods in which the CPU limit was hit. PRESSURE is the share of the last 10 s spent waiting for CPU, and for memory.\n\n\
    When piped, it prints once."
)]
pub struct Arguments {
    /// The time between updates
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration)]
    interval: Duration,
    /// Print once and exit, even on a terminal
    #[arg(long)]
    once: bool,
}

pub async fn run(context: &Context, Arguments { interval, once }: Arguments) -> Result<Exit, Failure> {
    if interval < Duration::from_millis(100) {
        reject!("--interval must be at least 100ms");
    }
    let mut client = context.connect().await?;
    let style = Style::for_stdout();
    let namespace = context.namespace.clone().unwrap_or_default();
    let mut earlier = sample(&mut client, &namespace).await?;
    loop {
        tokio::time::sleep(interval).await;
        let later = sample(&mut client, &namespace).await?;
        let lines = draw(&earlier, &later, style);
        if once || !is_terminal() {
            return print(lines.join("\n")).map(|()| Exit::SUCCESS);
        }
        write_and_flush(io::stdout(), screen(lines).as_bytes()).map_err(write_failure)?;
        earlier = later;
    }
}

/// Returns the escape codes and text that overwrite the previous frame. Line wrapping is turned back on at
/// the end, so Ctrl-C needs no handler.
fn screen(mut lines: Vec<String>) -> String {
    let height =
        terminal_size::terminal_size().map_or(usize::MAX, |(_, height)| usize::from(height.0).max(3) - 1);
    if lines.len() > height {
        let hidden = lines.split_off(height - 1).len();
        lines.push(format!("and {hidden} more"));
    }
    let mut frame = "\x1b[H\x1b[?7l".to_owned();
    for line in lines {
        frame += &format!("\x1b[2K{line}\n");
    }
    frame + "\x1b[J\x1b[?7h"
}

async fn sample(client: &mut Client, namespace: &str) -> Result<Sample, Failure> {
    let node = client::get_node(client, &[]).await?;
    let pods = client
        .list_pods(v1::ListPodsRequest { namespace: namespace.to_owned(), with_usage: true })
        .await?
        .into_inner()
        .pods;
    let is_active = |pod: &PodView| matches!(pod.status.phase(), v1::Phase::Pending | v1::Phase::Running);
    Ok(Sample {
        at: Instant::now(),
        node,
        pods: pods.into_iter().map(PodView::from).filter(is_active).collect(),
    })
}
