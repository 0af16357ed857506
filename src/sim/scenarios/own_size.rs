//! A pod that ends with a temporary size gets its own size back first.

use std::time::Duration;

use super::*;
use crate::model::FileValues;
use crate::node::{RequestOptions, ResizeOptions};
use crate::sim::owner::{adopting, limits, record_name};

const UNIT: &str = "db.service";

fn park(sim: &mut Sim, name: &'static str) {
    sim.request(move |node, now| node.park(&key(name), &[None], RequestOptions::default(), now)).unwrap();
    sim.settle();
}

/// Returns what a cgroup held when its processes were told to stop. Workers run side by side, so the
/// newest task goes first here.
fn values_at_stop(sim: &mut Sim, cgroup: &str) -> FileValues {
    loop {
        sim.turn();
        let Some(&newest) = sim.due_jobs().last() else {
            assert!(sim.step_after_turn(sim.now.steady + Duration::from_secs(60)), "it is never stopped");
            continue;
        };
        let values = sim.kernel.state().cgroups[cgroup].values;
        sim.step_job(newest);
        if sim.kernel.state().cgroups.get(cgroup).is_none_or(|own| own.populated_since.is_none()) {
            return values;
        }
    }
}

/// The unit has 800m, on a node of 4 CPUs. Returns its files too.
fn with_evictable_unit() -> (Sim, FileValues) {
    let mut sim = node_with("cpu=4", &[("high", 10, "1")]);
    sim.host.owner.install(UNIT, limits(800, 256 * MI));
    sim.create(adopting("db", "800m 256Mi").annotated("evictable", "true"));
    sim.use_scheduler(&Scheduler::new(&[]), "node");
    let own = sim.kernel.state().cgroups[UNIT].values;
    (sim, own)
}

fn recorded(sim: &Sim) -> FileValues {
    sim.kernel.state().cgroups[&record_name(UNIT)].values
}

#[test]
fn a_parked_pod_gets_its_cpu_limit_back_to_end_with() {
    let mut sim = node_with("", &[("p", 0, "2 1Gi")]);
    park(&mut sim, "p");
    sim.request(|node, now| node.delete(&key("p"), None, Default::default(), now)).unwrap();
    assert_eq!(values_at_stop(&mut sim, "p/c0")[CpuMax].to_string(), "200000");
}

#[test]
fn a_preempted_unit_stops_with_its_own_size_and_its_owner_keeps_that() {
    let timed = || ResizeOptions { lasts: Some(Duration::from_hours(1)), ..ResizeOptions::default() };
    for case in ["parked", "timed", "lender"] {
        let (mut sim, own) = with_evictable_unit();
        match case {
            "parked" => park(&mut sim, "db"),
            "timed" => assert_eq!(sim.resize_on("db", "100m 128Mi", timed()), Ok(Applied)),
            _ => {
                let borrowing = ResizeOptions { lender: Some(key("db")), ..timed() };
                sim.create(ranked("borrower", 20, "100m"));
                assert_eq!(sim.resize_on("borrower", "600m", borrowing), Ok(Applied));
            }
        }
        assert_ne!(recorded(&sim), own, "{case}");
        sim.ask("high", if case == "lender" { "3400m" } else { "4" }).unwrap();
        assert_eq!(values_at_stop(&mut sim, UNIT), own, "{case}");
        sim.settle();
        assert_eq!((recorded(&sim), sim.outcome("high")), (own, Applied), "{case}");
    }
}

#[test]
fn the_owner_gets_the_size_back_after_a_crash_or_an_outage() {
    for crashes in [false, true] {
        let (mut sim, own) = with_evictable_unit();
        park(&mut sim, "db");
        sim.host.owner.state().is_unreachable = true;
        sim.resize("high", "4");
        assert_eq!(evicted(&sim), ["db"]);
        if crashes {
            sim.restart(*sim.node().policy());
        }
        sim.host.owner.state().is_unreachable = false;
        sim.wait(60);
        assert_eq!((recorded(&sim), sim.outcome("high")), (own, Applied), "crashes: {crashes}");
    }
}
