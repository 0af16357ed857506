//! What must hold of workloads that someone else runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::rules::{Broken, Reached, is_in_force, require};
use crate::model::{
    Adoption, Change, ContainerState, File, PerResource, Pod, Resource, Resources, SizingChange, Uid, Value,
};
use crate::sim::Sim;
use crate::sim::kernel::Written;
use crate::sim::owner::{OwnerRequest, Unit, record_name};
use crate::sim::process::cgroup_name;

#[derive(Default)]
pub struct AdoptionRules {
    pods: BTreeMap<Uid, Adopted>,
    /// The resources that a request or an override has named since the adoption.
    named: BTreeMap<Uid, PerResource<bool>>,
}

struct Adopted {
    /// The pod as it was last stored.
    stored: Arc<Pod>,
    first_allocation: Resources,
    /// A client has asked for a restart, or the resize policy has called for one.
    may_restart: bool,
    has_requested_cpu: bool,
    has_had_ceiling: bool,
    /// Every memory limit that it has had or been allocated.
    memory_limits: Vec<Value>,
    /// The files that resizelet has written, other than for a trial.
    written: Vec<File>,
    /// A client has asked to release it without restoring its limits.
    may_keep_limits: bool,
    /// Its owner has changed something that resizelet could not see before the restore was complete.
    restore_was_disturbed: bool,
    is_released: bool,
}

pub fn is_evictable(pod: &Pod) -> bool {
    pod.status.adoption.is_none() || pod.intent.annotations.contains_key("resizelet/evictable")
}

/// The label by which a run marks a resource that an adoption does not name.
pub fn unnamed_label(resource: Resource) -> String {
    format!("unnamed-{resource}")
}

fn is_container(pod: &Pod) -> bool {
    pod.status.adoption.as_ref().is_some_and(|adoption| adoption.owner.kind.prefix == "docker")
}

fn unit_of(sim: &Sim, pod: &Pod) -> Option<Unit> {
    sim.host.owner.unit(&cgroup_name(pod, 0))
}

/// Whether the node knows the unit's present cgroup, and its owner has left that alone.
pub fn is_undisturbed(sim: &Sim, pod: &Pod) -> bool {
    let Some(adoption) = &pod.status.adoption else { return true };
    !adoption.has_outdated_limit()
        && unit_of(sim, pod).is_some_and(|unit| {
            unit.incarnation.is_some() && unit.incarnation == adoption.incarnation && !unit.was_edited
        })
}

impl AdoptionRules {
    pub fn note_committed(&mut self, pod: &Arc<Pod>) {
        let Some(adoption) = &pod.status.adoption else { return };
        let allocation = pod.admission.allocated.containers[0];
        for resource in Resource::ALL {
            // Parking and loans change a size with no request about that pod's resources.
            let first = adoption.first_limits()[resource];
            self.named.entry(pod.uid).or_default()[resource] |=
                !pod.intent.labels.contains_key(&unnamed_label(resource))
                    || allocation.limit(resource) != first
                    || (resource == Resource::Memory && pod.ceiling().is_some())
                    || allocation.request(resource) != first.unwrap_or(0);
        }
        let adopted = self.pods.entry(pod.uid).or_insert_with(|| Adopted {
            stored: Arc::clone(pod),
            // A pod can be adopted and resized in one commit.
            first_allocation: match pod.status.containers[0].state {
                ContainerState::Running { started_with, .. } => started_with,
                _ => allocation,
            },
            may_restart: false,
            has_requested_cpu: false,
            has_had_ceiling: false,
            memory_limits: vec![adoption.first[File::MemoryMax]],
            written: Vec::new(),
            may_keep_limits: false,
            restore_was_disturbed: false,
            is_released: false,
        });
        adopted.stored = Arc::clone(pod);
        adopted.has_had_ceiling |= pod.ceiling().is_some();
        adopted.memory_limits.extend(allocation.limit(Resource::Memory).map(Value::Number));
        adopted.has_requested_cpu |= allocation.request(Resource::Cpu) > 0;
        // A workload that its owner has restarted may have started with its first limits.
        let has_restart_policy = Resource::ALL.into_iter().any(|own| pod.spec.containers[0].restarts_on(own));
        adopted.may_restart |= pod.spec.containers[0]
            .restarts_between(&adopted.first_allocation, &allocation)
            || (has_restart_policy && pod.status.containers[0].runs > 1);
    }

    pub fn note_resize(&mut self, pod: &Pod, change: &SizingChange) {
        for (_, change) in &change.containers {
            for resource in Resource::ALL {
                self.named.entry(pod.uid).or_default()[resource] |= change.limits[resource] != Change::Keep;
            }
        }
    }

    pub fn note_restart_request(&mut self, pod: &Pod) {
        if let Some(adopted) = self.pods.get_mut(&pod.uid) {
            adopted.may_restart = true;
        }
    }

    pub fn note_release(&mut self, pod: &Pod, restore: bool) {
        if let Some(adopted) = self.pods.get_mut(&pod.uid) {
            adopted.may_keep_limits |= !restore;
        }
    }

    /// No run asks for memory throttling or protection of an adopted pod, so those files are the owner's.
    pub fn check_write(
        &mut self,
        sim: &Sim,
        pod: &Pod,
        write: &Written,
        reached: &mut Reached,
    ) -> Result<(), Broken> {
        let Some(adopted) = self.pods.get_mut(&pod.uid) else { return Ok(()) };
        let named = self.named[&pod.uid];
        let last_seen = pod.status.adoption.as_ref().map(|adoption| adoption.left_alone[write.file]);
        let is_owners_value = last_seen == Some(write.to) || is_restore(&adopted.stored, write);
        let is_ours = match write.file {
            File::CpuMax | File::MemoryMax => true,
            File::CpuWeight => adopted.has_requested_cpu,
            File::MemoryHigh => write.is_for_trial || adopted.has_had_ceiling,
            File::MemoryLow => {
                is_container(pod) && (is_owners_value || adopted.memory_limits.contains(&write.to))
            }
            File::MemoryMin => false,
        };
        require!(is_ours, "adopted files: {write:?} is not ours");
        require!(named[write.file.resource()], "owner settings: nobody has named {write:?}");
        check_can_start(sim, pod, write)?;
        if !write.is_for_trial && !adopted.written.contains(&write.file) {
            adopted.written.push(write.file);
        }
        reached.count("reservations that follow a limit", write.file == File::MemoryLow);
        reached.count("resizes beside settings that nobody named", !named.cpu || !named.memory);
        reached.count("writes to adopted cgroups", true);
        reached.count("writes to stopped units", write.cgroup == record_name(&cgroup_name(pod, 0)));
        Ok(())
    }

    pub fn check(&mut self, sim: &Sim, reached: &mut Reached) -> Result<(), Broken> {
        let requests = std::mem::take(&mut sim.host.owner.state().requests);
        for request in requests {
            self.check_request(request, reached)?;
        }
        for adopted in self.pods.values_mut().filter(|adopted| !adopted.is_released) {
            let pod = &adopted.stored;
            if unit_of(sim, pod).is_none_or(|unit| unit.has_unseen_change) {
                adopted.restore_was_disturbed |= pod.is_restoring();
            }
            if !sim.disk.pods.contains_key(&pod.uid) {
                adopted.is_released = true;
                reached.count("releases", true);
                adopted.check_restored(sim, reached)?;
            }
        }
        Ok(())
    }

    fn check_request(&self, request: OwnerRequest, reached: &mut Reached) -> Result<(), Broken> {
        let (OwnerRequest::Start(uid) | OwnerRequest::Stop(uid)) = request;
        let Adopted { stored, may_restart, .. } = &self.pods[&uid];
        let is_evicted = stored.admission.eviction.is_some() && is_evictable(stored);
        if request == OwnerRequest::Stop(uid) {
            require!(is_evicted || *may_restart, "adopted workloads: {} was stopped", stored.key);
            reached.count("stops of evicted units", is_evicted);
        } else {
            require!(*may_restart, "adopted workloads: {} was started", stored.key);
            reached.count("restarts of units for a resize", true);
        }
        Ok(())
    }

    /// Only an eviction leaves a workload stopped. A release must not, even in the middle of a restart.
    pub fn check_none_left_stopped(&self, sim: &Sim) -> Result<(), Broken> {
        for uid in sim.host.owner.state().units.values().filter_map(|unit| unit.stopped_for) {
            let pod = &self.pods[&uid].stored;
            require!(pod.admission.eviction.is_some(), "adopted workloads: {} was left stopped", pod.key);
        }
        Ok(())
    }

    /// Each new cgroup of a workload gets the pod's allocation, unless its owner has edited it since.
    pub fn check_converged(&self, sim: &Sim, reached: &mut Reached) -> Result<(), Broken> {
        for pod in sim.node().pods().filter(|pod| pod.status.adoption.is_some() && !pod.is_ending()) {
            let was_edited = unit_of(sim, pod).is_some_and(|unit| unit.was_edited);
            // A limit that is still the owner's may be another in a new cgroup, and is then reported.
            let is_outdated = pod.status.adoption.as_ref().is_some_and(Adoption::has_outdated_limit);
            require!(!is_outdated || pod.has_drifted(), "adopted limits: {} hides its owner's edit", pod.key);
            require!(
                was_edited || is_outdated || is_in_force(sim, pod, &pod.admission.allocated),
                "adopted limits: the present cgroup of {} lacks its allocation",
                pod.key
            );
            reached.count("new incarnations", !was_edited && pod.status.containers[0].runs > 1);
            reached.count("edits by the owner that stay", pod.has_drifted());
        }
        Ok(())
    }
}

impl Adopted {
    fn check_restored(&self, sim: &Sim, reached: &mut Reached) -> Result<(), Broken> {
        let pod = &self.stored;
        let Some(adoption) = pod.status.adoption.as_ref().filter(|adoption| adoption.restoring) else {
            return Ok(());
        };
        if self.may_keep_limits || self.restore_was_disturbed || pod.admission.eviction.is_some() {
            return Ok(());
        }
        let kernel = sim.kernel.state();
        let name = &adoption.owner.name;
        let found = kernel.cgroups.get(name).unwrap_or(&kernel.cgroups[&record_name(name)]).values;
        let mut expected = adoption.first;
        if is_container(pod) {
            expected[File::MemoryLow] = expected[File::MemoryLow].min(found[File::MemoryMax]);
        }
        let is_restored = self.written.iter().all(|&file| found[file] == expected[file]);
        require!(is_restored, "restored limits: {} was released with {found:?}", pod.key);
        reached.count("releases with restored limits", true);
        Ok(())
    }
}

/// Docker does not start a container whose reservation is above its limit. Its client covers the case that
/// is left out here, an edit that the node has not seen.
fn check_can_start(sim: &Sim, pod: &Pod, write: &Written) -> Result<(), Broken> {
    let is_unseen = unit_of(sim, pod).is_none_or(|unit| unit.has_unseen_change);
    let narrows_gap = match write.file {
        File::MemoryMax => write.to < write.from,
        File::MemoryLow => write.to > write.from,
        _ => false,
    };
    if !is_container(pod) || !narrows_gap || is_unseen {
        return Ok(());
    }
    let values =
        sim.kernel.state().cgroups.get(&write.cgroup).map(|cgroup| cgroup.values).unwrap_or_default();
    require!(
        values[File::MemoryLow] <= values[File::MemoryMax],
        "owner settings: the owner cannot start {} after {write:?}",
        pod.key
    );
    Ok(())
}

/// Whether the write puts back a value from before the adoption, for a release that asked for that.
pub fn is_restore(pod: &Pod, write: &Written) -> bool {
    pod.status.adoption.as_ref().is_some_and(|own| own.restoring && own.first[write.file] == write.to)
}
