//! The table of pods. Every change goes through it, so its sums and its queue are always current,
//! and it knows what to store, announce or undo.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use crate::model::{Amounts, Leftover, NodePolicy, Pod, PodKey, QosClass, Resource, Sums, Uid};
use crate::node::values::{TierSums, TierValues};

/// Uids are random and resizelet makes them itself, so the quickest hash will do.
pub type ByUid<T> = HashMap<Uid, T, foldhash::fast::FixedState>;

/// How soon a change must reach the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Save {
    /// It can wait, and needs no sync, because it would be found out again after a power cut too.
    Unsynced,
    /// It can wait, because a restart would find it out again from the kernel or the keeper.
    Later,
    /// It is stored before it is acknowledged or acted on.
    Now,
}

/// The pods that differ from the store, removed ones included.
#[derive(Debug, Clone, Default)]
pub struct Unsaved(BTreeMap<Uid, Save>);

impl Unsaved {
    pub fn uids(&self) -> impl Iterator<Item = Uid> {
        self.0.keys().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a change may not be acknowledged or acted on until it is stored.
    pub fn is_urgent(&self) -> bool {
        self.0.values().any(|&save| save == Save::Now)
    }

    pub fn needs_sync(&self) -> bool {
        self.0.values().any(|&save| save > Save::Unsynced)
    }

    pub fn is_urgent_for(&self, uid: Uid) -> bool {
        self.0.get(&uid) == Some(&Save::Now)
    }
}

/// A pod that changed. `before` is `None` if it is new, and `after` is `None` if it is gone.
pub struct PodChange {
    pub before: Option<Arc<Pod>>,
    pub after: Option<Arc<Pod>>,
}

/// The place of a deferred resize in the queue. The fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct QueueKey {
    priority: Reverse<i32>,
    is_guaranteed: Reverse<bool>,
    waiting_since: Timestamp,
    uid: Uid,
}

impl QueueKey {
    fn of(pod: &Pod) -> Option<Self> {
        let pending = pod.admission.pending.as_ref().filter(|pending| pending.failure.is_deferred())?;
        Some(Self {
            priority: Reverse(pod.spec.priority),
            is_guaranteed: Reverse(pod.qos == QosClass::Guaranteed),
            waiting_since: pending.since,
            uid: pod.uid,
        })
    }
}

/// What a rollback puts back for one pod.
struct Undo {
    pod: Option<Arc<Pod>>,
    unsaved: Option<Save>,
}

pub struct Ledger {
    policy: NodePolicy,
    pods: ByUid<Arc<Pod>>,
    names: BTreeMap<PodKey, Uid>,
    /// Each deferred resize has its increase here, so that one which cannot fit is quickly passed over.
    queue: BTreeMap<QueueKey, Amounts>,
    /// The pods that have a reservation.
    reserved: BTreeSet<Uid>,
    /// The pods that are charged more than they keep.
    releasing: BTreeSet<Uid>,
    /// The pods that wait for a handover.
    receiving: BTreeSet<Uid>,
    /// This includes `held_by_orphans`.
    charged: Amounts,
    /// The room of the cgroups that belong to no pod, those of `leftovers` included.
    held_by_orphans: Amounts,
    leftovers: Vec<Leftover>,
    /// The sum of [`Pod::keeps`].
    kept: Sums,
    tiers: TierSums,
    room_freed: bool,
    times_room_freed: u64,
    unsaved: Unsaved,
    /// It has an entry for each pod that changed since the last `take_changes`.
    journal: BTreeMap<Uid, Undo>,
}

impl Ledger {
    pub fn new(policy: NodePolicy, stored: Vec<Pod>, held_by_orphans: Amounts) -> Self {
        let mut ledger = Self {
            policy,
            pods: ByUid::default(),
            names: BTreeMap::new(),
            queue: BTreeMap::new(),
            reserved: BTreeSet::new(),
            releasing: BTreeSet::new(),
            receiving: BTreeSet::new(),
            charged: held_by_orphans,
            held_by_orphans,
            leftovers: Vec::new(),
            kept: Sums::default(),
            tiers: TierSums::default(),
            // Allocatable may have risen since the pods were stored.
            room_freed: true,
            times_room_freed: 0,
            unsaved: Unsaved::default(),
            journal: BTreeMap::new(),
        };
        for pod in stored {
            ledger.exchange(pod.uid, Some(Arc::new(pod)));
        }
        ledger
    }

    pub fn policy(&self) -> &NodePolicy {
        &self.policy
    }

    pub fn set_policy(&mut self, policy: NodePolicy) {
        self.policy = policy;
        self.tiers = TierSums::default();
        for pod in self.pods.values() {
            self.tiers.add(&policy, pod);
        }
        self.note_room_freed();
    }

    pub fn leftovers(&self) -> &[Leftover] {
        &self.leftovers
    }

    pub fn set_leftovers(&mut self, leftovers: Vec<Leftover>) {
        let (before, after) = (Leftover::total(&self.leftovers), Leftover::total(&leftovers));
        self.held_by_orphans.memory = self.held_by_orphans.memory - before + after;
        self.charged.memory = self.charged.memory - before + after;
        self.leftovers = leftovers;
        if after < before {
            self.note_room_freed();
        }
    }

    fn note_room_freed(&mut self) {
        self.room_freed = true;
        self.times_room_freed += 1;
    }

    pub fn get(&self, uid: Uid) -> Option<&Arc<Pod>> {
        self.pods.get(&uid)
    }

    pub fn find(&self, key: &PodKey) -> Option<&Arc<Pod>> {
        self.get(*self.names.get(key)?)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.names.values().filter_map(|&uid| self.get(uid))
    }

    pub fn pods_in(&self, namespace: &str) -> impl Iterator<Item = &Arc<Pod>> {
        let from_first = self.names.range(PodKey { namespace: namespace.to_owned(), name: String::new() }..);
        from_first
            .take_while(move |(key, _)| key.namespace == namespace)
            .filter_map(|(_, &uid)| self.get(uid))
    }

    pub fn pod_count(&self) -> usize {
        self.pods.len()
    }

    pub fn deferred(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.queue.keys().filter_map(|key| self.get(key.uid))
    }

    /// Returns the deferred resizes that add no more than the free room, in order.
    pub fn deferred_within_free_room(&self) -> Vec<Arc<Pod>> {
        let free = self.free();
        let fitting =
            self.queue.iter().filter(|(_, more)| more.cpu <= free.cpu && more.memory <= free.memory);
        fitting.filter_map(|(key, _)| self.get(key.uid).cloned()).collect()
    }

    pub fn reserved(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.reserved.iter().filter_map(|&uid| self.get(uid))
    }

    /// The pods that are giving up room: they are terminating, or shrinking with nothing in the way.
    pub fn releasing(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.releasing.iter().filter_map(|&uid| self.get(uid))
    }

    pub fn receiving(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.receiving.iter().filter_map(|&uid| self.get(uid))
    }

    pub fn charged(&self) -> Amounts {
        self.charged
    }

    /// The room that no pod holds. Some of it may be reserved.
    pub fn free(&self) -> Amounts {
        self.policy.allocatable.saturating_sub(self.charged)
    }

    /// The room that the pods have between them.
    pub fn allocatable_without_orphans(&self) -> Amounts {
        self.policy.allocatable.saturating_sub(self.held_by_orphans)
    }

    pub fn kept(&self) -> Sums {
        self.kept
    }

    pub fn times_room_freed(&self) -> u64 {
        self.times_room_freed
    }

    pub fn tier_values(&self) -> TierValues {
        self.tiers.values(&self.policy)
    }

    pub fn take_room_freed(&mut self) -> bool {
        std::mem::take(&mut self.room_freed)
    }

    pub fn insert(&mut self, pod: Pod) {
        self.replace(pod.uid, Some(pod), Save::Now);
    }

    pub fn remove(&mut self, uid: Uid) {
        self.replace(uid, None, Save::Now);
    }

    /// An edit that leaves the pod as it was is no change.
    pub fn edit(&mut self, uid: Uid, save: Save, edit: impl FnOnce(&mut Pod)) {
        let Some(present) = self.get(uid) else { return };
        let mut pod = Pod::clone(present);
        edit(&mut pod);
        if pod != **present {
            self.replace(uid, Some(pod), save);
        }
    }

    fn replace(&mut self, uid: Uid, pod: Option<Pod>, save: Save) {
        let charged_before = self.charged;
        let reservations_before = self.reserved.len();
        let before = self.exchange(uid, pod.map(Arc::new));
        if charged_before.saturating_sub(self.charged) != Amounts::default()
            || self.reserved.len() < reservations_before
        {
            self.note_room_freed();
        }
        let unsaved = self.unsaved.0.get(&uid).copied();
        self.unsaved.0.insert(uid, unsaved.map_or(save, |earlier| earlier.max(save)));
        self.journal.entry(uid).or_insert(Undo { pod: before, unsaved });
    }

    /// Returns the pod that had the uid. A pod's name never changes.
    fn exchange(&mut self, uid: Uid, pod: Option<Arc<Pod>>) -> Option<Arc<Pod>> {
        let before = self.unlink(uid);
        match (&before, &pod) {
            (None, Some(new)) => {
                self.names.insert(new.key.clone(), uid);
            }
            (Some(gone), None) => {
                self.names.remove(&gone.key);
            }
            _ => {}
        }
        if let Some(pod) = pod {
            self.link(pod);
        }
        before
    }

    /// Adds a pod to every sum and index but `names`.
    fn link(&mut self, pod: Arc<Pod>) {
        for resource in Resource::ALL {
            self.charged[resource] += pod.admission.charged[resource];
        }
        self.tiers.add(&self.policy, &pod);
        if let Some(key) = QueueKey::of(&pod) {
            self.queue.insert(key, pod.desired_increase());
        }
        let keeps = pod.keeps();
        self.kept = self.kept.plus(keeps);
        if keeps != pod.admission.charged {
            self.releasing.insert(pod.uid);
        }
        if pod.reservation().is_some() {
            self.reserved.insert(pod.uid);
        }
        if pod.awaited_handover().is_some() && !pod.is_ending() {
            self.receiving.insert(pod.uid);
        }
        self.pods.insert(pod.uid, pod);
    }

    /// Undoes [`Ledger::link`].
    fn unlink(&mut self, uid: Uid) -> Option<Arc<Pod>> {
        let pod = self.pods.remove(&uid)?;
        for resource in Resource::ALL {
            self.charged[resource] -= pod.admission.charged[resource];
        }
        self.tiers.subtract(&self.policy, &pod);
        if let Some(key) = QueueKey::of(&pod) {
            self.queue.remove(&key);
        }
        self.kept = self.kept.minus(pod.keeps());
        self.releasing.remove(&uid);
        self.reserved.remove(&uid);
        self.receiving.remove(&uid);
        Some(pod)
    }

    pub fn unsaved(&self) -> &Unsaved {
        &self.unsaved
    }

    pub fn mark_saved(&mut self) {
        self.unsaved.0.clear();
    }

    pub fn take_changes(&mut self) -> Vec<PodChange> {
        let journal = std::mem::take(&mut self.journal);
        journal
            .into_iter()
            .map(|(uid, undo)| PodChange { before: undo.pod, after: self.get(uid).cloned() })
            .collect()
    }

    pub fn roll_back(&mut self) {
        for (uid, undo) in std::mem::take(&mut self.journal) {
            self.exchange(uid, undo.pod);
            match undo.unsaved {
                Some(save) => self.unsaved.0.insert(uid, save),
                None => self.unsaved.0.remove(&uid),
            };
        }
    }
}
