//! Checks that pods get what they were granted.

use std::collections::BTreeSet;

use super::finding::{Finding, good, warning};
use crate::cli::pod_view::PodView;
use crate::cli::render::verdict::amount;
use crate::cli::{Context, Failure, client};
use crate::formats::proto;
use crate::model::{DEFAULT_NAMESPACE, Resource};
use crate::v1;

pub(super) async fn check(context: &Context) -> Vec<(&'static str, Finding)> {
    let pods = match active_pods(context).await {
        Ok(pods) => pods,
        Err(failure) => {
            return vec![("limits", warning(format!("the pods cannot be listed: {}", failure.message)))];
        }
    };
    let mut limits: Vec<Finding> = pods.iter().filter_map(drift).collect();
    limits.extend(pods.iter().flat_map(tighter_limits));
    limits.extend(pods.iter().filter_map(failing_resize));
    limits.extend(pods.iter().filter_map(awaited));
    if limits.is_empty() {
        limits.push(good("every pod can use the limits that it was given"));
    }
    limits
        .into_iter()
        .map(|finding| ("limits", finding))
        .chain([("cpu requests", cpu_requests(&pods))])
        .collect()
}

async fn active_pods(context: &Context) -> Result<Vec<PodView>, Failure> {
    let pods = client::list_pods(&mut context.connect().await?, "").await?;
    let is_active = |pod: &PodView| matches!(pod.status.phase(), v1::Phase::Pending | v1::Phase::Running);
    Ok(pods.into_iter().map(PodView::from).filter(is_active).collect())
}

fn name_of(pod: &PodView) -> String {
    match &*pod.metadata.namespace {
        DEFAULT_NAMESPACE => format!("pod {}", pod.metadata.name),
        namespace => format!("pod {namespace}/{}", pod.metadata.name),
    }
}

/// An unfinished resize with a message and no hold has met an error.
fn failing_resize(pod: &PodView) -> Option<Finding> {
    let error = pod
        .status
        .conditions
        .iter()
        .find(|own| own.r#type == "PodResizeInProgress" && own.reason == "Error")?;
    let is_held = pod.status.resize.as_ref().is_some_and(|verdict| !verdict.holds.is_empty());
    (!is_held).then(|| {
        warning(format!("pod {} does not have its new limits yet: {}", pod.metadata.name, error.message))
    })
}

fn awaited(pod: &PodView) -> Option<Finding> {
    let owner = &pod.status.adoption.as_ref().filter(|adoption| adoption.awaited)?.owner;
    Some(warning(format!(
        "{} holds room for {owner}, which has not run yet. If that name is wrong, resizectl discover has the right one",
        name_of(pod)
    )))
}

fn drift(pod: &PodView) -> Option<Finding> {
    let (_, status) = pod.containers().next().filter(|_| pod.has_drifted())?;
    let [actual, allocated] = [status.actual, status.allocated].map(proto::resources);
    let changed =
        Resource::ALL.into_iter().filter(|&resource| actual.limit(resource) != allocated.limit(resource));
    let limits = changed.map(|resource| {
        let [is, was] = [actual, allocated].map(|size| amount(resource, size.limit(resource), "none"));
        format!(", and its {resource} limit is {is} instead of {was}")
    });
    Some(warning(format!(
        "{} has drifted: someone else has changed its cgroup{}. Any resize sets its limits again",
        name_of(pod),
        limits.collect::<String>()
    )))
}

/// A request becomes a weight, and the kernel compares a weight only with those of its siblings.
fn cpu_requests(pods: &[PodView]) -> Finding {
    let requesting = || pods.iter().filter(|pod| proto::amounts(pod.status.charged).cpu > 0);
    let mut places: BTreeSet<String> = requesting()
        .filter_map(PodView::parent_of_adopted_cgroup)
        .map(|parent| parent.display().to_string())
        .collect();
    if requesting().any(|pod| pod.status.adoption.is_none()) {
        places.insert("resizelet's cgroup root".to_owned());
    }
    if places.len() < 2 {
        return good("all pods that request CPU compete under one cgroup");
    }
    warning(format!(
        "pods request CPU in different parent cgroups ({}). When CPU is short, the kernel divides it by the weights \
         of those cgroups, and not by the requests. To hold each pod to its request, give it a CPU limit of the same size",
        Vec::from_iter(places).join(", ")
    ))
}

fn tighter_limits(pod: &PodView) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (_, status) in pod.containers() {
        let Some(effective) = &status.effective else { continue };
        let who = format!("container {} of {}", status.name, name_of(pod));
        if !effective.error.is_empty() {
            findings.push(warning(format!("{who} may have a tighter limit elsewhere: {}", effective.error)));
        }
        for tighter in &effective.tighter {
            findings.push(warning(format!(
                "{who} has a tighter limit: {}. Raise that limit, or resize the pod to fit it",
                tighter.message
            )));
        }
    }
    findings
}
