//! A workload that is on its way to the new limit is held, however far below it still is.

use super::trial::{SECOND, cause, seconds_for, with_trials};
use super::*;
use crate::model::TrialFailure;
use crate::sim::Load;

/// The pod `p` at 256Mi, which has used `mebibytes` for an hour.
fn long_idle(mebibytes: u64) -> Sim {
    let mut sim = Sim::with_policy(with_trials());
    sim.create(flexible("p", "1 256Mi"));
    sim.kernel.state().want("p/c0", mebibytes * MI);
    sim.wait(3600);
    sim
}

#[test]
fn a_climb_far_below_the_limit_is_held() {
    let mut sim = long_idle(8);
    sim.kernel.state().cgroup("p/c0").load = Load::Climb { bytes_per_second: 3 * MI / 2, up_to: 200 * MI };
    sim.wait(2);
    assert!(matches!(cause(sim.resize("p", "= 64Mi")), TrialFailure::Climbing { .. }));
    sim.wait(300);
    assert_eq!((sim.file("p/c0", MemoryMax), sim.kernel.state().outgrown.len()), (mi(256), 0));
}

#[test]
fn a_climb_in_steps_is_held_whatever_its_phase() {
    for phase in 0..19 {
        let mut sim = long_idle(33);
        sim.ask("p", "= 64Mi").unwrap();
        for tenth in 0..105 {
            sim.wait_for(SECOND / 10);
            if tenth % 19 == phase {
                sim.kernel.state().cgroup("p/c0").anonymous += 2 * MI;
            }
        }
        assert!(matches!(cause(sim.outcome("p")), TrialFailure::Climbing { .. }), "phase {phase}");
    }
}

#[test]
fn an_idle_workload_passes_in_one_window() {
    for mebibytes in [16, 48] {
        assert_eq!(seconds_for(&mut long_idle(mebibytes), "= 64Mi"), (Applied, 2));
    }
}
