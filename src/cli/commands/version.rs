//! `resizectl version`.

use serde_json::json;

use crate::cli::client::get_node;
use crate::cli::render::output::{Format, print, print_object};
use crate::cli::{Context, Exit, Failure};
use crate::model::escape_control;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print only resizectl's version, without asking the daemon
    #[arg(long)]
    client: bool,
    /// The format, in place of text
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json", "yaml"])]
    output: Option<String>,
}

/// The client's version is printed even if the daemon cannot be reached.
pub async fn run(context: &Context, Arguments { client, output }: Arguments) -> Result<Exit, Failure> {
    let ask = async || Ok::<_, Failure>(get_node(&mut context.connect().await?, &[]).await?.version);
    let server = if client { None } else { Some(ask().await) };
    let mut versions = vec![("Client", "clientVersion", env!("CARGO_PKG_VERSION"))];
    versions.extend(server.iter().flatten().map(|version| ("Server", "serverVersion", version.as_str())));
    match output {
        Some(format) => {
            let fields =
                versions.iter().map(|(_, key, version)| (*key, json!({"gitVersion": format!("v{version}")})));
            print_object(&fields.collect(), &Format::parse(&format)?)?;
        }
        None => {
            for (side, _, version) in versions {
                print(format_args!("{side} Version: v{}", escape_control(version)))?;
            }
        }
    }
    server.transpose().map(|_| Exit::SUCCESS)
}
