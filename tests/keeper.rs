//! The real keeper, with a test in the daemon's place. Hooks and probes need no cgroup.

#![allow(clippy::unwrap_used, reason = "test code")]

use std::fs::File;
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use uuid::Uuid;

/// This only ends a test that hangs.
const TIMEOUT: Duration = Duration::from_secs(120);

struct Keeper {
    process: Child,
    dir: TempDir,
    /// The probes that hang wait for this lock.
    lock: File,
}

struct Connection {
    requests: UnixStream,
    replies: Lines<BufReader<UnixStream>>,
}

impl Keeper {
    fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let lock = File::create(dir.path().join("lock")).unwrap();
        lock.lock().unwrap();
        let process =
            Command::new(env!("CARGO_BIN_EXE_resizelet")).arg("keeper").arg(dir.path()).spawn().unwrap();
        Self { process, dir, lock }
    }

    fn connect(&self) -> Connection {
        let began = std::time::Instant::now();
        let requests = loop {
            match UnixStream::connect(self.dir.path().join("keeper.sock")) {
                Ok(stream) => break stream,
                Err(cause) => assert!(began.elapsed() < TIMEOUT, "the keeper does not listen: {cause}"),
            }
            std::thread::sleep(Duration::from_millis(10));
        };
        requests.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut connection =
            Connection { replies: BufReader::new(requests.try_clone().unwrap()).lines(), requests };
        assert_eq!(connection.reply(), json!({"AllRuns": []}));
        connection
    }

    fn program(&self, argv: &[&str]) -> Value {
        json!({"argv": argv, "env": [["PATH", "/usr/bin:/bin"]], "dir": self.dir.path(), "identity": null})
    }

    fn hanging_program(&self) -> Value {
        self.program(&["flock", "--shared", "lock", "true"])
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = self.lock.unlock();
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Connection {
    fn send(&mut self, request: &Value) {
        self.requests.write_all(format!("{request}\n").as_bytes()).unwrap();
    }

    fn probe(&mut self, container: &str, program: &Value) -> Uuid {
        let id = Uuid::new_v4();
        let exec = json!({"program": program, "timeout": {"secs": 600, "nanos": 0}, "container": container});
        self.send(&json!({"Do": [id, exec]}));
        id
    }

    fn reply(&mut self) -> Value {
        serde_json::from_str(&self.replies.next().unwrap().unwrap()).unwrap()
    }
}

#[test]
fn hung_probes_delay_no_other_probe_and_no_start() {
    let keeper = Keeper::start();
    let mut daemon = keeper.connect();
    // Tokio's pool has 512 threads by default.
    for container in 0..520 {
        daemon.probe(&container.to_string(), &keeper.hanging_program());
    }
    let id = daemon.probe("healthy", &keeper.program(&["true"]));
    assert_eq!(daemon.reply(), json!({"Done": [id, {"Ok": null}]}));

    let nothing = json!({"cpu": null, "memory": null});
    daemon.send(&json!({"Start": {
        "pod": id, "container": "app", "number": 1, "resources": {"requests": nothing, "limits": nothing},
        "cgroup": keeper.dir.path().join("missing"), "oom_score_adj": 0, "program": keeper.program(&["true"]),
    }}));
    assert_eq!(daemon.reply()["Run"]["exit"]["reason"], "StartError");
}

#[test]
fn the_hung_probes_of_one_container_do_not_pile_up_even_across_daemons() {
    let keeper = Keeper::start();
    let mut first = keeper.connect();
    for _ in 0..8 {
        first.probe("stuck", &keeper.hanging_program());
    }
    let ninth = |daemon: &mut Connection| {
        daemon.probe("stuck", &keeper.program(&["true"]));
        daemon.reply()["Done"][1].to_string()
    };
    assert!(ninth(&mut first).contains("8 earlier probes"));
    drop(first);
    let mut second = keeper.connect();
    assert!(ninth(&mut second).contains("8 earlier probes"));

    keeper.lock.unlock().unwrap();
    for _ in 0..8 {
        second.reply();
    }
    assert_eq!(ninth(&mut second), r#"{"Ok":null}"#);
}
