use super::*;
use crate::daemon::event_loop::{Mode, Timing};
use crate::model::{Phase, ResizePolicy, RestartPolicy, Role};

fn with_roles(roles: &[Role], restart_policy: RestartPolicy) -> PodDefinition {
    let mut pod = definition("p", &vec!["1 1Gi"; roles.len()]);
    for (container, role) in pod.spec.containers.iter_mut().zip(roles) {
        container.role = *role;
    }
    pod.spec.restart_policy = restart_policy;
    pod
}

fn restarting_on_memory() -> Sim {
    let mut sim = Sim::new("");
    let mut pod = with_roles(&[Role::App, Role::App], RestartPolicy::OnFailure);
    pod.spec.containers[0].resize_policy.memory = ResizePolicy::RestartContainer;
    sim.create(pod);
    sim.take_history();
    sim
}

#[test]
fn the_restart_policy_decides_what_follows_an_exit() {
    for (policy, code, phase, runs) in [
        (RestartPolicy::Never, 0, Phase::Succeeded, 1),
        (RestartPolicy::Never, 1, Phase::Failed, 1),
        (RestartPolicy::OnFailure, 0, Phase::Succeeded, 1),
        (RestartPolicy::OnFailure, 1, Phase::Running, 2),
        (RestartPolicy::Always, 0, Phase::Running, 2),
    ] {
        let mut sim = Sim::new("");
        sim.create(with_roles(&[Role::App], policy));
        sim.exit("p", 0, code);
        assert_eq!(
            (sim.pod("p").phase(), sim.pod("p").status.containers[0].runs),
            (phase, runs),
            "{policy:?} {code}"
        );
        assert_eq!((sim.kernel.state().has("p"), sim.node().charged().cpu > 0), (runs == 2, runs == 2));
    }
}

#[test]
fn crashes_back_off_until_a_run_is_stable() {
    let mut sim = Sim::new("");
    sim.create(flexible("p", "1 -"));
    sim.exit("p", 0, 1);
    for delay in [10, 20, 40, 80, 160, 300, 300] {
        sim.exit("p", 0, 1);
        sim.wait(delay - 1);
        assert!(!sim.pod("p").is_ready(), "{delay}");
        sim.wait(1);
        assert!(sim.pod("p").is_ready(), "{delay}");
    }
    sim.wait(600);
    sim.exit("p", 0, 1);
    assert!(sim.pod("p").is_ready());
}

#[test]
fn a_crashing_container_gets_its_resize_and_starts_at_once() {
    let mut sim = Sim::new("");
    sim.create(flexible("p", "1 64Mi"));
    sim.exit("p", 0, 137);
    sim.exit("p", 0, 137);
    assert_eq!(sim.resize("p", "= 256Mi"), Applied);
    assert_eq!((sim.pod("p").is_ready(), sim.file("p", MemoryMax)), (true, mi(256)));
}

#[test]
fn containers_start_in_order_and_sidecars_stop_last() {
    let mut sim = Sim::new("");
    sim.create(with_roles(
        &[Role::Sidecar, Role::Init, Role::Sidecar, Role::App, Role::App],
        RestartPolicy::Never,
    ));
    assert_eq!(
        (sim.history().join(", "), sim.pod("p").phase()),
        ("start p/c0, start p/c1".into(), Phase::Pending)
    );
    sim.take_history();
    sim.exit("p", 1, 0);
    sim.delete("p");
    assert_eq!(
        sim.history().join(", "),
        "start p/c2, start p/c3, start p/c4, stop p/c3, stop p/c4, stop p/c2, stop p/c0"
    );
}

#[test]
fn a_sidecar_restarts_until_the_apps_have_ended() {
    let mut sim = Sim::new("");
    sim.create(with_roles(&[Role::Sidecar, Role::App], RestartPolicy::Never));
    sim.exit("p", 0, 0);
    sim.exit("p", 1, 0);
    assert_eq!(sim.history().join(", "), "start p/c0, start p/c1, start p/c0, stop p/c0");
    assert_eq!(sim.pod("p").phase(), Phase::Succeeded);
}

#[test]
fn a_failed_init_container_fails_the_pod_or_runs_again() {
    for (policy, phase, starts) in
        [(RestartPolicy::Never, Phase::Failed, 1), (RestartPolicy::Always, Phase::Pending, 2)]
    {
        let mut sim = Sim::new("");
        sim.create(with_roles(&[Role::Init, Role::App], policy));
        sim.exit("p", 0, 1);
        assert_eq!((sim.pod("p").phase(), sim.history()), (phase, vec!["start p/c0".to_owned(); starts]));
    }
}

#[test]
fn a_new_pod_that_cannot_start_is_removed_again() {
    let breakages: [fn(&mut Sim); 2] = [
        |sim| sim.host.state().unstartable = Some("c1"),
        |sim| sim.kernel.state().writes_until_failure = Some(2),
    ];
    for break_it in breakages {
        let mut sim = Sim::new("");
        break_it(&mut sim);
        sim.create(with_roles(&[Role::App, Role::App], RestartPolicy::Always));
        assert_eq!(
            (sim.node().pods().count(), sim.node().charged().cpu, sim.kernel.state().has("p")),
            (0, 0, false)
        );
    }
}

#[test]
fn nothing_starts_in_a_cgroup_that_lacks_its_limits() {
    let mut sim = Sim::new("");
    sim.create(flexible("p", "1 1Gi"));
    sim.kernel.state().remove("p");
    sim.kernel.state().writes_until_failure = Some(0);
    sim.restart(policy(""));
    sim.exit("p", 0, 1);
    assert_eq!(sim.history().len(), 1);
    sim.wait(1);
    assert_eq!((sim.history().len(), sim.file("p/c0", MemoryMax)), (2, mi(1024)));
}

#[test]
fn a_container_that_names_an_image_starts_no_process() {
    let mut sim = Sim::new("");
    let mut pod = with_roles(&[Role::Init, Role::App], RestartPolicy::Always);
    pod.spec.containers.iter_mut().for_each(|container| container.image = Some("nginx".into()));
    sim.create(pod);
    assert!(sim.pod("p").is_ready() && sim.history().is_empty());
    sim.delete("p");
    assert_eq!(sim.node().pods().count(), 0);
}

#[test]
fn only_the_resource_with_the_policy_restarts_only_its_container() {
    let mut sim = restarting_on_memory();
    assert_eq!([sim.resize("p/c0", "2 ="), sim.resize("p/c1", "= 2Gi")], [Applied, Applied]);
    assert!(sim.history().is_empty());
    // The usage goes with the process, so it holds nothing up.
    sim.kernel.state().cgroup("p/c0").anonymous = 900 * MI;
    assert_eq!(sim.resize("p/c0", "= 512Mi"), Applied);
    assert_eq!(
        (sim.file("p/c0", MemoryMax), sim.history()),
        (mi(512), vec!["stop p/c0".to_owned(), "start p/c0".to_owned()])
    );
}

#[test]
fn a_restart_whose_decrease_is_held_comes_back_with_its_old_limit() {
    let mut sim = restarting_on_memory();
    sim.kernel.state().cgroup("p/c0").shared = 900 * MI;
    holds(sim.resize("p/c0", "= 512Mi"));
    sim.wait(60);
    assert_eq!((sim.pod("p").is_ready(), sim.history().len()), (true, 2));
    sim.kernel.state().cgroup("p/c0").shared = 0;
    sim.wait(5);
    assert_eq!((sim.outcome("p"), sim.history().len()), (Applied, 4));
}

#[test]
fn apply_changes_only_resources_labels_and_annotations() {
    let mut sim = Sim::new("");
    sim.create(definition("p", &["1 1Gi"]));
    let mut other = definition("p", &["2 1Gi"]);
    other.spec.containers[0].args.push("more".into());
    for (pod, field) in [
        (other, "args of container \"c0\""),
        (definition("p", &["1 1Gi", "1 1Gi"]), "the list of containers"),
        (flexible("p", "1 1Gi"), "the annotation resizelet/qos"),
    ] {
        let error = sim.try_apply(pod).unwrap_err().to_string();
        assert!(error.contains(&format!("{field} cannot change")), "{error}");
    }
    assert_eq!(sim.pod("p").intent.generation, 1);
}

#[test]
fn nothing_restarts_for_memory_that_is_still_held() {
    let mut sim = restarting_on_memory();
    // There is room for c0 to grow only once c1 has shrunk.
    let spare = sim.node().policy().allocatable.memory - 2560 * MI;
    sim.create(flexible("q", &format!("- {spare}")));
    sim.take_history();
    sim.kernel.state().cgroup("p/c1").anonymous = 900 * MI;
    for (target, size) in [("p/c1", "= 512Mi"), ("p/c0", "= 2Gi"), ("p/c0", "2 ="), ("p/c1", "2 =")] {
        holds(sim.resize(target, size));
    }
    assert_eq!((sim.history().len(), sim.file("p/c0", CpuMax)), (0, "200000".into()));
    sim.kernel.state().cgroup("p/c1").anonymous = 0;
    sim.wait(5);
    assert_eq!((sim.outcome("p"), sim.history().len()), (Applied, 2));
}

#[test]
fn a_dry_run_shows_the_very_plan_and_leaves_no_trace() {
    let mut sim = Sim::new("");
    sim.create(flexible("p", "1 1Gi"));
    sim.exit("p", 0, 1);
    sim.exit("p", 0, 1);
    let before = sim.pod("p");
    let change = crate::model::fixtures::change("", "2 512Mi");
    let timing = Timing { wait: None, trial: None };
    let answer = sim
        .call(async |daemon| daemon.resize(key("p"), change, Default::default(), timing, Mode::DryRun).await);
    let preview = answer.unwrap().preview.unwrap();
    sim.settle();
    // Still in its back-off, which a real resize would end.
    assert_eq!((sim.pod("p"), sim.count_events(EventReason::ResizeStarted)), (before, 0));

    sim.resize("p", "2 512Mi");
    let name =
        |write: &crate::node::Write| if write.level == crate::model::Level::Pod { "p" } else { "p/c0" };
    let planned: Vec<_> = preview
        .plan
        .writes
        .iter()
        .map(|write| format!("{} {} {}", name(write), write.file, write.to))
        .collect();
    assert_eq!(sim.kernel.take_writes(), planned);
}
