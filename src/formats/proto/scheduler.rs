//! Converts the messages between a node and a scheduler. It checks only that a message is well formed.

use super::{time, time_to_wire};
use crate::model::{
    Amounts, Claim, Decision, Growth, Invalid, NoVictims, NoVictimsCause, NodeInfo, NodeMessage, NodeUpdate,
    PodInfo, PodKey, SchedulerMessage, Uid, check_label,
};
use crate::scheduler_v1::{self as proto, WaitReason, schedule_request, schedule_response};

const MAX_MESSAGE_CHARS: usize = 500;
const REASONS: [(NoVictimsCause, WaitReason); 3] = [
    (NoVictimsCause::NotEnoughVictims, WaitReason::NotEnoughVictims),
    (NoVictimsCause::Budget, WaitReason::DisruptionBudget),
    (NoVictimsCause::Settling, WaitReason::Settling),
];

impl NodeUpdate {
    pub fn into_snapshot(self, node_name: String) -> proto::ScheduleRequest {
        let proto::Change { version, node, pods, .. } = self.into_wire();
        let snapshot = proto::Snapshot { node_name, version, node, pods };
        proto::ScheduleRequest { kind: Some(schedule_request::Kind::Snapshot(snapshot)) }
    }

    /// Returns the node's name and its state.
    pub fn from_snapshot(request: proto::ScheduleRequest) -> Result<(String, Self), Invalid> {
        let Some(schedule_request::Kind::Snapshot(snapshot)) = request.kind else {
            return Err(Invalid("a stream must begin with a snapshot".to_owned()));
        };
        let proto::Snapshot { node_name, version, node, pods } = snapshot;
        Ok((node_name, Self::from_wire(proto::Change { version, node, pods, removed_uids: Vec::new() })?))
    }

    fn into_wire(self) -> proto::Change {
        let NodeInfo { allocatable, preemption_disabled } = self.info;
        proto::Change {
            version: self.version,
            node: Some(proto::Node { allocatable: amounts_to_wire(allocatable), preemption_disabled }),
            pods: self.pods.into_iter().map(pod_info_to_wire).collect(),
            removed_uids: self.removed.iter().map(Uid::to_string).collect(),
        }
    }

    fn from_wire(change: proto::Change) -> Result<Self, Invalid> {
        let node = change.node.ok_or_else(|| Invalid("the field node is missing".to_owned()))?;
        Ok(Self {
            version: change.version,
            info: NodeInfo {
                allocatable: amounts(node.allocatable),
                preemption_disabled: node.preemption_disabled,
            },
            pods: change.pods.into_iter().map(pod_info).collect::<Result<_, _>>()?,
            removed: uids(&change.removed_uids)?,
        })
    }
}

impl NodeMessage {
    pub fn into_wire(self) -> proto::ScheduleRequest {
        let kind = match self {
            Self::Change(update) => schedule_request::Kind::Change(update.into_wire()),
            Self::Answer { decision, refusal } => schedule_request::Kind::Answer(proto::Answer {
                decision_id: decision,
                accepted: refusal.is_none(),
                message: refusal.unwrap_or_default(),
            }),
        };
        proto::ScheduleRequest { kind: Some(kind) }
    }

    /// Returns `None` for a kind of message that a later version has added.
    pub fn from_wire(request: proto::ScheduleRequest) -> Result<Option<Self>, Invalid> {
        let message = request.kind.map(|kind| match kind {
            schedule_request::Kind::Snapshot(_) => Err(Invalid("a stream has only one snapshot".to_owned())),
            schedule_request::Kind::Change(change) => NodeUpdate::from_wire(change).map(Self::Change),
            schedule_request::Kind::Answer(proto::Answer { decision_id, accepted, message }) => {
                Ok(Self::Answer { decision: decision_id, refusal: (!accepted).then(|| one_line(&message)) })
            }
        });
        message.transpose()
    }
}

impl SchedulerMessage {
    pub fn into_wire(self) -> proto::ScheduleResponse {
        let kind = match self {
            Self::Decision(Decision { id, version, pod, generation, victims }) => {
                schedule_response::Kind::Decision(proto::Decision {
                    id,
                    version,
                    pod_uid: pod.to_string(),
                    generation,
                    victim_uids: victims.iter().map(Uid::to_string).collect(),
                })
            }
            Self::Wait { pod, generation, why } => schedule_response::Kind::Wait(proto::Wait {
                pod_uid: pod.to_string(),
                generation,
                reason: REASONS
                    .iter()
                    .find(|(kind, _)| *kind == why.kind)
                    .map_or(0, |&(_, reason)| reason.into()),
                message: why.message,
            }),
        };
        proto::ScheduleResponse { kind: Some(kind) }
    }

    /// Returns `None` for a kind of message that a later version has added. A malformed uid becomes the nil
    /// uid, so the node refuses it like that of any unknown pod.
    pub fn from_wire(response: proto::ScheduleResponse) -> Option<Self> {
        let uid = |text: &String| text.parse().unwrap_or(Uid::nil());
        Some(match response.kind? {
            schedule_response::Kind::Decision(decision) => Self::Decision(Decision {
                id: decision.id,
                version: decision.version,
                pod: uid(&decision.pod_uid),
                generation: decision.generation,
                victims: decision.victim_uids.iter().map(uid).collect(),
            }),
            schedule_response::Kind::Wait(wait) => {
                let known = REASONS.iter().find(|(_, reason)| *reason == wait.reason());
                let kind = known.map_or(NoVictimsCause::Other, |&(kind, _)| kind);
                let why = NoVictims { kind, message: one_line(&wait.message) };
                Self::Wait { pod: uid(&wait.pod_uid), generation: wait.generation, why }
            }
        })
    }
}

/// Shortens a peer's text and replaces its control characters, so that it is safe in a log or a terminal.
pub fn one_line(text: &str) -> String {
    text.chars().take(MAX_MESSAGE_CHARS).map(|c| if crate::model::is_control(c) { ' ' } else { c }).collect()
}

fn pod_info_to_wire(pod_info: PodInfo) -> proto::Pod {
    let PodInfo { uid, key, labels, created_at, ready, evictable, claim } = pod_info;
    proto::Pod {
        uid: uid.to_string(),
        namespace: key.namespace,
        name: key.name,
        labels,
        create_time: Some(time_to_wire(created_at)),
        priority: claim.priority,
        ready,
        evictable,
        keeps: amounts_to_wire(claim.keeps),
        deferred: claim.growth.map(|growth| proto::DeferredResize {
            generation: growth.generation,
            wanted: amounts_to_wire(growth.wanted),
            defer_time: Some(time_to_wire(growth.since)),
            may_preempt: growth.may_preempt,
            reservation: growth.reservation.unwrap_or(0),
            reservation_expired: growth.reservation_expired,
        }),
    }
}

fn pod_info(pod: proto::Pod) -> Result<PodInfo, Invalid> {
    pod.labels.iter().try_for_each(|(key, value)| check_label(key, value))?;
    let growth = pod.deferred.map(|resize| Growth {
        generation: resize.generation,
        wanted: amounts(resize.wanted),
        since: time(resize.defer_time).unwrap_or_default(),
        may_preempt: resize.may_preempt,
        reservation: Some(resize.reservation).filter(|&place| place > 0),
        reservation_expired: resize.reservation_expired,
    });
    Ok(PodInfo {
        uid: uid(&pod.uid)?,
        key: PodKey::new(&pod.namespace, &pod.name)?,
        labels: pod.labels,
        created_at: time(pod.create_time).unwrap_or_default(),
        ready: pod.ready,
        evictable: pod.evictable,
        claim: Claim { priority: pod.priority, keeps: amounts(pod.keeps), growth },
    })
}

fn uid(text: &str) -> Result<Uid, Invalid> {
    text.parse().map_err(|_| Invalid(format!("{text:?} is not a uid")))
}

fn uids(texts: &[String]) -> Result<Vec<Uid>, Invalid> {
    texts.iter().map(|text| uid(text)).collect()
}

fn amounts_to_wire(amounts: Amounts) -> Option<proto::Amounts> {
    Some(proto::Amounts { cpu_millis: amounts.cpu, memory_bytes: amounts.memory })
}

fn amounts(amounts: Option<proto::Amounts>) -> Amounts {
    let proto::Amounts { cpu_millis, memory_bytes } = amounts.unwrap_or_default();
    Amounts { cpu: cpu_millis, memory: memory_bytes }
}
