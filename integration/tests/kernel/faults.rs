//! What others do to resizelet's cgroups and files.

use std::fs;

use nix::sys::signal::{SIGKILL, SIGTERM, SIGUSR1};
use serde_json::json;

use crate::harness::*;

#[test]
fn an_edited_file_is_reported_and_repaired_but_never_by_a_kill() {
    let node = Node::start();
    let db = node.run("db --cpu 1 --memory 64Mi -- workload leap 100");
    let (cgroup, limits) = (db.cgroup(), db.cgroup().limits());
    eventually("it listens for the signal", || node.ok("logs db").contains("ready"));
    for (file, value) in
        [("cpu.max", "5000 50000"), ("memory.high", "40M"), ("memory.low", "1M"), ("memory.swap.max", "max")]
    {
        cgroup.write(file, value);
    }
    eventually("the files are repaired", || {
        cgroup.limits() == limits && cgroup.read("memory.swap.max") == "0"
    });
    assert_mentions(&node.ok("get events"), &["CgroupDrift", "cpu.max of container \"db\" is 10000 100000"]);

    while_paused(node.daemon.pid(), || {
        [&cgroup.parent(), &cgroup].iter().for_each(|cgroup| cgroup.write("memory.max", "max"));
        signal(db.pid(), SIGUSR1);
        cgroup.wait_for_memory("anon", 100);
    });
    node.pod_when("db", "the repair is held", |pod| pod.resize_conditions() == ["InProgress/Error@1"]);
    assert_eq!(cgroup.read("memory.max"), "max");
    signal(db.pid(), SIGUSR1);
    node.ok("wait --for=condition=resized pod/db --timeout 2m");
    assert_eq!((cgroup.limits(), cgroup.pids()), (limits, vec![db.pid()]));
}

#[test]
fn a_removed_cgroup_is_made_again_with_its_limits() {
    let node = Node::start();
    let resources = json!({"limits": {"cpu": "500m", "memory": "64Mi"}});
    node.apply(
        0,
        json!({"name": "empty"}),
        &json!({"containers": [{"name": "c", "image": "x", "resources": resources}]}),
    );
    let web = node.run("web --cpu 500m --memory 64Mi --restart Always -- sleep infinity");
    for pod in [&node.pod("empty"), &web] {
        let (cgroup, limits) = (pod.cgroup(), pod.cgroup().limits());
        while_paused(node.daemon.pid(), || {
            cgroup.kill();
            [&cgroup, &cgroup.parent()].iter().for_each(|cgroup| fs::remove_dir(&cgroup.0).unwrap());
        });
        eventually("it is back", || cgroup.0.join("memory.max").exists() && cgroup.limits() == limits);
    }
    let again = node.pod_when("web", "it runs again", |pod| {
        pod.container()["restartCount"] != 0 && pod.container()["state"]["running"].is_object()
    });
    assert_eq!(web.cgroup().pids(), [again.pid()]);
    node.ok("resize web --cpu 2");
}

#[test]
fn a_process_that_was_moved_out_still_ends_with_its_pod() {
    let node = Node::start();
    let web = node.run("web -- sleep infinity");
    while_paused(node.daemon.pid(), || {
        Cgroup::fresh().write("cgroup.procs", web.pid());
        fs::remove_dir(web.cgroup().0).unwrap();
    });
    node.ok("delete pod web");
    assert!(!is_alive(web.pid()));
}

#[test]
fn a_damaged_store_is_set_aside_and_the_workloads_run_on() {
    // The end of the file is only its reserve, so the cut is in the first pages.
    const KEPT_BYTES: usize = 8192;
    let mut node = Node::start();
    let db = node.run("db --cpu 3 --memory 1Gi -- sleep infinity");
    let limits = db.cgroup().limits();
    node.daemon.stop(SIGTERM);
    let (store, good) = (node.file("state/state.db"), fs::read(node.file("state/state.db")).unwrap());
    fs::write(&store, &good[..KEPT_BYTES]).unwrap();

    assert_mentions(
        &Daemon::refused(&node.script),
        &["is damaged", "state.db.damaged-1", "Put a good copy back"],
    );
    node.start_again();
    assert_mentions(&node.daemon.log(), &["a pod that the store does not know", "/cgroup.kill"]);
    assert_eq!(node.get("pods")["items"], json!([]));
    for too_much in ["--cpu 1100m", "--memory 1100Mi"] {
        node.exits(3, &format!("run late {too_much} -- true"));
    }
    node.daemon.stop(SIGTERM);
    assert!(fs::read(node.file("state/state.db.damaged-1")).unwrap() == good[..KEPT_BYTES]);

    fs::write(&store, good).unwrap();
    node.start_again();
    assert_eq!((node.pod("db").pid(), db.cgroup().limits()), (db.pid(), limits));
}

#[test]
fn a_resize_after_the_stores_files_were_removed_survives_a_restart() {
    let mut node = Node::start();
    let db = node.run("db --cpu 1 -- sleep infinity");
    shell(&format!("rm {}*", node.file("state/state.db").display()));
    node.ok("resize db --cpu 2");
    node.daemon.stop(SIGKILL);
    node.start_again();
    assert_eq!((node.pod("db").pid(), db.cgroup().read("cpu.max")), (db.pid(), "200000 100000".into()));
}

#[test]
fn absent_values_and_odd_spellings_are_the_same_after_two_restarts() {
    let mut node = Node::start();
    let containers = json!([
        {"name": "odd", "command": ["sleep", "infinity"], "resources": {
            "requests": {"cpu": "0.0055", "memory": "1e7"}, "limits": {"cpu": 1.5, "memory": "100M", "ephemeral-storage": "1Gi"}}},
        {"name": "zero", "image": "x", "resources": {"requests": {"cpu": "0"}, "limits": {"memory": "0"}}},
        {"name": "absent", "image": "x"},
    ]);
    let spec = json!({"containers": containers});
    node.apply(0, json!({"name": "web"}), &spec);
    let everything = |node: &Node| (node.pod("web"), node.pod("web").cgroup().limits(), node.get("events"));
    let before = everything(&node);
    for stop in [SIGKILL, SIGTERM] {
        node.daemon.stop(stop);
        node.start_again();
        assert_mentions(&node.apply(0, json!({"name": "web"}), &spec), &["unchanged"]);
        assert_eq!(everything(&node), before);
    }
}

#[test]
fn a_restart_with_less_allocatable_is_reported_and_evicts_nobody() {
    let mut node = Node::start();
    let pods = ["a", "b"].map(|name| node.run(&format!("{name} --cpu 1500m -- sleep infinity")));
    node.daemon.stop(SIGTERM);
    node.script = node.script.replace("cpu=4", "cpu=2");
    node.start_again();
    assert_mentions(&node.daemon.log(), &["pods hold 3 cpu, more than is allocatable"]);
    node.exits(3, "resize a --cpu 1600m");
    node.ok("resize b --cpu 1");
    assert!(pods.iter().all(|pod| is_alive(pod.pid())));
}

#[test]
fn a_removed_tier_is_made_again() {
    let node = Node::start();
    node.run("first --cpu 1 -- sleep infinity");
    node.ok("delete pod first");
    let tiers = ["burstable", "besteffort"].map(|name| node.root.child(name));
    while_paused(node.daemon.pid(), || tiers.iter().for_each(|tier| fs::remove_dir(&tier.0).unwrap()));
    node.run("web --cpu 2 -- sleep infinity");
    assert_eq!(tiers.map(|tier| tier.read("cpu.weight")), ["79", "1"]);
}
