//! Pulls, as the node sees them.

use super::*;
use crate::model::{PullFailure, PullFailureKind};
use crate::node::PullReport;

/// Each container runs the image of its own name.
fn with_images(name: &str, sizes: &[&str]) -> PodDefinition {
    let mut pod = definition(name, sizes).flexible();
    pod.spec.images = Some(Box::default());
    pod.spec.containers.iter_mut().for_each(|container| container.image = Some(container.name.clone()));
    pod
}

fn break_pull(sim: &Sim, image: &str) {
    let failure = PullFailure { kind: PullFailureKind::Pull, message: "no route".into() };
    sim.host.state().pulls.insert(image.into(), PullReport::Failed(failure));
}

#[test]
fn a_new_pod_starts_nothing_unless_it_has_all_its_images() {
    let mut sim = Sim::new("");
    break_pull(&sim, "c1");
    drop(sim.try_create(with_images("web", &["1 -", "1 -"])));
    sim.settle();
    assert_eq!(sim.messages(EventReason::Failed), ["container \"c1\": ErrImagePull: no route"]);
    assert_eq!((sim.history(), sim.node().pods().count()), (vec!["mount web/c0 for run 1".into()], 0));
}

#[test]
fn a_failed_pull_for_a_later_run_is_tried_again_ever_more_slowly() {
    let mut sim = Sim::new("");
    sim.create(with_images("web", &["1 -"]));
    assert_eq!(sim.take_history(), ["mount web/c0 for run 1", "start web/c0"]);
    break_pull(&sim, "c0");
    sim.exit("web", 0, 1);
    sim.wait(69);
    assert_eq!((sim.count_events(EventReason::Failed), sim.history().len()), (3, 0));
    sim.host.state().pulls.clear();
    sim.wait(2);
    assert_eq!(sim.history(), ["mount web/c0 for run 2", "start web/c0"]);
}

#[test]
fn a_run_gets_its_root_folder_again_after_a_reboot() {
    let mut sim = Sim::new("");
    sim.create(with_images("web", &["1 -"]));
    sim.take_history();
    sim.reboot();
    sim.wait(1);
    assert_eq!(sim.history(), ["mount web/c0 for run 2", "start web/c0"]);
}
