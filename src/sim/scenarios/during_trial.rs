//! A trial goes on through requests that do not concern it, and is undone through faults.

use super::trial::{SECOND, begin_trial, cause, running, running_as, with_trials};
use super::*;
use crate::model::{TrialFailure, Value};
use crate::sim::Load;
use crate::sim::owner::{adopting, limits};

const UNIT: &str = "p.service";

fn with_unit() -> Sim {
    let mut sim = Sim::with_policy(with_trials());
    sim.host.owner.install(UNIT, limits(1000, 1024 * MI));
    sim.create(adopting("p", "1 1Gi"));
    sim.kernel.state().cgroup(UNIT).anonymous = 300 * MI;
    sim
}

#[test]
fn a_trial_goes_on_through_cpu_resizes() {
    for (mut sim, cgroup) in [(running(Load::Steady), "p/c0"), (with_unit(), UNIT)] {
        sim.ask_with_window("p", "= 512Mi", 20 * SECOND);
        sim.wait(1);
        let since = sim.pod("p").trial().unwrap().since;
        for cpus in [3, 2, 4] {
            // The first of two quick requests is passed over.
            sim.ask("p", "5 =").unwrap();
            sim.ask("p", &format!("{cpus} =")).unwrap();
            sim.wait(6);
            assert_eq!(sim.file(cgroup, CpuMax), format!("{cpus}00000"));
            assert_eq!(sim.node().charged().cpu, cpus * 1000);
            assert_eq!((sim.pod("p").trial().unwrap().since, sim.file(cgroup, MemoryMax)), (since, mi(1024)));
        }
        sim.wait(2);
        assert_eq!((sim.outcome("p"), sim.file(cgroup, MemoryMax)), (Applied, mi(512)));
    }
}

#[test]
fn a_trial_that_goes_on_can_still_fail() {
    let mut sim = running(Load::Steady);
    begin_trial(&mut sim, "p", "= 512Mi");
    begin_trial(&mut sim, "p", "2 =");
    sim.kernel.state().want("p/c0", 600 * MI);
    sim.settle();
    assert_eq!((cause(sim.outcome("p")), sim.file("p/c0", MemoryHigh)), (TrialFailure::Spiked, "max".into()));
}

#[test]
fn a_trial_goes_on_when_a_sibling_is_lowered_too() {
    let mut sim = running_as(definition("p", &["- 1Gi", "- 1Gi"]).flexible(), Load::Steady);
    sim.kernel.state().want("p/c1", 300 * MI);
    begin_trial(&mut sim, "p/c0", "= 512Mi");
    begin_trial(&mut sim, "p/c1", "= 512Mi");
    sim.wait_for(SECOND * 3 / 2);
    assert_eq!([sim.file("p/c0", MemoryMax), sim.file("p/c1", MemoryHigh)], [512, 512].map(mi));
    sim.settle();
    assert_eq!((sim.outcome("p"), sim.file("p", MemoryMax)), (Applied, mi(1024)));
}

#[test]
fn a_trials_limit_comes_back_after_an_owner_has_rewritten_the_files() {
    let mut sim = with_unit();
    begin_trial(&mut sim, "p", "= 512Mi");
    let since = sim.pod("p").trial().unwrap().since;
    begin_trial(&mut sim, "p", "2 =");
    sim.kernel.state().set(UNIT, MemoryHigh, Value::Max);
    sim.wait_for(SECOND / 10);
    assert_eq!((sim.file(UNIT, MemoryHigh), sim.pod("p").trial().unwrap().since), (mi(512), since));
}

#[test]
fn an_undo_is_retried_until_it_holds_and_needs_no_owner() {
    for seconds in [1, 60] {
        let mut sim = with_unit();
        begin_trial(&mut sim, "p", "= 512Mi");
        sim.host.owner.state().is_unreachable = true;
        sim.kernel.state().refuses_writes = true;
        sim.kernel.state().cgroup(UNIT).anonymous = 513 * MI;
        sim.wait(seconds);
        assert_eq!(sim.file(UNIT, MemoryHigh), mi(512));
        sim.kernel.state().refuses_writes = false;
        sim.wait(6);
        assert_eq!((sim.file(UNIT, MemoryHigh), sim.kernel.state().cgroup(UNIT).mark), ("max".into(), None));
    }
}
