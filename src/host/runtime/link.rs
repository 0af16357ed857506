//! The daemon's connection to the keeper. It starts a keeper whenever there is none.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;

use super::protocol::{Exec, FromKeeper, Report, Request, to_line};
use super::{Launch, StateDir, StateDirError, systemd};
use crate::host::cgroup::{self, Dir};
use crate::model::{Run, Uid};

const KEEPER_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long a keeper that was just started has to take its lock, before another is started.
const START_TIME: Duration = Duration::from_secs(2);
/// After this long without a message, the daemon checks that the keeper still reads its requests.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// A keeper that has left requests unread at this many checks in a row does not answer.
const MAX_MISSED_HEARTBEATS: u32 = 3;

pub enum LinkEvent {
    Report(Report),
    /// Why the keeper does not answer, or `None` once it does again.
    Problem(Option<String>),
}

/// Where the keeper runs: never in the daemon's own unit or cgroup, which may be ended with it.
pub enum KeeperHome {
    /// A unit of its own, running this program.
    Unit(PathBuf),
    /// The leaf `keeper` of this cgroup.
    Below(PathBuf),
}

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the keeper does not answer: {cause}. See keeper.log in {}", state_dir.display())]
    NoAnswer { state_dir: PathBuf, cause: io::Error },
    #[error("cannot start the keeper: {0}")]
    Spawn(io::Error),
    #[error(
        "cannot start the keeper: {0}. resizelet must itself run inside the part of the cgroup tree that is delegated to it"
    )]
    Cgroup(#[from] cgroup::Error),
    #[error("cannot start the keeper: {0}")]
    Systemd(#[from] systemd::Error),
    #[error(
        "resizelet-keeper.service still runs workloads of another state folder, or of one that was removed. Put that \
         folder back, or end them all: resizelet reset"
    )]
    OtherKeeper,
    #[error(transparent)]
    StateDir(#[from] StateDirError),
}

pub struct Link {
    state_dir: Arc<StateDir>,
    home: KeeperHome,
    writer: Mutex<Option<UnixStream>>,
    pending_execs: Mutex<PendingExecs>,
    held_runs: Mutex<HeldRuns>,
}

/// Where the reports of a pod's container go for now, in place of the node.
type HeldRuns = HashMap<(Uid, String), mpsc::Sender<Run>>;

/// Where to send the result of each hook or probe that is running.
type PendingExecs = HashMap<Uid, mpsc::Sender<Result<(), String>>>;

impl Link {
    /// Connects, and passes the keeper's first report to `on_event` before it returns. A thread passes
    /// on the rest, and connects again if the keeper dies.
    pub fn open(
        state_dir: Arc<StateDir>,
        home: KeeperHome,
        on_event: impl Fn(LinkEvent) + Send + 'static,
    ) -> Result<Arc<Self>, LinkError> {
        let link = Arc::new(Self {
            state_dir,
            home,
            writer: Mutex::new(None),
            pending_execs: Mutex::default(),
            held_runs: Mutex::default(),
        });
        let reader = link.connect(&on_event)?;
        let listener = Arc::clone(&link);
        thread::Builder::new()
            .name("keeper-link".into())
            .spawn(move || listener.listen(reader, &on_event))
            .map_err(LinkError::Spawn)?;
        Ok(link)
    }

    /// If the keeper is lost before it answers, the next `AllRuns` shows what became of the run.
    pub fn start(&self, launch: Launch) {
        self.send(&Request::Start(Box::new(launch)));
    }

    /// Starts a program that needs a moment to become the workload. It returns the run's report once `is_up` says so
    /// or the run has ended, and `None` if the keeper is lost first.
    pub fn start_and_await(&self, launch: Launch, is_up: impl Fn() -> bool) -> Option<Run> {
        let (key, number) = ((launch.pod, launch.container.clone()), launch.number);
        let (sender, reports) = mpsc::channel();
        self.held_runs().insert(key.clone(), sender);
        self.start(launch);
        let began = Instant::now();
        let mut latest: Option<Run> = None;
        while !latest.as_ref().is_some_and(|run| run.exit.is_some() || is_up()) {
            match reports.recv_timeout((began.elapsed() / 32).clamp(POLL_INTERVAL / 10, POLL_INTERVAL * 10)) {
                Ok(run) if run.number >= number => latest = Some(run),
                Ok(_) | Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return None,
            }
        }
        self.held_runs().remove(&key);
        reports.try_iter().last().or(latest)
    }

    fn held_runs(&self) -> MutexGuard<'_, HeldRuns> {
        self.held_runs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the report, unless `start_and_await` takes it.
    fn unless_held(&self, report: Report) -> Option<Report> {
        let Report::Run(run) = report else { return Some(report) };
        match self.held_runs().get(&(run.pod, run.container.clone())) {
            Some(waiter) => waiter.send(*run).err().map(|unsent| Report::Run(Box::new(unsent.0))),
            None => Some(Report::Run(run)),
        }
    }

    pub fn forget(&self, pod: Uid) {
        self.held_runs().retain(|(uid, _), _| *uid != pod);
        self.send(&Request::Forget(pod));
    }

    /// Has the keeper run a hook or a probe, and blocks until that has ended.
    pub fn run(&self, exec: Exec) -> Result<(), String> {
        let id = Uid::new_v4();
        let timeout = exec.timeout + KEEPER_TIMEOUT;
        let (sender, result) = mpsc::channel();
        self.pending_execs().insert(id, sender);
        self.send(&Request::Do(id, Box::new(exec)));
        let result = result.recv_timeout(timeout);
        self.pending_execs().remove(&id);
        result.unwrap_or_else(|_| Err("the keeper, which runs it, did not answer".to_owned()))
    }

    fn pending_execs(&self) -> MutexGuard<'_, PendingExecs> {
        self.pending_execs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send(&self, request: &Request) {
        if let Some(writer) = &mut *self.writer.lock().unwrap_or_else(PoisonError::into_inner)
            && let Err(cause) = to_line(request).and_then(|line| writer.write_all(&line))
        {
            tracing::warn!(%cause, "cannot write to the keeper");
            // This wakes the listener thread, which connects again.
            let _ = writer.shutdown(std::net::Shutdown::Both);
        }
    }

    fn listen(&self, mut reader: BufReader<UnixStream>, on_event: &impl Fn(LinkEvent)) {
        loop {
            match self.next_message(&mut reader, on_event) {
                Ok(FromKeeper::Report(report)) => {
                    if let Some(report) = self.unless_held(report) {
                        on_event(LinkEvent::Report(report));
                    }
                }
                Ok(FromKeeper::Done(id, result)) => {
                    if let Some(waiter) = self.pending_execs().remove(&id) {
                        // This fails only if the caller has timed out.
                        let _ = waiter.send(result);
                    }
                }
                Err(cause) => {
                    self.pending_execs().clear();
                    tracing::warn!(%cause, "lost the keeper; workloads are not affected");
                    reader = self.reconnect(on_event);
                }
            }
        }
    }

    /// Waits for a message, and meanwhile reports a keeper that has stopped reading. A released keeper has no
    /// request that it merely answers, so the heartbeat is one that does nothing, and the socket shows whether
    /// it was read.
    fn next_message(
        &self,
        reader: &mut BufReader<UnixStream>,
        on_event: &impl Fn(LinkEvent),
    ) -> io::Result<FromKeeper> {
        let mut line = Vec::new();
        let mut missed = 0;
        loop {
            let result = read_message(reader, &mut line);
            let is_quiet = result.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock);
            if is_quiet && has_unread_output(reader.get_ref())? {
                missed += 1;
                if missed == MAX_MISSED_HEARTBEATS {
                    let problem = "the keeper has stopped reading its requests. If it is paused, resume it with \
                                   pkill -CONT -x resizelet-keep. Killing it disturbs no workload";
                    tracing::error!("{problem}");
                    on_event(LinkEvent::Problem(Some(problem.to_owned())));
                }
                continue;
            }
            if std::mem::take(&mut missed) >= MAX_MISSED_HEARTBEATS {
                on_event(LinkEvent::Problem(None));
            }
            if !is_quiet {
                return result;
            }
            self.send(&Request::Forget(Uid::nil()));
        }
    }

    fn reconnect(&self, on_event: &impl Fn(LinkEvent)) -> BufReader<UnixStream> {
        loop {
            match self.connect(on_event) {
                Ok(reader) => {
                    on_event(LinkEvent::Problem(None));
                    return reader;
                }
                Err(error) => {
                    tracing::error!("{error}");
                    on_event(LinkEvent::Problem(Some(error.to_string())));
                }
            }
            thread::sleep(START_TIME);
        }
    }

    fn connect(&self, on_event: &impl Fn(LinkEvent)) -> Result<BufReader<UnixStream>, LinkError> {
        let began = Instant::now();
        let mut started: Option<Instant> = None;
        loop {
            let cause = match self.handshake() {
                Ok((reader, report)) => {
                    // The node asks again for each start that this first report does not answer.
                    self.held_runs().clear();
                    on_event(LinkEvent::Report(report));
                    return Ok(reader);
                }
                Err(cause) => cause,
            };
            if began.elapsed() > KEEPER_TIMEOUT {
                return Err(LinkError::NoAnswer { state_dir: self.state_dir.path().to_owned(), cause });
            }
            if started.is_none_or(|at| at.elapsed() > START_TIME) && self.state_dir.lock_as_keeper().is_ok() {
                match self.start_keeper() {
                    // The last keeper's unit may take a moment to unload.
                    Err(LinkError::Systemd(_)) if began.elapsed() < START_TIME * 3 => {
                        thread::sleep(POLL_INTERVAL * 20)
                    }
                    Err(LinkError::Systemd(_)) if systemd::is_keeper_unit_loaded() => {
                        return Err(LinkError::OtherKeeper);
                    }
                    result => started = result.map(|()| Some(Instant::now()))?,
                }
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn handshake(&self) -> io::Result<(BufReader<UnixStream>, Report)> {
        let stream = UnixStream::connect(self.state_dir.keeper_socket())?;
        stream.set_read_timeout(Some(KEEPER_TIMEOUT))?;
        let mut reader = BufReader::new(stream.try_clone()?);
        let report = read_message(&mut reader, &mut Vec::new())?;
        stream.set_read_timeout(Some(HEARTBEAT_INTERVAL))?;
        stream.set_write_timeout(Some(KEEPER_TIMEOUT))?;
        *self.writer.lock().unwrap_or_else(PoisonError::into_inner) = Some(stream);
        Ok((reader, report))
    }

    fn start_keeper(&self) -> Result<(), LinkError> {
        let parent = match &self.home {
            KeeperHome::Unit(program) => return Ok(systemd::start_keeper(program, self.state_dir.path())?),
            KeeperHome::Below(parent) => Dir::open(parent)?,
        };
        let leaf = parent.ensure_child("keeper")?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("resizelet-keeper")
            .arg("keeper")
            .arg(self.state_dir.path())
            .env_clear()
            .current_dir("/");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(self.state_dir.keeper_log()?);
        // SAFETY: `detach` makes only system calls, which is all that a forked child may do.
        let mut keeper =
            unsafe { command.pre_exec(super::keeper::detach) }.spawn().map_err(LinkError::Spawn)?;
        // It has no children yet: it starts none until we have connected.
        let moved = leaf.add_process(keeper.id().cast_signed());
        if moved.is_err() {
            let _ = keeper.kill();
        }
        thread::Builder::new()
            .name("keeper-reaper".into())
            .spawn(move || keeper.wait())
            .map_err(LinkError::Spawn)?;
        Ok(moved?)
    }
}

/// After a timeout, `line` keeps the part that has arrived, for the next call.
fn read_message<T: serde::de::DeserializeOwned>(
    reader: &mut impl BufRead,
    line: &mut Vec<u8>,
) -> io::Result<T> {
    if reader.read_until(b'\n', line)? == 0 {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection"));
    }
    Ok(serde_json::from_slice(line)?)
}

fn has_unread_output(stream: &UnixStream) -> io::Result<bool> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one int, to the address that it is given.
    Errno::result(unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) })?;
    Ok(bytes > 0)
}
