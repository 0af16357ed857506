//! The node's events: all of the latest, and older ones of the pods that were still running when those would have gone.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::model::{Event, Uid};

const RECENT: usize = 1000;
/// Beyond this many older events, the pod that has most loses its oldest.
const OLDER: usize = 2000;
/// The store drops this many events at once, so that most commits write one page less.
const DROPPED_TOGETHER: usize = 128;

pub struct EventLog {
    recent: VecDeque<Arc<Event>>,
    older: BTreeMap<Uid, VecDeque<Arc<Event>>>,
    older_count: usize,
    /// The sequence numbers of the events that have gone here, and that the store may still have.
    dropped: Vec<u64>,
    next: u64,
    /// The store has the events whose sequence number is below this.
    saved_below: u64,
    /// A rollback drops the events from this sequence number on.
    checkpoint: u64,
}

impl EventLog {
    /// A [checkpoint](Self::checkpoint) must follow.
    pub fn new(stored: Vec<Event>) -> Self {
        let next = stored.last().map_or(1, |event| event.sequence + 1);
        Self {
            recent: stored.into_iter().map(Arc::new).collect(),
            older: BTreeMap::new(),
            older_count: 0,
            dropped: Vec::new(),
            next,
            saved_below: next,
            checkpoint: next,
        }
    }

    /// It gives the event its sequence number.
    pub fn push(&mut self, event: Event) {
        self.recent.push_back(Arc::new(Event { sequence: self.next, ..event }));
        self.next += 1;
    }

    pub fn summarize_last(&mut self, mut summary: String) {
        summary.shrink_to_fit();
        if let Some(event) = self.recent.back_mut() {
            Arc::make_mut(event).summary = Some(summary);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Event>> {
        let mut older: Vec<_> = self.older.values().flatten().collect();
        older.sort_unstable_by_key(|event| event.sequence);
        older.into_iter().chain(&self.recent)
    }

    /// It looks only at the recent events.
    pub fn starting_at(&self, sequence: u64) -> impl Iterator<Item = &Event> {
        let count = self.recent.iter().rev().take_while(|event| event.sequence >= sequence).count();
        self.recent.range(self.recent.len() - count..).map(Arc::as_ref)
    }

    pub fn next_sequence(&self) -> u64 {
        self.next
    }

    /// The sequence numbers that the next commit should remove.
    pub fn to_remove(&self) -> &[u64] {
        if self.dropped.len() < DROPPED_TOGETHER { &[] } else { &self.dropped }
    }

    pub fn unsaved(&self) -> impl Iterator<Item = &Event> {
        self.starting_at(self.saved_below)
    }

    pub fn has_unsaved(&self) -> bool {
        self.saved_below < self.next
    }

    pub fn mark_saved(&mut self) {
        self.saved_below = self.next;
        self.dropped.drain(..self.to_remove().len());
    }

    /// The events so far can no longer be rolled back, so those that are too old go now.
    pub fn checkpoint(&mut self, is_live: impl Fn(Uid) -> bool) {
        self.checkpoint = self.next;
        for event in self.recent.drain(..self.recent.len().saturating_sub(RECENT)) {
            if is_live(event.uid) {
                self.older.entry(event.uid).or_default().push_back(event);
                self.older_count += 1;
            } else if event.sequence < self.saved_below {
                self.dropped.push(event.sequence);
            }
        }
        while self.older_count > OLDER
            && let Some(event) =
                self.older.values_mut().max_by_key(|events| events.len()).and_then(VecDeque::pop_front)
        {
            self.older_count -= 1;
            self.dropped.extend(Some(event.sequence).filter(|&sequence| sequence < self.saved_below));
        }
    }

    /// Drops the older events of a pod that has been removed.
    pub fn forget(&mut self, uid: Uid) {
        let events = self.older.remove(&uid).unwrap_or_default();
        self.older_count -= events.len();
        self.dropped.extend(events.iter().map(|event| event.sequence));
    }

    pub fn roll_back(&mut self) {
        self.next = self.checkpoint;
        self.recent.truncate(self.recent.partition_point(|event| event.sequence < self.next));
    }
}
