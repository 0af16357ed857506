//! OOM kills of adopted units and containers.

use serde_json::{Value, json};

use super::*;

/// The reason and the exit code of the last run, and the count of OOM kills.
fn last_run(pod: &PodJson) -> Value {
    let exit = &pod.container()["lastState"]["terminated"];
    json!([exit["reason"], exit["exitCode"], pod.0["status"]["adoption"]["oomKills"]])
}

fn stopped(ctl: &Ctl, name: &str) -> PodJson {
    ctl.pod_when(name, "it has stopped", |pod| pod.container()["state"]["waiting"]["reason"] == "Stopped")
}

#[test]
fn an_oom_kill_is_named_and_counted_even_if_the_owner_restarts_the_workload_at_once() {
    let ctl = ctl();
    let _unit = service("hungry", "MemorySwapMax=0\nRestart=always\nRestartSec=0");
    ctl.ok("adopt hungry --unit hungry");
    let cgroup = ctl.pod("hungry").cgroup();
    cgroup.wait_for_memory("anon", 60);
    // The daemon must not see the cgroup between the kill and its removal.
    let (daemon, first_run) = (show("resizelet", "MainPID").parse().unwrap(), show("hungry", "InvocationID"));
    while_paused(daemon, || {
        cgroup.write("memory.max", "20M");
        eventually("it runs again", || {
            show("hungry", "InvocationID") != first_run && show("hungry", "SubState") == "running"
        });
    });
    restarted(&ctl, "hungry", 1);
    assert_eq!(last_run(&ctl.pod("hungry")), json!(["OOMKilled", 137, 1]));
    assert_mentions(
        &ctl.ok("describe pod hungry"),
        &["hungry.service ran out of memory and was killed", "OOM Kills:"],
    );

    shell("systemctl restart hungry");
    restarted(&ctl, "hungry", 2);
    assert_ne!(last_run(&ctl.pod("hungry"))[0], "OOMKilled");
    assert_eq!(last_run(&ctl.pod("hungry"))[2], 1);
}

#[test]
fn a_unit_and_a_container_that_stay_stopped_show_their_oom_kill() {
    let (ctl, _unit) = (ctl(), service("starved", "MemorySwapMax=0"));
    let _container = docker_run("starved-d", "--memory 64m --memory-swap 64m");
    for (name, flag) in [("starved", "unit"), ("starved-d", "docker")] {
        ctl.ok(&format!("adopt {name} --{flag} {name}"));
        ctl.pod(name).cgroup().write("memory.max", "0");
        assert_eq!(last_run(&stopped(&ctl, name)), json!(["OOMKilled", 137, 1]), "{name}");
        assert_mentions(&ctl.ok(&format!("get pod {name}")), &["OOMKilled"]);
    }
}
