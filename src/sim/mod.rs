//! For tests only: the real `node` and `actuate` on a fake kernel, a fake keeper and a virtual clock.

mod host;
mod kernel;
mod scenarios;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::actuate::{self, PodCgroups, Tiers};
use crate::model::fixtures::{change, key};
use crate::model::{
    Amounts, Credentials, EventReason, Exit, File, Outcome, Pod, PodDefinition, ProcessId, Run, Uid,
    parse_amounts,
};
use crate::node::{Action, Expected, Fact, Node, NodePolicy, Now, Origin, Refusal, Stored, Task};

pub use host::FakeHost;
pub use kernel::Kernel;

/// What is left out of `allocatable` is 8 CPUs or 16Gi.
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
    }
}

/// The run that a keeper would report for a container's next start.
fn next_run(pod: &Pod, index: usize, at: Timestamp) -> Run {
    Run {
        pod: pod.uid,
        container: pod.spec.containers[index].name.clone(),
        number: pod.containers[index].runs + 1,
        resources: pod.actuated.containers[index],
        started_at: at,
        process: Some(ProcessId { boot_id: "boot".into(), pid: 100, start_ticks: 0 }),
        exit: None,
    }
}

pub struct Sim {
    pub node: Node,
    pub kernel: Kernel,
    pub now: Now,
    /// Starts and stops, as `start web/c0`.
    pub history: Vec<String>,
    /// The actions of this pod wait, as behind a slow kernel.
    pub stalled: Option<&'static str>,
    /// Containers of this name fail to start.
    pub unstartable: Option<&'static str>,
    tiers: Tiers,
    queue: VecDeque<(Action, Arc<AtomicBool>)>,
    cancels: HashMap<Uid, Arc<AtomicBool>>,
    open: HashMap<Uid, PodCgroups>,
    runs: BTreeMap<(Uid, usize), Run>,
    pods_made: u128,
    boots: u32,
}

impl Sim {
    pub fn new(allocatable: &str) -> Self {
        Self::with_policy(policy(allocatable))
    }

    pub fn with_policy(policy: NodePolicy) -> Self {
        let now = Now { wall: Timestamp::from_second(1_700_000_000).unwrap(), steady: Instant::now() };
        let kernel = Kernel::default();
        Self {
            node: Node::restore(policy, "0".into(), Stored::default(), now),
            tiers: kernel.tiers(),
            kernel,
            now,
            history: Vec::new(),
            stalled: None,
            unstartable: None,
            queue: VecDeque::new(),
            cancels: HashMap::new(),
            open: HashMap::new(),
            runs: BTreeMap::new(),
            pods_made: 0,
            boots: 0,
        }
    }

    pub fn try_create(&mut self, definition: PodDefinition) -> Result<Uid, Refusal> {
        self.pods_made += 1;
        let origin = Origin {
            uid: Uid::from_u128(self.pods_made),
            creator: Credentials { uid: 0, gid: 0 },
            request_id: None,
        };
        let uid = self.node.create(definition, origin, self.now)?;
        self.settle();
        Ok(uid)
    }

    pub fn create(&mut self, definition: PodDefinition) {
        self.try_create(definition).unwrap();
        self.kernel.take_writes();
    }

    pub fn try_apply(&mut self, definition: PodDefinition) -> Result<Outcome, Refusal> {
        let name = definition.key.name.clone();
        self.node.update(definition, Expected::default(), self.now)?;
        self.settle();
        Ok(self.outcome(&name))
    }

    /// `target` is `pod` or `pod/container`.
    pub fn try_resize(&mut self, target: &str, size: &str) -> Result<Outcome, Refusal> {
        let (name, container) = target.split_once('/').unwrap_or((target, ""));
        self.node.resize(&key(name), &change(container, size), Expected::default(), self.now)?;
        self.settle();
        Ok(self.outcome(name))
    }

    pub fn resize(&mut self, target: &str, size: &str) -> Outcome {
        self.try_resize(target, size).unwrap()
    }

    pub fn delete(&mut self, name: &str) {
        self.node.delete(&key(name), None, Expected::default(), self.now).unwrap();
        self.settle();
    }

    pub fn exit(&mut self, name: &str, container: usize, code: i32) {
        self.end_run(self.pod(name).uid, container, code);
        self.settle();
    }

    pub fn pod(&self, name: &str) -> Arc<Pod> {
        self.node.view(self.node.find(&key(name)).unwrap())
    }

    pub fn outcome(&self, name: &str) -> Outcome {
        let pod = self.pod(name);
        self.node.outcome(&pod, pod.generation)
    }

    pub fn file(&self, cgroup: &str, file: File) -> String {
        self.kernel.file(cgroup, file)
    }

    pub fn count_events(&self, reason: EventReason) -> usize {
        self.node.events().filter(|event| event.reason == reason).count()
    }

    /// Lets time pass, stopping at each of the node's deadlines.
    pub fn wait(&mut self, seconds: u64) {
        let end = self.now.steady + Duration::from_secs(seconds);
        while self.now.steady < end {
            let next = self.node.next_deadline().map_or(end, |deadline| deadline.clamp(self.now.steady, end));
            self.now = Now { wall: self.now.wall + (next - self.now.steady), steady: next };
            self.settle();
        }
    }

    /// A new daemon on the same kernel and keeper. The pods go through their stored form.
    pub fn restart(&mut self, policy: NodePolicy) {
        let stored = serde_json::to_string(&self.node.pods().collect::<Vec<_>>()).unwrap();
        let stored = Stored {
            pods: serde_json::from_str(&stored).unwrap(),
            events: self.node.events().cloned().collect(),
            catalog: self.node.catalog().clone(),
        };
        self.node = Node::restore(policy, self.boots.to_string(), stored, self.now);
        self.tiers = self.kernel.tiers();
        self.queue.clear();
        self.node.handle(Fact::AllRuns(self.runs.values().cloned().collect()), self.now);
        self.settle();
    }

    pub fn reboot(&mut self) {
        self.kernel = Kernel::default();
        self.runs.clear();
        self.boots += 1;
        self.restart(*self.node.policy());
    }

    /// Carries out actions until there are none, checking the invariants after each.
    pub fn settle(&mut self) {
        for _ in 0..1000 {
            // Requests never share an instant, as on a real clock.
            self.now.wall += Duration::from_micros(1);
            for action in self.node.poll_actions(self.now) {
                let cancelled = Arc::default();
                match action.task {
                    Task::CancelPlan => {
                        self.cancels[&action.pod.uid].store(true, Ordering::Release);
                        continue;
                    }
                    Task::Apply(_) => drop(self.cancels.insert(action.pod.uid, Arc::clone(&cancelled))),
                    _ => {}
                }
                self.queue.push_back((action, cancelled));
            }
            self.node.take_changes();
            self.node.mark_saved();
            self.tiers.aim_at(self.node.tier_values());
            self.tiers.sync().unwrap();
            assert_eq!(self.kernel.state().killed, [""; 0], "a limit fell below what was in use");

            let ready = self.queue.iter().position(|(action, _)| self.stalled != Some(&action.pod.key.name));
            let Some((action, cancelled)) = ready.and_then(|index| self.queue.remove(index)) else { return };
            self.perform(action, &cancelled);
        }
        panic!("the node does not settle");
    }

    fn perform(&mut self, Action { pod, task }: Action, cancelled: &AtomicBool) {
        let name = |index: usize| format!("{}/{}", pod.key.name, pod.spec.containers[index].name);
        let fact = match task {
            Task::Prepare => {
                let cgroups = self.open.entry(pod.uid).insert_entry(self.kernel.ensure(&pod));
                Fact::Prepared(pod.uid, actuate::observe(cgroups.get()).map_err(|error| error.to_string()))
            }
            Task::Apply(plan) => {
                Fact::Applied(pod.uid, actuate::run(&plan, &pod.spec, &self.open[&pod.uid], cancelled))
            }
            Task::Probe => {
                Fact::Probed(pod.uid, self.open[&pod.uid].try_map(|cgroup| cgroup.memory_usage()).ok())
            }
            Task::CancelPlan => unreachable!("it is never queued"),
            Task::Start { container, oom_score_adj } => {
                self.history.push(format!("start {}", name(container)));
                self.kernel.state().cgroup(&name(container)).oom_score_adj = Some(oom_score_adj);
                let mut run = next_run(&pod, container, self.now.wall);
                if self.unstartable == Some(&run.container) {
                    (run.process, run.exit) =
                        (None, Some(Exit::not_started("no such command".into(), self.now.wall)));
                }
                self.runs.insert((pod.uid, container), run.clone());
                Fact::Run(Box::new(run))
            }
            Task::Stop { container, .. } => {
                self.history.push(format!("stop {}", name(container)));
                self.kernel.state().cgroup(&name(container)).anonymous = 0;
                if pod.spec.runs_process(container) {
                    self.end_run(pod.uid, container, 143);
                }
                Fact::Stopped(pod.uid, container, Ok(()))
            }
            Task::TearDown { .. } => {
                self.kernel.state().remove(&pod.key.name);
                Fact::TornDown(pod.uid, Ok(()))
            }
        };
        self.node.handle(fact, self.now);
    }

    fn end_run(&mut self, uid: Uid, container: usize, code: i32) {
        let run = self.runs.get_mut(&(uid, container)).unwrap();
        run.exit.get_or_insert(Exit::with_code(code, run.started_at, self.now.wall));
        self.node.handle(Fact::Run(Box::new(run.clone())), self.now);
    }
}
