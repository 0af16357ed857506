//! Creating a pod, or adopting a workload that runs already.

use std::sync::Arc;

use crate::model::{
    Adoption, Annotations, Blocker, Creation, Credentials, Deletion, EventReason, File, Invalid, Pod,
    PodDefinition, PodKey, Resource, Resources, Uid, validate_ceiling,
};
use crate::node::Node;
use crate::node::allocate::adoption::{check_no_overlap, check_owner_supports_desired, mark_as_running};
use crate::node::allocate::namespace_rules;
use crate::node::now::Now;
use crate::node::refusal::{Preconditions, Refusal};
use crate::node::state::State;

#[derive(Debug, Clone)]
pub struct CreateOptions {
    pub uid: Uid,
    pub creator: Credentials,
    pub request_id: Option<String>,
    /// What was found on the machine, if the pod adopts a workload.
    pub adoption: Option<Adoption>,
}

impl CreateOptions {
    /// Gives the pod a new uid, no request id and nothing to adopt.
    pub fn new(creator: Credentials) -> Self {
        Self { uid: Uid::new_v4(), creator, request_id: None, adoption: None }
    }
}

/// How a new pod is answered if it has to wait for room or for a quota.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// It is refused. A full quota is a rule that the request breaks.
    None,
    /// It joins the queue.
    Waits,
    /// It has waited in vain, and is refused as deferred.
    HasWaited,
}

impl Node {
    /// Admits a new pod. A repeat with the same request id returns the pod that the first made.
    pub fn create(
        &mut self,
        definition: PodDefinition,
        options: CreateOptions,
        now: Now,
    ) -> Result<Uid, Refusal> {
        let key = definition.key.clone();
        self.create_or_queue(definition, options, Patience::None, now)?.ok_or(Refusal::NotFound(key))
    }

    /// Returns `None` if the pod is in the queue now. It stays there until [`Node::leave_queue`].
    pub fn create_or_queue(
        &mut self,
        mut definition: PodDefinition,
        options: CreateOptions,
        patience: Patience,
        now: Now,
    ) -> Result<Option<Uid>, Refusal> {
        let CreateOptions { uid, creator, request_id, mut adoption } = options;
        let state = &mut self.state;
        if let Some(adoption) = &mut adoption {
            note_named_values(adoption, &definition);
            definition.fill_in(&Resources { limits: adoption.first_limits(), ..Resources::default() });
        }
        let mut definition = namespace_rules::with_defaults(state, definition, None)?;
        if let Some(existing) = state.ledger().find(&definition.key) {
            let is_repeat = request_id.is_some()
                && existing.creation.request_id == request_id
                && existing.creation.creator.uid == creator.uid;
            return if is_repeat {
                Ok(Some(existing.uid))
            } else {
                Err(Refusal::AlreadyExists(definition.key))
            };
        }
        if let Some(adoption) = &adoption {
            check_no_overlap(state, adoption, &adoption.path, uid)?;
        }
        let annotations = Annotations::parse(&definition.annotations)?;
        let PodDefinition { key, spec, sizing, .. } = &mut definition;
        // Only by now is a limit known that comes from the owner or from a LimitRange.
        let awaits_limit = adoption.as_ref().is_some_and(Adoption::is_awaited)
            && sizing.containers.iter().all(|own| own.limits.memory.is_none());
        if let Some(ceiling) = annotations.ceiling.flatten().filter(|_| !awaits_limit) {
            validate_ceiling(spec, sizing, ceiling).map_err(|why| why.within(&key))?;
        }
        state.catalog().resolve_priority(spec).map_err(|why| why.within(&key))?;
        namespace_rules::check_new_pod(state, key, spec, sizing).map_err(|why| why.within(&key))?;
        let highest = state.catalog().default_priority();
        if spec.confinement.is_some() && spec.priority > highest {
            let why =
                format!("only an admin may give it the priority {}, which is above {highest}", spec.priority);
            return Err(Refusal::Forbidden(Invalid(why).within(&key)));
        }

        let qos = definition.sizing.qos_class(annotations.flexible);
        let creation = Creation { creator, request_id, at: now.wall };
        let mut pod = Pod::new(uid, definition, qos, creation, state.boot_id().to_owned());
        match (self.queue.assess_new(state, &pod, annotations.adopts.is_some())?, patience) {
            (None, _) => {}
            (Some(_), Patience::Waits) => {
                self.queue.add(pod);
                return Ok(None);
            }
            (Some(Blocker::Quota(why)), Patience::None) => return Err(Invalid(why).within(&pod.key).into()),
            (Some(blocker), _) => return Err(Refusal::NoRoom(blocker.into_failure())),
        }
        if annotations.adopts.is_some() {
            // The API skips the lookup if the name is taken, and that pod may have been removed since.
            let adoption = adoption.ok_or_else(|| Refusal::Ended(pod.key.clone()))?;
            if adoption.is_awaited() {
                pod.status.adoption = Some(adoption);
            } else {
                mark_as_running(&mut pod, adoption, now);
                check_owner_supports_desired(state.policy(), &pod).map_err(Refusal::NoRoom)?;
            }
        }
        stay_within_max_pods(state, now)?;
        state.record(
            &pod,
            EventReason::Admitted,
            format!("admitted with requests {}", pod.admission.charged),
            now,
        );
        state.insert(pod);
        Ok(Some(uid))
    }

    pub fn leave_queue(&mut self, uid: Uid) {
        self.queue.remove(uid);
    }

    /// The first pod of the queue that has nothing more to wait for, because it fits or never will.
    pub fn next_in_queue(&self) -> Option<Uid> {
        let mut all = self.queue.assess_all(&self.state);
        all.find(|(_, assessment)| !matches!(assessment, Ok(Some(_)))).map(|(pod, _)| pod.uid)
    }

    /// The pods of the queue in their order, as they would be if they were admitted, and what each waits for.
    pub fn waiting(&self) -> impl Iterator<Item = (&Arc<Pod>, Blocker)> {
        self.queue.assess_all(&self.state).filter_map(|(pod, assessment)| Some((pod, assessment.ok()??)))
    }

    pub fn waiting_count(&self) -> usize {
        self.queue.pods().len()
    }

    /// Finds a pod of the queue, unless a stored pod has its name.
    pub fn find_waiting(&self, key: &PodKey, expected: Preconditions) -> Result<Option<Arc<Pod>>, Refusal> {
        let found = self.queue.pods().iter().find(|pod| pod.key == *key).filter(|_| self.find(key).is_err());
        found.map(|pod| expected.check(pod).map(|()| Arc::clone(pod))).transpose()
    }
}

/// `definition` must not have been filled in yet.
fn note_named_values(adoption: &mut Adoption, definition: &PodDefinition) {
    let Some(named) = definition.sizing.containers.first() else { return };
    for resource in Resource::ALL.into_iter().filter(|&resource| named.limits[resource].is_some()) {
        adoption.untouched.retain(|&file| file != File::limit_of(resource));
    }
    adoption.cpu_request_is_copied = named.requests.cpu.is_none() && named.limits.cpu.is_none();
}

/// At `maxPods`, the pod that ended first is deleted before its retention is over.
fn stay_within_max_pods(state: &mut State, now: Now) -> Result<(), Refusal> {
    let max_pods = state.policy().max_pods;
    let staying = || state.ledger().pods().filter(|pod| pod.intent.deletion.is_none());
    if state.ledger().pod_count() < max_pods || staying().count() < max_pods {
        return Ok(());
    }
    let first_ended = staying().filter_map(|pod| Some((pod.status.finished_at?, pod.uid))).min();
    let (_, uid) = first_ended.ok_or(Refusal::TooManyPods(max_pods))?;
    state.mark_deleted(uid, Deletion::after(0, now.wall));
    Ok(())
}
