//! Memory ceilings: real workloads at a real brake.

use std::fs;

use nix::sys::signal::{SIGKILL, SIGSTOP, SIGTERM};
use serde_json::json;

use crate::harness::*;

/// No test depends on how fast the machine is, so there is no deadline unless one is given.
fn node(memory: &str, deadline: &str) -> Node {
    let mut node = Node::start_in(&Cgroup::fresh(), &format!("--allocatable cpu=4,memory={memory}"));
    fs::write(node.file("config"), format!("memoryThrottlingDeadline: {deadline}\n")).unwrap();
    node.daemon.stop(SIGTERM);
    node.start_again();
    node
}

/// On a node of 512Mi, the pod `web` waits at its brake for room that `filler` holds.
fn waiting(node: &Node, way: &str) -> Cgroup {
    node.run("filler --memory 448Mi -- sleep infinity");
    let command = format!("workload take {way} 100 --keep-seconds 3600");
    let web = node.run(&format!("web --memory 64Mi --memory-ceiling 1Gi -- {command}"));
    node.pod_when("web", "it is Deferred", |pod| pod.resize_conditions() == ["Pending/Deferred@2"]);
    web.cgroup()
}

#[test]
fn a_leap_of_each_kind_lives_with_a_ceiling_and_dies_without() {
    let node = node("2Gi", "none");
    for way in ["touch", "threads", "processes", "huge-threads", "populate", "tmpfs"] {
        node.ok(&format!(
            "run {way} --memory 64Mi --memory-ceiling 1Gi --attach --rm -- workload take {way} 100"
        ));
    }
    node.exits(137, "run fixed --memory 64Mi --attach -- workload take touch 100");
    node.exits(137, "run capped --memory 64Mi --memory-ceiling 96Mi --attach -- workload take touch 100");
    assert_mentions(&node.ok("get events"), &["MemoryGrown", "MemoryCeilingReached", "ceiling of 96Mi"]);
}

#[test]
fn growth_is_shown_and_a_resize_sets_a_new_base() {
    let node = node("2Gi", "none");
    let web = node.run("web --memory 64Mi --memory-ceiling 1Gi -- workload hold 80");
    let grown = node.pod_when("web", "it has grown", |pod| pod.0["status"]["memoryCeiling"]["growths"] == 1);
    web.cgroup().wait_for_memory("anon", 80);
    let limits = json!([{"container": "web", "base": "64Mi", "limit": "192Mi"}]);
    assert_eq!((&grown.0["status"]["memoryCeiling"]["limits"], grown.pid()), (&limits, web.pid()));
    assert_eq!((web.cgroup().mebibytes("memory.high"), web.cgroup().mebibytes("memory.max")), (160, 192));
    assert_mentions(&node.ok("describe pod web"), &["Memory Ceiling:", "base 64Mi, now 192Mi", "Growths:"]);
    assert_mentions(&node.ok("top"), &["BASE  CEILING  GROWTHS", "64Mi      1Gi        1"]);

    assert_mentions(&node.exits(2, "resize web --memory 2Gi"), &["above the memory ceiling (1Gi)"]);
    assert_mentions(&node.exits(2, "run none --memory-ceiling 1Gi -- true"), &["needs a memory limit"]);
    node.ok("resize web --memory 300Mi --memory-ceiling none");
    assert_eq!((&*web.cgroup().read("memory.high"), web.cgroup().mebibytes("memory.max")), ("max", 300));
}

#[test]
fn cache_that_streams_past_the_brake_asks_for_nothing() {
    let node = node("2Gi", "none");
    shell(&format!("dd if=/dev/zero of={} bs=1M count=80 oflag=direct", node.file("data").display()));
    let command = "sh -c 'cat data data >/dev/null; echo read; exec sleep infinity'";
    let reader = node.run(&format!("reader --memory 32Mi --memory-ceiling 1Gi -- {command}"));
    eventually("it has read the file", || node.ok("logs reader").contains("read"));
    assert!(reader.cgroup().stat("memory.events", "high") > 0);
    assert_eq!(node.pod("reader").0["metadata"]["generation"], 1);
}

#[test]
fn huge_pages_are_frozen_while_there_is_no_room_and_go_on_once_there_is() {
    let node = node("512Mi", "none");
    let cgroup = waiting(&node, "huge-threads");
    eventually("it is frozen", || cgroup.read("cgroup.freeze") == "1");
    node.ok("delete pod filler");
    cgroup.wait_for_memory("anon", 100);
    assert_eq!(cgroup.stat("memory.events", "oom_kill"), 0);
}

#[test]
fn past_the_deadline_the_limit_is_a_plain_one() {
    let node = node("512Mi", "1s");
    node.run("filler --memory 448Mi -- sleep infinity");
    node.exits(137, "run web --memory 64Mi --memory-ceiling 1Gi --attach -- workload take touch 100");
    assert_mentions(&node.ok("get events"), &["MemoryThrottleLifted", "the node has no room"]);
}

fn guard_of(node: &Node) -> Option<i32> {
    shell(&format!("pgrep --parent {} --full 'resizelet guard' || true", node.daemon.pid())).parse().ok()
}

#[test]
fn no_brake_or_freeze_outlasts_a_daemon_that_stops_dies_or_hangs() {
    type End = fn(&mut Node);
    let ends: [End; 4] = [
        |node| assert!(node.daemon.stop(SIGTERM).success()),
        |node| assert!(!node.daemon.stop(SIGKILL).success()),
        |node| signal(node.daemon.pid(), SIGSTOP),
        |node| {
            signal(node.daemon.pid(), SIGSTOP);
            signal(guard_of(node).unwrap(), SIGKILL);
            node.daemon.stop(SIGKILL);
            shell("resizelet undo-trials");
        },
    ];
    for end in ends {
        let mut node = node("512Mi", "none");
        let cgroup = waiting(&node, "huge-threads");
        eventually("it is frozen", || cgroup.read("cgroup.freeze") == "1");
        end(&mut node);
        eventually("it has met its limit", || cgroup.stat("memory.events", "oom_kill") > 0);
    }
}

#[test]
fn the_brake_comes_back_with_the_daemon_and_a_guard_that_is_killed_is_replaced() {
    let mut node = node("2Gi", "none");
    let cgroup = node.run("web --memory 64Mi --memory-ceiling 1Gi -- sleep infinity").cgroup();
    let first = guard_of(&node).unwrap();
    signal(first, SIGKILL);
    eventually("there is a new guard", || guard_of(&node).is_some_and(|guard| guard != first));
    let brake_is = |value: &str| eventually(value, || cgroup.read("memory.high") == value);
    node.daemon.stop(SIGKILL);
    brake_is("max");
    node.start_again();
    brake_is("33554432");
    assert!(!node.ok("get events").contains("CgroupDrift"));
}
