//! What reaches the cgroup files, and what `resizectl` says of it.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_resize_reaches_container_and_pod_and_keeps_the_process() {
    let node = Node::start();
    let web = node.run("web --cpu 500m --memory 256Mi -- sleep infinity");
    let (container, pod) = (web.cgroup(), web.cgroup().parent());
    assert_eq!(
        pod.0,
        node.root.0.join(format!("burstable/pod{}", web.0["metadata"]["uid"].as_str().unwrap()))
    );
    assert_eq!(container.limits(), ["50000 100000", "59", "268435456", "max", "0", "0"]);
    assert_eq!([container.read("memory.swap.max"), container.read("memory.oom.group")], ["0", "1"]);

    assert_eq!(
        node.ok("resize web --cpu 2 --memory 1Gi"),
        "pod/web resized: cpu 500m -> 2, memory 256Mi -> 1Gi\n"
    );
    assert_eq!(container.limits(), ["200000 100000", "174", "1073741824", "max", "0", "0"]);
    assert_eq!(pod.limits(), ["200000 100000", "79", "1073741824", "max", "0", "0"]);
    assert_eq!(pod.parent().read("cpu.weight"), "79");
    assert_eq!(node.ok("resize web --cpu 2"), "pod/web unchanged\n");

    let after = node.pod("web");
    let size = json!({"cpu": "2", "memory": "1Gi"});
    assert_eq!(
        [&after.container()["allocatedResources"], &after.container()["resources"]["limits"]],
        [&size; 2]
    );
    assert_eq!([&after.0["metadata"]["generation"], &after.0["status"]["observedGeneration"]], [2, 2]);
    assert_eq!(
        (&after.container()["containerID"], container.pids()),
        (&web.container()["containerID"], vec![web.pid()])
    );

    node.ok("resize web --limits cpu=none,memory=none");
    assert_eq!(pod.limits(), ["max 100000", "79", "max", "max", "0", "0"]);
    assert_mentions(&node.ok("describe pod web"), &["Desired", "Memory Usage:", "ResizeCompleted"]);
}

#[test]
fn values_that_the_kernel_rounds_still_complete() {
    let node = Node::start();
    let cgroup = node.run("web --cpu 1 -- sleep infinity").cgroup();
    cgroup.write("cpu.max.burst", 50_000);
    node.ok("resize web --cpu 5m --memory 100M");
    assert_eq!(
        [cgroup.read("cpu.max"), cgroup.read("cpu.max.burst"), cgroup.read("memory.max")],
        ["1000 100000", "1000", "99999744"]
    );
    // The kernel's greatest quota includes the burst.
    cgroup.write("cpu.max.burst", 0);
    node.ok("resize web --limits cpu=175921860444m,memory=9223372036854775807");
    assert_eq!([cgroup.read("cpu.max"), cgroup.read("memory.max")], ["17592186044400 100000", "max"]);
}

#[test]
fn admission_answers_with_exit_codes_and_conditions() {
    let node = Node::start();
    let cgroup = node.run("web --cpu 1 -- sleep infinity").cgroup();
    node.ok("run job --cpu 2 -- sh -c 'until [ -e done ]; do sleep 0.2; done'");

    assert_mentions(&node.exits(4, "resize web --cpu 5"), &["Infeasible", "the whole node has 4"]);
    assert_eq!(node.pod("web").resize_conditions(), ["Pending/Infeasible@2"]);
    assert_mentions(
        &node.exits(3, "resize web --cpu 3 --wait 100ms"),
        &["Deferred", "short by 1", "at most 2 cpu"],
    );
    assert_eq!(node.pod("web").resize_conditions(), ["Pending/Deferred@3"]);
    assert_mentions(&node.ok("describe node"), &["Deferred resizes", "short by 1"]);
    assert_mentions(&node.exits(3, "run late --cpu 2 -- true"), &["does not fit now"]);
    assert_mentions(&node.exits(4, "run huge --memory 1Ti -- true"), &["Infeasible"]);
    assert_eq!(
        (node.ok("get pods -o name"), cgroup.read("cpu.max")),
        ("pod/job\npod/web\n".into(), "100000 100000".into())
    );

    std::fs::write(node.file("done"), "").unwrap();
    node.pod_when("web", "the resize is applied", |pod| pod.resize_conditions().is_empty());
    assert_eq!(cgroup.read("cpu.max"), "300000 100000");
    let events = node.get("events web");
    let reasons: Vec<_> = events["items"].as_array().unwrap().iter().map(|event| &event["reason"]).collect();
    assert_eq!(reasons[2..], ["ResizeInfeasible", "ResizeDeferred", "ResizeStarted", "ResizeCompleted"]);
}

#[test]
fn a_manifest_applied_again_resizes_its_containers() {
    let node = Node::start();
    let spec = |[a, b]: [[&str; 2]; 2]| {
        let container = |name, [cpu, memory]: [&str; 2]| json!({"name": name, "command": ["sleep", "infinity"], "resources": {"limits": {"cpu": cpu, "memory": memory}}});
        json!({"containers": [container("a", a), container("b", b)]})
    };
    assert_eq!(
        node.apply(0, json!({"name": "pair"}), &spec([["1", "64Mi"], ["2", "128Mi"]])),
        "pod/pair created\n"
    );
    let pod = node.pod("pair").cgroup().parent();
    let pids = || ["a", "b"].map(|name| pod.child(name).pids());
    let before = pids();
    assert_eq!(pod.parent().0, node.root.0);

    node.apply(0, json!({"name": "pair"}), &spec([["2", "256Mi"], ["500m", "64Mi"]]));
    let limits = [pod.child("a"), pod.child("b"), pod.clone()]
        .map(|cgroup| (cgroup.read("cpu.max"), cgroup.mebibytes("memory.max")));
    assert_eq!(
        limits,
        [("200000 100000".into(), 256), ("50000 100000".into(), 64), ("250000 100000".into(), 320)]
    );
    assert_mentions(&node.exits(2, "resize pair --cpu 1"), &["name one (resizectl takes -c): a, b"]);
    assert_mentions(&node.exits(2, "resize pair -c a --limits cpu=3"), &["from Guaranteed to Burstable"]);
    assert_eq!(node.feed(0, "apply -f -", &node.ok("get pod pair -o yaml")), "pod/pair unchanged\n");
    assert_eq!(pids(), before);

    node.feed(0, "delete -f -", &node.ok("get pods -o json"));
    assert!(!pod.0.exists() && !before.iter().flatten().any(|&pid| is_alive(pid)));
}

#[test]
fn annotations_set_high_min_and_low() {
    let node = Node::start();
    let resources = json!({"requests": {"memory": "256Mi"}, "limits": {"memory": "512Mi"}});
    let spec =
        json!({"containers": [{"name": "app", "command": ["sleep", "infinity"], "resources": resources}]});
    let apply = |protection, factor| {
        let annotations =
            json!({"resizelet/memory-protection": protection, "resizelet/memory-throttling-factor": factor});
        node.apply(0, json!({"name": "db", "annotations": annotations}), &spec)
    };
    assert_mentions(&apply("low", "0.9"), &["warning", "memory.low is 0 in"]);
    let container = node.pod("db").cgroup();
    let upwards = |file| {
        [container.clone(), container.parent(), node.root.child("burstable"), node.root.clone()]
            .map(|cgroup| cgroup.mebibytes(file))
    };
    assert_eq!((&*container.read("memory.high"), upwards("memory.low")), ("510025728", [256; 4]));

    apply("min", "0.5");
    assert_eq!(
        (container.mebibytes("memory.high"), upwards("memory.min"), upwards("memory.low")),
        (384, [256; 4], [0; 4])
    );
    node.ok("resize db --requests memory=128Mi");
    assert_eq!((container.mebibytes("memory.high"), upwards("memory.min")), (320, [128; 4]));
    apply("none", "none");
    assert_eq!((&*container.read("memory.high"), upwards("memory.min")), ("max", [0; 4]));
}
