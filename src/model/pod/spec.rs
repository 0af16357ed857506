//! What a user declares about a pod.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::model::{
    Amounts, Hook, ImageOptions, Invalid, Level, PerResource, PodImages, PodKey, ReadinessProbe, Resource,
    Resources, Sizing, duration_text, reject,
};

/// A pod as a manifest or a request states it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodDefinition {
    pub key: PodKey,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub spec: PodSpec,
    pub sizing: Sizing,
}

impl PodDefinition {
    /// Completes the manifest of an adopted pod from the workload's `present` resources. A missing limit is
    /// copied, and so is the request if both are missing.
    pub fn fill_in(&mut self, present: &Resources) {
        let Some(own) = self.sizing.containers.first_mut() else { return };
        for resource in Resource::ALL {
            if own.limits[resource].is_none() {
                own.limits[resource] = present.limits[resource];
                own.requests[resource] = own.requests[resource].or(present.requests[resource]);
            }
        }
    }
}

/// The part of a pod that is fixed at creation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodSpec {
    /// The init containers and sidecars come first, in their start order. The app containers follow.
    pub containers: Vec<ContainerSpec>,
    pub overhead: Amounts,
    pub priority: i32,
    pub restart_policy: RestartPolicy,
    pub termination_grace_seconds: u32,
    /// If this is set, the command of a container that names an image is run on the host.
    pub host_process: bool,
    #[serde(default)]
    pub priority_class: Option<String>,
    #[serde(default)]
    pub preemption_policy: PreemptionPolicy,
    /// A client streams the pod's whole output, so more of the output is kept.
    #[serde(default)]
    pub attached: bool,
    /// If this is set, a container that names an image runs that image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<Box<PodImages>>,
    /// The pod is ended once it has run for this long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active_deadline_seconds: Option<u32>,
    /// The standard input of the pod's one container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin: Option<CallerPipe>,
    /// The daemon sets this if the pod's creator is no admin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confinement: Option<Confinement>,
}

/// A pipe that the process which creates a pod holds open.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallerPipe {
    /// The daemon takes this from the socket. It is 0 until then.
    pub pid: i32,
    pub descriptor: u32,
    /// It tells the pipe from whatever may have that pid and descriptor later.
    pub inode: u64,
}

/// A confined pod has only the rights of its creator, and its processes can gain no others.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    /// The supplementary groups that the creator's process had.
    pub groups: Vec<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PreemptionPolicy {
    #[default]
    PreemptLowerPriority,
    Never,
}

/// Resources other than CPU and memory, by name. They are kept as written, and never enforced.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OtherResources {
    pub requests: BTreeMap<String, String>,
    pub limits: BTreeMap<String, String>,
}

impl Default for PodSpec {
    fn default() -> Self {
        Self {
            containers: Vec::new(),
            overhead: Amounts::default(),
            priority: 0,
            restart_policy: RestartPolicy::Always,
            termination_grace_seconds: Self::DEFAULT_GRACE_SECONDS,
            host_process: false,
            priority_class: None,
            preemption_policy: PreemptionPolicy::default(),
            attached: false,
            images: None,
            active_deadline_seconds: None,
            stdin: None,
            confinement: None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerSpec {
    pub name: String,
    pub role: Role,
    pub image: Option<String>,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub working_dir: Option<String>,
    pub run_as_user: Option<u32>,
    pub resize_policy: PerResource<ResizePolicy>,
    #[serde(default)]
    pub other_resources: OtherResources,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readiness_probe: Option<ReadinessProbe>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hook: Option<Hook>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_options: ImageOptions,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// The container runs to completion before the containers after it start.
    Init,
    /// The container starts among the init containers, and runs until the app containers have ended.
    Sidecar,
    #[default]
    App,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RestartPolicy {
    Always,
    OnFailure,
    Never,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResizePolicy {
    #[default]
    NotRequired,
    RestartContainer,
}

impl PodSpec {
    pub const DEFAULT_GRACE_SECONDS: u32 = 30;

    /// Returns whether resizelet starts a process for the container. If not, the container is an empty
    /// cgroup.
    pub fn runs_process(&self, index: usize) -> bool {
        self.host_process || self.images.is_some() || self.containers[index].image.is_none()
    }

    /// Says why a pod that is past its deadline has been ended.
    pub fn deadline_message(&self) -> String {
        let time = Duration::from_secs(self.active_deadline_seconds.unwrap_or(0).into());
        format!("stopped because it had run for its timeout of {}", duration_text(time))
    }

    pub fn indices_of(&self, role: Role) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.containers.len()).filter(move |&index| self.containers[index].role == role)
    }

    /// Yields each container of one of a manifest's two lists, with its resources. With `init` the list is
    /// `initContainers`, which includes the sidecars. Otherwise it is `containers`.
    pub fn listed<'a>(
        &'a self,
        sizing: &'a Sizing,
        init: bool,
    ) -> impl Iterator<Item = (&'a ContainerSpec, &'a Resources)> {
        self.containers
            .iter()
            .zip(&sizing.containers)
            .filter(move |(container, _)| (container.role != Role::App) == init)
    }

    /// Finds a container by name. An empty name means the only app container.
    pub fn find_container(&self, name: &str) -> Result<usize, Invalid> {
        let found = if name.is_empty() {
            let mut apps = self.indices_of(Role::App);
            apps.next().filter(|_| apps.next().is_none())
        } else {
            self.containers.iter().position(|container| container.name == name)
        };
        if let Some(index) = found {
            return Ok(index);
        }
        let names: Vec<&str> = self.containers.iter().map(|container| &*container.name).collect();
        if name.is_empty() {
            reject!("it has several containers, so name one (resizectl takes -c): {}", names.join(", "));
        }
        reject!("it has no container {name:?}, only: {}", names.join(", "))
    }

    pub fn container_name(&self, level: Level) -> Option<&str> {
        match level {
            Level::Pod => None,
            Level::Container(index) => Some(&self.containers[index].name),
        }
    }

    /// Returns the words that messages use for a level.
    pub fn describe(&self, level: Level) -> String {
        self.container_name(level)
            .map_or("the pod as a whole".to_owned(), |name| format!("container {name:?}"))
    }

    /// Copies the values that the `stored` pod got from its priority class, where this manifest leaves them
    /// out.
    pub fn inherit_priority(&mut self, stored: &Self) {
        if stored.priority_class.is_some()
            && self.priority_class.as_ref().is_none_or(|own| Some(own) == stored.priority_class.as_ref())
        {
            self.priority_class.clone_from(&stored.priority_class);
            if self.priority == 0 {
                self.priority = stored.priority;
            }
            if self.preemption_policy == PreemptionPolicy::default() {
                self.preemption_policy = stored.preemption_policy;
            }
        }
    }

    /// Names the first difference from `other` among the fields that govern resizing.
    pub fn first_difference_in_sizing_rules(&self, other: &Self) -> Option<String> {
        if !(self.containers.iter().map(|c| (&c.name, c.role)))
            .eq(other.containers.iter().map(|c| (&c.name, c.role)))
        {
            return Some("the list of containers".to_owned());
        }
        self.first_in_containers(other, |ours, theirs| {
            first_unequal(&[
                ("resizePolicy", ours.resize_policy == theirs.resize_policy),
                ("a resource other than cpu and memory", ours.other_resources == theirs.other_resources),
            ])
        })
    }

    /// Names the first manifest field that differs from `other`.
    pub fn first_difference(&self, other: &Self) -> Option<String> {
        let in_pod = first_unequal(&[
            ("overhead", self.overhead == other.overhead),
            ("priorityClassName", self.priority_class == other.priority_class),
            ("priority", self.priority == other.priority),
            ("preemptionPolicy", self.preemption_policy == other.preemption_policy),
            ("restartPolicy", self.restart_policy == other.restart_policy),
            (
                "terminationGracePeriodSeconds",
                self.termination_grace_seconds == other.termination_grace_seconds,
            ),
            // A manifest of host processes cannot give the timeout that `run` has set.
            (
                "activeDeadlineSeconds",
                [None, self.active_deadline_seconds].contains(&other.active_deadline_seconds),
            ),
            ("volumes or securityContext", self.images == other.images),
        ]);
        let in_containers = self.first_in_containers(other, |ours, theirs| {
            first_unequal(&[
                ("image", ours.image == theirs.image),
                ("command", ours.command == theirs.command),
                ("args", ours.args == theirs.args),
                ("env", ours.env == theirs.env),
                ("workingDir", ours.working_dir == theirs.working_dir),
                ("runAsUser", ours.run_as_user == theirs.run_as_user),
                ("readinessProbe", ours.readiness_probe == theirs.readiness_probe),
                ("resizeHook", ours.hook == theirs.hook),
                ("imagePullPolicy", ours.image_options.pull_policy == theirs.image_options.pull_policy),
                ("volumeMounts", ours.image_options.mounts == theirs.image_options.mounts),
                ("securityContext", ours.image_options.security == theirs.image_options.security),
            ])
        });
        self.first_difference_in_sizing_rules(other).or(in_pod.map(str::to_owned)).or(in_containers)
    }

    fn first_in_containers(
        &self,
        other: &Self,
        differing: fn(&ContainerSpec, &ContainerSpec) -> Option<&'static str>,
    ) -> Option<String> {
        let mut pairs = self.containers.iter().zip(&other.containers);
        pairs.find_map(|(ours, theirs)| {
            Some(format!("{} of container {:?}", differing(ours, theirs)?, ours.name))
        })
    }
}

fn first_unequal(fields: &[(&'static str, bool)]) -> Option<&'static str> {
    fields.iter().find(|(_, equal)| !equal).map(|(field, _)| *field)
}

impl ContainerSpec {
    pub fn restarts_on(&self, resource: Resource) -> bool {
        self.resize_policy[resource] == ResizePolicy::RestartContainer
    }

    /// Returns whether the container's resize policy requires a restart for this change.
    pub fn restarts_between(&self, from: &Resources, to: &Resources) -> bool {
        Resource::ALL.into_iter().any(|resource| self.restarts_on(resource) && from.differs_in(to, resource))
    }

    /// Returns the program and its arguments. A container with no command runs `sleep`.
    pub fn argv(&self) -> Vec<String> {
        if self.command.is_empty() {
            let idle = if self.role == Role::Init { "0" } else { "infinity" };
            return vec!["sleep".to_owned(), idle.to_owned()];
        }
        self.command.iter().chain(&self.args).cloned().collect()
    }
}
