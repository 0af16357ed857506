//! Adopting a plain cgroup. Units and containers are in the suite `installed`.

use std::process::{Child, Command};

use nix::sys::signal::{SIGKILL, SIGUSR1};
use serde_json::json;

use crate::harness::*;

/// A cgroup that someone else has made, with a process that holds 60Mi.
struct Foreign {
    cgroup: Cgroup,
    child: Child,
}

impl Foreign {
    fn start(parent: &Cgroup) -> Self {
        let cgroup = parent.make("foreign");
        cgroup.write("memory.max", "256M");
        let script = format!("echo 0 >{}/cgroup.procs; exec workload hold 60", cgroup.path());
        let child = Command::new("sh").args(["-ec", &script]).spawn().unwrap();
        cgroup.wait_for_memory("anon", 60);
        Self { cgroup, child }
    }

    fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    fn adopt(&self, node: &Node, code: i32, flags: &str) -> String {
        node.exits(code, &format!("adopt db --cgroup {} {flags}", self.cgroup.path()))
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
        std::fs::remove_dir(&self.cgroup.0).unwrap();
    }
}

fn node_and_foreign_cgroup() -> (Node, Foreign) {
    let node = Node::start();
    let foreign = Foreign::start(&node.root.parent());
    (node, foreign)
}

#[test]
fn it_is_admitted_shrunk_safely_and_released_like_a_guest() {
    let (node, foreign) = node_and_foreign_cgroup();
    foreign.cgroup.write("memory.low", "8M");
    let first = foreign.cgroup.limits();
    foreign.adopt(&node, 4, "--cpu 64");
    assert_mentions(
        &foreign.adopt(&node, 5, "--cpu 1 --memory 32Mi"),
        &["limited to cpu=1,memory=256Mi", "cannot go down"],
    );
    signal(foreign.pid(), SIGUSR1);
    node.ok("wait --for=resized pod/db --timeout 2m");
    assert_eq!(foreign.cgroup.limits(), ["100000 100000", "100", "33554432", "max", "0", "8388608"]);
    node.exits(3, "run other --cpu 3500m -- true");
    assert_mentions(&node.feed(0, "apply -f -", &node.ok("get pod db -o yaml")), &["unchanged"]);

    for refused in ["delete pod db", "logs db", "exec db -- true"] {
        node.exits(2, refused);
    }
    node.ok("release db --restore");
    assert_eq!((foreign.cgroup.limits(), foreign.cgroup.pids()), (first, vec![foreign.pid()]));
    assert_eq!(node.get("pods")["items"], json!([]));
}

#[test]
fn an_edit_is_reported_and_a_new_cgroup_gets_the_allocation_also_after_a_crash() {
    let (mut node, foreign) = node_and_foreign_cgroup();
    foreign.adopt(&node, 0, "--cpu 500m");
    foreign.cgroup.write("cpu.max", "70000");
    node.pod_when("db", "the edit is seen", |pod| pod.0["status"]["adoption"]["drifted"] == true);
    node.daemon.stop(SIGKILL);
    node.start_again();
    assert_mentions(&node.ok("describe pod db"), &["CgroupDrift", "someone else has changed"]);
    assert_eq!(foreign.cgroup.read("cpu.max"), "70000 100000");
    node.ok("resize db --cpu 500m");
    assert_eq!(foreign.cgroup.read("cpu.max"), "50000 100000");

    drop(foreign);
    node.pod_when("db", "it has stopped", |pod| pod.container()["state"]["waiting"]["reason"] == "Stopped");
    assert_mentions(&node.exits(5, "resize db --cpu 2"), &["does not exist now"]);
    node.exits(3, "run other --cpu 3 -- true");
    let foreign = Foreign::start(&node.root.parent());
    node.ok("wait --for=resized pod/db --timeout 2m");
    assert_eq!(
        (&*foreign.cgroup.read("cpu.max"), &node.pod("db").container()["restartCount"]),
        ("200000 100000", &json!(1))
    );
}

#[test]
fn an_oom_kill_in_a_cgroup_that_stays_is_reported_and_counted() {
    let (node, foreign) = node_and_foreign_cgroup();
    foreign.adopt(&node, 0, "");
    foreign.cgroup.write("memory.swap.max", "0");
    foreign.cgroup.write("memory.max", "20M");
    let pod = node.pod_when("db", "the edit is seen", |pod| {
        pod.0["status"]["adoption"]["drifted"] == true && pod.0["status"]["adoption"]["oomKills"] != 0
    });
    assert_eq!(pod.0["status"]["adoption"]["oomKills"], 1);
    assert_mentions(&node.ok("get events"), &["OOMKilled", "the kernel killed a process in it"]);
}

#[test]
fn cpu_requests_in_different_parents_are_not_said_to_be_in_proportion() {
    let (node, foreign) = node_and_foreign_cgroup();
    foreign.adopt(&node, 0, "--cpu 1");
    let parent = foreign.cgroup.parent();
    let scope = format!("counts only against the other cgroups in {}", parent.path());
    assert_mentions(&node.ok("describe pod db"), &[&scope]);
    assert_mentions(&node.ok("doctor"), &["ok    cpu requests"]);
    node.run("own --cpu 1 -- sleep infinity");
    assert_mentions(&node.ok("doctor"), &["warn  cpu requests", parent.path(), "not by the requests"]);
}

#[test]
fn its_cpu_period_burst_and_weight_change_only_as_far_as_they_must() {
    let (node, foreign) = node_and_foreign_cgroup();
    let (files, first) = (["cpu.max", "cpu.max.burst", "cpu.weight"], ["10000 30000", "8000", "500"]);
    files.iter().zip(first).for_each(|(file, value)| foreign.cgroup.write(file, value));
    let found = || files.map(|file| foreign.cgroup.read(file));
    foreign.adopt(&node, 0, "--memory 300Mi");
    assert_eq!(found(), first);
    node.ok("resize db --cpu 1");
    assert_eq!(found(), ["30000 30000", "8000", "100"]);
    node.ok("resize db --cpu 20m");
    assert_eq!(found(), ["1000 50000", "1000", "6"]);
    node.ok("release db --restore");
    assert_eq!(found(), first);
}

#[test]
fn what_is_ours_or_taken_is_refused() {
    let (node, foreign) = node_and_foreign_cgroup();
    foreign.adopt(&node, 0, "");
    let (own, inner) = (node.run("own -- sleep infinity").cgroup(), foreign.cgroup.make("inner"));
    for (path, code, cause) in [
        ("/sys/fs/cgroup", 2, "holds resizelet itself"),
        (node.root.parent().path(), 2, "holds resizelet itself"),
        (Cgroup::of_process(node.daemon.pid()).path(), 2, "holds resizelet itself"),
        (own.path(), 2, "own cgroup root"),
        (foreign.cgroup.path(), 2, "adopted already"),
        (inner.path(), 2, "lacks the cpu or the memory controller"),
        ("/tmp", 2, "not on a cgroup v2 file system"),
        ("/sys/fs/cgroup/none", 1, "does not exist"),
    ] {
        assert_mentions(&node.exits(code, &format!("adopt x --cgroup {path}")), &[cause]);
    }
    std::fs::remove_dir(inner.0).unwrap();
    assert_mentions(&node.exits(2, "release own"), &["not adopted"]);
}

#[test]
fn a_trial_in_an_adopted_cgroup_is_undone_without_the_daemon() {
    let (mut node, foreign) = node_and_foreign_cgroup();
    foreign.adopt(&node, 0, "");
    let mut call = node.command("resize db --memory 100Mi --trial 1h").spawn().unwrap();
    eventually("the trial has begun", || foreign.cgroup.read("memory.high") != "max");
    node.daemon.stop(SIGKILL);
    call.wait().unwrap();
    shell("resizelet undo-trials");
    assert_eq!((&*foreign.cgroup.read("memory.high"), foreign.cgroup.mebibytes("memory.max")), ("max", 256));
}

#[test]
fn reset_ends_our_pods_restores_the_adopted_and_leaves_nothing() {
    let (mut node, foreign) = node_and_foreign_cgroup();
    let first = foreign.cgroup.limits();
    foreign.adopt(&node, 0, "--cpu 1 --memory 512Mi");
    let own = node.run("own -- sleep infinity");
    let reset = format!("{} reset", node.script);
    assert_mentions(
        &shell(&format!("{reset} --dry-run")),
        &["would restore", "would end the pods default/own", "would remove the state"],
    );
    assert_mentions(&Daemon::refused(&reset), &["is running"]);
    node.daemon.stop(SIGKILL);
    assert!(is_alive(own.pid()) && foreign.cgroup.mebibytes("memory.max") == 512);

    shell(&reset);
    assert!(!is_alive(own.pid()) && !node.root.0.exists() && !node.file("state").exists());
    assert_eq!((foreign.cgroup.limits(), foreign.cgroup.pids()), (first, vec![foreign.pid()]));
    assert_eq!(shell(&reset), "There is nothing to reset.");
}

#[test]
fn a_workload_is_not_released_with_a_size_that_was_for_a_while() {
    let (node, foreign) = node_and_foreign_cgroup();
    foreign.adopt(&node, 0, "");
    node.ok("park db");
    assert_mentions(&node.exits(2, "release db"), &["wake it first"]);
    node.ok("resize db --cpu 1 --for 1h");
    assert_mentions(&node.exits(2, "release db"), &["cancel it first"]);
    node.ok("cancel db");
    node.ok("release db");
    assert_eq!(foreign.cgroup.read("cpu.max"), "max 100000");
}
