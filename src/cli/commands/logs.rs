//! `resizectl logs`.

use std::io;

use crate::cli::render::output::{warn, write_and_flush, write_failure};
use crate::cli::{Context, Exit, Failure};
use crate::v1;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pod
    name: String,
    /// The container [default: the first]
    #[arg(short, long)]
    container: Option<String>,
    /// Keep printing until the container's process ends
    #[arg(short, long)]
    follow: bool,
    /// Print the output of the previous run
    #[arg(short, long)]
    previous: bool,
    /// Start with only the last N lines
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    tail: Option<isize>,
}

/// As with kubectl, both of the container's streams go to standard output.
pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let container = Some(context.container(&arguments.name, arguments.container)?);
    let mut request = v1::StreamLogsRequest { container, previous: arguments.previous, ..Default::default() };
    let mut client = context.connect().await?;
    if let Some(lines) = arguments.tail.and_then(|lines| usize::try_from(lines).ok()) {
        let mut stream = client.stream_logs(request.clone()).await?.into_inner();
        let mut text = Vec::new();
        while let Some(message) = stream.message().await? {
            if message.gap {
                text.clear();
            }
            text.extend(message.chunks.into_iter().flat_map(|chunk| chunk.data));
            let kept: usize =
                text.split_inclusive(|&byte| byte == b'\n').rev().take(lines).map(<[u8]>::len).sum();
            text.drain(..text.len() - kept);
            request.after = message.position;
        }
        write_and_flush(io::stdout(), &text).map_err(write_failure)?;
    }
    request.follow = arguments.follow;
    let mut stream = client.stream_logs(request).await?.into_inner();
    while let Some(message) = stream.message().await? {
        warn_of_gap(&message);
        for chunk in &message.chunks {
            write_and_flush(io::stdout(), &chunk.data).map_err(write_failure)?;
        }
    }
    Ok(Exit::SUCCESS)
}

pub fn warn_of_gap(message: &v1::StreamLogsResponse) {
    if message.gap {
        warn("some output is missing here, because the log is capped or was deleted, or its disk was full");
    }
}
