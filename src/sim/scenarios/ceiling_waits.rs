//! A workload at its brake that cannot have more memory at once.

use super::namespace_rules::add_rule;
use super::*;
use crate::model::{Change, NodePolicy, SizingChange};
use crate::node::ResizeOptions;
use crate::sim::owner::{adopting, limits};

/// `web` has 256Mi and a ceiling, and `other` has all but `free` mebibytes of the rest.
fn crowded(free: u64) -> Sim {
    let mut sim = node_with("memory=1Gi", &[("other", -1, &format!("1 {}Mi", 768 - free))]);
    sim.create(with_ceiling("web", "1 256Mi", "4Gi"));
    sim
}

/// `db` has adopted a unit of 256Mi, with a ceiling.
fn unit_with_unreachable_owner() -> Sim {
    let mut sim = Sim::new("");
    sim.host.owner.install("db.service", limits(1000, 256 * MI));
    sim.create(adopting("db", "- -").annotated("memory-ceiling", "2Gi"));
    sim.host.owner.state().is_unreachable = true;
    sim
}

fn is_frozen(sim: &Sim) -> bool {
    sim.kernel.state().is_frozen("web/c0")
}

#[test]
fn with_little_room_it_takes_what_there_is() {
    let mut sim = crowded(21);
    leap(&mut sim, "web/c0", 240);
    assert_has(&sim, "web/c0", 240);
    assert_eq!(sim.file("web/c0", MemoryMax), mi(277));
}

#[test]
fn with_no_room_it_is_deferred_and_goes_on_when_room_comes() {
    let mut sim = crowded(0);
    leap(&mut sim, "web/c0", 400);
    sim.wait(20);
    assert!(is_deferred(&sim.outcome("web")) && !is_frozen(&sim));
    sim.delete("other");
    sim.wait(1);
    assert_has(&sim, "web/c0", 400);
    assert_eq!(
        (sim.pod("web").status.brakes.waited.as_secs(), sim.count_events(EventReason::ResizeDeferred)),
        (20, 1)
    );
}

#[test]
fn a_brake_that_leaks_ends_in_a_freeze_and_room_or_an_end_thaws() {
    type End = fn(&mut Sim);
    let ends: [End; 4] = [
        |sim| sim.delete("other"),
        |sim| sim.wait(11),
        |sim| sim.crash(*sim.node().policy()),
        |sim| drop(sim.try_apply(flexible("web", "1 256Mi"))),
    ];
    for end in ends {
        let mut sim = crowded(0);
        sim.kernel.state().cgroup("web/c0").load = Load::Leap { bytes: 400 * MI, leak: 8 * MI };
        sim.wait(20);
        assert!(is_frozen(&sim) && sim.kernel.state().outgrown.is_empty());
        end(&mut sim);
        assert!(!is_frozen(&sim));
    }
}

#[test]
fn growth_can_preempt() {
    let mut sim = crowded(0);
    sim.use_scheduler(&Scheduler::new(&[]), "node");
    leap(&mut sim, "web/c0", 400);
    assert_eq!(evicted(&sim), ["other"]);
    assert_has(&sim, "web/c0", 400);
}

#[test]
fn a_pod_that_has_grown_gives_back_early_for_one_that_waits() {
    let mut sim = Sim::new("memory=768Mi");
    sim.create(with_ceiling("first", "1 256Mi", "4Gi"));
    sim.create(with_ceiling("web", "1 256Mi", "4Gi"));
    leap(&mut sim, "first/c0", 440);
    leap(&mut sim, "first/c0", 10);
    leap(&mut sim, "web/c0", 400);
    sim.wait(8);
    assert_has(&sim, "web/c0", 400);
}

#[test]
fn past_the_deadline_the_brake_is_off_until_the_need_ends_or_room_comes() {
    for room_comes in [false, true] {
        let mut sim = crowded(0);
        leap(&mut sim, "web/c0", 240);
        sim.wait(28);
        assert_eq!(brake_and_limit(&sim, "web/c0"), "224/256");
        sim.wait(2);
        sim.restart(*sim.node().policy());
        sim.wait(60);
        assert_eq!(brake_and_limit(&sim, "web/c0"), "max/256");
        assert_eq!(sim.count_events(EventReason::MemoryThrottleLifted), 1);

        if room_comes {
            sim.delete("other")
        } else {
            leap(&mut sim, "web/c0", 10)
        }
        sim.wait(2);
        let expected = if room_comes { "281/322" } else { "224/256" };
        assert_eq!((&*brake_and_limit(&sim, "web/c0"), sim.outcome("web")), (expected, Applied));
    }
}

#[test]
fn room_that_comes_just_before_the_deadline_is_not_lost_to_a_slow_write() {
    let mut sim = crowded(0);
    leap(&mut sim, "web/c0", 400);
    sim.wait(28);
    sim.stalled = Some("web");
    sim.delete("other");
    sim.wait(5);
    sim.stalled = None;
    sim.wait(2);
    assert_eq!(sim.count_events(EventReason::MemoryThrottleLifted), 0);
    assert_has(&sim, "web/c0", 400);
}

#[test]
fn without_a_deadline_it_waits_for_good() {
    let mut sim = crowded(0);
    sim.restart(NodePolicy { throttling_deadline: None, ..*sim.node().policy() });
    leap(&mut sim, "web/c0", 400);
    sim.wait(600);
    assert_has(&sim, "web/c0", 225);
}

#[test]
fn the_deadline_holds_with_a_full_disk_and_with_an_owner_that_does_not_answer() {
    let mut sim = crowded(500);
    sim.disk.is_full = true;
    leap(&mut sim, "web/c0", 240);
    sim.wait(31);
    assert_eq!(brake_and_limit(&sim, "web/c0"), "max/256");

    let mut sim = unit_with_unreachable_owner();
    leap(&mut sim, "db.service", 240);
    sim.wait(31);
    assert_eq!(brake_and_limit(&sim, "db.service"), "max/256");
    assert!(sim.messages(EventReason::MemoryThrottleLifted)[0].ends_with("the owner does not answer"));
}

#[test]
fn a_quota_and_a_limit_range_bound_the_growth_and_are_named() {
    for (kind, rule) in [
        ("ResourceQuota", "{hard: {limits.memory: 300Mi}}"),
        ("LimitRange", "{limits: [{type: Container, max: {memory: 300Mi}}]}"),
    ] {
        let mut sim = Sim::new("");
        add_rule(&mut sim, kind, rule);
        sim.create(with_ceiling("web", "1 256Mi", "4Gi"));
        leap(&mut sim, "web/c0", 290);
        sim.wait(31);
        assert_eq!((&*brake_and_limit(&sim, "web/c0"), sim.outcome("web")), ("max/300", Applied));
        let [waits] = sim.messages(EventReason::MemoryThrottled)[..] else { panic!() };
        assert!(waits.contains(kind), "{waits}");
    }
}

#[test]
fn a_pod_that_is_deleted_is_not_held() {
    let mut sim = crowded(0);
    sim.kernel.state().cgroup("web/c0").load = Load::Leap { bytes: 400 * MI, leak: 8 * MI };
    sim.wait(20);
    sim.kernel.take_writes();
    sim.delete("web");
    assert_eq!(sim.kernel.take_writes(), ["web/c0 memory.high max"]);
}

#[test]
fn a_brake_goes_with_its_ceiling_even_if_the_owner_does_not_answer() {
    let mut sim = unit_with_unreachable_owner();
    // No plan can run for a new cgroup until the owner has been asked.
    sim.host.owner.stop("db.service");
    sim.host.owner.start("db.service");
    sim.wait(5);
    let options = ResizeOptions { ceiling: Change::Remove, ..ResizeOptions::default() };
    sim.request(move |node, now| node.resize(&key("db"), &SizingChange::default(), options, now)).unwrap();
    sim.wait(2);
    assert_eq!(brake_and_limit(&sim, "db.service"), "max/256");
}

#[test]
fn the_deadline_holds_for_a_unit_that_restarts_while_its_owner_does_not_answer() {
    let mut sim = unit_with_unreachable_owner();
    sim.host.owner.stop("db.service");
    sim.host.owner.start("db.service");
    leap(&mut sim, "db.service", 240);
    assert_eq!(brake_and_limit(&sim, "db.service"), "224/256");
    sim.wait(35);
    assert_eq!(brake_and_limit(&sim, "db.service"), "max/256");
}
