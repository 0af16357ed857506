//! What the tests share. They wait for conditions, never for a fixed time.

mod cgroup;
mod ctl;
mod hidden;
mod node;

use std::process::{Command, Output};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub use cgroup::Cgroup;
pub use ctl::{Ctl, PodJson};
pub use hidden::{hide, with_own_mounts};
pub use node::{Daemon, Node};

pub const MI: u64 = 1 << 20;

/// This only ends a test that hangs. It is long because emulation can be very slow.
const TIMEOUT: Duration = Duration::from_secs(120);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Whether the process exists and is no zombie.
pub fn is_alive(pid: i32) -> bool {
    procfs::process::Process::new(pid).and_then(|process| process.stat()).is_ok_and(|stat| stat.state != 'Z')
}

pub fn signal(pid: i32, signal: Signal) {
    kill(Pid::from_raw(pid), signal).unwrap();
}

/// Stops the process while `act` runs, so that it cannot see the change half made.
pub fn while_paused(pid: i32, act: impl FnOnce()) {
    signal(pid, Signal::SIGSTOP);
    act();
    signal(pid, Signal::SIGCONT);
}

pub fn first_line(stream: impl std::io::Read) -> String {
    std::io::BufRead::lines(std::io::BufReader::new(stream)).next().unwrap().unwrap()
}

/// Standard output, then standard error.
pub fn text_of(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

#[track_caller]
pub fn shell(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", text_of(&output));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
