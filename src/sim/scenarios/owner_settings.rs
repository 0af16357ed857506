//! An owner's settings change only if they are named, or must follow a named value.

use std::time::Duration;

use super::*;
use crate::model::{File, FileValues, Resource, Value};
use crate::node::ResizeOptions;
use crate::sim::owner::{adopting, adopting_container, limits};

const UNIT: &str = "db.service";

/// Its CPU limit is no whole percent, and its weight is not the one that this limit would give.
fn configured() -> FileValues {
    let mut values = limits(0, 200 * MI);
    values[CpuMax] = Value::Number(33_333);
    values[CpuWeight] = Value::Number(500);
    values[MemoryLow] = Value::Number(150 * MI);
    values
}

fn adopted(pod: PodDefinition) -> Sim {
    let mut sim = Sim::new("cpu=4");
    sim.host.owner.install(UNIT, configured());
    sim.create(pod);
    sim
}

fn files(sim: &Sim) -> FileValues {
    sim.kernel.state().cgroup(UNIT).values
}

fn configured_with(changes: &[(File, u64)]) -> FileValues {
    let mut values = configured();
    changes.iter().for_each(|&(file, number)| values[file] = Value::Number(number));
    values
}

fn restore(sim: &mut Sim) {
    let call = sim.send(async |daemon| daemon.release(key("db"), true, Default::default()).await);
    assert_eq!(sim.answer(call).unwrap().outcome, Applied);
}

#[test]
fn an_adoption_and_a_memory_resize_leave_the_cpu_settings_alone() {
    let mut sim = adopted(adopting("db", "- -"));
    assert_eq!(files(&sim), configured());
    assert_eq!(sim.resize("db", "= 100Mi"), Applied);
    assert_eq!(files(&sim), configured_with(&[(MemoryMax, 100 * MI)]));
    assert_eq!(sim.resize("db", "=/2 ="), Applied);
    assert_eq!(files(&sim), configured_with(&[(MemoryMax, 100 * MI), (CpuMax, 200_000)]));
    assert_eq!(sim.resize("db", "1/= ="), Applied);
    assert_eq!(sim.file(UNIT, CpuWeight), "100");
}

#[test]
fn the_owners_cpu_settings_come_back_after_a_timed_resize() {
    let mut sim = adopted(adopting("db", "- -"));
    let options = ResizeOptions { lasts: Some(Duration::from_secs(20)), ..ResizeOptions::default() };
    sim.resize_on("db", "1 =", options).unwrap();
    assert_eq!(files(&sim), configured_with(&[(CpuMax, 100_000), (CpuWeight, 100)]));
    sim.wait(30);
    assert_eq!(files(&sim), configured());
}

#[test]
fn the_owners_edit_of_a_limit_that_nobody_named_stays_until_a_resize_names_it() {
    let mut sim = adopted(adopting("db", "- -"));
    sim.host.owner.edit(UNIT, CpuMax, Value::Number(70_000));
    sim.wait(5);
    let answer = sim.answer(sim.send_resize("db", "= 300Mi", None)).unwrap();
    assert!(answer.changes.iter().all(|change| change.resource == Resource::Memory));
    assert_eq!((answer.outcome, answer.pod.actual().containers[0].limits.cpu), (Applied, Some(700)));
    sim.host.owner.stop(UNIT);
    sim.host.owner.start(UNIT);
    sim.wait(5);
    assert_eq!(files(&sim), configured_with(&[(CpuMax, 70_000), (MemoryMax, 300 * MI)]));
    assert_eq!((sim.pod("db").has_drifted(), sim.count_events(EventReason::CgroupDrift)), (true, 1));

    assert_eq!(sim.resize("db", "=/334m ="), Applied);
    assert_eq!(
        (files(&sim), sim.pod("db").has_drifted()),
        (configured_with(&[(MemoryMax, 300 * MI)]), false)
    );
}

#[test]
fn a_restore_undoes_only_what_resizelet_has_set() {
    let mut sim = adopted(adopting("db", "- 300Mi"));
    sim.host.owner.edit(UNIT, CpuWeight, Value::Number(7));
    sim.host.owner.edit(UNIT, MemoryMin, Value::Number(MI));
    sim.wait(5);
    restore(&mut sim);
    assert_eq!(files(&sim), configured_with(&[(CpuWeight, 7), (MemoryMin, MI)]));
}

#[test]
fn a_containers_reservation_follows_its_limit_down_and_back_up() {
    let mut sim = adopted(adopting_container("db", "- -"));
    for (limit, reservation) in [(100, 100), (120, 120), (300, 150), (50, 50)] {
        assert_eq!(sim.resize("db", &format!("= {limit}Mi")), Applied);
        sim.restart(*sim.node().policy());
        sim.wait(5);
        assert_eq!(files(&sim), configured_with(&[(MemoryMax, limit * MI), (MemoryLow, reservation * MI)]));
    }
    restore(&mut sim);
    assert_eq!(files(&sim), configured());
}

#[test]
fn a_reservation_that_is_found_above_our_limit_is_lowered() {
    let mut sim = adopted(adopting_container("db", "- 160Mi"));
    sim.host.owner.edit(UNIT, MemoryLow, Value::Number(180 * MI));
    sim.wait(5);
    assert_eq!((sim.file(UNIT, MemoryLow), sim.pod("db").has_drifted()), (mi(160), false));
}

#[test]
fn a_limit_that_lands_after_its_cancellation_makes_no_later_resize_infeasible() {
    let mut sim = Sim::new("cpu=4");
    sim.host.owner.install(UNIT, FileValues::default());
    sim.create(adopting_container("db", "- -"));
    let _resize = sim.send_resize("db", "= 900Mi", None);
    while files(&sim)[MemoryMax] == Value::Max {
        sim.step_in_order(sim.now.steady);
    }
    let _cancel = sim.send(async |daemon| daemon.cancel(key("db"), Default::default()).await);
    sim.turn();
    sim.host.owner.state().is_unreachable = true;
    sim.wait(1);
    assert_eq!(sim.pod("db").status.actuated.containers[0].limit(Resource::Memory), Some(900 * MI));
    sim.ask("db", "1 =").unwrap();
    sim.host.owner.state().is_unreachable = false;
    sim.wait(30);
    assert_eq!((sim.outcome("db"), sim.file(UNIT, CpuMax)), (Applied, "100000".to_owned()));
}
