use super::*;
use crate::model::{Resource, RestartPolicy, Shortfall};
use crate::node::Refusal;

/// On 4 CPUs: `a` has 2, and `b` has 1 and waits for 3.
fn contended() -> Sim {
    let mut sim = Sim::new("cpu=4");
    let mut a = flexible("a", "2 -");
    a.spec.restart_policy = RestartPolicy::Never;
    sim.create(a);
    sim.create(flexible("b", "1 -"));
    let short = Shortfall {
        resource: Resource::Cpu,
        requested: 3000,
        used: 2000,
        reserved: 0,
        leftovers: Vec::new(),
        allocatable: 4000,
    };
    assert_eq!(sim.resize("b", "3 ="), Outcome::NotAdmitted(AdmissionFailure::Deferred(vec![short])));
    assert_eq!(sim.kernel.take_writes(), [""; 0]);
    sim
}

#[test]
fn a_request_for_exactly_what_is_free_fits() {
    assert_eq!(contended().resize("b", "2 ="), Applied);
}

#[test]
fn a_deferred_resize_lands_on_any_freed_room_with_no_timer() {
    let ways: [fn(&mut Sim); 4] = [
        |sim| sim.delete("a"),
        |sim| sim.exit("a", 0, 0),
        |sim| assert_eq!(sim.resize("a", "1 ="), Applied),
        |sim| sim.restart(policy("cpu=5")),
    ];
    for free_room in ways {
        let mut sim = contended();
        let before = sim.clock();
        free_room(&mut sim);
        assert_eq!(sim.clock(), before);
        assert_eq!((sim.outcome("b"), sim.file("b/c0", CpuMax)), (Applied, "300000".into()));
    }
}

#[test]
fn the_shortfall_follows_the_neighbours_without_new_events() {
    let mut sim = contended();
    sim.resize("a", "1500m =");
    assert_eq!(sim.pod("b").admission.pending.as_ref().unwrap().failure.shortfalls()[0].missing(), 500);
    assert_eq!(sim.count_events(EventReason::ResizeDeferred), 1);
}

#[test]
fn room_is_free_only_after_read_back() {
    let mut sim = contended();
    sim.stalled = Some("a");
    assert_eq!(sim.resize("a", "1 ="), Outcome::InProgress(None));
    assert!(is_deferred(&sim.outcome("b")));
    sim.stalled = None;
    sim.settle();
    assert_eq!(sim.outcome("b"), Applied);
}

#[test]
fn a_terminating_pod_keeps_its_room() {
    let mut sim = contended();
    sim.stalled = Some("a");
    sim.delete("a");
    assert!(is_deferred(&sim.outcome("b")));
    assert_eq!(sim.try_resize("a", "1 ="), Err(Refusal::Ended(key("a"))));
}

#[test]
fn what_exceeds_the_node_is_stored_and_never_retried() {
    let mut sim = contended();
    assert!(is_infeasible(&sim.resize("b", "5 =")));
    sim.delete("a");
    assert!(is_infeasible(&sim.outcome("b")) && queue(&sim).is_empty());
    assert_eq!(
        (sim.pod("b").intent.desired.containers[0], sim.file("b/c0", CpuMax)),
        (resources("5 -"), "100000".into())
    );
    sim.restart(policy("cpu=5"));
    assert_eq!(sim.outcome("b"), Applied);
}

#[test]
fn limits_are_not_compared_with_the_node() {
    assert_eq!(contended().resize("b", "1/64 1Gi/1Ti"), Applied);
}

#[test]
fn asking_for_the_allocated_values_withdraws_a_request() {
    let mut sim = contended();
    assert_eq!(sim.resize("b", "1 ="), Applied);
    assert_eq!(sim.node().outcome(&sim.pod("b"), 2), Outcome::Superseded);
    assert_eq!((sim.pod("b").intent.generation, sim.kernel.take_writes().len()), (3, 0));
}

#[test]
fn a_repeat_makes_no_generation() {
    let mut sim = contended();
    assert!(is_deferred(&sim.resize("b", "3 =")));
    assert_eq!(sim.pod("b").intent.generation, 2);
}

#[test]
fn a_resize_is_admitted_whole_or_not_at_all() {
    let mut sim = contended();
    assert!(is_deferred(&sim.resize("b", "= 1Gi")));
    assert_eq!(sim.file("b/c0", MemoryMax), "max");
}

#[test]
fn a_new_pod_that_does_not_fit_leaves_nothing() {
    let mut sim = contended();
    let events = sim.node().events().count();
    assert!(matches!(
        sim.try_create(flexible("c", "2 -")),
        Err(Refusal::NoRoom(AdmissionFailure::Deferred(_)))
    ));
    assert!(matches!(
        sim.try_create(flexible("c", "5 -")),
        Err(Refusal::NoRoom(AdmissionFailure::Infeasible(_)))
    ));
    assert_eq!((sim.node().pods().count(), sim.node().events().count()), (2, events));
    // A deferred request holds no room.
    sim.create(flexible("c", "1 -"));
    assert!(is_deferred(&sim.resize("b", "2 =")));
}

#[test]
fn the_queue_goes_by_priority_then_class_then_age() {
    let mut sim = Sim::new("cpu=4800m");
    sim.create(flexible("p1", "3200m -"));
    let mut important = flexible("p2", "300m -");
    important.spec.priority = 1000;
    for pod in
        [important, definition("p3", &["300m 1Gi"]), flexible("p4", "300m -"), flexible("p5", "300m -")]
    {
        sim.create(pod);
    }
    for name in ["p4", "p3", "p2", "p5"] {
        assert!(is_deferred(&sim.resize(name, "3100m =")));
    }
    // An edit keeps the request's place.
    sim.resize("p4", "3200m =");
    let mut order = vec!["p2", "p3", "p4", "p5"];
    let mut leaving = "p1";
    while !order.is_empty() {
        assert_eq!(queue(&sim), order);
        sim.delete(leaving);
        leaving = order.remove(0);
        assert_eq!(sim.outcome(leaving), Applied);
    }
}

#[test]
fn a_small_request_overtakes_a_large_one_that_does_not_fit() {
    let mut sim = contended();
    sim.create(flexible("c", "1 -"));
    assert!(is_deferred(&sim.resize("c", "1500m =")));
    sim.resize("a", "1500m =");
    assert_eq!((sim.outcome("c"), queue(&sim)), (Applied, vec!["b".to_owned()]));
}

#[test]
fn deferred_resizes_unblock_one_another() {
    let mut sim = Sim::new("cpu=24,memory=120Gi");
    for name in ["p1", "p2", "p3", "p4"] {
        sim.create(flexible(name, "6/- 24Gi/-"));
    }
    for (name, size) in [("p2", "8/= 5Gi/="), ("p3", "1/= 80Gi/="), ("p4", "15/= =")] {
        assert!(is_deferred(&sim.resize(name, size)));
    }
    sim.delete("p1");
    let started = sim.node().events().filter(|event| event.reason == EventReason::ResizeStarted);
    assert_eq!(started.map(|event| &event.pod.name).collect::<Vec<_>>(), ["p2", "p3", "p4"]);
    assert_eq!(sim.node().charged().cpu, 24_000);
}

#[test]
fn a_request_that_cannot_be_stored_is_undone() {
    let mut sim = contended();
    let before: Vec<_> = sim.node().pods().cloned().collect();
    let events = sim.node().events().count();
    sim.disk.is_full = true;
    let resize = sim.send_resize("b", "2 =", None);
    let delete = sim.send(async |daemon| daemon.delete(key("a"), None, Default::default()).await);
    for call in [resize, delete] {
        assert!(matches!(sim.answer(call), Err(crate::daemon::event_loop::Error::NotStored(_))));
    }
    assert!(!sim.node().must_save());
    sim.disk.is_full = false;
    sim.settle();
    assert_eq!(sim.node().pods().cloned().collect::<Vec<_>>(), before);
    assert_eq!(
        (sim.node().charged().cpu, queue(&sim), sim.node().events().count()),
        (3000, vec!["b".to_owned()], events)
    );
    assert_eq!(sim.kernel.take_writes(), [""; 0]);
}

#[test]
fn at_the_most_pods_those_that_have_ended_make_way() {
    let mut sim = Sim::with_policy(crate::model::NodePolicy { max_pods: 3, ..policy("") });
    for name in ["a", "b", "c"] {
        let mut job = flexible(name, "- -");
        job.spec.restart_policy = crate::model::RestartPolicy::Never;
        sim.create(job);
    }
    assert!(
        sim.try_create(flexible("d", "- -"))
            .unwrap_err()
            .to_string()
            .contains("3 pods, which is its maxPods")
    );
    sim.exit("c", 0, 0);
    sim.exit("a", 0, 0);
    sim.create(flexible("d", "- -"));
    assert_eq!(sim.node().pods().map(|pod| &*pod.key.name).collect::<Vec<_>>(), ["a", "b", "d"]);
}
