//! The commands and flags that people know from kubectl.

use serde_json::json;

use crate::harness::*;

fn two_pods() -> Node {
    let node = Node::start();
    for name in ["a", "b"] {
        node.ok(&format!(
            "run {name} --cpu 100m --labels app=web -- sh -c 'echo from {name}; exec sleep infinity'"
        ));
    }
    node
}

#[test]
fn pods_are_edited_labelled_and_resized_by_names_and_by_labels() {
    let node = two_pods();
    let columns = "get pods --no-headers -o custom-columns=N:.metadata.name,T:.metadata.labels.tier,C:.spec.containers[0].resources.limits.cpu";
    let table = || node.ok(columns).split_whitespace().collect::<Vec<_>>().join(" ");
    node.ok("label pod a tier=front");
    assert_mentions(&node.exits(2, "label pod a tier=back"), &["--overwrite"]);
    node.ok("set resources -l app=web --limits cpu=300m");
    assert_eq!(table(), "a front 300m b <none> 300m");

    node.exits(1, "resize a missing --cpu 1");
    let editor = Ctl(format!("export EDITOR='sed -i s/300m/400m/\\;s/front/back/'; {}", node.0));
    editor.ok("edit pod a");
    let resize = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "b"},
        "spec": {"containers": [{"name": "b", "resources": {"limits": {"cpu": "500m"}}}]}});
    node.feed(0, "apply --subresource resize -f -", &resize.to_string());
    assert_eq!(table(), "a back 400m b <none> 500m");
    assert_eq!(node.pod("a").cgroup().read("cpu.max"), "40000 100000");

    node.ok("annotate pod a b note=x");
    node.ok("annotate pod b note-");
    let notes =
        r#"get pods -o jsonpath='{range .items[*]}{.metadata.name}={.metadata.annotations.note};{end}'"#;
    assert_eq!(node.ok(notes), "a=x;b=;");
    assert_mentions(&node.ok("events --for pod/a"), &["cpu limit 300m -> 400m"]);
    assert_mentions(&node.ok("get events"), &["cpu limit 300m -> 400m", "Pod resize completed: {"]);
}

#[test]
fn pods_are_listed_measured_read_and_completed() {
    let node = two_pods();
    assert_mentions(&node.ok("get all"), &["pod/a ", "pod/b "]);
    assert_eq!(node.get("pod a --subresource resize")["metadata"]["name"], "a");
    assert_mentions(&node.ok("top pods --interval 100ms"), &["CPU(cores)", "\na ", "\nb ", "Mi"]);
    assert_mentions(&node.ok("top node --interval 100ms"), &["MEMORY(%)"]);
    assert_mentions(&node.ok("version --request-timeout 100"), &["Client Version: v", "Server Version: v"]);

    eventually("both have logged", || node.ok("logs -l app=web --prefix").lines().count() == 2);
    let stamped = node.ok("logs a --timestamps --since 1h");
    let (time, line) = stamped.split_once(' ').unwrap();
    let later = time.parse::<jiff::Timestamp>().unwrap() + std::time::Duration::from_nanos(1);
    assert_eq!((line, &*node.ok(&format!("logs a --since-time {later}"))), ("from a\n", ""));

    let complete = |words: &str| {
        let script = format!(
            "source <(resizectl completion bash); COMP_WORDS=(resizectl {words} \"\"); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _resizectl_with_pods resizectl \"\"; echo ${{COMPREPLY[@]}}"
        );
        shell(&format!("RESIZELET_SOCKET={} bash -c '{script}'", node.file("socket").display()))
    };
    assert_eq!([complete("logs"), complete("delete pod a")], ["a b", "a b"]);
}
