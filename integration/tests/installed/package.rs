//! The package's own units and files.

use super::*;

const CONFIG: &str = "/etc/resizelet/config.yaml";

#[test]
fn the_units_reload_restart_log_and_preempt() {
    let (ctl, shipped) = (ctl(), fs::read_to_string(CONFIG).unwrap());
    fs::write("/tmp/shipped", &shipped).unwrap();
    let _config = Cleanup(format!(
        "resizectl delete pod high; systemctl stop resizelet-scheduler; cp /tmp/shipped {CONFIG}; systemctl restart resizelet"
    ));
    let allocatable = || ctl.get("node")["items"][0]["status"]["allocatable"]["cpu"].clone();
    fs::write(CONFIG, "allocatable: {cpu: 3}").unwrap();
    shell("systemctl reload resizelet");
    fs::write(CONFIG, "allocatable: {cpu: lots}").unwrap();
    shell("! systemctl reload resizelet");
    assert_mentions(&ctl.exits(1, "doctor"), &["FAIL  config", "lots"]);
    assert_eq!(allocatable(), "3");

    fs::write(CONFIG, "allocatable: {cpu: 3}\nscheduler: unix:///run/resizelet-scheduler/scheduler.sock")
        .unwrap();
    shell("systemctl restart resizelet resizelet-scheduler; systemctl reload resizelet-scheduler");
    let (_unit, _container, _spared) = (service("low", ""), docker_run("low-d", ""), service("spared", ""));
    ctl.ok("adopt low --unit low --cpu 1 --evictable");
    ctl.ok("adopt low-d --docker low-d --cpu 1 --evictable");
    ctl.ok("adopt spared --unit spared --cpu 500m");
    let high = ctl.run("high --cpu 500m --priority 9 -- sh -c 'touch /usr/writable && rm /usr/writable && exec sleep infinity'");
    ctl.ok("resize high --cpu 2500m --wait 2m");
    assert_eq!(
        [show("low", "ActiveState"), inspect("low-d", "{{.State.Running}}"), show("spared", "ActiveState")],
        ["inactive", "false", "active"]
    );
    assert_eq!(ctl.pod("low").0["status"]["reason"], "Preempted");
    assert_mentions(
        &fs::read_to_string(format!("/proc/{}/status", high.pid())).unwrap(),
        &["NoNewPrivs:\t0", "Seccomp:\t0"],
    );

    let journal = |fields: &str| {
        shell(&format!("journalctl --sync; journalctl --output cat --unit resizelet {fields}"))
    };
    assert_mentions(
        &journal("RESIZELET_POD=default/low RESIZELET_REASON=Preempted"),
        &["make room for the resize"],
    );
    assert_mentions(&journal(""), &["asks to resize default/high"]);

    // What the watchdog does to a daemon that hangs.
    assert_ne!(show("resizelet", "WatchdogTimestampMonotonic"), "0");
    shell("systemctl kill --signal ABRT --kill-whom main resizelet");
    eventually("it has started again", || {
        show("resizelet", "NRestarts") == "1" && show("resizelet", "ActiveState") == "active"
    });
    assert_eq!(ctl.pod("high").pid(), high.pid());
}

#[test]
fn a_user_has_a_daemon_of_their_own_and_the_package_has_its_manual() {
    let _user =
        Cleanup("loginctl disable-linger tester; systemctl stop user@1500; userdel --remove tester".into());
    shell(
        "useradd --create-home --uid 1500 tester; loginctl enable-linger tester; systemctl start user@1500",
    );
    let as_user = "setpriv --reuid 1500 --regid 1500 --init-groups env HOME=/home/tester XDG_RUNTIME_DIR=/run/user/1500";
    shell(&format!(
        "{as_user} systemctl --user start resizelet; {as_user} systemd-run --user --unit mine sleep infinity"
    ));
    let ctl = Ctl(format!("exec {as_user} resizectl"));
    ctl.ok("adopt mine --unit mine --cpu 300m --memory 64Mi");
    assert_eq!(ctl.pod("mine").cgroup().read("cpu.max"), "30000 100000");

    assert_mentions(
        &shell("man resizectl resizelet resizelet-scheduler"),
        &["resizectl adopt", "undo-trials", "--break-budgets"],
    );
    assert_mentions(
        &shell("bash -c '. /usr/share/bash-completion/completions/resizectl; complete -p resizectl'"),
        &["_resizectl"],
    );
}

#[test]
fn the_package_has_what_its_examples_need_and_names_one_socket_for_the_scheduler() {
    let shipped = shell("cd /usr/share/doc/resizelet/proto/resizelet; ls v1/*.proto scheduler/v1/*.proto");
    assert_mentions(
        &shipped,
        &["v1/service.proto", "v1/pod.proto", "v1/catalog.proto", "scheduler/v1/scheduler.proto"],
    );
    let sockets = shell(
        "grep -rho 'unix:///run/[a-z/-]*scheduler.sock' /usr/share/doc/resizelet /etc/resizelet \\
           /usr/lib/systemd/system/resizelet* | sort -u",
    );
    assert_eq!(sockets, "unix:///run/resizelet-scheduler/scheduler.sock");
}
