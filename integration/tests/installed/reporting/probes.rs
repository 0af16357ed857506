//! Where the probes and hooks of adopted workloads run, and as whom.

use serde_json::{Value, json};

use super::*;

fn adopt(ctl: &Ctl, code: i32, name: &str, owner: &str, mut container: Value) -> String {
    container["name"] = "main".into();
    let metadata =
        json!({"name": name, "annotations": {"resizelet/adopt": owner, "resizelet/qos": "flexible"}});
    ctl.apply(code, metadata, &json!({"containers": [container]}))
}

fn exec_probe(script: &str, timeout: u32) -> Value {
    let exec = json!({"command": ["/bin/busybox", "sh", "-c", script]});
    json!({"readinessProbe": {"exec": exec, "timeoutSeconds": timeout, "failureThreshold": 1, "periodSeconds": 600}})
}

#[test]
fn an_exec_probe_runs_inside_its_container_or_not_at_all() {
    let (ctl, _container) = (ctl(), docker_run("probed", "--env WHERE=inside"));
    let _mark = Cleanup("rm /probed".into());
    adopt(&ctl, 0, "probed", "docker:probed", exec_probe("echo $WHERE >/probed", 100));
    let cgroup = ctl.pod_when("probed", "it is ready", |pod| pod.container()["ready"] == true).cgroup();
    assert!(!std::path::Path::new("/probed").exists(), "the probe ran on the host");
    let in_container = format!("/proc/{}/root", inspect("probed", "{{.State.Pid}}"));
    assert_eq!(shell(&format!("cat {in_container}/probed")), "inside");

    for (script, timeout, failure) in [
        ("echo not yet >&2; exit 3", 100, "it exited with 3: not yet"),
        ("/bin/busybox sleep 9999; true", 2, "it did not end within 2s"),
    ] {
        ctl.ok("release probed");
        adopt(&ctl, 0, "probed", "docker:probed", exec_probe(script, timeout));
        eventually("the probe has failed", || ctl.ok("describe pod probed").contains(failure));
    }
    ctl.ok("release probed");
    eventually("no probe is left in the container", || cgroup.pids().len() == 1);

    let (scope, _podman) = podman_scope("unprobed", "");
    let said = adopt(&ctl, 2, "unprobed", &format!("unit:{scope}"), exec_probe("true", 100));
    assert_mentions(&said, &["its exec probe cannot run", "holds a container"]);
}

#[test]
fn a_command_on_the_host_runs_as_a_user_that_the_workload_cannot_choose() {
    let (ctl, _log) = (ctl(), Cleanup("rm /tmp/hook-*".into()));
    let _container = docker_run("chooser", "--user 1234");
    let _unit = service("confined", "User=nobody\nPrivateTmp=yes");
    for (name, owner, uid) in [("chooser", "docker:chooser", "0"), ("confined", "unit:confined", "65534")] {
        let mut container =
            if owner.starts_with("unit") { exec_probe("test $(id -u) = 65534", 100) } else { json!({}) };
        container["resizeHook"] =
            json!({"command": ["sh", "-c", format!("id -u >/tmp/hook-{name}")], "timeoutSeconds": 100});
        adopt(&ctl, 0, name, owner, container);
        ctl.ok(&format!("resize {name} --cpu 300m"));
        assert_eq!(shell(&format!("cat /tmp/hook-{name}")), uid);
        ctl.pod_when(name, "it is ready", |pod| pod.container()["ready"] == true);
    }
}
