//! What a decrease does to a workload's cache, and how that is judged.

use std::time::Duration;

use super::trial::{cause, running, seconds_for};
use super::*;
use crate::model::TrialFailure;
use crate::sim::Load;

fn reading(bytes: u64, bytes_per_wait: u64) -> Sim {
    let mut sim = running(Load::Read { bytes, bytes_per_wait });
    sim.wait(1);
    sim
}

#[test]
fn scattered_reads_that_no_longer_fit_are_held() {
    for page in [4 << 10, 16 << 10] {
        let mut sim = reading(400 * MI, page);
        let thrashed = TrialFailure::Thrashed { faults_per_second: 200, earlier_total: 700 * MI };
        assert_eq!(cause(sim.resize("p", "= 512Mi")), thrashed);
    }
}

#[test]
fn a_file_that_is_read_in_a_loop_is_applied_and_reported() {
    let mut sim = reading(400 * MI, 128 << 10);
    assert_eq!(seconds_for(&mut sim, "= 512Mi"), (Applied, 2));
    let message = sim.messages(EventReason::CacheTooSmall)[0];
    assert!(message.contains("under 512Mi, it read 25Mi a second from disk again"), "{message}");
}

#[test]
fn reads_that_fit_and_a_stream_that_is_read_once_are_applied_without_a_word() {
    for mut sim in [reading(100 * MI, 4 << 10), running(Load::Stream)] {
        assert_eq!(seconds_for(&mut sim, "= 512Mi"), (Applied, 2));
        assert_eq!(sim.count_events(EventReason::CacheTooSmall), 0);
    }
}

#[test]
fn without_memory_reclaim_cache_goes_through_memory_high() {
    for load in [Load::Steady, Load::Stream] {
        for window in [0, 2] {
            let mut sim = running(load);
            sim.kernel.state().lacks_reclaim_file = true;
            sim.kernel.state().cgroup("p/c0").cache = 700 * MI;
            sim.ask_with_window("p", "= 512Mi", Duration::from_secs(window));
            sim.settle();
            assert_eq!((sim.outcome("p"), sim.file("p/c0", MemoryHigh)), (Applied, "max".into()), "{load:?}");
        }
    }
}

#[test]
fn without_memory_reclaim_cache_that_will_not_go_leaves_no_throttle() {
    let mut sim = running(Load::Steady);
    sim.kernel.state().lacks_reclaim_file = true;
    sim.kernel.state().cgroup("p/c0").cache = 700 * MI;
    sim.kernel.state().cgroup("p/c0").stuck_cache = 500 * MI;
    assert!(holds(sim.resize("p", "= 512Mi"))[0].is_for_cache());
    assert_eq!((sim.file("p/c0", MemoryHigh), sim.file("p/c0", MemoryMax)), ("max".into(), mi(1024)));
    assert!(!sim.kernel.state().cgroup("p/c0").swap_is_suspended);
}
