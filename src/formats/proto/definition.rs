//! Converts a pod's metadata and spec.

use super::{amounts, pod_level, resources};
use crate::model::{
    Amounts, CallerPipe, ContainerSpec, Hook, ImageOptions, Invalid, OtherResources, PerResource,
    PodDefinition, PodImages, PodKey, PodSpec, PreemptionPolicy, ReadinessProbe, ResizePolicy, Resources,
    RestartPolicy, Role, Sizing, reject,
};
use crate::v1;

impl PodDefinition {
    pub fn from_wire(pod: v1::Pod) -> Result<Self, Invalid> {
        let metadata = pod.metadata.unwrap_or_default();
        let spec = pod.spec.unwrap_or_default();
        let key = PodKey::new(&metadata.namespace, &metadata.name)?;
        let inits = spec.init_containers.into_iter().map(|container| container_from_wire(container, true));
        let apps = spec.containers.into_iter().map(|container| container_from_wire(container, false));
        let (containers, sizes) = inits.chain(apps).collect::<Result<_, _>>()?;
        Ok(Self {
            key,
            labels: metadata.labels,
            annotations: metadata.annotations,
            sizing: Sizing { pod: resources(spec.resources), containers: sizes },
            spec: PodSpec {
                containers,
                overhead: amounts(spec.overhead),
                priority: spec.priority,
                restart_policy: match decode_enum("restart_policy", spec.restart_policy)? {
                    v1::RestartPolicy::Unspecified | v1::RestartPolicy::Always => RestartPolicy::Always,
                    v1::RestartPolicy::OnFailure => RestartPolicy::OnFailure,
                    v1::RestartPolicy::Never => RestartPolicy::Never,
                },
                termination_grace_seconds: (spec.termination_grace_period_seconds)
                    .unwrap_or(PodSpec::default().termination_grace_seconds),
                host_process: spec.host_process,
                priority_class: Some(spec.priority_class_name).filter(|name| !name.is_empty()),
                preemption_policy: preemption_policy(spec.preemption_policy)?,
                attached: spec.attached,
                images: spec.images.map(PodImages::from_wire).transpose()?.map(Box::new),
                active_deadline_seconds: spec.active_deadline_seconds,
                stdin: spec.stdin.map(|v1::CallerPipe { descriptor, inode }| CallerPipe {
                    pid: 0,
                    descriptor,
                    inode,
                }),
                confinement: None,
            },
        })
    }

    pub fn into_wire(self) -> v1::Pod {
        let spec = self.spec.to_wire(&self.sizing);
        let PodKey { namespace, name } = self.key;
        let metadata = v1::PodMetadata {
            namespace,
            name,
            labels: self.labels,
            annotations: self.annotations,
            ..Default::default()
        };
        v1::Pod { metadata: Some(metadata), spec: Some(spec), status: None }
    }
}

impl PodSpec {
    pub fn to_wire(&self, sizing: &Sizing) -> v1::PodSpec {
        let containers = |init: bool| {
            self.listed(sizing, init)
                .map(|(container, resources)| container_to_wire(container.clone(), *resources))
                .collect()
        };
        let restart_policy = match self.restart_policy {
            RestartPolicy::Always => v1::RestartPolicy::Always,
            RestartPolicy::OnFailure => v1::RestartPolicy::OnFailure,
            RestartPolicy::Never => v1::RestartPolicy::Never,
        };
        v1::PodSpec {
            containers: containers(false),
            init_containers: containers(true),
            resources: pod_level(sizing.pod),
            overhead: (self.overhead != Amounts::default()).then(|| self.overhead.into()),
            priority: self.priority,
            restart_policy: restart_policy.into(),
            termination_grace_period_seconds: Some(self.termination_grace_seconds),
            host_process: self.host_process,
            priority_class_name: self.priority_class.clone().unwrap_or_default(),
            preemption_policy: preemption_policy_to_wire(self.preemption_policy),
            attached: self.attached,
            images: self.images.clone().map(|images| images.into_wire()),
            active_deadline_seconds: self.active_deadline_seconds,
            stdin: None,
        }
    }
}

/// Decodes an enum. A value from a later version of the API is refused rather than read as the default.
fn decode_enum<T: TryFrom<i32>>(field: &str, value: i32) -> Result<T, Invalid> {
    T::try_from(value).map_err(|_| Invalid(format!("{value} is not a known value of {field}")))
}

pub(super) fn preemption_policy(value: i32) -> Result<PreemptionPolicy, Invalid> {
    Ok(match decode_enum("preemption_policy", value)? {
        v1::PreemptionPolicy::Never => PreemptionPolicy::Never,
        _ => PreemptionPolicy::PreemptLowerPriority,
    })
}

pub(super) fn preemption_policy_to_wire(policy: PreemptionPolicy) -> i32 {
    i32::from(match policy {
        PreemptionPolicy::PreemptLowerPriority => v1::PreemptionPolicy::PreemptLowerPriority,
        PreemptionPolicy::Never => v1::PreemptionPolicy::Never,
    })
}

pub fn container_from_wire(
    container: v1::Container,
    init: bool,
) -> Result<(ContainerSpec, Resources), Invalid> {
    let policy = |value| {
        Ok::<_, Invalid>(match decode_enum("a resize policy", value)? {
            v1::ResizePolicy::Unspecified | v1::ResizePolicy::NotRequired => ResizePolicy::NotRequired,
            v1::ResizePolicy::RestartContainer => ResizePolicy::RestartContainer,
        })
    };
    let role = match (init, container.sidecar) {
        (true, true) => Role::Sidecar,
        (true, false) => Role::Init,
        (false, false) => Role::App,
        (false, true) => {
            reject!("container {:?} cannot be a sidecar: only an init container can", container.name)
        }
    };
    let spec = ContainerSpec {
        name: container.name,
        role,
        image: Some(container.image).filter(|image| !image.is_empty()),
        command: container.command,
        args: container.args,
        env: container.env.into_iter().map(|variable| (variable.name, variable.value)).collect(),
        working_dir: Some(container.working_dir).filter(|dir| !dir.is_empty()),
        run_as_user: container.run_as_user,
        other_resources: OtherResources {
            requests: container.other_requests,
            limits: container.other_limits,
        },
        resize_policy: PerResource {
            cpu: policy(container.cpu_resize_policy)?,
            memory: policy(container.memory_resize_policy)?,
        },
        readiness_probe: container.readiness_probe.map(ReadinessProbe::from_wire).transpose()?,
        hook: container.resize_hook.map(|hook| Hook::new(hook.command, hook.timeout_seconds)),
        image_options: ImageOptions::from_wire(container.image_options.unwrap_or_default())?,
    };
    Ok((spec, resources(container.resources)))
}

pub fn container_to_wire(container: ContainerSpec, resources: Resources) -> v1::Container {
    let policy = |policy| match policy {
        ResizePolicy::NotRequired => v1::ResizePolicy::NotRequired.into(),
        ResizePolicy::RestartContainer => v1::ResizePolicy::RestartContainer.into(),
    };
    v1::Container {
        name: container.name,
        image: container.image.unwrap_or_default(),
        command: container.command,
        args: container.args,
        env: container.env.into_iter().map(|(name, value)| v1::EnvVar { name, value }).collect(),
        working_dir: container.working_dir.unwrap_or_default(),
        run_as_user: container.run_as_user,
        resources: Some(resources.into()),
        cpu_resize_policy: policy(container.resize_policy.cpu),
        memory_resize_policy: policy(container.resize_policy.memory),
        sidecar: container.role == Role::Sidecar,
        other_requests: container.other_resources.requests,
        other_limits: container.other_resources.limits,
        readiness_probe: container.readiness_probe.map(ReadinessProbe::into_wire),
        resize_hook: (container.hook)
            .map(|Hook { command, timeout_seconds }| v1::ResizeHook { command, timeout_seconds }),
        image_options: container.image_options.into_wire(),
    }
}
