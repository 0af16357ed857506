//! Workloads whose usage at one moment does not show whether a lower limit would harm them.

use crate::harness::*;

#[test]
fn a_climb_that_is_still_far_below_the_limit_is_held() {
    let node = Node::start();
    let db = node.run("db --memory 256Mi -- workload climb 666");
    // By then it is older than the window.
    db.cgroup().wait_for_memory("anon", 7);
    assert_mentions(&node.exits(5, "resize db --memory 48Mi"), &["kept climbing"]);
    assert_eq!((db.cgroup().mebibytes("memory.max"), is_alive(db.pid())), (256, true));
}

#[test]
fn read_calls_that_no_longer_fit_are_held_or_reported() {
    let node = Node::start();
    node.run("db --memory 256Mi -- sh -c 'dd if=/dev/zero of=data bs=1M count=100 conv=fsync; touch done; exec workload random-reads data'");
    eventually("the file is written", || node.file("done").exists());
    // Which of the two it is depends on how long the machine's disk makes it wait.
    let output = node.output("resize db --memory 32Mi", "");
    let expected = if output.status.success() { "no longer fit its cache" } else { "thrashed" };
    assert_mentions(&text_of(&output), &[expected]);
}

#[test]
fn lazily_freed_memory_holds_a_decrease_only_if_it_is_in_use_again() {
    let node = Node::start();
    for (name, flag, code, limit) in [("freed", "", 0, 64), ("reused", "--reuse", 5, 300)] {
        let db = node.run(&format!("{name} --memory 300Mi -- workload free-lazily 150 {flag}"));
        eventually("it has freed its memory", || node.ok(&format!("logs {name}")).contains("ready"));
        node.exits(code, &format!("resize {name} --memory 64Mi"));
        assert_eq!((db.cgroup().mebibytes("memory.max"), is_alive(db.pid())), (limit, true));
    }
    // Here the usage is under the limit, and only the margin is missing.
    node.run("close --memory 300Mi -- workload free-lazily 60 --reuse");
    eventually("it has reused its memory", || node.ok("logs close").contains("ready"));
    assert_mentions(&node.exits(5, "resize close --memory 63Mi --trial 0"), &["anonymous"]);
}
