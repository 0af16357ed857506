//! Brakes on cgroups whose files systemd writes again at every change.

use super::*;

/// Takes 200Mi inside the cgroup.
fn leap_in(cgroup: &Cgroup) {
    shell(&format!("echo 0 >{}/cgroup.procs; exec workload take touch 200", cgroup.path()));
}

fn brake_and_limit(cgroup: &Cgroup) -> [String; 2] {
    ["memory.high", "memory.max"].map(|file| cgroup.read(file))
}

#[test]
fn a_unit_keeps_its_brake_through_systemds_changes_and_gets_its_own_value_back() {
    let (ctl, _unit) = (ctl(), service("braked", "MemoryHigh=900M\nMemoryMax=128M"));
    assert_mentions(&ctl.ok("adopt braked --unit braked --memory-ceiling 1Gi"), &["stalled at 900Mi"]);
    let (cgroup, owners) = (ctl.pod("braked").cgroup(), (900 * MI).to_string());
    shell(
        "systemctl daemon-reload; systemctl set-property --runtime braked TasksMax=50; systemctl restart braked",
    );
    assert_eq!(brake_and_limit(&cgroup), [96 * MI, 128 * MI].map(|bytes| bytes.to_string()));
    restarted(&ctl, "braked", 1);
    leap_in(&cgroup);
    ctl.ok("wait --for=resized pod/braked --timeout 2m");

    // A unit that is stopped has no cgroup, and would start with its brake.
    shell("systemctl stop braked resizelet");
    assert_eq!(show("braked", "MemoryHigh"), owners);
    shell("systemctl start braked resizelet");
    ctl.ok("resize braked --memory 128Mi --trial 0 --wait 2m");
    eventually("the brake is back", || show("braked", "MemoryHigh") == (96 * MI).to_string());
    ctl.ok("release braked");
    assert_eq!([show("braked", "MemoryHigh"), cgroup.read("memory.high")], [&*owners; 2]);

    // A value that the owner sets in place of the brake is its own.
    ctl.ok("adopt braked --unit braked --memory-ceiling 1Gi");
    shell("systemctl set-property --runtime braked MemoryHigh=90M");
    ctl.pod_when("braked", "the edit is named", |pod| {
        pod.container()["effective"].to_string().contains("90Mi")
    });
    ctl.ok("release braked");
    assert_eq!(show("braked", "MemoryHigh"), (90 * MI).to_string());
}

#[test]
fn a_container_leaps_through_several_steps() {
    let (ctl, _container) = (ctl(), docker_run("braked-d", "--memory 32m --memory-swap 32m"));
    ctl.ok("adopt braked-d --docker braked-d --memory-ceiling 1Gi");
    let cgroup = ctl.pod("braked-d").cgroup();
    let scope = cgroup.0.file_name().unwrap().to_str().unwrap().to_owned();
    leap_in(&cgroup);
    let pod = ctl
        .pod_when("braked-d", "it has grown twice", |pod| pod.0["status"]["memoryCeiling"]["growths"] == 2);
    assert_eq!(pod.0["status"]["adoption"]["oomKills"], 0);
    assert_eq!(
        [show(&scope, "MemoryHigh"), inspect("braked-d", "{{.HostConfig.Memory}}")],
        brake_and_limit(&cgroup)
    );
    ctl.ok("release braked-d");
    assert_eq!([&*show(&scope, "MemoryHigh"), &*cgroup.read("memory.high")], ["infinity", "max"]);
}

#[test]
fn a_container_that_is_killed_before_its_brake_is_set_starts_again_with_more() {
    let (ctl, _container) = (ctl(), docker_run("early", "--memory 32m --memory-swap 32m"));
    ctl.ok("adopt early --docker early --memory-ceiling 1Gi");
    let cgroup = ctl.pod("early").cgroup();
    while_paused(show("resizelet", "MainPID").parse().unwrap(), || {
        cgroup.write("memory.high", "max");
        cgroup.write("memory.oom.group", 1);
        shell(&format!(
            "(echo 0 >{}/cgroup.procs; exec workload take touch 64) || docker wait early",
            cgroup.path()
        ));
    });
    eventually("it has more", || inspect("early", "{{.HostConfig.Memory}}") == (160 * MI).to_string());
}
