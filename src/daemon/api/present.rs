//! The node's state as the API shows it.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;

use crate::formats::proto::{pod_level, recommended_to_wire, time_to_wire};
use crate::host::workload::cgroup_path;
use crate::model::{
    Blocker, Bound, ContainerState, Difference, Event, Exit, Hold, Level, NoVictimsCause, Obstacle, Outcome,
    Pending, Phase, Pod, PodKey, Pull, QosClass, Resource, Role, TrialFailure, Uid, Usage, Wait,
};
use crate::node::{Effect, Preview};
use crate::v1::{self, container_state::State};

pub fn pod(pod: &Pod, root: &Path) -> v1::Pod {
    let metadata = v1::PodMetadata {
        namespace: pod.key.namespace.clone(),
        name: pod.key.name.clone(),
        labels: BTreeMap::clone(&pod.intent.labels),
        annotations: BTreeMap::clone(&pod.intent.annotations),
        uid: pod.uid.to_string(),
        generation: pod.intent.generation,
        create_time: Some(time_to_wire(pod.creation.at)),
        delete_time: pod.intent.deletion.as_ref().map(|deletion| time_to_wire(deletion.at)),
        request_id: pod.creation.request_id.clone().unwrap_or_default(),
    };
    v1::Pod {
        metadata: Some(metadata),
        spec: Some(pod.spec.to_wire(&pod.intent.desired)),
        status: Some(status(pod, root)),
    }
}

/// A pod of the queue has no cgroups and holds no room, so its status has only what it waits for.
pub fn waiting_pod(waiting: &Pod, blocker: Blocker) -> v1::Pod {
    let mut shown = pod(waiting, Path::new(""));
    let admitted = shown.status.take().unwrap_or_default();
    let (reason, message) = (blocker.name().to_owned(), blocker.into_failure().to_string());
    let not_begun = |all: Vec<v1::ContainerStatus>| {
        let state =
            State::Waiting(v1::ContainerWaiting { reason: "Pending".to_owned(), message: String::new() });
        let state = Some(v1::ContainerState { state: Some(state) });
        all.into_iter()
            .map(|own| v1::ContainerStatus { name: own.name, state: state.clone(), ..Default::default() })
            .collect()
    };
    let unscheduled = v1::Condition {
        r#type: "PodScheduled".to_owned(),
        reason: "Unschedulable".to_owned(),
        message: message.clone(),
        last_transition_time: Some(time_to_wire(waiting.creation.at)),
        ..Default::default()
    };
    let status = v1::PodStatus {
        phase: v1::Phase::Pending.into(),
        qos_class: admitted.qos_class,
        conditions: vec![unscheduled],
        init_container_statuses: not_begun(admitted.init_container_statuses),
        container_statuses: not_begun(admitted.container_statuses),
        waiting: Some(v1::Waiting { reason, message }),
        owner_uid: admitted.owner_uid,
        ..Default::default()
    };
    v1::Pod { status: Some(status), ..shown }
}

/// Why a pod has ended before its containers were done, as a reason and a message.
fn cause_of_end(pod: &Pod) -> Option<(String, String)> {
    pod.status.finished_at?;
    let evicted =
        pod.admission.eviction.as_ref().map(|eviction| ("Preempted".to_owned(), eviction.to_string()));
    evicted.or(pod
        .status
        .deadline_exceeded_at
        .map(|_| ("DeadlineExceeded".to_owned(), pod.spec.deadline_message())))
}

fn status(pod: &Pod, root: &Path) -> v1::PodStatus {
    let mut init_container_statuses: Vec<_> =
        (0..pod.status.containers.len()).map(|index| container_status(pod, index, root)).collect();
    let container_statuses = init_container_statuses
        .split_off(pod.status.containers.len() - pod.spec.indices_of(Role::App).count());
    let phase = match pod.phase() {
        Phase::Pending => v1::Phase::Pending,
        Phase::Running => v1::Phase::Running,
        Phase::Succeeded => v1::Phase::Succeeded,
        Phase::Failed => v1::Phase::Failed,
    };
    let qos_class = match pod.qos {
        QosClass::Guaranteed => v1::QosClass::Guaranteed,
        QosClass::Burstable => v1::QosClass::Burstable,
        QosClass::BestEffort => v1::QosClass::BestEffort,
    };
    let (reason, message) = cause_of_end(pod).unwrap_or_default();
    v1::PodStatus {
        phase: phase.into(),
        qos_class: qos_class.into(),
        observed_generation: pod.intent.generation,
        conditions: conditions(pod),
        container_statuses,
        init_container_statuses,
        cgroup_path: cgroup_path(root, pod, Level::Pod).display().to_string(),
        adoption: pod.status.adoption.as_ref().map(|own| v1::Adoption {
            owner: own.owner.reference(),
            drifted: own.drifted,
            restoring: own.restoring,
            oom_kills: own.oom_kills.count,
            awaited: own.is_awaited(),
        }),
        charged: Some(pod.admission.charged.into()),
        allocated: pod_level(pod.admission.allocated.pod),
        actual: pod_level(pod.actual().pod),
        start_time: pod.status.started_at.map(time_to_wire),
        resize: Some(verdict(&pod.outcome())),
        reason,
        message,
        waiting: None,
        owner_uid: pod.confined_user(),
        preemption: pod.admission.pending.as_ref().and_then(preemption),
        trial: pod.trial().map(|trial| v1::Trial {
            container: trial.container.clone().unwrap_or_default(),
            limit_bytes: trial.limit,
            window: trial.window.try_into().ok(),
            start_time: Some(time_to_wire(trial.since)),
        }),
        timed: pod.overrides.timed.as_ref().map(|timed| v1::TimedResize {
            duration: timed.lasts.try_into().ok(),
            revert_time: timed.revert_at.map(time_to_wire),
        }),
        parking: pod.overrides.parking.as_ref().map(|parking| v1::Parking {
            start_time: Some(time_to_wire(parking.since)),
            by_controller: parking.by_controller,
            waking: parking.waking,
            earlier_requests: Some(pod.unparked_sizing().requests(&pod.spec).into()),
        }),
        last_change: pod.intent.last_change.as_ref().map(|change| v1::LastChange {
            author: Some(change.author.as_ref().into()),
            time: Some(time_to_wire(change.at)),
        }),
        lent: (pod.overrides.lent.iter())
            .map(|loan| v1::Loan { borrower: loan.borrower_name.clone(), amounts: Some(loan.amounts.into()) })
            .collect(),
        memory_ceiling: pod.ceiling().map(|ceiling| memory_ceiling(pod, ceiling)),
        restartable: pod.is_restartable(),
        recommendation: pod.intent.recommendation.as_ref().map(|own| v1::Recommendation {
            author: Some(own.author.as_ref().into()),
            time: Some(time_to_wire(own.at)),
            containers: recommended_to_wire(own.containers.clone()),
            warning: own.warning,
        }),
    }
}

fn memory_ceiling(pod: &Pod, ceiling_bytes: u64) -> v1::MemoryCeiling {
    let (base, brakes) = (pod.base(), &pod.status.brakes);
    let limit = |level| {
        let wait = brakes.wait_of(level);
        Some(v1::GrowingLimit {
            container: pod.spec.container_name(level).unwrap_or_default().to_owned(),
            base_bytes: base[level].limit(Resource::Memory)?,
            base_request_bytes: base[level].requests.memory,
            limit_bytes: pod.actual()[level].limit(Resource::Memory),
            wait_start_time: wait.map(|wait| time_to_wire(wait.since)),
            brake_lifted: wait.is_some_and(|wait| wait.is_lifted),
        })
    };
    v1::MemoryCeiling {
        ceiling_bytes,
        by_controller: pod.intent.ceiling_set_by_controller,
        limits: base.levels().filter_map(limit).collect(),
        growths: brakes.growths,
        brake_time: brakes.waited.try_into().ok(),
    }
}

fn preemption(pending: &Pending) -> Option<v1::Preemption> {
    let wait = pending.wait.as_ref()?;
    let reason = match wait {
        Wait::RoomIsComing { .. } => v1::WaitReason::RoomIsComing,
        Wait::PodOptedOut => v1::WaitReason::PodOptedOut,
        Wait::NodeOptedOut(_) => v1::WaitReason::NodeOptedOut,
        Wait::NoScheduler => v1::WaitReason::NoScheduler,
        Wait::Unreachable(_) => v1::WaitReason::SchedulerUnreachable,
        Wait::OwnDecrease => v1::WaitReason::OwnDecrease,
        Wait::Undecided => v1::WaitReason::Undecided,
        Wait::Refused(_) => v1::WaitReason::DecisionRefused,
        Wait::NoVictims(why) => match why.kind {
            NoVictimsCause::NotEnoughVictims => v1::WaitReason::NotEnoughVictims,
            NoVictimsCause::Budget => v1::WaitReason::DisruptionBudget,
            NoVictimsCause::Settling => v1::WaitReason::Settling,
            NoVictimsCause::Other => v1::WaitReason::Other,
        },
    };
    Some(v1::Preemption {
        reason: reason.into(),
        message: wait.to_string(),
        reservation_end_time: pending.reservation.map(|reservation| time_to_wire(reservation.until)),
    })
}

fn conditions(pod: &Pod) -> Vec<v1::Condition> {
    let condition = |kind: &str, status, observed_generation, since| v1::Condition {
        r#type: kind.to_owned(),
        status,
        observed_generation,
        last_transition_time: Some(time_to_wire(since)),
        ..Default::default()
    };
    let mut conditions = Vec::new();
    if let Some(pending) = &pod.admission.pending {
        conditions.push(v1::Condition {
            reason: if pending.failure.is_deferred() { "Deferred" } else { "Infeasible" }.to_owned(),
            message: pending.failure.to_string(),
            ..condition("PodResizePending", true, pending.generation, pending.since)
        });
    }
    if let Some(in_progress) = &pod.status.in_progress {
        let (reason, message) = match pod.obstacle() {
            Some(obstacle) => ("Error".to_owned(), obstacle.to_string()),
            None => (String::new(), pod.trial().map(ToString::to_string).unwrap_or_default()),
        };
        conditions.push(v1::Condition {
            reason,
            message,
            ..condition("PodResizeInProgress", true, in_progress.generation, in_progress.since)
        });
    }
    if let Some(eviction) = &pod.admission.eviction {
        conditions.push(v1::Condition {
            reason: "PreemptionByScheduler".to_owned(),
            message: eviction.to_string(),
            ..condition("DisruptionTarget", true, pod.intent.generation, eviction.at)
        });
    }
    if let Some(parking) = pod.overrides.parking.as_ref().filter(|parking| parking.by_controller) {
        conditions.push(v1::Condition {
            reason: if parking.waking { "Waking" } else { "Parked" }.to_owned(),
            message: pod
                .intent
                .last_change
                .as_ref()
                .map(|change| change.author.reason.clone())
                .unwrap_or_default(),
            ..condition("ScaledToZero", true, pod.intent.generation, parking.since)
        });
    }
    let is_init = |index: usize| pod.spec.containers[index].role == Role::Init;
    conditions.push(condition(
        "Initialized",
        pod.awaited_init().is_none(),
        pod.intent.generation,
        last_change(pod, is_init),
    ));
    for kind in ["Ready", "ContainersReady"] {
        conditions.push(condition(kind, pod.is_ready(), pod.intent.generation, last_change(pod, |_| true)));
    }
    conditions.push(condition("PodScheduled", true, pod.intent.generation, pod.creation.at));
    conditions
}

/// When one of the chosen containers last started or ended.
fn last_change(pod: &Pod, chosen: impl Fn(usize) -> bool) -> Timestamp {
    let changes = pod.status.containers.iter().enumerate().filter(|&(index, _)| chosen(index)).filter_map(
        |(_, status)| match &status.state {
            ContainerState::Running { since, .. } => Some(*since),
            ContainerState::Terminated(exit) => Some(exit.finished_at),
            ContainerState::Waiting => status.last_exit.as_ref().map(|exit| exit.finished_at),
        },
    );
    changes.max().unwrap_or(pod.creation.at)
}

fn container_status(pod: &Pod, index: usize, root: &Path) -> v1::ContainerStatus {
    let (spec, status) = (&pod.spec.containers[index], &pod.status.containers[index]);
    let state = match &status.state {
        ContainerState::Waiting => {
            let (pull_reason, message) = match status.pull.as_deref() {
                Some(Pull::Downloading(progress)) => (Some("Pulling"), progress.clone()),
                Some(Pull::Failed(failure)) => (Some(failure.kind.name()), failure.message.clone()),
                None => (None, String::new()),
            };
            let reason = match pod.awaited_init() {
                _ if let Some(reason) = pull_reason => reason,
                _ if pod.is_awaited() => "Awaited",
                _ if pod.capabilities().started_by_owner => "Stopped",
                _ if status.crashes > 1 => "CrashLoopBackOff",
                Some(awaited) if awaited < index => "PodInitializing",
                _ => "ContainerCreating",
            };
            State::Waiting(v1::ContainerWaiting { reason: reason.to_owned(), message })
        }
        ContainerState::Running { since, process, .. } => State::Running(v1::ContainerRunning {
            start_time: Some(time_to_wire(*since)),
            pid: process.as_ref().map(|process| process.pid),
        }),
        ContainerState::Terminated(exit) => State::Terminated(terminated(exit)),
    };
    v1::ContainerStatus {
        name: spec.name.clone(),
        container_id: match status.runs {
            0 => String::new(),
            run => format!("resizelet://{}-{}-{run}", pod.uid, spec.name),
        },
        state: Some(v1::ContainerState { state: Some(state) }),
        last_termination: status.last_exit.as_ref().map(terminated),
        restart_count: status.runs.saturating_sub(1),
        ready: pod.is_container_ready(index),
        allocated: Some(pod.admission.allocated.containers[index].into()),
        actual: Some(if pod.is_awaited() {
            v1::Resources::default()
        } else {
            pod.actual().containers[index].into()
        }),
        cgroup_path: cgroup_path(root, pod, Level::Container(index)).display().to_string(),
        usage: None,
        final_usage: status.final_usage.map(|usage| v1::Usage {
            peak_memory_bytes: usage.peak_memory,
            cpu_micros: usage.cpu_micros,
            cpu_periods: usage.cpu_periods,
            cpu_throttled_periods: usage.cpu_throttled_periods,
            ..v1::Usage::default()
        }),
        effective: None,
        image_id: status.image_id.clone().unwrap_or_default(),
        boost_end_time: pod.boosted_until(index).map(time_to_wire),
    }
}

pub fn terminated(exit: &Exit) -> v1::ContainerTerminated {
    v1::ContainerTerminated {
        exit_code: exit.code,
        reason: exit.reason.name().to_owned(),
        message: exit.message.clone(),
        start_time: Some(time_to_wire(exit.started_at)),
        finish_time: Some(time_to_wire(exit.finished_at)),
    }
}

pub fn usage(Usage { memory, cpu, pressure, memory_pressure, oom_kills, peak_memory }: Usage) -> v1::Usage {
    v1::Usage {
        memory_bytes: memory.total,
        pinned_memory_bytes: memory.pinned(),
        cpu_micros: cpu.used_micros,
        cpu_periods: cpu.periods,
        cpu_throttled_periods: cpu.throttled_periods,
        pod_cpu_throttled_periods: cpu.pod_throttled_periods,
        cpu_throttled_micros: cpu.throttled_micros,
        cpu_pressure: pressure.cpu,
        memory_pressure: pressure.memory,
        stalled_micros: memory_pressure.stalled_micros,
        refaults: memory_pressure.refaults,
        oom_kills,
        peak_memory_bytes: peak_memory,
    }
}

pub fn verdict(outcome: &Outcome) -> v1::Verdict {
    let (kind, message) = match outcome {
        Outcome::Applied => (v1::Outcome::Applied, String::new()),
        Outcome::InProgress(None) => (v1::Outcome::InProgress, "it is still being applied".to_owned()),
        Outcome::InProgress(Some(obstacle)) => (v1::Outcome::InProgress, obstacle.to_string()),
        Outcome::NotAdmitted(failure) if failure.is_deferred() => {
            (v1::Outcome::Deferred, failure.to_string())
        }
        Outcome::NotAdmitted(failure) => (v1::Outcome::Infeasible, failure.to_string()),
        Outcome::Superseded => {
            (v1::Outcome::Superseded, "it was cancelled, or a later request took its place".to_owned())
        }
    };
    let mut verdict = v1::Verdict { outcome: kind.into(), message, ..Default::default() };
    if let Outcome::NotAdmitted(failure) = outcome {
        verdict.shortfalls.extend(failure.shortfalls().iter().map(|short| v1::Shortfall {
            resource: v1::Resource::from(short.resource).into(),
            requested: short.requested,
            used: short.used,
            reserved: short.reserved,
            allocatable: short.allocatable,
            missing: short.missing(),
        }));
    }
    if let Outcome::InProgress(Some(Obstacle::Held(holds))) = outcome {
        verdict.holds.extend(holds.iter().map(hold));
    }
    verdict
}

fn hold(hold: &Hold) -> v1::Hold {
    let reason = match hold.trial.map(|trial| trial.cause) {
        _ if hold.frozen => v1::HoldReason::Frozen,
        Some(TrialFailure::Spiked) => v1::HoldReason::Spiked,
        Some(TrialFailure::Climbing { .. }) => v1::HoldReason::Climbing,
        Some(TrialFailure::Thrashed { .. }) => v1::HoldReason::Thrashed,
        Some(TrialFailure::CacheStayed) => v1::HoldReason::Cache,
        None if hold.is_for_cache() => v1::HoldReason::Cache,
        None => v1::HoldReason::Pinned,
    };
    v1::Hold {
        container: hold.container.clone().unwrap_or_default(),
        file: hold.file.clone(),
        limit_bytes: hold.limit,
        usage_bytes: hold.usage.total,
        pinned_bytes: hold.trial.map_or(hold.usage.pinned(), |trial| trial.peak),
        least_limit_bytes: hold.least_limit(),
        frozen: hold.frozen,
        reason: reason.into(),
    }
}

pub fn effect(effect: Effect) -> i32 {
    i32::from(match effect {
        Effect::Unchanged => v1::Effect::Unchanged,
        Effect::Created => v1::Effect::Created,
        Effect::Changed => v1::Effect::Changed,
    })
}

pub fn changes(pod: &Pod, changes: &[Difference]) -> Vec<v1::ValueChange> {
    let one = |change: &Difference| v1::ValueChange {
        container: pod.spec.container_name(change.level).unwrap_or_default().to_owned(),
        resource: v1::Resource::from(change.resource).into(),
        bound: if change.bound == Bound::Request { v1::Bound::Request } else { v1::Bound::Limit }.into(),
        from: change.from,
        to: change.to,
    };
    changes.iter().map(one).collect()
}

pub fn plan(pod: &Pod, preview: &Preview) -> v1::Plan {
    let writes = preview.plan.writes.iter().map(|write| v1::PlannedWrite {
        container: pod.spec.container_name(write.level).unwrap_or_default().to_owned(),
        file: write.file.to_string(),
        from: write.file.text(write.from),
        to: write.file.text(write.to),
        checked: write.lowers_memory_cap(),
    });
    let restarts = preview.restarts.iter().map(|&index| pod.spec.containers[index].name.clone());
    v1::Plan { restarts: restarts.collect(), writes: writes.collect() }
}

pub fn reference(key: &PodKey, uid: Uid) -> v1::PodReference {
    v1::PodReference { namespace: key.namespace.clone(), name: key.name.clone(), uid: uid.to_string() }
}

pub fn event(event: &Event) -> v1::Event {
    v1::Event {
        sequence: event.sequence,
        time: Some(time_to_wire(event.at)),
        pod: Some(reference(&event.pod, event.uid)),
        reason: event.reason.name().to_owned(),
        message: event.message.clone(),
        summary: event.summary.clone().unwrap_or_default(),
        warning: event.reason.is_warning(),
        author: event.author.as_deref().map(Into::into),
    }
}
