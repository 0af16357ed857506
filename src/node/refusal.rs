//! Why a request is refused. A refused request changes nothing.

use crate::model::{AdmissionFailure, Invalid, Pod, PodKey, Uid};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("permission denied: {0}")]
    Forbidden(Invalid),
    #[error("{0} not found")]
    NotFound(PodKey),
    #[error("{0} {1:?} not found")]
    NoSuch(&'static str, String),
    #[error("{0} exists already; delete or release it first, or choose another name")]
    AlreadyExists(PodKey),
    #[error("{0} has ended, or is being deleted or released, so it cannot be changed")]
    Ended(PodKey),
    #[error("{0} was preempted, so it cannot be changed; delete it, and create it again")]
    Preempted(PodKey),
    #[error("{0} is parked, so a controller cannot resize it; wake it first")]
    Parked(PodKey),
    #[error("{0} was parked by a person, so no controller may wake it")]
    ParkedByPerson(PodKey),
    #[error("{key} has {what} {found}, not {expected}; read it again")]
    Stale { key: PodKey, what: &'static str, found: String, expected: String },
    #[error("{0} was deleted while it waited")]
    Withdrawn(PodKey),
    #[error("the node has {0} pods, which is its maxPods; delete one, or raise that in the config")]
    TooManyPods(usize),
    /// Only a new pod is refused for this. A resize that does not fit is stored.
    #[error("{0}")]
    NoRoom(AdmissionFailure),
}

/// What a caller believes of the pod that it changes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Preconditions {
    pub uid: Option<Uid>,
    pub generation: Option<u64>,
    /// The caller may touch only the confined pods of this user.
    pub user: Option<u32>,
}

impl Preconditions {
    pub fn of_uid(uid: Uid) -> Self {
        Self { uid: Some(uid), ..Self::default() }
    }

    pub(super) fn check(self, pod: &Pod) -> Result<(), Refusal> {
        if let Some(user) = self.user.filter(|&user| pod.confined_user() != Some(user)) {
            return Err(Refusal::Forbidden(Invalid(format!("{} is not a pod of user {user}", pod.key))));
        }
        let stale = |what, found: String, expected: String| {
            Err(Refusal::Stale { key: pod.key.clone(), what, found, expected })
        };
        match (self.uid, self.generation) {
            (Some(uid), _) if uid != pod.uid => stale("uid", pod.uid.to_string(), uid.to_string()),
            (_, Some(generation)) if generation != pod.intent.generation => {
                stale("generation", pod.intent.generation.to_string(), generation.to_string())
            }
            _ => Ok(()),
        }
    }
}
