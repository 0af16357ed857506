use super::*;
use crate::model::Value;

fn using(anonymous: u64, cache: u64) -> Sim {
    let mut sim = Sim::new("memory=2Gi");
    sim.create(flexible("p", "1 1Gi"));
    sim.kernel.state().cgroup("p/c0").anonymous = anonymous * MI;
    sim.kernel.state().cgroup("p/c0").cache = cache * MI;
    sim
}

#[test]
fn cache_is_reclaimed_to_make_room() {
    let mut sim = using(100, 800);
    assert_eq!(sim.resize("p", "= 512Mi"), Applied);
    assert_eq!(sim.kernel.state().cgroup("p/c0").cache, 411 * MI);
}

#[test]
fn cache_that_will_not_go_holds_the_decrease() {
    let mut sim = using(100, 800);
    sim.kernel.state().cgroup("p/c0").stuck_cache = 500 * MI;
    assert!(holds(sim.resize("p", "= 512Mi"))[0].to_string().contains("could not reclaim"));
}

#[test]
fn pinned_memory_holds_the_decrease_until_it_shrinks() {
    let mut sim = using(600, 100);
    let held = holds(sim.resize("p", "2 512Mi"));
    assert_eq!(
        held.iter().map(Hold::to_string).collect::<Vec<_>>(),
        [
            "memory.max of container \"c0\" cannot go down to 512Mi: its usage that cannot be reclaimed is 600Mi \
          (629145600 bytes: 600Mi anonymous), so the least that would fit now is 638Mi"
        ]
    );
    // CPU went ahead, no cache was dropped, and the room is still held.
    assert_eq!(sim.pod("p").status.actuated.containers[0], resources("2 1Gi"));
    assert_eq!((sim.kernel.state().cgroup("p/c0").cache, sim.node().charged().memory), (100 * MI, 1024 * MI));

    sim.kernel.state().cgroup("p/c0").anonymous = 700 * MI;
    sim.wait(60);
    assert_eq!((sim.file("p/c0", MemoryMax), sim.count_events(EventReason::ResizeError)), (mi(1024), 1));

    sim.kernel.state().cgroup("p/c0").anonymous = 300 * MI;
    sim.wait(5);
    assert_eq!((sim.outcome("p"), sim.node().charged().memory), (Applied, 512 * MI));
}

#[test]
fn the_limit_that_a_hold_suggests_fits() {
    let mut sim = using(600, 0);
    holds(sim.resize("p", "= 637Mi"));
    assert_eq!(sim.resize("p", "= 638Mi"), Applied);
}

#[test]
fn asking_again_looks_again_at_once() {
    let mut sim = using(600, 0);
    holds(sim.resize("p", "= 512Mi"));
    sim.kernel.state().cgroup("p/c0").anonymous = 0;
    assert_eq!(sim.resize("p", "= 512Mi"), Applied);
}

#[test]
fn shared_memory_is_named() {
    let mut sim = using(0, 0);
    sim.kernel.state().cgroup("p/c0").shared = 700 * MI;
    assert!(holds(sim.resize("p", "= 256Mi"))[0].to_string().contains("700Mi shared memory"));
}

#[test]
fn a_frozen_cgroup_is_not_shrunk() {
    let mut sim = using(1, 0);
    sim.kernel.state().cgroup("p/c0").frozen = true;
    assert!(holds(sim.resize("p", "= 512Mi"))[0].frozen);
}

#[test]
fn each_container_is_checked_and_growth_that_needs_its_room_waits() {
    for limit in ["1Gi", "-"] {
        let mut sim = Sim::new("memory=4608Mi");
        sim.create(definition("p", &[&format!("- 1Gi/{limit}"), "- 1Gi"]).flexible());
        sim.kernel.state().cgroup("p/c0").anonymous = 600 * MI;
        let held = holds(sim.try_apply(definition("p", &["- 512Mi", "- 4Gi"]).flexible()).unwrap());
        assert_eq!((held.len(), held[0].container.as_deref()), (1, Some("c0")));
        assert_eq!(sim.kernel.take_writes(), [""; 0]);
    }
}

#[test]
fn the_pods_own_limit_is_checked() {
    let mut sim = using(0, 0);
    sim.kernel.state().cgroup("p").shared = 600 * MI;
    assert_eq!(holds(sim.resize("p", "= 512Mi"))[0].container, None);
}

#[test]
fn a_lower_memory_high_is_checked() {
    let mut sim = Sim::new("");
    sim.create(flexible("p", "- 900Mi/1000Mi").annotated("memory-throttling-factor", "0.5"));
    sim.kernel.state().cgroup("p/c0").anonymous = 800 * MI;
    assert_eq!(holds(sim.resize("p", "= 100Mi/="))[0].file, "memory.high");
}

#[test]
fn a_held_decrease_never_lands_unchecked() {
    let mut sim = using(600, 0);
    holds(sim.resize("p", "= 512Mi"));
    holds(sim.resize("p", "3 ="));
    sim.restart(policy("memory=2Gi"));
    holds(sim.outcome("p"));
    assert_eq!((sim.file("p/c0", MemoryMax), sim.file("p/c0", CpuMax)), (mi(1024), "300000".into()));
}

#[test]
fn backing_out_of_a_hold_needs_no_room() {
    let mut sim = using(600, 0);
    holds(sim.resize("p", "= 512Mi"));
    sim.create(flexible("q", "- 1Gi"));
    assert!(is_deferred(&sim.resize("q", "= 1200Mi")));
    assert_eq!(sim.resize("p", "= 1Gi"), Applied);
}

#[test]
fn a_hold_and_a_deferral_stand_together() {
    let mut sim = using(600, 0);
    sim.create(flexible("q", "7 -"));
    holds(sim.resize("p", "= 512Mi"));
    assert!(is_deferred(&sim.resize("p", "2 =")));
    let pod = sim.pod("p");
    assert_eq!(
        (
            pod.status.in_progress.as_ref().unwrap().generation,
            pod.admission.pending.as_ref().unwrap().generation
        ),
        (2, 3)
    );
}

#[test]
fn unreadable_usage_writes_nothing_and_is_retried() {
    let mut sim = using(1, 0);
    sim.kernel.state().cgroup("p/c0").unreadable = true;
    assert!(matches!(sim.resize("p", "= 512Mi"), Outcome::InProgress(Some(Obstacle::Failed(_)))));
    sim.wait(30);
    assert_eq!(sim.kernel.take_writes(), [""; 0]);
    sim.kernel.state().cgroup("p/c0").unreadable = false;
    sim.wait(5);
    assert_eq!(sim.outcome("p"), Applied);
}

#[test]
fn an_increase_that_drift_has_turned_into_a_decrease_is_checked() {
    let mut sim = using(1500, 0);
    for cgroup in ["p", "p/c0"] {
        sim.kernel.state().cgroup(cgroup).values[MemoryMax] = Value::Max;
    }
    holds(sim.resize("p", "= 1200Mi"));
}

#[test]
fn a_held_decrease_is_withdrawn_once_more_is_asked_for_even_if_that_must_wait() {
    for wanted in ["2 1500Mi", "= 1Ti", "2 800Mi"] {
        let mut sim = using(600, 0);
        sim.create(flexible("q", "7 -"));
        holds(sim.resize("p", "= 512Mi"));
        assert!(matches!(sim.resize("p", wanted), Outcome::NotAdmitted(_)));
        sim.kernel.state().cgroup("p/c0").anonymous = 0;
        sim.wait(60);
        assert_eq!(
            (sim.file("p/c0", MemoryMax), &sim.pod("p").status.in_progress, sim.node().charged().memory),
            (mi(1024), &None, 1024 * MI),
            "{wanted}"
        );
    }
}

#[test]
fn cancel_takes_back_a_held_first_limit_and_keeps_what_landed() {
    let mut sim = Sim::new("");
    sim.create(definition("p", &["1/- 1Mi/-"]));
    sim.kernel.state().cgroup("p/c0").anonymous = 600 * MI;
    holds(sim.resize("p", "2/= =/512Mi"));
    sim.request(move |node, now| node.cancel(&key("p"), Default::default(), now)).unwrap();
    sim.settle();
    assert_eq!(
        (sim.outcome("p"), sim.pod("p").intent.desired.containers[0]),
        (Applied, resources("2/- 1Mi/-"))
    );
}

#[test]
fn withdrawing_a_decrease_takes_no_room_that_was_never_given() {
    let mut sim = Sim::new("memory=1Gi");
    sim.create(definition("p", &["- 100Mi/1Gi", "- 800Mi/-"]).flexible());
    // c0's request grows at once, and c1's shrinks only with its first limit, which is held.
    sim.kernel.state().cgroup("p/c1").anonymous = 600 * MI;
    holds(sim.try_apply(definition("p", &["- 900Mi/1Gi", "- 100Mi/500Mi"]).flexible()).unwrap());
    assert!(is_infeasible(&sim.resize("p/c1", "= 2Gi")));
    sim.kernel.state().cgroup("p/c1").anonymous = 0;
    sim.wait(60);
    assert_eq!((sim.node().charged().memory, sim.file("p/c1", MemoryMax)), (1000 * MI, "max".into()));
}

#[test]
fn late_word_of_a_plan_that_has_gone_on_frees_no_room() {
    let mut sim = Sim::new("");
    let sized = |sizes: &[&str]| {
        let mut pod = definition("p", sizes).flexible();
        pod.spec.containers[1].resize_policy.memory = crate::model::ResizePolicy::RestartContainer;
        pod
    };
    sim.create(sized(&["1 300Mi", "1 300Mi"]));
    sim.kernel.state().cgroup("p/c1").cache = 200 * MI;
    sim.request(move |node, now| node.update(sized(&["1 900Mi", "1 100Mi"]), Default::default(), now))
        .unwrap();
    while sim.pod("p").status.containers[1].is_running() {
        sim.step_in_order(sim.now.steady);
    }
    sim.deliver_fact();
    sim.turn();
    while let Some(&job) = sim.due_jobs().first() {
        sim.step_job(job);
    }
    assert_eq!(sim.file("p/c0", MemoryMax), mi(900));

    sim.request(move |node, now| node.update(sized(&["1 300Mi", "1 300Mi"]), Default::default(), now))
        .unwrap();
    while sim.deliver_fact() {
        assert_eq!(sim.node().charged().memory, 1000 * MI);
    }
    sim.settle();
    assert_eq!((sim.outcome("p"), sim.node().charged().memory), (Applied, 600 * MI));
}
