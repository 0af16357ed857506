//! `resizectl resize` and `resizectl cancel`.

use std::time::Duration;

use crate::cli::client::Client;
use crate::cli::pod_choice::{PodChoice, each};
use crate::cli::pod_view::PodView;
use crate::cli::render::output::print_status;
use crate::cli::render::{progress, verdict};
use crate::cli::resources::ResourceFlags;
use crate::cli::target::{Kind, without_kind};
use crate::cli::{Context, Exit, Failure};
use crate::model::{PodKey, ResourceChanges, SizingChange, parse_duration, parse_trial_window, reject};
use crate::v1;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  resizectl resize web --cpu 2 --memory 1Gi\n  resizectl resize db --cpu 4 --for 30m --from batch"
)]
pub struct Arguments {
    #[command(flatten)]
    pod_arguments: PodArguments,
    /// The container to resize; required if the pod has several
    #[arg(short, long)]
    container: Option<String>,
    /// Return to the earlier size after this long, such as 30m, counted from when the resize is allocated
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Shrink this other pod to make room for the increase; with --for, it gets the resources back
    #[arg(long = "from", value_name = "NAME")]
    lender: Option<String>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    resources: ResourceFlags,
}

// `resize` and `patch` share these flags.
#[derive(Default, clap::Args)]
pub struct Options {
    /// Wait up to this long, such as 30s, while the resize is Deferred or held
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Test a lower memory limit for this long before enforcing it; 0 only checks the usage once [default:
    /// the node's, 2s]
    #[arg(long, value_name = "DURATION", value_parser = parse_trial_window)]
    trial: Option<Duration>,
    /// Print the outcome and the plan, and change nothing
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "server", value_name = "MODE", value_parser = ["server", "client", "none"], hide_possible_values = true)]
    dry_run: Option<String>,
}

// These arguments name the pods to change, and give the reason.
#[derive(clap::Args)]
pub struct PodArguments {
    #[command(flatten)]
    pub pods: PodChoice,
    /// The reason for the change, shown by describe and in events
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Options {
    pub fn with_dry_run(dry_run: bool) -> Self {
        Self { dry_run: dry_run.then(|| "server".to_owned()), ..Self::default() }
    }
}

impl PodArguments {
    /// Connects, and acts on each chosen pod.
    pub async fn each(
        &self,
        context: &Context,
        mut act: impl AsyncFnMut(&mut Client, PodKey) -> Result<Exit, Failure>,
    ) -> Result<Exit, Failure> {
        let chosen = self.pods.checked(context)?;
        let mut client = context.connect().await?;
        let keys = chosen.keys(&mut client, PodView::is_active).await?;
        each(keys, async |key| act(&mut client, key).await).await
    }

    pub fn attribution(&self) -> Option<v1::Attribution> {
        self.reason.clone().map(|reason| v1::Attribution { controller: String::new(), reason })
    }
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let changes = arguments.resources.changes()?;
    let memory_ceiling = arguments.resources.ceiling()?.into_wire();
    if changes == ResourceChanges::default() && memory_ceiling.is_none() {
        reject!(
            "say what to change; values go with flags: --cpu, --memory, --requests, --limits or --memory-ceiling"
        );
    }
    let change = SizingChange {
        containers: vec![(arguments.container.unwrap_or_default(), changes)],
        ..SizingChange::default()
    };
    let lender = arguments
        .lender
        .map(|name| PodKey::new(context.namespace(), without_kind(&name, Kind::Pod)))
        .transpose()?;
    let request = v1::ResizePodRequest {
        attribution: arguments.pod_arguments.attribution(),
        duration: arguments.duration.and_then(|time| time.try_into().ok()),
        take_from: lender.map(|key| key.name).unwrap_or_default(),
        memory_ceiling,
        ..change.into_wire(context.namespace(), "")
    };
    let resize = async |client: &mut Client, key: PodKey| {
        Ok(send(client, v1::ResizePodRequest { name: key.name, ..request.clone() }, &arguments.options)
            .await?)
    };
    arguments.pod_arguments.each(context, resize).await
}

/// Makes the call, and reports its outcome.
pub async fn send(
    client: &mut Client,
    mut request: v1::ResizePodRequest,
    options: &Options,
) -> Result<Exit, tonic::Status> {
    let dry_run = options.dry_run.as_ref().is_some_and(|mode| mode != "none");
    request.wait = options.wait.and_then(|wait| wait.try_into().ok());
    request.dry_run = dry_run;
    request.trial_window = options.trial.and_then(|window| window.try_into().ok());
    let namespace = request.namespace.clone();
    let name = request.name.clone();
    let reply = progress::show_during(client.clone(), namespace, name, client.resize_pod(request))
        .await?
        .into_inner();
    Ok(report(reply, "resized", dry_run))
}

/// Prints the result and returns the exit code. `done` is the verb for success, such as "resized".
pub fn report(reply: v1::ResizePodResponse, done: &str, dry_run: bool) -> Exit {
    let exit = verdict::exit_of(&reply.verdict.clone().unwrap_or_default());
    print_status(verdict::resize(reply, done, dry_run));
    exit
}

pub async fn cancel(context: &Context, pod_arguments: PodArguments) -> Result<Exit, Failure> {
    pod_arguments
        .each(context, async |client, key| cancel_one(client, key, pod_arguments.attribution()).await)
        .await
}

async fn cancel_one(
    client: &mut Client,
    key: PodKey,
    attribution: Option<v1::Attribution>,
) -> Result<Exit, Failure> {
    let request = v1::CancelResizeRequest {
        namespace: key.namespace,
        name: key.name.clone(),
        preconditions: None,
        attribution,
    };
    let reply = client.cancel_resize(request).await?.into_inner();
    if !reply.changes.is_empty() {
        let v1::CancelResizeResponse { verdict, pod, effect, changes } = reply;
        return Ok(report(
            v1::ResizePodResponse { verdict, pod, effect, changes, ..Default::default() },
            "is back",
            false,
        ));
    }
    let what = if reply.effect() == v1::Effect::Unchanged {
        "has no resize to cancel"
    } else {
        "resize cancelled; it keeps the resources that it has"
    };
    let answer = reply.verdict.unwrap_or_default();
    print_status(format_args!("pod/{} {what}", key.name));
    if !answer.message.is_empty() {
        print_status(format_args!("  {}", answer.message));
    }
    Ok(verdict::exit_of(&answer))
}
