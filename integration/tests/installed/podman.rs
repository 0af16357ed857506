//! Podman's containers, as root and as a user, and the units that Quadlet makes of them.

use super::*;

const RUN: &str = "podman run --detach --network host --stop-signal KILL";
const SLEEP: &str = "--rootfs /run/sleeper /bin/busybox sleep 99999";

fn root_folder() -> Cleanup {
    shell("mkdir -p /run/sleeper/bin; cp /bin/busybox /run/sleeper/bin");
    Cleanup("rm -r /run/sleeper".into())
}

#[test]
fn podman_and_docker_each_keep_the_limits_of_a_container_of_the_same_name() {
    let (ctl, _root, _docker) = (ctl(), root_folder(), docker_run("twin", "--memory 100m"));
    let _podman = Cleanup(
        "resizectl release other; podman rm --force twin; systemctl stop podman.socket podman".into(),
    );
    shell(&format!("{RUN} --name twin --memory 200m {SLEEP}"));
    assert_mentions(&ctl.exits(1, "adopt other --podman twim"), &["did you mean", "twin"]);
    ctl.ok("adopt twin --docker twin");
    ctl.ok("adopt other --podman twin --cpu 500m --memory 64Mi");
    let record = || shell("podman inspect --format '{{.HostConfig.Memory}}' twin");
    assert_eq!(
        [record(), inspect("twin", "{{.HostConfig.Memory}}")],
        [64 * MI, 100 * MI].map(|bytes| bytes.to_string())
    );
    assert_eq!(show("podman.socket", "ActiveState"), "inactive");

    shell("podman restart twin");
    assert_eq!(restarted(&ctl, "other", 1).mebibytes("memory.max"), 64);
    shell("systemctl start podman.socket");
    ctl.ok("resize other --memory 300Mi --wait 2m");
    assert_eq!((record(), ctl.pod("other").cgroup().mebibytes("memory.max")), ((300 * MI).to_string(), 300));
}

#[test]
fn the_limit_of_podmans_inner_cgroup_grows_too() {
    let (ctl, _root) = (ctl(), root_folder());
    let _podman = Cleanup("resizectl release leaper; podman rm --force leaper".into());
    shell(&format!("{RUN} --name leaper --memory 32m --memory-swap 32m {SLEEP}"));
    let said = ctl.ok("adopt leaper --podman leaper --memory-ceiling 1Gi");
    assert!(!said.contains("tighter limit"), "{said}");
    let scope = ctl.pod("leaper").cgroup();
    shell(&format!("echo 0 >{}/container/cgroup.procs; exec workload take touch 200", scope.path()));
    assert_eq!(ctl.pod("leaper").0["status"]["adoption"]["oomKills"], 0);
}

#[test]
fn a_rule_adopts_a_podman_container_that_starts_later_and_gives_its_room_back() {
    let (ctl, _root) = (ctl(), root_folder());
    let _rest = Cleanup("resizectl release rule/jobs; podman rm --force jobs-1 jobs-2".into());
    ctl.ok("adopt jobs --podman 'jobs-*' --cpu 1500m");
    shell(&format!("{RUN} --name jobs-1 {SLEEP}"));
    eventually("the first is adopted", || ctl.ok("get pods").contains("jobs-1"));
    shell(&format!("{RUN} --name jobs-2 {SLEEP}"));
    eventually("the second is reported", || ctl.ok("get rules").contains("podman:jobs-2"));
    assert_eq!(shell("podman inspect --format '{{.State.Status}}' jobs-2"), "running");

    shell("podman rm --force jobs-1");
    eventually("the second has the room", || ctl.ok("get pods").contains("jobs-2"));
    ctl.ok("wait --for=resized pod/jobs-2 --timeout 2m");
    assert_eq!(ctl.pod("jobs-2").cgroup().read("cpu.max"), "150000 100000");
}

#[test]
fn a_quadlet_is_one_workload_whose_limits_outlast_its_container() {
    let (ctl, _root, file) = (ctl(), root_folder(), "/etc/containers/systemd/quad.container");
    let _unit =
        Cleanup(format!("resizectl release quad; systemctl stop quad; rm {file}; systemctl daemon-reload"));
    shell("mkdir -p /etc/containers/systemd");
    let lines = "Rootfs=/run/sleeper\nExec=/bin/busybox sleep 99999\nNetwork=host\nStopSignal=KILL";
    fs::write(file, format!("[Quadlet]\nDefaultDependencies=false\n[Container]\n{lines}\n")).unwrap();
    shell("systemctl daemon-reload; systemctl start quad");
    let listed = ctl.ok("discover");
    let container = listed.lines().find(|line| line.starts_with("podman:systemd-quad ")).unwrap_or(&listed);
    assert_mentions(container, &["unit:quad.service"]);

    // Each start of the unit makes the container anew.
    ctl.ok("adopt quad --podman systemd-quad --memory 100Mi");
    shell("systemctl restart quad");
    assert_eq!(restarted(&ctl, "quad", 1).mebibytes("memory.max"), 100);
    ctl.ok("release quad");

    ctl.ok("adopt quad --unit quad --cpu 500m --memory 200Mi");
    shell("systemctl restart quad");
    assert_eq!(restarted(&ctl, "quad", 1).mebibytes("memory.max"), 200);
}

#[test]
fn a_users_daemon_adopts_and_resizes_a_rootless_container() {
    let _root = root_folder();
    let as_user = "setpriv --reuid pat --regid pat --init-groups env -C / HOME=/home/pat XDG_RUNTIME_DIR=/run/user/2000";
    let _user = Cleanup(format!(
        "{as_user} podman rm --force own; loginctl disable-linger pat; systemctl stop user-2000.slice"
    ));
    shell(
        "useradd --create-home --uid 2000 pat; loginctl enable-linger pat; systemctl start user@2000; chown -R pat /run/sleeper",
    );
    shell(&format!(
        "{as_user} systemctl --user start resizelet; {as_user} {RUN} --name own --memory 200m {SLEEP}"
    ));
    let ctl = Ctl(format!("{as_user} resizectl"));
    assert_mentions(&ctl.ok("discover"), &["podman:own"]);
    ctl.ok("adopt own --podman own --cpu 500m --memory 64Mi");
    ctl.ok("resize own --memory 100Mi --wait 2m");
    let cgroup = ctl.pod("own").cgroup();
    assert!(cgroup.path().contains("/user@2000.service/"), "{}", cgroup.path());
    assert_eq!((cgroup.read("cpu.max"), cgroup.mebibytes("memory.max")), ("50000 100000".into(), 100));
    assert_eq!(
        shell(&format!("{as_user} podman inspect --format '{{{{.HostConfig.Memory}}}}' own")),
        (100 * MI).to_string()
    );
}
