//! Priority classes, namespaces, and how long things are kept.

use super::*;
use crate::model::{NODE_CRITICAL, Namespace, PriorityClass, RestartPolicy};
use crate::node::{Effect, Refusal};

fn class(name: &str, value: i32, global_default: bool) -> PriorityClass {
    PriorityClass { name: name.into(), value, global_default, ..PriorityClass::default() }
}

fn of_class(name: &str, class: Option<&str>, priority: i32) -> PodDefinition {
    let mut pod = flexible(name, "100m 1Mi");
    pod.spec.priority_class = class.map(Into::into);
    pod.spec.priority = priority;
    pod
}

fn apply_class(sim: &mut Sim, class: &PriorityClass) -> Result<Effect, Refusal> {
    let class = class.clone();
    sim.request(move |node, _| node.apply_priority_class(&class))
}

#[test]
fn a_pod_gets_its_priority_once_from_its_class_or_the_default() {
    let mut sim = Sim::new("");
    for class in [class("high", 1000, false), class("usual", 10, true)] {
        assert_eq!(apply_class(&mut sim, &class), Ok(Effect::Created));
        assert_eq!(apply_class(&mut sim, &class), Ok(Effect::Unchanged));
    }
    let pods = [
        (of_class("a", Some("high"), 0), 1000),
        (of_class("b", None, 0), 10),
        (of_class("c", None, -5), -5),
        (of_class("d", Some(NODE_CRITICAL), 0), 2_000_001_000),
    ];
    for (pod, _) in &pods {
        sim.create(pod.clone());
    }
    assert_eq!(sim.kernel.state().cgroup("d/c0").oom_score_adj, Some(-997));
    for (pod, cause) in [
        (of_class("e", Some("hihg"), 0), "did you mean high?"),
        (of_class("e", Some("high"), 5), "give only the class"),
    ] {
        assert!(sim.try_create(pod).unwrap_err().to_string().contains(cause));
    }

    sim.request(move |node, _| node.delete_priority_class("high")).unwrap();
    for (pod, priority) in pods {
        let name = pod.key.name.clone();
        assert_eq!((sim.try_apply(pod), sim.pod(&name).spec.priority), (Ok(Applied), priority));
    }
    assert!(sim.try_apply(of_class("a", Some("usual"), 0)).is_err());
}

#[test]
fn a_class_cannot_change_its_value_or_take_a_reserved_place() {
    let mut sim = Sim::new("");
    sim.request(move |node, _| node.apply_priority_class(&class("usual", 10, true))).unwrap();
    for class in [
        class("usual", 11, true),
        class("second", 1, true),
        class("system-own", 1, false),
        class("huge", 1_000_000_001, false),
    ] {
        assert!(matches!(apply_class(&mut sim, &class), Err(Refusal::Invalid(_))), "{class:?}");
    }
    assert!(sim.request(move |node, _| node.delete_priority_class(NODE_CRITICAL)).is_err());
}

#[test]
fn deleting_a_namespace_deletes_its_pods_and_no_others() {
    let mut sim = Sim::new("");
    sim.request(move |node, _| {
        node.apply_namespace(&Namespace { name: "empty".into(), ..Namespace::default() })
    })
    .unwrap();
    let mut inside = flexible("inside", "1 -");
    inside.key.namespace = "team".into();
    sim.create(inside);
    sim.create(flexible("outside", "1 -"));
    assert_eq!(sim.node().namespaces().into_keys().collect::<Vec<_>>(), ["default", "empty", "team"]);
    for name in ["empty", "team"] {
        sim.request(move |node, now| node.delete_namespace(name, now)).unwrap();
        sim.settle();
        assert!(matches!(
            sim.request(move |node, now| node.delete_namespace(name, now)),
            Err(Refusal::NoSuch(..))
        ));
    }
    assert!(sim.request(move |node, now| node.delete_namespace("default", now)).is_err());
    assert_eq!(sim.node().pods().map(|pod| &pod.key.name).collect::<Vec<_>>(), ["outside"]);
}

#[test]
fn a_finished_pod_is_kept_for_a_day_across_restarts() {
    let mut sim = Sim::new("");
    let mut job = flexible("job", "1 -");
    job.spec.restart_policy = RestartPolicy::Never;
    sim.create(job);
    sim.exit("job", 0, 0);
    sim.wait(23 * 3600);
    sim.restart(policy(""));
    sim.wait(3599);
    assert_eq!(sim.node().pods().count(), 1);
    sim.wait(2);
    assert_eq!((sim.node().pods().count(), sim.node().next_deadline()), (0, None));
}
