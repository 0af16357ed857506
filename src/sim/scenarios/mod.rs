mod admission;
mod catalog;
mod lifecycle;
mod memory;
mod memory_qos;
mod restart;
mod trial;
mod upstream;
mod writes;

use super::{Sim, policy};
use crate::model::File::{CpuMax, CpuWeight, MemoryHigh, MemoryLow, MemoryMax, MemoryMin};
use crate::model::Outcome::Applied;
use crate::model::fixtures::{MI, definition, key, resources};
use crate::model::{EventReason, Hold, Misfit, Obstacle, Outcome, PodDefinition};

fn flexible(name: &str, size: &str) -> PodDefinition {
    definition(name, &[size]).flexible()
}

fn mi(mebibytes: u64) -> String {
    (mebibytes * MI).to_string()
}

fn is_deferred(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::NotAdmitted(Misfit::Deferred(_)))
}

fn is_infeasible(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::NotAdmitted(Misfit::Infeasible(_)))
}

#[track_caller]
fn holds(outcome: Outcome) -> Vec<Hold> {
    match outcome {
        Outcome::InProgress(Some(Obstacle::Held(holds))) => holds,
        other => panic!("not held: {other:?}"),
    }
}

fn queue(sim: &Sim) -> Vec<String> {
    sim.node.deferred().map(|pod| pod.key.name.clone()).collect()
}
