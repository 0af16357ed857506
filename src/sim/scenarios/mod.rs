mod actual;
mod admission;
mod adoption;
mod awaited;
mod boost;
mod budgets;
mod cache;
mod catalog;
mod ceiling;
mod ceiling_requests;
mod ceiling_waits;
mod climbing;
mod decisions;
mod during_trial;
mod early_growth;
mod event_loop;
mod events;
mod hooks;
mod images;
mod lifecycle;
mod loans;
mod memory;
mod memory_qos;
mod namespace_rules;
mod own_size;
mod owner_settings;
mod parking;
mod pod_level;
mod preemption;
mod restart;
mod rules;
mod trial;
mod upstream;
mod waiting;
mod writes;

use super::scheduler::Scheduler;
use super::{Load, Sim, policy};
use crate::model::File::{CpuMax, CpuWeight, MemoryHigh, MemoryLow, MemoryMax, MemoryMin};
use crate::model::Outcome::Applied;
use crate::model::fixtures::{MI, definition, key, resources};
use crate::model::{AdmissionFailure, EventReason, Hold, Obstacle, Outcome, PodDefinition};

fn flexible(name: &str, size: &str) -> PodDefinition {
    definition(name, &[size]).flexible()
}

fn mi(mebibytes: u64) -> String {
    (mebibytes * MI).to_string()
}

fn is_deferred(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::NotAdmitted(AdmissionFailure::Deferred(_)))
}

fn is_infeasible(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::NotAdmitted(AdmissionFailure::Infeasible(_)))
}

#[track_caller]
fn holds(outcome: Outcome) -> Vec<Hold> {
    match outcome {
        Outcome::InProgress(Some(Obstacle::Held(holds))) => holds,
        other => panic!("not held: {other:?}"),
    }
}

/// The CPU quota of each pod's first container, in millicores.
fn cpus<const N: usize>(sim: &Sim, names: [&str; N]) -> [u64; N] {
    names.map(|name| sim.file(&format!("{name}/c0"), CpuMax).parse::<u64>().unwrap() / 100)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, crate::node::Refusal>, cause: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

fn queue(sim: &Sim) -> Vec<String> {
    sim.node().deferred().map(|pod| pod.key.name.clone()).collect()
}

fn ranked(name: &str, priority: i32, size: &str) -> PodDefinition {
    let mut pod = flexible(name, size);
    pod.spec.priority = priority;
    pod
}

fn labelled(mut pod: PodDefinition, app: &str) -> PodDefinition {
    pod.labels.insert("app".into(), app.into());
    pod
}

/// Each pod is a name, a priority and a size.
fn node_with(allocatable: &str, pods: &[(&str, i32, &str)]) -> Sim {
    let mut sim = Sim::new(allocatable);
    pods.iter().for_each(|&(name, priority, size)| sim.create(ranked(name, priority, size)));
    sim
}

fn evicted(sim: &Sim) -> Vec<String> {
    sim.node().pods().filter(|pod| pod.admission.eviction.is_some()).map(|pod| pod.key.name.clone()).collect()
}

#[track_caller]
fn why(sim: &Sim, name: &str) -> String {
    sim.pod(name).admission.pending.as_ref().unwrap().wait.as_ref().unwrap().to_string()
}

fn with_ceiling(name: &str, size: &str, ceiling: &str) -> PodDefinition {
    flexible(name, size).annotated("memory-ceiling", ceiling)
}

/// The workload takes that much as fast as its brake lets it, and a second passes.
fn leap(sim: &mut Sim, cgroup: &str, mebibytes: u64) {
    sim.kernel.state().cgroup(cgroup).load = Load::Leap { bytes: mebibytes * MI, leak: 0 };
    sim.wait(1);
}

/// A cgroup's `memory.high` and `memory.max`, as `224/256` in mebibytes.
fn brake_and_limit(sim: &Sim, cgroup: &str) -> String {
    let show = |file| {
        sim.file(cgroup, file).parse::<u64>().map_or("max".to_owned(), |bytes| (bytes / MI).to_string())
    };
    format!("{}/{}", show(MemoryHigh), show(MemoryMax))
}

/// Asserts that the workload has got that much, and that none has run into a limit.
#[track_caller]
fn assert_has(sim: &Sim, cgroup: &str, mebibytes: u64) {
    let mut kernel = sim.kernel.state();
    assert_eq!((kernel.usage(cgroup).anonymous / MI, &kernel.outgrown[..]), (mebibytes, &[][..]));
}
