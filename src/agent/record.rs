//! Tells the sizes that the agent has given a container from those that someone else has. It is kept as a mark on the
//! pod's cgroup, and a later version reads it, so give a new field a default and never rename one.

use serde::{Deserialize, Serialize};

use super::pod::Size;

/// A request that got no answer may still have been carried out. This many of those are remembered.
const MAX_UNANSWERED: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The size that was last asked for by someone else, or by a target that has been reached.
    pub base: Size,
    /// The size in the pod's spec.
    pub desired: Size,
    /// The agent has put `desired` there.
    pub is_from_agent: bool,
    asked: Vec<Size>,
    target: Option<u64>,
    /// The target has not been reached, and nobody has resized the container since it was set.
    has_open_target: bool,
}

impl Record {
    pub fn new(desired: Size) -> Self {
        Self {
            base: desired,
            desired,
            is_from_agent: false,
            asked: Vec::new(),
            target: None,
            has_open_target: false,
        }
    }

    /// Takes in the pod's spec and its target, and the limit that is in force.
    pub fn follow(&mut self, desired: Size, target: Option<u64>, in_force: u64) {
        let earlier = std::mem::replace(&mut self.desired, desired);
        if desired != earlier {
            if std::mem::take(&mut self.asked).contains(&desired) {
                self.is_from_agent = true;
            } else if desired.limit == earlier.limit {
                // Someone has changed only the request, which says nothing of a limit that has grown.
                self.base.request =
                    desired.request.saturating_sub(desired.limit.saturating_sub(self.base.limit));
            } else {
                (self.base, self.is_from_agent, self.has_open_target) = (desired, false, false);
            }
        }
        if std::mem::replace(&mut self.target, target) != target {
            self.has_open_target = target.is_some();
        }
        if self.open_target() == Some(in_force) && desired.limit == in_force {
            (self.base, self.has_open_target) = (desired, false);
        }
    }

    pub fn open_target(&self) -> Option<u64> {
        self.target.filter(|_| self.has_open_target)
    }

    pub fn give_up_target(&mut self) {
        self.has_open_target = false;
    }

    /// The limit that the container should have while it needs no more.
    pub fn resting_limit(&self) -> u64 {
        self.open_target().unwrap_or(self.base.limit)
    }

    /// Returns the size to ask for. The record must be stored before the request is sent.
    pub fn ask_for(&mut self, limit: u64) -> Size {
        let size = self.size_with(limit);
        if !self.asked.contains(&size) {
            self.asked.insert(0, size);
            self.asked.truncate(MAX_UNANSWERED);
        }
        size
    }

    /// The request rises by as much as the limit, so that the node sets the room aside. It equals the limit only if
    /// it does in the base, because the pod's QoS class must stay.
    fn size_with(&self, limit: u64) -> Size {
        let base = self.base;
        let request = match limit.checked_sub(base.limit) {
            Some(rise) => base.request.saturating_add(rise),
            None if base.request == base.limit => limit,
            None => base.request.min(limit.saturating_sub(1 << 20)),
        };
        Size { request, limit }
    }
}
