//! Owns the autoscaler's state. It runs each call to the daemon and each signal reading as a task, which
//! reports back with an [`Event`], so the controller itself never waits.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tonic::Status;

use super::client::{self, Client, is_transient, with_timeout};
use super::inputs::Inputs;
use super::long_term::{self, HostClient, LongTermSizes};
use super::node_snapshot::NodeSnapshot;
use super::pod_sampler::{PodSampler, Sample, Samples};
use super::pod_scaler::{Decision, PodScaler};
use super::pod_snapshot::{PodSnapshot, PodState};
use super::pod_watch::{WatchEvent, watch_pods};
use super::signal;
use super::signal_state::SignalState;
use super::state_file::Histories;
use super::status::RecommendationStatus;
use super::updater::Update;
use super::usage_watch::{UsageRound, UsageWatch};
use crate::model::{ScaleToZero, ScalingPolicy, Uid, escape_control};

pub const TICK_INTERVAL: Duration = Duration::from_millis(250);
const NODE_REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// After the daemon refuses an update, the pod gets no other for this long.
const REFUSAL_BACKOFF: Duration = Duration::from_secs(5);
/// A refusal stays in the pod's status for this long.
const REFUSAL_WARNING_TIME: Duration = Duration::from_secs(20);
/// A task that finds this many events in the queue waits.
const MAX_QUEUED_EVENTS: usize = 256;

pub enum Event {
    Watch(WatchEvent),
    NodeRead(Result<NodeSnapshot, Status>),
    Usage(UsageRound),
    LongTermSizesRead { uid: Uid, result: Result<LongTermSizes, Status> },
    PodUpdated { uid: Uid, generation: u64, result: Result<(), Status> },
    StatusPublished { uid: Uid, result: Result<(), Status> },
    SignalRead { policy_path: String, result: Result<f64, String> },
}

impl From<WatchEvent> for Event {
    fn from(event: WatchEvent) -> Self {
        Self::Watch(event)
    }
}

impl From<UsageRound> for Event {
    fn from(round: UsageRound) -> Self {
        Self::Usage(round)
    }
}

pub struct Controller {
    client: Client,
    host_client: HostClient,
    events: mpsc::Sender<Event>,
    /// The policies are sorted by path, because the first one that covers a pod applies.
    policies: Vec<ScalingPolicy>,
    /// The key is the policy's path.
    signals: HashMap<String, SignalState>,
    signal_readers: JoinSet<()>,
    /// This is empty while the daemon is unreachable.
    pods: HashMap<Uid, WatchedPod>,
    usage_watch: UsageWatch,
    /// The scalers outlive a lost connection, because they hold the usage history.
    scalers: HashMap<Uid, PodScaler>,
    node: Option<NodeSnapshot>,
    /// This is `None` while the node is being read.
    next_node_read: Option<Instant>,
    last_watch_error: Option<String>,
}

struct WatchedPod {
    /// This snapshot comes from the watch, so it has no usage.
    pod: PodSnapshot,
    sampler: PodSampler,
    is_publishing_blocked: bool,
    /// An update of this generation is in flight. A call can take seconds, so the next update waits only
    /// until the pod has a new generation.
    updating_generation: Option<u64>,
    refusal: Option<Refusal>,
    long_term: LongTermRead,
}

/// Nothing is decided for a pod before its first read, so that nothing is lowered that the history would keep.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LongTermRead {
    NotYet,
    FirstUnderWay,
    DueAt(Instant),
}

struct Refusal {
    message: String,
    time: Instant,
}

impl WatchedPod {
    fn is_sized_by_usage(&self, policies: &[ScalingPolicy]) -> bool {
        let has_its_history = matches!(self.long_term, LongTermRead::DueAt(_));
        self.pod.state == PodState::Active
            && policy_for(policies, &self.pod).is_some_and(|policy| !policy.uses_history || has_its_history)
    }

    fn new(pod: PodSnapshot) -> Self {
        Self {
            pod,
            sampler: PodSampler::default(),
            is_publishing_blocked: false,
            updating_generation: None,
            refusal: None,
            long_term: LongTermRead::NotYet,
        }
    }

    fn refusal_within(&self, duration: Duration) -> Option<&Refusal> {
        self.refusal.as_ref().filter(|refusal| refusal.time.elapsed() < duration)
    }
}

impl Controller {
    /// Starts the watch. The caller must pass each event from the returned channel to [`Self::handle_event`].
    pub fn start(
        client: Client,
        host_client: HostClient,
        histories: Histories,
    ) -> (Self, mpsc::Receiver<Event>) {
        let (events, receiver) = mpsc::channel(MAX_QUEUED_EVENTS);
        tokio::spawn(watch_pods(client.clone(), events.clone()));
        let controller = Self {
            client,
            host_client,
            events,
            policies: Vec::new(),
            signals: HashMap::new(),
            signal_readers: JoinSet::new(),
            pods: HashMap::new(),
            usage_watch: UsageWatch::default(),
            scalers: histories.into_iter().map(|(uid, history)| (uid, PodScaler::new(history))).collect(),
            node: None,
            next_node_read: Some(Instant::now()),
            last_watch_error: None,
        };
        (controller, receiver)
    }

    pub fn histories(&self) -> Histories {
        self.scalers.iter().map(|(&uid, scaler)| (uid, scaler.history().clone())).collect()
    }

    /// A signal keeps its idle time if the `scaleToZero` of its policy has not changed.
    pub fn set_policies(&mut self, mut policies: Vec<ScalingPolicy>) {
        policies.sort_by_key(ScalingPolicy::path);
        let mut old_signals = std::mem::take(&mut self.signals);
        // Dropping the old set aborts its tasks.
        self.signal_readers = JoinSet::new();
        for policy in &policies {
            let Some(scale_to_zero) = policy.scale_to_zero.clone() else { continue };
            let path = policy.path();
            let is_unchanged = self
                .policies
                .iter()
                .any(|old| old.path() == path && old.scale_to_zero == policy.scale_to_zero);
            let old_state = if is_unchanged { old_signals.remove(&path) } else { None };
            self.signals.insert(path.clone(), old_state.unwrap_or_default());
            self.signal_readers.spawn(poll_signal(path, scale_to_zero, self.events.clone()));
        }
        self.policies = policies;
    }

    /// The caller must call this every [`TICK_INTERVAL`].
    pub fn tick(&mut self) {
        if !self.pods.is_empty() && self.next_node_read.is_some_and(|due| due <= Instant::now()) {
            self.next_node_read = None;
            let call = with_timeout(client::get_node(self.client.clone()));
            self.spawn(async move { Event::NodeRead(call.await) });
        }
        let mut covered = BTreeSet::new();
        for uid in self.pods.keys().copied().collect::<Vec<_>>() {
            let Some(WatchedPod { pod, .. }) = self.pods.get(&uid) else { continue };
            let policy = policy_for(&self.policies, pod);
            if policy.is_some() && pod.state != PodState::Ended {
                covered.insert(uid);
            }
            match policy {
                // An active pod is decided on when its usage comes.
                Some(policy) if pod.state == PodState::Active => {
                    if policy.uses_history {
                        self.read_long_term_sizes_if_due(uid);
                    }
                }
                None if pod.state != PodState::ParkedByAutoscaler && pod.published.is_none() => {}
                _ => self.reconcile(&pod.clone(), Timestamp::now()),
            }
        }
        if self.usage_watch.is_outdated(&covered) {
            self.watch_usage_of(covered);
        }
    }

    fn watch_usage_of(&mut self, covered: BTreeSet<Uid>) {
        for (uid, watched) in &mut self.pods {
            // A pod that was not in the last stream may still have usage from an older one, which is out of date.
            if !self.usage_watch.has(*uid) {
                watched.sampler = PodSampler::default();
            }
        }
        self.usage_watch = UsageWatch::start(self.host_client.clone(), covered, self.events.clone());
    }

    fn read_long_term_sizes_if_due(&mut self, uid: Uid) {
        let Some(watched) = self.pods.get_mut(&uid) else { return };
        watched.long_term = match watched.long_term {
            LongTermRead::NotYet => LongTermRead::FirstUnderWay,
            LongTermRead::DueAt(at) if at <= Instant::now() => {
                LongTermRead::DueAt(Instant::now() + long_term::REFRESH_INTERVAL)
            }
            LongTermRead::FirstUnderWay | LongTermRead::DueAt(_) => return,
        };
        let call = with_timeout(long_term::read(self.host_client.clone(), watched.pod.clone()));
        self.spawn(async move { Event::LongTermSizesRead { uid, result: call.await } });
    }

    fn handle_usage(&mut self, UsageRound { time, mut changed }: UsageRound) {
        self.usage_watch.note_round();
        let mut due = Vec::new();
        for (uid, watched) in self.pods.iter_mut().filter(|(uid, _)| self.usage_watch.has(**uid)) {
            let samples = watched.sampler.sample(&watched.pod, changed.remove(uid), time);
            due.extend(samples.filter(|_| watched.is_sized_by_usage(&self.policies)));
        }
        for Samples { end_of_idle_time, present } in due {
            if let Some(Sample { pod, time }) = end_of_idle_time {
                self.with_scaler(&pod, time, PodScaler::record);
            }
            self.reconcile(&present.pod, present.time);
        }
    }

    pub fn handle_event(&mut self, event: Event) {
        match event {
            Event::Watch(event) => self.handle_watch_event(event),
            Event::NodeRead(result) => {
                match result {
                    Ok(node) => self.node = Some(node),
                    Err(status) => log_failure("read the node's free capacity", &status),
                }
                self.next_node_read = Some(Instant::now() + NODE_REFRESH_INTERVAL);
            }
            Event::Usage(round) => self.handle_usage(round),
            Event::LongTermSizesRead { uid, result } => {
                let Some(watched) = self.pods.get_mut(&uid) else { return };
                watched.long_term = LongTermRead::DueAt(Instant::now() + long_term::REFRESH_INTERVAL);
                match result {
                    Ok(sizes) => self.scalers.entry(uid).or_default().set_long_term_sizes(sizes),
                    Err(status) => log_failure("read a pod's history", &status),
                }
            }
            Event::PodUpdated { uid, generation, result } => {
                self.handle_update_result(uid, generation, result)
            }
            Event::StatusPublished { uid, result } => {
                // The daemon would refuse the same status again, so publishing waits until the pod changes.
                if let Some(watched) = self.pods.get_mut(&uid) {
                    watched.is_publishing_blocked =
                        result.as_ref().is_err_and(|status| !is_transient(status));
                }
                if let Err(status) = result {
                    log_failure("publish a recommendation", &status);
                }
            }
            Event::SignalRead { policy_path, result } => self.handle_signal_reading(&policy_path, result),
        }
    }

    fn handle_watch_event(&mut self, event: WatchEvent) {
        match event {
            WatchEvent::Connected(pods) => {
                tracing::info!(pods = pods.len(), "connected to resizelet");
                self.last_watch_error = None;
                for pod in pods {
                    self.store_pod(pod);
                }
                self.scalers.retain(|uid, _| self.pods.contains_key(uid));
            }
            WatchEvent::Changed(pod) => self.store_pod(*pod),
            WatchEvent::Deleted(uid) => {
                self.pods.remove(&uid);
                self.scalers.remove(&uid);
            }
            WatchEvent::Disconnected { error } => {
                if self.last_watch_error.as_ref() != Some(&error) {
                    tracing::warn!("cannot watch resizelet's pods, and will keep trying: {error}");
                }
                self.pods.clear();
                // The next stream must begin with the usage of every pod.
                self.usage_watch = UsageWatch::default();
                self.node = None;
                self.last_watch_error = Some(error);
            }
        }
    }

    fn store_pod(&mut self, pod: PodSnapshot) {
        match self.pods.get_mut(&pod.uid) {
            Some(watched) => {
                watched.pod = pod;
                watched.is_publishing_blocked = false;
            }
            None => {
                self.pods.insert(pod.uid, WatchedPod::new(pod));
            }
        }
    }

    fn handle_update_result(&mut self, uid: Uid, generation: u64, result: Result<(), Status>) {
        // The update may have changed the node's free capacity, so the node is read again at the next tick.
        if let Some(due) = &mut self.next_node_read {
            *due = Instant::now();
        }
        let Some(watched) = self.pods.get_mut(&uid) else { return };
        if watched.updating_generation == Some(generation) {
            watched.updating_generation = None;
        }
        watched.refusal = None;
        if let Err(status) = result
            && !is_transient(&status)
        {
            log_failure(&format!("change {}", watched.pod.key), &status);
            watched.refusal = Some(Refusal { message: status.message().to_owned(), time: Instant::now() });
        }
    }

    fn handle_signal_reading(&mut self, policy_path: &str, reading: Result<f64, String>) {
        let Some(state) = self.signals.get_mut(policy_path) else { return };
        match (&reading, &*state) {
            (Err(error), SignalState::Missing { error: logged }) if error == logged => {}
            (Err(error), _) => tracing::warn!(
                "the signal of policy {policy_path} is missing, so nothing is parked or woken: {}",
                escape_control(error)
            ),
            (Ok(_), SignalState::Missing { .. }) => {
                tracing::info!("the signal of policy {policy_path} is back")
            }
            (Ok(_), _) => {}
        }
        state.record(reading, Timestamp::now());
    }

    /// Decides what the pod needs, and starts the calls that carry it out.
    fn reconcile(&mut self, pod: &PodSnapshot, now: Timestamp) {
        if self.node.is_none() || pod.state == PodState::Ended {
            return;
        }
        let decision =
            self.with_scaler(pod, now, PodScaler::decide).unwrap_or_else(|| Decision::without_policy(pod));
        if let Some(update) = decision.update {
            self.start_update(pod, update);
        }
        self.start_publishing(pod, decision.status, now);
    }

    /// Returns `None` if no policy covers the pod, or the node has not been read.
    fn with_scaler<T>(
        &mut self,
        pod: &PodSnapshot,
        now: Timestamp,
        work: impl FnOnce(&mut PodScaler, Inputs<'_>) -> T,
    ) -> Option<T> {
        let (node, policy) = (self.node.as_ref()?, policy_for(&self.policies, pod)?);
        let signal = self.signals.get(&policy.path()).unwrap_or(&SignalState::NotReadYet);
        Some(work(self.scalers.entry(pod.uid).or_default(), Inputs { pod, policy, signal, node, now }))
    }

    fn start_update(&mut self, pod: &PodSnapshot, update: Update) {
        let PodSnapshot { uid, generation, .. } = *pod;
        let Some(watched) = self.pods.get_mut(&uid) else { return };
        if watched.updating_generation == Some(generation)
            || watched.refusal_within(REFUSAL_BACKOFF).is_some()
        {
            return;
        }
        watched.updating_generation = Some(generation);
        let path = pod.key.path();
        tracing::info!(
            resizelet.pod = path,
            "{path} {}: {}",
            update.action.description(pod),
            escape_control(&update.reason)
        );
        let call = with_timeout(client::update_pod(self.client.clone(), pod.clone(), update));
        self.spawn(async move { Event::PodUpdated { uid, generation, result: call.await } });
    }

    fn start_publishing(&mut self, pod: &PodSnapshot, mut status: RecommendationStatus, now: Timestamp) {
        let uid = pod.uid;
        let Some(watched) = self.pods.get_mut(&uid) else { return };
        if let Some(refusal) = watched.refusal_within(REFUSAL_WARNING_TIME) {
            status.message = format!("the autoscaler's request was refused: {}", refusal.message);
            status.is_warning = true;
        }
        if watched.is_publishing_blocked || !status.should_publish(pod.published.as_ref(), now) {
            return;
        }
        watched.is_publishing_blocked = true;
        let call = with_timeout(client::publish_status(self.client.clone(), pod.clone(), status));
        self.spawn(async move { Event::StatusPublished { uid, result: call.await } });
    }

    fn spawn(&self, task: impl Future<Output = Event> + Send + 'static) {
        let events = self.events.clone();
        // Sending fails only while the program is exiting.
        tokio::spawn(async move { drop(events.send(task.await).await) });
    }
}

fn policy_for<'a>(policies: &'a [ScalingPolicy], pod: &PodSnapshot) -> Option<&'a ScalingPolicy> {
    policies.iter().find(|policy| policy.covers(&pod.key, &pod.labels))
}

async fn poll_signal(policy_path: String, config: ScaleToZero, events: mpsc::Sender<Event>) {
    loop {
        let result = signal::read(&config.source).await;
        if events.send(Event::SignalRead { policy_path: policy_path.clone(), result }).await.is_err() {
            return;
        }
        tokio::time::sleep(config.interval).await;
    }
}

fn log_failure(operation: &str, status: &Status) {
    if !is_transient(status) {
        tracing::warn!("cannot {operation}: {}", escape_control(status.message()));
    }
}
