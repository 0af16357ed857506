//! The node's recent events.

use std::collections::VecDeque;

use serde_json::json;

use super::{Node, Now};
use crate::model::{Event, EventReason, Pod, Resource};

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

    /// A short prefix and JSON, as the kubelet writes it, so that what parses its events parses ours.
    pub(super) fn record_resize(
        &mut self,
        pod: &Pod,
        reason: EventReason,
        generation: u64,
        error: Option<String>,
        now: Now,
    ) {
        let (what, sizing) = match reason {
            EventReason::ResizeStarted => ("started", &pod.desired),
            EventReason::ResizeDeferred => match self
                .fit_desired(pod)
                .err()
                .and_then(|misfit| Some(misfit.shortfalls().first()?.resource))
            {
                Some(Resource::Memory) => ("OutOfmemory", &pod.desired),
                _ => ("OutOfcpu", &pod.desired),
            },
            EventReason::ResizeInfeasible => ("Infeasible", &pod.desired),
            EventReason::ResizeCompleted => ("completed", &pod.allocated),
            _ => ("error", &pod.allocated),
        };
        let mut summary = json!({});
        for (key, init) in [("initContainers", true), ("containers", false)] {
            let list: Vec<_> = (pod.spec.listed(sizing, init))
                .map(|(container, own)| json!({"name": container.name, "resources": own.to_json()}))
                .collect();
            if !list.is_empty() {
                summary[key] = list.into();
            }
        }
        if !sizing.pod.is_empty() {
            summary["resources"] = sizing.pod.to_json();
        }
        summary["generation"] = generation.into();
        if let Some(error) = error {
            summary["error"] = error.into();
        }
        self.record(pod, reason, format!("Pod resize {what}: {summary}"), now);
    }
}
