//! New pods that wait for room or for a quota. They hold nothing, and are not stored. But what one of them needs is kept
//! from new pods of a lower priority, which could otherwise take every bit as it comes free.

use std::collections::HashMap;
use std::sync::Arc;

use super::{fit, namespace_rules};
use crate::model::{Amounts, Blocker, Pod, PodKey, Precedence, QuotaUse, Sums, Uid};
use crate::node::refusal::Refusal;
use crate::node::state::State;

/// `Ok(None)` means that the pod fits now, and an error that it never will.
pub type Assessment = Result<Option<Blocker>, Refusal>;

/// The pods are in order of priority, and then of arrival.
#[derive(Default)]
pub struct Queue(Vec<Arc<Pod>>);

impl Queue {
    /// A pod that is there already keeps its place.
    pub fn add(&mut self, pod: Pod) {
        match self.0.iter_mut().find(|own| own.uid == pod.uid) {
            Some(own) => *own = Arc::new(Pod { creation: own.creation.clone(), ..pod }),
            None => self.0.push(Arc::new(pod)),
        }
        self.0.sort_by_key(|pod| std::cmp::Reverse(pod.spec.priority));
    }

    pub fn remove(&mut self, uid: Uid) {
        self.0.retain(|pod| pod.uid != uid);
    }

    pub fn pods(&self) -> &[Arc<Pod>] {
        &self.0
    }

    pub fn assess_all<'a>(&'a self, state: &'a State) -> impl Iterator<Item = (&'a Arc<Pod>, Assessment)> {
        let mut pass = Pass::new(state);
        self.0.iter().map(move |pod| (pod, pass.assess(pod)))
    }

    /// An adopted workload runs already, so keeping its pod out would free nothing.
    pub fn assess_new(&self, state: &State, pod: &Pod, is_adopted: bool) -> Assessment {
        let mut pass = Pass::new(state);
        let is_ahead = |other: &&Arc<Pod>| other.spec.priority > pod.spec.priority && other.uid != pod.uid;
        for other in self.0.iter().filter(is_ahead).filter(|_| !is_adopted) {
            drop(pass.assess(other));
        }
        pass.assess(pod)
    }
}

/// What waiting pods need of the node, or of one namespace's quotas.
#[derive(Clone, Default)]
struct Need<T> {
    amount: T,
    /// The first of those pods, with its priority.
    first: Option<(PodKey, i32)>,
}

#[derive(Clone, Default)]
struct Needs {
    room: Need<Amounts>,
    quota: HashMap<String, Need<QuotaUse>>,
}

/// Goes through pods from the highest priority down.
struct Pass<'a> {
    state: &'a State,
    quota_used: HashMap<String, QuotaUse>,
    priority: Option<i32>,
    /// The needs of the pods above `priority`, and of all pods so far.
    kept: Needs,
    seen: Needs,
}

impl<'a> Pass<'a> {
    fn new(state: &'a State) -> Self {
        Self {
            state,
            quota_used: HashMap::new(),
            priority: None,
            kept: Needs::default(),
            seen: Needs::default(),
        }
    }

    fn assess(&mut self, pod: &Pod) -> Assessment {
        if self.priority.replace(pod.spec.priority) != Some(pod.spec.priority) {
            self.kept = self.seen.clone();
        }
        let (requests, own) = (pod.admission.charged, QuotaUse::of_pod(pod));
        let room = self.room_blocker(pod, requests);
        let quota = self.quota_blocker(pod, own)?;
        let room = room?;
        let first = || (pod.key.clone(), pod.spec.priority);
        let need = self.seen.quota.entry(pod.key.namespace.clone()).or_default();
        need.amount = need.amount.plus(own);
        need.first.get_or_insert_with(first);
        // A namespace that has used up its quota must not keep the node's room from the others.
        if quota.is_none() {
            self.seen.room.amount = Sums::of([self.seen.room.amount, requests]).capped();
            self.seen.room.first.get_or_insert_with(first);
        }
        Ok(quota.or(room))
    }

    fn room_blocker(&self, pod: &Pod, requests: Amounts) -> Assessment {
        let precedence = Precedence { priority: pod.spec.priority, reservation: None };
        let check = |wanted| fit::check_room(self.state, Amounts::default(), wanted, precedence);
        let kept = &self.kept.room;
        let with_kept = Amounts::from_fn(|resource| match requests[resource] {
            0 => 0,
            own => own.saturating_add(kept.amount[resource]),
        });
        match check(requests) {
            Err(failure) if failure.is_deferred() => Ok(Some(Blocker::Room(failure))),
            Err(failure) => Err(Refusal::NoRoom(failure)),
            Ok(()) => Ok(kept.blocker().filter(|_| check(with_kept).is_err())),
        }
    }

    fn quota_blocker(&mut self, pod: &Pod, own: QuotaUse) -> Assessment {
        let (state, namespace) = (self.state, &pod.key.namespace);
        let quotas = || state.catalog().quotas.of(namespace);
        if quotas().next().is_none() {
            return Ok(None);
        }
        let check = |others| quotas().try_for_each(|quota| quota.admit(others, others, own));
        let used = self
            .quota_used
            .entry(namespace.clone())
            .or_insert_with(|| namespace_rules::quota_use(state, namespace));
        match check(*used) {
            Err(why) if check(QuotaUse::default()).is_ok() => Ok(Some(Blocker::Quota(why.0))),
            Err(why) => Err(why.within(&pod.key).into()),
            Ok(()) => {
                let kept =
                    self.kept.quota.get(namespace).filter(|kept| check(used.plus(kept.amount)).is_err());
                Ok(kept.and_then(Need::blocker))
            }
        }
    }
}

impl<T> Need<T> {
    fn blocker(&self) -> Option<Blocker> {
        self.first.clone().map(|(pod, priority)| Blocker::Priority { pod, priority })
    }
}
