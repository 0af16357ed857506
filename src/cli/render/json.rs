//! Converts API messages to Kubernetes objects. Scripts rely on their field names.

use serde_json::{Value, json};

use crate::cli::pod_view::{PodView, state};
use crate::formats::manifest::{node_to_json, pod_to_json, without_empty};
use crate::formats::proto;
use crate::model::{Invalid, NodeSettings, PodDefinition, Resource};
use crate::v1::{self, container_state::State};

pub fn list(items: Vec<Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Value::Array(items)})
}

pub fn one_or_list(items: Vec<Value>) -> Value {
    <[Value; 1]>::try_from(items).map_or_else(list, |[only]| only)
}

pub fn pod(pod: &v1::Pod) -> Result<Value, Invalid> {
    let mut object = pod_to_json(&PodDefinition::from_wire(pod.clone())?);
    let PodView { metadata, spec, status } = pod.clone().into();
    object["metadata"]["uid"] = metadata.uid.into();
    object["metadata"]["generation"] = metadata.generation.into();
    object["metadata"]["creationTimestamp"] = time(metadata.create_time);
    object["metadata"]["deletionTimestamp"] = time(metadata.delete_time);
    object["metadata"] = without_empty(object["metadata"].take());

    let statuses = |specs: &[v1::Container], statuses: &[v1::ContainerStatus]| {
        specs.iter().zip(statuses).map(|(spec, status)| container_status(spec, status)).collect::<Value>()
    };
    object["status"] = without_empty(json!({
        "phase": phase(&status),
        "reason": status.reason,
        "message": status.message,
        "waiting": status.waiting.as_ref().map(|own| json!({"reason": own.reason, "message": own.message})),
        "ownerUID": status.owner_uid,
        "preemption": status.preemption.as_ref().map(preemption),
        "adoption": status.adoption.as_ref().map(adoption),
        "revertAt": time(status.timed.and_then(|timed| timed.revert_time)),
        "parking": status.parking.map(parking),
        "lastChange": status.last_change.as_ref().map(|change| author_and_time(change.author.as_ref(), change.time)),
        "lent": status.lent.iter().map(loan).collect::<Value>(),
        "recommendation": status.recommendation.as_ref().map(recommendation),
        "memoryCeiling": status.memory_ceiling.as_ref().map(super::ceiling::to_json),
        "qosClass": qos_class(&status),
        "observedGeneration": status.observed_generation,
        "startTime": time(status.start_time),
        "cgroupPath": status.cgroup_path,
        "conditions": status.conditions.iter().map(condition).collect::<Value>(),
        "allocatedResources": proto::resources(status.allocated).requests.to_json(),
        "resources": proto::resources(status.actual).to_json(),
        "initContainerStatuses": statuses(&spec.init_containers, &status.init_container_statuses),
        "containerStatuses": statuses(&spec.containers, &status.container_statuses),
    }));
    Ok(object)
}

pub fn phase(status: &v1::PodStatus) -> &'static str {
    match status.phase() {
        v1::Phase::Unspecified => "Unknown",
        v1::Phase::Pending => "Pending",
        v1::Phase::Running => "Running",
        v1::Phase::Succeeded => "Succeeded",
        v1::Phase::Failed => "Failed",
    }
}

pub fn qos_class(status: &v1::PodStatus) -> &'static str {
    match status.qos_class() {
        v1::QosClass::Unspecified => "Unknown",
        v1::QosClass::Guaranteed => "Guaranteed",
        v1::QosClass::Burstable => "Burstable",
        v1::QosClass::BestEffort => "BestEffort",
    }
}

fn wait_reason(reason: v1::WaitReason) -> &'static str {
    match reason {
        v1::WaitReason::Unspecified => "Unspecified",
        v1::WaitReason::RoomIsComing => "RoomIsComing",
        v1::WaitReason::PodOptedOut => "PodOptedOut",
        v1::WaitReason::NodeOptedOut => "NodeOptedOut",
        v1::WaitReason::NoScheduler => "NoScheduler",
        v1::WaitReason::SchedulerUnreachable => "SchedulerUnreachable",
        v1::WaitReason::OwnDecrease => "OwnDecrease",
        v1::WaitReason::Undecided => "Undecided",
        v1::WaitReason::DecisionRefused => "DecisionRefused",
        v1::WaitReason::NotEnoughVictims => "NotEnoughVictims",
        v1::WaitReason::DisruptionBudget => "DisruptionBudget",
        v1::WaitReason::Settling => "Settling",
        v1::WaitReason::Other => "Other",
    }
}

fn preemption(preemption: &v1::Preemption) -> Value {
    without_empty(json!({
        "reason": wait_reason(preemption.reason()),
        "message": preemption.message,
        "reservedUntil": time(preemption.reservation_end_time),
    }))
}

fn adoption(adoption: &v1::Adoption) -> Value {
    json!({"owner": adoption.owner, "drifted": adoption.drifted, "restoring": adoption.restoring, "oomKills": adoption.oom_kills, "awaited": adoption.awaited})
}

fn loan(loan: &v1::Loan) -> Value {
    json!({"borrower": loan.borrower, "amounts": proto::resource_list(loan.amounts).to_json()})
}

fn parking(parking: v1::Parking) -> Value {
    json!({
        "since": time(parking.start_time),
        "byController": parking.by_controller,
        "waking": parking.waking,
        "earlierRequests": proto::resource_list(parking.earlier_requests).to_json(),
    })
}

fn author_and_time(author: Option<&v1::Author>, at: Option<prost_types::Timestamp>) -> Value {
    let v1::Author { caller, controller, reason } = author.cloned().unwrap_or_default();
    without_empty(json!({"time": time(at), "caller": caller, "controller": controller, "reason": reason}))
}

fn recommendation(recommendation: &v1::Recommendation) -> Value {
    let mut object = author_and_time(recommendation.author.as_ref(), recommendation.time);
    object["warning"] = recommendation.warning.into();
    object["containers"] = (recommendation.containers.iter())
        .map(|one| json!({"name": one.container, "resources": proto::resources(one.resources).to_json()}))
        .collect();
    object
}

fn condition(condition: &v1::Condition) -> Value {
    without_empty(json!({
        "type": condition.r#type,
        "status": if condition.status { "True" } else { "False" },
        "reason": condition.reason,
        "message": condition.message,
        "observedGeneration": condition.observed_generation,
        "lastTransitionTime": time(condition.last_transition_time),
    }))
}

fn container_status(spec: &v1::Container, status: &v1::ContainerStatus) -> Value {
    let current = match state(status) {
        Some(State::Waiting(waiting)) => {
            json!({"waiting": without_empty(json!({"reason": waiting.reason, "message": waiting.message}))})
        }
        Some(State::Running(running)) => {
            json!({"running": without_empty(json!({"startedAt": time(running.start_time), "pid": running.pid}))})
        }
        Some(State::Terminated(exit)) => terminated(exit),
        None => json!({}),
    };
    let mut object = json!({
        "name": status.name,
        "containerID": status.container_id,
        "image": spec.image,
        "ready": status.ready,
        "started": matches!(state(status), Some(State::Running(_))),
        "restartCount": status.restart_count,
        "state": current,
        "lastState": status.last_termination.as_ref().map_or(json!({}), terminated),
        "allocatedResources": proto::resources(status.allocated).requests.to_json(),
        "resources": proto::resources(status.actual).to_json(),
        "cgroupPath": status.cgroup_path,
    });
    if !status.image_id.is_empty() {
        object["imageID"] = status.image_id.as_str().into();
    }
    if status.boost_end_time.is_some() {
        object["boostedUntil"] = time(status.boost_end_time);
    }
    if let Some(usage) = status.final_usage {
        let peak = usage.peak_memory_bytes.map(|bytes| Resource::Memory.quantity(bytes).to_string());
        object["finalUsage"] =
            without_empty(json!({"peakMemory": peak, "cpuSeconds": usage.cpu_micros as f64 / 1e6}));
    }
    if let Some(effective) = &status.effective {
        object["effective"] = without_empty(json!({
            "limits": proto::resource_list(effective.limits).to_json(),
            "tighterLimits": effective.tighter.iter().map(tighter_limit).collect::<Value>(),
            "error": effective.error,
        }));
    }
    object
}

fn tighter_limit(tighter: &v1::TighterLimit) -> Value {
    let position = match tighter.position() {
        v1::CgroupPosition::Unspecified => "Unknown",
        v1::CgroupPosition::Above => "Above",
        v1::CgroupPosition::Own => "Own",
        v1::CgroupPosition::Below => "Below",
    };
    let value =
        proto::resource(tighter.resource()).map(|resource| resource.quantity(tighter.amount).to_string());
    json!({"cgroupPath": tighter.cgroup_path, "position": position, "file": tighter.file, "value": value})
}

fn terminated(exit: &v1::ContainerTerminated) -> Value {
    json!({"terminated": without_empty(json!({
        "exitCode": exit.exit_code,
        "reason": exit.reason,
        "message": exit.message,
        "startedAt": time(exit.start_time),
        "finishedAt": time(exit.finish_time),
    }))})
}

pub fn node(node: &v1::Node) -> Value {
    let amounts = |list| proto::resource_list(list).to_json();
    let mut object = node_to_json(&node.name, &NodeSettings::from_wire(node.spec.clone()));
    object["status"] = json!({
        "capacity": amounts(node.capacity),
        "allocatable": amounts(node.allocatable),
        "allocated": amounts(node.charged),
        "deferred": node.deferred.iter().map(reference).collect::<Value>(),
        "cgroupPath": node.cgroup_root,
        "nodeInfo": {"resizeletVersion": node.version},
    });
    if let Some(scheduler) = &node.scheduler {
        object["status"]["scheduler"] =
            without_empty(json!({"connected": scheduler.connected, "message": scheduler.message}));
    }
    object
}

pub fn event(event: &v1::Event) -> Value {
    let pod = event.pod.clone().unwrap_or_default();
    without_empty(json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "name": format!("{}.{}", pod.name, event.sequence),
            "namespace": pod.namespace,
            "creationTimestamp": time(event.time),
        },
        "involvedObject": reference(&pod),
        "type": event_type(event),
        "reason": event.reason,
        "message": event.message,
        "summary": event.summary,
        "count": 1,
        "firstTimestamp": time(event.time),
        "lastTimestamp": time(event.time),
        "author": author_and_time(event.author.as_ref(), None),
    }))
}

pub fn event_type(event: &v1::Event) -> &'static str {
    if event.warning { "Warning" } else { "Normal" }
}

fn reference(pod: &v1::PodReference) -> Value {
    json!({"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid})
}

/// Formats a time in whole seconds, as Kubernetes does.
fn time(time: Option<prost_types::Timestamp>) -> Value {
    proto::time(time).map(|time| format!("{time:.0}")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn released_names_do_not_change() {
        let reason = |number| wait_reason(v1::WaitReason::try_from(number).unwrap());
        assert_eq!(
            (0..=12).map(reason).collect::<Vec<_>>().join(" "),
            "Unspecified RoomIsComing PodOptedOut NodeOptedOut NoScheduler SchedulerUnreachable \
             OwnDecrease Undecided DecisionRefused NotEnoughVictims DisruptionBudget Settling Other"
        );
        let phases =
            [0, 1, 2, 3, 4].map(|number| phase(&v1::PodStatus { phase: number, ..Default::default() }));
        assert_eq!(phases, ["Unknown", "Pending", "Running", "Succeeded", "Failed"]);
        let classes =
            [0, 1, 2, 3].map(|number| qos_class(&v1::PodStatus { qos_class: number, ..Default::default() }));
        assert_eq!(classes, ["Unknown", "Guaranteed", "Burstable", "BestEffort"]);
    }
}
