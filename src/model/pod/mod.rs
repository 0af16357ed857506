//! A pod as the node keeps it.

pub mod admission;
pub mod adoption;
pub mod annotations;
pub mod author;
pub mod boost;
pub mod capabilities;
pub mod ceiling;
pub mod confinement;
mod declared;
pub mod event;
pub mod hold;
pub mod hook;
pub mod image;
pub mod leftover;
pub mod loan;
pub mod metadata_edit;
pub mod name;
pub mod oom;
pub mod outcome;
pub mod parking;
pub mod readiness;
pub mod run;
pub mod security;
pub mod spec;
pub mod status;
pub mod validate;
mod variables;
pub mod volume;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    Admission, Annotations, Boost, BrakeStatus, Capabilities, ContainerStatus, Grown, LastChange, Loan,
    Parking, PodDefinition, PodKey, PodSpec, QosClass, Recommendation, Sizing, Status, Timed,
};

pub type Uid = uuid::Uuid;

/// The fields are grouped by who may change them. Those outside a group never change.
///
/// A new size moves from `intent.desired` to `admission.allocated` to `status.actuated`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pod {
    pub uid: Uid,
    pub key: PodKey,
    /// Each edit copies the pod, so large values that seldom change are shared.
    pub spec: Arc<PodSpec>,
    pub qos: QosClass,
    pub creation: Creation,
    pub intent: Intent,
    pub admission: Admission,
    pub overrides: Overrides,
    pub status: Status,
}

/// Who created the pod, and when.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Creation {
    /// The pod's processes run as this user, unless their spec names another.
    pub creator: Credentials,
    /// A repeated create request finds its pod by this id.
    pub request_id: Option<String>,
    pub at: Timestamp,
}

/// What clients have asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Intent {
    pub labels: Arc<BTreeMap<String, String>>,
    pub annotations: Arc<BTreeMap<String, String>>,
    /// It rises by one with each change of `desired`.
    pub generation: u64,
    /// How many of the latest generations the node has made by itself, under the memory ceiling.
    pub generations_by_ceiling: u64,
    /// A controller has set the memory ceiling, so it does not bind a person.
    pub ceiling_set_by_controller: bool,
    pub desired: Sizing,
    /// The trial window that the unfinished resize named, if it named one.
    pub trial_window: Option<Duration>,
    /// Who last changed `desired`, leaving aside growth under the ceiling. It is `None` until the first resize.
    pub last_change: Option<LastChange>,
    pub recommendation: Option<Arc<Recommendation>>,
    pub deletion: Option<Deletion>,
}

/// What changes the pod's size for a limited time.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Overrides {
    pub timed: Option<Box<Timed>>,
    /// The pods that may have a loan to this one in their `lent`.
    pub lenders: Vec<Uid>,
    pub lent: Vec<Loan>,
    pub parking: Option<Box<Parking>>,
    pub boost: Option<Box<Boost>>,
    pub grown: Option<Box<Grown>>,
    /// The pod began to end with a temporary size, and its files have yet to get this one back.
    pub own_size: Option<Box<Sizing>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deletion {
    pub at: Timestamp,
    pub grace_seconds: u32,
    /// Why the pod could not be started, if that is the cause of its deletion.
    pub failed_start: Option<String>,
}

impl Deletion {
    pub fn after(grace_seconds: u32, at: Timestamp) -> Self {
        Self { at, grace_seconds, failed_start: None }
    }

    /// Ends the grace period when that of a `later` deletion ends, if that is sooner.
    pub fn shorten_to(&mut self, later: &Self) {
        let elapsed = later.at.duration_since(self.at).as_secs().try_into().unwrap_or(0);
        self.grace_seconds = self.grace_seconds.min(later.grace_seconds.saturating_add(elapsed));
    }
}

impl Overrides {
    /// If the pod is parked, it wakes once its desired size is admitted.
    pub fn begin_waking(&mut self) {
        if let Some(parking) = &mut self.parking {
            parking.waking = true;
        }
    }
}

impl Pod {
    /// Makes a pod that has just been admitted, and has no container running yet.
    pub fn new(
        uid: Uid,
        definition: PodDefinition,
        qos: QosClass,
        creation: Creation,
        boot_id: String,
    ) -> Self {
        let PodDefinition { key, labels, annotations, spec, sizing } = definition;
        Self {
            uid,
            key,
            qos,
            creation,
            intent: Intent {
                labels: Arc::new(labels),
                annotations: Arc::new(annotations),
                generation: 1,
                generations_by_ceiling: 0,
                ceiling_set_by_controller: false,
                desired: sizing.clone(),
                trial_window: None,
                last_change: None,
                recommendation: None,
                deletion: None,
            },
            admission: Admission {
                allocated: sizing.clone(),
                charged: sizing.requests(&spec),
                pending: None,
                handover: None,
                eviction: None,
            },
            overrides: Overrides::default(),
            status: Status {
                actuated: sizing,
                observed: None,
                in_progress: None,
                containers: vec![ContainerStatus::default(); spec.containers.len()],
                boot_id,
                started_at: None,
                finished_at: None,
                deadline_exceeded_at: None,
                unthrottled: false,
                brakes: BrakeStatus::default(),
                adoption: None,
            },
            spec: Arc::new(spec),
        }
    }

    /// Returns a copy that desires `sizing`, for asking what would happen.
    pub fn with_desired(&self, sizing: Sizing) -> Self {
        let mut pod = self.clone();
        pod.intent.desired = sizing;
        pod
    }

    /// What the pod's kind of workload can do.
    pub fn capabilities(&self) -> &'static Capabilities {
        match &self.status.adoption {
            Some(adoption) => &adoption.owner.kind.capabilities,
            None => &Capabilities::STARTED_BY_RESIZELET,
        }
    }

    /// The pod's annotations, which were checked when they were set.
    pub fn policy(&self) -> Annotations {
        Annotations::parse(&self.intent.annotations).unwrap_or_default()
    }

    /// The indices of its containers, in `spec.containers` and `status.containers` alike.
    pub fn container_indices(&self) -> Range<usize> {
        0..self.spec.containers.len()
    }
}

/// A field that has its default is left out of the store.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
