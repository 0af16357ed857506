//! What the agent keeps of a Kubernetes pod.

use k8s_openapi::api::core::v1 as api;

use crate::model::{CEILING_ANNOTATION, Invalid, PodKey, Quantity, Resource, Uid};

pub const TARGET_ANNOTATION: &str = "resizelet/memory-target";
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pod {
    pub key: PodKey,
    pub uid: Uid,
    pub generation: i64,
    pub resource_version: String,
    pub ceiling: Option<String>,
    pub target: Option<String>,
    /// Why none of its containers can be resized, if that is so.
    pub why_fixed: Option<&'static str>,
    pub pending: Option<Pending>,
    /// The kubelet's message, if it has admitted the latest resize and failed to apply it.
    pub resize_error: Option<String>,
    /// An init container that has succeeded is left out.
    pub containers: Vec<Container>,
}

/// The kubelet has not admitted the pod's latest resize.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pending {
    pub is_infeasible: bool,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Container {
    pub name: String,
    pub kind: Kind,
    /// The runtime's id of its latest run.
    pub id: Option<String>,
    /// It is `None` without a memory limit.
    pub size: Result<Option<Size>, Invalid>,
    pub restarts_on_resize: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    App,
    Sidecar,
    /// Kubernetes does not resize it.
    Init,
}

/// A container's memory, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Size {
    pub request: u64,
    pub limit: u64,
}

impl Pod {
    /// Returns `None` for a pod that has neither annotation, is being deleted or has ended.
    pub fn if_managed(pod: api::Pod) -> Option<Self> {
        let (metadata, spec, status) = (pod.metadata, pod.spec?, pod.status.unwrap_or_default());
        let mut annotations = metadata.annotations?;
        let (ceiling, target) =
            (annotations.remove(CEILING_ANNOTATION), annotations.remove(TARGET_ANNOTATION));
        let has_ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        if (ceiling.is_none() && target.is_none()) || metadata.deletion_timestamp.is_some() || has_ended {
            return None;
        }
        let generation = metadata.generation.unwrap_or(0);
        // A condition stays for a moment after the resize that it is about has been replaced.
        let condition = |kind: &str| {
            let mut all = status.conditions.iter().flatten();
            all.find(|own| own.type_ == kind && own.observed_generation.is_none_or(|seen| seen >= generation))
        };
        let has_own_memory = spec.resources.as_ref().is_some_and(|own| {
            [&own.limits, &own.requests].into_iter().flatten().any(|amounts| amounts.contains_key("memory"))
        });
        let statuses: Vec<_> =
            status.init_container_statuses.iter().chain(&status.container_statuses).flatten().collect();
        let inits = spec.init_containers.iter().flatten().map(|own| match own.restart_policy.as_deref() {
            Some("Always") => (own, Kind::Sidecar),
            _ => (own, Kind::Init),
        });
        let containers =
            inits.chain(spec.containers.iter().map(|own| (own, Kind::App))).filter_map(|(own, kind)| {
                Container::unless_done(
                    own,
                    kind,
                    statuses.iter().copied().find(|status| status.name == own.name),
                )
            });
        Some(Self {
            key: PodKey { namespace: metadata.namespace?, name: metadata.name? },
            uid: metadata.uid?.parse().ok()?,
            generation,
            resource_version: metadata.resource_version?,
            ceiling,
            target,
            why_fixed: (annotations.contains_key(MIRROR_ANNOTATION).then_some("it is a static pod"))
                .or(has_own_memory.then_some("it has pod-level memory")),
            pending: condition("PodResizePending").map(|own| Pending {
                is_infeasible: own.reason.as_deref() == Some("Infeasible"),
                message: own.message.clone().unwrap_or_default(),
            }),
            resize_error: condition("PodResizeInProgress").and_then(|own| own.message.clone()),
            containers: containers.collect(),
        })
    }
}

impl Container {
    fn unless_done(spec: &api::Container, kind: Kind, status: Option<&api::ContainerStatus>) -> Option<Self> {
        let exit = status.and_then(|status| status.state.as_ref()?.terminated.as_ref());
        if kind == Kind::Init && exit.is_some_and(|exit| exit.exit_code == 0) {
            return None;
        }
        let mut policies = spec.resize_policy.iter().flatten();
        Some(Self {
            name: spec.name.clone(),
            kind,
            id: status.and_then(|status| Some(status.container_id.as_ref()?.split_once("://")?.1.to_owned())),
            size: spec.resources.as_ref().map_or(Ok(None), size_of),
            restarts_on_resize: policies
                .any(|own| own.resource_name == "memory" && own.restart_policy == "RestartContainer"),
        })
    }

    pub fn limit(&self) -> Option<u64> {
        self.size.as_ref().ok()?.map(|size| size.limit)
    }
}

fn size_of(resources: &api::ResourceRequirements) -> Result<Option<Size>, Invalid> {
    let [request, limit] = [&resources.requests, &resources.limits].map(|amounts| {
        let text = amounts.as_ref().and_then(|amounts| amounts.get("memory"));
        text.map_or(Ok(0), |text| Quantity::parse(Resource::Memory, &text.0).map(|quantity| quantity.amount))
    });
    Ok(Some(Size { request: request?, limit: limit? }).filter(|size| size.limit > 0))
}
