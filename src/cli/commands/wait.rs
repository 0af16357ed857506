//! `resizectl wait`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use tonic::Streaming;

use crate::cli::client::{Clients, list_waiting_pods};
use crate::cli::jsonpath::Path;
use crate::cli::pod_view::PodView;
use crate::cli::render::output::print_status;
use crate::cli::render::{json, tables};
use crate::cli::selector::Selector;
use crate::cli::target::{Kind, Target};
use crate::cli::{Context, Exit, Failure, liveness};
use crate::model::{Invalid, closest, parse_duration, reject};
use crate::v1::{self, WatchType};

/// The snapshot always gets this long, so that a timeout of 0 checks the pods once.
const MIN_SNAPSHOT_TIME: Duration = Duration::from_secs(5);

const CONDITIONS: [&str; 8] = [
    "Ready",
    "ContainersReady",
    "Initialized",
    "PodScheduled",
    "PodResizePending",
    "PodResizeInProgress",
    "DisruptionTarget",
    "ScaledToZero",
];

#[derive(clap::Args)]
#[command(after_help = "Example:\n  resizectl wait --for=resized pod/web --timeout 2m")]
pub struct Arguments {
    /// The pods to wait for
    #[arg(value_name = "pod/NAME", default_value = "pods", hide_default_value = true)]
    target: Vec<String>,
    /// What to wait for: condition=Ready, resized, delete, or jsonpath='{.status.phase}'=Succeeded
    #[arg(long = "for", value_name = "WHAT", value_parser = Goal::parse)]
    goal: Goal,
    /// Give up, with exit code 1, after this long. The daemon always gets 5s for its first answer
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    /// Wait for the pods with these labels
    #[arg(short = 'l', long, value_parser = Selector::parse_labels)]
    selector: Option<Selector>,
    /// Wait for every pod in the namespace
    #[arg(long)]
    all: bool,
}

#[derive(Clone)]
enum Goal {
    /// A condition that is absent is false.
    Condition(&'static str, bool),
    /// The latest generation is in force.
    Resized,
    Deleted,
    /// Without a value, the field only has to exist.
    Field(Path, Option<String>),
}

impl Goal {
    fn parse(text: &str) -> Result<Self, Invalid> {
        if let Some((path, value)) = text.strip_prefix("jsonpath=").and_then(|rest| rest.rsplit_once('}')) {
            return Ok(Self::Field(Path::parse(path)?, value.strip_prefix('=').map(str::to_owned)));
        }
        let lower = text.to_lowercase();
        let condition = lower.strip_prefix("condition=").unwrap_or(&lower);
        let (name, expected) = condition.split_once('=').unwrap_or((condition, "true"));
        match (name, CONDITIONS.iter().find(|known| known.eq_ignore_ascii_case(name)), expected.parse()) {
            ("resized", _, Ok(true)) => Ok(Self::Resized),
            ("delete", _, Ok(true)) => Ok(Self::Deleted),
            (_, Some(known), Ok(expected)) => Ok(Self::Condition(known, expected)),
            _ => match closest(name, CONDITIONS.into_iter().chain(["resized", "delete"]))
                .filter(|_| expected == "true")
            {
                Some(likely) => reject!("did you mean {likely}?"),
                None => reject!(
                    "use resized, delete, jsonpath=..., or condition= with one of {}",
                    CONDITIONS.join(", ")
                ),
            },
        }
    }

    fn is_met(&self, pod: &PodView, object: &Value) -> bool {
        match self {
            Self::Condition(name, expected) => {
                pod.status.conditions.iter().any(|found| found.r#type == *name && found.status) == *expected
            }
            Self::Resized => {
                let has_desired_size =
                    |(spec, status): (&v1::Container, &v1::ContainerStatus)| spec.resources == status.actual;
                pod.status.resize.as_ref().is_some_and(|verdict| verdict.outcome() == v1::Outcome::Applied)
                    && pod.containers().all(has_desired_size)
            }
            Self::Deleted => false,
            Self::Field(path, None) => !path.find(object).is_empty(),
            Self::Field(path, Some(value)) => path.text(object) == *value,
        }
    }
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let target = Target::parse(&arguments.target, &[Kind::Pod])?;
    target.keys(context)?;
    if target.names.is_empty() && arguments.selector.is_none() && !arguments.all {
        reject!("name the pods to wait for, or use -l or --all");
    }
    wait(&mut context.connect_both().await?, context.namespace(), &target.names, &arguments)
        .await
        .map(|()| Exit::SUCCESS)
}

async fn wait(
    clients: &mut Clients,
    namespace: &str,
    names: &[String],
    arguments: &Arguments,
) -> Result<(), Failure> {
    let deadline = tokio::time::Instant::now() + arguments.timeout;
    let time_for_snapshot = arguments.timeout.max(MIN_SNAPSHOT_TIME);
    let snapshot = tokio::time::timeout(time_for_snapshot, start_watch(clients, namespace, names, arguments));
    let (mut watch, mut awaited) = snapshot.await.map_err(|_| liveness::silence(time_for_snapshot))??;
    if !matches!(arguments.goal, Goal::Deleted) {
        match names.iter().find(|&name| !awaited.contains_key(name)) {
            Some(missing) => return Err(Failure::other(format_args!("pod {missing:?} not found"))),
            None if awaited.is_empty() => return Err(Failure::other("no pod matches")),
            None => {}
        }
    }

    let mut changed: Vec<String> = awaited.keys().cloned().collect();
    loop {
        for name in changed.drain(..) {
            if let Some(pod) = awaited.get(&name)
                && check_goal(pod, &arguments.goal)?
            {
                awaited.remove(&name);
                print_status(format_args!("pod/{name} condition met"));
            }
        }
        let Some((name, pod)) = awaited.first_key_value() else { return Ok(()) };
        let Ok(entry) = tokio::time::timeout_at(deadline, watch.message()).await else {
            return Err(Failure::other(format_args!(
                "timed out waiting for pod/{name}: {}",
                describe_state(&pod.clone().into())
            )));
        };
        let entry = entry?.ok_or_else(|| Failure::other("the watch has ended"))?;
        let is_deleted = entry.r#type() == WatchType::Deleted;
        let pod = entry.pod.unwrap_or_default();
        let name = pod.metadata.as_ref().map(|metadata| metadata.name.clone()).unwrap_or_default();
        match (awaited.remove(&name), is_deleted, &arguments.goal) {
            (None, ..) => {}
            (Some(_), true, Goal::Deleted) => print_status(format_args!("pod/{name} condition met")),
            (Some(_), true, _) => return Err(Failure::other(format_args!("pod/{name} was deleted"))),
            (Some(_), false, _) => {
                awaited.insert(name.clone(), pod);
                changed.push(name);
            }
        }
    }
}

/// Returns the watch, and by name the pods of its snapshot that are to be waited for.
async fn start_watch(
    clients: &mut Clients,
    namespace: &str,
    names: &[String],
    arguments: &Arguments,
) -> Result<(Streaming<v1::WatchPodsResponse>, BTreeMap<String, v1::Pod>), Failure> {
    let request = v1::WatchPodsRequest { namespace: namespace.to_owned(), name: String::new() };
    // A watch shows a pod only once it is admitted, and then replaces what the queue has said of it.
    let mut pods = match arguments.goal {
        Goal::Deleted => Vec::new(),
        _ => list_waiting_pods(&mut clients.host, namespace, "").await?,
    };
    let mut watch = clients.pods.watch_pods(request).await?.into_inner();
    while let Some(pod) = watch.message().await?.and_then(|entry| entry.pod) {
        pods.push(pod);
    }
    let mut awaited = BTreeMap::new();
    for pod in pods {
        let name = pod.metadata.as_ref().map(|metadata| metadata.name.clone()).unwrap_or_default();
        let has_labels = arguments.selector.clone().unwrap_or_default().matches(&json::pod(&pod)?);
        if has_labels && (names.is_empty() || names.contains(&name)) {
            awaited.insert(name, pod);
        }
    }
    Ok((watch, awaited))
}

/// Returns whether the pod meets the goal, or an error if it never will.
fn check_goal(pod: &v1::Pod, goal: &Goal) -> Result<bool, Failure> {
    let view = PodView::from(pod.clone());
    let is_met = goal.is_met(&view, &json::pod(pod)?);
    if !is_met
        && !matches!(goal, Goal::Deleted)
        && matches!(view.status.phase(), v1::Phase::Succeeded | v1::Phase::Failed)
    {
        return Err(Failure::other(format_args!(
            "pod/{} has ended: {}",
            view.metadata.name,
            describe_state(&view)
        )));
    }
    if matches!(goal, Goal::Resized)
        && view.status.resize.as_ref().is_some_and(|verdict| verdict.outcome() == v1::Outcome::Infeasible)
    {
        return Err(Failure::other(format_args!("pod/{}: {}", view.metadata.name, describe_state(&view))));
    }
    Ok(is_met)
}

fn describe_state(pod: &PodView) -> String {
    match pod.status.resize.as_ref().filter(|verdict| !verdict.message.is_empty()) {
        Some(verdict) => format!("its resize is {}: {}", tables::resize_state(pod), verdict.message),
        None => format!("its status is {}", tables::pod_status(pod)),
    }
}
