//! For tests only: the real event loop, `node`, `actuate` and `scheduler`, on a fake kernel, a fake
//! keeper, a fake disk and a virtual clock.
//!
//! [`Sim`] moves in the smallest steps that the daemon and its workers take. `scenarios` drive it
//! by hand, and `chaos` at random.

mod chain;
mod chaos;
mod client;
mod disk;
mod host;
mod kernel;
mod load;
pub mod owner;
mod process;
mod scenarios;
mod scheduler;
mod script;
mod workers;

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::daemon::event_loop::{self, EventLoop, Handle, Inbox, Io, Message};
use crate::daemon::store::{self, Batch};
use crate::host::tasks::{self, OpenCgroups};
use crate::host::{Host, actuate};
use crate::model::{Amounts, NodePolicy, Pod, PodValues, parse_amounts};
use crate::node::{Action, Fact, Node, Now, PodFact, Stored, TierValues};
use disk::Disk;
use scheduler::Link;
use workers::Job;

pub use host::FakeHost;
pub use kernel::Kernel;
pub use load::Load;

/// What is left out of `allocatable` is 8 CPUs or 16Gi. There are no trials unless a test asks for them.
pub fn policy(allocatable: &str) -> NodePolicy {
    let given = if allocatable.is_empty() { Default::default() } else { parse_amounts(allocatable).unwrap() };
    let allocatable = Amounts { cpu: given.cpu.unwrap_or(8000), memory: given.memory.unwrap_or(16 << 30) };
    NodePolicy {
        capacity: allocatable,
        allocatable,
        page_size: 4096,
        throttling_factor: None,
        tiered_reservation: false,
        throttling_deadline: Some(Duration::from_secs(30)),
        finished_pod_retention: Duration::from_hours(24),
        trial_window: Duration::ZERO,
        max_pods: 100,
        runs_images: false,
    }
}

pub struct Sim {
    event_loop: EventLoop,
    handle: Handle,
    inbox: Inbox,
    pub kernel: Kernel,
    pub now: Now,
    pub host: FakeHost,
    /// The actions of this pod wait, as behind a slow kernel.
    pub stalled: Option<&'static str>,
    disk: Disk,
    jobs: Vec<Job>,
    /// On their way to the node.
    facts: VecDeque<Fact>,
    open: OpenCgroups,
    link: Option<Link>,
    pods_made: u128,
    boots: u32,
}

/// What the event loop sees of a [`Sim`] during one turn.
struct SimIo<'a> {
    now: &'a Cell<Now>,
    disk: &'a mut Disk,
    host: &'a FakeHost,
    actions: Vec<Action>,
}

impl Io for SimIo<'_> {
    /// As on a real clock, no two readings are the same.
    fn now(&self) -> Now {
        self.now.update(|now| Now { wall: now.wall + Duration::from_micros(1), ..now });
        self.now.get()
    }

    fn commit(&mut self, batch: &Batch<'_>) -> Result<(), store::Error> {
        self.disk.commit(batch)
    }

    fn dispatch(&mut self, actions: Vec<Action>, tiers: Option<TierValues>) {
        self.actions.extend(actions);
        if tiers.is_some_and(|tiers| self.host.tiers().set_target(tiers)) {
            self.host.tiers().sync().unwrap();
        }
    }

    fn is_populated(&self, pod: &Pod, container: usize) -> bool {
        self.host.processes().is_populated(pod, container)
    }

    fn read_files(&self, pod: &Pod) -> Option<PodValues> {
        tasks::read_files(self.host, pod)
    }
}

impl Sim {
    pub fn new(allocatable: &str) -> Self {
        Self::with_policy(policy(allocatable))
    }

    pub fn with_policy(policy: NodePolicy) -> Self {
        let now = Now { wall: Timestamp::from_second(1_700_000_000).unwrap(), steady: Instant::now() };
        let kernel = Kernel::default();
        let (handle, inbox) = event_loop::channel();
        Self {
            event_loop: EventLoop::new(Node::restore(policy, "0".into(), Stored::default(), now), now),
            host: FakeHost::new(kernel.clone(), handle.clone()),
            handle,
            inbox,
            kernel,
            now,
            stalled: None,
            disk: Disk::default(),
            jobs: Vec::new(),
            facts: VecDeque::new(),
            open: OpenCgroups::default(),
            link: None,
            pods_made: 0,
            boots: 0,
        }
    }

    pub fn node(&self) -> &Node {
        self.event_loop.node()
    }

    fn drive(&mut self, step: impl FnOnce(&mut EventLoop, &mut SimIo<'_>)) {
        let now = Cell::from_mut(&mut self.now);
        let mut io = SimIo { now, disk: &mut self.disk, host: &self.host, actions: Vec::new() };
        step(&mut self.event_loop, &mut io);
        for action in io.actions {
            self.add_job(action);
        }
        self.event_loop.take_stored_events();
    }

    /// Stores all that is unsaved, as a daemon does when it is stopped.
    fn save(&mut self) {
        self.drive(|event_loop, io| event_loop.save(io).unwrap());
    }

    /// The loop receives the requests that have been sent, and takes one turn.
    fn turn(&mut self) {
        self.empty_inbox();
        self.drive(|event_loop, io| event_loop.turn(io));
        self.poll_scheduler_link();
    }

    /// Requests go to the loop, and the keeper's reports join the facts that are on their way.
    /// Says whether there was a message.
    fn empty_inbox(&mut self) -> bool {
        let memory_events = std::mem::take(&mut self.kernel.state().memory_events);
        let mut any = !memory_events.is_empty();
        self.facts.extend(memory_events.into_iter().map(|uid| Fact::Pod(uid, PodFact::BrakeReached)));
        while let Ok(event_loop::Queued { message, .. }) = self.inbox.receiver.try_recv() {
            any = true;
            match message {
                Message::Fact(fact) => self.facts.push_back(fact),
                request => self.receive(request),
            }
        }
        any
    }

    fn receive(&mut self, message: Message) {
        assert!(self.event_loop.receive(message, self.now).is_continue());
    }

    /// Says whether there was a fact.
    fn deliver_fact(&mut self) -> bool {
        let Some(fact) = self.facts.pop_front() else { return false };
        self.receive(Message::Fact(fact));
        true
    }

    fn pass(&mut self, time: Duration) {
        self.now = Now { wall: self.now.wall + time, steady: self.now.steady + time };
        self.kernel.state().pass(time);
    }

    /// The daemon dies at once, and a new one starts from the disk, the kernel and the keeper.
    fn crash(&mut self, policy: NodePolicy) {
        let (handle, inbox) = event_loop::channel();
        self.handle = handle;
        self.inbox = inbox;
        self.cut_stream();
        self.jobs.clear();
        self.facts.clear();
        self.open = OpenCgroups::default();
        self.kernel.state().writes_until_crash = None;
        let cgroups: Vec<String> = self.kernel.state().cgroups.keys().cloned().collect();
        for name in &cgroups {
            self.kernel.state().cgroup(name).watcher = None;
            let cgroup = self.kernel.open(name);
            if !owner::is_owners_cgroup(name)
                || cgroup.brake_mark().unwrap().is_some()
                || cgroup.thaw().is_err()
            {
                // If this fails, the pod's first reading or check tries again.
                let _ = actuate::undo_trial_and_brake(&*cgroup);
            }
        }
        // What the last daemon saw of the units may never have been stored.
        for unit in self.host.owner.state().units.values_mut() {
            unit.has_unseen_change = true;
        }
        self.host.connect(self.handle.clone());
        let node = Node::restore(policy, self.boots.to_string(), self.disk.read(), self.now);
        self.event_loop = EventLoop::new(node, self.now);
        let runs = self.host.state().runs.values().cloned().collect();
        self.receive(Message::Fact(Fact::AllRuns(runs)));
    }

    fn cut_power(&mut self) {
        *self.kernel.state() = Default::default();
        self.host.state().runs.clear();
        self.host.owner.boot();
        self.disk.cut_power();
        self.boots += 1;
        self.crash(*self.node().policy());
    }

    /// Takes the next step in order, letting time pass up to `until` if there is none now. Says
    /// whether there was anything to do.
    fn step_in_order(&mut self, until: Instant) -> bool {
        self.turn();
        self.step_after_turn(until)
    }

    fn step_after_turn(&mut self, until: Instant) -> bool {
        if self.empty_inbox()
            || self.deliver_fact()
            || self.dial()
            || self.deliver_report()
            || self.deliver_advice()
        {
            return true;
        }
        if let Some(&job) = self.due_jobs().first() {
            self.step_job(job);
            return true;
        }
        let next =
            self.next_job_time().into_iter().chain(self.event_loop.next_deadline()).fold(until, Instant::min);
        let mut time = next.saturating_duration_since(self.now.steady);
        if self.kernel.state().has_watched_load() {
            time = time.min(Duration::from_millis(100));
        }
        if !time.is_zero() {
            self.pass(time);
        }
        !time.is_zero()
    }
}
