//! Keeps the memory that ended pods have left charged, so that it is not handed out again.

use crate::model::{EventReason, Leftover, Resource};
use crate::node::now::Now;
use crate::node::state::State;

pub fn handle(state: &mut State, all: Vec<Leftover>, now: Now) {
    for leftover in &all {
        let is_known = state.ledger().leftovers().iter().any(|known| known.uid == leftover.uid);
        if let Some(pod) = state.pod(leftover.uid).filter(|_| !is_known) {
            let message = format!(
                "it has left {} in tmpfs or shared memory, which no other pod can have until it is freed. {}",
                Resource::Memory.quantity(leftover.bytes),
                Leftover::REMEDY,
            );
            state.record(&pod, EventReason::MemoryLeftBehind, message, now);
        }
    }
    state.set_leftovers(all);
}
