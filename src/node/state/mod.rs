//! All that a request can change. Every change goes through [`State`], so it can be stored,
//! announced or rolled back, and no changed pod is forgotten by the reconciler.

mod catalog;
mod events;
mod ledger;
mod schedule;

use std::sync::Arc;
use std::time::Instant;

use super::now::Now;
use super::refusal::{Preconditions, Refusal};
use crate::model::{
    Amounts, Author, CEILING_ANNOTATION, Catalog, Deletion, Event, EventReason, Leftover, NodePolicy, Pod,
    PodKey, Uid,
};
use catalog::StoredCatalog;
use events::EventLog;
use ledger::Ledger;
use schedule::Schedule;

pub use ledger::{ByUid, PodChange, Save, Unsaved};
pub use schedule::{Hint, Timer};

/// All that outlives the daemon.
#[derive(Default)]
pub struct Stored {
    pub pods: Vec<Pod>,
    pub events: Vec<Event>,
    pub catalog: Catalog,
    /// The room of pod cgroups that run on although their records are lost.
    pub held_by_orphans: Amounts,
    pub leftovers: Vec<Leftover>,
}

pub struct State {
    boot_id: String,
    ledger: Ledger,
    events: EventLog,
    catalog: StoredCatalog,
    schedule: Schedule,
}

impl State {
    pub fn new(policy: NodePolicy, boot_id: String, stored: Stored) -> Self {
        let Stored { pods, events, catalog, held_by_orphans, leftovers } = stored;
        let mut schedule = Schedule::default();
        for pod in &pods {
            schedule.enqueue(pod.uid);
        }
        let mut ledger = Ledger::new(policy, pods, held_by_orphans);
        ledger.set_leftovers(leftovers);
        let mut events = EventLog::new(events);
        events.checkpoint(|uid| is_live(&ledger, uid));
        Self { boot_id, ledger, events, catalog: StoredCatalog::new(catalog), schedule }
    }

    pub fn boot_id(&self) -> &str {
        &self.boot_id
    }

    pub fn policy(&self) -> &NodePolicy {
        self.ledger.policy()
    }

    pub fn set_policy(&mut self, policy: NodePolicy) {
        self.ledger.set_policy(policy);
    }

    pub fn set_leftovers(&mut self, leftovers: Vec<Leftover>) {
        self.ledger.set_leftovers(leftovers);
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Returns the pod as it is now. Later edits do not show in the returned value.
    pub fn pod(&self, uid: Uid) -> Option<Arc<Pod>> {
        self.ledger.get(uid).cloned()
    }

    pub fn find(&self, key: &PodKey) -> Result<&Arc<Pod>, Refusal> {
        self.ledger.find(key).ok_or_else(|| Refusal::NotFound(key.clone()))
    }

    /// Returns the pod, if it is the one that the caller believes it to be.
    pub fn find_expected(&self, key: &PodKey, expected: Preconditions) -> Result<Arc<Pod>, Refusal> {
        let pod = self.find(key)?;
        expected.check(pod)?;
        Ok(Arc::clone(pod))
    }

    /// Is like [`State::find_expected`], and also refuses a pod that is on its way out.
    pub fn find_changeable(&self, key: &PodKey, expected: Preconditions) -> Result<Arc<Pod>, Refusal> {
        let pod = self.find_expected(key, expected)?;
        if pod.admission.eviction.is_some() && pod.intent.deletion.is_none() {
            Err(Refusal::Preempted(key.clone()))
        } else if pod.is_ending() || pod.is_restoring() {
            Err(Refusal::Ended(key.clone()))
        } else {
            Ok(pod)
        }
    }

    pub fn insert(&mut self, pod: Pod) {
        self.schedule.enqueue(pod.uid);
        self.ledger.insert(pod);
    }

    /// Changes a pod, if it is still there, and has it reconciled.
    pub fn edit(&mut self, uid: Uid, save: Save, edit: impl FnOnce(&mut Pod)) {
        self.ledger.edit(uid, save, edit);
        self.schedule.enqueue(uid);
    }

    /// The reconciler uses this for an edit that it makes in every pass, and has acted on already.
    pub fn edit_without_reconciling(&mut self, uid: Uid, save: Save, edit: impl FnOnce(&mut Pod)) {
        self.ledger.edit(uid, save, edit);
    }

    /// Begins to end a pod. A second deletion can shorten the grace period, and never extends it.
    pub fn mark_deleted(&mut self, uid: Uid, deletion: Deletion) {
        self.edit(uid, Save::Now, |pod| {
            pod.admission.pending = None;
            match &mut pod.intent.deletion {
                Some(earlier) => earlier.shorten_to(&deletion),
                None => pod.intent.deletion = Some(deletion),
            }
        });
        self.schedule.hint(uid, Hint::ResetBackOff);
    }

    /// Deletes a new pod that could not be started, so that the failed request changes nothing.
    pub fn undo_creation(&mut self, pod: &Pod, why: String, now: Now) {
        let grace_seconds = pod.spec.termination_grace_seconds;
        self.mark_deleted(pod.uid, Deletion { at: now.wall, grace_seconds, failed_start: Some(why) });
    }

    pub fn remove(&mut self, uid: Uid) {
        self.ledger.remove(uid);
        self.events.forget(uid);
        self.schedule.enqueue(uid);
    }

    /// Says whether a charge has fallen or a reservation has ended since the last call.
    pub fn take_room_freed(&mut self) -> bool {
        self.ledger.take_room_freed()
    }

    pub fn catalog(&self) -> &Catalog {
        self.catalog.current()
    }

    pub fn edit_catalog(&mut self) -> &mut Catalog {
        self.catalog.edit()
    }

    pub fn unsaved_catalog(&self) -> Option<&Catalog> {
        self.catalog.unsaved()
    }

    pub fn events(&self) -> &EventLog {
        &self.events
    }

    /// Records an event that has no author.
    pub fn record(&mut self, pod: &Pod, reason: EventReason, message: String, now: Now) {
        self.events.push(event(&pod.key, pod.uid, reason, message, now));
    }

    pub fn record_without_pod(&mut self, key: &PodKey, reason: EventReason, message: String, now: Now) {
        self.events.push(event(key, Uid::nil(), reason, message, now));
    }

    pub fn record_by(
        &mut self,
        author: &Arc<Author>,
        pod: &Pod,
        reason: EventReason,
        message: String,
        now: Now,
    ) {
        self.events.push(Event {
            author: Some(Arc::clone(author)),
            ..event(&pod.key, pod.uid, reason, message, now)
        });
    }

    /// Records an event that follows from the pod's latest request, in the name of its author.
    pub fn record_for_request(&mut self, pod: &Pod, reason: EventReason, message: String, now: Now) {
        let author = if pod.intent.generations_by_ceiling > 0 && !pod.has_pending_request() {
            Some(Author::node(CEILING_ANNOTATION))
        } else {
            pod.intent.last_change.as_ref().map(|change| Arc::clone(&change.author))
        };
        self.events.push(Event { author, ..event(&pod.key, pod.uid, reason, message, now) });
    }

    pub fn summarize_last_event(&mut self, summary: String) {
        self.events.summarize_last(summary);
    }

    pub fn schedule(&mut self) -> &mut Schedule {
        &mut self.schedule
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.schedule.next_deadline()
    }

    pub fn mark_saved(&mut self) {
        self.ledger.mark_saved();
        self.events.mark_saved();
        self.catalog.mark_saved();
    }

    pub fn take_changes(&mut self) -> Vec<PodChange> {
        self.events.checkpoint(|uid| is_live(&self.ledger, uid));
        self.ledger.take_changes()
    }

    pub fn roll_back(&mut self) {
        self.ledger.roll_back();
        self.events.roll_back();
        self.catalog.roll_back();
        self.schedule.take_hints();
    }
}

fn event(pod: &PodKey, uid: Uid, reason: EventReason, message: String, now: Now) -> Event {
    Event { sequence: 0, at: now.wall, pod: pod.clone(), uid, reason, message, summary: None, author: None }
}

fn is_live(ledger: &Ledger, uid: Uid) -> bool {
    ledger.get(uid).is_some_and(|pod| pod.status.finished_at.is_none())
}
