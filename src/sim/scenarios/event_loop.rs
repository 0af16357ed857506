//! Batching, commits, waiting callers and start-up.

use std::time::Duration;

use super::*;
use crate::daemon::event_loop::{Answer, Error};
use crate::node::Refusal;
use crate::sim::client::Call;

const MINUTE: Duration = Duration::from_mins(1);

fn send_create(sim: &mut Sim, pod: PodDefinition) -> Call<Answer> {
    let options = sim.next_create_options();
    sim.send(async |daemon| daemon.create(pod, options, Some(MINUTE)).await)
}

#[test]
fn requests_that_arrive_together_share_one_commit_and_keep_their_order() {
    let mut sim = node_with("cpu=4", &[("a", 0, "1"), ("b", 0, "1"), ("c", 0, "1")]);
    let commits = sim.disk.commits;
    let mut calls = ["c", "a", "b"].map(|name| sim.send_resize(name, "3", None));
    sim.turn();
    assert!(calls.iter_mut().all(|call| is_deferred(&call.poll().unwrap().unwrap().outcome)));
    assert_eq!(sim.disk.commits, commits + 1);
    assert_eq!(queue(&sim), ["c", "a", "b"]);
}

#[test]
fn the_result_of_a_resize_needs_no_sync_but_that_of_a_memory_decrease_and_an_exit_do() {
    let mut sim = node_with("cpu=4", &[("a", 0, "1 1Gi")]);
    let mut commits_and_syncs_of = |step: fn(&mut Sim)| {
        let before = (sim.disk.commits, sim.disk.syncs);
        step(&mut sim);
        sim.wait(1);
        (sim.disk.commits - before.0, sim.disk.syncs - before.1)
    };
    commits_and_syncs_of(|_| {});
    assert_eq!(commits_and_syncs_of(|sim| assert_eq!(sim.resize("a", "2 ="), Applied)), (2, 1));
    let (commits, syncs) = commits_and_syncs_of(|sim| assert_eq!(sim.resize("a", "= 512Mi"), Applied));
    assert!(commits > 1 && syncs == commits, "{commits} {syncs}");
    assert_ne!(commits_and_syncs_of(|sim| sim.exit("a", 0, 1)).1, 0);
}

#[test]
fn a_caller_waits_through_a_deferral_for_as_long_as_it_asked() {
    let mut sim = node_with("cpu=4", &[("a", 0, "2"), ("b", 0, "2")]);
    let impatient = sim.send_resize("a", "3", Some(MINUTE));
    assert!(is_deferred(&sim.answer(impatient).unwrap().outcome));
    assert_eq!(sim.clock(), MINUTE);

    let mut patient = sim.send_resize("a", "3", Some(MINUTE));
    sim.wait(59);
    assert!(patient.poll().is_none());
    sim.resize("b", "1");
    assert_eq!(patient.poll().unwrap().unwrap().outcome, Applied);
}

#[test]
fn room_goes_to_the_waiting_pod_of_the_highest_priority() {
    let mut sim = node_with("cpu=2", &[("a", 0, "2")]);
    let low = send_create(&mut sim, ranked("low", 1, "1"));
    let high = send_create(&mut sim, ranked("high", 2, "1"));
    drop(send_create(&mut sim, ranked("hung-up", 3, "1")));
    sim.resize("a", "1");
    assert_eq!(sim.answer(high).unwrap().outcome, Applied);
    assert!(matches!(sim.answer(low), Err(Error::Refused(Refusal::NoRoom(_)))));
    assert_eq!((sim.clock(), sim.node().pods().count()), (MINUTE, 2));
}

#[test]
fn a_waiting_pod_gets_room_in_the_turn_in_which_a_request_frees_it() {
    let mut sim = node_with("cpu=8", &[("low", 1, "3"), ("high", 10, "4")]);
    sim.use_scheduler(&Scheduler::new(&[]), "node");
    sim.stalled = Some("low");
    sim.resize("high", "6");
    let _waiting = send_create(&mut sim, ranked("new", 0, "1"));
    sim.settle();
    assert!(sim.pod("high").reservation().is_some() && sim.node().find(&key("new")).is_err());

    sim.request(|node, now| node.cancel(&key("high"), Default::default(), now)).unwrap();
    assert!(sim.node().find(&key("new")).is_ok());
}

#[test]
fn after_a_restart_requests_wait_for_the_pods_but_not_for_long() {
    let mut sim = node_with("cpu=4", &[("a", 0, "1")]);
    for (stalled, waited) in [(None, Duration::ZERO), (Some("a"), Duration::from_secs(1))] {
        sim.stalled = stalled;
        sim.crash(policy("cpu=4"));
        let is_idle = sim.call(async |daemon| daemon.read(|node| node.is_idle()).await).unwrap();
        assert_eq!((is_idle, sim.clock()), (stalled.is_none(), waited));
    }
}
