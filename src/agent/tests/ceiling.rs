//! Growth, and giving it back.

use super::*;

#[test]
fn a_leap_is_met_and_given_back_and_the_qos_class_stays() {
    for (base, grown, has_systemd_driver) in
        [(size(96, 96), size(896, 896), false), (size(32, 96), size(832, 896), true)]
    {
        let mut node = Node { has_systemd_driver, ..Node::new(base, Some(2048)) };
        node.use_memory(400);
        node.wait(10);
        node.assert_has(400);
        assert_eq!((node.desired, node.files()), (grown, "784/896".into()));

        node.use_memory(10);
        node.wait(1);
        node.restart_agent();
        node.wait(60);
        assert_eq!((node.desired, node.files()), (base, "64/96".into()));
        assert_eq!(node.reasons(), ["MemoryGrown", "MemoryGrown", "MemoryLowered"]);
    }
}

#[test]
fn there_is_no_brake_at_the_ceiling_and_none_once_that_is_removed() {
    let mut node = Node::new(size(96, 96), Some(200));
    node.use_memory(190);
    node.wait(10);
    assert_eq!(
        (node.files(), node.reasons()),
        ("max/200".into(), vec!["MemoryGrown", "MemoryCeilingReached"])
    );

    let mut node = Node { has_kubelet: false, ..Node::new(size(96, 96), Some(200)) };
    node.use_memory(90);
    node.wait(1);
    node.policy.ceiling = None;
    node.wait(1);
    node.assert_has(90);
}

#[test]
fn less_is_asked_for_when_much_is_deferred_infeasible_or_over_a_quota() {
    for (room, quota) in [((170, u64::MAX), u64::MAX), ((170, 170), u64::MAX), ((u64::MAX, u64::MAX), 170)] {
        let mut node = Node { room, quota, ..Node::new(size(128, 128), Some(2048)) };
        node.use_memory(100);
        node.wait(10);
        node.assert_has(100);
        assert_eq!((&node.asked[..], node.reasons()), (&[256, 160][..], vec!["MemoryGrown"]));
    }
}

#[test]
fn a_deferred_growth_waits_until_there_is_room_or_no_more_need() {
    for gets_room in [true, false] {
        let mut node = Node { room: (128, u64::MAX), ..Node::new(size(128, 128), Some(2048)) };
        node.use_memory(100);
        node.wait(20);
        node.assert_has(97);
        node.assert_said("MemoryThrottled", "Deferred: not enough memory");
        if gets_room {
            node.room.0 = 1000
        } else {
            node.use_memory(10)
        }
        node.wait(3);
        assert_eq!(node.desired, if gets_room { size(160, 160) } else { size(128, 128) });
    }
}

#[test]
fn no_wait_outlasts_the_deadline() {
    let new = || Node::new(size(128, 128), Some(2048));
    for (mut node, cause, left_in_spec) in [
        (Node { has_api_server: false, ..new() }, "no route", 128),
        (Node { has_kubelet: false, ..new() }, "has not come into force", 256),
        (Node { quota: 128, ..new() }, "exceeded quota", 128),
        (Node { room: (128, u64::MAX), ..new() }, "Deferred", 160),
        (Node { room: (128, 128), ..new() }, "Infeasible", 128),
    ] {
        node.kernel.state().cgroup(CGROUP).load = Load::Leap { bytes: 125 * MI, leak: 4 * MI };
        node.wait(29);
        assert!(node.kernel.state().is_frozen(CGROUP), "{cause}");
        node.wait(2);
        node.assert_has(125);
        node.assert_said("MemoryThrottleLifted", cause);
        assert_eq!((node.files(), node.desired.limit / MI), ("max/128".into(), left_in_spec), "{cause}");

        node.use_memory(10);
        node.wait(3);
        assert_eq!(node.files(), "96/128", "{cause}");
    }
}

#[test]
fn cache_that_streams_asks_for_nothing_and_thrashing_does() {
    for (load, limit) in [(Load::Stream, 128), (Load::NeedCache { bytes: 150 * MI }, 256)] {
        let mut node = Node::new(size(128, 128), Some(2048));
        node.kernel.state().cgroup(CGROUP).load = load;
        node.wait(120);
        assert_eq!(node.desired.limit / MI, limit);
    }
}

#[test]
fn someone_elses_resize_is_the_new_base() {
    let mut node = Node::new(size(96, 96), Some(2048));
    node.use_memory(100);
    node.wait(10);
    node.set_spec(size(300, 300));
    node.use_memory(10);
    node.wait(120);
    assert_eq!((node.files(), &node.asked[..]), ("262/300".into(), &[224][..]));

    node.room = (300, u64::MAX);
    node.set_spec(size(1500, 1500));
    node.use_memory(280);
    node.wait(40);
    assert_eq!((node.desired, node.asked.len()), (size(1500, 1500), 1));
}

#[test]
fn a_change_of_only_the_request_keeps_the_base_limit() {
    let mut node = Node::new(size(32, 96), Some(2048));
    node.use_memory(100);
    node.wait(10);
    node.set_spec(size(170, 224));
    node.use_memory(10);
    node.wait(120);
    assert_eq!(node.desired, size(42, 96));
}

#[test]
fn usage_that_swings_against_a_quota_floods_nothing() {
    let mut node = Node { quota: 128, ..Node::new(size(128, 128), Some(2048)) };
    node.kernel.state().cgroup(CGROUP).load = Load::Swing { bytes: 110 * MI, period: Duration::from_secs(1) };
    node.wait(100);
    assert_eq!(node.reasons(), ["MemoryThrottled"]);
    assert!(node.asked.len() <= 102, "{}", node.asked.len());
}

#[test]
fn an_infeasible_step_is_tried_once_more() {
    let mut node = Node { room: (128, 128), ..Node::new(size(128, 128), Some(2048)) };
    node.use_memory(100);
    node.wait(6);
    node.room = (1000, 1000);
    node.wait(10);
    assert_eq!(node.asked, [256, 160, 128, 160]);
}

#[test]
fn a_limit_that_is_no_whole_number_of_pages_is_not_taken_for_another() {
    let mut node =
        Node { has_kubelet: false, ..Node::new(Size { request: 0, limit: 100_000_000 }, Some(2048)) };
    node.kernel.state().cgroup(CGROUP).values[File::MemoryMax] = Value::Number(99_999_744);
    node.policy.target = Some(80 * MI);
    node.wait(20);
    assert_eq!(node.desired, size(0, 80));
}

#[test]
fn a_memory_high_of_the_kubelets_is_left_alone() {
    for seconds_before in [0, 5] {
        let mut node = Node::new(size(64, 128), Some(2048));
        node.wait(seconds_before);
        node.kernel.state().cgroup(CGROUP).values[File::MemoryHigh] = Value::Number(120 * MI);
        node.policy.target = Some(64 * MI);
        node.wait(60);
        node.container.release();
        assert_eq!(
            (node.files(), node.reasons(), node.asked.len()),
            ("120/128".into(), vec!["MemoryNotManaged"], 0)
        );
    }
}
