//! How workloads start and end.

use std::fs;

use serde_json::json;

use crate::harness::*;

#[test]
fn a_process_gets_its_callers_setting_and_nothing_of_the_daemons() {
    let node = Node::start();
    let pid = node.run("web --env GREETING=hello --user 65534 -- sleep infinity").pid();
    let proc = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
    assert!(proc("environ").contains("GREETING=hello\0") && !proc("environ").contains("SECRET"));
    assert_eq!(fs::read_link(format!("/proc/{pid}/cwd")).unwrap(), node.dir.path());
    assert_mentions(
        &proc("status"),
        &["Uid:\t65534\t65534\t65534", "SigBlk:\t0000000000000000", "SigIgn:\t0000000000000000"],
    );
    assert!(!proc("status").contains("Groups:\t0"));
    // The loader has a library open for a moment.
    eventually("it holds only its three streams", || {
        fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() == 3
    });
}

#[test]
fn an_exit_is_recorded_and_frees_the_cgroup() {
    let node = Node::start();
    node.ok("run good --cpu 1 -- true");
    node.ok("run bad --cpu 1 -- sh -c 'sleep infinity & echo $! >orphan; exit 3'");
    node.ok("run greedy --memory 16Mi -- workload hold 100");
    for (name, phase, exit) in [
        ("good", "Succeeded", (0, "Completed")),
        ("bad", "Failed", (3, "Error")),
        ("greedy", "Failed", (137, "OOMKilled")),
    ] {
        let pod = node.ended(name);
        assert_eq!((pod.phase(), pod.exit(), pod.cgroup().parent().0.exists()), (phase, exit, false));
    }
    assert!(!is_alive(fs::read_to_string(node.file("orphan")).unwrap().trim().parse().unwrap()));
    assert_eq!(node.get("node")["items"][0]["status"]["allocated"], json!({"cpu": "0", "memory": "0"}));
    assert_mentions(&node.exits(1, "resize good --cpu 2"), &["has ended"]);
}

#[test]
fn a_container_that_runs_out_of_memory_recovers_with_more() {
    let node = Node::start();
    node.ok("run db --memory 16Mi --restart OnFailure -- workload hold 40");
    let crashing = node.pod_when("db", "it backs off", |pod| {
        pod.container()["state"]["waiting"]["reason"] == "CrashLoopBackOff"
    });
    assert_eq!(crashing.container()["lastState"]["terminated"]["reason"], "OOMKilled");
    node.ok("resize db --memory 128Mi");
    crashing.cgroup().wait_for_memory("anon", 40);
}

#[test]
fn delete_asks_first_and_then_kills() {
    let node = Node::start();
    let polite =
        node.run("polite -- sh -c 'trap \"touch asked; exit\" TERM; touch up1; while :; do sleep 0.2; done'");
    let deaf = node.run("deaf -- sh -c 'trap \"\" TERM; touch up2; exec sleep infinity'");
    eventually("both have set their traps", || node.file("up1").exists() && node.file("up2").exists());
    deaf.cgroup().make("nested");

    assert_eq!(node.ok("delete pod polite"), "pod/polite deleted\n");
    assert!(node.file("asked").exists() && !is_alive(polite.pid()));

    let mut patient = node.command("delete pod deaf --grace-period 3600 >/dev/null").spawn().unwrap();
    node.pod_when("deaf", "it is terminating", |pod| pod.0["metadata"]["deletionTimestamp"].is_string());
    assert!(is_alive(deaf.pid()));
    node.ok("delete pod deaf --force");
    assert!(patient.wait().unwrap().success() && !is_alive(deaf.pid()) && !deaf.cgroup().parent().0.exists());
    assert_eq!(fs::read_dir(node.file("state/pods")).unwrap().count(), 0);
}

#[test]
fn the_command_of_an_image_runs_only_when_asked() {
    let node = Node::start();
    let manifest = |name: &str| {
        let container = json!({"name": "app", "image": "busybox", "command": ["touch", node.file(name)]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"restartPolicy": "Never", "containers": [container]}})
    };
    assert_mentions(&node.feed(0, "apply -f -", &manifest("empty").to_string()), &["its command is not run"]);
    node.feed(0, "apply --host-process -f -", &manifest("hosted").to_string());
    node.ended("hosted");
    assert_eq!((node.file("empty").exists(), node.file("hosted").exists()), (false, true));
    assert_eq!((node.pod("empty").phase(), node.pod("empty").cgroup().pids()), ("Running", vec![]));
}

#[test]
fn the_oom_score_follows_the_memory_request() {
    let parent = Cgroup::fresh();
    parent.write("memory.max", "1000M");
    let node = Node::start_in(&parent, "");
    let pid = node.run("db --memory 100Mi -- sleep infinity").pid();
    let score = || fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap();
    assert_eq!(score(), "900\n");
    node.ok("resize db --memory 250Mi");
    assert_eq!(score(), "750\n");
}

#[test]
fn a_start_that_hangs_does_not_hold_up_a_deletion() {
    let node = Node::start();
    let first = node.run("web --restart Always -- sleep infinity");
    first.cgroup().write("cgroup.freeze", 1);
    signal(first.pid(), nix::sys::signal::SIGKILL);
    eventually("the next run is stuck", || first.cgroup().pids().iter().any(|&pid| pid != first.pid()));
    node.ok("delete pod web --grace-period 1");
    assert!(!first.cgroup().0.exists());
}

#[test]
fn deletion_clears_stray_processes_out_of_nested_cgroups() {
    let node = Node::start();
    let web = node.run("web --cpu 4 -- sleep infinity");
    let deep = web.cgroup().make("nested").make("deeper");
    let mut stray = std::process::Command::new("sleep").arg("infinity").spawn().unwrap();
    deep.write("cgroup.procs", stray.id());
    deep.write("cgroup.freeze", 1);
    node.ok("delete pod web --grace-period 1");
    assert!(!stray.wait().unwrap().success() && !web.cgroup().parent().0.exists());
    node.ok("run next --cpu 4 -- true");
}
