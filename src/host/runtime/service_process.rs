//! Sets up the process of a long-running program: its log, its allocator, its descriptor limit, and its end
//! after a panic.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::service_log::ServiceLog;
use crate::model::Invalid;

static HAS_PANICKED: AtomicBool = AtomicBool::new(false);

/// Logs while `body` runs. The exit code is 2 for bad input, and 1 for any other failure.
pub fn run(program: &'static str, body: impl FnOnce() -> Result<(), Box<dyn Error>>) -> ExitCode {
    limit_malloc_arenas();
    let log = match ServiceLog::start(program) {
        Ok(log) => log,
        Err(cause) => {
            let _ = writeln!(io::stderr(), "{program}: cannot start its log: {cause}");
            return ExitCode::FAILURE;
        }
    };
    stop_after_any_panic();
    let error = match body() {
        Err(error) => error,
        Ok(()) if HAS_PANICKED.load(Ordering::Acquire) => "it has stopped because a thread failed".into(),
        Ok(()) => return ExitCode::SUCCESS,
    };
    log.print_failure(format!("{program}: {error}"));
    ExitCode::from(if error.is::<Invalid>() { 2 } else { 1 })
}

/// The work of a thread that has panicked would never be finished. So the program stops in the orderly way, which
/// for the daemon undoes its trials, and the next start takes the work up again. The keeper ignores the signal.
fn stop_after_any_panic() {
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("this is a bug: a thread {}", panic.to_string().replace('\n', " "));
        HAS_PANICKED.store(true, Ordering::Release);
        let _ = kill(Pid::this(), Signal::SIGTERM);
    }));
}

/// glibc would give each worker of a burst its own arena, up to eight for each core, and never free one. Even a second
/// arena keeps about a megabyte that only its own threads can use.
fn limit_malloc_arenas() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a parameter of the allocator, and no other thread runs yet.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

/// Lets this process hold all the descriptors that it may. Returns the soft and hard limits as they were.
pub fn raise_descriptor_limit() -> io::Result<(u64, u64)> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    Ok((soft, hard))
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::time::Duration;

    use super::*;

    /// The log and the panic hook belong to a whole process, so the test starts itself again as that process.
    #[test]
    fn a_panic_on_any_thread_stops_the_program_in_the_orderly_way() {
        const IS_CHILD: &str = "RESIZELET_TEST_PANICS";
        if std::env::var_os(IS_CHILD).is_some() {
            let code = run("child", || {
                let mut signals = signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM])?;
                let (sender, signalled) = std::sync::mpsc::channel();
                std::thread::spawn(move || sender.send(signals.forever().next()));
                std::thread::spawn(|| panic!("the worker's bug"));
                signalled.recv_timeout(Duration::from_secs(60))?;
                tracing::info!("cleaning up");
                Ok(())
            });
            std::process::exit(i32::from(code == ExitCode::FAILURE));
        }
        let name = std::thread::current().name().unwrap().to_owned();
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.args(["--exact", "--nocapture", &name]).env(IS_CHILD, "1").output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        let lines: Vec<&str> = log.lines().collect();
        assert!(
            lines.len() == 3 && lines[0].ends_with("the worker's bug") && lines[1].ends_with("cleaning up"),
            "{log}"
        );
        assert_eq!(
            (lines[2], output.status.code()),
            ("child: it has stopped because a thread failed", Some(1))
        );
    }
}
