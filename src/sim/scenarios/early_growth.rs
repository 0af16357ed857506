//! A container's memory grows at once, even while a sibling's decrease is on trial or is held.

use super::namespace_rules::add_rule;
use super::trial::{SECOND, begin_trial, running_as, with_trials};
use super::*;
use crate::model::{ResizePolicy, Value};
use crate::sim::Load;

/// The node has 2Gi, and `c0` uses 300Mi.
fn pair() -> Sim {
    running_as(definition("p", &["- 1Gi", "- 100Mi"]).flexible(), Load::Steady)
}

fn limits(sim: &Sim) -> [String; 3] {
    ["p", "p/c0", "p/c1"].map(|cgroup| sim.file(cgroup, MemoryMax))
}

#[test]
fn growth_does_not_wait_for_the_trial_of_a_sibling() {
    let requests: [fn(&mut Sim); 2] = [
        |sim| {
            begin_trial(sim, "p/c0", "= 512Mi");
            begin_trial(sim, "p/c1", "= 400Mi");
        },
        |sim| {
            let pod = definition("p", &["- 512Mi", "- 400Mi"]).flexible();
            sim.request(|node, now| node.update(pod, Default::default(), now)).unwrap();
            sim.wait(1);
        },
    ];
    for request in requests {
        let mut sim = pair();
        request(&mut sim);
        assert_eq!((limits(&sim), sim.node().charged().memory), ([1424, 1024, 400].map(mi), 1424 * MI));
        assert_eq!(sim.pod("p").status.actuated.containers[1], resources("- 400Mi"));
        sim.kernel.state().want("p/c1", 390 * MI);
        sim.wait_for(SECOND * 11 / 10);
        assert_eq!((sim.outcome("p"), sim.kernel.state().outgrown.len()), (Applied, 0));
        assert_eq!((limits(&sim), sim.node().charged().memory), ([912, 512, 400].map(mi), 912 * MI));
    }
}

#[test]
fn growth_does_not_wait_for_the_held_decrease_of_a_sibling() {
    let mut sim = pair();
    holds(sim.try_apply(definition("p", &["- 200Mi", "- 400Mi"]).flexible()).unwrap());
    assert_eq!(limits(&sim), [1424, 1024, 400].map(mi));
    holds(sim.resize("p/c1", "= 500Mi"));
    sim.restart(with_trials());
    assert_eq!((limits(&sim), sim.node().charged().memory), ([1524, 1024, 500].map(mi), 1524 * MI));
    sim.cancel("p");
    assert_eq!((sim.outcome("p"), limits(&sim)), (Applied, [1524, 1024, 500].map(mi)));
}

#[test]
fn growth_that_needs_the_room_of_the_decrease_waits_until_there_is_other_room() {
    let mut sim = pair();
    sim.create(flexible("q", "- 900Mi"));
    let (key, change) = (key("p"), crate::model::fixtures::change("c0", "= 512Mi"));
    sim.request(move |node, now| {
        let uid = node.resize(&key, &change, Default::default(), now)?;
        node.choose_trial_window(uid, 60 * SECOND);
        Ok(())
    })
    .unwrap();
    begin_trial(&mut sim, "p/c1", "= 400Mi");
    assert_eq!((limits(&sim), sim.node().charged().memory), ([1124, 1024, 100].map(mi), 2024 * MI));
    sim.ask("q", "= 600Mi").unwrap();
    sim.wait(4);
    assert_eq!((limits(&sim), sim.node().charged().memory), ([1424, 1024, 400].map(mi), 2024 * MI));
}

#[test]
fn each_container_grows_if_there_is_room_for_it() {
    let sized = |sizes| definition("p", sizes).flexible();
    let mut sim = running_as(sized(&["- 1500Mi", "- 100Mi", "- 100Mi"]), Load::Steady);
    holds(sim.try_apply(sized(&["- 200Mi", "- 900Mi", "- 300Mi"])).unwrap());
    assert_eq!((limits(&sim), sim.file("p/c2", MemoryMax)), ([1900, 1500, 100].map(mi), mi(300)));
}

#[test]
fn a_container_that_restarts_to_grow_does_not_wait_either() {
    let mut pod = definition("p", &["- 1Gi", "- 100Mi"]).flexible();
    pod.spec.containers[1].resize_policy.memory = ResizePolicy::RestartContainer;
    let mut sim = running_as(pod, Load::Steady);
    begin_trial(&mut sim, "p/c0", "= 512Mi");
    begin_trial(&mut sim, "p/c1", "= 400Mi");
    assert_eq!((limits(&sim), sim.pod("p").status.containers[1].runs), ([1424, 1024, 400].map(mi), 2));
}

#[test]
fn a_container_is_not_restarted_for_growth_that_leaves_a_part_of_its_resize_undone() {
    let sized = |sizes| {
        let mut pod = definition("p", sizes).flexible().annotated("memory-protection", "low");
        pod.spec.containers[1].resize_policy.memory = ResizePolicy::RestartContainer;
        pod
    };
    let mut sim = running_as(sized(&["- 1Gi", "- 100Mi"]), Load::Steady);
    holds(sim.try_apply(sized(&["- 200Mi", "- 50Mi/400Mi"])).unwrap());
    sim.wait(60);
    assert_eq!((sim.file("p/c1", MemoryMax), sim.pod("p").status.containers[1].runs), (mi(400), 1));
    sim.kernel.state().want("p/c0", 10 * MI);
    sim.wait(60);
    assert_eq!((sim.outcome("p"), sim.pod("p").status.containers[1].runs), (Applied, 2));
}

#[test]
fn early_growth_never_lowers_a_limit_that_someone_has_raised() {
    let mut sim = pair();
    begin_trial(&mut sim, "p/c0", "= 512Mi");
    sim.kernel.state().set("p/c1", MemoryMax, Value::Max);
    sim.kernel.state().want("p/c1", 600 * MI);
    sim.ask("p/c1", "= 400Mi").unwrap();
    sim.wait(10);
    assert_eq!(holds(sim.outcome("p"))[0].container.as_deref(), Some("c1"));
}

#[test]
fn early_growth_stays_within_the_quota() {
    let mut sim = pair();
    add_rule(&mut sim, "ResourceQuota", "{hard: {memory: 1200Mi}}");
    holds(sim.try_apply(definition("p", &["- 200Mi", "- 400Mi"]).flexible()).unwrap());
    assert_eq!(limits(&sim), [1124, 1024, 100].map(mi));
}
