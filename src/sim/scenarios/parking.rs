use super::*;
use crate::model::{ResizePolicy, Resource};
use crate::node::{Refusal, RequestOptions, ResizeOptions};
use crate::sim::script::controller;

fn park(sim: &mut Sim, options: RequestOptions) {
    sim.request(move |node, now| node.park(&key("p"), &[Some(32 * MI)], options, now)).unwrap();
    sim.settle();
}

fn wake(sim: &mut Sim, options: RequestOptions) -> Result<Outcome, Refusal> {
    sim.request(move |node, now| node.wake(&key("p"), options, now))?;
    sim.settle();
    Ok(sim.outcome("p"))
}

#[test]
fn any_pod_parks_and_wakes_without_a_restart_or_a_lower_memory_limit() {
    for size in ["2 1Gi", "1/2 512Mi/1Gi", "- -"] {
        let (mut sim, mut pod) = (Sim::new(""), definition("p", &[size]));
        Resource::ALL
            .into_iter()
            .for_each(|one| pod.spec.containers[0].resize_policy[one] = ResizePolicy::RestartContainer);
        sim.create(pod);
        let (before, memory_limit) = (sim.pod("p"), sim.file("p/c0", MemoryMax));
        park(&mut sim, RequestOptions::default());
        sim.restart(*sim.node().policy());
        assert_eq!((cpus(&sim, ["p"]), sim.file("p/c0", MemoryMax)), ([10], memory_limit));
        assert!(sim.node().charged().cpu <= 1 && sim.node().charged().memory <= 34 * MI, "{size}");
        assert_eq!(wake(&mut sim, RequestOptions::default()), Ok(Applied));
        assert_eq!((&sim.pod("p").status.actuated, sim.pod("p").qos), (&before.status.actuated, before.qos));
        assert_eq!(sim.history(), ["start p/c0"]);
    }
}

#[test]
fn waking_is_deferred_while_another_pod_has_the_room() {
    let mut sim = node_with("cpu=3", &[("p", 0, "2 1Gi")]);
    park(&mut sim, RequestOptions::default());
    sim.create(flexible("other", "2 -"));
    assert!(is_deferred(&wake(&mut sim, RequestOptions::default()).unwrap()));
    sim.cancel("p");
    assert!(sim.pod("p").parked().is_some());
    wake(&mut sim, RequestOptions::default()).unwrap();
    sim.delete("other");
    assert_eq!((cpus(&sim, ["p"]), sim.pod("p").overrides.parking.is_none()), ([2000], true));
}

#[test]
fn a_person_who_cancels_a_wake_takes_the_pod_over() {
    let mut sim = node_with("cpu=3", &[("p", 0, "2 1Gi")]);
    park(&mut sim, controller());
    sim.create(flexible("other", "2 -"));
    wake(&mut sim, controller()).unwrap();
    sim.cancel("p");
    assert_eq!(wake(&mut sim, controller()), Err(Refusal::ParkedByPerson(key("p"))));
}

#[test]
fn no_controller_undoes_what_a_person_has_parked() {
    let mut sim = node_with("", &[("p", 0, "2 1Gi")]);
    park(&mut sim, controller());
    assert_eq!(wake(&mut sim, controller()), Ok(Applied));
    for options in [controller(), RequestOptions::default(), controller()] {
        park(&mut sim, options);
    }
    assert_eq!(wake(&mut sim, controller()), Err(Refusal::ParkedByPerson(key("p"))));
    let by_controller = ResizeOptions { request: controller(), ..ResizeOptions::default() };
    assert_eq!(sim.resize_on("p", "1 =", by_controller), Err(Refusal::Parked(key("p"))));

    assert_eq!(sim.resize("p", "3 ="), Applied);
    assert_eq!(
        (&sim.pod("p").status.actuated.containers[..], sim.pod("p").overrides.parking.is_none()),
        (&[resources("3 1Gi")][..], true)
    );
}
