//! Counts the hooks and probes that are running, so that those of one container cannot pile up.

use std::collections::HashMap;

use crate::model::Uid;

/// A container has one probe and one hook at a time. More are left over from its earlier runs or an earlier
/// daemon, or are stuck in the kernel where no signal ends them.
const MOST_PER_CONTAINER: usize = 8;

/// Maps the id of each running hook or probe to its container.
#[derive(Default)]
pub struct RunningExecs(HashMap<Uid, Option<String>>);

impl RunningExecs {
    pub fn add(&mut self, id: Uid, container: Option<String>) -> Result<(), String> {
        if container.is_some()
            && self.0.values().filter(|&other| *other == container).count() >= MOST_PER_CONTAINER
        {
            return Err(format!(
                "it was not run, because {MOST_PER_CONTAINER} earlier probes or hooks of its container have not ended"
            ));
        }
        self.0.insert(id, container);
        Ok(())
    }

    pub fn remove(&mut self, id: Uid) {
        self.0.remove(&id);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
