//! The rules that a new pod and a resize must meet before anything is stored.

use std::collections::BTreeSet;

use crate::model::{
    Annotations, BOOST_ANNOTATION, ContainerSpec, Difference, EVICTABLE_ANNOTATION, Invalid, Level,
    PodDefinition, PodSpec, QOS_ANNOTATION, QosClass, Resource, RestartPolicy, Role, Sizing,
    check_annotation_key, check_dns_label, check_label, reject,
};

/// The limit applies to a pod's labels, and separately to its annotations.
const MAX_METADATA_BYTES: usize = 256 * 1024;
const MAX_CONTAINERS: usize = 256;

impl PodDefinition {
    /// Fills in the containers' defaults, and checks the rules that hold for every kind of workload.
    /// `host::workload::validated` adds those of the pod's own kind.
    pub fn validated(mut self) -> Result<Self, Invalid> {
        if self.spec.containers.len() > MAX_CONTAINERS {
            reject!(
                "{}: it has {} containers, and the most is {MAX_CONTAINERS}",
                self.key,
                self.spec.containers.len()
            );
        }
        self.sizing = self.sizing.with_container_defaults();
        self.check().map_err(|why| why.within(&self.key))?;
        Ok(self)
    }

    fn check(&self) -> Result<(), Invalid> {
        for (key, value) in &self.labels {
            check_label(key, value)?;
        }
        for key in self.annotations.keys() {
            check_annotation_key(key)?;
        }
        for (what, entries) in [("labels", &self.labels), ("annotations", &self.annotations)] {
            let size: usize = entries.iter().map(|(key, value)| key.len() + value.len()).sum();
            if size > MAX_METADATA_BYTES {
                reject!("its {what} take {size} bytes, and the most is {MAX_METADATA_BYTES}");
            }
        }
        let annotations = Annotations::parse(&self.annotations)?;
        if annotations.adopts.is_some() {
            self.check_adoption()?;
        } else if self.annotations.contains_key(EVICTABLE_ANNOTATION) {
            reject!("{EVICTABLE_ANNOTATION} is only for an adopted pod; any other can be evicted");
        }
        let restarts_on_cpu = self.spec.containers.iter().any(|own| own.restarts_on(Resource::Cpu));
        if annotations.boost.is_some() && annotations.adopts.is_some() {
            reject!("{BOOST_ANNOTATION} is not for an adopted pod, whose owner starts it");
        } else if annotations.boost.is_some() && restarts_on_cpu {
            reject!("{BOOST_ANNOTATION} cannot go with a resizePolicy that restarts a container for CPU");
        }

        if self.spec.indices_of(Role::App).next().is_none() {
            reject!("it needs at least one container");
        }
        let mut names = BTreeSet::new();
        for (index, container) in self.spec.containers.iter().enumerate() {
            check_dns_label("container", &container.name)?;
            if !names.insert(&container.name) {
                reject!("two containers are named {:?}", container.name);
            }
            check_container(container, self.spec.restart_policy, annotations.adopts.is_some())
                .map_err(|why| why.within(self.spec.describe(Level::Container(index))))?;
        }
        if self.spec.active_deadline_seconds == Some(0) {
            reject!("activeDeadlineSeconds must be at least 1");
        } else if self.spec.stdin.is_some()
            && (self.spec.containers.len() > 1 || self.spec.restart_policy != RestartPolicy::Never)
        {
            reject!("a pod with standard input has one container, and the restartPolicy Never");
        }
        self.spec.check_images()?;
        validate_sizing(&self.spec, &self.sizing)
    }

    fn check_adoption(&self) -> Result<(), Invalid> {
        if self.spec.containers.len() > 1 || !self.sizing.pod.is_empty() {
            reject!("an adopted pod has one container, and no pod-level resources");
        } else if self.spec.containers.iter().any(|container| !container.command.is_empty()) {
            reject!("an adopted pod has no command: its owner runs it");
        } else if self.spec.images.is_some()
            || self.spec.active_deadline_seconds.is_some()
            || self.spec.stdin.is_some()
        {
            reject!(
                "an adopted pod runs no image, and has no deadline and no standard input: its owner runs it"
            );
        }
        Ok(())
    }
}

fn check_container(
    container: &ContainerSpec,
    restart: RestartPolicy,
    is_adopted: bool,
) -> Result<(), Invalid> {
    if container.command.is_empty() && container.image.is_none() && !is_adopted {
        reject!("it needs a command or an image");
    }
    if container.command.first().is_some_and(String::is_empty) {
        reject!("its command is empty");
    }
    if let Some((name, _)) = container.env.iter().find(|(name, _)| name.is_empty() || name.contains('=')) {
        reject!("{name:?} is not a valid name for an environment variable");
    }
    let env = container.env.iter().flat_map(|(name, value)| [name, value]);
    let mut texts = container.command.iter().chain(&container.args).chain(&container.working_dir).chain(env);
    if let Some(text) = texts.find(|text| text.contains('\0')) {
        reject!("{text:?} holds a NUL character");
    }
    if let Some(dir) = container.working_dir.as_ref().filter(|dir| !dir.starts_with('/')) {
        reject!("workingDir {dir:?} is not a full path");
    }
    // To setuid, all ones means "leave it as it is", which would be root.
    if container.run_as_user == Some(u32::MAX) {
        reject!("runAsUser {} is not a user id", u32::MAX);
    }
    if let Some(hook) = &container.hook {
        hook.check().map_err(|why| why.within("resizeHook"))?;
    }
    if let Some(probe) = &container.readiness_probe {
        if container.role == Role::Init {
            reject!("an init container has no readinessProbe, unless it is a sidecar");
        }
        probe.check().map_err(|why| why.within("readinessProbe"))?;
    }
    if restart == RestartPolicy::Never && Resource::ALL.iter().any(|&r| container.restarts_on(r)) {
        reject!("resizePolicy RestartContainer cannot go with the pod's restartPolicy Never");
    }
    Ok(())
}

/// The rules that any sizing must meet, however the pod came to it.
pub fn validate_sizing(spec: &PodSpec, sizing: &Sizing) -> Result<(), Invalid> {
    for resource in Resource::ALL {
        let show = |amount| resource.quantity(amount);
        for level in sizing.levels().rev() {
            let (request, limit) = (sizing[level].request(resource), sizing[level].limit(resource));
            let place = || spec.describe(level);
            if request.max(limit.unwrap_or(0)).max(spec.overhead[resource]) > resource.max_limit() {
                reject!("{}: {resource} is too large", place());
            }
            let Some(limit) = limit else { continue };
            if request > limit {
                reject!(
                    "{}: the {resource} request ({}) is above the limit ({}); lower the request or \
                     raise the limit",
                    place(),
                    show(request),
                    show(limit)
                );
            }
            if let Some(most) = sizing.pod.limit(resource).filter(|&most| limit > most) {
                reject!(
                    "{}: the {resource} limit ({}) is above the pod-level limit ({})",
                    place(),
                    show(limit),
                    show(most)
                );
            }
        }
        let together = sizing.container_requests(spec, resource);
        for (what, most) in
            [("request", sizing.pod.requests[resource]), ("limit", sizing.pod.limit(resource))]
        {
            if let Some(most) = most.filter(|&most| together > most) {
                reject!(
                    "the containers request {} {resource} together, above the pod-level {what} ({})",
                    show(together),
                    show(most)
                );
            }
        }
    }
    Ok(())
}

/// Checks that a pod of the class `class` may go from the sizing `old` to `new`.
pub fn validate_resize(
    spec: &PodSpec,
    class: QosClass,
    flexible: bool,
    old: &Sizing,
    new: &Sizing,
) -> Result<(), Invalid> {
    validate_sizing(spec, new)?;
    let needs_restart = |&index: &usize| {
        spec.containers[index].restarts_between(&old.containers[index], &new.containers[index])
    };
    if let Some(index) = spec.indices_of(Role::Init).find(needs_restart) {
        let place = spec.describe(Level::Container(index));
        reject!("init {place} has resizePolicy RestartContainer for that resource, so it cannot change");
    }
    if flexible {
        return Ok(());
    }
    let unless_flexible = format!("only a pod created with the annotation {QOS_ANNOTATION}: flexible");
    if let Some(Difference { level, resource, bound, .. }) =
        old.differences(new).find(|change| change.to.is_none())
    {
        let place = spec.describe(level);
        reject!("{place}: the {resource} {bound} cannot be removed; {unless_flexible} allows that");
    }
    let (before, after) = (class, new.qos_class(false));
    if before != after {
        let remedy = match before {
            QosClass::Guaranteed => "keep each request equal to its limit",
            QosClass::Burstable => "keep some request set, and below its limit",
            QosClass::BestEffort => "a BestEffort pod can gain no request or limit",
        };
        reject!(
            "the resize would change its QoS class from {} to {}: {remedy} \
             ({unless_flexible} is free of this rule)",
            before.name(),
            after.name()
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ResizePolicy;
    use crate::model::fixtures::{definition, resources};

    #[test]
    fn a_limit_alone_becomes_the_request_too() {
        let pod = definition("p", &["-/1 0/1Gi"]).validated().unwrap();
        assert_eq!(pod.sizing.containers, [resources("1 0/1Gi")]);
    }

    #[test]
    fn a_pod_has_a_greatest_size() {
        assert!(definition("p", &["- -"; 256]).validated().is_ok());
        assert!(
            definition("p", &["- -"; 257])
                .validated()
                .unwrap_err()
                .0
                .contains("257 containers, and the most is 256")
        );
        let mut pod = definition("p", &["- -"]);
        pod.labels = (0..5000).map(|number| (format!("key-{number}"), "v".repeat(60))).collect();
        assert!(pod.validated().unwrap_err().0.contains("its labels take"));
    }

    #[test]
    fn creation_names_the_broken_rule() {
        type Edit = fn(&mut PodDefinition);
        let cases: [(Edit, &str); 13] = [
            (|p| p.sizing.containers[0] = resources("2/1 -"), "request (2) is above the limit (1)"),
            (|p| p.spec.containers[1].name = "c0".into(), "two containers are named"),
            (|p| p.spec.containers[0].name = "../x".into(), "not a valid container name"),
            (|p| p.spec.containers[0].command.clear(), "needs a command or an image"),
            (|p| p.spec.containers[0].args.push("a\0".into()), "NUL"),
            (|p| p.spec.containers[0].env.push(("A=B".into(), String::new())), "environment variable"),
            (|p| p.spec.containers[0].run_as_user = Some(u32::MAX), "not a user id"),
            (|p| p.spec.containers.iter_mut().for_each(|c| c.role = Role::Init), "at least one container"),
            (|p| p.sizing.pod = resources("1/- -"), "request 2 cpu together"),
            (|p| p.sizing.pod = resources("- -/512Mi"), "above the pod-level limit"),
            (|p| p.sizing.containers[0].limits.cpu = Some(u64::MAX), "too large"),
            (
                |p| drop(p.annotations.insert("resizelet/qso".into(), "x".into())),
                "did you mean resizelet/qos?",
            ),
            (
                |p| {
                    p.spec.restart_policy = RestartPolicy::Never;
                    p.spec.containers[0].resize_policy.cpu = ResizePolicy::RestartContainer;
                },
                "restartPolicy Never",
            ),
        ];
        for (edit, cause) in cases {
            let mut pod = definition("p", &["1 1Gi", "1 1Gi"]);
            edit(&mut pod);
            let error = pod.validated().unwrap_err().0;
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn only_a_flexible_pod_may_change_class_or_lose_a_value() {
        for (before, after, cause) in [
            ("- -", "1/- -", "from BestEffort to Burstable"),
            ("1/2 1Gi", "2 1Gi", "from Burstable to Guaranteed"),
            ("1 1Gi", "1/2 1Gi", "from Guaranteed to Burstable"),
            ("1/2 1Gi", "1/2 1Gi/-", "memory limit cannot be removed"),
            ("1/- 1Gi/-", "- 1Gi/-", "cpu request cannot be removed"),
        ] {
            let (old, new) = (definition("p", &[before]), definition("p", &[after]));
            let error =
                validate_resize(&old.spec, old.sizing.qos_class(false), false, &old.sizing, &new.sizing)
                    .unwrap_err()
                    .0;
            assert!(error.contains(cause), "{error}");
            assert_eq!(
                validate_resize(&old.spec, QosClass::Burstable, true, &old.sizing, &new.sizing),
                Ok(())
            );
        }
    }
}
