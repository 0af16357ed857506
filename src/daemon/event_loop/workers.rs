//! Runs the node's actions outside the event loop, and sends back what came of each.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::{Host, Message, Queued};
use crate::host::actuate;
use crate::host::tasks::{self, OpenCgroups, TaskOutcome};
use crate::model::{Pod, Uid};
use crate::node::{Action, Fact, Plan, PodFact, Task, TierValues, Write};

pub type Job = Box<dyn FnOnce() + Send>;

pub struct Workers {
    shared: Arc<Shared>,
    pool: tokio::runtime::Handle,
    /// Stops each pod's latest plan.
    cancels: HashMap<Uid, Arc<AtomicBool>>,
    /// Amends each pod's latest plan.
    amendments: HashMap<Uid, mpsc::Sender<Plan>>,
    /// Each plan holds a sender while it runs. Nothing is ever sent.
    running: (mpsc::Sender<()>, mpsc::Receiver<()>),
    may_keep_quick_plan: bool,
    quick_plan: Option<Job>,
}

struct Shared {
    host: Arc<dyn Host>,
    facts: mpsc::Sender<Queued>,
    open: OpenCgroups,
}

impl Workers {
    pub fn new(host: Arc<dyn Host>, facts: mpsc::Sender<Queued>, pool: tokio::runtime::Handle) -> Self {
        Self {
            shared: Arc::new(Shared { host, facts, open: OpenCgroups::default() }),
            pool,
            cancels: HashMap::new(),
            amendments: HashMap::new(),
            running: mpsc::channel(),
            may_keep_quick_plan: false,
            quick_plan: None,
        }
    }

    pub fn host(&self) -> &dyn Host {
        &*self.shared.host
    }

    pub fn prepare_now(&self, pod: &Pod) -> Fact {
        Fact::Pod(pod.uid, tasks::prepare(&*self.host().workload(pod), &self.shared.open, pod.uid))
    }

    pub fn dispatch(&mut self, actions: Vec<Action>, tiers: Option<TierValues>) {
        let tiers_moved = tiers.is_some_and(|target| self.shared.host.tiers().set_target(target));
        // Every plan brings the tiers up to date, so that they are right before its caller is answered.
        if tiers_moved && !actions.iter().any(|action| matches!(action.task, Task::Apply(_))) {
            self.pool.spawn_blocking(self.job(|shared| {
                if let Err(error) = shared.host.tiers().sync() {
                    tracing::error!("{error}");
                }
            }));
        }
        for Action { pod, task } in actions {
            let cancelled = Arc::new(AtomicBool::new(false));
            let mut running = None;
            let mut amendments = None;
            match task {
                Task::Apply(_) => {
                    self.cancels.insert(pod.uid, Arc::clone(&cancelled));
                    running = Some(self.running.0.clone());
                    let (sender, receiver) = mpsc::channel();
                    self.amendments.insert(pod.uid, sender);
                    amendments = Some(receiver);
                }
                Task::AmendPlan(plan) => {
                    if let Some(sender) = self.amendments.get(&pod.uid) {
                        // This fails if the plan has ended, and then its report is on the way.
                        drop(sender.send(*plan));
                    }
                    continue;
                }
                Task::CancelPlan => {
                    if let Some(flag) = self.cancels.remove(&pod.uid) {
                        flag.store(true, Ordering::Release);
                    }
                    continue;
                }
                Task::TearDown { .. } => {
                    self.cancels.remove(&pod.uid);
                    self.amendments.remove(&pod.uid);
                }
                _ => {}
            }
            let is_kept = is_quick_plan(&pod, &task) && std::mem::take(&mut self.may_keep_quick_plan);
            let job = self.job(move |shared| {
                shared.execute(&pod, task, &cancelled, amendments);
                drop(running);
            });
            if is_kept {
                self.quick_plan = Some(job);
            } else {
                self.pool.spawn_blocking(job);
            }
        }
    }

    fn job(&self, work: impl FnOnce(&Shared) + Send + 'static) -> Job {
        let shared = Arc::clone(&self.shared);
        Box::new(move || work(&shared))
    }

    /// With `keep`, the next quick plan gets no worker, and the caller must take it and run it.
    pub fn keep_next_quick_plan(&mut self, keep: bool) {
        self.may_keep_quick_plan = keep;
    }

    pub fn take_quick_plan(&mut self) -> Option<Job> {
        self.quick_plan.take()
    }

    /// If a quick plan was kept for the caller to run, a worker runs it instead.
    pub fn hand_over_quick_plan(&mut self) {
        if let Some(job) = self.quick_plan.take() {
            self.pool.spawn_blocking(job);
        }
    }

    pub fn cancel_plans(&self) {
        for flag in self.cancels.values() {
            flag.store(true, Ordering::Release);
        }
    }

    /// A cancelled plan that takes longer is stuck in the kernel, and begins nothing new.
    pub fn wait_for_plans(self, timeout: Duration) {
        let (own, all_ended) = self.running;
        drop(own);
        let _ = all_ended.recv_timeout(timeout);
    }
}

/// A quick plan only writes cgroup files. It does not call systemd or a container engine, and it lowers no memory
/// limit, which would need reclaim and a trial.
fn is_quick_plan(pod: &Pod, task: &Task) -> bool {
    matches!(task, Task::Apply(plan) if !plan.writes.iter().any(Write::lowers_memory_cap))
        && pod.capabilities().in_cgroup_root
}

impl Shared {
    fn execute(
        &self,
        pod: &Pod,
        task: Task,
        cancelled: &AtomicBool,
        amendments: Option<mpsc::Receiver<Plan>>,
    ) {
        let report = |fact| self.send(Message::Fact(Fact::Pod(pod.uid, fact)));
        match tasks::execute(&*self.host, &self.open, pod, task) {
            TaskOutcome::Fact(fact) => report(fact),
            TaskOutcome::Plan(execution) => {
                let on_progress = |progress| report(PodFact::Progressed(progress));
                let plan_report = actuate::run(execution.amended_by(amendments), cancelled, on_progress);
                report(PodFact::Applied(plan_report));
            }
            TaskOutcome::Nothing => {}
            TaskOutcome::RootGone => self.send(Message::RootGone),
        }
    }

    fn send(&self, message: Message) {
        // This fails only once the daemon has stopped, and the next daemon finds the fact out again.
        let _ = self.facts.send(message.into());
    }
}
