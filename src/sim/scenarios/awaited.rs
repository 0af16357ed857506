//! Pods that were applied before their workloads ran.

use super::*;
use crate::host::workload::owner_of;
use crate::model::Adoption;
use crate::sim::owner::{adopting, limits};

const UNIT: &str = "db.service";

fn awaiting(size: &str) -> Sim {
    awaiting_pod(adopting("db", size))
}

fn awaiting_pod(pod: PodDefinition) -> Sim {
    let mut sim = Sim::new("cpu=4");
    let mut options = sim.next_create_options();
    options.adoption = owner_of(&pod).unwrap().map(Adoption::awaiting);
    sim.request(|node, now| node.create(pod, options, now)).unwrap();
    sim.wait(5);
    sim
}

fn limits_in_force(sim: &Sim) -> [String; 2] {
    [CpuMax, MemoryMax].map(|file| sim.file(UNIT, file))
}

#[test]
fn it_holds_its_room_through_a_resize_and_a_restart_and_then_limits_the_workload() {
    let mut sim = awaiting("2 1Gi");
    assert!(matches!(sim.resize("db", "3 ="), Outcome::InProgress(_)));
    sim.restart(policy("cpu=4"));
    assert_refused(sim.try_create(flexible("other", "2 1Gi")), "cpu");

    sim.host.owner.install(UNIT, limits(500, 2048 * MI));
    sim.wait(5);
    assert_eq!(limits_in_force(&sim), ["300000".into(), mi(1024)]);
    sim.call(async |daemon| daemon.release(key("db"), true, Default::default()).await).unwrap();
    assert_eq!(limits_in_force(&sim), ["50000".into(), mi(2048)]);
}

#[test]
fn a_workload_that_starts_above_its_pods_limit_is_not_killed() {
    let mut sim = awaiting("1 100Mi");
    sim.host.owner.install(UNIT, limits(1000, 1024 * MI));
    sim.kernel.state().want(UNIT, 300 * MI);
    sim.wait(30);
    assert_eq!((holds(sim.outcome("db")).len(), sim.file(UNIT, MemoryMax)), (1, mi(1024)));
}

#[test]
fn a_limit_that_the_pod_does_not_give_stays_and_is_not_exported() {
    let mut sim = awaiting("1 -");
    let declared = sim.pod("db").declared();
    sim.host.owner.install(UNIT, limits(500, 2048 * MI));
    sim.wait(5);
    assert_eq!((limits_in_force(&sim), sim.node().charged().memory), (["100000".into(), mi(2048)], 0));
    assert_eq!(sim.pod("db").declared().sizing.containers[0].limits, declared.sizing.containers[0].limits);
}

#[test]
fn it_can_be_released_before_its_workload_has_run() {
    for restore in [false, true] {
        let mut sim = awaiting("2 1Gi");
        sim.call(async move |daemon| daemon.release(key("db"), restore, Default::default()).await).unwrap();
        sim.host.owner.install(UNIT, limits(500, 2048 * MI));
        sim.wait(5);
        assert_eq!((sim.node().pods().count(), limits_in_force(&sim)), (0, ["50000".into(), mi(2048)]));
    }
}

#[test]
fn a_ceiling_waits_for_the_limit_that_the_owner_gives() {
    let mut sim = awaiting_pod(adopting("db", "- -").annotated("memory-ceiling", "1Gi"));
    sim.host.owner.install(UNIT, limits(500, 2048 * MI));
    sim.wait(5);
    assert!(
        matches!(sim.messages(EventReason::NotAdopted)[..], [why] if why.contains("above the memory ceiling"))
    );
    sim.host.owner.install(UNIT, limits(500, 256 * MI));
    sim.wait(5);
    leap(&mut sim, UNIT, 600);
    sim.wait(5);
    assert_has(&sim, UNIT, 600);
}
