//! A lower limit is tried out before it is written.

use std::time::Duration;

use super::*;
use crate::model::{NodePolicy, ResizePolicy, Resource, Role, TrialFailure, Value};
use crate::sim::Load;

pub(super) const SECOND: Duration = Duration::from_secs(1);
const SWING: Load = Load::Swing { bytes: 700 * MI, period: SECOND };

pub(super) fn with_trials() -> NodePolicy {
    NodePolicy { trial_window: 2 * SECOND, ..policy("memory=2Gi") }
}

/// The pod `p` at 1Gi, older than the window, with 300Mi in use.
pub(super) fn running(workload: Load) -> Sim {
    running_as(flexible("p", "1 1Gi"), workload)
}

pub(super) fn running_as(pod: PodDefinition, workload: Load) -> Sim {
    let mut sim = Sim::with_policy(with_trials());
    sim.create(pod);
    sim.kernel.state().want("p/c0", 300 * MI);
    sim.wait(3);
    sim.kernel.state().cgroup("p/c0").load = workload;
    sim
}

/// Stops half a second into the trial.
pub(super) fn begin_trial(sim: &mut Sim, target: &str, size: &str) {
    sim.ask(target, size).unwrap();
    sim.wait_for(SECOND / 2);
    assert!(sim.pod("p").trial().is_some());
}

pub(super) fn cause(outcome: Outcome) -> TrialFailure {
    holds(outcome)[0].trial.expect("no trial has failed").cause
}

pub(super) fn seconds_for(sim: &mut Sim, size: &str) -> (Outcome, u64) {
    let began = sim.clock();
    (sim.resize("p", size), (sim.clock() - began).as_secs())
}

#[test]
fn the_limit_is_tried_as_memory_high_while_the_old_one_stands() {
    let mut sim = running(Load::Steady);
    assert_eq!(seconds_for(&mut sim, "= 512Mi"), (Applied, 2));
    let limit = mi(512);
    assert_eq!(
        sim.kernel.take_writes(),
        [
            format!("p/c0 memory.high {limit}"),
            format!("p/c0 memory.max {limit}"),
            "p/c0 memory.high max".into(),
            format!("p memory.max {limit}")
        ]
    );
}

#[test]
fn usage_that_swings_is_held_where_the_plain_check_kills() {
    let mut sim = running(SWING);
    sim.wait_for(SECOND / 10);
    assert_eq!(cause(sim.resize("p", "= 512Mi")), TrialFailure::Spiked);
    assert_eq!((sim.file("p/c0", MemoryHigh), sim.file("p/c0", MemoryMax)), ("max".into(), mi(1024)));

    // While it swings there is no second trial, and the looks in between find its real height.
    sim.kernel.take_writes();
    sim.wait(600);
    assert_eq!((sim.kernel.take_writes().len(), holds(sim.outcome("p"))[0].least_limit()), (0, 744 * MI));
    assert_eq!(sim.resize("p", "= 744Mi"), Applied);
    sim.wait(5);
    assert!(sim.kernel.state().outgrown.is_empty());

    sim.ask_with_window("p", "= 512Mi", Duration::ZERO);
    sim.wait(10);
    assert_eq!(sim.kernel.state().outgrown, ["p/c0"]);
}

#[test]
fn the_wait_for_another_trial_doubles_and_asking_again_does_not_cut_it_short() {
    let mut sim = running(Load::NeedCache { bytes: 400 * MI });
    sim.wait(1);
    let first = holds(sim.resize("p", "= 512Mi")).remove(0);
    assert!(first.to_string().contains("thrashed") && first.least_limit() == 700 * MI, "{first}");
    for calm in [4, 8, 16] {
        sim.kernel.take_writes();
        let ended = sim.clock();
        holds(sim.resize("p", "= 512Mi"));
        while sim.pod("p").trial().is_none() {
            sim.wait_for(SECOND / 10);
        }
        assert_eq!((sim.clock() - ended).as_secs(), calm);
        sim.settle();
    }
    assert_eq!(sim.count_events(EventReason::ResizeError), 4);

    sim.restart(with_trials());
    sim.kernel.state().cgroup("p/c0").load = Load::Steady;
    sim.wait(31);
    assert_eq!(sim.file("p/c0", MemoryHigh), "max");
    sim.wait(4);
    assert_eq!(sim.outcome("p"), Applied);
}

#[test]
fn a_climb_makes_the_trial_longer_and_fails_it_if_it_does_not_end() {
    let mut sim = running(Load::Climb { bytes_per_second: 10 * MI, up_to: 340 * MI });
    assert_eq!(seconds_for(&mut sim, "= 512Mi"), (Applied, 6));

    let mut sim = running(Load::Climb { bytes_per_second: 10 * MI, up_to: 900 * MI });
    let (outcome, seconds) = seconds_for(&mut sim, "= 512Mi");
    assert!(matches!((cause(outcome), seconds), (TrialFailure::Climbing { .. }, 10)));

    let mut sim = running(Load::Climb { bytes_per_second: MI / 10, up_to: 900 * MI });
    assert_eq!(seconds_for(&mut sim, "= 512Mi"), (Applied, 2));
}

#[test]
fn cache_that_streams_through_or_is_slow_to_go_is_no_failure() {
    let mut sim = running(Load::Stream);
    sim.wait(1);
    assert_eq!(sim.resize("p", "= 512Mi"), Applied);

    let mut sim = running(Load::Steady);
    sim.kernel.state().cgroup("p/c0").cache = 700 * MI;
    sim.kernel.state().cgroup("p/c0").reclaim_step = Some(4 * MI);
    assert_eq!(sim.resize("p", "= 512Mi"), Applied);
}

#[test]
fn a_writer_that_keeps_its_cache_dirty_is_throttled_but_not_for_long() {
    for is_written_out in [true, false] {
        let mut sim = running(Load::Steady);
        let mut kernel = sim.kernel.state();
        let cgroup = kernel.cgroup("p/c0");
        cgroup.cache = 700 * MI;
        cgroup.stuck_cache = 400 * MI;
        cgroup.is_being_written = true;
        drop(kernel);
        sim.ask("p", "= 512Mi").unwrap();
        sim.wait(4);
        assert_eq!(sim.file("p/c0", MemoryHigh), mi(512));
        if is_written_out {
            sim.kernel.state().cgroup("p/c0").cache = 200 * MI;
        }
        sim.wait(5);
        assert_eq!(sim.file("p/c0", MemoryHigh), "max");
        if is_written_out {
            assert_eq!(sim.outcome("p"), Applied);
        } else {
            assert_eq!(cause(sim.outcome("p")), TrialFailure::CacheStayed);
        }
    }
}

#[test]
fn only_a_workload_with_a_long_and_low_past_skips_the_trial() {
    for (peak, present, seconds) in [(300, 18, 0), (301, 18, 2), (300, 19, 2)] {
        let mut sim = running(Load::Steady);
        sim.kernel.state().want("p/c0", peak * MI);
        sim.kernel.state().want("p/c0", present * MI);
        assert_eq!(seconds_for(&mut sim, "= 600Mi"), (Applied, seconds), "{peak} {present}");
    }

    let mut young = Sim::with_policy(with_trials());
    young.create(flexible("p", "1 1Gi"));
    assert_eq!(seconds_for(&mut young, "= 600Mi"), (Applied, 2));
}

#[test]
fn a_pod_has_a_trial_of_its_own_only_if_its_containers_could_outgrow_it() {
    let trials = |sim: &Sim| -> Vec<String> {
        sim.kernel.take_writes().into_iter().filter(|write| write.ends_with("memory.high max")).collect()
    };
    let mut pod = definition("p", &["- -", "- -"]).flexible();
    pod.sizing.pod = resources("- 100Mi/1Gi");
    let mut sim = running_as(pod.clone(), Load::Steady);
    pod.sizing.pod = resources("- 100Mi/512Mi");
    assert_eq!(sim.try_apply(pod), Ok(Applied));
    assert_eq!(trials(&sim), ["p/c0 memory.high max", "p memory.high max"]);

    let mut pod = definition("p", &["- 400Mi", "- 1Gi"]).flexible();
    pod.spec.containers[0].role = Role::Init;
    let mut sim = running_as(pod, Load::Steady);
    sim.exit("p", 0, 0);
    sim.kernel.state().want("p/c1", 300 * MI);
    assert_eq!(sim.resize("p/c1", "= 512Mi"), Applied);
    assert_eq!(trials(&sim), ["p/c1 memory.high max"]);
}

#[test]
fn a_throttled_container_has_one_trial_and_ends_with_the_policys_value() {
    let pod = flexible("p", "1 400Mi/1000Mi").annotated("memory-throttling-factor", "0.5");
    let mut sim = running_as(pod.clone(), Load::Steady);
    assert_eq!(seconds_for(&mut sim, "= =/500Mi"), (Applied, 2));
    assert_eq!((sim.file("p/c0", MemoryHigh), sim.kernel.state().cgroup("p/c0").mark), (mi(450), None));

    let mut sim = running_as(pod, Load::Swing { bytes: 600 * MI, period: SECOND });
    sim.wait_for(SECOND / 10);
    assert_eq!(holds(sim.resize("p", "= =/500Mi"))[0].file, "memory.high");
    assert_eq!(sim.file("p/c0", MemoryHigh), mi(700));
}

#[test]
fn cpu_and_restarts_do_not_wait_for_a_trial_and_room_does() {
    let mut sim = running_as(definition("p", &["2 1Gi", "1 100Mi"]).flexible(), Load::Steady);
    sim.create(flexible("q", "5 900Mi"));
    assert!(is_deferred(&sim.resize("q", "6 1200Mi")));
    begin_trial(&mut sim, "p/c0", "1 512Mi");
    sim.end_run(&sim.pod("p"), 1, 1);
    sim.wait_for(SECOND);
    assert_eq!((sim.file("p/c0", CpuMax), sim.pod("p").status.containers[1].runs), ("100000".into(), 2));
    assert_eq!((sim.node().charged().cpu, queue(&sim)), (7000, vec!["q".into()]));
    sim.settle();
    assert_eq!((sim.outcome("p"), sim.outcome("q")), (Applied, Applied));
}

#[test]
fn whatever_ends_a_trial_early_lifts_it() {
    let endings: [fn(&mut Sim); 6] = [
        |sim| drop(sim.ask("p", "= 1Gi")),
        |sim| drop(sim.request(move |node, now| node.cancel(&key("p"), Default::default(), now))),
        |sim| sim.kernel.state().cgroup("p/c0").frozen = true,
        |sim| sim.kernel.state().cgroup("p/c0").unreadable = true,
        |sim| {
            sim.kernel.state().want("p/c0", 600 * MI);
            sim.kernel.state().writes_until_failure = Some(0);
        },
        |sim| {
            sim.kernel.state().want("p/c0", 600 * MI);
            sim.crash(with_trials());
        },
    ];
    for (number, end) in endings.into_iter().enumerate() {
        let mut sim = running(Load::Steady);
        begin_trial(&mut sim, "p", "= 512Mi");
        end(&mut sim);
        sim.wait_for(SECOND / 2);
        let left = (sim.file("p/c0", MemoryHigh), sim.kernel.state().cgroup("p/c0").mark);
        assert_eq!((left, sim.pod("p").trial()), (("max".into(), None), None), "ending {number}");
        sim.wait(10);
        assert_eq!(sim.file("p/c0", MemoryMax), mi(1024), "ending {number}");
    }
}

#[test]
fn a_container_that_restarts_for_the_resize_needs_no_trial() {
    let mut pod = flexible("p", "1 1Gi");
    pod.spec.containers[0].resize_policy.memory = ResizePolicy::RestartContainer;
    let mut sim = running_as(pod, SWING);
    assert_eq!(seconds_for(&mut sim, "= 100Mi"), (Applied, 0));
    assert_eq!(sim.history()[1..], ["stop p/c0", "start p/c0"]);
}

#[test]
fn a_hold_outlasts_its_containers_run() {
    let interruptions: [fn(&mut Sim); 4] = [
        |sim| drop(sim.ask("p", "2 =")),
        |sim| sim.end_run(&sim.pod("p"), 0, 1),
        |sim| {
            sim.end_run(&sim.pod("p"), 0, 1);
            sim.wait_for(SECOND / 10);
            sim.end_run(&sim.pod("p"), 0, 1);
        },
        |sim| {
            sim.save();
            sim.cut_power();
        },
    ];
    for (number, interrupt) in interruptions.into_iter().enumerate() {
        let mut pod = flexible("p", "1 1Gi");
        pod.spec.containers[0].resize_policy.cpu = ResizePolicy::RestartContainer;
        let mut sim = running_as(pod, Load::Steady);
        holds(sim.resize("p", "= 200Mi"));
        interrupt(&mut sim);
        let runs = sim.pod("p").status.containers[0].runs;
        while sim.pod("p").status.containers[0].runs == runs {
            sim.wait_for(SECOND / 10);
        }
        sim.kernel.state().want("p/c0", 300 * MI);
        sim.wait(20);
        holds(sim.outcome("p"));
        assert_eq!(
            (sim.file("p/c0", MemoryMax), sim.kernel.state().outgrown.len()),
            (mi(1024), 0),
            "{number}"
        );
    }
}

#[test]
fn a_held_container_starts_again_under_a_limit_that_landed_just_before_a_crash() {
    let mut sim = running(Load::Steady);
    holds(sim.resize("p", "= 200Mi"));
    sim.kernel.state().set("p/c0", MemoryMax, Value::Number(512 * MI));
    sim.restart(with_trials());
    sim.end_run(&sim.pod("p"), 0, 1);
    sim.wait(1);
    assert!(sim.pod("p").is_ready());
}

#[test]
fn a_held_container_gets_back_a_limit_that_someone_removed_and_starts_again() {
    let mut sim = running(Load::Steady);
    holds(sim.resize("p", "= 200Mi"));
    sim.kernel.state().set("p/c0", MemoryMax, Value::Max);
    sim.kernel.state().cgroup("p/c0").cache = 1500 * MI;
    sim.restart(with_trials());
    sim.end_run(&sim.pod("p"), 0, 1);
    sim.wait(1);
    assert_eq!((sim.pod("p").is_ready(), sim.file("p/c0", MemoryMax)), (true, mi(1024)));
}

#[test]
fn no_container_is_down_for_the_trial_of_another() {
    for (resource, size) in
        [(Resource::Cpu, "2 ="), (Resource::Memory, "= 50Mi"), (Resource::Memory, "= 200Mi")]
    {
        for (on_trial, other) in [(0, 1), (1, 0)] {
            let mut pod = definition("p", &["1 100Mi"; 2]).flexible();
            pod.sizing.containers[on_trial] = resources("1 1Gi");
            pod.spec.containers[other].resize_policy[resource] = ResizePolicy::RestartContainer;
            let mut sim = Sim::with_policy(with_trials());
            sim.create(pod);
            begin_trial(&mut sim, &format!("p/c{on_trial}"), "= 512Mi");
            begin_trial(&mut sim, &format!("p/c{other}"), size);
            assert!(sim.pod("p").is_ready(), "{size}");
            sim.settle();
            assert_eq!(
                (sim.outcome("p"), sim.pod("p").status.containers[other].runs),
                (Applied, 2),
                "{size}"
            );
        }
    }
}

#[test]
fn a_long_reclaim_keeps_no_container_down_and_can_be_cancelled() {
    let mut sim = running_as(definition("p", &["- 1Gi", "- 100Mi"]).flexible(), Load::Steady);
    sim.kernel.state().cgroup("p/c0").cache = 700 * MI;
    sim.kernel.state().cgroup("p/c0").reclaim_step = Some(4 * MI);
    sim.ask("p/c0", "= 512Mi").unwrap();
    sim.wait(1);
    sim.end_run(&sim.pod("p"), 1, 1);
    sim.wait(1);
    assert!(sim.pod("p").is_ready() && sim.pod("p").trial().is_none());
    sim.request(move |node, now| node.cancel(&key("p"), Default::default(), now)).unwrap();
    sim.wait(60);
    assert_eq!((sim.outcome("p"), sim.file("p/c0", MemoryMax)), (Applied, mi(1024)));
}

#[test]
fn a_limit_that_someone_lowered_is_put_back_during_a_hold() {
    let mut sim = running_as(definition("p", &["- 1Gi", "- 100Mi"]).flexible(), Load::Steady);
    holds(sim.resize("p/c0", "= 200Mi"));
    sim.edit_externally("p/c1", MemoryMax, Value::Number(8 * MI));
    sim.wait(10);
    assert_eq!((holds(sim.outcome("p")).len(), sim.file("p/c1", MemoryMax)), (1, mi(100)));
}

#[test]
fn a_requests_window_lasts_through_a_deferral_and_a_restart_and_no_longer() {
    let mut sim = running(Load::Steady);
    sim.create(flexible("q", "7 -"));
    sim.ask_with_window("p", "2 550Mi", 30 * SECOND);
    sim.restart(with_trials());
    assert_eq!(seconds_for(&mut sim, "1 ="), (Applied, 30));
    assert_eq!(seconds_for(&mut sim, "= 500Mi"), (Applied, 2));
}

#[test]
fn drift_is_reported_and_repaired_through_the_same_checks() {
    let mut sim = running(Load::Steady);
    sim.edit_externally("p/c0", CpuMax, Value::Number(5000));
    sim.wait(1);
    assert_eq!(sim.file("p/c0", CpuMax), "100000");
    assert!(sim.messages(EventReason::CgroupDrift)[0].contains("is 5000 100000 instead of 100000 100000"));

    sim.kernel.state().cgroup("p/c0").load = Load::Swing { bytes: 1500 * MI, period: 2 * SECOND };
    sim.kernel.state().set("p", MemoryMax, Value::Max);
    sim.kernel.state().set("p/c0", MemoryMax, Value::Max);
    sim.wait(2);
    sim.edit_externally("p", MemoryMax, Value::Max);
    sim.wait(30);
    assert_eq!((cause(sim.outcome("p")), sim.file("p/c0", MemoryMax)), (TrialFailure::Spiked, "max".into()));
    sim.kernel.state().cgroup("p/c0").load = Load::Steady;
    sim.kernel.state().want("p/c0", 0);
    sim.wait(10);
    assert_eq!((sim.outcome("p"), sim.file("p", MemoryMax)), (Applied, mi(1024)));
    assert!(sim.kernel.state().outgrown.is_empty());
}

#[test]
fn an_edit_that_nobody_tells_of_is_found_at_start_up_or_in_time() {
    let mut sim = running(Load::Steady);
    let lookouts: [fn(&mut Sim); 2] = [|sim| sim.restart(with_trials()), |sim| sim.wait(601)];
    for (earlier_finds, look) in lookouts.into_iter().enumerate() {
        sim.kernel.state().set("p", CpuMax, Value::Max);
        look(&mut sim);
        assert_eq!(
            (sim.file("p", CpuMax), sim.count_events(EventReason::CgroupDrift)),
            ("100000".into(), earlier_finds + 1)
        );
    }
    sim.reboot();
    assert_eq!(sim.count_events(EventReason::CgroupDrift), 2);
}

#[test]
fn an_oom_kill_soon_after_a_decrease_is_put_down_to_it() {
    let plain = "container c0 ran out of memory and was killed";
    for (seconds, then, ending) in [
        (12, "2 =", ", 12s after its memory limit went down from 1Gi to 512Mi"),
        (601, "2 =", ""),
        (12, "= 600Mi", ""),
    ] {
        let mut sim = running(Load::Steady);
        sim.resize("p", "= 512Mi");
        sim.resize("p", then);
        sim.wait(seconds);
        sim.exit("p", 0, 137);
        assert_eq!(sim.messages(EventReason::OOMKilled), [format!("{plain}{ending}")]);
    }
}
