//! The node's decisions: what is admitted, what is written and what is started, in which order.
//!
//! Nothing here does I/O or reads a clock. The caller feeds in requests and facts. It then collects
//! what to store and announce ([`Node::unsaved`], [`Node::take_changes`]) and what to do
//! ([`Node::decide`], [`Node::take_actions`]). Actions follow from state alone, so a node that is
//! restored from the store carries on where it was.
//!
//! Each part calls only those below it in this list:
//!
//! | Part | Decides |
//! |---|---|
//! | `requests` | Whether a client's request is valid, and what it changes |
//! | `reconcile` | What to do next on the machine, and what follows from each result |
//! | `overrides` | What changes a size for a while: timed resizes, loans, parking, boosts and growth |
//! | `allocate` | Who gets room |
//! | `state` | Nothing. It holds the pods, the events and the catalog, and can undo changes to them |

mod allocate;
mod brakes;
mod now;
mod overrides;
mod owner_settings;
mod reconcile;
mod refusal;
mod requests;
pub mod rule_steps;
mod state;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use crate::model::{
    Amounts, Catalog, DEFAULT_NAMESPACE, Event, Namespace, NodeMessage, NodePolicy, NodeUpdate, Outcome,
    Pending, Pod, PodKey, QuotaUse, SchedulerMessage, Sums, Uid,
};
use allocate::queue::Queue;
use allocate::{SchedulerConnection, admission, fit, namespace_rules, preemption};
use overrides::{desired, loans};
use reconcile::Reconciler;
use state::State;

pub use now::Now;
pub use reconcile::{
    Action, BrakeAction, BrakeCheck, BrakeReport, Fact, Observation, Plan, PlanEnd, PlanProgress, PlanReport,
    PodFact, Preview, PullReport, Rereads, RunReport, Task, TrialOptions, Write, ordered_writes,
};
pub use refusal::{Preconditions, Refusal};
pub use requests::{CreateOptions, Effect, Patience, RequestOptions, ResizeOptions};
pub use state::{PodChange, Stored, Unsaved};
pub use values::{TierValues, cpu_of_pod_weight};

/// The methods that take a client's request are in `requests`.
pub struct Node {
    state: State,
    queue: Queue,
    reconciler: Reconciler,
    scheduler: SchedulerConnection,
}

/// The steps of a turn, in the order in which the caller takes them.
impl Node {
    /// Takes every stored pod back at its allocation, whether or not the node still has room.
    pub fn restore(policy: NodePolicy, boot_id: String, stored: Stored, now: Now) -> Self {
        let mut uids: Vec<Uid> = stored.pods.iter().map(|pod| pod.uid).collect();
        uids.sort_unstable();
        let mut state = State::new(policy, boot_id, stored);
        for uid in uids {
            reconcile::rerun_init_containers_after_reboot(&mut state, uid);
            admission::reassess_pending(&mut state, uid, now);
        }
        Self {
            state,
            queue: Queue::default(),
            reconciler: Reconciler::default(),
            scheduler: SchedulerConnection::default(),
        }
    }

    /// Takes in what has happened on the machine.
    pub fn handle(&mut self, fact: Fact, now: Now) {
        self.reconciler.handle(&mut self.state, fact, now);
    }

    /// Works out the next steps for each pod that has changed or whose timer is due.
    pub fn decide(&mut self, now: Now) {
        self.state.schedule().enqueue_due(now.steady);
        loop {
            // Any pod's step may free room. Handovers get it first, and then the deferred resizes.
            loans::collect_handovers(&mut self.state, now);
            desired::retry_deferred(&mut self.state, now);
            self.reconciler.apply_hints(&mut self.state);
            let Some(uid) = self.state.schedule().dequeue() else { return };
            self.reconciler.reconcile(&mut self.state, uid, now);
        }
    }

    /// Whether some change may not be acknowledged or acted on until it is stored.
    pub fn must_save(&self) -> bool {
        self.unsaved().is_urgent() || self.unsaved_catalog().is_some()
    }

    /// Whether anything at all differs from the store.
    pub fn may_save(&self) -> bool {
        !self.unsaved().is_empty() || self.state.events().has_unsaved()
    }

    /// The pods that differ from the store.
    pub fn unsaved(&self) -> &Unsaved {
        self.state.ledger().unsaved()
    }

    /// The events that the store lacks, and the sequence numbers of those that it should remove.
    pub fn unsaved_events(&self) -> (impl Iterator<Item = &Event>, &[u64]) {
        let events = self.state.events();
        (events.unsaved(), events.to_remove())
    }

    pub fn unsaved_catalog(&self) -> Option<&Catalog> {
        self.state.unsaved_catalog()
    }

    pub fn mark_saved(&mut self) {
        self.state.mark_saved();
    }

    /// Undoes the requests made since [`Node::take_changes`], for when they cannot be stored.
    /// No fact may have been handled, and nothing decided, in between.
    pub fn roll_back(&mut self) {
        self.state.roll_back();
        self.scheduler.forget_answers();
    }

    /// Runs `requests`, and takes back all that they changed. As for [`Node::roll_back`], every
    /// earlier change must have been taken.
    pub fn dry_run<T>(&mut self, requests: impl FnOnce(&mut Self) -> T) -> T {
        let result = requests(self);
        self.roll_back();
        result
    }

    /// Returns the actions that rest on nothing unsaved. It also returns what the QoS tiers should
    /// hold, unless that rests on something unsaved.
    pub fn take_actions(&mut self) -> (Vec<Action>, Option<TierValues>) {
        let ledger = self.state.ledger();
        let tiers = (!ledger.unsaved().is_urgent()).then(|| ledger.tier_values());
        (self.reconciler.take_actions(ledger.unsaved()), tiers)
    }

    /// Returns what changed since the last call. Those changes can no longer be rolled back.
    pub fn take_changes(&mut self) -> Vec<PodChange> {
        let changes = self.state.take_changes();
        self.scheduler.report(&self.state, &changes);
        changes
    }

    /// When [`Node::decide`] must be called again at the latest.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.state.next_deadline()
    }
}

/// The stream to the scheduler.
impl Node {
    /// Begins a stream, and returns its snapshot. Every request made so far must be stored.
    pub fn connect_scheduler(&mut self) -> NodeUpdate {
        self.scheduler.connect(&self.state)
    }

    /// Notes that the scheduler has answered the stream.
    pub fn confirm_scheduler(&mut self) {
        self.scheduler.confirm();
    }

    /// Reservations and evictions go on without the scheduler.
    pub fn disconnect_scheduler(&mut self, why: String) {
        self.scheduler.disconnect(why);
    }

    /// Returns `None` if no scheduler is configured. An error says why it is not connected.
    pub fn scheduler_state(&self) -> Option<Result<(), &str>> {
        self.scheduler.status()
    }

    /// A message must be stored or rolled back, as any request. Its answer is among the reports.
    pub fn handle_scheduler_message(&mut self, message: SchedulerMessage, now: Now) {
        if let Some(session) = self.scheduler.session_mut() {
            preemption::handle_message(&mut self.state, session, message, now);
        }
    }

    /// Returns what to send the scheduler, as of the last [`Node::take_changes`].
    pub fn take_reports(&mut self) -> Vec<NodeMessage> {
        self.scheduler.take_outbox()
    }
}

/// Queries.
impl Node {
    pub fn policy(&self) -> &NodePolicy {
        self.state.policy()
    }

    pub fn catalog(&self) -> &Catalog {
        self.state.catalog()
    }

    pub fn pod(&self, uid: Uid) -> Option<&Arc<Pod>> {
        self.state.ledger().get(uid)
    }

    pub fn find(&self, key: &PodKey) -> Result<&Arc<Pod>, Refusal> {
        self.state.find(key)
    }

    /// Returns the pod, if it is the one that the caller believes it to be.
    pub fn expected(&self, key: &PodKey, expected: Preconditions) -> Result<Arc<Pod>, Refusal> {
        self.state.find_expected(key, expected)
    }

    /// The pods come in order of namespace, then name.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.state.ledger().pods()
    }

    /// The pods with a deferred resize, in the order in which they are tried.
    pub fn deferred(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.state.ledger().deferred()
    }

    /// Returns a pod as it is shown to clients, with the present reason why its resize waits.
    pub fn view(&self, pod: &Arc<Pod>) -> Arc<Pod> {
        let mut view = Arc::clone(pod);
        if let Some(pending) = &pod.admission.pending {
            let failure = fit::current_failure(&self.state, pod, &pending.failure);
            let wait =
                failure.is_deferred().then(|| preemption::why_it_waits(&self.state, &self.scheduler, pod));
            Arc::make_mut(&mut view).admission.pending = Some(Pending { failure, wait, ..*pending });
        }
        view
    }

    /// Says where the request that made `generation` stands. `InProgress(None)` will change by itself.
    pub fn outcome(&self, pod: &Pod, generation: u64) -> Outcome {
        match pod.outcome() {
            _ if generation < pod.intent.generation - pod.intent.generations_by_ceiling => {
                Outcome::Superseded
            }
            Outcome::NotAdmitted(stored) => {
                Outcome::NotAdmitted(fit::current_failure(&self.state, pod, &stored))
            }
            Outcome::InProgress(_) if self.reconciler.is_rechecking(pod.uid) => Outcome::InProgress(None),
            outcome => outcome,
        }
    }

    /// Returns what would be done next for a pod.
    pub fn preview(&self, pod: &Arc<Pod>) -> Preview {
        self.reconciler.preview(self.state.policy(), pod)
    }

    /// Whether every container that can start now has started.
    pub fn has_started(&self, pod: &Pod) -> bool {
        pod.status.started_at.is_some() && self.reconciler.has_finished_starts(pod.uid)
    }

    /// Says why the keeper does not answer, if it does not.
    pub fn keeper_problem(&self) -> Option<&str> {
        self.reconciler.keeper_problem()
    }

    /// Whether the pod can go on only when the keeper reports a start or an exit.
    pub fn awaits_keeper(&self, pod: &Pod) -> bool {
        self.reconciler.awaits_keeper(pod)
    }

    /// Whether no action is under way, leaving aside memory decreases, which take their time.
    pub fn is_idle(&self) -> bool {
        self.reconciler.is_idle()
    }

    /// The score of the processes in one of the pod's containers.
    pub fn oom_score_adj(&self, pod: &Pod, container: usize) -> i32 {
        values::oom_score_adj(self.state.policy(), pod, &pod.status.actuated, container)
    }

    /// The room that all pods hold together.
    pub fn charged(&self) -> Amounts {
        self.state.ledger().charged()
    }

    /// The sum of the increases that have a reservation.
    pub fn reserved(&self) -> Amounts {
        Sums::of(self.state.ledger().reserved().map(|pod| pod.claim().increase())).capped()
    }

    /// The count rises whenever a charge falls or a reservation ends.
    pub fn times_room_freed(&self) -> u64 {
        self.state.ledger().times_room_freed()
    }

    pub fn tier_values(&self) -> TierValues {
        self.state.ledger().tier_values()
    }

    pub fn quota_use(&self, namespace: &str) -> QuotaUse {
        namespace_rules::quota_use(&self.state, namespace)
    }

    /// Returns the declared namespaces, those that hold a pod or a rule, and the default one.
    pub fn namespaces(&self) -> BTreeMap<String, Namespace> {
        let catalog = self.catalog();
        let with_pods = self.pods().map(|pod| &*pod.key.namespace);
        let with_rules = catalog
            .limit_ranges
            .namespaces()
            .chain(catalog.quotas.namespaces())
            .chain(catalog.rules.namespaces());
        let mut all = catalog.namespaces.clone();
        for name in with_pods.chain(with_rules).chain([DEFAULT_NAMESPACE]) {
            all.entry(name.to_owned())
                .or_insert_with(|| Namespace { name: name.to_owned(), ..Namespace::default() });
        }
        all
    }

    /// The oldest event comes first.
    pub fn events(&self) -> impl Iterator<Item = &Arc<Event>> {
        self.state.events().iter()
    }

    pub fn events_from(&self, sequence: u64) -> impl Iterator<Item = &Event> {
        self.state.events().starting_at(sequence)
    }

    /// The sequence number that the next event will get.
    pub fn event_sequence(&self) -> u64 {
        self.state.events().next_sequence()
    }
}
