//! What must hold of memory ceilings and their brakes. That growth never overcommits the node is the rule on room.

use std::time::Duration;

use super::Chaos;
use super::rules::{Broken, Reached, require};
use crate::model::{EventReason, File, Pod, Resource, Value};
use crate::sim::Sim;
use crate::sim::kernel::{FakeCgroup, Written};
use crate::sim::process::name_of;

/// The node's deadline, the time that growth gets if room comes just before it, and some for checks that are repeated.
const LONGEST_WAIT: Duration = Duration::from_secs(45);
const LONGEST_GIVE_BACK: Duration = Duration::from_mins(61);

/// Whether the write sets the brake of the limit that is in force. Such a brake needs no check and no trial.
pub fn sets_brake(write: &Written) -> bool {
    let is_under_limit = write.limit.number().is_none_or(|limit| write.to >= Value::Number(limit / 2));
    // Nothing runs in a stopped unit, whose limit its owner may have changed unseen.
    write.file == File::MemoryHigh && write.is_braked && (is_under_limit || write.cgroup.ends_with(".record"))
}

/// No limit grows past its ceiling, and a pod without one has its base.
pub fn check_sizes(sim: &Sim, reached: &mut Reached) -> Result<(), Broken> {
    for pod in sim.node().pods() {
        for level in pod.intent.desired.levels() {
            let [limit, base] =
                [&pod.intent.desired, pod.base()].map(|sizing| sizing[level].memory_limit_or_max());
            let most = base.max(pod.ceiling().unwrap_or(0));
            require!(
                (base..=most).contains(&limit),
                "ceilings: {} desires {limit} with a base of {base}",
                pod.key
            );
        }
        reached.count(
            "growth that waits for room",
            pod.admission.pending.is_some() && !pod.has_pending_request(),
        );
        reached.count(
            "growth beside a pending request",
            pod.has_pending_request() && pod.overrides.grown.is_some(),
        );
    }
    reached.count("freezes", sim.kernel.state().cgroups.values().any(|cgroup| cgroup.is_frozen_by_daemon));
    Ok(())
}

/// The daemon has died, and its guard has done its work. `edited_high` is what others write to `memory.high`.
pub fn check_no_brake_is_left(sim: &Sim, edited_high: u64) -> Result<(), Broken> {
    for (name, cgroup) in sim.kernel.state().cgroups.iter() {
        let has_unmarked_brake = sim.node().policy().throttling_factor.is_none()
            && cgroup.mark.is_none()
            && cgroup.values[File::MemoryHigh].number().is_some_and(|high| high != edited_high);
        let is_of_pod = !name.starts_with('/');
        require!(
            !(is_of_pod && (has_unmarked_brake || cgroup.is_frozen_by_daemon)),
            "brakes: {name} is held with no daemon"
        );
    }
    Ok(())
}

/// Once no workload uses anything, each pod is back at its base, and only a limit below a ceiling has a brake.
pub fn check_converged(sim: &Sim, reached: &mut Reached) -> Result<(), Broken> {
    for pod in sim.node().pods().filter(|pod| pod.status.finished_at.is_none()) {
        require!(pod.status.brakes.waits.is_empty(), "brakes: {} still waits", pod.key);
        require!(
            pod.intent.desired == *pod.base() || pod.has_drifted(),
            "ceilings: {} keeps its growth",
            pod.key
        );
        for level in pod.admission.allocated.levels() {
            let kernel = sim.kernel.state();
            let Some(cgroup) = kernel.cgroups.get(&name_of(pod, level)) else { continue };
            let limit = pod.admission.allocated[level].limit(Resource::Memory);
            let is_due = limit.is_some_and(|limit| Some(limit) < pod.ceiling())
                && limit.map(Value::Number) == Some(cgroup.values[File::MemoryMax]);
            let is_braked = has_brake(cgroup) && cgroup.watcher == Some(pod.uid);
            require!(
                is_braked == is_due,
                "brakes: {:?} of {} has a brake: {is_braked}, in {pod:?}",
                level,
                pod.key
            );
        }
    }
    let is_frozen = sim.kernel.state().cgroups.values().any(|cgroup| cgroup.is_frozen_by_daemon);
    require!(!is_frozen, "brakes: a cgroup is still frozen");
    for (case, reason) in [
        ("growths", EventReason::MemoryGrown),
        ("ceilings that are reached", EventReason::MemoryCeilingReached),
    ] {
        reached.count(case, sim.count_events(reason) > 0);
    }
    Ok(())
}

pub fn has_brake(cgroup: &FakeCgroup) -> bool {
    cgroup.brake_mark.is_some_and(|lifted| cgroup.values[File::MemoryHigh] < lifted)
}

impl Chaos {
    /// No brake outlives its reason: whatever the disk and the owners do, a workload that is held gets more memory
    /// or loses its brake within the deadline.
    pub(super) fn check_none_hangs(&mut self) -> Result<(), Broken> {
        if !self.has_ceilings {
            return Ok(());
        }
        self.sim.stalled = None;
        self.sim.kernel.state().writes_until_crash = None;
        // The simulated link has no back-off, so it would dial for ever while no advice can be stored.
        self.sim.drop_scheduler();
        let mut held = self.held_cgroups();
        self.rules.reached.count("workloads that wait at a brake", !held.is_empty());
        for _ in 0..LONGEST_WAIT.as_secs() {
            self.run_in_order(Duration::from_secs(1))?;
            let now_held = self.held_cgroups();
            held.retain(|cgroup| now_held.contains(cgroup));
        }
        if let Some(scheduler) = &self.scheduler {
            self.sim.use_scheduler(scheduler, "node");
        }
        require!(held.is_empty(), "brakes: {held:?} still hang");
        Ok(())
    }

    /// Growth for cache goes back a quarter at a time, with long waits between.
    pub(super) fn wait_for_give_back(&mut self) -> Result<(), Broken> {
        let growth = |sim: &Sim| sim.node().pods().map(|pod| pod.grown_limits()).collect::<Vec<_>>();
        while self.sim.node().pods().any(|pod| pod.intent.desired != *pod.base()) {
            let before = growth(&self.sim);
            self.run_in_order(LONGEST_GIVE_BACK)?;
            if growth(&self.sim) == before {
                break;
            }
        }
        Ok(())
    }

    /// Each cgroup that is frozen or has run into its brake, with its limit.
    fn held_cgroups(&self) -> Vec<(String, Value)> {
        let levels =
            |pod: &Pod| pod.admission.allocated.levels().map(|level| name_of(pod, level)).collect::<Vec<_>>();
        let names: Vec<String> = self.sim.node().pods().flat_map(|pod| levels(pod)).collect();
        let mut kernel = self.sim.kernel.state();
        let mut held = Vec::new();
        for name in names {
            let pinned = Value::Number(kernel.usage(&name).pinned());
            let Some(cgroup) = kernel.cgroups.get(&name).filter(|cgroup| !cgroup.frozen) else { continue };
            if cgroup.is_frozen_by_daemon || (has_brake(cgroup) && pinned > cgroup.values[File::MemoryHigh]) {
                held.push((name, cgroup.values[File::MemoryMax]));
            }
        }
        held
    }
}
