//! `resizectl top`.

use std::io;
use std::time::{Duration, Instant};

use crate::cli::client::{self, Clients};
use crate::cli::pod_choice::selected;
use crate::cli::pod_view::PodView;
use crate::cli::render::columns::table;
use crate::cli::render::output::{print, print_stderr, write_and_flush, write_failure};
use crate::cli::render::style::{Style, is_terminal};
use crate::cli::render::top::draw;
use crate::cli::render::usage::{self, Sample};
use crate::cli::selector::Selector;
use crate::cli::target::{Kind, Target};
use crate::cli::{Context, Exit, Failure};
use crate::model::{Resource, parse_duration, reject};

#[derive(clap::Args)]
#[command(
    after_help = "A full bar is the effective limit, or the node's capacity if there is no limit. | marks the request. THROTTLED is the share of \
    periods in which the CPU limit was hit. PRESSURE is the share of the last 10 s spent waiting for CPU, and for memory.\n\n\
    When piped, it prints once.\n\nExamples:\n  resizectl top\n  resizectl top pods --sort-by memory\n  resizectl top node"
)]
pub struct Arguments {
    /// Print one table, as kubectl does: pods with optional names, or node
    #[arg(value_name = "TYPE [NAME]")]
    target: Vec<String>,
    /// Only the pods with these labels
    #[arg(short = 'l', long, value_parser = Selector::parse_labels)]
    selector: Option<Selector>,
    /// List the pods of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Give each container a row
    #[arg(long, requires = "target")]
    containers: bool,
    /// Put the largest first: cpu or memory
    #[arg(long, value_name = "RESOURCE", requires = "target")]
    sort_by: Option<Resource>,
    /// Leave out the header row
    #[arg(long, requires = "target")]
    no_headers: bool,
    /// The time between updates
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration)]
    interval: Duration,
    /// Print once and exit, even on a terminal
    #[arg(long)]
    once: bool,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let Arguments { interval, once, .. } = arguments;
    if interval < Duration::from_millis(100) {
        reject!("--interval must be at least 100ms");
    } else if !arguments.target.is_empty() {
        return print_table(context, &arguments).await.map(|()| Exit::SUCCESS);
    }
    let mut clients = context.connect_both().await?;
    let style = Style::for_stdout();
    let namespace = context.namespace.as_deref().filter(|_| !arguments.all_namespaces).unwrap_or_default();
    let mut earlier = sample(&mut clients, namespace, &arguments).await?;
    loop {
        tokio::time::sleep(interval).await;
        let later = sample(&mut clients, namespace, &arguments).await?;
        let lines = draw(&earlier, &later, style);
        if once || !is_terminal() {
            return print(lines.join("\n")).map(|()| Exit::SUCCESS);
        }
        write_and_flush(io::stdout(), screen(lines).as_bytes()).map_err(write_failure)?;
        earlier = later;
    }
}

async fn print_table(context: &Context, arguments: &Arguments) -> Result<(), Failure> {
    let Target { kind, names } = Target::parse(&arguments.target, &[Kind::Pod, Kind::Node])?;
    let namespace = if kind == Kind::Node || arguments.all_namespaces { "" } else { context.namespace() };
    let mut clients = context.connect_both().await?;
    let earlier = sample(&mut clients, namespace, arguments).await?;
    tokio::time::sleep(arguments.interval).await;
    let mut later = sample(&mut clients, namespace, arguments).await?;
    let rows = if kind == Kind::Node {
        client::get_node(&mut clients.pods, &names).await?;
        usage::node_rows(&earlier, &later)
    } else {
        if let Some(missing) =
            names.iter().find(|&name| later.pods.iter().all(|pod| pod.metadata.name != *name))
        {
            return Err(Failure::other(format_args!("pod {missing:?} not found, or it is not running")));
        }
        later.pods.retain(|pod| names.is_empty() || names.contains(&pod.metadata.name));
        let layout = usage::Layout {
            has_namespace: arguments.all_namespaces,
            by_container: arguments.containers,
            sort_by: arguments.sort_by,
        };
        usage::pod_rows(&earlier, &later, layout)
    };
    if rows.len() > 1 {
        print(table(rows.into_iter().skip(arguments.no_headers.into())))?;
    } else {
        print_stderr("No running pods found.");
    }
    if kind == Kind::Pod && names.is_empty() && !later.waiting.is_empty() {
        print_stderr(usage::waiting_table(&later.waiting));
    }
    Ok(())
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

async fn sample(clients: &mut Clients, namespace: &str, arguments: &Arguments) -> Result<Sample, Failure> {
    let node = client::get_node(&mut clients.pods, &[]).await?;
    let all = client::list_pods_and_waiting(clients, namespace, true).await?;
    let at = Instant::now();
    let active = selected(all, arguments.selector.as_ref())?.into_iter().filter(PodView::is_active);
    let (waiting, pods) = active.partition(|pod| pod.status.waiting.is_some());
    Ok(Sample { at, node, pods, waiting })
}
