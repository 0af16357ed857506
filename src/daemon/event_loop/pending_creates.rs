//! The callers whose new pods are in the node's queue.

use std::time::{Duration, Instant};

use super::{Change, Error, Reply};
use crate::model::{PodDefinition, Uid};
use crate::node::{CreateOptions, Node, Refusal};

pub struct Create {
    pub definition: PodDefinition,
    pub options: CreateOptions,
    pub wait: Duration,
    /// When to stop waiting and refuse the pod. The first attempt sets it.
    pub deadline: Option<Instant>,
    pub reply: Reply,
}

#[derive(Default)]
pub struct PendingCreates {
    all: Vec<Create>,
    /// Something has changed since the queue was last gone through.
    may_have_moved: bool,
    times_room_freed: u64,
}

impl PendingCreates {
    pub fn push(&mut self, create: Box<Create>) {
        self.all.push(*create);
    }

    pub fn note_change(&mut self) {
        self.may_have_moved = true;
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.all.iter().filter_map(|create| create.deadline).min()
    }

    /// Ends the wait of a pod that someone has deleted.
    pub fn withdraw(&mut self, node: &mut Node, uid: Uid) {
        node.leave_queue(uid);
        self.may_have_moved = true;
        for create in self.all.extract_if(.., |create| create.options.uid == uid) {
            drop(create.reply.send(Err(Error::Refused(Refusal::Withdrawn(create.definition.key)))));
        }
    }

    /// Returns one pod that is due for another attempt. What that takes decides whether the next is due too.
    pub fn take_due(&mut self, node: &mut Node, now: Instant) -> Option<Change> {
        for hung_up in self.all.extract_if(.., |create| create.reply.is_closed()) {
            node.leave_queue(hung_up.options.uid);
            self.may_have_moved = true;
        }
        let has_freed_room =
            std::mem::replace(&mut self.times_room_freed, node.times_room_freed()) != node.times_room_freed();
        let next = (std::mem::take(&mut self.may_have_moved) || has_freed_room)
            .then(|| node.next_in_queue())
            .flatten();
        let is_due = |create: &Create| match next {
            Some(uid) => create.options.uid == uid,
            None => create.deadline.is_some_and(|at| at <= now),
        };
        let index = self.all.iter().position(is_due)?;
        Some(Change::Create(Box::new(self.all.remove(index))))
    }
}
