//! The keeper: the small process that is every workload's parent. It starts them, logs their
//! output and records their exits, whether or not a daemon is running. It decides nothing.
//!
//! It ends when it has no workload, hook, probe or daemon. If it is killed, workloads live on, and
//! the next keeper takes them over; only their exit codes are lost.

mod cpu_budget;
mod execs;
mod output;
mod record;
mod spawn;
mod watch;

use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{SigHandler, Signal, signal};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest, Lines};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;

use self::execs::RunningExecs;
use super::protocol::{Exec, FromKeeper, Report, Request, to_line};
use super::state_dir::make_private;
use super::{StateDir, StateDirError};
use crate::host::runtime::process::KEEPER_NAME;
use crate::host::runtime::service_process::raise_descriptor_limit;
use crate::host::runtime::short_command;
use crate::model::{Run, Uid};

pub(super) use spawn::detach;

/// How long a new keeper waits for the daemon that started it.
const FIRST_CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

/// When memory runs out, a hook or a probe is killed before any workload.
const EXEC_OOM_SCORE_ADJ: i32 = 1000;

/// Each start, exit, hook and probe gets a thread at once, so one that hangs delays no other. Their number is
/// bounded for each container instead.
const MAX_THREADS: usize = 1 << 22;

enum Event {
    Run(Run),
    Done(Uid, Result<(), String>),
}

/// What the tasks that watch runs share.
struct Shared {
    state_dir: StateDir,
    /// The soft and hard descriptor limits that workloads get. They are the keeper's from before it
    /// raised them.
    descriptor_limits: (u64, u64),
    /// The queue is bounded by what sends to it: a run sends its start and its exit, and a hook or a probe its end.
    events: mpsc::UnboundedSender<Event>,
}

struct Keeper {
    shared: Arc<Shared>,
    latest: HashMap<(Uid, String), Run>,
    starting: HashSet<(Uid, String)>,
    execs: RunningExecs,
    daemon: Option<DaemonConnection>,
}

struct DaemonConnection {
    lines: Lines<BufReader<OwnedReadHalf>>,
    writer: OwnedWriteHalf,
}

pub fn run(state_dir: &Path) -> Result<(), Box<dyn Error>> {
    let state_dir = StateDir::open(state_dir)?;
    let _lock = match state_dir.lock_as_keeper() {
        Err(StateDirError::InUse(_)) => return Ok(()),
        other => other?,
    };
    nix::unistd::dup2_stderr(state_dir.keeper_log()?)?;
    // The keeper has its own name and ignores termination signals, so that stopping "resizelet" leaves
    // it running.
    nix::sys::prctl::set_name(KEEPER_NAME)?;
    for ignored in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { signal(ignored, SigHandler::SigIgn) }?;
    }
    // Only root may lower the score.
    let _ = std::fs::write("/proc/self/oom_score_adj", "-999");

    let (events, receiver) = mpsc::unbounded_channel();
    let shared = Arc::new(Shared { state_dir, descriptor_limits: raise_descriptor_limit()?, events });
    let keeper = Keeper {
        shared,
        latest: HashMap::new(),
        starting: HashSet::new(),
        execs: RunningExecs::default(),
        daemon: None,
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_THREADS)
        .build()?;
    Ok(runtime.block_on(keeper.serve(receiver))?)
}

impl Keeper {
    async fn serve(mut self, mut receiver: mpsc::UnboundedReceiver<Event>) -> std::io::Result<()> {
        for record in record::load_all(&self.shared.state_dir)? {
            let run = watch::take_over(&self.shared, record);
            self.latest.insert((run.pod, run.container.clone()), run);
        }
        let socket = self.shared.state_dir.keeper_socket();
        let _ = std::fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket)?;
        make_private(&socket)?;

        let first_connection = tokio::time::sleep(FIRST_CONNECTION_TIMEOUT);
        tokio::pin!(first_connection);
        let mut awaits_first_connection = true;
        while awaits_first_connection
            || self.daemon.is_some()
            || self.has_workloads()
            || !self.execs.is_empty()
        {
            // Each of these is safe to cancel: it takes nothing until it completes.
            tokio::select! {
                () = &mut first_connection, if awaits_first_connection => awaits_first_connection = false,
                Some(event) = receiver.recv() => match event {
                    Event::Run(run) => self.record_run(run).await,
                    Event::Done(id, result) => {
                        self.execs.remove(id);
                        self.report(&FromKeeper::Done(id, result)).await;
                    }
                },
                line = next_line(&mut self.daemon) => match line {
                    Some(line) => self.handle_request(&line).await,
                    None => self.daemon = None,
                },
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => {
                        awaits_first_connection = false;
                        self.accept_daemon(stream).await;
                    }
                    Err(cause) => {
                        tracing::error!(%cause, "cannot accept a connection");
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                },
            }
        }
        std::fs::remove_file(socket)
    }

    fn has_workloads(&self) -> bool {
        !self.starting.is_empty() || self.latest.values().any(|run| run.exit.is_none())
    }

    async fn accept_daemon(&mut self, stream: UnixStream) {
        if stream.peer_cred().is_ok_and(|peer| peer.uid() == nix::unistd::geteuid().as_raw()) {
            let (reader, writer) = stream.into_split();
            self.daemon = Some(DaemonConnection { lines: BufReader::new(reader).lines(), writer });
            self.report(&Report::AllRuns(self.latest.values().cloned().collect())).await;
        }
    }

    async fn handle_request(&mut self, line: &str) {
        match serde_json::from_str(line) {
            Ok(Request::Start(launch)) => {
                let key = (launch.pod, launch.container.clone());
                if let Some(run) = self.latest.get(&key).filter(|run| run.number >= launch.number) {
                    self.report(&Report::Run(Box::new(run.clone()))).await;
                } else if self.starting.insert(key) {
                    tokio::spawn(watch::start(Arc::clone(&self.shared), *launch));
                }
            }
            Ok(Request::Do(id, exec)) => {
                if let Err(why) = self.execs.add(id, exec.container.clone()) {
                    return self.report(&FromKeeper::Done(id, Err(why))).await;
                }
                let shared = Arc::clone(&self.shared);
                tokio::task::spawn_blocking(move || {
                    drop(shared.events.send(Event::Done(id, run_exec(&shared, &exec))))
                });
            }
            Ok(Request::Forget(pod)) => self.latest.retain(|(uid, _), _| *uid != pod),
            Err(cause) => tracing::error!(%cause, "cannot read a request from the daemon"),
        }
    }

    async fn record_run(&mut self, run: Run) {
        let key = (run.pod, run.container.clone());
        self.starting.remove(&key);
        self.latest.insert(key, run.clone());
        self.report(&Report::Run(Box::new(run))).await;
    }

    async fn report(&mut self, report: &impl serde::Serialize) {
        let Some(DaemonConnection { writer, .. }) = &mut self.daemon else { return };
        if async { writer.write_all(&to_line(report)?).await }.await.is_err() {
            self.daemon = None;
        }
    }
}

/// It runs outside the container's cgroup, where it could cause an OOM kill, or get no CPU in a parked pod.
fn run_exec(shared: &Shared, exec: &Exec) -> Result<(), String> {
    let pipes = [Stdio::piped(), Stdio::piped()];
    let child = spawn::spawn(&exec.program, EXEC_OOM_SCORE_ADJ, None, pipes, shared.descriptor_limits)?;
    short_command::finish(child, exec.timeout).map(drop)
}

async fn next_line(daemon: &mut Option<DaemonConnection>) -> Option<String> {
    match daemon {
        Some(DaemonConnection { lines, .. }) => lines.next_line().await.ok().flatten(),
        None => std::future::pending().await,
    }
}

fn watch_readable(fd: OwnedFd) -> std::io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the `AsyncFd` owns the descriptor, and nothing here swaps it for another.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}
