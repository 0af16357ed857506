//! What must hold after every step. The rules look at the kernel and the disk, and keep their own
//! records, so that they do not depend on what the node says.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::WINDOW;
use super::adoption_rules::{AdoptionRules, is_restore, is_undisturbed};
use super::ceiling_rules::{self, has_brake, sets_brake};
use super::preemption_rules::PreemptionRules;
use super::snapshot::Snapshot;
use crate::model::fixtures::key;
use crate::model::{ContainerState, File, Level, Outcome, Pod, Resource, Resources, Sizing, Uid, Value};
use crate::node::{Fact, PodFact};
use crate::sim::Sim;
use crate::sim::kernel::Written;
use crate::sim::owner::is_owners_cgroup;
use crate::sim::process::name_of;

/// The text has the rule's name, a colon, and how it was broken.
pub struct Broken(pub String);

macro_rules! require {
    ($holds:expr, $($text:tt)*) => {
        if !$holds {
            return Err(Broken(format!($($text)*)));
        }
    };
}
pub(super) use require;

#[derive(Default)]
pub struct Rules {
    acknowledged: BTreeMap<Uid, Arc<Pod>>,
    /// Each allocation, with the number of commits before it. It counts once there has been another.
    allocations: BTreeMap<Uid, Vec<(Sizing, u64)>>,
    /// The sizes that pods would have got back at the end of their overrides.
    own_sizes: BTreeMap<Uid, Vec<Sizing>>,
    without_trial: BTreeSet<Uid>,
    /// Pods whose files have been changed by someone else, or lost in a reboot.
    externally_changed: BTreeSet<Uid>,
    preemption: PreemptionRules,
    pub adoption: AdoptionRules,
    pub writes_seen: usize,
    pub reached: Reached,
}

/// How often runs got to the hard cases. A rule proves nothing if its case never comes up.
#[derive(Default)]
pub struct Reached(BTreeMap<&'static str, u64>);

impl Reached {
    const CASES: &[&str] = &[
        "batches of several requests",
        "new pods that wait for room",
        "requests rolled back",
        "writes to adopted cgroups",
        "writes to stopped units",
        "stops of evicted units",
        "restarts of units for a resize",
        "new incarnations",
        "edits by the owner that stay",
        "tighter limits that are named",
        "reservations that follow a limit",
        "resizes beside settings that nobody named",
        "releases",
        "releases with restored limits",
        "crashes in a restore",
        "crashes in a boost",
        "crashes in a handover",
        "crashes while parked",
        "crashes with a timed resize",
        "crashes in an eviction",
        "evictions",
        "growths",
        "ceilings that are reached",
        "growth that waits for room",
        "growth beside a pending request",
        "freezes",
        "workloads that wait at a brake",
        "growth beside a reservation",
        "growth ahead of a decrease",
        "callers with a deadline",
        "runs that end with a full disk",
        "crashes",
        "crashes in a trial",
        "decreases",
        "decreases after a trial",
        "requests acknowledged",
        "requests deferred",
        "requests during a cooldown",
    ];

    pub fn count(&mut self, case: &'static str, happened: bool) {
        *self.0.entry(case).or_default() += u64::from(happened);
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(case, count)| *self.0.entry(case).or_default() += count);
    }

    pub fn report(&self, seeds: &Range<u64>) {
        eprintln!("seeds {seeds:?}: {:?}", self.0);
        for case in Self::CASES.iter().filter(|_| seeds.end - seeds.start >= 100) {
            assert!(self.0.get(case).is_some_and(|&count| count > 0), "no run had {case}");
        }
    }
}

impl Rules {
    pub fn check_acknowledged_snapshot(&mut self, snapshot: Snapshot) -> Result<(), Broken> {
        self.acknowledged.extend(snapshot.pods.clone());
        self.preemption.check(snapshot, &mut self.reached)
    }

    pub fn note_window(&mut self, uid: Uid, window: Duration) {
        self.without_trial.extend(window.is_zero().then_some(uid));
    }

    pub fn note_externally_changed(&mut self, pods: impl IntoIterator<Item = Uid>) {
        self.externally_changed.extend(pods);
    }

    pub fn note_crash(&mut self, sim: &Sim) {
        self.preemption.note_crash(sim, &mut self.reached);
        self.reached.count("crashes", true);
        for pod in sim.disk.pods.values() {
            self.reached.count("crashes in a restore", pod.is_restoring());
            self.reached.count("crashes in a boost", pod.overrides.boost.is_some());
            self.reached.count("crashes in a handover", pod.awaited_handover().is_some());
            self.reached.count("crashes while parked", pod.overrides.parking.is_some());
            self.reached.count("crashes with a timed resize", pod.overrides.timed.is_some());
        }
        self.reached.count(
            "crashes in a trial",
            sim.kernel.state().cgroups.values().any(|cgroup| cgroup.mark.is_some()),
        );
        self.allocations.values_mut().for_each(|all| all.retain(|&(_, commits)| commits < sim.disk.commits));
    }

    /// `began` is when the work that took the last step began.
    pub fn check(&mut self, sim: &mut Sim, began: Instant) -> Result<(), Broken> {
        self.note_allocations(sim);
        let writes = std::mem::take(&mut sim.kernel.state().writes);
        self.writes_seen += writes.len();
        for write in writes.iter().filter(|write| !write.cgroup.starts_with('/')) {
            let pod = sim
                .node()
                .find(&key(&write.cgroup[..1]))
                .map_err(|_| Broken(format!("allocated values: no pod has {write:?}")))?;
            self.check_value(sim, pod, write)?;
            self.check_decrease(sim, pod, write, began)?;
            self.adoption.check_write(sim, pod, write, &mut self.reached)?;
            // Under the root, inotify reports the daemon's own writes too.
            if pod.status.adoption.is_none() {
                sim.facts.push_back(Fact::Pod(pod.uid, PodFact::Edited));
            }
        }
        self.adoption.check(sim, &mut self.reached)?;
        self.check_room(sim)?;
        ceiling_rules::check_sizes(sim, &mut self.reached)?;
        self.preemption.check(Snapshot::of(sim.node()), &mut self.reached)?;
        check_rolled_back(sim)?;
        self.check_acknowledged(sim)
    }

    fn note_allocations(&mut self, sim: &mut Sim) {
        let committed = std::mem::take(&mut sim.disk.history);
        for pod in &committed {
            self.adoption.note_committed(pod);
            if pod.overrides.parking.is_some() || may_resize_itself(pod) {
                self.own_sizes.entry(pod.uid).or_default().push(pod.sizing_to_restore());
            }
        }
        let stored = committed.iter().map(|pod| (pod, 0));
        for (pod, commits) in stored.chain(sim.node().pods().map(|pod| (pod, sim.disk.commits))) {
            let all = self.allocations.entry(pod.uid).or_default();
            if !all
                .iter()
                .rev()
                .any(|(sizing, earlier)| *sizing == pod.admission.allocated && *earlier <= commits)
            {
                all.push((pod.admission.allocated.clone(), commits));
            }
        }
    }

    /// Admission never hands out more than allocatable, and room is not free while a file has it.
    /// The files show that for a pod whose limits have always been its requests.
    fn check_room(&self, sim: &Sim) -> Result<(), Broken> {
        let kernel = sim.kernel.state();
        for (resource, file, scale) in
            [(Resource::Cpu, File::CpuMax, 100), (Resource::Memory, File::MemoryMax, 1)]
        {
            let taken = sim.node().pods().filter(|pod| pod.status.finished_at.is_none()).map(|pod| {
                let is_tight = |sizing: &Sizing| {
                    sizing.limit(&pod.spec, resource) == Some(sizing.requests(&pod.spec)[resource])
                };
                let shows_room = self.allocations[&pod.uid].iter().all(|(sizing, _)| is_tight(sizing))
                    && !self.externally_changed.contains(&pod.uid);
                let cgroup = kernel.cgroups.get(&pod.key.name).filter(|_| shows_room);
                let in_force = cgroup.and_then(|cgroup| cgroup.values[file].number()).unwrap_or(0) / scale;
                in_force.max(pod.admission.allocated.requests(&pod.spec)[resource])
            });
            let taken: u64 = taken.sum();
            require!(
                taken <= sim.node().policy().allocatable[resource],
                "room: pods have {taken} of {resource}"
            );
        }
        Ok(())
    }

    /// No limit gets a value that was not allocated and stored.
    fn check_value(&mut self, sim: &Sim, pod: &Pod, write: &Written) -> Result<(), Broken> {
        let level = pod.admission.allocated.levels().find(|&level| name_of(pod, level) == write.cgroup);
        // What remains is the record of a stopped unit.
        let level = level.unwrap_or(Level::Container(0));
        // A parked pod that ends gets the CPU limit that it had asked for, so that it can shut down in
        // time. That limit may never have been allocated, and takes no room. An evicted unit gets its
        // memory limit back too.
        let mut earlier = self.own_sizes.get(&pod.uid).into_iter().flatten();
        if pod.is_ending()
            && (write.file == File::CpuMax
                || (write.file == File::MemoryMax && pod.status.adoption.is_some()))
            && earlier.any(|sizing| limit(pod, sizing, level, write.file) == write.to)
        {
            self.externally_changed.insert(pod.uid);
            return Ok(());
        }
        let mut stored =
            self.allocations[&pod.uid].iter().filter(|&&(_, commits)| commits < sim.disk.commits);
        if [File::CpuMax, File::MemoryMax].contains(&write.file) {
            let was_allocated = stored.any(|(sizing, _)| limit(pod, sizing, level, write.file) == write.to);
            // An adopted pod's first limit counts as in force until its first decrease has landed.
            let is_first_limit =
                pod.status.adoption.as_ref().is_some_and(|own| own.first[write.file] == write.to)
                    && limit(pod, &pod.status.actuated, level, write.file) == write.to;
            let is_early_growth = self.is_raised_for_early_growth(sim, pod, write);
            self.reached.count("growth ahead of a decrease", is_early_growth && !was_allocated);
            // While a pod-level decrease is held, a container inherits the pod-level limit that is in force.
            let is_inherited = limit(pod, &pod.status.actuated, level, write.file) == write.to
                && self.allocations[&pod.uid].iter().any(|(sizing, _)| {
                    !sizing.pod.is_empty() && limit(pod, sizing, Level::Pod, write.file) == write.to
                });
            require!(
                was_allocated || is_early_growth || is_inherited || is_first_limit || is_restore(pod, write),
                "allocated values: {write:?}"
            );
        }
        Ok(())
    }

    /// While one container has grown and another has yet to shrink, the pod's limit covers both. Each of the two
    /// values was allocated, and the rule on room sees to it that their sum is charged.
    fn is_raised_for_early_growth(&self, sim: &Sim, pod: &Pod, write: &Written) -> bool {
        let stored = || self.allocations[&pod.uid].iter().filter(|&&(_, commits)| commits < sim.disk.commits);
        let is_mixed = |first: &Sizing, second: &Sizing| {
            let mut mixed = first.clone();
            mixed.containers[0] = second.containers[0];
            // A pod-level limit that is not in force yet, or no longer wanted, leaves the sum of the containers.
            let sum = Sizing { pod: Resources::default(), ..mixed.clone() };
            [mixed, sum].iter().any(|sizing| limit(pod, sizing, Level::Pod, File::MemoryMax) == write.to)
        };
        (write.cgroup == pod.key.name && write.file == File::MemoryMax && write.to > write.from)
            && stored().any(|(first, _)| stored().any(|(second, _)| is_mixed(first, second)))
    }

    /// No memory limit is lowered without a fresh reading of the usage, or without a trial where one is due.
    fn check_decrease(
        &mut self,
        sim: &Sim,
        pod: &Pod,
        write: &Written,
        began: Instant,
    ) -> Result<(), Broken> {
        let (true, Value::Number(limit)) = (write.file.caps_memory() && write.to < write.from, write.to)
        else {
            return Ok(());
        };
        if sets_brake(write) {
            return Ok(());
        }
        require!(
            write.usage_was_read && write.pinned <= limit,
            "checked decreases: no fitting look before {write:?}"
        );
        if write.is_for_trial {
            return Ok(());
        }
        let mut kernel = sim.kernel.state();
        let began = kernel.clock.saturating_sub(sim.now.steady - began);
        let is_container = write.cgroup != pod.key.name;
        let could_outgrow = kernel.subtree(&write.cgroup).any(|cgroup| {
            let own_limit = if is_container { Value::Max } else { cgroup.values[File::MemoryMax] };
            cgroup.populated_since.is_some_and(|since| since < began) && own_limit > write.to
        });
        // A deadline can lift the brake between its trial and the write of its limit.
        let was_lifted = pod.status.brakes.waits.iter().any(|wait| wait.is_lifted);
        let is_exempt =
            self.without_trial.contains(&pod.uid) || self.externally_changed.contains(&pod.uid) || was_lifted;
        // At the rate of one window, a climb from nothing would pass the limit within the next thirty.
        let could_be_climbing = write.pinned * 31 > limit;
        let is_due = could_outgrow && (write.peak > limit / 2 || could_be_climbing) && !is_exempt;
        require!(!is_due || write.tried_for >= WINDOW, "checked decreases: no trial before {write:?}");
        self.reached.count("decreases", true);
        self.reached.count("decreases after a trial", is_due);
        Ok(())
    }

    /// What was acknowledged stays desired, and what is said to be applied is in the kernel.
    fn check_acknowledged(&mut self, sim: &Sim) -> Result<(), Broken> {
        // A pod that could not be started is taken away again, and its creation fails.
        let is_abandoned = |uid| {
            sim.node().pod(uid).and_then(|pod| pod.intent.deletion.as_ref()?.failed_start.as_ref()).is_some()
        };
        self.acknowledged.retain(|&uid, _| !is_abandoned(uid));
        for (&uid, acknowledged) in &self.acknowledged {
            let kept = sim.node().pod(uid).map_or(
                acknowledged.intent.deletion.is_some() || acknowledged.is_restoring(),
                |pod| {
                    let may_move_on = may_resize_itself(acknowledged);
                    ((pod.intent.generation, &pod.intent.desired)
                        == (acknowledged.intent.generation, &acknowledged.intent.desired)
                        || (may_move_on && pod.intent.generation > acknowledged.intent.generation))
                        && (pod.intent.deletion.is_some() || acknowledged.intent.deletion.is_none())
                },
            );
            require!(
                kept,
                "acknowledged requests: {} has lost generation {}",
                acknowledged.key,
                acknowledged.intent.generation
            );
        }
        let is_applied = |pod: &&Arc<Pod>| {
            pod.outcome() == Outcome::Applied
                && pod.status.started_at.is_some()
                && !pod.is_ending()
                && is_undisturbed(sim, pod)
        };
        for pod in
            sim.node().pods().filter(is_applied).filter(|pod| !self.externally_changed.contains(&pod.uid))
        {
            require!(
                is_in_force(
                    sim,
                    pod,
                    &pod.overrides.boost.as_ref().map_or(pod.intent.desired.clone(), |own| own
                        .applied_to(&pod.spec, &pod.intent.desired))
                ),
                "acknowledged requests: {} is Applied, and not in force",
                pod.key
            );
        }
        Ok(())
    }

    pub fn check_converged(&mut self, sim: &Sim) -> Result<(), Broken> {
        self.adoption.check_converged(sim, &mut self.reached)?;
        self.preemption.check_converged(sim)?;
        ceiling_rules::check_converged(sim, &mut self.reached)?;
        let (node, policy) = (sim.node(), sim.node().policy());
        for pod in node.pods().filter(|pod| pod.status.finished_at.is_none()) {
            require!(!pod.is_ending() && pod.status.in_progress.is_none(), "convergence: {pod:?}");
            require!(
                pod.status.adoption.is_some() || is_in_force(sim, pod, &pod.admission.allocated),
                "convergence: the files of {} are wrong",
                pod.key
            );
            // A resize that waits keeps what has been handed to it so far.
            let due = if pod.admission.pending.is_some() {
                pod.charge_when_actuated()
            } else {
                pod.admission.allocated.requests(&pod.spec)
            };
            require!(
                pod.status.actuated == pod.admission.allocated && pod.admission.charged == due,
                "convergence: {pod:?}"
            );
            let waits = |uid| node.pod(uid).is_some_and(|other| other.admission.pending.is_some());
            let is_lasting = pod.overrides.boost.is_none()
                && pod.awaited_handover().is_none_or(|handover| !handover.exclusive && waits(handover.giver))
                && (pod.overrides.timed.is_none() || pod.admission.pending.is_some())
                && pod.overrides.lent.iter().all(|loan| waits(loan.borrower))
                && (0..pod.status.containers.len()).all(|index| pod.due_hook(index).is_none());
            require!(is_lasting, "convergence: an override has not ended in {pod:?}");
            let due = &pod.status.containers[..=pod.awaited_init().unwrap_or(pod.spec.containers.len() - 1)];
            require!(
                due.iter().all(|status| status.state != ContainerState::Waiting),
                "convergence: {due:?}"
            );
            let wanted = pod.intent.desired.requests(&pod.spec);
            let is_short = |&r: &Resource| {
                node.charged()[r] - pod.admission.charged[r] + wanted[r] > policy.allocatable[r]
            };
            let waits = Resource::ALL.iter().any(is_short);
            require!(
                pod.admission.pending.is_some() == waits
                    && (waits || pod.intent.desired == pod.admission.allocated),
                "convergence: {pod:?}"
            );
        }
        for (name, cgroup) in sim.kernel.state().cgroups.iter().filter(|(name, _)| !name.starts_with('/')) {
            let is_throttled = (policy.throttling_factor.is_none() || is_owners_cgroup(name))
                && cgroup.values[File::MemoryHigh] != Value::Max
                && !has_brake(cgroup);
            require!(
                cgroup.mark.is_none() && !is_throttled && !cgroup.swap_is_suspended,
                "convergence: a trial is left in {name}"
            );
            let has_pod = node.find(&key(&name[..1])).is_ok_and(|pod| pod.status.finished_at.is_none());
            require!(has_pod || is_owners_cgroup(name), "convergence: the cgroup {name} is left");
        }
        Ok(())
    }

    pub fn check_quiet_since(&self, writes_seen: usize) -> Result<(), Broken> {
        require!(self.writes_seen == writes_seen, "quiet: it goes on writing");
        Ok(())
    }
}

/// Only a ceiling, or the end of a timed resize or of a loan, makes a generation without a request.
pub fn may_resize_itself(pod: &Pod) -> bool {
    pod.overrides.timed.is_some() || !pod.overrides.lent.is_empty() || pod.ceiling().is_some()
}

/// No request is in the node without being in the store.
fn check_rolled_back(sim: &Sim) -> Result<(), Broken> {
    for pod in sim.node().pods() {
        let is_stored = sim.disk.pods.get(&pod.uid).is_some_and(|stored| {
            stored.intent.generation == pod.intent.generation || may_resize_itself(stored)
        });
        require!(
            is_stored,
            "acknowledged requests: generation {} of {} is not stored",
            pod.intent.generation,
            pod.key
        );
    }
    Ok(())
}

/// What `cpu.max` or `memory.max` holds under `sizing`.
fn limit(pod: &Pod, sizing: &Sizing, level: Level, file: File) -> Value {
    let resource = file.resource();
    let limit = match level {
        Level::Pod => sizing.limit(&pod.spec, resource),
        _ => sizing[level].limit(resource).or(sizing.pod.limit(resource)),
    };
    // The kernel takes no quota below 1 ms, and a lender may be left with less.
    // systemd keeps only whole percents of a CPU.
    let step = if pod.status.adoption.is_some() { 1000 } else { 1 };
    let held = |limit: u64| {
        if file == File::CpuMax { (limit * 100).max(1000).next_multiple_of(step) } else { limit }
    };
    limit.map_or(Value::Max, |limit| Value::Number(held(limit)))
}

pub fn is_in_force(sim: &Sim, pod: &Pod, sizing: &Sizing) -> bool {
    let kernel = sim.kernel.state();
    let has_cgroup = |level: &Level| *level != Level::Pod || pod.status.adoption.is_none();
    sizing.levels().filter(has_cgroup).all(|level| {
        let holds = |file| {
            kernel
                .cgroups
                .get(&name_of(pod, level))
                .is_some_and(|own| own.values[file] == limit(pod, sizing, level, file))
        };
        holds(File::CpuMax) && holds(File::MemoryMax)
    })
}
