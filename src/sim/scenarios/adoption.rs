//! Workloads that a fake owner runs.

use super::*;
use crate::daemon::event_loop::{Answer, Error};
use crate::model::{ResizePolicy, Value};
use crate::sim::client::Call;
use crate::sim::owner::{OwnerRequest, adopting, limits};

const UNIT: &str = "db.service";

/// The unit starts with 1 CPU and 1Gi.
fn with_unit(pod: PodDefinition) -> Sim {
    let mut sim = Sim::new("cpu=4");
    sim.host.owner.install(UNIT, limits(1000, 1024 * MI));
    sim.create(pod);
    sim
}

fn restarting_on_memory() -> Sim {
    let mut pod = adopting("db", "1 1Gi");
    pod.spec.containers[0].resize_policy.memory = ResizePolicy::RestartContainer;
    with_unit(pod)
}

fn limits_in_force(sim: &Sim) -> [String; 2] {
    [CpuMax, MemoryMax].map(|file| sim.file(UNIT, file))
}

fn send_release(sim: &Sim, restore: bool) -> Call<Answer> {
    sim.send(async move |daemon| daemon.release(key("db"), restore, Default::default()).await)
}

fn is_running(sim: &Sim) -> bool {
    sim.kernel.state().has(UNIT)
}

fn owner_requests(sim: &Sim) -> Vec<OwnerRequest> {
    sim.host.owner.state().requests.clone()
}

#[test]
fn a_decrease_that_has_not_passed_is_not_applied_because_its_workload_stops() {
    for used in [40, 10] {
        let mut sim = Sim::with_policy(super::trial::with_trials());
        sim.host.owner.install(UNIT, limits(1000, 300 * MI));
        sim.create(adopting("db", "- -"));
        sim.kernel.state().want(UNIT, used * MI);
        sim.ask("db", "= 20Mi").unwrap();
        sim.wait(1);
        sim.host.owner.stop(UNIT);
        sim.wait(30);
        assert!(matches!(sim.outcome("db"), Outcome::InProgress(Some(_))), "{used}");
        assert_eq!(sim.file(&crate::sim::owner::record_name(UNIT), MemoryMax), mi(300), "{used}");
        sim.host.owner.start(UNIT);
        sim.wait(60);
        assert_eq!((sim.outcome("db"), sim.file(UNIT, MemoryMax)), (Applied, mi(20)), "{used}");
    }
}

#[test]
fn a_resize_just_after_the_owners_restart_is_applied_and_claims_no_restart() {
    for is_seen_stopped in [false, true] {
        let mut sim = Sim::new("");
        sim.host.owner.install(UNIT, limits(1000, 300 * MI));
        sim.create(adopting("db", "- -"));
        sim.host.owner.stop(UNIT);
        sim.wait(if is_seen_stopped { 5 } else { 0 });
        sim.host.owner.start(UNIT);
        let call = sim.send_resize("db", "400m =", None);
        let answer = sim.answer(call).unwrap();
        assert_eq!((answer.outcome, answer.restarted), (Applied, Vec::new()));
    }
}

#[test]
fn a_new_cgroup_gets_the_allocation_that_its_owner_has_forgotten() {
    let mut sim = with_unit(adopting("db", "2 2Gi"));
    sim.host.owner.stop(UNIT);
    sim.wait(5);
    assert_eq!((sim.node().charged().cpu, is_running(&sim)), (2000, false));

    sim.host.owner.forget_limits(UNIT);
    sim.host.owner.start(UNIT);
    assert_eq!(sim.file(UNIT, CpuMax), "100000");
    sim.wait(5);
    assert_eq!(limits_in_force(&sim), ["200000".into(), mi(2048)]);
    assert_eq!(owner_requests(&sim), []);
}

#[test]
fn an_edit_by_the_owner_is_reported_and_stays_until_the_next_resize() {
    let mut sim = with_unit(adopting("db", "2 2Gi"));
    sim.host.owner.edit(UNIT, CpuMax, Value::Number(50_000));
    sim.host.owner.edit(UNIT, MemoryLow, Value::Number(MI));
    sim.wait(60);
    assert_eq!((sim.count_events(EventReason::CgroupDrift), sim.file(UNIT, CpuMax)), (1, "50000".into()));
    assert_eq!(sim.resize("db", "= 3Gi"), Applied);
    assert_eq!((limits_in_force(&sim), sim.file(UNIT, MemoryLow)), (["200000".into(), mi(3072)], mi(1)));
}

#[test]
fn a_release_keeps_the_limits_or_restores_the_first_ones() {
    for (restore, expected) in [(false, ["200000".into(), mi(2048)]), (true, ["100000".into(), mi(1024)])] {
        let mut sim = with_unit(adopting("db", "2 2Gi"));
        assert_eq!(sim.answer(send_release(&sim, restore)).unwrap().outcome, Applied);
        assert_eq!((limits_in_force(&sim), sim.node().pods().count()), (expected, 0));
        assert_eq!(owner_requests(&sim), []);
    }
}

#[test]
fn a_start_that_fails_after_a_stop_for_a_resize_is_tried_again() {
    let mut sim = restarting_on_memory();
    let set_failing =
        |sim: &Sim, fails| sim.host.owner.state().units.get_mut(UNIT).unwrap().fails_to_start = fails;
    set_failing(&sim, true);
    sim.resize("db", "= 2Gi");
    assert_eq!((is_running(&sim), sim.count_events(EventReason::Failed)), (false, 1));
    set_failing(&sim, false);
    sim.wait(10);
    assert_eq!((sim.outcome("db"), sim.file(UNIT, MemoryMax)), (Applied, mi(2048)));
}

#[test]
fn a_release_in_the_middle_of_a_restart_leaves_the_workload_running() {
    for restore in [false, true] {
        let mut sim = restarting_on_memory();
        sim.ask("db", "= 2Gi").unwrap();
        while is_running(&sim) {
            assert!(sim.step_in_order(sim.now.steady));
        }
        sim.answer(send_release(&sim, restore)).unwrap();
        assert!(is_running(&sim), "restore: {restore}");
    }
}

#[test]
fn a_restore_completes_after_a_stop_for_a_resize_has_failed() {
    let mut sim = restarting_on_memory();
    sim.host.owner.state().is_unreachable = true;
    sim.resize("db", "= 2Gi");
    assert_eq!(sim.count_events(EventReason::FailedKillPod), 1);
    sim.host.owner.state().is_unreachable = false;
    assert_eq!(sim.answer(send_release(&sim, true)).unwrap().outcome, Applied);
    assert_eq!(sim.file(UNIT, MemoryMax), mi(1024));
}

#[test]
fn only_an_evictable_workload_is_stopped_for_a_higher_priority() {
    for is_evictable in [false, true] {
        let pod = adopting("db", "2 1Gi");
        let mut sim = with_unit(if is_evictable { pod.annotated("evictable", "true") } else { pod });
        sim.create(ranked("high", 10, "1"));
        sim.use_scheduler(&Scheduler::new(&[]), "node");
        assert_eq!((sim.resize("high", "3") == Applied, is_running(&sim)), (is_evictable, !is_evictable));
    }
}

#[test]
fn a_caller_who_waits_for_a_restore_hears_that_the_pod_was_preempted() {
    let mut sim = with_unit(adopting("db", "2 1Gi").annotated("evictable", "true"));
    sim.create(ranked("high", 10, "1"));
    sim.use_scheduler(&Scheduler::new(&[]), "node");
    sim.stalled = Some("db");
    let release = send_release(&sim, true);
    sim.resize("high", "4");
    sim.stalled = None;
    assert!(matches!(sim.answer(release), Err(Error::Interrupted(_))));
}
