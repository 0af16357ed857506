//! The events about a resize. Each is a short prefix and JSON, as the kubelet writes it, so that a
//! program that parses the kubelet's events can parse these. Beside that, each says in words what changes.

use serde::Serialize;

use crate::formats::manifest::ResourceRequirements;
use crate::model::{AdmissionFailure, Difference, EventReason, Obstacle, Pod, PodSpec, Resource, Sizing};
use crate::node::now::Now;
use crate::node::state::State;

pub fn record_started(state: &mut State, pod: &Pod, now: Now) {
    let summary = Summary::new(&pod.spec, &pod.intent.desired, pod.intent.generation, None);
    state.record_for_request(pod, EventReason::ResizeStarted, summary.message("started"), now);
    state.summarize_last_event(format!(
        "resizing: {}",
        change_in_words(pod, pod.actual(), &pod.intent.desired)
    ));
}

pub fn record_pending(state: &mut State, pod: &Pod, failure: &AdmissionFailure, now: Now) {
    let lacking = failure.shortfalls().first().map(|shortfall| shortfall.resource);
    let (reason, what) = match lacking {
        _ if !failure.is_deferred() => (EventReason::ResizeInfeasible, "Infeasible"),
        Some(Resource::Memory) => (EventReason::ResizeDeferred, "OutOfmemory"),
        Some(Resource::Cpu) | None => (EventReason::ResizeDeferred, "OutOfcpu"),
    };
    let error = Some(failure.to_string());
    let summary = Summary::new(&pod.spec, &pod.intent.desired, pod.intent.generation, error);
    state.record_for_request(pod, reason, summary.message(what), now);
    let outcome = if failure.is_deferred() { "deferred" } else { "infeasible" };
    let change = change_in_words(pod, pod.actual(), &pod.intent.desired);
    state.summarize_last_event(format!("{outcome}: {change}; {failure}"));
}

pub fn record_completed(state: &mut State, pod: &Pod, generation: u64, now: Now) {
    let summary = Summary::new(&pod.spec, &pod.admission.allocated, generation, None);
    state.record(pod, EventReason::ResizeCompleted, summary.message("completed"), now);
    let before = pod.status.in_progress.as_ref().and_then(|in_progress| in_progress.from.as_deref());
    let change = change_in_words(pod, before.unwrap_or(pod.actual()), &pod.admission.allocated);
    state.summarize_last_event(format!("resized: {change}"));
}

pub fn record_error(state: &mut State, pod: &Pod, generation: u64, obstacle: &Obstacle, now: Now) {
    let summary = Summary::new(&pod.spec, &pod.admission.allocated, generation, Some(obstacle.to_string()));
    state.record(pod, EventReason::ResizeError, summary.message("error"), now);
    let change = change_in_words(pod, pod.actual(), &pod.admission.allocated);
    state.summarize_last_event(format!("not in force yet: {change}; {obstacle}"));
}

fn change_in_words(pod: &Pod, from: &Sizing, to: &Sizing) -> String {
    let names: Vec<&str> = pod.spec.containers.iter().map(|container| &*container.name).collect();
    match Difference::describe_all(&Vec::from_iter(from.differences(to)), &names) {
        none if none.is_empty() => "its requests and limits stay as they are".to_owned(),
        change => change,
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    init_containers: Vec<ContainerSummary<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    containers: Vec<ContainerSummary<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resources: Option<ResourceRequirements>,
    generation: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize)]
struct ContainerSummary<'a> {
    name: &'a str,
    resources: ResourceRequirements,
}

impl<'a> Summary<'a> {
    fn new(spec: &'a PodSpec, sizing: &'a Sizing, generation: u64, error: Option<String>) -> Self {
        let list = |init| {
            let listed = spec.listed(sizing, init);
            listed
                .map(|(container, own)| ContainerSummary { name: &container.name, resources: own.into() })
                .collect()
        };
        let resources = (!sizing.pod.is_empty()).then(|| ResourceRequirements::from(&sizing.pod));
        Self { init_containers: list(true), containers: list(false), resources, generation, error }
    }

    fn message(&self, what: &str) -> String {
        // Only a map with keys that are not strings could fail, and there is none.
        ["Pod resize ", what, ": ", &serde_json::to_string(self).unwrap_or_default()].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Role;
    use crate::model::fixtures::{definition, resources};

    #[test]
    fn a_message_has_the_kubelets_form() {
        let mut pod = definition("web", &["1/- -", "- -", "500m/1 64Mi", "- -/1Gi"]);
        pod.spec.containers[0].role = Role::Sidecar;
        pod.sizing.pod = resources("2 -");
        let summary = Summary::new(&pod.spec, &pod.sizing, 7, Some("a \"quoted\"\nline".into()));
        let expected = concat!(
            r#"Pod resize error: {"initContainers":[{"name":"c0","resources":{"requests":{"cpu":"1"}}}],"#,
            r#""containers":[{"name":"c1","resources":{}},"#,
            r#"{"name":"c2","resources":{"limits":{"cpu":"1","memory":"64Mi"},"requests":{"cpu":"500m","memory":"64Mi"}}},"#,
            r#"{"name":"c3","resources":{"limits":{"memory":"1Gi"}}}],"#,
            r#""resources":{"limits":{"cpu":"2"},"requests":{"cpu":"2"}},"generation":7,"error":"a \"quoted\"\nline"}"#,
        );
        assert_eq!(summary.message("error"), expected);
    }
}
