//! Faults that only a running daemon can find. `tests/cli.rs` has the others.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

#[test]
fn each_fault_gets_one_message_and_changes_nothing() {
    let node = Node::start();
    let web = node.run("web --cpu 1 --memory 64Mi -- sleep infinity");
    let everything = || {
        (
            node.get("pods"),
            node.get("events"),
            web.cgroup().limits(),
            shell(&format!("find {} -type d", node.root.path())),
        )
    };
    let before = everything();
    for (code, arguments, cause) in [
        (1, "resize nobody --cpu 1", "pod \"nobody\" not found"),
        (1, "get pod nobody", "not found"),
        (1, "delete pod nobody", "not found"),
        (1, "resize web -n other --cpu 1", "in namespace \"other\" not found"),
        (1, "run web -- true", "exists already"),
        (2, "resize web -c db --cpu 1", "no container \"db\""),
        (2, "resize web --requests cpu=2", "request (2) is above the limit (1)"),
        (2, "run new -- no-such-program", "\"no-such-program\" not found"),
        (2, "run new -- ./config", "not an executable file"),
    ] {
        let said = node.exits(code, arguments);
        assert_mentions(&said, &["error: ", cause]);
        assert_eq!(said.lines().count(), 1, "{said}");
    }
    assert_eq!(everything(), before);
}

#[test]
fn a_command_that_fails_only_at_exec_leaves_nothing_behind() {
    let node = Node::start();
    fs::write(node.file("script"), "#!/no/such/shell\n").unwrap();
    fs::set_permissions(node.file("script"), PermissionsExt::from_mode(0o700)).unwrap();
    assert_mentions(&node.exits(2, "run new --cpu 4 -- ./script"), &["interpreter"]);
    assert_mentions(
        &node.exits(2, "run new --cpu 4 --user 65534 -- ./script"),
        &["as user 65534", "Permission denied"],
    );
    assert_eq!(
        (node.ok("get pods -o name"), shell(&format!("find {} -name 'pod*'", node.root.path()))),
        (String::new(), String::new())
    );
}

#[test]
fn another_user_is_kept_out_by_the_socket_and_by_the_daemon() {
    let node = Node::start();
    let stranger = Ctl(format!(
        "setpriv --reuid 65534 --regid 65534 --clear-groups resizectl --socket {}",
        node.file("socket").display()
    ));
    assert_mentions(&stranger.exits(1, "get pods"), &["permission denied", "sudo"]);
    fs::set_permissions(node.file("socket"), PermissionsExt::from_mode(0o666)).unwrap();
    assert_mentions(&stranger.exits(1, "run new -- true"), &["user 65534", "has no role"]);
}
