//! The units that hold the workloads and their keeper, on a host without the package.

use nix::sys::signal::SIGTERM;

use super::*;

fn show(unit: &str, property: &str) -> String {
    shell(&format!("systemctl show --value --property {property} {unit}"))
}

#[track_caller]
pub fn assert_restarts_are_refused(systemctl: &str) {
    let said = shell(&format!("({systemctl} restart 'resizelet*') 2>&1 || true"));
    assert_mentions(
        &said,
        &["refused, unit resizelet-workloads.service", "refused, unit resizelet-keeper.service"],
    );
}

#[test]
fn a_restart_of_the_units_is_refused_and_a_reset_stops_them() {
    let _machine = Machine::take();
    let ctl = Ctl("resizectl".into());
    // These are the units as version 0.1.0 starts them. The second round has those of this version.
    shell(
        "systemd-run --quiet --collect --service-type=exec --unit resizelet-workloads -p 'Delegate=cpu memory' \
             -p OOMPolicy=continue -p RemainAfterExit=yes -p SuccessExitStatus=SIGKILL sleep infinity
         systemd-run --quiet --collect --service-type=exec --unit resizelet-keeper -p TimeoutStopSec=10 \
             \"$(command -v resizelet)\" keeper /var/lib/resizelet",
    );
    for _ in 0..2 {
        let mut daemon = Daemon::start("exec resizelet");
        let web = ctl.run("web -- sleep infinity");
        assert_restarts_are_refused("systemctl");
        assert!(is_alive(web.pid()));
        assert_eq!(show("resizelet-keeper", "OOMPolicy"), "continue");
        assert_mentions(&show("resizelet-workloads", "Conflicts"), &["shutdown.target"]);

        daemon.stop(SIGTERM);
        shell("resizelet reset");
        assert!(!is_alive(web.pid()));
        assert_eq!(show("resizelet-workloads", "ActiveState"), "inactive");
        assert_eq!(shell("find /run/systemd/system -name 'resizelet*'"), "");
    }
}

#[test]
fn an_oom_kill_of_a_probe_ends_nothing_else() {
    let _machine = Machine::take();
    let ctl = Ctl("resizectl".into());
    let _daemon = Daemon::start("exec resizelet");
    shell("systemctl set-property --runtime resizelet-keeper MemoryMax=24M");
    let container = json!({
        "name": "job",
        "command": ["sh", "-c", "trap 'exit 0' USR1; sleep infinity & wait"],
        "readinessProbe": {
            "exec": {"command": [shell("command -v workload"), "hold", "100"]},
            "timeoutSeconds": 100,
            "failureThreshold": 1,
        },
    });
    ctl.apply(0, json!({"name": "job"}), &json!({"restartPolicy": "OnFailure", "containers": [container]}));
    eventually("systemd has seen the kill", || {
        shell("journalctl --output cat --unit resizelet-keeper").contains("OOM killer")
    });
    assert_eq!(show("resizelet-keeper", "ActiveState"), "active");

    signal(ctl.pod("job").pid(), nix::sys::signal::SIGUSR1);
    let job = ctl.ended("job");
    assert_eq!((job.exit(), &job.container()["restartCount"]), ((0, "Completed"), &json!(0)));
}

#[test]
fn an_active_unit_that_has_lost_its_cgroup_is_started_again() {
    let _machine = Machine::take();
    Daemon::start("exec resizelet").stop(SIGTERM);
    shell("systemctl kill --signal KILL resizelet-workloads");
    eventually("its cgroup is gone", || show("resizelet-workloads", "ControlGroup").is_empty());
    assert_eq!(show("resizelet-workloads", "ActiveState"), "active");
    let _daemon = Daemon::start("exec resizelet");
    Ctl("resizectl".into()).ok("run web -- sleep infinity");
}
