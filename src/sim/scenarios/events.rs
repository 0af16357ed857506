//! Which events are kept.

use super::*;

#[test]
fn the_events_of_a_lasting_pod_outlive_a_flood_of_jobs_and_a_restart() {
    let mut sim = node_with("cpu=4", &[("db", 0, "1 1Gi")]);
    sim.resize("db", "2 =");
    let of_db =
        |sim: &Sim| sim.node().events().filter(|event| event.pod.name == "db").cloned().collect::<Vec<_>>();
    let before = of_db(&sim);
    assert!(before.iter().any(|event| event.reason == EventReason::ResizeCompleted));
    for _ in 0..600 {
        sim.create(flexible("job", "1 1Gi"));
        sim.delete("job");
    }
    assert_eq!((of_db(&sim), sim.node().events().count()), (before.clone(), 1000 + before.len()));
    sim.restart(policy("cpu=4"));
    assert!(of_db(&sim).starts_with(&before));
}

#[test]
fn a_busy_pod_loses_its_own_oldest_events_and_not_those_of_a_quiet_one() {
    let mut sim = node_with("cpu=4", &[("quiet", 0, "1 -"), ("busy", 0, "1 -")]);
    for size in ["2 =", "1 ="].into_iter().cycle().take(1600) {
        sim.resize("busy", size);
    }
    let sequences: Vec<u64> = sim.node().events().map(|event| event.sequence).collect();
    assert_eq!((sequences.len(), &sequences[..3], sequences.last()), (3000, &[1, 2, 207][..], Some(&3204)));
}
