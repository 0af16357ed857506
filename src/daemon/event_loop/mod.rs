//! The single owner of the [`Node`]. It feeds the node requests and facts, stores what changed,
//! and hands the node's actions to workers. It decides nothing, and never waits for the kernel.
//!
//! [`EventLoop`] is a plain value that reaches the outside only through [`Io`]. [`Daemon`] drives
//! it on a thread, and the simulator drives it on a virtual clock.

mod changes;
mod handle;
mod pending_creates;
mod root_upkeep;
mod scheduler_link;
mod standby;
mod subscribers;
mod thread;
mod waiters;
mod workers;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::daemon::store::{self, Batch};
use crate::model::{Event, Pod, PodKey, PodValues, Uid};
use crate::node::{Action, Fact, Node, Now, PodChange, Refusal, TierValues};
use changes::{Change, Uncommitted};
use pending_creates::PendingCreates;
use subscribers::Subscribers;
use waiters::Waiters;

pub use crate::host::{Host, LinuxHost};
pub use handle::{Handle, Inbox, Mode, Queued, Timing, channel};
pub use root_upkeep::{RootLimit, RootUpkeep};
pub use scheduler_link::SchedulerLink;
pub use subscribers::{SchedulerFeed, Watched};
pub use thread::{Daemon, now};
pub use waiters::Answer;

/// A change that a restart would find out again is stored with the next commit, or after this long.
const LAZY_SAVE_DELAY: Duration = Duration::from_millis(200);
const SAVE_RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long requests wait at start-up for restored pods to agree with the kernel again.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(1);
/// How long plans get to undo their trials when the daemon stops.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0} could not be started, and was removed again: {1}")]
    NotStarted(PodKey, String),
    #[error("{0} ended, or was deleted or preempted, before the request completed")]
    Interrupted(PodKey),
    #[error("the request for {0} is stored, and is finished once the keeper answers; {1}")]
    AwaitsKeeper(PodKey, String),
    #[error("the request is stored, and is finished once the store can be written again: {0}")]
    AwaitsStore(Arc<store::Error>),
    #[error("nothing was changed: {0}")]
    NotStored(Arc<store::Error>),
    #[error("resizelet is stopping")]
    Stopping,
}

/// Why the daemon cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(
        "the cgroup root was removed or its unit stopped, and the workloads with it. Start resizelet again to bring them back"
    )]
    RootGone,
}

/// All that the loop needs from outside. Only `commit` may block.
pub trait Io {
    /// The loop asks once for each request, since deferred resizes are ordered by their time.
    fn now(&self) -> Now;
    /// Stores the whole batch, or none of it.
    fn commit(&mut self, batch: &Batch<'_>) -> Result<(), store::Error>;
    /// Starts the actions. Their results come back as [`Message::Fact`].
    fn dispatch(&mut self, actions: Vec<Action>, tiers: Option<TierValues>);
    /// Whether a container's cgroup holds a process, or may.
    fn is_populated(&self, pod: &Pod, container: usize) -> bool;
    /// What a pod's cgroup files hold now, if they can be read.
    fn read_files(&self, pod: &Pod) -> Option<PodValues>;
}

type Reply = oneshot::Sender<Result<Answer, Error>>;
/// A request that leaves nothing to store.
type Read = Box<dyn FnOnce(&mut Node, &dyn Io, &mut Subscribers) + Send>;

pub enum Message {
    Change(Change),
    Read(Read),
    Fact(Fact),
    /// Takes a pod out of the queue, if it is there.
    Withdraw(Uid),
    RootGone,
    Stop,
}

pub struct EventLoop {
    node: Node,
    queued_changes: Vec<Change>,
    queued_reads: Vec<Read>,
    pending_creates: PendingCreates,
    waiters: Waiters,
    subscribers: Subscribers,
    /// Requests stay queued while this is set, so that clients do not notice a restart.
    startup_deadline: Option<Instant>,
    save_at: Option<Instant>,
    stored_events: Vec<Event>,
}

impl EventLoop {
    pub fn new(node: Node, now: Now) -> Self {
        Self {
            node,
            queued_changes: Vec::new(),
            queued_reads: Vec::new(),
            pending_creates: PendingCreates::default(),
            waiters: Waiters::default(),
            subscribers: Subscribers::default(),
            startup_deadline: Some(now.steady + STARTUP_TIMEOUT),
            save_at: None,
            stored_events: Vec::new(),
        }
    }

    #[cfg(test)]
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// The node learns of a fact at once. A request is queued for the next [`EventLoop::turn`].
    pub fn receive(&mut self, message: Message, now: Now) -> ControlFlow<Result<(), Fatal>> {
        match message {
            Message::Change(change) => self.queued_changes.push(change),
            Message::Read(read) => self.queued_reads.push(read),
            Message::Fact(fact) => {
                if matches!(fact, Fact::Policy(_)) {
                    self.pending_creates.note_change();
                }
                self.node.handle(fact, now);
            }
            Message::Withdraw(uid) => self.pending_creates.withdraw(&mut self.node, uid),
            Message::RootGone => return ControlFlow::Break(Err(Fatal::RootGone)),
            Message::Stop => return ControlFlow::Break(Ok(())),
        }
        ControlFlow::Continue(())
    }

    /// Acts on all that was received, and on the timers that are due.
    pub fn turn(&mut self, io: &mut impl Io) {
        self.advance(io);
        let now = io.now().steady;
        self.startup_deadline.take_if(|deadline| self.node.is_idle() || *deadline <= now);
        if self.startup_deadline.is_some() {
            return;
        }
        loop {
            // Pods that have waited come before those that have just arrived. A request can itself
            // free room for them, so they are looked at again after each batch.
            let changes = match self.pending_creates.take_due(&mut self.node, now) {
                Some(waited) => vec![waited],
                None => std::mem::take(&mut self.queued_changes),
            };
            if changes.is_empty() {
                break;
            }
            self.commit_changes(changes, io);
            self.advance(io);
        }
        for read in self.queued_reads.drain(..) {
            read(&mut self.node, io, &mut self.subscribers);
        }
    }

    /// Requests outlast a turn only during start-up.
    pub fn has_queued_requests(&self) -> bool {
        !self.queued_changes.is_empty() || !self.queued_reads.is_empty()
    }

    /// When the next turn is due if nothing is received.
    pub fn next_deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.node.next_deadline(),
            self.waiters.next_deadline(),
            self.pending_creates.next_deadline(),
            self.save_at,
            self.startup_deadline,
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn has_stored_events(&self) -> bool {
        !self.stored_events.is_empty()
    }

    /// The events that were stored since the last call, oldest first.
    pub fn take_stored_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.stored_events)
    }

    /// Stores all that is unsaved. The loop does so by itself, except before it is dropped.
    pub fn save(&mut self, io: &mut impl Io) -> Result<(), store::Error> {
        let (events, removed_events) = self.node.unsaved_events();
        let pods = self.node.unsaved().uids().map(|uid| (uid, self.node.pod(uid).map(Arc::as_ref)));
        let batch = Batch {
            pods: pods.collect(),
            events: events.collect(),
            removed_events,
            catalog: self.node.unsaved_catalog(),
            skips_sync: !self.node.must_save() && !self.node.unsaved().needs_sync(),
        };
        io.commit(&batch)?;
        self.stored_events.extend(batch.events.into_iter().cloned());
        self.node.mark_saved();
        self.save_at = None;
        Ok(())
    }

    /// Requests that arrive together share one commit. If it fails, none of them has happened.
    fn commit_changes(&mut self, changes: Vec<Change>, io: &mut impl Io) {
        let uncommitted: Vec<_> =
            changes.into_iter().map(|change| change.apply(&mut self.node, io)).collect();
        if !uncommitted.iter().all(|change| matches!(change, Uncommitted::Waits(_))) {
            self.pending_creates.note_change();
        }
        let mut committed = Ok(());
        if self.node.must_save() {
            committed = self.save(io).map_err(|error| Error::NotStored(Arc::new(error)));
        }
        if let Err(error) = &committed {
            tracing::error!("{error}");
            self.node.roll_back();
        }
        for change in uncommitted {
            change.finish(committed.clone(), &mut self.waiters, &mut self.pending_creates);
        }
    }

    /// Lets the node decide, stores what it must, starts its actions, and tells whoever is waiting.
    fn advance(&mut self, io: &mut impl Io) {
        let now = io.now();
        self.node.decide(now);
        let saved = self.save_if_due(now.steady, io);
        let (actions, tiers) = self.node.take_actions();
        io.dispatch(actions, tiers);

        let changes = self.node.take_changes();
        if !changes.is_empty() {
            self.pending_creates.note_change();
        }
        self.subscribers.publish(&self.node, &changes, now.wall);
        for change in &changes {
            if let PodChange { before: Some(pod), after: None } = change {
                self.waiters.answer_for_removed_pod(&self.node, pod);
            }
        }
        self.subscribers.update_scheduler(self.node.take_reports());
        self.waiters.answer(&self.node, now.steady);
        if let Some(error) = saved.err().filter(|_| self.node.must_save()) {
            self.waiters.fail_those_without_deadline(&Error::AwaitsStore(Arc::new(error)));
        }
    }

    fn save_if_due(&mut self, now: Instant, io: &mut impl Io) -> Result<(), store::Error> {
        if self.node.must_save() || self.save_at.is_some_and(|at| at <= now) {
            if let Err(error) = self.save(io) {
                tracing::error!("{error}");
                self.save_at = Some(now + SAVE_RETRY_DELAY);
                return Err(error);
            }
        } else if self.node.may_save() {
            self.save_at.get_or_insert(now + LAZY_SAVE_DELAY);
        }
        Ok(())
    }
}
