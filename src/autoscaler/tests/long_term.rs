//! The size that the daemon's history gives.

use super::*;
use crate::autoscaler::long_term::size_for;
use crate::model::Bucket;

/// Eight hours, of which the second has a peak of 2 CPUs and 1Gi.
fn last_night() -> Vec<Bucket> {
    let bucket = |index: i64| {
        let (cpu, memory) = if (12..24).contains(&index) { (2000, 1024 * MI) } else { (50, 100 * MI) };
        Bucket {
            start: index * 300,
            seconds: 300,
            cpu_mean: cpu,
            cpu_peak: cpu,
            pinned_peak: memory,
            ..Bucket::default()
        }
    };
    (0..96).map(bucket).collect()
}

fn requests_after_a_quiet_morning(size: &str, policy: &str) -> (u64, u64) {
    let mut simulation = Simulation::new(size, policy);
    simulation.scaler.set_long_term_sizes([("c0".to_owned(), size_for(&last_night()).unwrap())].into());
    simulation.run(3 * 3600, 50, 100);
    assert!(simulation.actions.len() < 30, "{:?}", simulation.actions);
    (simulation.size().request(Resource::Cpu), simulation.size().request(Resource::Memory) / MI)
}

#[test]
fn a_nightly_peak_is_not_forgotten_by_morning() {
    for size in ["4 4Gi", "100m 200Mi"] {
        let (cpu, memory) = requests_after_a_quiet_morning(size, "");
        assert!((2000..2600).contains(&cpu) && (1024..1700).contains(&memory), "{size}: {cpu}m, {memory}Mi");
    }
}

#[test]
fn a_policy_can_do_without_the_history() {
    let (cpu, memory) = requests_after_a_quiet_morning("100m 200Mi", "updatePolicy: {useHistory: false}");
    assert!(cpu < 200 && memory < 400, "{cpu}m, {memory}Mi");
}

#[test]
fn less_than_an_hour_gives_no_size() {
    assert_eq!(size_for(&last_night()[..11]), None);
}
