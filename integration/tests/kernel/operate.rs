//! Roles, reloads, TCP, metrics, `top` and `doctor`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use nix::sys::signal::{SIGHUP, SIGTERM};

use crate::harness::*;

fn reload(node: &Node, config: &str) -> (Option<i32>, String) {
    fs::write(node.file("config"), config).unwrap();
    let output =
        std::process::Command::new("sh").args(["-c", &format!("{} reload", node.script)]).output().unwrap();
    (output.status.code(), text_of(&output))
}

/// The rest of the line of the daemon's log that has `text`.
fn logged(node: &Node, text: &str) -> String {
    node.daemon.wait_for_log(&[text]);
    node.daemon.log().split_once(text).unwrap().1.lines().next().unwrap().to_owned()
}

#[test]
fn a_reload_takes_a_good_config_whole_and_a_bad_one_not_at_all() {
    let node = Node::start_in(&Cgroup::fresh(), "");
    assert_eq!(reload(&node, "allocatable: {cpu: 2}").0, Some(0));
    let web = node.run("web --cpu 1 -- sleep infinity");
    node.exits(4, "resize web --cpu 3");
    for (config, cause) in [
        ("maxPods: 0", "line 2"),
        ("nodeName: other", "needs a restart"),
        ("access: {readGroup: none-such}", "no group"),
    ] {
        let (code, said) = reload(&node, &format!("allocatable: {{cpu: 4}}\n{config}"));
        assert!(code == Some(2) && said.contains(cause), "{said}");
    }
    assert_eq!(web.cgroup().read("cpu.max"), "100000 100000");

    fs::write(node.file("config"), "allocatable: {cpu: 4}").unwrap();
    signal(node.daemon.pid(), SIGHUP);
    eventually("the resize is applied", || web.cgroup().read("cpu.max") == "300000 100000");
}

#[test]
fn a_group_may_read_and_another_may_resize() {
    let node = Node::start();
    node.run("web --cpu 1 --env PASSWORD=hunter2 -- sleep infinity");
    assert_eq!(reload(&node, "access: {readGroup: 4001, resizeGroup: 4002}").0, Some(0));
    let user = |groups| {
        Ctl(format!("setpriv --reuid 4000 {groups} resizectl --socket {}", node.file("socket").display()))
    };
    let (stranger, reader, resizer) = (
        user("--regid 4000 --clear-groups"),
        user("--regid 4001 --clear-groups"),
        user("--regid 4000 --groups 7,4002"),
    );

    assert_mentions(&stranger.exits(1, "get pods"), &["user 4000", "has no role"]);
    assert!(!reader.ok("get pod web -o yaml").contains("hunter2"));
    assert_mentions(&reader.exits(1, "resize web --cpu 2"), &["has the role read", "needs resize"]);
    resizer.ok("resize web --cpu 2");
    resizer.ok(r#"patch pod web --subresource resize --patch '{"spec":{"containers":[{"name":"web","resources":{"limits":{"cpu":3}}}]}}'"#);
    for command in [
        "run other -- true",
        "delete pod web",
        "logs web",
        "exec web -- true",
        "adopt x --cgroup /sys/fs/cgroup/x",
    ] {
        assert_mentions(&resizer.exits(1, command), &["needs admin"]);
    }
    assert!(logged(&node, "user 4000 (pid ").ends_with(") asks to resize default/web"));
    node.ok("run odd --cpu 100m -- true");
    node.exits(2, "delete namespace \"$(printf 'a\\033[2J\\nb')\"");
    node.daemon.wait_for_log(&["asks to delete the namespace"]);
    assert!(
        !node.daemon.log().contains('\x1b') && node.daemon.log().lines().all(|line| line.starts_with("20"))
    );
}

#[test]
fn a_controller_drives_it_over_mutual_tls() {
    let dir = tempfile::tempdir().unwrap();
    let recipe = include_str!("../../../docs/guides/fleet.md").split("```sh\n");
    let script: String = recipe
        .filter_map(|block| block.split("```").next())
        .filter(|block| block.contains("issue "))
        .collect();
    let path = dir.path().display();
    shell(&format!("cd {path}\n{script}"));
    let tls = |name: &str| {
        format!("--tls-cert {path}/{name}.crt --tls-key {path}/{name}.key --tls-ca {path}/ca.crt")
    };
    let node = Node::start_in(&Cgroup::fresh(), &format!("--listen 127.0.0.1:0 {}", tls("node-3")));
    let web = node.run("web --cpu 500m -- sleep infinity");
    assert_eq!(reload(&node, "access: {certificates: {controller: resize}}").0, Some(0));

    let remote =
        |name| Ctl(format!("resizectl --server {} {}", logged(&node, "serving the API on "), tls(name)));
    remote("controller").ok("resize web --cpu 1");
    assert_eq!(web.cgroup().read("cpu.max"), "100000 100000");
    assert_eq!(remote("controller").get("node")["items"][0]["metadata"]["name"], "node-3");
    assert_mentions(&remote("node-1").exits(1, "get pods"), &["certificate node-1", "has no role"]);
    assert_mentions(&remote("scheduler").exits(1, "get pods"), &["refused our certificate"]);
    node.daemon.wait_for_log(&["certificate controller (from 127.0.0.1:", "asks to resize default/web"]);
}

#[test]
fn metrics_top_and_doctor_show_what_the_node_is_doing() {
    let mut node = Node::start_in(
        &Cgroup::fresh(),
        "--allocatable cpu=4,memory=2Gi --metrics-listen 127.0.0.1:0 --scheduler unix:///none",
    );
    node.run("busy --cpu 200m --memory 64Mi -- workload spin");
    node.run("db --cpu 3 --memory 256Mi -- workload hold 60").cgroup().wait_for_memory("anon", 60);
    node.exits(3, "resize busy --cpu 2");
    let top = node.ok("top");
    assert_mentions(&top, &["3200m of 4 allocated", "Deferred"]);
    let busy: Vec<&str> =
        top.lines().find(|line| line.starts_with("busy")).unwrap().split_whitespace().collect();
    assert!(
        busy[1].starts_with("[#")
            && busy[3..5] == ["200m", "200m"]
            && busy[5] != "0%"
            && !top.contains('\x1b'),
        "{top}"
    );
    node.ok("resize db --cpu 1 --memory 100Mi");
    node.exits(5, "resize db --memory 32Mi");
    node.exits(4, "resize busy --cpu 64");

    let (mut stream, mut page) =
        (TcpStream::connect(logged(&node, "serving metrics on ")).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    assert_mentions(
        &page,
        &[
            "resizelet_container_requested_resizes_total{resource=\"cpu\",requirement=\"limits\",operation=\"increase\"} 2\n",
            "resizelet_pod_deferred_accepted_resizes_total{retry_trigger=\"pod_resized\"} 1\n",
            "resizelet_pod_deferred_resize_duration_seconds_count{resolution=\"accepted\",priority_bucket=\"normal\"} 1\n",
            "resizelet_pod_infeasible_resizes_total{reason_detail=\"insufficient_node_allocatable\"} 1\n",
            "resizelet_pod_pending_resizes{reason=\"infeasible\",priority_bucket=\"normal\"} 1\n",
            "resizelet_pod_resize_duration_milliseconds_count{success=\"true\"} 2\n",
            "resizelet_memory_holds_total{reason=\"pinned\"} 1\n",
            "resizelet_memory_trials_total 1\n",
            "resizelet_node_allocated_cpu_cores 3.0\n",
            "resizelet_scheduler_connected 0.0\n",
        ],
    );
    let alerted =
        include_str!("../../../examples/alerts.yaml").split(|c: char| !c.is_alphanumeric() && c != '_');
    alerted
        .filter(|word| word.starts_with("resizelet_"))
        .for_each(|name| assert_mentions(&page, &[&format!("\n{name}")]));

    assert_mentions(&node.ok("doctor"), &["ok    socket", "warn  scheduler", "ok    controllers"]);
    node.daemon.stop(SIGTERM);
    assert_mentions(&node.ok("doctor"), &["warn  socket", "ok    cgroups", "Start it"]);
}
