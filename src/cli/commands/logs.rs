//! `resizectl logs`.

use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;

use crate::cli::client::{Client, get_pod};
use crate::cli::pod_choice::PodChoice;
use crate::cli::pod_view::PodView;
use crate::cli::render::output::{warn, write_and_flush, write_failure};
use crate::cli::{Context, Exit, Failure};
use crate::formats::proto::time_to_wire;
use crate::model::{PodKey, parse_long_duration};
use crate::v1;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pods: PodChoice,
    /// The container [default: the first]
    #[arg(short, long)]
    container: Option<String>,
    /// Every container of each pod
    #[arg(long, conflicts_with = "container")]
    all_containers: bool,
    /// Keep printing until the container's process ends
    #[arg(short, long)]
    follow: bool,
    /// Print the output of the previous run
    #[arg(short, long)]
    previous: bool,
    /// Start with only the last N lines
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    tail: Option<isize>,
    /// Only the lines that are newer than this, such as 10m or 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_long_duration)]
    since: Option<Duration>,
    /// Only the lines from this time on, such as 2030-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", conflicts_with = "since")]
    since_time: Option<Timestamp>,
    /// Begin each line with its time
    #[arg(long)]
    timestamps: bool,
    /// Begin each line with its pod and its container
    #[arg(long)]
    prefix: bool,
}

/// As with kubectl, both of a container's streams go to standard output.
pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let chosen = arguments.pods.checked(context)?;
    let mut client = context.connect().await?;
    let mut sources = Vec::new();
    if let Some(source) = pod_and_container(context, &mut client, &arguments).await {
        sources.push(source);
    } else {
        for key in chosen.keys(&mut client, |_| true).await? {
            sources.extend(
                containers(&mut client, &key, &arguments).await?.into_iter().map(|name| (key.clone(), name)),
            );
        }
    }
    let is_alone = sources.len() == 1 && !arguments.prefix;
    let since =
        arguments.since.and_then(|age| Timestamp::now().checked_sub(age).ok()).or(arguments.since_time);
    let streams = sources.into_iter().map(|(PodKey { namespace, name: pod }, container)| {
        let prefix = if arguments.prefix { format!("[pod/{pod}/{container}] ") } else { String::new() };
        let request = v1::StreamLogsRequest {
            container: Some(v1::ContainerReference { namespace, pod, container, pod_uid: None }),
            previous: arguments.previous,
            since_time: since.map(time_to_wire),
            timestamps: arguments.timestamps,
            ..Default::default()
        };
        let mut output = Output { prefix, begun_line: (!is_alone).then(Vec::new) };
        let (client, arguments) = (client.clone(), &arguments);
        async move {
            let result =
                print_log(client, request, arguments, &mut output).await.and_then(|()| output.finish());
            result.map_or_else(Failure::report, |()| Exit::SUCCESS)
        }
    });
    let mut exits = Vec::new();
    if arguments.follow {
        exits = join_all(streams).await;
    } else {
        for stream in streams {
            exits.push(stream.await);
        }
    }
    Ok(exits.into_iter().fold(Exit::SUCCESS, Exit::and))
}

/// kubectl reads `logs POD CONTAINER` so, and that comes before two pods of those names.
async fn pod_and_container(
    context: &Context,
    client: &mut Client,
    arguments: &Arguments,
) -> Option<(PodKey, String)> {
    let [pod, container] = &arguments.pods.names[..] else { return None };
    let v1::ContainerReference { namespace, pod: name, .. } = context.container(pod, None).ok()?;
    let key = PodKey { namespace, name };
    let pod = PodView::from(get_pod(client, &key, false).await.ok()?);
    let has_it = pod.containers().any(|(spec, _)| spec.name == *container);
    (has_it && arguments.container.is_none()).then(|| (key, container.clone()))
}

/// An empty name stands for the pod's first container.
async fn containers(
    client: &mut Client,
    key: &PodKey,
    arguments: &Arguments,
) -> Result<Vec<String>, Failure> {
    if arguments.container.is_some() || !(arguments.all_containers || arguments.prefix) {
        return Ok(vec![arguments.container.clone().unwrap_or_default()]);
    }
    let spec = get_pod(client, key, false).await?.spec.unwrap_or_default();
    let mut all = spec.containers;
    if arguments.all_containers {
        all.splice(..0, spec.init_containers);
    } else {
        all.truncate(1);
    }
    Ok(all.into_iter().map(|container| container.name).collect())
}

async fn print_log(
    mut client: Client,
    mut request: v1::StreamLogsRequest,
    arguments: &Arguments,
    output: &mut Output,
) -> Result<(), Failure> {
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
        output.write(&text)?;
    }
    request.follow = arguments.follow;
    let mut stream = client.stream_logs(request).await?.into_inner();
    while let Some(message) = stream.message().await? {
        warn_of_gap(&message);
        message.chunks.iter().try_for_each(|chunk| output.write(&chunk.data))?;
    }
    Ok(())
}

/// Where one container's output goes.
struct Output {
    prefix: String,
    /// If this is set, only whole lines are written, so that those of several containers do not mix.
    begun_line: Option<Vec<u8>>,
}

impl Output {
    fn write(&mut self, data: &[u8]) -> Result<(), Failure> {
        let Some(begun) = &mut self.begun_line else {
            return write_and_flush(io::stdout(), data).map_err(write_failure);
        };
        let mut lines = Vec::new();
        for part in data.split_inclusive(|&byte| byte == b'\n') {
            begun.extend(part);
            if part.ends_with(b"\n") {
                lines.extend(self.prefix.bytes().chain(begun.drain(..)));
            }
        }
        write_and_flush(io::stdout(), &lines).map_err(write_failure)
    }

    fn finish(&mut self) -> Result<(), Failure> {
        if self.begun_line.as_ref().is_some_and(|begun| !begun.is_empty()) {
            self.write(b"\n")
        } else {
            Ok(())
        }
    }
}

pub fn warn_of_gap(message: &v1::StreamLogsResponse) {
    if message.gap {
        warn("some output is missing here, because the log is capped or was deleted, or its disk was full");
    }
}
