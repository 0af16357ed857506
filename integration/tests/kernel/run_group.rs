//! What a member of `access.runGroup` may do, and what not.

use std::fs;

use nix::sys::signal::SIGHUP;
use serde_json::{Value, json};

use crate::harness::*;

/// Returns the `resizectl` of the members 4001 and 4002. The first may also use the namespace `team`.
fn members(node: &Node) -> [Ctl; 2] {
    fs::write(node.file("config"), "access: {runGroup: 4000, runNamespaces: {team: {users: [4001]}}}")
        .unwrap();
    signal(node.daemon.pid(), SIGHUP);
    let members = [4001, 4002].map(|uid| {
        let user = format!("setpriv --reuid {uid} --regid {uid} --groups 4000");
        Ctl(node.0.replace("exec resizectl", &format!("exec {user} resizectl")))
    });
    eventually("the config is in force", || members[0].output("get pods", "").status.success());
    members
}

#[test]
fn a_member_runs_as_itself_and_reaches_only_its_own_pods() {
    let node = Node::start();
    let [owner, other] = members(&node);
    let said = owner.feed(0, "run --stdin --rm -- sh -c 'cat /dev/stdin /proc/self/status; id -G'", "in\n");
    assert_mentions(
        &said,
        &["in\n", "Uid:\t4001\t4001\t4001", "NoNewPrivs:\t1", "CapEff:\t0000000000000000"],
    );
    assert!(said.ends_with("\n4001 4000\n"), "{said}");

    node.ok("run admins --cpu 100m -- sleep infinity");
    owner.ok("run own --cpu 100m --env SECRET=hunter2 -- sleep infinity");
    let manifest = owner.ok("get pod own -o json");
    let commands =
        ["resize POD --cpu 200m", "cancel POD", "park POD", "wake POD", "logs POD", "exec POD -- true"];
    for command in [&commands[..], &["label pod POD a=b", "delete pod POD"]].concat() {
        for (caller, pod) in [(&other, "own"), (&owner, "admins")] {
            assert_mentions(&caller.exits(1, &command.replace("POD", pod)), &["is not a pod of user"]);
        }
        if command.starts_with("delete") {
            assert_mentions(
                &other.feed(1, "apply -f -", &manifest.replace("4001", "4002")),
                &["is not a pod of user"],
            );
            assert!(manifest.contains("hunter2") && !other.ok("get pods -o json").contains("hunter2"));
            assert_mentions(&node.exits(1, "exec own -- true"), &["take over your terminal"]);
            node.ok("annotate pod own resizelet/memory-protection=none");
            owner.feed(0, "apply -f -", &manifest);
            assert_mentions(&node.ok("annotate pod own --list"), &["memory-protection=none"]);
        }
        owner.ok(&command.replace("POD", "own"));
    }
    assert_eq!(node.pod("admins").0["metadata"]["generation"], 1);
}

#[test]
fn what_reaches_beyond_a_member_is_refused() {
    let node = Node::start();
    let [member, other] = members(&node);
    node.ok("run lender --cpu 1 -- sleep infinity");
    member.ok("-n team run own --cpu 100m -- sleep infinity");
    member.ok("run own --cpu 100m --priority -1 -- sleep infinity");
    assert_mentions(&other.exits(1, "-n team run -- true"), &["may run pods only in: default"]);
    for (command, cause) in [
        ("run --user 0 -- true", "as user 0"),
        ("run --priority 1 -- true", "priority 1"),
        ("run --image busybox", "an image"),
        ("adopt db --unit db", "only an admin"),
        ("resize own --cpu 1 --from lender", "taking room from another pod"),
        ("join own 1", "moving another process"),
        ("annotate pod own resizelet/memory-protection=min", "only an admin"),
        ("create namespace more", "needs admin"),
    ] {
        let output = member.output(command, "");
        assert!(
            !output.status.success() && text_of(&output).contains(cause),
            "{command}: {}",
            text_of(&output)
        );
    }
    let fields: [(&str, Value); 3] = [
        ("resizeHook", json!({"command": ["true"]})),
        ("readinessProbe", json!({"tcpSocket": {"port": 1}})),
        ("image", json!("busybox")),
    ];
    for (field, value) in fields {
        let spec = json!({"containers": [{"name": "app", "command": ["true"], field: value}]});
        assert_mentions(&member.apply(1, json!({"name": "new"}), &spec), &["only an admin", field]);
    }
    // The daemon could enter this folder, and the member cannot.
    shell(&format!("mkdir -m 700 {0}; mkdir {0}/inner", node.file("private").display()));
    let hidden = format!("run --workdir {} -- true", node.file("private/inner").display());
    assert_mentions(&member.exits(2, &hidden), &["Permission denied"]);
    assert_eq!(node.ok("get pods -o name"), "pod/lender\npod/own\n");
}
