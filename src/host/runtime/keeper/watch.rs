//! The life of one run, from its start to its recorded exit.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::io::unix::AsyncFd;
use tokio::task::spawn_blocking;

use super::cpu_budget::CpuBudget;
use super::output::{Output, workload_ends};
use super::record::{self, Record};
use super::{Event, Shared, spawn, watch_readable};
use crate::host::cgroup::{Dir, optional};
use crate::host::runtime::state_dir::create_private_dir;
use crate::host::runtime::{Launch, process};
use crate::model::{Exit, ExitReason, ProcessId, Run};

/// A process to watch.
struct Watched {
    pidfd: AsyncFd<OwnedFd>,
    output: Option<Output>,
    /// `None` for a process that an earlier keeper started, which this one cannot reap.
    child: Option<OwnChild>,
}

struct OwnChild {
    process: Child,
    /// The OOM kill count of its cgroup before it started.
    earlier_oom_kills: u64,
}

pub async fn start(shared: Arc<Shared>, launch: Launch) {
    let run = Run {
        pod: launch.pod,
        container: launch.container.clone(),
        number: launch.number,
        resources: launch.resources,
        started_at: Timestamp::now(),
        process: None,
        exit: None,
    };
    let mut record = Record { run, cgroup: launch.cgroup.clone(), attached: launch.attached };
    let for_thread = Arc::clone(&shared);
    let started = spawn_blocking(move || begin(&for_thread, &launch)).await;
    match started.unwrap_or_else(|panic| Err(panic.to_string())) {
        Ok((process, watched)) => {
            record.run.process = Some(process);
            publish(&shared, &record);
            watch(shared, record, watched).await;
        }
        Err(why) => {
            record.run.exit = Some(Exit::not_started(why, Timestamp::now()));
            publish(&shared, &record);
        }
    }
}

fn begin(shared: &Shared, launch: &Launch) -> Result<(ProcessId, Watched), String> {
    let dir = shared.state_dir.container(launch.pod, &launch.container);
    let prepare_files = || {
        create_private_dir(&dir)?;
        record::reserve(&dir)?;
        let ends = workload_ends(&dir, launch.program.identity.as_ref().map(|who| who.uid))?;
        io::Result::Ok((ends, Output::open(&dir, launch.number, launch.attached)?))
    };
    let (ends, output) =
        prepare_files().map_err(|cause| format!("cannot prepare {}: {cause}", dir.display()))?;
    let prepare_cgroup = || {
        let cgroup = Dir::open(&launch.cgroup)?;
        // A keeper that died in the middle of a start may have left a process that nobody knows.
        cgroup.kill()?;
        Ok::<_, crate::host::cgroup::Error>((cgroup.procs_file()?, cgroup.oom_kills()?))
    };
    let (procs_file, oom_kills) = prepare_cgroup().map_err(|error| error.to_string())?;

    let mut child = spawn::spawn(
        &launch.program,
        launch.oom_score_adj,
        Some(procs_file),
        ends.map(Into::into),
        shared.descriptor_limits,
    )?;
    let pid = child.id().cast_signed();
    let pidfd = process::pidfd_of(pid).and_then(watch_readable);
    match pidfd.and_then(|pidfd| Ok((process::identify(pid).map_err(io::Error::other)?, pidfd))) {
        Ok((process, pidfd)) => Ok((
            process,
            Watched {
                pidfd,
                output: Some(output),
                child: Some(OwnChild { process: child, earlier_oom_kills: oom_kills }),
            },
        )),
        Err(cause) => {
            let _ = child.kill().and_then(|()| child.wait());
            Err(format!("cannot watch the process: {cause}"))
        }
    }
}

/// Resumes watching a run that an earlier keeper started, and returns it as it now stands.
pub fn take_over(shared: &Arc<Shared>, mut record: Record) -> Run {
    if record.run.exit.is_some() {
        return record.run;
    }
    let pidfd = record.run.process.as_ref().and_then(process::open);
    let Some(pidfd) = pidfd.and_then(|pidfd| watch_readable(pidfd).ok()) else {
        record.run.exit = Some(Exit::unseen(record.run.started_at, Timestamp::now()));
        record.save(&shared.state_dir);
        return record.run;
    };
    let dir = shared.state_dir.container(record.run.pod, &record.run.container);
    let output = Output::open(&dir, record.run.number, record.attached).inspect_err(
        |cause| tracing::error!(%cause, dir = %dir.display(), "cannot take over a run's output"),
    );
    let run = record.run.clone();
    tokio::spawn(watch(Arc::clone(shared), record, Watched { pidfd, output: output.ok(), child: None }));
    run
}

async fn watch(shared: Arc<Shared>, mut record: Record, Watched { pidfd, mut output, child }: Watched) {
    if let Some(output) = &mut output {
        tokio::select! {
            _ = pidfd.readable() => {}
            Err(cause) = output.copy(CpuBudget::new(&record.cgroup)) => tracing::error!(%cause, "cannot read a run's output"),
        }
    }
    // This fails only when the keeper itself is ending, which says nothing about the process.
    if pidfd.readable().await.is_err() {
        return;
    }
    let _ = spawn_blocking(move || {
        record.run.exit = Some(finish(&record, child));
        if let Some(output) = &mut output {
            output.drain();
        }
        publish(&shared, &record);
    })
    .await;
}

/// Collects the exit status, and ends what the process left behind: as in a container, a run ends
/// with its main process.
fn finish(record: &Record, child: Option<OwnChild>) -> Exit {
    let now = Timestamp::now();
    let cgroup = Dir::open(&record.cgroup);
    let mut exit = Exit::unseen(record.run.started_at, now);
    if let Some(mut child) = child
        && let Ok(status) = child.process.wait()
    {
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(255);
        exit = Exit::with_code(code, record.run.started_at, now);
        if code != 0
            && let Ok(cgroup) = &cgroup
            && cgroup.oom_kills().is_ok_and(|kills| kills > child.earlier_oom_kills)
        {
            exit.reason = ExitReason::OOMKilled;
        }
    }
    if let Err(error) = optional(cgroup.and_then(|cgroup| cgroup.kill())) {
        tracing::error!("{error}");
    }
    exit
}

fn publish(shared: &Shared, record: &Record) {
    record.save(&shared.state_dir);
    // The receiver lives as long as the keeper serves.
    let _ = shared.events.send(Event::Run(record.run.clone()));
}
