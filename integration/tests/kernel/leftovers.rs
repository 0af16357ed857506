//! Memory that a pod leaves in tmpfs when it ends.

use nix::sys::signal::SIGKILL;

use crate::harness::*;

#[test]
fn what_an_ended_pod_has_left_stays_charged_and_named_until_it_is_freed() {
    let mut node = Node::start_in(&Cgroup::fresh(), "--allocatable cpu=1,memory=200Mi");
    let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let job = node.run(&format!("job --memory 150Mi -- fallocate --length 130M {}", file.path().display()));
    assert_eq!(node.ended("job").phase(), "Succeeded");
    let assert_charged = |node: &Node| {
        let refusal = node.exits(3, "run db --memory 180Mi -- sleep infinity");
        assert_mentions(&refusal, &["short by 110Mi", "130Mi from default/job"]);
    };
    assert_charged(&node);
    assert_mentions(&node.ok("get events"), &["MemoryLeftBehind", "has left 130Mi in tmpfs"]);

    node.ok("delete pod job");
    assert_charged(&node);
    node.daemon.stop(SIGKILL);
    node.start_again();
    assert_charged(&node);
    assert_mentions(&node.ok("doctor"), &["warn  leftovers", "130Mi from default/job"]);

    let db = node.run("db --memory 64Mi -- sleep infinity");
    node.exits(3, "resize db --memory 100Mi");
    file.as_file().set_len(100 * MI).unwrap();
    eventually("the deferred resize gets what was freed", || db.cgroup().mebibytes("memory.max") == 100);
    drop(file);
    node.ok("resize db --memory 200Mi --wait 2m");
    assert!(!job.cgroup().parent().0.exists());
}
