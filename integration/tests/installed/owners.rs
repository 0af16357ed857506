//! What resizelet asks of systemd, Docker and Podman does no more than the same request by a person would.

use nix::sys::signal::SIGKILL;
use serde_json::json;

use super::owner_settings::{changes, container_settings};
use super::*;

fn adopt_with_restart_policy(ctl: &Ctl, name: &str, owner: &str) {
    let policy = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    let container =
        json!({"name": "main", "resizePolicy": policy, "resources": {"limits": {"memory": "200Mi"}}});
    let metadata = json!({"name": name, "annotations": {"resizelet/adopt": owner}});
    ctl.apply(0, metadata, &json!({"containers": [container]}));
}

/// Writes a service for each name, with these lines in its section `[Unit]`.
fn sleeping_services(units: &[(&str, &str)]) -> Cleanup {
    let mut cleanup = String::new();
    for (name, lines) in units {
        let file = format!("/run/systemd/system/{name}.service");
        fs::write(&file, format!("[Unit]\n{lines}\n[Service]\nExecStart=sleep infinity\nMemoryMax=200M\n"))
            .unwrap();
        cleanup += &format!("systemctl kill {name}; rm -r {file} /run/systemd/system.control/{name}.*;");
    }
    shell("systemctl daemon-reload");
    Cleanup(cleanup + "systemctl daemon-reload")
}

#[test]
fn a_restart_brings_back_the_units_that_stopped_with_it_even_after_a_crash() {
    let ctl = ctl();
    let _units = sleeping_services(&[
        ("base", ""),
        ("needs", "Requires=base.service\nAfter=base.service"),
        ("puller", "Wants=shy.service"),
        ("bound", "BindsTo=needs.service\nAfter=needs.service"),
        ("shy", "PartOf=base.service\nRefuseManualStart=yes"),
        ("idle", "Requires=base.service"),
    ]);
    // The unit's stop lasts until the test lets it end.
    let _rest = Cleanup("rm -r /run/hold-stop /run/systemd/system/base.service.d; resizectl release base; systemctl stop base".into());
    shell(
        "cd /run/systemd/system; mkdir base.service.d; \
         printf '[Service]\\nExecStop=sh -c \"while test -e /run/hold-stop; do sleep 0.1; done\"\\n' >base.service.d/stop.conf; \
         systemctl daemon-reload; systemctl start bound puller; systemd-run --unit passing -p Requires=base.service sleep infinity",
    );
    eventually("the last has started", || show("shy", "MainPID") != "0");
    adopt_with_restart_policy(&ctl, "base", "unit:base");
    let pids = || -> Vec<String> {
        show("base needs bound shy passing", "MainPID").split_whitespace().map(str::to_owned).collect()
    };
    let all_restarted = |before: &[String]| {
        eventually("each has a new process", || {
            pids().iter().zip(before).all(|(now, before)| now != "0" && now != before)
        });
        assert_eq!(show("idle", "ActiveState"), "inactive");
        eventually("no unit of the restart is left", || {
            shell("systemctl list-units --all --no-legend 'resizelet-restart-*'").is_empty()
        });
    };
    let before = pids();
    ctl.ok("resize base --memory 100Mi --wait 2m");
    all_restarted(&before);

    let before = pids();
    fs::write("/run/hold-stop", "").unwrap();
    let mut call = ctl.command("resize base --memory 150Mi").spawn().unwrap();
    eventually("the unit is stopping", || show("base", "ActiveState") == "deactivating");
    shell("systemctl kill --signal KILL --kill-whom main resizelet; systemctl stop resizelet");
    call.wait().unwrap();
    // Someone else starts the unit while the daemon is away.
    shell("rm /run/hold-stop; systemctl stop base; systemctl start base resizelet");
    all_restarted(&before);
    ctl.ok("wait --for=resized pod/base --timeout 2m");
}

#[test]
fn a_unit_whose_stop_leaves_a_process_behind_is_restarted_once() {
    let ctl = ctl();
    let _unit = service("leaves", "KillMode=process\nExecStartPost=sh -c 'sleep infinity &'");
    let _rest = Cleanup("systemctl kill leaves".into());
    adopt_with_restart_policy(&ctl, "leaves", "unit:leaves");
    ctl.ok("wait --for=resized pod/leaves --timeout 1m");
    let restarts = || ctl.pod("leaves").container()["restartCount"].as_u64().unwrap();
    let before = restarts();
    ctl.ok("resize leaves --memory 300Mi --wait 1m");
    ctl.pod_when("leaves", "it runs", |pod| pod.container()["state"]["running"].is_object());
    assert_eq!((show("leaves", "ActiveState"), restarts()), ("active".to_owned(), before + 1));
}

#[test]
fn a_unit_that_refuses_a_manual_start_or_stop_is_not_stopped_for_a_resize() {
    let ctl = ctl();
    let _units = sleeping_services(&[
        ("nostart", "RefuseManualStart=yes"),
        ("nostop", "RefuseManualStop=yes"),
        ("later", "Wants=nostart.service nostop.service"),
    ]);
    let _pods = Cleanup("for pod in nostart nostop later; do resizectl release $pod; done".into());
    shell("systemctl start later");
    eventually("all three run", || !show("nostart nostop later", "MainPID").lines().any(|pid| pid == "0"));
    let pids = show("nostart nostop later", "MainPID");
    for (name, setting) in [("nostart", "RefuseManualStart=yes"), ("nostop", "RefuseManualStop=yes")] {
        adopt_with_restart_policy(&ctl, name, &format!("unit:{name}"));
        assert_mentions(&ctl.exits(4, &format!("resize {name} --memory 100Mi --wait 30s")), &[setting]);
    }

    adopt_with_restart_policy(&ctl, "later", "unit:later");
    shell("sed -i '1a RefuseManualStart=yes' /run/systemd/system/later.service; systemctl daemon-reload");
    ctl.exits(5, "resize later --memory 100Mi --wait 1s");
    eventually("it says why", || ctl.ok("describe pod later").contains("is not stopped for a restart"));
    assert_eq!(show("nostart nostop later", "MainPID"), pids);
}

#[test]
fn a_trial_in_a_unit_that_is_delegated_to_its_user_is_undone_when_the_daemon_is_killed() {
    // When the daemon's unit ends, systemd may rewrite the limits of other units in the same slice.
    let (ctl, _unit) =
        (ctl(), service("handed", "Slice=handed.slice\nDelegate=yes\nUser=nobody\nMemoryHigh=280M"));
    // A new daemon would undo the trial too, so none may start.
    let drop_in = "/run/systemd/system/resizelet.service.d";
    let _daemon = Cleanup(format!("rm -r {drop_in}; systemctl daemon-reload; systemctl start resizelet"));
    shell(&format!(
        "mkdir {drop_in}; printf '[Service]\\nRestart=no\\n' >{drop_in}/once.conf; systemctl daemon-reload"
    ));
    ctl.ok("adopt handed --unit handed");
    let cgroup = ctl.pod("handed").cgroup();
    cgroup.wait_for_memory("anon", 60);
    assert_eq!(shell(&format!("stat -c %U {}", cgroup.path())), "nobody");
    let mut call = ctl.command("resize handed --memory 100Mi --trial 1h").spawn().unwrap();
    eventually("the trial has begun", || cgroup.mebibytes("memory.high") == 100);
    signal(show("resizelet", "MainPID").parse().unwrap(), SIGKILL);
    call.wait().unwrap();
    eventually("the unit has ended", || show("resizelet", "ActiveState") == "failed");
    assert_eq!(cgroup.mebibytes("memory.high"), 280);
}

#[test]
fn a_parked_unit_that_is_preempted_stops_with_its_own_size_and_systemd_keeps_that() {
    let (ctl, config) = (ctl(), "/etc/resizelet/config.yaml");
    let _config = Cleanup(format!(
        "resizectl delete pod high; systemctl stop resizelet-scheduler; mv /tmp/shipped {config}; systemctl restart resizelet"
    ));
    fs::copy(config, "/tmp/shipped").unwrap();
    fs::write(config, "allocatable: {cpu: 2}\nscheduler: unix:///run/resizelet-scheduler/scheduler.sock")
        .unwrap();
    shell("systemctl restart resizelet resizelet-scheduler");
    let record = "ExecStop=cp /sys/fs/cgroup/system.slice/parked.service/cpu.max /tmp/cpu-at-stop";
    let _unit = service("parked", &format!("CPUQuota=80%\n{record}"));
    ctl.ok("adopt parked --unit parked --evictable");
    ctl.ok("park parked");
    ctl.run("high --cpu 500m --priority 9 -- sleep infinity");
    ctl.ok("resize high --cpu 2 --wait 2m");
    assert_eq!(
        [show("parked", "ActiveState"), shell("cat /tmp/cpu-at-stop"), show("parked", "CPUQuotaPerSecUSec")],
        ["inactive", "80000 100000", "800ms"]
    );
}

#[test]
fn docker_starts_a_container_that_was_shrunk_below_its_reservation() {
    let (ctl, _container) = (ctl(), docker_run("reserved", "--memory 200m --memory-reservation 150m"));
    ctl.ok("adopt reserved --docker reserved --memory 100Mi");
    shell("docker stop reserved; docker start reserved");
    let cgroup = restarted(&ctl, "reserved", 1);
    assert_eq!(cgroup.mebibytes("memory.low"), 100);
    ctl.ok("resize reserved --memory 300Mi --wait 2m");
    assert_eq!(inspect("reserved", "{{.HostConfig.MemoryReservation}}"), (150 * MI).to_string());
}

#[test]
fn docker_stays_stopped_although_its_socket_would_start_it() {
    let (ctl, _container) = (ctl(), docker_run("asleep", "--cpus 1"));
    let _docker = Cleanup("systemctl reset-failed docker; systemctl start docker".into());
    ctl.ok("adopt asleep --docker asleep");
    shell("docker stop asleep");
    ctl.pod_when("asleep", "it has stopped", |pod| {
        pod.container()["state"]["waiting"]["reason"] == "Stopped"
    });
    assert_mentions(&ctl.ok("resize asleep --memory 100Mi"), &["the lower memory limit was not checked"]);
    // This fails if a connection cancels the stop.
    shell("systemctl stop docker");
    assert_mentions(&ctl.exits(5, "resize asleep --cpu 300m"), &["docker.service is stopped"]);
    assert_mentions(&ctl.ok("doctor"), &["pod asleep does not have its new limits yet"]);
    assert_eq!([show("docker", "ActiveState"), show("docker.socket", "SubState")], ["inactive", "listening"]);

    shell("systemctl reset-failed docker; systemctl start docker");
    ctl.ok("resize asleep --cpu 400m --wait 2m");
    assert_eq!(inspect("asleep", "{{.HostConfig.NanoCpus}}"), "400000000");
}

#[test]
fn podman_on_the_socket_of_docker_host_keeps_a_containers_other_settings() {
    let ctl = ctl();
    let _podman = Cleanup(
        "resizectl release p0; resizectl release p1; podman rm --force p0 p1; systemctl stop podman.socket podman; \
         rm -r /run/podman-root; systemctl unset-environment DOCKER_HOST; systemctl restart resizelet"
            .into(),
    );
    let run = "podman run --detach --network host --stop-signal KILL";
    let command = "--rootfs /run/podman-root /bin/busybox sleep 99999";
    shell(&format!(
        "mkdir -p /run/podman-root/bin; cp /bin/busybox /run/podman-root/bin; systemctl start podman.socket; \
         {run} --name p0 --restart on-failure:3 --cpus 0.5 --cpu-shares 512 --memory 200m --pids-limit 50 {command}; \
         {run} --name p1 --restart always {command}; \
         systemctl set-environment DOCKER_HOST=unix:///run/podman/podman.sock; systemctl restart resizelet"
    ));
    let settings = || container_settings("podman inspect p0 p1");
    let first = settings();
    let said = Ctl("DOCKER_HOST=unix:///run/elsewhere.sock resizectl".into()).ok("adopt p0 --docker p0");
    assert_mentions(&said, &["warning: DOCKER_HOST does not reach the daemon"]);
    ctl.ok("adopt p1 --docker p1");
    ctl.ok("resize p0 --requests cpu=0 --limits cpu=300m,memory=300Mi --wait 2m");
    ctl.ok("resize p1 --requests cpu=0 --limits cpu=300m --wait 2m");
    assert_eq!(
        changes(&first, &settings()),
        [
            "CpuQuota=30000 Memory=314572800 MemorySwap=524288000 NanoCpus=300000000",
            "CpuPeriod=100000 CpuQuota=30000 NanoCpus=300000000"
        ]
    );

    let cgroup = ctl.pod("p1").cgroup();
    ctl.ok("release p0 --restore");
    ctl.ok("release p1 --restore");
    assert_eq!(changes(&first, &settings()), ["", "CpuPeriod=100000 CpuQuota=200000 NanoCpus=2000000000"]);
    assert_eq!(cgroup.read("cpu.max"), "max 100000");
    shell("podman restart p1");
    assert_eq!(cgroup.read("cpu.max"), "200000 100000");
}
