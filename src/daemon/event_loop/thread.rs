//! Drives the event loop with the real clock, the real store and worker threads.

use std::io;
use std::ops::ControlFlow;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::standby::Standby;
use super::workers::{Job, Workers};
use super::{EventLoop, Fatal, Host, Inbox, Io, Queued, SHUTDOWN_TIMEOUT};
use crate::daemon::store::{self, Batch, Store};
use crate::host::runtime::discard_logs;
use crate::host::tasks;
use crate::model::{Event, Pod, PodValues, escape_control};
use crate::node::{Action, Node, Now, PodChange, TierValues};

pub struct Daemon {
    event_loop: EventLoop,
    inbox: mpsc::Receiver<Queued>,
    /// Each request holds a place in the inbox until the loop has dealt with it.
    places: Vec<OwnedSemaphorePermit>,
    io: DaemonIo,
}

struct Running {
    daemon: Daemon,
    finished: oneshot::Sender<Result<(), Fatal>>,
}

struct DaemonIo {
    store: Store,
    workers: Workers,
}

pub fn now() -> Now {
    Now { wall: Timestamp::now(), steady: Instant::now() }
}

impl DaemonIo {
    /// A deletion frees disk space, so it must not fail for lack of it. Returns whether there were any logs.
    fn discard_logs_of_deleted_pods(&self, batch: &Batch<'_>) -> bool {
        let mut has_freed_space = false;
        for pod in batch.pods.iter().filter_map(|(_, pod)| pod.filter(|pod| pod.intent.deletion.is_some())) {
            for container in 0..pod.spec.containers.len() {
                has_freed_space |= discard_logs(&self.workers.host().processes().log_dir(pod, container));
            }
        }
        has_freed_space
    }
}

impl Io for DaemonIo {
    fn now(&self) -> Now {
        now()
    }

    fn commit(&mut self, batch: &Batch<'_>) -> Result<(), store::Error> {
        // A plan from earlier in this turn, such as growth at a brake, must not wait for the disk.
        self.workers.hand_over_quick_plan();
        match self.store.commit(batch) {
            Err(error) if error.is_disk_full() && self.discard_logs_of_deleted_pods(batch) => {
                self.store.commit(batch)
            }
            result => result,
        }
    }

    fn dispatch(&mut self, actions: Vec<Action>, tiers: Option<TierValues>) {
        self.workers.dispatch(actions, tiers);
    }

    fn is_populated(&self, pod: &Pod, container: usize) -> bool {
        self.workers.host().processes().is_populated(pod, container)
    }

    fn read_files(&self, pod: &Pod) -> Option<PodValues> {
        tasks::read_files(self.workers.host(), pod)
    }
}

impl Daemon {
    /// The workers run on the blocking threads of `pool`.
    pub fn new(
        mut node: Node,
        store: Store,
        host: Arc<dyn Host>,
        inbox: Inbox,
        pool: tokio::runtime::Handle,
    ) -> Self {
        let workers = Workers::new(host, inbox.sender, pool);
        // Reading the cgroups here saves a thread for each pod. Adopted pods are left to the
        // workers, because their owner may be slow to answer.
        let own_pods = node.pods().filter(|pod| !pod.is_ending() && pod.status.adoption.is_none());
        for pod in own_pods.cloned().collect::<Vec<_>>() {
            node.handle(workers.prepare_now(&pod), now());
        }
        Self {
            event_loop: EventLoop::new(node, now()),
            inbox: inbox.receiver,
            places: Vec::new(),
            io: DaemonIo { store, workers },
        }
    }

    /// `observer` is called with each batch of changes, on the loop's thread.
    pub fn with_observer(mut self, observer: impl Fn(&[PodChange], Timestamp) + Send + 'static) -> Self {
        self.event_loop.subscribers.set_observer(Box::new(observer));
        self
    }

    /// Serves until [`Handle::stop`](super::Handle::stop), and then sends the result. Workloads and their limits stay
    /// as they are.
    pub fn start(self) -> io::Result<oneshot::Receiver<Result<(), Fatal>>> {
        let (finished, result) = oneshot::channel();
        let standby = Arc::new(Standby::new());
        let spawn = |running| {
            let standby = Arc::clone(&standby);
            std::thread::Builder::new().name("node".into()).spawn(move || drive(running, &standby))
        };
        spawn(None)?;
        spawn(Some(Box::new(Running { daemon: self, finished })))?;
        Ok(result)
    }

    fn stop(mut self, result: Result<(), Fatal>) -> Result<(), Fatal> {
        self.io.workers.cancel_plans();
        let saved = self.event_loop.save(&mut self.io);
        self.log_stored_events();
        self.io.workers.wait_for_plans(SHUTDOWN_TIMEOUT);
        result.and(saved.map_err(Fatal::from))
    }

    /// Takes turns until one gives a quick plan, which the caller must run.
    fn serve(&mut self, is_standby_ready: impl Fn() -> bool) -> ControlFlow<Result<(), Fatal>, Job> {
        let mut first = None;
        loop {
            for Queued { message, place } in first.into_iter().chain(self.inbox.try_iter()) {
                self.places.extend(place);
                self.event_loop.receive(message, now())?;
            }
            self.io.workers.keep_next_quick_plan(is_standby_ready());
            let is_log_behind = self.event_loop.has_stored_events();
            self.event_loop.turn(&mut self.io);
            if !self.event_loop.has_queued_requests() {
                self.places.clear();
            }
            let quick_plan = self.io.workers.take_quick_plan();
            // Logging would delay a quick plan, so its turn's events are logged in the next turn. They are not put off
            // again, because a busy node has a quick plan in every turn.
            if quick_plan.is_none() || is_log_behind {
                self.log_stored_events();
            }
            if let Some(plan) = quick_plan {
                return ControlFlow::Continue(plan);
            }
            first = match self.event_loop.next_deadline() {
                Some(deadline) => {
                    self.inbox.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
                }
                None => self.inbox.recv().ok(),
            };
        }
    }

    /// This runs after plans and replies are on their way, so that it delays neither.
    fn log_stored_events(&mut self) {
        let events = self.event_loop.take_stored_events();
        if let Some(latest) = events.last() {
            self.io.store.note_latest_event(latest.sequence);
        }
        events.into_iter().for_each(log);
    }
}

/// Each of the two `node` threads runs this. One drives the daemon, and the other stands by.
fn drive(mut own: Option<Box<Running>>, standby: &Standby<Box<Running>>) {
    while let Some(mut running) = own.or_else(|| standby.stand_by()) {
        match running.daemon.serve(|| standby.is_ready()) {
            ControlFlow::Continue(plan) => own = standby.leave_during(running, plan),
            ControlFlow::Break(result) => {
                let Running { daemon, finished } = *running;
                standby.end();
                // This fails only if nobody waits for the result.
                return drop(finished.send(daemon.stop(result)));
            }
        }
    }
}

fn log(event: Event) {
    let pod = event.pod.path();
    let reason = event.reason.name();
    let summary = event.summary.map(|summary| format!("{summary}. ")).unwrap_or_default();
    let message = escape_control(&(summary + &event.message));
    let message = match event.author.filter(|author| !author.reason.is_empty()) {
        Some(author) => format!("{message} ({author}: {})", escape_control(&author.reason)),
        None => message.to_string(),
    };
    if event.reason.is_warning() {
        tracing::warn!(resizelet.pod = pod, resizelet.reason = %reason, "{pod} {reason}: {message}");
    } else {
        tracing::info!(resizelet.pod = pod, resizelet.reason = %reason, "{pod} {reason}: {message}");
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::daemon::event_loop::{Handle, Message, Mode, Timing, channel};
    use crate::model::Credentials;
    use crate::model::fixtures::{change, definition, key};
    use crate::node::{CreateOptions, Fact, PodFact};
    use crate::sim::{FakeHost, Kernel, policy};

    /// Returns a daemon that has the pods `a` and `b`. No thread runs its loop, so the test takes each turn itself.
    async fn daemon_in(dir: &std::path::Path) -> (Daemon, Handle) {
        let (handle, inbox) = channel();
        let host = Arc::new(FakeHost::new(Kernel::default(), handle.clone()));
        let node = Node::restore(policy("cpu=4"), "boot".into(), Default::default(), now());
        let (store, _) = Store::open(&dir.join("db")).unwrap();
        let mut daemon = Daemon::new(node, store, host, inbox, tokio::runtime::Handle::current());
        let serving =
            tokio::task::spawn_blocking(move || daemon.serve(|| false).is_break().then_some(daemon));
        for name in ["a", "b"] {
            let creator = Credentials { uid: 0, gid: 0 };
            let options = CreateOptions::new(creator);
            handle.create(definition(name, &["1 1Gi"]), options, None).await.unwrap();
        }
        handle.stop();
        (serving.await.unwrap().unwrap(), handle)
    }

    async fn queue_resize(handle: &Handle, name: &str) {
        let timing = Timing { wait: None, trial: None };
        let resize = handle.resize(key(name), change("", "2 ="), Default::default(), timing, Mode::ForReal);
        // One poll queues the request.
        assert!(tokio::time::timeout(Duration::ZERO, resize).await.is_err());
    }

    #[tokio::test]
    async fn events_are_logged_even_if_every_turn_has_a_quick_plan() {
        let dir = tempfile::tempdir().unwrap();
        let (mut daemon, handle) = daemon_in(dir.path()).await;
        for name in ["a", "b"] {
            queue_resize(&handle, name).await;
            assert!(daemon.serve(|| true).is_continue());
            assert_eq!(daemon.event_loop.has_stored_events(), name == "a", "after the resize of {name}");
        }
    }

    #[tokio::test]
    async fn a_quick_plan_does_not_wait_for_a_later_commit() {
        let dir = tempfile::tempdir().unwrap();
        let (mut daemon, handle) = daemon_in(dir.path()).await;
        daemon.io.workers.keep_next_quick_plan(true);
        for name in ["a", "b"] {
            queue_resize(&handle, name).await;
            for queued in daemon.inbox.try_iter() {
                assert!(daemon.event_loop.receive(queued.message, now()).is_continue());
            }
            daemon.event_loop.turn(&mut daemon.io);
        }
        assert!(daemon.io.workers.take_quick_plan().is_none());
        // The plans of both pods report from workers.
        let is_applied =
            |queued: &Queued| matches!(queued.message, Message::Fact(Fact::Pod(_, PodFact::Applied(_))));
        let received = std::iter::from_fn(|| daemon.inbox.recv_timeout(Duration::from_mins(1)).ok());
        assert!(received.filter(is_applied).nth(1).is_some());
    }
}
