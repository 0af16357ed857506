//! The installed package, with real systemd and real Docker. `integration/installed` installs it first.

mod adoption;
mod ceiling;
mod images;
mod owner_settings;
mod owners;
mod package;
mod podman;
mod reporting;
mod units;

use std::fs;

use crate::harness::*;

/// Runs its script when dropped.
struct Cleanup(String);

impl Drop for Cleanup {
    fn drop(&mut self) {
        shell(&format!("set +e; {}; true", self.0));
    }
}

fn ctl() -> Ctl {
    assert!(
        std::path::Path::new("/etc/resizelet-guest").exists(),
        "this test changes the machine, so it needs a guest"
    );
    Ctl("resizectl".into())
}

/// Starts `NAME.service`, which holds 60Mi.
fn service(name: &str, settings: &str) -> Cleanup {
    let (file, workload) = (format!("/run/systemd/system/{name}.service"), shell("command -v workload"));
    fs::write(&file, format!("[Service]\nExecStart={workload} hold 60\n{settings}\n")).unwrap();
    shell(&format!("systemctl daemon-reload; systemctl start {name}"));
    Cleanup(format!(
        "resizectl release {name}; systemctl stop {name}; rm -r {file} /run/systemd/system.control/{name}.*"
    ))
}

fn show(unit: &str, property: &str) -> String {
    shell(&format!("systemctl show --value --property {property} {unit}"))
}

fn docker_run(name: &str, flags: &str) -> Cleanup {
    shell(&format!(
        "docker run --detach --name {name} --network host --stop-signal KILL {flags} busybox /bin/busybox sleep 99999"
    ));
    Cleanup(format!("resizectl release {name}; docker rm --force {name}"))
}

fn inspect(name: &str, template: &str) -> String {
    shell(&format!("docker inspect --format '{template}' {name}"))
}

/// Waits until the pod has restarted `count` times and has its limits again.
#[track_caller]
fn restarted(ctl: &Ctl, name: &str, count: u32) -> Cgroup {
    let is_back =
        |pod: &PodJson| pod.container()["restartCount"] == count && pod.resize_conditions().is_empty();
    ctl.pod_when(name, "it has started again", is_back).cgroup()
}
