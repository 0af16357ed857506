//! Writes a pod as a Kubernetes object. Reading that object gives the same pod.

use serde_json::{Value, json};

use super::{security, volume};
use crate::model::{
    ContainerSpec, PerResource, PodDefinition, PodSpec, PullPolicy, RUN_IMAGES_ANNOTATION, Resource,
    Resources, Role, Sizing,
};

pub fn pod_to_json(pod: &PodDefinition) -> Value {
    let spec = &pod.spec;
    let containers = |init: bool| {
        spec.listed(&pod.sizing, init)
            .map(|(container, resources)| container_to_json(container, resources))
            .collect::<Value>()
    };
    let overhead =
        PerResource::from_fn(|resource| Some(spec.overhead[resource]).filter(|&amount| amount > 0));
    let mut annotations = pod.annotations.clone();
    annotations.extend(spec.images.as_ref().map(|_| (RUN_IMAGES_ANNOTATION.to_owned(), "true".to_owned())));
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": without_empty(json!({
            "name": pod.key.name,
            "namespace": pod.key.namespace,
            "labels": pod.labels,
            "annotations": annotations,
        })),
        "spec": without_empty(json!({
            "initContainers": containers(true),
            "containers": containers(false),
            "resources": pod.sizing.pod.to_json(),
            "overhead": overhead.to_json(),
            "priority": spec.priority,
            "priorityClassName": spec.priority_class,
            "preemptionPolicy": spec.preemption_policy.name(),
            "restartPolicy": spec.restart_policy.name(),
            "terminationGracePeriodSeconds": spec.termination_grace_seconds,
            "activeDeadlineSeconds": spec.active_deadline_seconds,
            "securityContext": spec.images.as_deref().map(security::pod_to_json),
            "volumes": spec.images.iter().flat_map(|images| &images.volumes).map(volume::volume_to_json).collect::<Value>(),
        })),
    })
}

/// Is like [`pod_to_json`], and leaves out what has its default, as a person would.
pub fn pod_to_short_json(pod: &PodDefinition) -> Value {
    let containers = vec![ContainerSpec::default()];
    let plain = PodDefinition {
        spec: PodSpec { containers, ..PodSpec::default() },
        sizing: Sizing { pod: Resources::default(), containers: vec![Resources::default()] },
        ..pod.clone()
    };
    let defaults = &pod_to_json(&plain)["spec"];
    let drop_defaults = |object: &mut Value, defaults: &Value| {
        if let Some(fields) = object.as_object_mut() {
            fields.retain(|key, value| *value != defaults[key]);
        }
    };
    let mut object = pod_to_json(pod);
    drop_defaults(&mut object["spec"], defaults);
    for list in ["initContainers", "containers"] {
        for container in object["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            drop_defaults(container, &defaults["containers"][0]);
        }
    }
    object
}

fn container_to_json(container: &ContainerSpec, resources: &Resources) -> Value {
    let policy = |resource: Resource| json!({"resourceName": resource.name(), "restartPolicy": container.resize_policy[resource].name()});
    let env: Value =
        container.env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    let hook = container
        .hook
        .as_ref()
        .map(|hook| json!({"command": hook.command, "timeoutSeconds": hook.timeout_seconds}));
    let mut json = without_empty(json!({
        "name": container.name,
        "image": container.image,
        "imagePullPolicy": container.image_options.pull_policy.map(PullPolicy::name),
        "command": container.command,
        "args": container.args,
        "workingDir": container.working_dir,
        "env": env,
        "securityContext": security::container_to_json(container),
        "volumeMounts": container.image_options.mounts.iter().map(volume::mount_to_json).collect::<Value>(),
        "restartPolicy": (container.role == Role::Sidecar).then_some("Always"),
        "resizePolicy": Resource::ALL.map(policy),
        "readinessProbe": container.readiness_probe.as_ref().map(super::probe::readiness_probe_to_json),
        "resizeHook": hook,
    }));
    json["resources"] = resources.to_json();
    for (key, others) in
        [("requests", &container.other_resources.requests), ("limits", &container.other_resources.limits)]
    {
        for (name, quantity) in others {
            json["resources"][key][name] = quantity.as_str().into();
        }
    }
    json
}

/// Removes the keys whose values are null or empty, as Kubernetes does.
pub fn without_empty(mut object: Value) -> Value {
    if let Some(entries) = object.as_object_mut() {
        entries.retain(|_, value| match value {
            Value::Null => false,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(entries) => !entries.is_empty(),
            _ => true,
        });
    }
    object
}
