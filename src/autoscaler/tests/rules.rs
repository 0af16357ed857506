//! Tests each rule by itself, on synthetic usage.

use super::*;
use crate::autoscaler::pod_scaler::Decision;
use crate::model::{Bounds, LimitRange, PerResource, Quota, QuotaUse, ResizePolicy};

const SCALE_TO_ZERO: &str = "scaleToZero: {command: [queue], idleFor: 1m}";

#[test]
fn it_grows_within_a_second_on_each_kind_of_shortage() {
    type Shortage = fn(&mut Simulation);
    let cases: [(Shortage, &str); 4] = [
        (|sim| sim.step(STEP, 250_000, 10 * MI), "is throttled"),
        (|sim| sim.step(STEP, 0, 95 * MI), "near its limit"),
        (|sim| sim.step(STEP, 0, 101 * MI), "was killed"),
        (
            |sim| {
                sim.counters.memory_bytes = 99 * MI;
                *sim.counters.stalled_micros.get_or_insert(0) += 60_000;
                sim.counters.refaults += 9;
                sim.step(STEP, 0, 10 * MI)
            },
            "under memory pressure",
        ),
    ];
    for (cause_shortage, cause) in cases {
        let mut sim = Simulation::new("100m 100Mi", "").without_ceiling();
        sim.counters.stalled_micros = Some(0);
        sim.run(5, 10, 10);
        for _ in 0..3 {
            cause_shortage(&mut sim);
        }
        assert!(sim.actions[0].reason.contains(cause), "{cause}: {:?}", sim.actions);
    }
}

#[test]
fn a_gap_in_the_samples_does_not_decay_the_peak_or_hide_an_oom_kill() {
    let mut sim = Simulation::new("1 100Mi", "").without_ceiling();
    sim.run(1, 0, 10);
    sim.step(Duration::from_hours(1), 0, 101 * MI);
    assert_eq!(sim.size(), resources("1 150Mi"));
}

#[test]
fn waiting_for_the_disk_is_no_memory_pressure() {
    let mut sim = Simulation::new("100m 100Mi", "");
    for _ in 0..20 {
        sim.counters.memory_bytes = 99 * MI;
        *sim.counters.stalled_micros.get_or_insert(0) += 200_000;
        sim.step(STEP, 20_000, 10 * MI);
    }
    assert_eq!(sim.actions, []);
}

#[test]
fn without_pressure_files_refaults_in_a_full_cgroup_are_memory_pressure() {
    for (mebibytes, refaults, grows) in [(99, 200, true), (99, 1, false), (50, 200, false)] {
        let mut sim = Simulation::new("100m 100Mi", "");
        for _ in 0..20 {
            sim.counters.memory_bytes = mebibytes * MI;
            sim.counters.refaults += refaults;
            sim.step(STEP, 1000, 10 * MI);
        }
        let has_grown = sim.actions.iter().any(|action| action.reason.contains("under memory pressure"));
        assert_eq!(has_grown, grows, "{mebibytes}Mi, {refaults} refaults");
    }
}

#[test]
fn it_learns_not_to_follow_bursts_that_come_soon_after_one_another() {
    for gap in [11, 16, 20, 25, 30, 35] {
        let mut sim = Simulation::new("1 100Mi", &for_all("controlledResources: [cpu]"));
        for round in 0..100 {
            sim.run(5, 800, 10);
            sim.run(gap, 10, 10);
            sim.actions.retain(|_| round > 20);
        }
        assert_eq!(sim.actions, [], "{gap}");
    }
}

#[test]
fn the_excess_of_a_doubled_cpu_limit_is_returned_within_seconds() {
    let mut sim = Simulation::new("800m 100Mi", "");
    sim.run(1, 820, 10);
    assert_eq!(sim.size(), resources("1600m 100Mi"));
    sim.run(6, 820, 10);
    assert_eq!(sim.size(), resources("1030m 100Mi"));
}

#[test]
fn a_workload_that_needs_its_limit_only_for_moments_is_seldom_resized() {
    let mut sim = Simulation::new("400m 100Mi", &for_all("controlledResources: [cpu]"));
    for _ in 0..3600 {
        for millicores in [1000, 0, 0, 0] {
            sim.step(STEP, millicores * 250, 10 * MI);
        }
    }
    let late = sim.actions.iter().filter(|recorded| recorded.seconds_since_start > 1800.0).count();
    assert!(late <= 30, "{late}: {:?}", sim.actions);
}

#[test]
fn it_keeps_the_class_the_ratio_and_what_it_does_not_control() {
    let most = "maxAllowed: {cpu: 400m}, controlledResources: [cpu]";
    let requests_only = "controlledValues: RequestsOnly, controlledResources: [cpu]";
    for (first, rules, last, warning) in [
        ("100m 1Gi", most, "400m 1Gi", "has the most cpu that is allowed"),
        ("100m/200m 512Mi/1Gi", most, "400m/800m 512Mi/1Gi", "has the most cpu that is allowed"),
        ("100m/500m 1Gi", requests_only, "490m/500m 1Gi", ""),
        ("4 1Gi", requests_only, "4 1Gi", "no longer be Guaranteed"),
        ("- -", most, "- -", "no longer be BestEffort"),
        ("100m 1Gi", "mode: Off", "100m 1Gi", ""),
    ] {
        let mut sim = Simulation::new(first, &for_all(rules));
        sim.run(60, 1000, 10);
        assert_eq!(
            (sim.size(), sim.status.is_warning),
            (resources(last), !warning.is_empty()),
            "{first} {:?}",
            sim.status
        );
        assert!(sim.status.message.contains(warning), "{:?}", sim.status);
    }
}

#[test]
fn it_only_recommends_when_it_is_off_or_a_change_would_restart() {
    let mut restarting = Simulation::new("2 1Gi", "");
    restarting.pod.spec.containers[0].resize_policy =
        PerResource::from_fn(|_| ResizePolicy::RestartContainer);
    for mut sim in [Simulation::new("2 1Gi", "updatePolicy: {updateMode: Off}"), restarting] {
        sim.run(1800, 400, 100);
        assert_eq!(
            (sim.actions, sim.status.containers),
            (vec![], vec![("c0".to_owned(), resources("500m 356Mi"))])
        );
    }
}

#[test]
fn it_yields_to_a_person_and_then_keeps_their_ratio() {
    let mut sim = Simulation::new(
        "1 1Gi",
        &format!("updatePolicy: {{yieldFor: 2m}}\n{}", for_all("maxAllowed: {cpu: 1}")),
    );
    sim.run(1, 900, 900);
    sim.pod.desired.containers[0] = resources("100m/300m 2Gi");
    sim.pod.external_change_time = Some(sim.now);
    sim.admit();
    sim.actions.clear();
    sim.run(119, 4000, 900);
    assert!(
        sim.actions.is_empty() && sim.status.message.ends_with("until 1970-01-01T00:02:01Z"),
        "{:?}",
        sim.status
    );
    sim.run(5, 4000, 900);
    assert_eq!(sim.size(), resources("1/3 2Gi"));
}

#[test]
fn a_decrease_that_is_held_too_long_ends_in_a_restart_or_is_withdrawn() {
    for (mode, is_restartable, restarts) in
        [("InPlaceOrRecreate", true, true), ("InPlaceOrRecreate", false, false), ("InPlace", true, false)]
    {
        let update = format!("updatePolicy: {{updateMode: {mode}, heldForAtMost: 1m}}");
        let mut sim =
            Simulation::new("1 1Gi", &format!("{update}\n{}", for_all("controlledResources: [memory]")));
        sim.pod.is_decrease_held = true;
        sim.pod.is_restartable = is_restartable;
        sim.run(400, 0, 10);
        let [decrease, end] = &sim.actions[..] else { panic!("{:?}", sim.actions) };
        assert_eq!(end.seconds_since_start - decrease.seconds_since_start, 60.0);
        assert_eq!(end.action == Action::Restart, restarts);
        assert_eq!((sim.size() == resources("1 1Gi"), &sim.pod.desired), (!restarts, &sim.pod.actual));
    }
}

#[test]
fn it_restarts_once_at_most_and_never_for_memory_that_it_does_not_control() {
    for (rules, restarts) in
        [("maxAllowed: {memory: 512Mi}", 1), ("controlledResources: [cpu]", 0), ("mode: Off", 0)]
    {
        let mut sim = Simulation::new(
            "1 1Gi",
            &format!("updatePolicy: {{updateMode: InPlaceOrRecreate}}\n{}", for_all(rules)),
        );
        sim.pod.is_decrease_held = true;
        sim.restart_helps = false;
        sim.pod.desired.containers[0] = resources("1 512Mi");
        sim.run(3600, 800, 900);
        assert_eq!(
            sim.actions.iter().filter(|recorded| recorded.action == Action::Restart).count(),
            restarts
        );
        assert!(sim.status.is_warning);
    }
}

#[test]
fn it_warns_of_a_misspelt_container_and_not_of_a_pending_increase() {
    let mut sim = Simulation::new("100m 100Mi", &for_all("maxAllowed: {cpu: 1}").replace("'*'", "c9"));
    sim.run(1, 0, 10);
    assert!(sim.status.is_warning && sim.status.message.contains("sets no bounds for c0"));

    let mut sim = Simulation::new("100m 100Mi", "");
    for _ in 0..8 {
        sim.pod.actual.containers[0] = resources("100m 100Mi");
        sim.step(STEP, 250_000, 10 * MI);
        assert!(!sim.status.is_warning, "{:?}", sim.status);
    }
}

#[test]
fn during_a_boost_memory_grows_and_cpu_is_left_alone() {
    let mut sim = Simulation::new("100m 100Mi", "").without_ceiling();
    sim.pod.is_boosted = true;
    sim.run(1, 1000, 10);
    sim.step(STEP, 250_000, 101 * MI);
    assert_eq!(sim.size(), resources("100m 150Mi"));
}

#[test]
fn a_decrease_that_a_limit_range_forbids_does_not_block_growth() {
    let mut sim = Simulation::new("200m 100Mi", "").without_ceiling();
    let pod = Bounds { min: PerResource { cpu: Some(200), memory: None }, ..Bounds::default() };
    sim.node.limit_ranges.push(LimitRange { namespace: "default".into(), pod, ..LimitRange::default() });
    sim.run(60, 0, 10);
    sim.step(STEP, 0, 101 * MI);
    assert_eq!(sim.size(), resources("200m 150Mi"));
}

#[test]
fn it_grows_into_the_free_capacity_and_deferred_cpu_does_not_block_memory() {
    let mut sim = Simulation::new("1 100Mi", "");
    sim.node.charged.cpu = 7700;
    sim.run(5, 4000, 10);
    assert_eq!(
        (sim.size(), sim.pod.desired.containers[0]),
        (resources("1300m 100Mi"), resources("2600m 100Mi"))
    );
    sim.run(1, 4000, 95);
    assert!(sim.size().request(Resource::Memory) > 100 * MI);
    sim.run(120, 10, 95);
    assert_eq!(sim.pod.desired, sim.pod.actual);
}

#[test]
fn it_asks_for_no_more_than_the_rules_of_the_namespace_allow() {
    let mut bounded = Simulation::new("100m/200m 1Gi", "");
    let container = Bounds { max: PerResource { cpu: Some(700), memory: None }, ..Bounds::default() };
    bounded.node.limit_ranges.push(LimitRange {
        namespace: "default".into(),
        container,
        ..LimitRange::default()
    });
    bounded.run(10, 4000, 800);
    assert_eq!(bounded.size(), resources("350m/700m 1Gi"));

    let mut sim = Simulation::new("100m/200m 1Gi", "");
    let quota =
        Quota { namespace: "default".into(), hard: [None, None, Some(1500), None, None], ..Quota::default() };
    for _ in 0..40 {
        sim.node.quotas =
            vec![(quota.clone(), QuotaUse([0, 0, 1000 + sim.size().limits.cpu.unwrap(), 0, 0]))];
        sim.step(STEP, 250_000, 800 * MI);
    }
    assert_eq!((sim.size(), sim.status.is_warning), (resources("250m/500m 1Gi"), true));
}

#[test]
fn it_parks_after_an_unbroken_idle_time_and_wakes_on_work() {
    let mut sim = Simulation::new("1 1Gi", SCALE_TO_ZERO);
    let mut state_after = |seconds: u64, reading: Result<f64, &str>| {
        for _ in 0..seconds {
            sim.signal.record(reading.map_err(str::to_owned), sim.now);
            sim.run(1, 0, 0);
        }
        (sim.pod.state, sim.status.is_warning)
    };
    assert_eq!(state_after(50, Ok(0.0)), (PodState::Active, false));
    assert_eq!(state_after(600, Err("down")), (PodState::Active, true));
    assert_eq!(state_after(50, Ok(0.0)), (PodState::Active, false));
    assert_eq!(state_after(11, Ok(0.0)), (PodState::ParkedByAutoscaler, false));
    assert_eq!(state_after(600, Err("down")), (PodState::ParkedByAutoscaler, true));
    assert_eq!(state_after(1, Ok(0.5)), (PodState::Active, false));
    assert_eq!(state_after(61, Ok(0.0)), (PodState::ParkedByAutoscaler, false));
    assert_eq!(Decision::without_policy(&sim.pod).update.unwrap().action, Action::Wake);
}

#[test]
fn it_parks_no_pod_that_has_just_started_or_that_someone_else_controls() {
    type Edit = fn(&mut Simulation);
    let edits: [Edit; 4] = [
        |sim| sim.pod.ready_since = None,
        |sim| sim.pod.ready_since = Some(sim.now),
        |sim| sim.pod.external_change_time = Some(sim.now),
        |sim| sim.pod.state = PodState::Exempt("has a timed resize"),
    ];
    for edit in edits {
        let mut sim = Simulation::new("1 1Gi", SCALE_TO_ZERO);
        sim.signal =
            SignalState::Idle { first_reading: sim.now, last_reading: sim.now + Duration::from_hours(1) };
        sim.now += Duration::from_hours(1);
        edit(&mut sim);
        sim.run(1, 0, 0);
        assert_eq!(sim.actions, []);
    }
}
