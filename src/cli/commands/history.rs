//! `resizectl history`.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cli::render::chart;
use crate::cli::render::output::{Format, print, print_object, write_and_flush, write_failure};
use crate::cli::selector::Selector;
use crate::cli::{Context, Exit, Failure, pod_choice, workloads};
use crate::formats::history_csv;
use crate::model::{Bucket, parse_long_duration};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  resizectl history db --since 12h\n  resizectl history unit:nginx docker:web -o csv"
)]
pub struct Arguments {
    /// A pod, or a target as discover shows it
    #[arg(required_unless_present = "selector", value_name = "NAME|TARGET")]
    names: Vec<String>,
    /// The pods with these labels, in place of names
    #[arg(short = 'l', long, value_parser = Selector::parse_labels)]
    selector: Option<Selector>,
    /// How far to look back, such as 6h or 7d; 14 days are kept
    #[arg(long, value_name = "DURATION", default_value = "14d", value_parser = parse_long_duration)]
    since: Duration,
    /// Print a row for each five minutes, instead of a chart
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Output>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Csv,
    Json,
}

pub async fn run(
    context: &Context,
    Arguments { mut names, selector, since, output }: Arguments,
) -> Result<Exit, Failure> {
    pod_choice::add_names(context, selector.as_ref(), &mut names).await?;
    let mut host = context.connect_both().await?.host;
    let all = workloads::list(&mut host, false).await?;
    let since = Timestamp::now().checked_sub(since).ok();
    let mut histories = Vec::new();
    for name in &names {
        for workload in workloads::select(&all, context.namespace(), name)? {
            histories.push((
                workload.target.clone(),
                workloads::history(&mut host, &workload.target, since).await?,
            ));
        }
    }
    match output {
        Some(Output::Csv) => {
            let mut text = Vec::new();
            history_csv::write(&histories, &mut text).map_err(Failure::other)?;
            write_and_flush(std::io::stdout(), &text).map_err(write_failure)?;
        }
        Some(Output::Json) => {
            let rows = histories
                .iter()
                .flat_map(|(name, history)| history.iter().map(|bucket| to_json(name, bucket)));
            print_object(&json!({"items": rows.collect::<Value>()}), &Format::Json)?;
        }
        None => {
            let width = terminal_size::terminal_size().map_or(80, |(width, _)| usize::from(width.0));
            let charts: Vec<String> =
                histories.iter().map(|(name, history)| chart::draw(name, history, width)).collect();
            print(charts.join("\n\n"))?;
        }
    }
    Ok(Exit::SUCCESS)
}

/// The fields are the columns of the CSV.
fn to_json(name: &str, bucket: &Bucket) -> Value {
    let mut row = json!({"time": Timestamp::from_second(bucket.start).ok(), "name": name});
    for (column, number) in history_csv::columns(bucket) {
        row[column] = number.into();
    }
    row
}
