//! Lets a pod's memory grow ahead of a decrease of its own that is slow or held. A container that had to wait
//! for the trial of another could be killed meanwhile.
//!
//! Until the decrease lands, the pod has both the old size of what shrinks and the new size of what grows.
//! That takes room, so it is admitted and charged like any other growth.

use std::time::Duration;

use super::job::CurrentJob;
use super::plan::Write;
use super::retry::Retry;
use crate::model::{Amounts, File, Level, NodePolicy, Pod, PodValues, Resource, Sizing, Uid, Value};
use crate::node::allocate::{fit, namespace_rules};
use crate::node::now::Now;
use crate::node::state::{Save, State, Timer};
use crate::node::values::pod_values;

/// Growth that has no room looks for some this often, for as long as the decrease takes.
const ADMISSION_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct EarlyGrowth {
    /// A decrease that lands at once delays nothing, so then the writes keep the kubelet's order.
    decrease_is_slow: bool,
    /// The size in force, with the growth that is admitted. It is `None` if no growth is due.
    admitted: Option<Sizing>,
}

impl EarlyGrowth {
    /// Whether the growth that may be written now gives this container all of its new memory values.
    pub fn completes(&self, policy: &NodePolicy, pod: &Pod, container: usize) -> bool {
        let limit = |sizing: &Sizing| sizing.containers[container].memory_limit_or_max();
        let files = |sizing| pod_values(policy, pod, sizing).containers[container];
        self.admitted.as_ref().is_some_and(|admitted| {
            limit(admitted) > limit(&pod.status.actuated)
                && files(admitted).agrees_on(&files(&pod.admission.allocated), Resource::Memory)
        })
    }

    /// The writes that give the admitted growth to files which hold `from`. The pod's come first.
    pub fn writes(&self, policy: &NodePolicy, pod: &Pod, from: &PodValues, target: &PodValues) -> Vec<Write> {
        let Some(admitted) = &self.admitted else { return Vec::new() };
        let admitted = pod_values(policy, pod, admitted);
        let mut writes = Vec::new();
        for level in from.levels() {
            let (from, target, admitted) = (from[level], target[level], admitted[level]);
            for file in [File::MemoryMax, File::MemoryHigh, File::MemoryMin, File::MemoryLow] {
                // The trial of a lower `memory.max` needs `memory.high` for itself.
                let is_needed_for_trial =
                    file == File::MemoryHigh && target[File::MemoryMax] < from[File::MemoryMax];
                let to = match (level, file) {
                    (Level::Pod, File::MemoryMax) => pod_limit(pod, admitted[file], target[file]),
                    _ => target[file],
                };
                if from[file] < to && to <= admitted[file] && !is_needed_for_trial {
                    writes.push(Write { level, file, from: from[file], to });
                }
            }
        }
        writes
    }

    /// Works out which growth may go ahead now, and charges the pod for it.
    pub fn admit(&mut self, state: &mut State, uid: Uid, job: &CurrentJob, retry: &mut Retry, now: Now) {
        let Some(pod) = state.pod(uid) else { return };
        self.decrease_is_slow |= job.is_lowering_memory() || !pod.holds().is_empty();
        if !self.decrease_is_slow {
            return;
        }
        let mut admitted = None;
        for level in growing_levels(state.policy(), &pod) {
            let mut sizing = admitted.as_ref().unwrap_or(&pod.status.actuated).clone();
            grow_to_allocation(&mut sizing, &pod, level);
            if fits(state, &pod, &sizing) {
                admitted = Some(sizing);
            } else if job.is_lowering_memory() {
                state.schedule().set_timer(uid, Timer::Growth, now.steady + ADMISSION_INTERVAL);
            }
        }
        if let Some(sizing) = &admitted {
            let charge = charge_for(&pod, sizing);
            state.edit_without_reconciling(uid, Save::Now, |pod| pod.admission.charged = charge);
            // New growth must not wait out the back-off of a held decrease.
            if admitted != self.admitted && !pod.holds().is_empty() {
                retry.recheck();
            }
        }
        self.admitted = admitted;
    }
}

/// For now, the pod's limit must also cover the old limits of the containers that shrink. But it never passes a
/// limit that was asked for the pod as a whole, and is not removed if the pod is to have one.
fn pod_limit(pod: &Pod, admitted: Value, target: Value) -> Value {
    let has_own_limit = pod.admission.allocated.pod.limit(Resource::Memory).is_some();
    if has_own_limit || admitted == Value::Max { admitted.min(target) } else { admitted }
}

/// The levels at which a `memory.max` or a `memory.high` is allocated that is higher than the one in force.
fn growing_levels(policy: &NodePolicy, pod: &Pod) -> Vec<Level> {
    let (actuated, allocated) = (&pod.status.actuated, &pod.admission.allocated);
    let (in_force, target) = (pod_values(policy, pod, actuated), pod_values(policy, pod, allocated));
    let grows = |&level: &Level| {
        actuated[level].differs_in(&allocated[level], Resource::Memory)
            && [File::MemoryMax, File::MemoryHigh]
                .into_iter()
                .any(|file| target[level][file] > in_force[level][file])
    };
    allocated.levels().filter(grows).collect()
}

fn grow_to_allocation(sizing: &mut Sizing, pod: &Pod, level: Level) {
    let (own, allocated) = (&mut sizing[level], pod.admission.allocated[level]);
    own.requests.memory = own.requests.memory.max(allocated.requests.memory);
    if allocated.memory_limit_or_max() > own.memory_limit_or_max() {
        own.limits.memory = allocated.limits.memory;
    }
}

fn fits(state: &State, pod: &Pod, sizing: &Sizing) -> bool {
    let with_allocated_cpu = sizing.with_cpu_of(&pod.admission.allocated);
    fit::check_room(state, pod.admission.charged, charge_for(pod, sizing), pod.precedence()).is_ok()
        && namespace_rules::check_quotas(state, pod, &with_allocated_cpu, None).is_ok()
}

fn charge_for(pod: &Pod, sizing: &Sizing) -> Amounts {
    let charged = pod.admission.charged;
    Amounts { memory: charged.memory.max(sizing.requests(&pod.spec).memory), ..charged }
}
