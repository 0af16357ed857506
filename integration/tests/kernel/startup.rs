//! What the daemon finds when it starts, and what it refuses.

use nix::sys::signal::SIGTERM;
use serde_json::json;

use crate::harness::*;

fn another(root: &Cgroup, dir: &tempfile::TempDir) -> String {
    format!(
        "resizelet --config /dev/null --socket {0}/socket --state-dir {0}/state --cgroup-root {1}",
        dir.path().display(),
        root.path()
    )
}

#[test]
fn capacity_is_cut_down_by_limits_above_the_root() {
    let outer = Cgroup::fresh();
    outer.write("memory.max", "500M");
    outer.write("cgroup.subtree_control", "+cpu +memory");
    let inner = outer.make("inner");
    inner.write("cpu.max", "25000 50000");
    let mut node = Node::start_in(&inner, "");
    let status = &node.get("node")["items"][0]["status"];
    assert_eq!(status["capacity"], json!({"cpu": "500m", "memory": "500Mi"}));
    assert_eq!(status["allocatable"], json!({"cpu": "500m", "memory": "450Mi"}));

    eventually("the root keeps pods out of the reserve", || {
        node.root.read("memory.max") == (450 * MI).to_string()
    });
    node.daemon.stop(SIGTERM);
    node.start_again();
    assert_eq!(&node.get("node")["items"][0]["status"], status);

    assert_mentions(
        &Node::start_in(&outer, "--allocatable memory=1Gi").daemon.log(),
        &["WARN", "above the capacity"],
    );
}

#[test]
fn no_root_state_folder_or_socket_is_shared() {
    let mut node = Node::start();
    let web = node.run("web -- sleep infinity");
    let dir = tempfile::tempdir().unwrap();
    let elsewhere = Cgroup::fresh().child("root");
    for (script, cause) in [
        (another(&node.root, &dir), "another resizelet is using the cgroup root"),
        (another(&node.root.child("inside"), &dir), "another resizelet is using the cgroup root"),
        (another(&node.root.parent(), &dir), "another resizelet is using the cgroup root"),
        (another(&elsewhere, &node.dir), "another resizelet is using the state folder"),
        (
            another(&elsewhere, &dir)
                .replace(&format!("{}/socket", dir.path().display()), node.file("socket").to_str().unwrap()),
            "is listening there",
        ),
    ] {
        assert_mentions(&Daemon::refused(&script), &[cause]);
    }
    assert_eq!(node.pod("web"), web);

    node.daemon.stop(SIGTERM);
    assert_mentions(&Daemon::refused(&another(&node.root, &dir)), &["holds pods of the state folder"]);
    assert_mentions(&Daemon::refused(&another(&elsewhere, &node.dir)), &["Start with --cgroup-root"]);
    assert!(is_alive(web.pid()) && !elsewhere.0.exists());
}

#[test]
fn an_unfit_root_is_explained() {
    let dir = tempfile::tempdir().unwrap();
    let half = Cgroup::fresh();
    half.write("cgroup.subtree_control", "+memory");
    let occupied = Cgroup::fresh();
    let root = occupied.child("root");
    for (script, causes) in [
        (
            another(&half.make("parent").child("root"), &dir),
            ["the cpu controller is not available", "cgroup.subtree_control"],
        ),
        (
            format!("echo 0 >{}/cgroup.procs; {}", occupied.path(), another(&root, &dir)),
            ["holds processes", "--cgroup-root"],
        ),
        (another(&root.child("deeper"), &dir), ["No such file", root.path()]),
        (another(&Cgroup(dir.path().join("plain")), &dir), ["not on a cgroup v2 file system"; 2]),
    ] {
        assert_mentions(&Daemon::refused(&script), &causes);
    }

    let own = tempfile::tempdir().unwrap();
    std::os::unix::fs::chown(own.path(), Some(65534), None).unwrap();
    let as_nobody = format!("setpriv --reuid 65534 --regid 65534 --clear-groups {}", another(&root, &own));
    assert_mentions(&Daemon::refused(&as_nobody), &["Permission denied", "Run resizelet as root"]);
    assert!(!root.0.exists());
}
