//! `resizectl recommend`.

mod apply;
mod item;
mod report;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::cli::client::{Clients, get_node, list_pods, list_rules};
use crate::cli::render::output::{Format, print, print_object, print_stderr, warn};
use crate::cli::selector::Selector;
use crate::cli::workloads::{self, is_running, without_overlaps};
use crate::cli::{Context, Exit, Failure, files, pod_choice};
use crate::formats::history_csv::{self, Histories};
use crate::model::{Invalid, closest, parse_long_duration, reject};
use crate::sizing::recommendation::UsageSummary;
use crate::v1;
use item::{Item, Machine};

#[derive(clap::Args)]
#[command(after_help = "Sizes are shown as request/limit. Without --apply, it changes nothing.\n\n\
    Examples:\n  resizectl recommend\n  resizectl recommend db docker:web --apply\n  resizectl recommend --history usage.csv")]
pub struct Arguments {
    /// Pods, or targets as discover shows them [default: all]
    #[arg(value_name = "NAME|TARGET")]
    names: Vec<String>,
    /// The pods with these labels, in place of names
    #[arg(short = 'l', long, value_parser = Selector::parse_labels, conflicts_with = "history")]
    selector: Option<Selector>,
    /// Take the usage from a CSV file, or - for standard input, with the columns time, name, cpu_millicores and
    /// memory_bytes; this needs no daemon
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    /// Recommend nothing for a workload with less history than this
    #[arg(long, value_name = "DURATION", default_value = "1d", value_parser = parse_long_duration)]
    min_history: Duration,
    /// Adopt or resize each workload, and set its memory ceiling
    #[arg(long, conflicts_with = "output")]
    apply: bool,
    /// json, yaml or jsonpath=TEMPLATE
    #[arg(short, long, value_name = "FORMAT", value_parser = parse_format)]
    output: Option<Format>,
}

fn parse_format(text: &str) -> Result<Format, Invalid> {
    match Format::parse(text) {
        Ok(Format::Wide | Format::Name) => reject!("use json, yaml or jsonpath=TEMPLATE"),
        format => format,
    }
}

pub async fn run(context: &Context, mut arguments: Arguments) -> Result<Exit, Failure> {
    pod_choice::add_names(context, arguments.selector.as_ref(), &mut arguments.names).await?;
    let from_file = arguments.history.as_deref().map(|file| read_file(file, &arguments.names)).transpose()?;
    if let Some(histories) = from_file.as_ref().filter(|_| !arguments.apply) {
        let items =
            histories.iter().map(|(name, history)| Item::of_file(name, history, arguments.min_history));
        return show(&items.collect::<Vec<_>>(), &arguments).map(|()| Exit::SUCCESS);
    }
    let mut clients = context.connect_both().await?;
    let all = workloads::list(&mut clients.host, false).await?;
    let node = get_node(&mut clients.pods, &[]).await?;
    let machine = Machine::new(&node, list_pods(&mut clients.pods, "").await?, arguments.min_history);
    let items = match from_file {
        Some(histories) => items_from_file(context, &all, &machine, &histories),
        None => items_from_daemon(context, &mut clients, &all, &machine, &arguments.names).await?,
    };
    show(&items, &arguments)?;
    if !arguments.apply {
        return Ok(Exit::SUCCESS);
    }
    let rules = list_rules(&mut clients.host, "").await?;
    Ok(apply::apply(
        &mut clients.pods,
        context.namespace(),
        &items,
        &machine,
        &rules,
        !arguments.names.is_empty(),
    )
    .await)
}

fn show(items: &[Item], arguments: &Arguments) -> Result<(), Failure> {
    match &arguments.output {
        Some(format) => print_object(&report::to_json(items), format),
        None if items.is_empty() => {
            print_stderr("No workloads found.");
            Ok(())
        }
        None => print(report::to_text(items, arguments.min_history)),
    }
}

/// Keeps only the histories with one of `names`, if there are any.
fn read_file(file: &Path, names: &[String]) -> Result<Histories, Failure> {
    let read = if files::is_stdin(file) {
        history_csv::read(std::io::stdin())
    } else {
        File::open(file)
            .map_err(|cause| Invalid(format!("cannot read it: {cause}")))
            .and_then(history_csv::read)
    };
    let mut histories = read.map_err(|why| why.within(file.display()))?;
    if let Some(name) = names.iter().find(|&name| !histories.contains_key(name)) {
        let likely = closest(name, histories.keys().map(String::as_str))
            .map(|likely| format!("; did you mean {likely}?"));
        return Err(Failure::other(format_args!(
            "{} has no row for {name:?}{}",
            file.display(),
            likely.unwrap_or_default()
        )));
    }
    histories.retain(|name, _| names.is_empty() || names.contains(name));
    Ok(histories)
}

fn items_from_file(
    context: &Context,
    all: &[v1::Workload],
    machine: &Machine,
    histories: &Histories,
) -> Vec<Item> {
    let mut items = Vec::new();
    for (name, history) in histories {
        match workloads::select(all, context.namespace(), name).as_deref() {
            Ok([workload]) => items.push(machine.item(workload, UsageSummary::of(history))),
            Ok(_) => warn(format_args!(
                "{name} is left out, because it has several containers; name each by its target"
            )),
            Err(failure) => warn(format_args!("{name} is left out: {}", failure.message)),
        }
    }
    items
}

/// A stopped workload that has no pod is left out, unless it was named, gets a size or has had a problem.
async fn items_from_daemon(
    context: &Context,
    clients: &mut Clients,
    all: &[v1::Workload],
    machine: &Machine,
    names: &[String],
) -> Result<Vec<Item>, Failure> {
    let mut chosen = if names.is_empty() { without_overlaps(all) } else { Vec::new() };
    if let Some(namespace) = context.namespace.as_ref() {
        chosen.retain(|workload| workload.pod.as_ref().is_none_or(|pod| pod.namespace == *namespace));
    }
    for name in names {
        chosen.extend(workloads::select(all, context.namespace(), name)?);
    }
    chosen.sort_by_key(|workload| &workload.target);
    chosen.dedup();
    let mut items = Vec::new();
    for workload in chosen {
        let history = workloads::history(&mut clients.host, &workload.target, None).await?;
        let item = machine.item(workload, UsageSummary::of(&history));
        let is_present = is_running(workload) || workload.pod.is_some();
        if is_present || !names.is_empty() || item.recommended.is_some() || !item.problems().is_empty() {
            items.push(item);
        }
    }
    Ok(items)
}
