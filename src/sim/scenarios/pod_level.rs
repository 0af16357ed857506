//! Pod-level resources, by the rules of Kubernetes 1.37.

use super::*;
use crate::model::{Change, ContainerState, LimitRange, QosClass, ResizePolicy, Sizing, SizingChange};
use crate::node::ResizeOptions;

fn with_pod_level(pod_level: &str, containers: &[&str]) -> PodDefinition {
    let mut pod = definition("p", containers);
    pod.sizing.pod = resources(pod_level);
    pod
}

fn resize_pod_level(sim: &mut Sim, edit: impl FnOnce(&mut SizingChange)) {
    let mut change = SizingChange::default();
    edit(&mut change);
    sim.request(move |node, now| node.resize(&key("p"), &change, ResizeOptions::default(), now)).unwrap();
    sim.settle();
    assert_eq!(sim.outcome("p"), Applied);
}

fn runs(sim: &Sim) -> Vec<u32> {
    sim.pod("p").status.containers.iter().map(|status| status.runs).collect()
}

/// Both containers restart for memory, and the first has no limit of its own.
fn node_with_an_inherited_limit() -> Sim {
    let mut pod = with_pod_level("- 95Mi", &["- -", "- 20Mi"]);
    for container in &mut pod.spec.containers {
        container.resize_policy.memory = ResizePolicy::RestartContainer;
    }
    let mut sim = Sim::new("");
    sim.create(pod.flexible());
    sim
}

#[test]
fn a_container_restarts_once_when_the_limit_that_it_inherits_changes() {
    let mut sim = node_with_an_inherited_limit();
    resize_pod_level(&mut sim, |change| change.pod.limits.memory = Change::Set(100 * MI));
    assert_eq!((runs(&sim), sim.file("p/c0", MemoryMax)), (vec![2, 1], mi(100)));
    resize_pod_level(&mut sim, |change| change.pod.requests.memory = Change::Set(90 * MI));
    assert_eq!(runs(&sim), [2, 1]);
    resize_pod_level(&mut sim, |change| change.pod.limits.memory = Change::Remove);
    assert_eq!(runs(&sim), [3, 1]);
    resize_pod_level(&mut sim, |change| change.pod.limits.memory = Change::Set(95 * MI));
    assert_eq!((runs(&sim), sim.file("p/c0", MemoryMax)), (vec![4, 1], mi(95)));
}

#[test]
fn a_run_that_was_recorded_without_its_inherited_limit_restarts_only_for_a_change() {
    let mut pod = crate::model::Pod::clone(&node_with_an_inherited_limit().pod("p"));
    let ContainerState::Running { started_with, .. } = &mut pod.status.containers[0].state else { panic!() };
    *started_with = resources("- -");
    assert!(!pod.needs_restart(0));
    pod.admission.allocated.pod.limits.memory = Some(100 * MI);
    assert!(pod.needs_restart(0));
}

#[test]
fn a_missing_limit_is_that_of_the_containers_if_each_has_one() {
    for (given, containers, expected, class) in [
        ("2/- 2Gi/-", ["1 1Gi", "1 1Gi"], "2 2Gi", QosClass::Guaranteed),
        ("3/- -", ["1 1Gi", "1 1Gi"], "3 2Gi", QosClass::Guaranteed),
        ("1/- -", ["500m/1 -", "500m/2 1Gi"], "1/3 1Gi/-", QosClass::Burstable),
    ] {
        let mut sim = Sim::new("");
        sim.create(with_pod_level(given, &containers));
        assert_eq!(
            (sim.pod("p").intent.desired.pod, sim.pod("p").qos),
            (resources(expected), class),
            "{given}"
        );
    }
}

#[test]
fn a_resize_that_adds_one_value_gets_the_defaults_for_the_rest() {
    let mut sim = Sim::new("");
    sim.create(definition("p", &["500m/1 1Gi"]));
    resize_pod_level(&mut sim, |change| change.pod.requests.cpu = Change::Set(750));
    assert_eq!(sim.pod("p").intent.desired.pod, resources("750m/1 1Gi"));
}

#[test]
fn the_defaults_of_a_limit_range_come_before_those_of_the_pod() {
    let mut sim = Sim::new("");
    let defaults = resources("100m/500m -");
    let range =
        LimitRange { namespace: "default".into(), name: "rule".into(), defaults, ..LimitRange::default() };
    sim.request(move |node, _| node.apply_limit_range(range)).unwrap();
    sim.create(with_pod_level("-/2 -", &["- -", "- -"]));
    assert_eq!(sim.pod("p").intent.desired.pod, resources("200m/2 -"));
}

#[test]
fn a_pod_that_does_without_a_default_limit_is_not_given_one_later() {
    let mut sim = Sim::new("");
    let manifest = with_pod_level("2/- -", &["1 -"]).flexible();
    sim.create(manifest.clone());
    resize_pod_level(&mut sim, |change| change.pod.limits.cpu = Change::Remove);
    let without_limit = Sizing { pod: resources("2/- -"), containers: vec![resources("1 -")] };
    assert_eq!((sim.try_apply(manifest).unwrap(), &sim.pod("p").intent.desired), (Applied, &without_limit));
    assert_eq!((sim.resize("p", "2 ="), sim.pod("p").intent.desired.pod), (Applied, without_limit.pod));
}
