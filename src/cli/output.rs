//! Printing. `println!` is not used, because it panics when the reader has gone.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{Table, presets};
use jiff::Timestamp;
use serde_json::Value;

use super::{Exit, Failure};
use crate::{manifest, wire};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Wide,
    Name,
    Json,
    Yaml,
}

/// Prints what the command was run for. A reader that has gone, as `head` does, ends it quietly.
pub fn print(text: impl Display) -> Result<(), Failure> {
    writeln!(io::stdout(), "{text}").map_err(write_failure)
}

pub fn write_failure(cause: io::Error) -> Failure {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => Failure { exit: Exit::SUCCESS, message: String::new() },
        _ => Failure::other(format_args!("cannot write the output: {cause}")),
    }
}

/// Reports on a change. The change, and the exit code, stand whether or not anyone reads it.
pub fn say(text: impl Display) {
    let _ = print(text);
}

pub fn complain(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn warn(text: impl Display) {
    complain(format_args!("warning: {text}"));
}

pub fn print_object(object: &Value, format: Format) -> Result<(), Failure> {
    match format {
        Format::Yaml => print(manifest::to_yaml(object)?.strip_suffix('\n').unwrap_or_default()),
        _ => print(format_args!("{object:#}")),
    }
}

/// Columns as kubectl lays them out.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .add_rows(rows.into_iter().map(|row| row.iter().map(|cell| plain(cell)).collect::<Vec<_>>()));
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

pub fn row<const N: usize>(cells: [&dyn Display; N]) -> Vec<String> {
    cells.iter().map(ToString::to_string).collect()
}

/// Text from users must not steer the terminal.
pub fn plain(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_debug().collect() } else { vec![c] }).collect()
}

pub fn age(since: Option<prost_types::Timestamp>) -> String {
    let Some(since) = wire::time(since) else { return "-".to_owned() };
    match Timestamp::now().duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
