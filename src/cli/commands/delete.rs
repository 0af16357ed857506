//! `resizectl delete`.

use std::path::PathBuf;

use tonic::{Code, Status};

use crate::cli::client::{Client, Clients, list_pods_and_waiting};
use crate::cli::render::json;
use crate::cli::render::output::{print_status, print_stderr, warn};
use crate::cli::selector::Selector;
use crate::cli::target::{Kind, Target};
use crate::cli::{Context, Exit, Failure, files};
use crate::formats::manifest::Object;
use crate::model::{PodKey, reject};
use crate::v1;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  resizectl delete pod web\n  resizectl delete -f web.yaml")]
pub struct Arguments {
    /// A type (pod, namespace, priorityclass, limitrange or resourcequota), then names
    #[arg(value_name = "TYPE NAME", required_unless_present = "files", conflicts_with = "files")]
    target: Vec<String>,
    /// Delete what a manifest defines
    #[arg(short = 'f', long = "filename", value_name = "FILE|DIR|-")]
    files: Vec<PathBuf>,
    /// Delete the pods with these labels
    #[arg(short = 'l', long, value_parser = Selector::parse_labels, conflicts_with = "files")]
    selector: Option<Selector>,
    /// Delete the pods with these fields, such as status.phase=Succeeded
    #[arg(long, value_name = "SELECTOR", value_parser = Selector::parse_fields, conflicts_with = "files")]
    field_selector: Option<Selector>,
    /// Delete every pod in the namespace
    #[arg(long, conflicts_with = "files")]
    all: bool,
    /// Seconds from SIGTERM to SIGKILL [default: the pod's own, usually 30]
    #[arg(long, value_name = "SECONDS")]
    grace_period: Option<u32>,
    /// Kill at once: the same as --grace-period 0
    #[arg(long)]
    force: bool,
    /// The same as --grace-period 1
    #[arg(long)]
    now: bool,
    /// Succeed even if an object does not exist
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "false", hide_default_value = true, hide_possible_values = true, value_name = "BOOL")]
    ignore_not_found: bool,
}

#[derive(Clone)]
enum ObjectRef {
    /// A pod that a selector matched has its uid here, so that a newer pod with the same name is not deleted.
    Pod(PodKey, Option<String>),
    Namespace(String),
    PriorityClass(String),
    LimitRange(v1::DeleteLimitRangeRequest),
    Quota(v1::DeleteResourceQuotaRequest),
}

impl ObjectRef {
    fn limit_range(namespace: &str, name: String) -> Self {
        Self::LimitRange(v1::DeleteLimitRangeRequest { namespace: namespace.to_owned(), name })
    }

    fn quota(namespace: &str, name: String) -> Self {
        Self::Quota(v1::DeleteResourceQuotaRequest { namespace: namespace.to_owned(), name })
    }
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<Exit, Failure> {
    let by_selector = arguments.all || arguments.selector.is_some() || arguments.field_selector.is_some();
    let mut objects = named(context, &arguments, by_selector)?;
    let mut clients = context.connect_both().await?;
    if by_selector {
        objects = selected(&mut clients, context, &arguments).await?;
        if objects.is_empty() {
            print_stderr(format_args!("No pods found in namespace {}.", context.namespace()));
        }
    }

    // Namespaces are deleted last, so that each object in them is still reported. The calls of a group run
    // concurrently, so that the pods' grace periods overlap.
    let grace = arguments.grace_period.or(arguments.force.then_some(0)).or(arguments.now.then_some(1));
    let (namespaces, others): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| matches!(object, ObjectRef::Namespace(_)));
    let mut exit = Exit::SUCCESS;
    for group in [others, namespaces] {
        let calls: Vec<_> = group
            .into_iter()
            .map(|object| tokio::spawn(delete(clients.pods.clone(), object, grace)))
            .collect();
        for call in calls {
            match call.await.map_err(Failure::other)? {
                Ok(title) => print_status(format_args!("{title} deleted")),
                Err(status)
                    if status.code() == Code::NotFound && (arguments.ignore_not_found || by_selector) => {}
                Err(status) => exit = exit.and(Failure::from(status).report()),
            }
        }
    }
    Ok(exit)
}

fn named(context: &Context, arguments: &Arguments, by_selector: bool) -> Result<Vec<ObjectRef>, Failure> {
    if !arguments.files.is_empty() {
        let reference = |object| match object {
            Object::Pod(pod) => Some(ObjectRef::Pod(pod.key, None)),
            Object::Namespace(namespace) => Some(ObjectRef::Namespace(namespace.name)),
            Object::PriorityClass(class) => Some(ObjectRef::PriorityClass(class.name)),
            Object::LimitRange(range) => Some(ObjectRef::limit_range(&range.namespace, range.name)),
            Object::Quota(quota) => Some(ObjectRef::quota(&quota.namespace, quota.name)),
            Object::Rule(rule) => {
                warn(format_args!(
                    "adoptionrule/{0} stays; to end it, run: resizectl release rule/{0}",
                    rule.name
                ));
                None
            }
            Object::Node(name, _) => {
                warn(format_args!(
                    "node/{name} cannot be deleted, and keeps its spec; to allow preemption again, apply a Node without the opt-out"
                ));
                None
            }
        };
        return Ok(files::read(context, &arguments.files)?
            .into_iter()
            .filter_map(|manifest| reference(manifest.object))
            .collect());
    }
    let target = Target::parse(
        &arguments.target,
        &[Kind::Pod, Kind::Namespace, Kind::PriorityClass, Kind::LimitRange, Kind::Quota],
    )?;
    if by_selector && (target.kind != Kind::Pod || !target.names.is_empty()) {
        reject!("selectors and --all choose pods, and cannot go with names");
    } else if !by_selector && target.names.is_empty() {
        reject!("name the {} to delete", target.kind.plural());
    }
    Ok(match target.kind {
        Kind::Namespace => target.names.into_iter().map(ObjectRef::Namespace).collect(),
        Kind::PriorityClass => target.names.into_iter().map(ObjectRef::PriorityClass).collect(),
        Kind::LimitRange => {
            target.names.into_iter().map(|name| ObjectRef::limit_range(context.namespace(), name)).collect()
        }
        Kind::Quota => {
            target.names.into_iter().map(|name| ObjectRef::quota(context.namespace(), name)).collect()
        }
        _ => target.keys(context)?.into_iter().map(|key| ObjectRef::Pod(key, None)).collect(),
    })
}

async fn selected(
    clients: &mut Clients,
    context: &Context,
    arguments: &Arguments,
) -> Result<Vec<ObjectRef>, Failure> {
    let mut objects = Vec::new();
    for pod in list_pods_and_waiting(clients, context.namespace(), false).await? {
        let object = json::pod(&pod)?;
        if [&arguments.selector, &arguments.field_selector]
            .into_iter()
            .flatten()
            .all(|selector| selector.matches(&object))
        {
            let v1::PodMetadata { namespace, name, uid, .. } = pod.metadata.unwrap_or_default();
            objects.push(ObjectRef::Pod(PodKey { namespace, name }, Some(uid)));
        }
    }
    Ok(objects)
}

/// Returns the deleted object's title, such as `pod/web`.
async fn delete(
    mut client: Client,
    object: ObjectRef,
    grace_period_seconds: Option<u32>,
) -> Result<String, Status> {
    match object {
        ObjectRef::Pod(PodKey { namespace, name }, uid) => {
            let preconditions = Some(v1::Preconditions { uid, generation: None });
            let request =
                v1::DeletePodRequest { namespace, name: name.clone(), preconditions, grace_period_seconds };
            client.delete_pod(request).await.map(|_| format!("pod/{name}"))
        }
        ObjectRef::Namespace(name) => client
            .delete_namespace(v1::DeleteNamespaceRequest { name: name.clone() })
            .await
            .map(|_| format!("namespace/{name}")),
        ObjectRef::LimitRange(request) => {
            client.delete_limit_range(request.clone()).await.map(|_| format!("limitrange/{}", request.name))
        }
        ObjectRef::Quota(request) => client
            .delete_resource_quota(request.clone())
            .await
            .map(|_| format!("resourcequota/{}", request.name)),
        ObjectRef::PriorityClass(name) => client
            .delete_priority_class(v1::DeletePriorityClassRequest { name: name.clone() })
            .await
            .map(|_| format!("priorityclass/{name}")),
    }
}
