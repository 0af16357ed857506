//! Limits in other cgroups than the one that resizelet sets.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_limit_above_the_root_is_named_and_never_moved() {
    let parent = Cgroup::fresh();
    let node = Node::start_in(&parent, "--allocatable cpu=4,memory=1Gi");
    let pod = node.run("web --cpu 200m --memory 64Mi -- sleep infinity");
    assert_eq!(pod.container()["effective"], json!(null));
    parent.write("memory.high", "200M");
    parent.write("cpu.max", "25000 50000");

    let above = parent.path();
    let memory = format!("it is stalled at 200Mi memory by memory.high of {above}, a cgroup above it");
    let cpu = format!("it is throttled at 500m cpu by cpu.max of {above}, a cgroup above it");
    for command in [
        "resize web --cpu 1 --memory 300Mi --dry-run",
        "resize web --cpu 1 --memory 300Mi",
        "describe pod web",
        "doctor",
    ] {
        assert_mentions(&node.ok(command), &[&memory, &cpu]);
    }
    let effective = node.pod("web").container()["effective"].clone();
    assert_eq!(effective["limits"], json!({"cpu": "500m", "memory": "200Mi"}));
    assert_eq!(
        effective["tighterLimits"][1],
        json!({"cgroupPath": above, "position": "Above", "file": "memory.high", "value": "200Mi"})
    );
    assert_mentions(&node.ok("get pods"), &["Limited"]);
    assert_mentions(&node.ok("top --interval 100ms"), &["200Mi", "Limited"]);
    assert_eq!((parent.mebibytes("memory.high"), &*parent.read("cpu.max")), (200, "25000 50000"));

    parent.write("memory.high", "max");
    parent.write("cpu.max", "max");
    assert_mentions(&node.ok("doctor"), &["ok    limits"]);
}
