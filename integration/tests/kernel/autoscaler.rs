//! The real `resizelet-autoscaler`, on workloads that really run short.

use std::fs;

use nix::sys::signal::{SIGHUP, SIGKILL, SIGTERM, SIGUSR1};
use serde_json::{Value, json};

use crate::harness::*;

fn write_policy(node: &Node, mut spec: Value) {
    spec["selector"] = json!({"matchLabels": {"scaled": "yes"}});
    let policy = json!({"apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler", "metadata": {"name": "p"}, "spec": spec});
    fs::write(node.file("policy"), format!("{policy:#}")).unwrap();
}

fn start_autoscaler(node: &Node) -> Daemon {
    Daemon::start(&format!(
        "cd {}; exec resizelet-autoscaler --socket socket --state-dir history --policy policy",
        node.dir.path().display()
    ))
}

fn only(resource: &str, most: &str) -> Value {
    json!({"containerPolicies": [{"containerName": "*", "controlledResources": [resource], "maxAllowed": {resource: most}}]})
}

fn shows(node: &Node, name: &str, words: &str) {
    node.pod_when(name, words, |pod| {
        pod.0["status"]["recommendation"]["reason"].as_str().is_some_and(|text| text.contains(words))
    });
}

#[test]
fn a_throttled_pod_grows_also_after_a_bad_reload_and_a_lost_daemon_and_yields_to_a_person() {
    let mut node = Node::start();
    write_policy(&node, json!({"resourcePolicy": only("cpu", "200m")}));
    let autoscaler = start_autoscaler(&node);
    write_policy(&node, json!({"updatePolicy": {"updateMode": "Auto"}}));
    signal(autoscaler.pid(), SIGHUP);
    eventually("the policy is refused", || autoscaler.log().contains("stays in force: policy: line 9"));
    node.daemon.stop(SIGKILL);
    node.start_again();

    let cgroup = node.run("web --cpu 50m --labels scaled=yes -- workload spin").cgroup();
    eventually("it has the most", || cgroup.read("cpu.max") == "20000 100000");
    assert_mentions(
        &node.ok("describe pod web"),
        &["resizelet-autoscaler as user 0", "policy default/p: container"],
    );
    node.ok("resize web --cpu 60m");
    shows(&node, "web", "yields");
    assert_eq!(cgroup.read("cpu.max"), "6000 100000");
}

#[test]
fn memory_grows_after_a_kill_and_a_held_decrease_ends_in_a_restart() {
    let node = Node::start();
    write_policy(&node, json!({"resourcePolicy": only("memory", "256Mi")}));
    let mut autoscaler = start_autoscaler(&node);
    let db = node.run(
        "db --memory 64Mi --memory-ceiling none --restart Always --labels scaled=yes -- workload leap 70",
    );
    let cgroup = db.cgroup();
    let leap = |restarts: u32| {
        let pod = node.pod_when("db", "it runs", |pod| {
            pod.container()["restartCount"] == restarts && pod.container()["ready"] == true
        });
        eventually("it listens", || node.ok("logs db").contains("ready"));
        signal(pod.pid(), SIGUSR1);
    };
    shows(&node, "db", "is in force");
    // The autoscaler is paused, or it might raise the limit before the kill.
    while_paused(autoscaler.pid(), || {
        leap(0);
        eventually("it is killed", || cgroup.stat("memory.events", "oom_kill") > 0);
    });
    eventually("it has more", || cgroup.mebibytes("memory.max") >= 96);
    leap(1);
    cgroup.wait_for_memory("anon", 70);

    assert!(autoscaler.stop(SIGTERM).success());
    let update = json!({"updateMode": "InPlaceOrRecreate", "heldForAtMost": "1s"});
    write_policy(&node, json!({"resourcePolicy": only("memory", "48Mi"), "updatePolicy": update}));
    let _autoscaler = start_autoscaler(&node);
    node.pod_when("db", "it has restarted", |pod| pod.container()["restartCount"] == 2);
    assert_eq!(cgroup.mebibytes("memory.max"), 48);
}

#[test]
fn a_pod_that_it_has_lowered_survives_a_leap() {
    let node = Node::start();
    let mut policy = only("memory", "16Mi");
    policy["containerPolicies"][0]["minAllowed"] = json!({"memory": "16Mi"});
    write_policy(&node, json!({"resourcePolicy": policy}));
    let _autoscaler = start_autoscaler(&node);
    let db = node.run("db --memory 128Mi --labels scaled=yes -- workload leap 70");
    node.pod_when("db", "it is lowered", |pod| {
        let ceiling = &pod.0["status"]["memoryCeiling"];
        ceiling["ceiling"] == "128Mi"
            && ceiling["limits"][0]["limit"] == "16Mi"
            && pod.resize_conditions().is_empty()
    });
    signal(db.pid(), SIGUSR1);
    db.cgroup().wait_for_memory("anon", 70);
}

#[test]
fn a_signal_parks_and_wakes_and_leaves_alone_what_a_person_has_parked() {
    let node = Node::start();
    let update = json!({"yieldFor": "0"});
    let zero = json!({"command": ["cat", "work"], "idleFor": "1s", "interval": "250ms"});
    let off = json!({"containerPolicies": [{"containerName": "*", "mode": "Off"}]});
    write_policy(&node, json!({"scaleToZero": zero, "resourcePolicy": off, "updatePolicy": update}));
    let _autoscaler = start_autoscaler(&node);
    let [worker, other] = ["worker", "other"]
        .map(|name| node.run(&format!("{name} --cpu 1 --labels scaled=yes -- sleep infinity")).cgroup());
    node.ok("park other");
    shows(&node, "worker", "its signal is missing");
    assert_eq!(worker.read("cpu.max"), "100000 100000");

    fs::write(node.file("work"), "0").unwrap();
    node.ok("wait --for=condition=ScaledToZero pod/worker --timeout 2m");
    eventually("it is parked", || worker.read("cpu.max") == "1000 100000");
    fs::write(node.file("work"), "3").unwrap();
    eventually("it is woken", || worker.read("cpu.max") == "100000 100000");
    assert_eq!(other.read("cpu.max"), "1000 100000");
}
