//! Writes to standard output and standard error. It avoids `println!`, which panics on a closed pipe.

use std::fmt::Display;
use std::io::{self, Write};

use serde_json::Value;

use super::columns::table;
use crate::cli::jsonpath::{CustomColumns, Template};
use crate::cli::{Exit, Failure};
use crate::formats::manifest;
pub use crate::model::escape_control;
use crate::model::{Invalid, reject};

#[derive(Debug, Clone)]
pub enum Format {
    Wide,
    Name,
    Json,
    Yaml,
    Template(Template),
    Columns(CustomColumns),
}

impl Format {
    pub fn is_table(&self) -> bool {
        matches!(self, Self::Wide | Self::Columns(_))
    }

    pub fn parse(text: &str) -> Result<Self, Invalid> {
        match (text, text.strip_prefix("jsonpath=")) {
            (_, Some(template)) => Template::parse(template).map(Self::Template),
            _ if let Some(columns) = text.strip_prefix("custom-columns=") => {
                CustomColumns::parse(columns).map(Self::Columns)
            }
            ("wide", _) => Ok(Self::Wide),
            ("name", _) => Ok(Self::Name),
            ("json", _) => Ok(Self::Json),
            ("yaml", _) => Ok(Self::Yaml),
            _ => reject!("use wide, name, json, yaml, jsonpath=TEMPLATE or custom-columns=HEADING:PATH,..."),
        }
    }
}

/// Prints a command's result. If the pipe is closed, as by `head`, the error ends the command silently and
/// with success.
pub fn print(text: impl Display) -> Result<(), Failure> {
    writeln!(io::stdout(), "{text}").map_err(write_failure)
}

pub fn write_failure(cause: io::Error) -> Failure {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => Failure { exit: Exit::SUCCESS, message: String::new() },
        _ => Failure::other(format_args!("cannot write the output: {cause}")),
    }
}

/// Prints a message about a change. Write errors are ignored, because the exit code must tell whether the
/// change was made.
pub fn print_status(text: impl Display) {
    let _ = print(sanitize_lines(text));
}

pub fn print_stderr(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", sanitize_lines(text));
}

fn sanitize_lines(text: impl Display) -> String {
    text.to_string().split('\n').map(escape_control).collect::<Vec<_>>().join("\n")
}

pub fn warn(text: impl Display) {
    print_stderr(format_args!("warning: {text}"));
}

/// Prints one object, or a `List`.
pub fn print_object(object: &Value, format: &Format) -> Result<(), Failure> {
    let items = object["items"].as_array().map_or(std::slice::from_ref(object), Vec::as_slice);
    match format {
        Format::Columns(columns) => {
            print(table([columns.header()].into_iter().chain(items.iter().map(|item| columns.row(item)))))
        }
        Format::Json => print(format_args!("{object:#}")),
        Format::Yaml => print(manifest::to_yaml(object)?.strip_suffix('\n').unwrap_or_default()),
        Format::Template(template) => {
            write_and_flush(io::stdout(), template.fill(object).as_bytes()).map_err(write_failure)
        }
        Format::Name | Format::Wide => {
            for item in items {
                let kind = item["kind"].as_str().unwrap_or_default().to_lowercase();
                let name = item["metadata"]["name"].as_str().unwrap_or_default();
                print(format_args!("{kind}/{name}"))?;
            }
            Ok(())
        }
    }
}

/// Prints YAML documents, each after a line `---`, so that files of them can be joined.
pub fn print_documents(objects: &[Value]) -> Result<(), Failure> {
    objects.iter().try_for_each(|object| print("---").and_then(|()| print_object(object, &Format::Yaml)))
}

pub fn write_and_flush(mut out: impl Write, data: &[u8]) -> io::Result<()> {
    out.write_all(data).and_then(|()| out.flush())
}
