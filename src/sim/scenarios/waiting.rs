//! New pods that wait for room or for a quota, and pods that have a deadline.

use std::time::Duration;

use super::namespace_rules::add_rule;
use super::*;
use crate::daemon::event_loop::Answer;
use crate::sim::client::Call;

fn enqueue(sim: &mut Sim, pod: PodDefinition) -> Call<Answer> {
    let options = sim.next_create_options();
    let call = sim.send(async move |daemon| daemon.create(pod, options, Some(Duration::from_hours(1))).await);
    sim.settle();
    call
}

/// Each pod of the queue, as `name:reason`.
fn waiting(sim: &Sim) -> Vec<String> {
    sim.node().waiting().map(|(pod, blocker)| format!("{}:{}", pod.key.name, blocker.name())).collect()
}

fn in_team(mut pod: PodDefinition) -> PodDefinition {
    pod.key.namespace = "team".into();
    pod
}

#[test]
fn small_jobs_do_not_starve_a_large_one_of_a_higher_priority() {
    let mut sim = node_with("cpu=4", &[("a", 0, "2 -"), ("b", 0, "2 -")]);
    let large = enqueue(&mut sim, ranked("large", 5, "3 -"));
    let small = enqueue(&mut sim, ranked("small", 0, "1 -"));
    sim.delete("a");
    sim.settle();
    assert_eq!(waiting(&sim), ["large:Room", "small:Priority"]);
    assert_refused(sim.try_create(ranked("impatient", 0, "1 -")), "large");

    sim.delete("b");
    assert!(sim.answer(large).is_ok() && sim.answer(small).is_ok());
}

#[test]
fn a_caller_that_hangs_up_keeps_no_room_from_others() {
    let mut sim = node_with("cpu=4", &[("a", 0, "2 -")]);
    let large = enqueue(&mut sim, ranked("large", 5, "3 -"));
    let _small = enqueue(&mut sim, ranked("small", 0, "1 -"));
    drop(large);
    sim.settle();
    assert_eq!((waiting(&sim).len(), cpus(&sim, ["small"])), (0, [1000]));
}

#[test]
fn a_pod_waits_for_its_quota_and_keeps_no_room_from_other_namespaces() {
    let mut sim = Sim::new("cpu=4");
    add_rule(&mut sim, "ResourceQuota", "{hard: {cpu: 3}}");
    sim.create(flexible("a", "2 -"));
    let next = enqueue(&mut sim, ranked("next", 5, "2 -"));
    assert_eq!(waiting(&sim), ["next:Quota"]);
    let never = enqueue(&mut sim, flexible("never", "3500m -"));
    assert!(sim.answer(never).is_err_and(|error| error.to_string().contains("ResourceQuota")));
    sim.try_create(in_team(flexible("other", "2 -"))).unwrap();

    sim.exit("a", 0, 0);
    sim.delete("a");
    assert!(sim.answer(next).is_ok());
}

#[test]
fn a_deadline_stops_the_pod_for_good_and_counts_across_a_restart_of_the_daemon() {
    let (mut sim, mut pod) = (Sim::new(""), flexible("job", "1 -"));
    pod.spec.active_deadline_seconds = Some(100);
    sim.create(pod);
    sim.wait(60);
    sim.restart(*sim.node().policy());
    sim.wait(39);
    assert_eq!(sim.take_history(), ["start job/c0"]);
    sim.wait(2);
    assert_eq!(
        (sim.take_history(), sim.count_events(EventReason::DeadlineExceeded)),
        (vec!["stop job/c0".into()], 1)
    );
    sim.wait(600);
    assert_eq!((sim.history().len(), sim.node().charged().cpu), (0, 0));
}
