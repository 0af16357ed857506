//! Requests for a pod that has a memory ceiling, or has grown under it.

use std::time::Duration;

use super::*;
use crate::model::{Change, NodePolicy, ResizePolicy, SizingChange};
use crate::node::{Refusal, RequestOptions, ResizeOptions};
use crate::sim::script::controller;

/// `web` has a base of 256Mi, uses 300Mi and has grown to 512Mi.
fn grown() -> Sim {
    let mut sim = Sim::new("cpu=4");
    sim.create(with_ceiling("web", "1 256Mi", "2Gi"));
    leap(&mut sim, "web/c0", 300);
    sim
}

/// The base and the limit in force, in mebibytes.
fn sizes(sim: &Sim) -> [u64; 2] {
    let pod = sim.pod("web");
    [pod.base(), pod.actual()].map(|sizing| sizing.containers[0].memory_limit_or_max() / MI)
}

fn set_ceiling(sim: &mut Sim, ceiling: Change, request: RequestOptions) -> Result<Outcome, Refusal> {
    let options = ResizeOptions { request, ceiling, ..ResizeOptions::default() };
    sim.request(move |node, now| node.resize(&key("web"), &SizingChange::default(), options, now))?;
    sim.settle();
    Ok(sim.outcome("web"))
}

fn lasting(seconds: u64) -> ResizeOptions {
    ResizeOptions { lasts: Some(Duration::from_secs(seconds)), ..ResizeOptions::default() }
}

#[test]
fn a_ceiling_that_cannot_work_is_refused_with_the_cause() {
    let mut restarting = with_ceiling("web", "1 256Mi", "1Gi");
    restarting.spec.containers[0].resize_policy.memory = ResizePolicy::RestartContainer;
    let mut sim = Sim::new("");
    for (pod, cause) in [
        (
            with_ceiling("web", "1 256Mi", "255Mi"),
            "the memory limit (256Mi) is above the memory ceiling (255Mi)",
        ),
        (with_ceiling("web", "1 256Mi/-", "1Gi"), "needs a memory limit"),
        (with_ceiling("web", "1 256Mi", "0"), "cannot be zero"),
        (with_ceiling("web", "1 256Mi", "lots"), "\"lots\""),
        (restarting, "restarts it for memory"),
    ] {
        assert_refused(sim.try_create(pod), cause);
    }

    let mut sim = grown();
    let before = sim.pod("web");
    assert_refused(sim.try_resize("web", "= 3Gi"), "above the memory ceiling (2Gi)");
    assert_refused(sim.try_resize("web", "= =/-"), "needs a memory limit");
    assert_refused(
        set_ceiling(&mut sim, Change::Set(100 * MI), Default::default()),
        "above the memory ceiling",
    );
    assert_refused(sim.try_apply(with_ceiling("web", "1 256Mi", "100Mi")), "above the memory ceiling");
    assert_refused(
        sim.resize_on("web", "2 =", ResizeOptions { ceiling: Change::Remove, ..lasting(9) }),
        "cannot be timed",
    );
    assert_eq!(sim.pod("web"), before);
}

#[test]
fn only_a_resize_of_memory_sets_a_new_base() {
    let mut sim = grown();
    assert_eq!((sim.resize("web", "2 ="), sizes(&sim)), (Applied, [256, 512]));
    assert_eq!(
        (sim.try_apply(with_ceiling("web", "3 256Mi", "2Gi")), sizes(&sim)),
        (Ok(Applied), [256, 512])
    );
    assert_eq!(
        (sim.try_apply(with_ceiling("web", "3 512Mi", "2Gi")), sizes(&sim)),
        (Ok(Applied), [512, 512])
    );
    assert_eq!((sim.resize("web", "= 400Mi"), sizes(&sim)), (Applied, [400, 400]));
    leap(&mut sim, "web/c0", 0);
    sim.wait(100);
    assert_eq!(sizes(&sim), [400, 400]);
}

#[test]
fn a_held_decrease_names_a_limit_that_fits_and_gives_way_to_a_leap() {
    let mut sim = grown();
    let least = holds(sim.resize("web", "= 320Mi"))[0].least_limit() / MI;
    assert_eq!((least, sim.resize("web", &format!("= {least}Mi"))), (365, Applied));

    let mut sim = grown();
    holds(sim.resize("web", "= 200Mi"));
    let generation = sim.pod("web").intent.generation;
    leap(&mut sim, "web/c0", 700);
    assert_has(&sim, "web/c0", 700);
    assert_eq!((sim.node().outcome(&sim.pod("web"), generation), sizes(&sim)[0]), (Outcome::Superseded, 200));
}

#[test]
fn growth_supersedes_no_request_and_goes_ahead_of_one_that_is_not_admitted() {
    let mut sim = grown();
    assert_eq!(sim.node().outcome(&sim.pod("web"), 1), Applied);
    assert!(is_infeasible(&sim.resize("web", "64 =")));
    leap(&mut sim, "web/c0", 700);
    assert_has(&sim, "web/c0", 700);
    leap(&mut sim, "web/c0", 0);
    sim.wait(70);
    assert!(is_infeasible(&sim.outcome("web")) && sizes(&sim) == [256, 256]);
    leap(&mut sim, "web/c0", 300);
    sim.cancel("web");
    assert_eq!((sim.outcome("web"), sizes(&sim), cpus(&sim, ["web"])), (Applied, [256, 512], [1000]));
}

#[test]
fn growth_that_waits_for_room_holds_up_no_resize_of_cpu() {
    let mut sim = Sim::new("memory=300Mi");
    sim.create(flexible("other", "1 44Mi"));
    sim.create(with_ceiling("web", "1 256Mi", "2Gi"));
    leap(&mut sim, "web/c0", 280);
    assert_eq!(sim.answer(sim.send_resize("web", "2 =", None)).unwrap().outcome, Applied);
    sim.wait(2);
    assert!(is_deferred(&sim.outcome("web")));
}

#[test]
fn a_timed_resize_ends_on_time_and_keeps_the_growth() {
    let mut sim = grown();
    sim.resize_on("web", "2 =", lasting(20)).unwrap();
    sim.wait(10);
    leap(&mut sim, "web/c0", 1000);
    sim.wait(10);
    assert_eq!((cpus(&sim, ["web"]), sizes(&sim), sim.outcome("web")), ([1000], [256, 2048], Applied));
}

#[test]
fn a_parked_pod_grows_and_wakes_to_its_base() {
    let mut sim = grown();
    sim.request(|node, now| node.park(&key("web"), &[Some(300 * MI)], controller(), now)).unwrap();
    leap(&mut sim, "web/c0", 600);
    assert_has(&sim, "web/c0", 600);
    assert!(sim.pod("web").parked().is_some());
    sim.request(|node, now| node.wake(&key("web"), controller(), now)).unwrap();
    leap(&mut sim, "web/c0", 0);
    sim.wait(70);
    assert_eq!(sim.pod("web").actual().containers, [resources("1 256Mi")]);
}

#[test]
fn a_pod_that_has_grown_lends_cpu_and_no_memory() {
    let mut sim = grown();
    sim.create(flexible("other", "3 100Mi"));
    let from_web = || ResizeOptions { lender: Some(key("web")), ..lasting(5) };
    assert_refused(sim.resize_on("other", "= 200Mi", from_web()), "it can lend no memory");
    assert_eq!(sim.resize_on("other", "3500m =", from_web()), Ok(Applied));
    leap(&mut sim, "web/c0", 600);
    assert_eq!(cpus(&sim, ["web", "other"]), [500, 3500]);
    sim.wait(5);
    assert_eq!((cpus(&sim, ["web", "other"]), sizes(&sim)[0]), ([1000, 3000], 256));
}

#[test]
fn a_ceiling_is_set_lowered_and_removed_on_a_running_pod() {
    let mut sim = node_with("", &[("web", 0, "1 256Mi")]);
    leap(&mut sim, "web/c0", 250);
    assert_eq!(set_ceiling(&mut sim, Change::Set(2048 * MI), Default::default()), Ok(Applied));
    assert_eq!(sizes(&sim), [256, 512]);
    set_ceiling(&mut sim, Change::Set(300 * MI), Default::default()).unwrap();
    assert_eq!(brake_and_limit(&sim, "web/c0"), "max/300");
    leap(&mut sim, "web/c0", 280);
    holds(set_ceiling(&mut sim, Change::Remove, Default::default()).unwrap());
    leap(&mut sim, "web/c0", 10);
    sim.wait(5);
    assert_eq!(brake_and_limit(&sim, "web/c0"), "max/256");
}

#[test]
fn a_controllers_ceiling_binds_no_person_and_its_resize_keeps_the_growth() {
    let mut sim = node_with("", &[("web", 0, "1 256Mi")]);
    set_ceiling(&mut sim, Change::Set(1024 * MI), controller()).unwrap();
    leap(&mut sim, "web/c0", 300);
    sim.resize_on("web", "= 128Mi", ResizeOptions { request: controller(), ..ResizeOptions::default() })
        .unwrap();
    sim.try_apply(labelled(flexible("web", "1 128Mi"), "new")).unwrap();
    assert_eq!((sizes(&sim), sim.pod("web").ceiling()), ([128, 512], Some(1024 * MI)));
    sim.resize("web", "= 100Mi/=");
    assert_eq!(sim.pod("web").ceiling(), Some(1024 * MI));
    assert_eq!(sim.resize("web", "= 3Gi"), Applied);
    assert_eq!((sizes(&sim), sim.pod("web").ceiling()), ([3072, 3072], None));
}

/// `web` has grown to all the room that `other` leaves, and waits for more.
fn grown_and_waiting() -> Sim {
    let mut sim = Sim::new("memory=1Gi");
    sim.restart(NodePolicy { throttling_deadline: None, ..*sim.node().policy() });
    sim.create(flexible("other", "1 512Mi"));
    sim.create(with_ceiling("web", "1 256Mi", "2Gi"));
    leap(&mut sim, "web/c0", 600);
    assert!(is_deferred(&sim.outcome("web")) && sizes(&sim) == [256, 512]);
    sim
}

#[test]
fn an_increase_that_is_cancelled_or_timed_goes_back_to_the_base_and_not_to_the_growth() {
    let mut sim = grown_and_waiting();
    sim.resize("web", "= 1Gi");
    sim.cancel("web");
    assert_eq!(sizes(&sim), [256, 512]);
    sim.resize_on("web", "= 1Gi", lasting(9)).unwrap();
    assert_eq!(sim.pod("web").sizing_to_restore().containers, [resources("1 256Mi")]);
}

#[test]
fn a_timed_resize_is_extended_while_growth_waits() {
    let mut sim = grown_and_waiting();
    for _ in 0..2 {
        sim.resize_on("web", "2 =", lasting(20)).unwrap();
        sim.wait(15);
    }
    assert_eq!(cpus(&sim, ["web"]), [2000]);
}

#[test]
fn growth_and_its_return_do_not_end_the_back_off_after_a_crash() {
    let mut sim = grown();
    for _ in 0..3 {
        sim.exit("web", 0, 1);
        while !sim.pod("web").status.containers[0].is_running() {
            sim.wait(1);
        }
        leap(&mut sim, "web/c0", 400);
    }
    sim.exit("web", 0, 1);
    sim.wait(38);
    assert!(sizes(&sim)[1] < 512 && !sim.pod("web").status.containers[0].is_running());
}

#[test]
fn growth_ends_beside_a_lower_base_that_is_not_admitted() {
    let mut sim = Sim::new("cpu=4");
    sim.create(with_ceiling("web", "1 256Mi", "2Gi"));
    assert!(is_infeasible(&sim.resize("web", "64 100Mi")));
    sim.kernel.state().cgroup("web/c0").load = Load::NeedCache { bytes: 300 * MI };
    sim.wait(10);
    assert_eq!(sizes(&sim), [100, 512]);
    sim.kernel.state().cgroup("web/c0").load = Load::Steady;
    sim.wait(3600);
    let pod = sim.pod("web");
    assert_eq!((sizes(&sim), &pod.intent.desired), ([100, 256], pod.base()));
}

#[test]
fn a_first_limit_grows_by_a_step_and_not_to_the_ceiling() {
    let mut sim = Sim::new("");
    sim.create(flexible("web", "1 100Mi/-"));
    leap(&mut sim, "web/c0", 200);
    sim.ask_with_window("web", "= 100Mi/256Mi", Duration::from_secs(2));
    set_ceiling(&mut sim, Change::Set(4096 * MI), RequestOptions::default()).unwrap();
    leap(&mut sim, "web/c0", 300);
    sim.wait(10);
    assert_has(&sim, "web/c0", 300);
    assert_eq!(sizes(&sim), [256, 512]);
}
