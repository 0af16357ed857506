//! A real daemon with a cgroup and a folder of its own.

use std::fs::{self, File};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::Signal;
use resizelet::v1::resizelet_service_client::ResizeletServiceClient;
use tempfile::{NamedTempFile, TempDir};
use tonic::transport::{Channel, Endpoint};

use super::{Cgroup, Ctl, eventually, signal};

/// A `resizelet` process, killed when dropped.
pub struct Daemon {
    child: Child,
    log: NamedTempFile,
}

impl Daemon {
    /// `script` is a shell command line that ends by exec'ing the daemon.
    pub fn spawn(script: &str) -> Self {
        let log = NamedTempFile::new().unwrap();
        let stderr: File = log.reopen().unwrap();
        Self {
            child: Command::new("sh")
                .args(["-ec", script])
                .stdin(Stdio::null())
                .stderr(stderr)
                .spawn()
                .unwrap(),
            log,
        }
    }

    #[track_caller]
    pub fn start(script: &str) -> Self {
        let mut daemon = Self::spawn(script);
        assert_eq!(daemon.wait_until_ready_or_exited(), None, "it did not start: {}", daemon.log());
        daemon
    }

    /// Asserts that the daemon exits with a failure instead of serving, and returns its log.
    #[track_caller]
    pub fn refused(script: &str) -> String {
        let mut daemon = Self::spawn(script);
        assert_eq!(
            daemon.wait_until_ready_or_exited().and_then(|status| status.code()),
            Some(1),
            "{}",
            daemon.log()
        );
        daemon.log()
    }

    fn wait_until_ready_or_exited(&mut self) -> Option<ExitStatus> {
        eventually("the daemon is ready or has exited", || {
            self.log().contains(" ready ") || self.child.try_wait().unwrap().is_some()
        });
        self.child.try_wait().unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    /// Waits until the log has each of the parts, since a line may be written after the call has returned.
    #[track_caller]
    pub fn wait_for_log(&self, parts: &[&str]) {
        eventually(&format!("the log has {parts:?}"), || parts.iter().all(|part| self.log().contains(part)));
    }

    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    pub fn stop(&mut self, with: Signal) -> ExitStatus {
        signal(self.pid(), with);
        self.wait()
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the daemon has exited", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("The daemon's log:\n{}", self.log());
        }
    }
}

/// A daemon under test. It derefs to its `resizectl`, which runs in `dir`.
pub struct Node {
    pub daemon: Daemon,
    pub root: Cgroup,
    pub dir: TempDir,
    /// The command line that started the daemon.
    pub script: String,
    ctl: Ctl,
}

impl Node {
    /// Starts a node with 4 CPUs and 2Gi allocatable.
    pub fn start() -> Self {
        Self::start_in(&Cgroup::fresh(), "--allocatable cpu=4,memory=2Gi")
    }

    pub fn start_in(parent: &Cgroup, flags: &str) -> Self {
        let dir = TempDir::new().unwrap();
        fs::set_permissions(dir.path(), PermissionsExt::from_mode(0o777)).unwrap();
        let (root, path) = (parent.child("root"), dir.path().display());
        fs::write(dir.path().join("config"), "").unwrap();
        let script = format!(
            "SECRET=1 exec resizelet --config {path}/config --socket {path}/socket --state-dir {path}/state \
             --cgroup-root {} {flags} 7</dev/null",
            root.path()
        );
        let ctl = Ctl(format!("cd {path} && RESIZELET_SOCKET={path}/socket exec resizectl"));
        Self { daemon: Daemon::start(&script), root, dir, script, ctl }
    }

    pub fn start_again(&mut self) {
        self.daemon = Daemon::start(&self.script);
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn keeper(&self) -> Option<i32> {
        self.root.child("keeper").pids().first().copied()
    }

    pub async fn client(&self) -> ResizeletServiceClient<Channel> {
        let endpoint = Endpoint::try_from(format!("unix://{}", self.file("socket").display())).unwrap();
        ResizeletServiceClient::new(endpoint.connect().await.unwrap())
    }
}

impl Deref for Node {
    type Target = Ctl;

    fn deref(&self) -> &Ctl {
        &self.ctl
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.daemon.child.kill().and_then(|()| self.daemon.child.wait());
        if self.root.0.exists() {
            self.root.kill();
        }
    }
}
