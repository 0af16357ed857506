//! The memory ceiling that the autoscaler sets, and what it does without one.

use super::*;
use crate::model::ResizePolicy;

const RECREATE: &str = "updatePolicy: {updateMode: InPlaceOrRecreate}\n";

#[test]
fn a_pod_that_it_has_lowered_survives_a_leap_that_its_first_size_would_have_held() {
    let mut sim = Simulation::new("100m 32Mi", "");
    sim.run(3600, 0, 1);
    assert_eq!(sim.size().limit(Resource::Memory), Some(9 * MI));
    sim.step(STEP, 0, 25 * MI);
    assert_eq!(sim.counters.oom_kills, 0);
}

#[test]
fn the_ceiling_is_what_the_policy_allows_and_at_least_the_limit_that_a_person_gave() {
    for (size, mode, rules, ceiling) in [
        ("1 256Mi", "", "minAllowed: {cpu: 1}", Some(16 << 10)),
        ("1 256Mi", "", "maxAllowed: {memory: 1Gi}", Some(1024)),
        ("1 128Mi/256Mi", "", "maxAllowed: {memory: 1Gi}", Some(2048)),
        ("1 256Mi", "", "maxAllowed: {memory: 100Mi}", Some(256)),
        ("1 256Mi", RECREATE, "maxAllowed: {memory: 100Mi}", Some(100)),
        ("1 256Mi", "", "controlledResources: [cpu]", None),
        ("1 128Mi/256Mi", "", "controlledValues: RequestsOnly", None),
        ("1 128Mi/-", "", "maxAllowed: {memory: 1Gi}", None),
        ("1 256Mi", "updatePolicy: {updateMode: Off}\n", "maxAllowed: {memory: 1Gi}", None),
    ] {
        let mut sim = Simulation::new(size, &format!("{mode}{}", for_all(rules)));
        sim.run(5, 0, 10);
        assert_eq!(sim.pod.ceiling.bytes(), ceiling.map(|ceiling| ceiling * MI), "{size} {mode} {rules}");
    }
}

#[test]
fn it_lowers_no_memory_limit_that_cannot_have_a_ceiling() {
    let mut with_restart = Simulation::new("1 256Mi", "");
    let mut other = with_restart.pod.spec.containers[0].clone();
    other.role = crate::model::Role::Init;
    other.resize_policy.memory = ResizePolicy::RestartContainer;
    let pod = &mut with_restart.pod;
    pod.spec.containers.push(other);
    for sizing in [&mut pod.desired, &mut pod.allocated, &mut pod.actual] {
        sizing.containers.push(resources("10m 8Mi"));
    }
    for mut sim in [Simulation::new("1 256Mi", "").without_ceiling(), with_restart] {
        sim.run(3600, 0, 10);
        assert_eq!((sim.size(), sim.pod.ceiling.bytes()), (resources("10m 256Mi"), None));
    }
}

#[test]
fn it_stays_within_the_ceiling_of_a_person() {
    let mut sim = Simulation::new("1 256Mi", "");
    sim.pod.ceiling = Ceiling::ByPerson(Some(300 * MI));
    sim.run(10, 0, 290);
    assert_eq!(
        (sim.size().limit(Resource::Memory), sim.pod.ceiling),
        (Some(300 * MI), Ceiling::ByPerson(Some(300 * MI)))
    );
}
