//! The pure core and the store, for `benches/core.rs` to time without a kernel.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::daemon::event_loop::now;
use crate::daemon::store::{Batch, Store};
use crate::model::{
    Amounts, Change, ContainerSpec, Credentials, NodePolicy, Outcome, PerResource, PodDefinition, PodKey,
    PodSpec, PodValues, ResourceChanges, Resources, Sizing, SizingChange,
};
use crate::node::{Action, CreateOptions, Fact, Node, PlanEnd, PlanReport, PodFact, Stored, Task};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A node whose actions all succeed at once. Each pod has half a CPU, and one CPU is free.
pub struct BenchNode {
    node: Node,
    store: Option<Store>,
    keys: Vec<PodKey>,
}

fn policy(pods: usize) -> NodePolicy {
    let allocatable = Amounts { cpu: pods as u64 * 500 + 1000, memory: 1 << 40 };
    NodePolicy {
        capacity: allocatable,
        allocatable,
        page_size: 4096,
        throttling_factor: None,
        tiered_reservation: false,
        throttling_deadline: None,
        finished_pod_retention: Duration::MAX,
        trial_window: Duration::ZERO,
        runs_images: false,
        max_pods: pods,
    }
}

impl BenchNode {
    /// The last `deferred` pods wait for more than will ever be free. Without a `database` nothing is stored.
    pub fn new(pods: usize, deferred: usize, database: Option<&Path>) -> Result<Self> {
        let mut bench = Self {
            node: Node::restore(policy(pods), String::new(), Stored::default(), now()),
            store: database.map(Store::open).transpose()?.map(|(store, _)| store),
            keys: (0..pods)
                .map(|number| Ok(PodKey::new("", &format!("pod-{number}"))?))
                .collect::<Result<_>>()?,
        };
        for key in &bench.keys {
            let creator = Credentials { uid: 0, gid: 0 };
            let create_options = CreateOptions::new(creator);
            bench.node.create(definition(key.clone()), create_options, now())?;
        }
        bench.settle()?;
        for index in pods - deferred..pods {
            bench.ask(index, 2000)?;
        }
        bench.settle()?;
        Ok(bench)
    }

    /// Moves each of the first `pods` between 500m and 510m, with one commit for all.
    pub fn resize(&mut self, pods: usize) -> Result<()> {
        for index in 0..pods {
            let present = self.node.find(&self.keys[index])?.admission.charged.cpu;
            self.ask(index, if present == 500 { 510 } else { 500 })?;
        }
        self.settle()?;
        match self.node.find(&self.keys[0])?.outcome() {
            Outcome::Applied => Ok(()),
            other => Err(format!("the resize is {other:?}").into()),
        }
    }

    /// What a start of the daemon does before it looks at the kernel. Returns the number of pods.
    pub fn restore(database: &Path) -> Result<usize> {
        let (_, contents) = Store::open(database)?;
        let policy = policy(contents.pods.len());
        let stored = Stored { pods: contents.pods, events: contents.events, ..Stored::default() };
        Ok(Node::restore(policy, String::new(), stored, now()).pods().count())
    }

    fn ask(&mut self, index: usize, millicores: u64) -> Result<()> {
        let list = PerResource { cpu: Change::Set(millicores), memory: Change::Keep };
        let containers = vec![(String::new(), ResourceChanges { requests: list, limits: list })];
        let change = SizingChange { containers, ..SizingChange::default() };
        Ok(self.node.resize(&self.keys[index], &change, Default::default(), now()).map(drop)?)
    }

    fn settle(&mut self) -> Result<()> {
        loop {
            self.node.decide(now());
            if self.node.must_save() {
                self.save()?;
            }
            let (actions, _) = self.node.take_actions();
            self.node.take_changes();
            if actions.is_empty() {
                return Ok(());
            }
            for Action { pod, task } in actions {
                self.node.handle(Fact::Pod(pod.uid, succeed(task)?), now());
            }
        }
    }

    fn save(&mut self) -> Result<()> {
        if let Some(store) = &mut self.store {
            let (events, removed_events) = self.node.unsaved_events();
            let pods = self.node.unsaved().uids().map(|uid| (uid, self.node.pod(uid).map(Arc::as_ref)));
            store.commit(&Batch {
                pods: pods.collect(),
                events: events.collect(),
                removed_events,
                ..Batch::default()
            })?;
        }
        self.node.mark_saved();
        Ok(())
    }
}

fn definition(key: PodKey) -> PodDefinition {
    let container = ContainerSpec { name: "app".into(), image: Some("none".into()), ..Default::default() };
    let size = PerResource { cpu: Some(500), memory: Some(64 << 20) };
    PodDefinition {
        key,
        labels: Default::default(),
        annotations: [(crate::model::QOS_ANNOTATION.into(), "flexible".into())].into(),
        spec: PodSpec { containers: vec![container], ..PodSpec::default() },
        sizing: Sizing { containers: vec![Resources { requests: size, limits: size }], ..Sizing::default() },
    }
}

fn succeed(task: Task) -> Result<PodFact> {
    match task {
        Task::Prepare => Ok(PodFact::Prepared(Ok(PodValues {
            containers: vec![Default::default()],
            ..Default::default()
        }))),
        Task::Apply(plan) => {
            let mut actual = plan.from;
            plan.writes.iter().for_each(|write| actual[write.level][write.file] = write.to);
            Ok(PodFact::Applied(PlanReport { actual, end: PlanEnd::Done, rereads: Vec::new() }))
        }
        other => Err(format!("{other:?} is not expected here").into()),
    }
}
