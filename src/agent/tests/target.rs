//! Decreases to a target.

use super::*;

fn with_target(desired: Size, target: u64, load: Load) -> Node {
    let mut node = Node::new(desired, None);
    node.kernel.state().cgroup(CGROUP).load = load;
    node.policy.target = Some(target * MI);
    node
}

#[test]
fn cache_is_no_obstacle_and_the_qos_class_stays() {
    for (from, to) in
        [(size(512, 512), size(64, 64)), (size(256, 512), size(63, 64)), (size(32, 512), size(32, 64))]
    {
        let mut node = with_target(from, 64, Load::Stream);
        node.wait(14);
        assert_eq!(node.desired, from);
        node.wait(10);
        assert_eq!(
            (node.desired, node.files(), node.reasons()),
            (to, "max/64".into(), vec!["MemoryLowered"])
        );
    }
}

#[test]
fn usage_that_swings_is_held_without_a_flood_of_events() {
    let mut node =
        with_target(size(256, 256), 64, Load::Swing { bytes: 90 * MI, period: Duration::from_secs(10) });
    node.wait(600);
    assert_eq!(
        (node.files(), node.asked.len(), node.kernel.state().outgrown.len()),
        ("max/256".into(), 0, 0)
    );
    node.assert_said("MemoryDecreaseHeld", "cannot go down to 64Mi");
    assert!(node.events.len() < 4, "{:?}", node.events);
}

#[test]
fn a_held_target_is_reached_once_the_usage_fits() {
    let mut node = with_target(size(256, 256), 64, Load::Steady);
    node.kernel.state().cgroup(CGROUP).anonymous = 100 * MI;
    node.wait(60);
    node.use_memory(20);
    node.wait(20);
    assert_eq!(
        (node.files(), node.reasons()),
        ("max/64".into(), vec!["MemoryDecreaseHeld", "MemoryLowered"])
    );
}

#[test]
fn a_decrease_that_the_kubelet_has_not_applied_is_withdrawn() {
    type Trouble = fn(&mut Node);
    let troubles: [(Trouble, u64); 3] =
        [(|node| node.use_memory(200), 1), (Node::restart_agent, 1), (|_| {}, 180)];
    for (trouble, seconds) in troubles {
        let mut node = Node { has_kubelet: false, ..with_target(size(100, 256), 64, Load::Steady) };
        node.wait(17);
        assert_eq!((node.desired, node.files()), (size(63, 64), "62/256".into()));
        trouble(&mut node);
        node.wait(seconds);
        assert_eq!(node.desired, size(100, 256));
    }
}

#[test]
fn without_the_api_server_a_trial_leaves_no_throttle() {
    let mut node = Node { has_api_server: false, ..with_target(size(256, 256), 64, Load::Steady) };
    node.wait(20);
    assert_eq!(node.files(), "max/256");
    node.assert_said("MemoryDecreaseHeld", "no route");
    node.has_api_server = true;
    node.wait(60);
    assert_eq!(node.files(), "max/64");
}

#[test]
fn a_later_resize_wins_over_the_target_until_that_changes() {
    let mut node = with_target(size(256, 256), 64, Load::Steady);
    node.wait(5);
    node.set_spec(size(512, 512));
    node.restart_agent();
    node.wait(60);
    assert_eq!(node.files(), "max/512");
    node.policy.target = Some(600 * MI);
    node.wait(5);
    assert_eq!(node.desired, size(600, 600));
}

#[test]
fn under_a_ceiling_the_target_is_the_base_and_a_leap_in_its_trial_is_met() {
    let mut node = with_target(size(256, 256), 128, Load::Steady);
    node.policy.ceiling = Some(2048 * MI);
    node.wait(5);
    assert_eq!(node.files(), "96/256");
    node.use_memory(400);
    node.wait(10);
    node.assert_has(400);
    node.use_memory(10);
    node.wait(60);
    assert_eq!((node.desired, node.files()), (size(128, 128), "96/128".into()));
}

#[test]
fn an_unapplied_decrease_holds_a_leap_for_one_deadline_whatever_the_annotations() {
    for ceiling in [None, Some(2048 * MI)] {
        let mut node = Node { has_kubelet: false, ..with_target(size(256, 256), 128, Load::Steady) };
        node.policy.ceiling = ceiling;
        node.wait(17);
        (node.has_api_server, node.policy.target) = (false, None);
        node.use_memory(240);
        node.wait(29);
        assert!(node.kernel.state().usage(CGROUP).anonymous < 128 * MI);
        node.wait(2);
        node.assert_has(240);
    }
}

#[test]
fn a_higher_target_that_is_not_granted_is_dropped_and_blocks_no_growth() {
    for (room, quota) in [((500, 500), u64::MAX), ((u64::MAX, u64::MAX), 500)] {
        let mut node = Node { room, quota, ..with_target(size(96, 96), 2048, Load::Steady) };
        node.policy.ceiling = Some(2048 * MI);
        node.wait(60);
        node.assert_said("InvalidMemoryAnnotation", "not granted");
        assert_eq!(node.desired, size(96, 96));
        node.use_memory(100);
        node.wait(10);
        node.assert_has(100);
    }
}

#[test]
fn a_target_that_was_never_reached_is_not_the_base() {
    let mut node = with_target(size(512, 512), 64, Load::Leap { bytes: 600 * MI, leak: 0 });
    node.policy.ceiling = Some(2048 * MI);
    node.wait(10);
    node.assert_has(600);
    node.policy.target = None;
    node.use_memory(10);
    node.wait(200);
    assert_eq!(node.desired, size(512, 512));
}
