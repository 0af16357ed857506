//! A full node. About once a second one of its pods asks for a CPU more, and so needs one victim.

use std::time::Duration;

use fastrand::Rng;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Endpoint;

use crate::proto::schedule_request::Kind;
use crate::proto::scheduler_service_client::SchedulerServiceClient;
use crate::proto::{self, schedule_response};
use crate::{APPS, Shared};

pub const PODS: usize = 100;
/// The pod that resizes. It is under no budget.
const GROWER: usize = 0;

enum Phase {
    Content,
    Deferred(Instant),
    Terminating(usize),
    Down(usize),
}

pub struct Node {
    index: usize,
    pods: Vec<proto::Pod>,
    version: u64,
    phase: Phase,
    due: Option<Instant>,
    downtime: Duration,
    stream: Option<mpsc::UnboundedSender<proto::ScheduleRequest>>,
    tally: Shared,
    random: Rng,
}

fn cpus(count: u64) -> Option<proto::Amounts> {
    Some(proto::Amounts { cpu_millis: count * 1000, memory_bytes: count << 30 })
}

fn app_of(node: usize, slot: usize) -> usize {
    (node * 7 + slot) % APPS
}

fn new_pod(node: usize, slot: usize) -> proto::Pod {
    let app = if slot == GROWER { "grower".to_owned() } else { format!("app-{}", app_of(node, slot)) };
    let name = format!("{app}-{node}");
    let labels = [("app", &*app), ("example.com/instance", &name), ("tier", "backend")];
    proto::Pod {
        uid: uuid::Uuid::new_v4().to_string(),
        namespace: "default".into(),
        labels: labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        name,
        create_time: Some(std::time::SystemTime::now().into()),
        priority: if slot == GROWER { 1000 } else { i32::try_from(slot % 4).unwrap_or(0) },
        ready: true,
        evictable: true,
        keeps: cpus(1),
        deferred: None,
    }
}

impl Node {
    pub fn new(index: usize, downtime: Duration, tally: Shared) -> Self {
        let pods = (0..PODS).map(|slot| new_pod(index, slot)).collect();
        let (phase, random) = (Phase::Content, Rng::with_seed(index as u64));
        let mut node =
            Self { index, pods, version: 1, phase, due: None, downtime, stream: None, tally, random };
        node.enter(Phase::Content, Duration::from_secs(1));
        node
    }

    /// It dials again as a real node does.
    pub async fn run(mut self, endpoint: Endpoint) {
        let mut pause = Duration::ZERO;
        loop {
            sleep(pause.mul_f64(1.0 - self.random.f64() / 2.0)).await;
            if self.converse(&endpoint).await.is_some() {
                pause = Duration::ZERO;
            }
            pause = (pause * 2).clamp(Duration::from_millis(100), Duration::from_secs(2));
        }
    }

    /// `None` if there was no stream.
    async fn converse(&mut self, endpoint: &Endpoint) -> Option<()> {
        let mut client = SchedulerServiceClient::new(endpoint.connect().await.ok()?);
        let (sender, reports) = mpsc::unbounded_channel();
        self.stream = Some(sender);
        let (node_name, pods) = (format!("node-{}", self.index), self.pods.clone());
        self.send(Kind::Snapshot(proto::Snapshot { node_name, version: self.version, node: terms(), pods }));
        let mut advice = client.schedule(UnboundedReceiverStream::new(reports)).await.ok()?.into_inner();
        self.tally.get().connected += 1;
        loop {
            tokio::select! {
                () = sleep_until(self.due.unwrap_or_else(Instant::now)), if self.due.is_some() => self.move_on(),
                message = advice.message() => match message.ok().flatten().and_then(|message| message.kind) {
                    Some(schedule_response::Kind::Decision(decision)) => self.evict(&decision),
                    Some(schedule_response::Kind::Wait(_)) => {}
                    None => break,
                }
            }
        }
        self.tally.get().connected -= 1;
        Some(())
    }

    fn move_on(&mut self) {
        match self.phase {
            Phase::Content | Phase::Deferred(_) => {
                let (generation, wanted) = (self.version, cpus(2));
                self.pods[GROWER].deferred = Some(proto::DeferredResize {
                    generation,
                    wanted,
                    may_preempt: true,
                    ..Default::default()
                });
                (self.phase, self.due) = (Phase::Deferred(Instant::now()), None);
                self.report(&[GROWER], Vec::new());
            }
            Phase::Terminating(victim) => {
                (self.pods[GROWER].deferred, self.pods[GROWER].keeps) = (None, cpus(2));
                self.report(&[GROWER], Vec::new());
                self.enter(Phase::Down(victim), self.downtime);
            }
            Phase::Down(victim) => {
                self.pods[GROWER].keeps = cpus(1);
                let gone = std::mem::replace(&mut self.pods[victim], new_pod(self.index, victim));
                self.tally.get().down[app_of(self.index, victim)] -= 1;
                self.report(&[GROWER, victim], vec![gone.uid]);
                self.enter(Phase::Content, Duration::from_millis(900));
            }
        }
    }

    fn evict(&mut self, decision: &proto::Decision) {
        let victim = self
            .pods
            .iter()
            .position(|pod| pod.uid != decision.pod_uid && decision.victim_uids == [&*pod.uid]);
        let (Phase::Deferred(since), Some(victim)) = (&self.phase, victim) else {
            self.tally.get().wrong_decisions += 1;
            return;
        };
        {
            let (mut tally, app) = (self.tally.get(), app_of(self.index, victim));
            tally.latencies.push(since.elapsed());
            tally.down[app] += 1;
            tally.breaches += usize::from(tally.down[app] > tally.most_down);
        }
        let pod = &mut self.pods[victim];
        (pod.ready, pod.evictable, pod.keeps) = (false, false, cpus(0));
        self.pods[GROWER].deferred.iter_mut().for_each(|resize| resize.reservation = 1);
        self.report(&[GROWER, victim], Vec::new());
        self.send(Kind::Answer(proto::Answer {
            decision_id: decision.id,
            accepted: true,
            message: String::new(),
        }));
        self.enter(Phase::Terminating(victim), Duration::from_millis(50));
    }

    /// For between a half and one and a half times `mean`.
    fn enter(&mut self, phase: Phase, mean: Duration) {
        (self.phase, self.due) = (phase, Some(Instant::now() + mean.mul_f64(0.5 + self.random.f64())));
    }

    fn report(&mut self, slots: &[usize], removed_uids: Vec<String>) {
        self.version += 1;
        let pods = slots.iter().map(|&slot| self.pods[slot].clone()).collect();
        self.send(Kind::Change(proto::Change { version: self.version, node: terms(), pods, removed_uids }));
    }

    fn send(&self, kind: Kind) {
        // A stream that has ended is noticed where it is read.
        drop(self.stream.as_ref().map(|stream| stream.send(proto::ScheduleRequest { kind: Some(kind) })));
    }
}

fn terms() -> Option<proto::Node> {
    Some(proto::Node { allocatable: cpus(PODS as u64), preemption_disabled: false })
}
