//! Nothing waits without end for a party that has stopped.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SIGCONT, SIGSTOP, SIGTERM};
use resizelet::v1;

use crate::harness::*;

/// The node's `resizectl`, which is ended with exit code 124 if it hangs.
fn ctl_that_cannot_hang(node: &Node) -> Ctl {
    Ctl(node.0.replace("exec resizectl", "exec timeout 60 resizectl"))
}

#[test]
fn a_log_that_nobody_reads_delays_nothing() {
    let mut node = Node::start();
    node.run("web --cpu 500m -- sleep infinity");
    node.daemon.stop(SIGTERM);
    let pipe = node.file("pipe");
    shell(&format!("mkfifo {}", pipe.display()));
    let mut unread =
        File::options().read(true).write(true).custom_flags(nix::libc::O_NONBLOCK).open(&pipe).unwrap();
    node.daemon = Daemon::spawn(&format!("{} 2>{}", node.script, pipe.display()));
    eventually("the daemon listens", || node.file("socket").exists());
    let ctl = ctl_that_cannot_hang(&node);

    ctl.ok("get pods");
    while unread.write(b"fills the pipe").is_ok() {}
    ctl.ok("resize web --cpu 1");
    assert_eq!(ctl.pod("web").cgroup().read("cpu.max"), "100000 100000");
    assert!(node.daemon.stop(SIGTERM).success());
}

#[test]
fn a_command_gives_up_on_a_paused_daemon() {
    let node = Node::start();
    node.run("web --cpu 500m -- sleep infinity");
    let ctl = ctl_that_cannot_hang(&node);
    while_paused(node.daemon.pid(), || {
        let commands = [
            ("wait --for=delete pod/web --timeout 3s", "5s"),
            ("get pods --request-timeout 1s", "1s"),
            ("run other --request-timeout 1s -- true", "1s"),
            ("logs web --follow --request-timeout 1s", "1s"),
        ];
        std::thread::scope(|scope| {
            for (command, time) in commands {
                let ctl = &ctl;
                scope.spawn(move || {
                    assert_mentions(&ctl.exits(1, command), &[&format!("no answer within {time}")])
                });
            }
        });
    });
    // A wait that is longer than the timeout is not ended while the daemon answers.
    assert_mentions(
        &ctl.exits(1, "wait --for=delete pod/web --timeout 8s --request-timeout 5s"),
        &["timed out waiting"],
    );
}

#[test]
fn a_paused_keeper_is_named_and_fails_only_the_calls_that_need_it() {
    let node = Node::start();
    node.run("web --cpu 500m -- sleep infinity");
    let (ctl, keeper) = (ctl_that_cannot_hang(&node), node.keeper().unwrap());
    signal(keeper, SIGSTOP);
    assert_mentions(
        &ctl.exits(1, "run late -- sleep infinity"),
        &["is stored", "the keeper has stopped reading"],
    );
    ctl.ok("resize web --cpu 1");
    assert_mentions(&ctl.exits(1, "doctor"), &["FAIL  keeper"]);
    assert_mentions(&ctl.exits(1, "delete pod web"), &["is stored", "the keeper has stopped reading"]);

    signal(keeper, SIGCONT);
    ctl.ok("wait --for=condition=Ready pod/late --timeout 50s");
    ctl.ok("wait --for=delete pod/web --timeout 50s");
    assert_mentions(&text_of(&ctl.output("doctor", "")), &["ok    keeper"]);
}

#[test]
fn idle_connections_leave_descriptors_for_a_trial() {
    let mut node = Node::start();
    let cgroup = node.run("db --cpu 1 --memory 256Mi -- workload hold 40").cgroup();
    cgroup.wait_for_memory("anon", 40);
    node.daemon.stop(SIGTERM);
    node.script = format!("ulimit -n 1024; {}", node.script);
    node.start_again();
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();

    let resize = node.command("resize db --memory 64Mi --trial 5s").spawn().unwrap();
    eventually("the trial has begun", || cgroup.read("memory.high") != "max");
    let mut idle: Vec<_> = (0..1100).map(|_| UnixStream::connect(node.file("socket")).unwrap()).collect();
    assert!(resize.wait_with_output().unwrap().status.success());
    assert_eq!((cgroup.mebibytes("memory.max"), &*cgroup.read("memory.high")), (64, "max"));
    assert!(fs::read_dir(format!("/proc/{}/fd", node.daemon.pid())).unwrap().count() < 256);

    idle.truncate(100);
    eventually("a new client is told of the limit", || {
        // This takes the place of the resize's own connection.
        idle.push(UnixStream::connect(node.file("socket")).unwrap());
        text_of(&node.output("get pods", ""))
            .contains("as many connections as its limit on open files allows (96)")
    });
}

#[tokio::test]
async fn a_recommendation_is_logged_with_its_caller() {
    let node = Node::start();
    let request = v1::RecommendPodRequest { name: "web".into(), ..Default::default() };
    node.client().await.recommend_pod(request).await.unwrap_err();
    node.daemon.wait_for_log(&["asks to recommend a size for default/web"]);
}
