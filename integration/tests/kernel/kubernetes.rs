//! Manifests and commands as they are written for Kubernetes.

use std::fs;

use nix::sys::signal::SIGTERM;
use serde_json::{Value, json};

use crate::harness::*;

/// The files and restart counts of a pod, in the shape of `recorded`.
fn observe(node: &Node, name: &str, recorded: &Value) -> Value {
    let pod = node.pod_when(name, "it is ready", |pod| pod.statuses().all(|status| status["ready"] == true));
    let mut cgroups = recorded["cgroups"].clone();
    for (level, files) in cgroups.as_object_mut().unwrap() {
        let cgroup = if level == "pod" { pod.cgroup().parent() } else { pod.cgroup().parent().child(level) };
        files.as_object_mut().unwrap().iter_mut().for_each(|(file, value)| *value = cgroup.read(file).into());
    }
    let restarts: Value = pod
        .statuses()
        .map(|status| (status["name"].as_str().unwrap(), status["restartCount"].clone()))
        .collect();
    json!([cgroups, restarts])
}

#[test]
fn every_step_gives_what_a_real_kubelet_gave() {
    let recordings: Value =
        serde_json::from_str(include_str!("../../../tests/fixtures/kubelet-recordings.json")).unwrap();
    let [cpu, memory] =
        ["cpu", "memory"].map(|resource| recordings["allocatable"][resource].as_str().unwrap());
    let node = Node::start_in(&Cgroup::fresh(), &format!("--allocatable cpu={cpu},memory={memory}"));
    let mut steps = 0;
    for case in recordings["cases"].as_array().unwrap() {
        let name = case["name"].as_str().unwrap();
        let check = |recorded: &Value| {
            assert_eq!(
                observe(&node, name, recorded),
                json!([recorded["cgroups"], recorded["restarts"]]),
                "{name}: {recorded}"
            )
        };
        node.apply(0, json!({"name": name}), &case["spec"]);
        check(&case["start"]);
        for step in case["steps"].as_array().unwrap() {
            let code = [("Applied", 0), ("Rejected", 2), ("Infeasible", 4)]
                .iter()
                .find(|(outcome, _)| step["outcome"] == *outcome)
                .unwrap()
                .1;
            node.exits(code, &format!("patch pod {name} --subresource resize --patch '{}'", step["patch"]));
            check(step);
            steps += 1;
        }
        assert_eq!(node.pod(name).0["status"]["qosClass"], case["qosClass"]);
        node.ok(&format!("delete pod {name}"));
    }
    assert_eq!(steps, 24);
}

#[test]
fn the_example_of_two_processes_runs() {
    let node = Node::start();
    node.feed(0, "apply -f -", include_str!("../../../examples/web.yaml"));
    assert_eq!(node.pod("web").statuses().count(), 2);
}

#[test]
fn init_containers_and_sidecars_start_and_stop_in_order() {
    let node = Node::start();
    let container = |name: &str, script: &str| json!({"name": name, "workingDir": node.dir.path(), "command": ["sh", "-c", script]});
    let lasting = |name: &str| {
        let mut container = container(
            name,
            &format!("trap 'echo stop {name} >>order; exit' TERM; touch {name}; while :; do sleep 0.1; done"),
        );
        container["restartPolicy"] = if name == "app" { Value::Null } else { "Always".into() };
        container
    };
    let init = container("init", "until [ -e go ]; do sleep 0.1; done; echo init >>order");
    node.apply(0, json!({"name": "p"}), &json!({"initContainers": [lasting("first"), init, lasting("second")], "containers": [lasting("app")]}));
    assert_mentions(&node.ok("get pods"), &["1/3", "Init:1/3"]);
    assert_mentions(&node.exits(1, "logs p"), &["waiting to start"]);
    node.exits(1, "wait --for=condition=Ready pod/p --timeout 0");

    fs::write(node.file("go"), "").unwrap();
    node.ok("wait --for=condition=Ready pod/p --timeout 2m");
    eventually("all have set their traps", || {
        ["first", "second", "app"].iter().all(|name| node.file(name).exists())
    });
    node.ok("delete pod p");
    assert_eq!(fs::read_to_string(node.file("order")).unwrap(), "init\nstop app\nstop second\nstop first\n");
}

#[test]
fn classes_namespaces_and_selectors_work_together() {
    let mut node = Node::start();
    let pod = |name, tier, class, memory| {
        let spec = json!({"priorityClassName": class, "containers": [{"name": "app", "image": "x", "resources": {"requests": {"memory": memory}}}]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"tier": tier}}, "spec": spec})
    };
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000});
    let list = |last| {
        json!({"apiVersion": "v1", "kind": "List", "items": [pod("a", "db", "high", "1Gi"), class, pod("b", "web", "", "200Mi"), last]}).to_string()
    };

    assert_mentions(
        &node.feed(2, "apply -n team -f -", &list(pod("c", "web", "missing", "64Mi"))),
        &["no priority class"],
    );
    let valid = list(pod("c", "web", "", "64Mi"));
    for mode in ["client", "server"] {
        assert_mentions(
            &node.feed(0, &format!("apply -n team --dry-run={mode} -f -"), &valid),
            &["pod/c", "dry run"],
        );
    }
    assert_eq!(
        (node.ok("get pods -A -o name"), node.ok("get events -A -o name")),
        (String::new(), String::new())
    );
    node.exits(1, "get priorityclass high");

    node.ok("create namespace team");
    node.feed(0, "create -n team -f -", &valid);
    assert_mentions(&node.feed(1, "create -n team -f -", &valid), &["exists already"]);
    node.daemon.stop(SIGTERM);
    node.start_again();
    assert_eq!(node.get("priorityclass high")["value"], 1000);
    for (flags, names) in [
        ("-l tier=web", "b c"),
        ("-l 'tier notin (web)'", "a"),
        ("--field-selector metadata.name!=b,status.phase=Running", "a c"),
        ("--sort-by .spec.priority", "b c a"),
        ("--sort-by '.spec.containers[0].resources.requests.memory'", "c b a"),
    ] {
        assert_eq!(
            node.ok(&format!("get pods -n team {flags} -o jsonpath='{{.items[*].metadata.name}}'")),
            names
        );
    }
    assert_eq!(node.ok("delete pods -n team -l tier=web"), "pod/b deleted\npod/c deleted\n");
    node.ok("delete namespace team");
    assert_eq!(
        (node.ok("get pods -A -o name"), node.ok("get ns -o name")),
        (String::new(), "namespace/default\n".into())
    );
}

#[test]
fn the_nodes_memory_policy_throttles_a_leak_and_then_lets_it_go() {
    let mut node = Node::start();
    let configure = |node: &mut Node, config: &str| {
        fs::write(node.file("config"), config).unwrap();
        node.daemon.stop(SIGTERM);
        node.start_again();
    };
    configure(
        &mut node,
        "{memoryThrottlingFactor: 0.25, memoryReservationPolicy: TieredReservation, memoryThrottlingDeadline: 1s}",
    );
    let idle = node.run("idle --requests memory=32Mi --limits memory=160Mi -- sleep infinity").cgroup();
    let leak = node.run("leak --requests memory=32Mi --limits memory=160Mi -- workload hold 100");
    assert_eq!(
        [idle.mebibytes("memory.high"), idle.mebibytes("memory.low"), node.root.mebibytes("memory.low")],
        [64, 32, 64]
    );

    leak.cgroup().wait_for_memory("anon", 100);
    assert_mentions(&node.ok("get events leak"), &["MemoryThrottled", "MemoryThrottleLifted"]);
    assert_eq!((&*leak.cgroup().read("memory.high"), idle.mebibytes("memory.high")), ("max", 64));

    configure(&mut node, "");
    eventually("the policy is cleared", || {
        [idle.clone(), idle.parent(), idle.parent().parent(), node.root.clone()]
            .iter()
            .all(|cgroup| cgroup.limits()[3..] == ["max", "0", "0"])
    });
}
