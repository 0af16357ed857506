//! Growth under a memory ceiling while the node has room, and the way back.

use std::time::Duration;

use super::*;
use crate::model::{FileValues, NodePolicy, QosClass, Value};
use crate::sim::owner::{adopting, adopting_container, limits, record_name};

fn web(ceiling: &str) -> Sim {
    let mut sim = Sim::with_policy(NodePolicy { trial_window: Duration::from_secs(2), ..policy("") });
    sim.create(with_ceiling("web", "1 128Mi/256Mi", ceiling));
    sim
}

#[test]
fn a_leap_is_met_in_steps_and_given_back_once_it_is_over() {
    let mut sim = web("4Gi");
    assert_eq!(brake_and_limit(&sim, "web/c0"), "224/256");
    leap(&mut sim, "web/c0", 1000);
    assert_has(&sim, "web/c0", 1000);
    assert_eq!([brake_and_limit(&sim, "web/c0"), brake_and_limit(&sim, "web")], ["1792/2048", "max/2048"]);
    assert_eq!(sim.node().charged().memory, 1920 * MI);
    let first = sim.messages(EventReason::MemoryGrown)[0];
    assert!(
        first.contains("from 256Mi to 512Mi") && first.ends_with("base is 256Mi and its ceiling 4Gi"),
        "{first}"
    );
    assert_eq!((sim.pod("web").status.brakes.growths, &sim.pod("web").intent.last_change), (2, &None));

    sim.wait(40);
    assert_eq!(brake_and_limit(&sim, "web/c0"), "1250/1429");
    leap(&mut sim, "web/c0", 10);
    sim.wait(20);
    assert_eq!(brake_and_limit(&sim, "web/c0"), "1250/1429");
    sim.wait(20);
    assert_eq!((&*brake_and_limit(&sim, "web/c0"), sim.node().charged().memory), ("224/256", 128 * MI));
    assert_eq!(sim.pod("web").overrides.grown, None);
}

#[test]
fn a_pod_below_its_brake_is_not_polled() {
    let mut sim = web("4Gi");
    leap(&mut sim, "web/c0", 100);
    let next = sim.node().next_deadline().unwrap() - sim.now.steady;
    assert!(next > Duration::from_mins(9), "{next:?}");
}

#[test]
fn at_the_ceiling_the_limit_is_a_plain_one() {
    let mut sim = web("400Mi");
    leap(&mut sim, "web/c0", 500);
    assert_eq!(brake_and_limit(&sim, "web/c0"), "max/400");
    assert_eq!(sim.kernel.state().outgrown, ["web/c0"]);
    assert_eq!(sim.count_events(EventReason::MemoryCeilingReached), 1);
    leap(&mut sim, "web/c0", 10);
    sim.wait(70);
    assert_eq!(brake_and_limit(&sim, "web/c0"), "224/256");
}

#[test]
fn cache_that_streams_asks_for_nothing_and_thrashing_does() {
    for (load, after) in [
        (Load::Stream, "224/256"),
        (Load::Read { bytes: 2560 * MI, bytes_per_wait: 128 << 10 }, "224/256"),
        (Load::Read { bytes: 400 * MI, bytes_per_wait: 8 << 10 }, "448/512"),
        (Load::NeedCache { bytes: 400 * MI }, "448/512"),
    ] {
        let mut sim = web("4Gi");
        sim.kernel.state().cgroup("web/c0").load = load;
        sim.wait(300);
        assert_eq!(brake_and_limit(&sim, "web/c0"), after, "{load:?}");
        assert!(sim.count_events(EventReason::ResizeStarted) <= 1, "{load:?}");
    }
}

#[test]
fn a_give_back_that_fails_its_trial_is_withdrawn_and_tried_less_often() {
    let mut sim = web("4Gi");
    sim.kernel.state().cgroup("web/c0").load = Load::NeedCache { bytes: 400 * MI };
    sim.wait(3600);
    assert_eq!((&*brake_and_limit(&sim, "web/c0"), sim.outcome("web")), ("448/512", Applied));
    assert_eq!(sim.count_events(EventReason::ResizeError), 2);
}

#[test]
fn a_leap_during_a_give_back_is_met() {
    let mut sim = web("4Gi");
    leap(&mut sim, "web/c0", 300);
    leap(&mut sim, "web/c0", 10);
    while sim.pod("web").trial().is_none() {
        sim.wait(1);
    }
    leap(&mut sim, "web/c0", 900);
    assert_has(&sim, "web/c0", 900);
}

#[test]
fn each_container_grows_by_itself_and_the_class_stays() {
    let mut sim = Sim::new("");
    sim.create(definition("p", &["1 256Mi", "1 512Mi"]).annotated("memory-ceiling", "1Gi"));
    leap(&mut sim, "p/c0", 300);
    assert_eq!(
        ["p/c0", "p/c1", "p"].map(|name| brake_and_limit(&sim, name)),
        ["448/512", "448/512", "max/1024"]
    );
    assert_eq!(sim.pod("p").intent.desired.qos_class(false), QosClass::Guaranteed);
}

#[test]
fn a_pod_level_limit_grows_for_containers_that_inherit_it_and_with_those_that_have_their_own() {
    let mut pod = definition("p", &["- -", "- 64Mi/128Mi"]).annotated("memory-ceiling", "2Gi");
    pod.sizing.pod = resources("1 256Mi");
    let mut sim = Sim::new("");
    sim.create(pod);
    let files = |sim: &Sim| ["p", "p/c0", "p/c1"].map(|name| brake_and_limit(sim, name));
    assert_eq!(files(&sim), ["224/256", "max/256", "96/128"]);
    leap(&mut sim, "p/c0", 300);
    assert_eq!(sim.kernel.take_writes().last().unwrap(), &format!("p memory.high {}", mi(448)));
    assert_eq!(files(&sim), ["448/512", "max/512", "96/128"]);
    leap(&mut sim, "p/c1", 120);
    assert_eq!(files(&sim), ["560/640", "max/640", "224/256"]);
    assert_has(&sim, "p", 420);

    leap(&mut sim, "p/c0", 0);
    leap(&mut sim, "p/c1", 0);
    sim.wait(80);
    assert_eq!(files(&sim), ["224/256", "max/256", "96/128"]);
}

#[test]
fn the_brake_is_the_lower_of_its_own_and_that_of_memory_qos_and_protection_follows_the_request() {
    let mut sim = Sim::new("");
    let pod = with_ceiling("web", "1 56Mi/256Mi", "4Gi");
    sim.create(pod.annotated("memory-throttling-factor", "0.5").annotated("memory-protection", "low"));
    assert_eq!(brake_and_limit(&sim, "web/c0"), "156/256");
    leap(&mut sim, "web/c0", 200);
    sim.wait(5);
    assert_eq!(
        [brake_and_limit(&sim, "web/c0"), sim.file("web/c0", MemoryLow)],
        ["412/512".to_owned(), mi(312)]
    );
    assert_eq!(sim.count_events(EventReason::MemoryThrottled), 0);
}

const UNIT: &str = "db.service";

fn adopted(pod: PodDefinition, configured: FileValues) -> Sim {
    let mut sim = Sim::new("");
    sim.host.owner.install(UNIT, configured);
    sim.create(pod.annotated("memory-ceiling", "2Gi"));
    sim
}

#[test]
fn an_adopted_workload_grows_from_its_owners_limit_and_has_its_brake_after_a_restart() {
    for pod in [adopting("db", "- -"), adopting_container("db", "- -")] {
        let mut sim = adopted(pod, limits(1000, 256 * MI));
        leap(&mut sim, UNIT, 300);
        assert_eq!(brake_and_limit(&sim, UNIT), "448/512");
        sim.host.owner.stop(UNIT);
        sim.host.owner.start(UNIT);
        sim.wait(3);
        leap(&mut sim, UNIT, 600);
        assert_has(&sim, UNIT, 600);
        assert_eq!(sim.count_events(EventReason::CgroupDrift), 0);
    }
}

#[test]
fn the_owners_memory_high_bounds_the_growth_and_comes_back_at_a_release() {
    let mut configured = limits(1000, 256 * MI);
    configured[MemoryHigh] = Value::Number(600 * MI);
    let mut sim = adopted(adopting("db", "- -"), configured);
    assert_eq!(brake_and_limit(&sim, UNIT), "224/256");
    sim.call(async |daemon| daemon.release(key("db"), false, Default::default()).await).unwrap();
    assert_eq!([brake_and_limit(&sim, UNIT), brake_and_limit(&sim, &record_name(UNIT))], ["600/256"; 2]);

    let mut sim = adopted(adopting("db", "- -"), configured);
    leap(&mut sim, UNIT, 900);
    assert_eq!(brake_and_limit(&sim, UNIT), "600/2048");
}

#[test]
fn a_limit_that_the_owner_sets_is_a_plain_one_and_other_edits_keep_the_brake() {
    let mut sim = adopted(adopting("db", "1 256Mi"), FileValues::default());
    sim.host.owner.edit(UNIT, CpuMax, Value::Number(12_000));
    sim.wait(3);
    sim.restart(policy(""));
    assert_eq!([brake_and_limit(&sim, UNIT), sim.file(UNIT, CpuMax)], ["224/256", "12000"]);
    sim.host.owner.edit(UNIT, MemoryMax, Value::Number(4096 * MI));
    sim.wait(3);
    leap(&mut sim, UNIT, 900);
    assert_eq!(brake_and_limit(&sim, UNIT), "max/4096");
}
