//! Aligns rows of text in columns.

use std::fmt::Display;
use std::time::Duration;

use comfy_table::{Table, presets};
use jiff::Timestamp;

use crate::formats::proto;
use crate::model::escape_control;

/// Lays out columns as kubectl does. A column never gets narrower, so that the rows of a watch stay aligned.
#[derive(Default)]
pub struct Columns {
    widths: Vec<u16>,
}

impl Columns {
    pub fn render(&mut self, rows: impl IntoIterator<Item = Vec<String>>) -> String {
        const GAP: u16 = 3;
        let mut table = Table::new();
        table.load_style(presets::NOTHING).add_rows(
            rows.into_iter().map(|row| row.iter().map(|cell| escape_control(cell)).collect::<Vec<_>>()),
        );
        let needed = table.column_max_content_widths();
        self.widths.resize(self.widths.len().max(needed.len()), 0);
        for ((column, width), needed) in table.column_iter_mut().zip(&mut self.widths).zip(needed) {
            *width = needed.max(*width);
            column.set_padding((0, GAP.saturating_add(*width - needed)));
        }
        table.trim_fmt()
    }
}

pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    Columns::default().render(rows)
}

pub fn row<const N: usize>(cells: [&dyn Display; N]) -> Vec<String> {
    cells.iter().map(ToString::to_string).collect()
}

/// Formats the time since `since` for an AGE column.
pub fn age(since: Option<prost_types::Timestamp>) -> String {
    let Some(since) = proto::time(since) else { return "-".to_owned() };
    length(Timestamp::now().duration_since(since).try_into().unwrap_or_default())
}

/// Formats a time in the largest unit of which it has at least two.
pub fn length(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
