//! The parts of an API pod that the autoscaler decides by.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::CONTROLLER_NAME;
use super::status::{PublishedStatus, RecommendationStatus};
use crate::formats::proto;
use crate::model::{
    Amounts, Annotations, Author, Invalid, PodDefinition, PodKey, PodSpec, Resource, Sizing, Uid,
};
use crate::sizing::recommendation::Counters;
use crate::v1::{self, container_state::State};

#[derive(Debug, Clone)]
pub struct PodSnapshot {
    pub uid: Uid,
    pub generation: u64,
    pub key: PodKey,
    pub labels: BTreeMap<String, String>,
    pub spec: PodSpec,
    /// The name under which its usage is recorded, if it is adopted.
    pub adopted_target: Option<String>,
    pub is_flexible: bool,
    pub is_restartable: bool,
    /// During a startup boost the autoscaler leaves the CPU alone, and the sizings here exclude the boost.
    pub is_boosted: bool,
    pub ceiling: Ceiling,
    /// The three sizings leave out what the daemon has added under the ceiling.
    pub desired: Sizing,
    pub allocated: Sizing,
    pub actual: Sizing,
    pub charged: Amounts,
    /// The daemon is holding back a memory decrease that is not safe yet.
    pub is_decrease_held: bool,
    pub state: PodState,
    /// This is set if a person or another controller made the pod's last change.
    pub external_change_time: Option<Timestamp>,
    /// If all containers are ready, this is when the last of them started.
    pub ready_since: Option<Timestamp>,
    /// There is one entry for each container.
    pub running: Vec<bool>,
    /// There is one entry for each container, and only [`PodSnapshot::with_usage`] fills them in.
    pub counters: Vec<Option<Counters>>,
    /// A recommendation from another controller does not appear here.
    pub published: Option<PublishedStatus>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PodState {
    Active,
    ParkedByAutoscaler,
    /// Something else controls the pod's size for now. The text completes "left alone while it ...".
    Exempt(&'static str),
    Ended,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ceiling {
    Unset,
    ByController(u64),
    /// With `None`, the person wants no ceiling.
    ByPerson(Option<u64>),
}

impl Ceiling {
    pub fn bytes(self) -> Option<u64> {
        match self {
            Self::Unset => None,
            Self::ByController(bytes) => Some(bytes),
            Self::ByPerson(bytes) => bytes,
        }
    }
}

impl PodSnapshot {
    pub fn from_wire(pod: v1::Pod) -> Result<Self, Invalid> {
        let metadata = pod.metadata.clone().unwrap_or_default();
        let status = pod.status.clone().unwrap_or_default();
        let PodDefinition { key, labels, annotations, spec, sizing: mut desired } =
            PodDefinition::from_wire(pod)?;
        let containers: Vec<&v1::ContainerStatus> =
            status.init_container_statuses.iter().chain(&status.container_statuses).collect();
        if containers.len() != spec.containers.len() {
            return Err(Invalid("its status lacks a container".to_owned()).within(key));
        }
        let Ok(uid) = metadata.uid.parse() else {
            return Err(Invalid("it has no uid".to_owned()).within(key));
        };

        let mut allocated = Sizing {
            pod: proto::resources(status.allocated),
            containers: containers.iter().map(|container| proto::resources(container.allocated)).collect(),
        };
        let mut actual = Sizing {
            pod: proto::resources(status.actual),
            containers: containers.iter().map(|container| proto::resources(container.actual)).collect(),
        };
        // An edit by someone else is no resize that is under way, or that could be withdrawn.
        if status.adoption.as_ref().is_some_and(|adoption| adoption.drifted) {
            actual.clone_from(&allocated);
        }
        let is_boosted = containers.iter().any(|container| container.boost_end_time.is_some());
        if is_boosted {
            allocated = allocated.with_cpu_of(&desired);
            actual = actual.with_cpu_of(&desired);
        }

        for limit in status.memory_ceiling.iter().flat_map(|ceiling| &ceiling.limits) {
            remove_growth(&spec, limit, [&mut desired, &mut allocated, &mut actual]);
        }
        let annotations = Annotations::parse(&annotations).unwrap_or_default();
        let ceiling = match (&status.memory_ceiling, annotations.ceiling) {
            (Some(ceiling), _) if ceiling.by_controller => Ceiling::ByController(ceiling.ceiling_bytes),
            (_, Some(given)) => Ceiling::ByPerson(given),
            (_, None) => Ceiling::Unset,
        };

        let last_change = status.last_change.clone().unwrap_or_default();
        let last_author = last_change.author.map(Author::from);
        let was_changed_by_us = last_author.as_ref().is_some_and(is_autoscaler);
        let was_changed_externally =
            !was_changed_by_us && last_author.is_some_and(|author| !author.is_node());
        Ok(Self {
            uid,
            generation: metadata.generation,
            key,
            labels,
            spec,
            adopted_target: status.adoption.as_ref().map(|adoption| adoption.owner.clone()),
            is_flexible: annotations.flexible,
            ceiling,
            is_restartable: status.restartable,
            is_boosted,
            desired,
            allocated,
            actual,
            charged: proto::amounts(status.charged),
            is_decrease_held: status.resize.as_ref().is_some_and(|resize| !resize.holds.is_empty()),
            state: pod_state(&metadata, &status, was_changed_by_us),
            external_change_time: if was_changed_externally { proto::time(last_change.time) } else { None },
            ready_since: ready_since(&containers),
            running: containers.iter().map(|container| running_since(container).is_some()).collect(),
            counters: vec![None; containers.len()],
            published: published_status(&status),
        })
    }

    /// `usage_of` gets the name of a container.
    pub fn with_usage(&self, usage_of: impl Fn(&str) -> Option<v1::Usage>) -> Self {
        let containers = self.spec.containers.iter().zip(&self.running);
        let counters = containers.map(|(container, &is_running)| {
            usage_of(&container.name).map(|usage| counters(usage, is_running, self.running.len()))
        });
        Self { counters: counters.collect(), ..self.clone() }
    }

    /// Returns whether the container is allocated a lower memory limit than its cgroup has.
    pub fn is_memory_decrease_pending(&self, container_index: usize) -> bool {
        let limit_in =
            |sizing: &Sizing| sizing.containers[container_index].limit(Resource::Memory).unwrap_or(u64::MAX);
        limit_in(&self.allocated) < limit_in(&self.actual)
    }

    /// Returns the indices of the containers that wait for a memory decrease.
    pub fn pending_memory_decreases(&self) -> impl Iterator<Item = usize> {
        (0..self.spec.containers.len()).filter(|&index| self.is_memory_decrease_pending(index))
    }
}

/// The first of the `sizings` is the desired one.
fn remove_growth(spec: &PodSpec, limit: &v1::GrowingLimit, sizings: [&mut Sizing; 3]) {
    let name = Some(&*limit.container).filter(|name| !name.is_empty());
    let level = sizings[0].levels().find(|&level| spec.container_name(level) == name);
    let Some(level) = level.filter(|&level| sizings[0][level].memory_limit_or_max() > limit.base_bytes)
    else {
        return;
    };
    for sizing in sizings {
        sizing[level].requests.memory = limit.base_request_bytes;
        sizing[level].limits.memory = Some(limit.base_bytes);
    }
}

fn is_autoscaler(author: &Author) -> bool {
    author.controller.as_deref() == Some(CONTROLLER_NAME)
}

fn pod_state(metadata: &v1::PodMetadata, status: &v1::PodStatus, was_changed_by_us: bool) -> PodState {
    let is_ending = metadata.delete_time.is_some()
        || matches!(status.phase(), v1::Phase::Succeeded | v1::Phase::Failed)
        || status.conditions.iter().any(|condition| condition.r#type == "DisruptionTarget")
        || status.adoption.as_ref().is_some_and(|adoption| adoption.restoring);
    if is_ending {
        return PodState::Ended;
    }
    if status.adoption.as_ref().is_some_and(|adoption| adoption.awaited) {
        return PodState::Exempt("waits for its workload to start");
    }
    match status.parking {
        Some(parking) if parking.waking => PodState::Exempt("waits for room to wake"),
        Some(parking) if parking.by_controller && was_changed_by_us => PodState::ParkedByAutoscaler,
        Some(_) => PodState::Exempt("is parked by someone else"),
        None if status.timed.is_some() => PodState::Exempt("has a timed resize"),
        None if !status.lent.is_empty() => PodState::Exempt("lends room to another pod"),
        None => PodState::Active,
    }
}

fn ready_since(containers: &[&v1::ContainerStatus]) -> Option<Timestamp> {
    if !containers.iter().all(|container| container.ready) {
        return None;
    }
    containers.iter().filter_map(|container| running_since(container)).max()
}

fn running_since(container: &v1::ContainerStatus) -> Option<Timestamp> {
    match container.state.as_ref()?.state.as_ref()? {
        State::Running(running) => proto::time(running.start_time),
        _ => None,
    }
}

fn counters(usage: v1::Usage, is_running: bool, container_count: usize) -> Counters {
    Counters {
        is_running,
        cpu_micros: usage.cpu_micros,
        throttled_periods: usage.cpu_throttled_periods,
        // With several containers, throttling at the pod's limit does not show which one needs more.
        pod_throttled_periods: if container_count == 1 { usage.pod_cpu_throttled_periods } else { 0 },
        memory_bytes: usage.memory_bytes,
        pinned_bytes: usage.pinned_memory_bytes,
        stalled_micros: usage.stalled_micros,
        refaults: usage.refaults,
        oom_kills: usage.oom_kills,
    }
}

fn published_status(status: &v1::PodStatus) -> Option<PublishedStatus> {
    let recommendation = status.recommendation.clone()?;
    let author = recommendation.author.map(Author::from).filter(is_autoscaler)?;
    Some(PublishedStatus {
        status: RecommendationStatus {
            message: author.reason,
            is_warning: recommendation.warning,
            containers: proto::recommended(recommendation.containers),
        },
        time: proto::time(recommendation.time)?,
    })
}
