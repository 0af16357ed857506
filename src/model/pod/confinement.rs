//! What a pod may have if its creator is no admin. Each type is taken apart in full, so that a new field does not
//! compile until it is allowed or refused here.

use crate::model::{
    CEILING_ANNOTATION, Confinement, ContainerSpec, Invalid, MetadataEdit, Pod, PodDefinition, PodSpec,
    PreemptionPolicy, QOS_ANNOTATION, THROTTLING_ANNOTATION, is_reserved_key, reject,
};

/// A longer one would hold up an admin's deletion, and the resize for which the pod is preempted.
pub const MAX_CONFINED_GRACE_SECONDS: u32 = 300;
/// Whatever these do stays within the pod's quota.
const ALLOWED_ANNOTATIONS: [&str; 3] = [QOS_ANNOTATION, CEILING_ANNOTATION, THROTTLING_ANNOTATION];

impl PodDefinition {
    /// Makes this a pod that runs as the user `uid`, and can reach nothing that this user cannot. Its namespace and its
    /// priority depend on the config and the catalog, and are checked with those.
    pub fn confine(&mut self, uid: u32, confinement: Confinement) -> Result<(), Invalid> {
        check_keys(self.labels.keys(), self.annotations.keys())?;
        let PodSpec {
            containers,
            termination_grace_seconds,
            preemption_policy,
            confinement: own,
            images,
            // These count against the quota, or concern only the pod itself.
            overhead: _,
            restart_policy: _,
            attached: _,
            active_deadline_seconds: _,
            // The launcher opens it with the user's rights.
            stdin: _,
            // It has no effect without an image.
            host_process: _,
            priority: _,
            priority_class: _,
        } = &mut self.spec;
        if images.is_some() {
            reject!("only an admin may run an image, which root pulls and mounts");
        } else if *termination_grace_seconds > MAX_CONFINED_GRACE_SECONDS {
            reject!(
                "only an admin may set a terminationGracePeriodSeconds above {MAX_CONFINED_GRACE_SECONDS}"
            );
        }
        for container in containers {
            confine_container(container, uid)
                .map_err(|why| why.within(format_args!("container {:?}", container.name)))?;
        }
        *preemption_policy = PreemptionPolicy::Never;
        *own = Some(confinement);
        Ok(())
    }

    /// Leaving out what an admin has put on `pod` must not remove it.
    pub fn keep_admin_keys(&mut self, pod: &Pod) {
        let own = |(key, value): (&String, &String)| (key.clone(), value.clone());
        self.labels.extend(pod.intent.labels.iter().filter(|(key, _)| is_reserved_key(key)).map(own));
        self.annotations
            .extend(pod.intent.annotations.iter().filter(|(key, _)| is_admin_annotation(key)).map(own));
    }
}

impl MetadataEdit {
    /// The owner of a confined pod can neither set nor remove what is for admins.
    pub fn check_confined(&self) -> Result<(), Invalid> {
        check_keys(self.labels.keys(), self.annotations.keys())
    }
}

fn is_admin_annotation(key: &str) -> bool {
    is_reserved_key(key) && !ALLOWED_ANNOTATIONS.contains(&key)
}

fn check_keys<'a>(
    mut labels: impl Iterator<Item = &'a String>,
    mut annotations: impl Iterator<Item = &'a String>,
) -> Result<(), Invalid> {
    if let Some(key) = annotations.find(|key| is_admin_annotation(key)) {
        reject!("only an admin may set the annotation {key}");
    } else if let Some(key) = labels.find(|key| is_reserved_key(key)) {
        reject!("only an admin may set the label {key}");
    }
    Ok(())
}

fn confine_container(container: &mut ContainerSpec, uid: u32) -> Result<(), Invalid> {
    let ContainerSpec {
        image,
        run_as_user,
        readiness_probe,
        hook,
        // A pod that runs no images cannot have these.
        image_options: _,
        // These are used only after the process has become the user's.
        command: _,
        args: _,
        env: _,
        working_dir: _,
        // These concern only the pod itself.
        name: _,
        role: _,
        resize_policy: _,
        other_resources: _,
    } = container;
    if image.is_some() {
        reject!("only an admin may name an image, which root pulls and mounts");
    } else if let Some(other) = run_as_user.filter(|&user| user != uid) {
        reject!("only an admin may run it as user {other}; you are user {uid}");
    } else if readiness_probe.is_some() {
        reject!("only an admin may give it a readinessProbe, which runs outside the pod's limits or as root");
    } else if hook.is_some() {
        reject!("only an admin may give it a resizeHook, which runs outside the pod's limits");
    }
    // With this, an admin who enters the pod or applies its export does not run the user's settings as root.
    *run_as_user = Some(uid);
    Ok(())
}

impl Pod {
    /// The user whose pod it is, if that is no admin.
    pub fn confined_user(&self) -> Option<u32> {
        self.spec.confinement.as_ref().map(|_| self.creation.creator.uid)
    }
}
