//! The three settings in which the daemon starts with no flags, the demo on a host without systemd,
//! and what needs swap.

mod disk;
mod memory;
mod units;

use nix::sys::signal::SIGKILL;
use serde_json::json;

use crate::harness::*;

/// Stops the units and removes the files that a test leaves.
struct Machine;

impl Machine {
    fn take() -> Self {
        assert!(
            std::path::Path::new("/etc/resizelet-guest").exists(),
            "this test changes the machine, so it needs a guest"
        );
        Self
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        shell("systemctl stop test-daemon 2>/dev/null || true");
        stop_as_at_shutdown("resizelet-workloads.service resizelet-keeper.service");
        shell(
            "rm -rf /run/systemd/system/resizelet*
             umount --lazy /var/lib/resizelet 2>/dev/null || true
             swapoff --all
             rm -rf /var/lib/resizelet /run/resizelet /run/systemd/system/user@.service.d",
        );
    }
}

/// A shutdown starts a unit that conflicts with the others, which stops even those that refuse `systemctl stop`.
fn stop_as_at_shutdown(units: &str) {
    shell(&format!(
        "systemd-run --quiet --service-type=oneshot -p 'Conflicts={units}' -p 'After={units}' true"
    ));
}

/// Runs and resizes `web`, and returns it.
fn run_and_resize_web(ctl: &Ctl) -> PodJson {
    let web = ctl.run("web --cpu 500m --memory 128Mi -- sleep infinity");
    ctl.ok("resize web --cpu 2 --memory 256Mi");
    assert_undisturbed(&web);
    web
}

#[track_caller]
fn assert_undisturbed(web: &PodJson) {
    let cgroup = Cgroup::of_process(web.pid());
    assert_eq!((&*cgroup.read("cpu.max"), cgroup.mebibytes("memory.max")), ("200000 100000", 256));
}

#[test]
fn as_root_under_systemd_workloads_get_a_unit_of_their_own() {
    let _machine = Machine::take();
    let ctl = Ctl("resizectl".into());
    let start = || {
        shell(
            "systemd-run --quiet --collect --service-type=notify --unit test-daemon \"$(command -v resizelet)\"",
        )
    };
    start();
    let web = run_and_resize_web(&ctl);
    assert!(
        web.cgroup().path().starts_with("/sys/fs/cgroup/system.slice/resizelet-workloads.service/resizelet/")
    );

    for disturbance in [
        "systemctl restart test-daemon",
        "systemctl daemon-reload",
        "systemctl set-property --runtime resizelet-workloads CPUWeight=200",
        "systemctl kill --signal KILL --kill-whom main resizelet-workloads",
        "systemctl kill --signal KILL resizelet-keeper",
    ] {
        shell(disturbance);
        ctl.ok("run other -- true");
        ctl.ok("delete pod other");
        assert_undisturbed(&web);
    }
    shell("systemctl kill --signal KILL test-daemon");
    eventually("the unit is gone", || {
        shell("systemctl show --value --property LoadState test-daemon") == "not-found"
    });
    start();
    assert_eq!(ctl.pod("web").pid(), web.pid());

    shell("systemctl stop test-daemon; rm -r /var/lib/resizelet");
    assert_mentions(&Daemon::refused("resizelet"), &["another state folder", "resizelet reset"]);
    assert_undisturbed(&web);
}

#[test]
fn pods_come_back_after_their_unit_was_stopped() {
    let _machine = Machine::take();
    let ctl = Ctl("resizectl".into());
    let mut daemon = Daemon::start("exec resizelet");
    let first = ctl.run("web --cpu 500m --restart Always -- sleep infinity");
    stop_as_at_shutdown("resizelet-workloads.service");
    // It must not start the pod again inside the stopped unit.
    assert_eq!(daemon.wait().code(), Some(1));
    assert_mentions(&daemon.log(), &["its unit stopped"]);
    assert!(!is_alive(first.pid()) && !first.cgroup().0.exists());

    let _daemon = Daemon::start("exec resizelet");
    let second = ctl.pod_when("web", "it runs again", |pod| pod.container()["restartCount"] == 1);
    assert_eq!(Cgroup::of_process(second.pid()).read("cpu.max"), "50000 100000");
}

#[test]
fn as_a_user_it_goes_through_the_users_manager() {
    let _machine = Machine::take();
    shell("useradd --create-home --uid 1500 tester");
    let as_user = "exec setpriv --reuid 1500 --regid 1500 --init-groups env HOME=/home/tester XDG_RUNTIME_DIR=/run/user/1500";
    let daemon = format!("{as_user} resizelet");
    assert_mentions(&Daemon::refused(&daemon), &["/run/user/1500", "--socket"]);

    let delegate = |controllers| {
        shell(&format!(
            "mkdir -p /run/systemd/system/user@.service.d
             printf '[Service]\\nDelegate=\\nDelegate={controllers}\\n' >/run/systemd/system/user@.service.d/test.conf
             systemctl daemon-reload
             loginctl enable-linger tester
             systemctl restart user@1500"
        ))
    };
    delegate("memory pids");
    assert_mentions(&Daemon::refused(&daemon), &["the cpu controller is not available", "user@.service"]);

    delegate("cpu memory pids");
    let mut running = Daemon::start(&daemon);
    let ctl = Ctl(format!("{as_user} resizectl"));
    let web = run_and_resize_web(&ctl);
    assert!(web.cgroup().path().contains("/user@1500.service/"));
    assert_mentions(&ctl.exits(2, "run other --user root -- true"), &["cannot run as user 0"]);
    units::assert_restarts_are_refused(&format!("{as_user} systemctl --user"));
    running.stop(SIGKILL);
    let _running = Daemon::start(&daemon);
    assert_eq!(ctl.pod("web").pid(), web.pid());
    ctl.ok("delete pod web");
    shell("test -f /home/tester/.local/state/resizelet/state.db; loginctl disable-linger tester");
}

#[test]
fn the_demo_runs_and_cleans_up_in_a_container() {
    let _machine = Machine::take();
    let container = Cgroup::fresh();
    let said = shell(&format!(
        "echo 0 >{}/cgroup.procs
         exec unshare --mount --cgroup sh -ec 'umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; mount -t tmpfs none /run
             /job/integration/run --programs /job/programs demo'",
        container.path()
    ));
    assert_mentions(&said, &["That was the demo"]);
    assert_eq!(shell(&format!("cd {} && ls -d */", container.path())), "resizelet-host/");
}

#[test]
fn without_systemd_it_makes_way_in_its_own_cgroup() {
    let _machine = Machine::take();
    // As a container runtime would set it up, in either cgroup namespace.
    for (namespace, remount) in
        [("", ""), ("--cgroup", "umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup;")]
    {
        let container = Cgroup::fresh();
        container.write("memory.max", "512M");
        let mut init = std::process::Command::new("sh")
            .arg("-ec")
            .arg(format!(
                "echo 0 >{}/cgroup.procs; exec unshare --mount {namespace} sh -ec \
                 '{remount} mount -t tmpfs none /run; mount -t tmpfs none /var/lib; exec sleep infinity'",
                container.path()
            ))
            .spawn()
            .unwrap();
        let pid = init.id().cast_signed();
        eventually("the container is set up", || {
            std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() == "sleep\n"
        });
        let enter = || {
            format!(
                "echo 0 >{}/cgroup.procs; exec nsenter --target {pid} --mount {namespace}",
                Cgroup::of_process(pid).path()
            )
        };

        let outside =
            || (container.limits(), std::fs::read_to_string(format!("/proc/{pid}/mountinfo")).unwrap());
        let before = outside();
        let mut daemon = Daemon::start(&format!("{} resizelet", enter()));
        let ctl = Ctl(format!("{} resizectl", enter()));
        let web = run_and_resize_web(&ctl);
        assert_eq!(ctl.get("node")["items"][0]["status"]["capacity"]["memory"], json!("512Mi"));
        assert!(Cgroup::of_process(web.pid()).0.starts_with(container.child("resizelet").0));

        daemon.stop(SIGKILL);
        let daemon = Daemon::start(&format!("{} resizelet", enter()));
        assert_eq!(ctl.pod("web").pid(), web.pid());
        assert_eq!(outside(), before);
        drop(daemon);
        container.kill();
        init.wait().unwrap();
    }
}

#[test]
fn swapped_memory_counts_and_swap_is_not_taken_from_a_workload_that_uses_it() {
    let _machine = Machine::take();
    let swap = tempfile::NamedTempFile::new().unwrap();
    shell(&format!("fallocate --length 256M {0}; mkswap --quiet {0}; swapon {0}", swap.path().display()));
    let mut node = Node::start();
    let without = node.run("without -- sleep infinity");
    assert_eq!(without.cgroup().read("memory.swap.max"), "0");
    let restart = |node: &mut Node, config: &str| {
        node.daemon.stop(SIGKILL);
        std::fs::write(node.file("config"), config).unwrap();
        node.start_again();
    };
    restart(&mut node, "memorySwap: {swapBehavior: UnlimitedSwap}");

    let db = node.run("db --memory 256Mi -- workload hold 100");
    db.cgroup().wait_for_memory("anon", 100);
    eventually("most of it is swapped out", || {
        let _ = std::fs::write(db.cgroup().0.join("memory.reclaim"), "20M");
        db.cgroup().mebibytes("memory.current") < 32
    });
    assert_mentions(&node.exits(5, "resize db --memory 64Mi"), &["Mi swapped"]);
    node.ok("resize db --memory 120Mi");
    restart(&mut node, "");
    assert_eq!([&db, &without].map(|pod| pod.cgroup().read("memory.swap.max")), ["max", "0"]);
    drop(node);
    shell("swapoff --all");
}

#[test]
fn a_timed_resize_follows_the_clock_when_it_is_set() {
    let _machine = Machine::take();
    let node = Node::start();
    let cgroup = node.run("web --cpu 500m -- sleep infinity").cgroup();
    // The second round shows that the daemon notices more than the first change.
    for _ in 0..2 {
        node.ok("resize web --cpu 1 --for 30m");
        // Until then, the daemon may look at the pod again because of its own writes.
        node.exits(1, "wait --for=delete pod/web --timeout 2s");
        shell("date --set '+1 hour'");
        eventually("the resize has ended", || cgroup.read("cpu.max") == "50000 100000");
    }
    shell("date --set '-2 hours'");
}
