//! The node's recent events.

use std::collections::VecDeque;

use super::{Node, Now};
use crate::model::{Difference, Event, EventReason, Pod, Sizing};

/// The oldest event goes when there are more than this.
const KEPT: usize = 1000;

pub struct EventLog {
    events: VecDeque<Event>,
    next: u64,
    saved_below: u64,
    checkpoint: u64,
}

impl EventLog {
    pub fn new(stored: Vec<Event>) -> Self {
        let next = stored.last().map_or(1, |event| event.sequence + 1);
        Self { events: stored.into(), next, saved_below: next, checkpoint: next }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Event> {
        self.events.iter()
    }

    pub fn oldest(&self) -> u64 {
        self.events.front().map_or(self.next, |event| event.sequence)
    }

    pub fn unsaved(&self) -> impl Iterator<Item = &Event> {
        self.events.range(self.events.partition_point(|event| event.sequence < self.saved_below)..)
    }

    pub fn mark_saved(&mut self) {
        self.saved_below = self.next;
    }

    pub fn checkpoint(&mut self) {
        self.checkpoint = self.next;
        self.events.drain(..self.events.len().saturating_sub(KEPT));
    }

    pub fn roll_back(&mut self) {
        self.next = self.checkpoint;
        self.events.truncate(self.events.partition_point(|event| event.sequence < self.next));
    }
}

impl Node {
    pub(super) fn record(&mut self, pod: &Pod, reason: EventReason, message: String, now: Now) {
        let log = &mut self.events;
        log.events.push_back(Event {
            sequence: log.next,
            at: now.wall,
            pod: pod.key.clone(),
            uid: pod.uid,
            reason,
            message,
        });
        log.next += 1;
    }
}

/// Such as `web cpu request 500m -> 2, web cpu limit 500m -> 2`.
pub fn describe_resize(pod: &Pod, from: &Sizing, to: &Sizing) -> String {
    let describe = |change: Difference| {
        let show = |amount: Option<u64>| {
            amount.map_or("none".to_owned(), |n| change.resource.quantity(n).to_string())
        };
        let name = pod.spec.container_name(change.level).unwrap_or("pod");
        format!("{name} {} {} {} -> {}", change.resource, change.bound, show(change.from), show(change.to))
    };
    from.differences(to).map(describe).collect::<Vec<_>>().join(", ")
}
