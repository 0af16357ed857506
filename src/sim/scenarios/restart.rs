//! The daemon, or the whole machine, stops and starts again.

use super::*;
use crate::model::{ExitReason, Phase, RestartPolicy, Role};

fn busy_node() -> Sim {
    let mut sim = Sim::new("cpu=4");
    for (name, wanted) in [("a", "2 ="), ("c", "3 ="), ("b", "3 =")] {
        sim.create(flexible(name, "1 100M"));
        sim.resize(name, wanted);
    }
    sim.kernel.state().writes.clear();
    sim.take_history();
    sim
}

#[test]
fn a_restart_changes_nothing() {
    let mut sim = busy_node();
    let pods: Vec<_> = sim.node().pods().cloned().collect();
    sim.restart(policy("cpu=4"));
    assert_eq!(sim.node().pods().cloned().collect::<Vec<_>>(), pods);
    assert_eq!(queue(&sim), ["c", "b"]);
    assert_eq!((sim.kernel.state().writes.len(), sim.history().len()), (0, 0));
}

#[test]
fn an_allocation_that_was_never_written_is_written() {
    let mut sim = busy_node();
    sim.stalled = Some("a");
    sim.resize("a", "= 200Mi");
    sim.stalled = None;
    sim.restart(policy("cpu=4"));
    assert_eq!((sim.outcome("a"), sim.file("a/c0", MemoryMax)), (Applied, mi(200)));
}

#[test]
fn less_allocatable_evicts_nobody_and_still_lets_pods_shrink() {
    let mut sim = busy_node();
    sim.restart(policy("cpu=2"));
    assert_eq!((sim.node().charged().cpu, sim.history().len()), (4000, 0));
    assert!(is_infeasible(&sim.outcome("b")));
    assert!(is_deferred(&sim.resize("b", "1100m =")));
    assert_eq!(sim.resize("a", "1500m 1Gi"), Applied);
}

#[test]
fn only_allocated_values_reach_a_container_that_starts_again() {
    let mut sim = busy_node();
    sim.exit("b", 0, 1);
    sim.reboot();
    sim.wait(10);
    assert!(sim.pod("b").is_ready() && is_deferred(&sim.outcome("b")));
    assert_eq!(sim.file("b/c0", CpuMax), "100000");
}

#[test]
fn after_a_reboot_pods_start_again_by_their_policy() {
    let mut sim = Sim::new("");
    let mut service = definition("service", &["- -", "1 -"]);
    service.spec.containers[0].role = Role::Init;
    let mut job = flexible("job", "1 -");
    job.spec.restart_policy = RestartPolicy::Never;
    sim.create(service);
    sim.exit("service", 0, 0);
    sim.create(job);
    sim.take_history();

    sim.reboot();
    assert_eq!(sim.history(), ["start service/c0"]);
    sim.exit("service", 0, 0);
    assert_eq!(
        sim.pod("service").status.containers[1].last_exit.as_ref().unwrap().reason,
        ExitReason::Unknown
    );
    assert_eq!(
        (sim.pod("service").is_ready(), sim.pod("job").phase(), sim.node().charged().cpu),
        (true, Phase::Failed, 1000)
    );
}

#[test]
fn a_deletion_is_taken_up_again() {
    let mut sim = busy_node();
    sim.stalled = Some("a");
    sim.delete("a");
    sim.stalled = None;
    sim.restart(policy("cpu=4"));
    assert!(sim.node().find(&key("a")).is_err() && !sim.kernel.state().has("a"));
}

#[test]
fn the_events_of_a_long_lived_pod_outlast_floods_and_a_restart() {
    let mut sim = Sim::new("");
    sim.create(definition("db", &["1 -"]));
    sim.resize("db", "2 =");
    let of = |sim: &Sim, name: &str| -> Vec<u64> {
        sim.node().events().filter(|event| event.pod.name == name).map(|event| event.sequence).collect()
    };
    let first = of(&sim, "db");
    for _ in 0..400 {
        sim.create(definition("job", &["100m -"]));
        sim.delete("job");
    }
    sim.create(definition("busy", &["100m -"]));
    for step in 0..1700 {
        sim.resize("busy", ["200m =", "100m ="][step % 2]);
    }
    for _ in 0..2 {
        assert_eq!(
            (of(&sim, "db"), of(&sim, "job"), sim.node().events().count()),
            (first.clone(), vec![], 3000)
        );
        assert!(sim.node().events().is_sorted_by_key(|event| event.sequence));
        assert!((3000..3130).contains(&sim.disk.read().events.len()));
        sim.restart(*sim.node().policy());
    }
}

#[test]
fn a_job_whose_exit_status_is_lost_runs_again_with_a_warning() {
    let mut sim = Sim::new("");
    for (name, restart_policy) in
        [("job", RestartPolicy::OnFailure), ("once", RestartPolicy::Never), ("server", RestartPolicy::Always)]
    {
        let mut pod = flexible(name, "1 -");
        pod.spec.restart_policy = restart_policy;
        sim.create(pod);
    }
    sim.reboot();
    sim.exit("job", 0, 1);
    let warnings: Vec<_> =
        sim.node().events().filter(|event| event.reason.name() == "ExitStatusLost").collect();
    let [warning] = warnings[..] else { panic!("{warnings:?}") };
    assert!(warning.pod.name == "job" && warning.reason.is_warning());
    assert!(warning.message.starts_with("container c0 runs again, although it may have succeeded"));
}
