//! Other changes to a pod, and faults, while one of its containers is on trial.

use std::process::{Child, Stdio};

use nix::sys::signal::SIGUSR1;
use serde_json::json;

use crate::harness::*;

/// Its reply waits for the trial.
fn start_resize(node: &Node, arguments: &str) -> Child {
    node.command(&format!("resize {arguments}")).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn wait_for_trial(cgroup: &Cgroup) {
    eventually("the trial has begun", || cgroup.read("memory.high") != "max");
}

#[test]
fn a_sibling_grows_and_the_trial_goes_on() {
    let node = Node::start();
    let workload = shell("command -v workload");
    let container = |name, memory, command| json!({"name": name, "command": command, "resources": {"limits": {"memory": memory}}});
    let containers = [
        container("db", "256Mi", [&*workload, "hold", "20"]),
        container("cache", "32Mi", [&*workload, "leap", "80"]),
    ];
    node.apply(0, json!({"name": "p"}), &json!({"containers": containers}));
    let db = node.pod("p").cgroup();
    let (pod, cache) = (db.parent(), db.parent().child("cache"));
    db.wait_for_memory("anon", 20);
    eventually("it listens for the signal", || node.ok("logs p -c cache").contains("ready"));

    let mut decrease = start_resize(&node, "p -c db --memory 64Mi --trial 1h");
    wait_for_trial(&db);
    let mut growth = start_resize(&node, "p -c cache --memory 128Mi");
    eventually("the sibling has its limit", || cache.mebibytes("memory.max") == 128);
    signal(cache.pids()[0], SIGUSR1);
    cache.wait_for_memory("anon", 80);
    assert_eq!(
        [db.mebibytes("memory.high"), db.mebibytes("memory.max"), pod.mebibytes("memory.max")],
        [64, 256, 384]
    );

    node.ok("resize p -c db --memory 64Mi --trial 100ms --wait 2m");
    assert_eq!((pod.mebibytes("memory.max"), pod.stat("memory.events", "oom_kill")), (192, 0));
    decrease.wait().unwrap();
    growth.wait().unwrap();
}

#[test]
fn a_trial_ends_although_cpu_resizes_keep_coming() {
    let node = Node::start();
    let db = node.run("db --cpu 1 --memory 256Mi -- workload hold 40").cgroup();
    db.wait_for_memory("anon", 40);
    let mut calls = vec![start_resize(&node, "db --memory 64Mi --trial 6s")];
    wait_for_trial(&db);
    eventually("the decrease has landed", || {
        let millicores = 1000 + calls.len();
        calls.push(start_resize(&node, &format!("db --cpu {millicores}m")));
        eventually("the CPU is resized", || db.read("cpu.max") == format!("{millicores}00 100000"));
        db.mebibytes("memory.max") == 64
    });
    for mut call in calls {
        call.wait().unwrap();
    }
}

#[test]
fn a_trial_is_undone_when_the_daemon_can_open_no_file() {
    let node = Node::start();
    let db = node.run("db --memory 256Mi -- workload hold 20").cgroup();
    db.wait_for_memory("anon", 20);
    let mut call = start_resize(&node, "db --memory 64Mi --trial 1h");
    wait_for_trial(&db);
    let set_limit = |files: u32| shell(&format!("prlimit --pid {} --nofile={files}:", node.daemon.pid()));
    set_limit(3);
    eventually("the trial is undone", || db.read("memory.high") == "max");
    set_limit(1024);
    wait_for_trial(&db);
    node.ok("cancel db");
    call.wait().unwrap();
}
