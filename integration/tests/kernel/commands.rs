//! The commands that wait, follow and reach into containers.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{SIGINT, SIGKILL, SIGTERM};
use serde_json::json;

use crate::harness::*;

fn spawn(node: &Node, arguments: &str) -> Child {
    node.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Reads a running command's output up to the first line that has `part`.
fn read_until(reader: &mut impl BufRead, part: &str) {
    assert!(reader.lines().any(|line| line.unwrap().contains(part)), "it ended without printing {part:?}");
}

#[test]
fn wait_and_watch_follow_a_resize_and_cancel_withdraws_one() {
    let node = Node::start();
    let web = node.run("web --cpu 1 --memory 128Mi -- workload hold 60").cgroup();
    node.ok("run big --cpu 3 -- sleep infinity");
    let [mut pods, mut events] = ["get pod web -w", "get events -w"].map(|arguments| spawn(&node, arguments));
    let [mut rows, mut news] =
        [&mut pods, &mut events].map(|child| BufReader::new(child.stdout.take().unwrap()));
    read_until(&mut rows, "Running");

    node.exits(3, "resize web --cpu 2");
    read_until(&mut rows, "Deferred");
    assert_mentions(&node.exits(1, "wait --for=resized pod/web --timeout 100ms"), &["timed out", "Deferred"]);
    assert_mentions(&node.ok("cancel web"), &["cancelled"]);
    assert_mentions(&node.ok("cancel web"), &["no resize"]);

    node.exits(3, "resize web --cpu 3");
    let waits = ["wait --for=resized pod/web --timeout 2m", "wait --for=delete pod/big --timeout 2m"]
        .map(|arguments| spawn(&node, arguments));
    node.ok("delete pod big");
    assert!(waits.into_iter().all(|mut child| child.wait().unwrap().success()));
    assert_eq!(web.read("cpu.max"), "300000 100000");
    read_until(&mut news, "ResizeCompleted");

    web.wait_for_memory("anon", 60);
    let before = (node.get("pods"), node.get("events"), web.limits());
    assert_mentions(
        &node.exits(5, "resize web --cpu 1 --memory 32Mi --dry-run"),
        &["check usage, write", "cpu.max", "anonymous"],
    );
    assert_eq!((node.get("pods"), node.get("events"), web.limits()), before);
    node.exits(5, "resize web --cpu 1 --memory 32Mi");
    node.ok("cancel web");
    assert_eq!(
        node.pod("web").0["spec"]["containers"][0]["resources"]["limits"],
        json!({"cpu": "1", "memory": "128Mi"})
    );
    for mut child in [pods, events] {
        child.kill().and_then(|()| child.wait()).unwrap();
    }
}

#[test]
fn logs_are_followed_to_the_end_and_capped() {
    let node = Node::start();
    node.ok("run job -- sh -c 'echo one; until [ -e go ]; do sleep 0.1; done; echo two >&2; sleep 0.2; printf three'");
    let mut follower = spawn(&node, "logs job -f");
    let mut output = BufReader::new(follower.stdout.take().unwrap());
    read_until(&mut output, "one");
    fs::write(node.file("go"), "").unwrap();
    let rest = std::io::read_to_string(output).unwrap();
    assert!(follower.wait().unwrap().success() && rest.contains("two\n") && rest.contains("three"), "{rest}");
    assert_eq!(node.ok("logs job"), format!("one\n{rest}"));

    node.ok("run loud -- sh -c 'head -c 30M /dev/zero; echo; echo last'");
    node.ended("loud");
    assert_mentions(&node.ok("logs loud --tail 1"), &["last\n"]);
    assert_mentions(&node.ok("logs loud >/dev/null"), &["output is missing"]);
    let kept: u64 =
        shell(&format!("du -sb {} | cut -f1", node.file("state/pods").display())).parse().unwrap();
    assert!(kept < 11 * MI, "{kept}");
}

#[test]
fn exec_and_join_put_processes_under_a_containers_limits() {
    let node = Node::start();
    let container = json!({
        "name": "app", "image": "nginx", "workingDir": "/no/such/dir", "env": [{"name": "MODE", "value": "test"}],
        "securityContext": {"runAsUser": 65534}, "resources": {"limits": {"cpu": "1", "memory": "64Mi"}},
        "resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}],
    });
    node.apply(0, json!({"name": "box"}), &json!({"containers": [container]}));
    let cgroup = node.pod("box").cgroup();
    let said = node.feed(
        7,
        "exec box -it -- sh -c 'read line; echo $line $MODE $(id -u); cat /proc/self/cgroup; exit 7'",
        "hello\n",
    );
    assert_mentions(&said, &["hello test 65534\n", cgroup.path().strip_prefix("/sys/fs/cgroup").unwrap()]);
    node.ok("resize box --memory 96Mi");

    let mut guest = Command::new("sleep").arg("infinity").spawn().unwrap();
    let owned = node.run("other -- sleep infinity").pid();
    for (pid, cause) in [
        (node.daemon.pid(), "never end"),
        (node.keeper().unwrap(), "never end"),
        (owned, "another container"),
        (i32::MAX, "no such process"),
    ] {
        assert_mentions(&node.exits(2, &format!("join box {pid}")), &[cause]);
    }
    node.ok(&format!("join box {}", guest.id()));
    assert_eq!(cgroup.pids(), [guest.id().cast_signed()]);
    node.ok("resize box --cpu 2");
    assert_mentions(&node.exits(4, "resize box --memory 128Mi"), &["did not start"]);
    assert_eq!(
        (cgroup.mebibytes("memory.max"), &node.pod("box").container()["restartCount"]),
        (96, &json!(0))
    );

    node.ok("delete pod box");
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&guest.wait().unwrap()), Some(SIGTERM as i32));
}

#[test]
fn fifty_jobs_at_once_each_get_their_output_and_exit_code() {
    let node = Node::start();
    let start = |job| {
        spawn(
            &node,
            &format!(
                "run job-{job} --cpu 1 --attach --rm --wait 10m -- sh -c 'echo out {job}; echo err {job} >&2; exit {job}'"
            ),
        )
    };
    for (job, child) in (0..50).map(start).collect::<Vec<_>>().into_iter().enumerate() {
        let output = child.wait_with_output().unwrap();
        assert_eq!(
            (output.status.code(), text_of(&output)),
            (i32::try_from(job).ok(), format!("out {job}\nerr {job}\n"))
        );
        assert_eq!(output.stdout, format!("out {job}\n").as_bytes());
    }
    assert_eq!(node.ok("get pods -o name"), "");
}

#[test]
fn attach_passes_on_signals_and_every_byte_even_over_a_daemons_death() {
    let mut node = Node::start();
    let mut job = spawn(
        &node,
        "run job --attach --rm -- sh -c 'trap \"head -c 16M /dev/urandom | tee sent; exit 9\" TERM; echo up; while :; do sleep 0.1; done'",
    );
    let mut output = BufReader::new(job.stdout.take().unwrap());
    read_until(&mut output, "up");
    signal(job.id().cast_signed(), SIGTERM);
    // Nothing more is read until the job has ended, so all of its output must have been kept.
    node.ended("job");
    node.daemon.stop(SIGKILL);
    node.start_again();
    let mut received = Vec::new();
    output.read_to_end(&mut received).unwrap();
    assert_eq!((job.wait().unwrap().code(), received.len()), (Some(9), 16 << 20));
    assert!(received == fs::read(node.file("sent")).unwrap());

    node.ok("run big --cpu 4 -- sleep infinity");
    for arguments in [
        "--cpu 1 --wait 100ms -- true",
        "-- no-such-program",
        "--memory 1GB -- true",
        "--no-such-flag -- true",
    ] {
        node.exits(125, &format!("run job --attach --rm {arguments}"));
    }
    assert_mentions(
        &node.exits(137, "run job --attach --rm --memory 16Mi -- workload hold 100"),
        &["OOMKilled"],
    );
    assert_eq!(node.ok("get pods -o name"), "pod/big\n");
}

#[test]
fn an_attached_job_ends_as_it_would_in_a_terminal_or_a_pipe() {
    let node = Node::start();
    let mut job =
        spawn(&node, "run job --attach --rm -- bash -c 'sh -c \"echo up; exec sleep infinity\"; echo after'");
    read_until(&mut BufReader::new(job.stdout.as_mut().unwrap()), "up");
    signal(job.id().cast_signed(), SIGINT);
    assert_eq!(job.wait().unwrap().code(), Some(130));

    for (ignores, code) in [("", 141), ("trap \"\" PIPE;", 143)] {
        let mut job = spawn(
            &node,
            &format!("run job --attach --rm -- sh -c '{ignores} while :; do echo line; sleep 0.1; done'"),
        );
        read_until(&mut BufReader::new(job.stdout.take().unwrap()), "line");
        assert_eq!(job.wait().unwrap().code(), Some(code));
    }
}

#[test]
fn a_job_gets_a_name_its_input_a_timeout_and_a_report_of_its_usage() {
    let node = Node::start();
    let said = node.feed(0, "run --stdin --show-usage -- wc -c", "12345");
    assert_mentions(&said, &["5\n", "pod/wc-", "of memory at its peak"]);
    assert_mentions(
        &node.exits(
            124,
            "run slow- --attach --timeout 1s -- sh -c 'trap \"exit 0\" TERM; sleep infinity & wait'",
        ),
        &["timeout of 1s"],
    );
    assert_mentions(&node.ok("get pods"), &["\nslow-", "DeadlineExceeded"]);
}

#[test]
fn a_waiting_job_is_listed_and_can_be_deleted() {
    let node = Node::start();
    node.ok("run big --cpu 4 -- sleep infinity");
    let job = spawn(&node, "run job --cpu 1 --wait 1h -- true");
    eventually("it waits", || node.ok("get pods").contains("Waiting:Room"));
    assert_mentions(&node.ok("describe pod job"), &["cpu"]);
    assert_mentions(&node.exits(2, "logs job"), &["waits in the queue"]);
    assert_eq!(node.pod("job").phase(), "Pending");
    node.ok("delete pod job");
    assert_mentions(&text_of(&job.wait_with_output().unwrap()), &["deleted"]);
    assert_eq!(node.ok("get pods -o name"), "pod/big\n");
}
