//! Adopted units and containers keep their limits through what their owners do.

use serde_json::json;

use super::*;

#[test]
fn a_unit_keeps_our_limits_and_its_own_other_settings() {
    let (ctl, _unit) = (ctl(), service("kept", "MemoryMax=300M\nMemoryHigh=280M\nMemoryLow=10M"));
    assert_mentions(&ctl.ok("adopt kept --unit kept"), &["unit:kept.service", "cpu=none,memory=300Mi"]);
    let (cgroup, pid) = (ctl.pod("kept").cgroup(), show("kept", "MainPID"));
    cgroup.wait_for_memory("anon", 60);
    assert_mentions(&ctl.exits(5, "resize kept --memory 40Mi"), &["held"]);
    ctl.ok("resize kept --cpu 505m --memory 100Mi");

    let expected = ["51000 100000", "59", "104857600", "293601280", "0", "10485760"];
    for disturbance in
        ["true", "systemctl daemon-reload", "systemctl set-property --runtime kept TasksMax=50"]
    {
        shell(disturbance);
        assert_eq!(
            (cgroup.limits(), show("kept", "MainPID")),
            (expected.map(String::from), pid.clone()),
            "{disturbance}"
        );
        assert_eq!([show("kept", "MemoryMax"), show("kept", "CPUQuotaPerSecUSec")], ["104857600", "510ms"]);
    }
    shell("systemctl restart kept");
    assert_eq!(restarted(&ctl, "kept", 1).limits(), expected);

    // systemd writes all its limits at each change, and must not put back the lower one.
    cgroup.write("memory.max", "200M");
    ctl.pod_when("kept", "the edit is seen", |pod| pod.0["status"]["adoption"]["drifted"] == true);
    ctl.ok("resize kept --cpu 1 --memory 200Mi");
    assert_eq!((cgroup.mebibytes("memory.max"), show("kept", "MemoryMax")), (200, (200 * MI).to_string()));

    shell("systemctl stop kept");
    ctl.pod_when("kept", "it has stopped", |pod| pod.container()["state"]["waiting"]["reason"] == "Stopped");
    ctl.ok("resize kept --memory 150Mi");
    assert_eq!(ctl.get("node")["items"][0]["status"]["allocated"], json!({"cpu": "1", "memory": "150Mi"}));
    shell("systemctl start kept");
    assert_eq!(cgroup.mebibytes("memory.max"), 150);
    restarted(&ctl, "kept", 2);
    ctl.ok("release kept --restore");
    assert_eq!(
        [show("kept", "MemoryMax"), show("kept", "CPUQuotaPerSecUSec"), show("kept", "ActiveState")],
        ["314572800", "infinity", "active"]
    );
}

#[test]
fn a_units_own_drop_ins_do_not_come_back_at_a_reload_and_its_death_is_seen() {
    let _files =
        Cleanup("rm -r /etc/systemd/system/own.service.d /etc/systemd/system.control/own.service.d".into());
    shell("mkdir /etc/systemd/system/own.service.d");
    fs::write("/etc/systemd/system/own.service.d/override.conf", "[Service]\nCPUQuota=90%\n").unwrap();
    let (ctl, _unit) = (ctl(), service("own", ""));
    shell("systemctl set-property own MemoryMax=100M");
    ctl.ok("adopt own --unit own --cpu 1 --memory 300Mi");
    let (cgroup, ours) = (ctl.pod("own").cgroup(), "/run/systemd/system/own.service.d/zzzz-resizelet.conf");
    let after_reload = || {
        shell("systemctl daemon-reload; systemctl set-property --runtime own TasksMax=50");
        (cgroup.mebibytes("memory.max"), show("own", "CPUQuotaPerSecUSec"))
    };
    assert_eq!(after_reload(), (300, "1s".to_owned()));

    shell("systemctl set-property --runtime own MemoryMax=400M");
    ctl.pod_when("own", "the edit is seen", |pod| pod.0["status"]["adoption"]["drifted"] == true);
    eventually("our drop-in has followed", || {
        fs::read_to_string(ours).unwrap().contains(&(400 * MI).to_string())
    });
    assert_eq!(after_reload().0, 400);

    shell("systemctl kill --signal KILL own");
    let is_stopped = |pod: &PodJson| pod.container()["state"]["waiting"]["reason"] == "Stopped";
    ctl.pod_when("own", "it has stopped", is_stopped);
    ctl.ok("resize own --memory 200Mi");
    ctl.ok("release own --restore");
    assert!(!std::path::Path::new(ours).exists());
    assert_eq!(show("own", "MemoryMax"), (100 * MI).to_string());
    assert_mentions(&ctl.exits(2, "adopt own --unit own"), &["is not running"]);

    shell("systemctl start own");
    ctl.ok("adopt own --unit own --memory 300Mi");
    assert_mentions(&ctl.ok("release own"), &[ours]);
    shell("rm -r /run/systemd/system/own.service.d");
}

#[test]
fn a_resize_policy_restarts_a_unit_and_a_container_through_their_owners() {
    let (ctl, _unit, _container) = (ctl(), service("policy", ""), docker_run("policy-d", "--memory 200m"));
    for (name, owner, pid) in [
        ("policy", "unit:policy", &(|| show("policy", "MainPID")) as &dyn Fn() -> String),
        ("policy-d", "docker:policy-d", &|| inspect("policy-d", "{{.State.Pid}}")),
    ] {
        let (first, policy) =
            (pid(), json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]));
        let spec = json!({"containers": [{"name": "main", "resizePolicy": policy, "resources": {"limits": {"memory": "200Mi"}}}]});
        ctl.apply(0, json!({"name": name, "annotations": {"resizelet/adopt": owner}}), &spec);
        assert_eq!(pid(), first);
        // While it cleans up after a stop, an emulated Docker can be silent for longer than one attempt lasts.
        assert_mentions(&ctl.ok(&format!("resize {name} --memory 100Mi --wait 2m")), &["was restarted"]);
        assert!(![&*first, "0"].contains(&&*pid()));
        assert_eq!(restarted(&ctl, name, 1).mebibytes("memory.max"), 100);
    }
}

#[test]
fn a_slice_is_adopted_unless_it_holds_us_or_another_pod() {
    let (ctl, _unit, _slice) =
        (ctl(), service("inner", "Slice=work.slice"), Cleanup("resizectl release work".into()));
    for (unit, code, cause) in [
        ("system.slice", 2, "holds resizelet itself"),
        ("resizelet", 2, "holds resizelet itself"),
        ("resizelet-workloads", 2, "holds resizelet itself"),
        ("resizelet-keeper", 2, "holds resizelet itself"),
        ("init.scope", 2, "holds systemd"),
        ("none", 1, "the unit none.service does not exist"),
        ("resizelet-scheduler", 2, "is not running"),
    ] {
        assert_mentions(&ctl.exits(code, &format!("adopt x --unit={unit}")), &[cause]);
    }
    shell("systemctl start postgresql");
    assert_mentions(&ctl.exits(2, "adopt x --unit postgresql"), &["adopt one of its parts: postgresql@"]);
    assert_mentions(
        &ctl.exits(2, "adopt x --cgroup /sys/fs/cgroup/work.slice"),
        &["adopt it as the unit work.slice"],
    );
    ctl.ok("adopt inner --unit inner");
    assert_mentions(&ctl.exits(2, "adopt work --unit work.slice"), &["overlaps pod \"inner\""]);
    ctl.ok("release inner");
    ctl.ok("adopt work --unit work.slice --cpu 300m");
    assert_eq!(ctl.pod("work").cgroup().read("cpu.max"), "30000 100000");
}

#[test]
fn a_container_keeps_our_limits_with_either_driver_and_when_it_is_made_again() {
    let (ctl, _docker) = (ctl(), Cleanup("rm /etc/docker/daemon.json; systemctl restart docker".into()));
    for (driver, flags, swap) in [
        ("systemd", "--cpus 1 --memory 100m --memory-swap 150m", 178 * MI.cast_signed()),
        ("cgroupfs", "", -1),
    ] {
        if driver == "cgroupfs" {
            fs::write("/etc/docker/daemon.json", r#"{"exec-opts": ["native.cgroupdriver=cgroupfs"]}"#)
                .unwrap();
            shell("systemctl restart docker");
        }
        let container = docker_run("db", flags);
        ctl.ok(&format!("adopt db --docker {} --cpu 500m --memory 128Mi", &inspect("db", "{{.Id}}")[..12]));
        let agree = |cgroup: Cgroup| {
            assert_eq!(cgroup.limits()[..3], ["50000 100000", "59", "134217728"], "{driver}");
            assert_eq!(
                inspect("db", "{{.HostConfig.Memory}} {{.HostConfig.MemorySwap}}"),
                format!("{} {swap}", 128 * MI)
            );
            assert_eq!(cgroup.path().contains("/docker/"), driver == "cgroupfs");
        };
        shell("systemctl daemon-reload; docker update --pids-limit 50 db");
        agree(ctl.pod("db").cgroup());
        for (change, cause) in [
            ("--limits memory=none", "cannot remove"),
            ("--memory 2Mi", "under 6Mi"),
            ("--limits cpu=64", "above the machine's"),
        ] {
            assert_mentions(&ctl.exits(4, &format!("resize db {change}")), &[cause]);
            ctl.ok("cancel db");
        }

        shell("docker restart db");
        agree(restarted(&ctl, "db", 1));
        shell("docker rm --force db");
        std::mem::forget(docker_run("db", flags));
        agree(restarted(&ctl, "db", 2));
        let cgroup = ctl.pod("db").cgroup();
        ctl.ok("release db --restore");
        let first = if flags.is_empty() {
            ["max 100000", "100", "max"]
        } else {
            ["100000 100000", "100", "104857600"]
        };
        assert_eq!(cgroup.limits()[..3], first);
        shell("docker update --cpus 1 db");
        drop(container);
    }
}

#[test]
fn an_owner_that_hangs_gives_an_error_that_is_retried_and_delays_no_other_pod() {
    let (ctl, _container, _unit) = (ctl(), docker_run("slow", ""), service("quick", ""));
    ctl.ok("adopt slow --docker slow");
    ctl.ok("adopt quick --unit quick");
    let dockerd: i32 = show("docker", "MainPID").parse().unwrap();
    let awake = Cleanup(format!("kill -CONT {dockerd}"));
    signal(dockerd, nix::sys::signal::SIGSTOP);
    assert_mentions(&ctl.exits(5, "resize slow --cpu 300m"), &["Docker gave no answer"]);
    ctl.ok("resize quick --cpu 300m");
    drop(awake);
    ctl.ok("wait --for=resized pod/slow --timeout 2m");
    assert_eq!(inspect("slow", "{{.HostConfig.CpuQuota}}"), "30000");
}
