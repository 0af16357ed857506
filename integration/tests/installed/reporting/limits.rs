//! What resizelet reports of units and containers is what the kernel enforces.

use serde_json::json;

use super::*;

#[test]
fn a_slice_a_units_own_settings_and_podmans_inner_cgroup_are_named_as_tighter_limits() {
    let ctl = ctl();
    let _slice = Cleanup("systemctl revert tight.slice".into());
    let _unit = service("tight", "Slice=tight.slice\nMemoryMax=70M\nMemoryHigh=90M\nAllowedCPUs=0");
    shell("systemctl set-property --runtime tight.slice MemoryMax=80M");
    ctl.ok("adopt tight --unit tight --cpu 1");
    assert_eq!(ctl.pod("tight").container()["effective"], json!(null));
    let unit = "/sys/fs/cgroup/tight.slice/tight.service, its own cgroup";
    let named = [
        "killed at 80Mi memory by memory.max of /sys/fs/cgroup/tight.slice, a cgroup above it",
        &format!("stalled at 90Mi memory by memory.high of {unit}"),
        &format!("confined to 1 cpu by cpuset.cpus of {unit}"),
    ];
    for command in ["resize tight --cpu 1500m --memory 300Mi", "describe pod tight", "doctor"] {
        assert_mentions(&ctl.ok(command), &named);
    }
    assert_eq!(ctl.pod("tight").container()["effective"]["limits"], json!({"cpu": "1", "memory": "80Mi"}));
    assert_eq!([show("tight.slice", "MemoryMax"), show("tight", "MemoryHigh")], ["83886080", "94371840"]);

    let (scope, _container) = podman_scope("inner", "--memory 80m");
    let said = ctl.ok(&format!("adopt inner --unit {scope} --memory 300Mi"));
    assert_mentions(
        &said,
        &["killed at 80Mi memory by memory.max", &format!("{scope}/container, a cgroup below")],
    );
    assert_eq!(ctl.pod("inner").container()["effective"]["limits"], json!({"memory": "80Mi"}));
}

#[test]
fn the_actual_limit_is_the_kernels_after_an_edit_through_the_owner() {
    let (ctl, _unit) = (ctl(), service("edited", ""));
    ctl.ok("adopt edited --unit edited --memory 200Mi");
    shell("systemctl set-property --runtime edited MemoryMax=120M");
    let pod =
        ctl.pod_when("edited", "the edit is seen", |pod| pod.0["status"]["adoption"]["drifted"] == true);
    assert_eq!(pod.container()["resources"]["limits"]["memory"], "120Mi");
    for command in ["get pods", "top --interval 100ms"] {
        assert_mentions(&ctl.ok(command), &["120Mi", "Drifted"]);
    }
    assert_mentions(&ctl.ok("doctor"), &["pod edited has drifted", "120Mi instead of 200Mi"]);
    assert_mentions(&ctl.ok("resize edited --memory 200Mi"), &["resized: memory 120Mi -> 200Mi"]);

    pod.cgroup().write("memory.max", "150M");
    assert_mentions(&ctl.ok("resize edited --memory 200Mi"), &["resized: memory 150Mi -> 200Mi"]);
    assert_eq!(pod.cgroup().mebibytes("memory.max"), 200);
}
