//! The flags of `resizectl run` that describe its pod.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use nix::unistd::geteuid;

use crate::cli::render::output::warn;
use crate::cli::resources::{ResourceFlags, key_and_value};
use crate::cli::{Context, Failure};
use crate::host::accounts::user_id;
use crate::model::{
    Change, ContainerSpec, HostPathKind, ImageOptions, Invalid, PerResource, PodDefinition, PodImages,
    PodKey, PodSpec, PullPolicy, QOS_ANNOTATION, Resources, RestartPolicy, Sizing, Volume, VolumeMount,
    VolumeSource, parse_duration, reject,
};

/// These describe the caller's account and session, so a command of another user does not inherit them. The
/// daemon sets the first three for that user.
const VARIABLES_OF_THE_CALLER: [&str; 14] = [
    "HOME",
    "USER",
    "LOGNAME",
    "USERNAME",
    "MAIL",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_SESSION_ID",
    "DBUS_SESSION_BUS_ADDRESS",
    "SSH_AUTH_SOCK",
    "XAUTHORITY",
];

#[derive(clap::Args)]
pub struct PodFlags {
    /// A name for the pod and its container. One that ends with "-" gets a random suffix [default: the program's or
    /// the image's name, with such a suffix]
    name: Option<String>,
    /// Run this image, with its own files and the host's network; this needs Podman and crun
    #[arg(long, value_name = "IMAGE")]
    image: Option<String>,
    /// When to pull the image [default: Always for the tag latest or none, and otherwise IfNotPresent]
    #[arg(long, value_name = "POLICY", requires = "image", value_parser = PullPolicy::NAMES.map(|(name, _)| name))]
    image_pull_policy: Option<String>,
    /// The words after -- replace the image's entry point too, and not only its arguments
    #[arg(long = "command", requires = "image")]
    replaces_entry_point: bool,
    /// Give the image a file or a folder of the host; may be repeated
    #[arg(short, long, value_name = "FROM:TO[:ro]", requires = "image")]
    volume: Vec<String>,
    /// The directory to run in [default: this one, or the image's]
    #[arg(long, value_name = "DIR")]
    workdir: Option<String>,
    /// Waiting pods and deferred resizes of a higher priority go first, and such a resize may preempt pods of a lower one; 0 takes the default class, if there is one
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Labels for the pod
    #[arg(short, long, value_name = "K=V,..", value_delimiter = ',', value_parser = key_and_value)]
    labels: Vec<(String, String)>,
    /// Set an environment variable; may be repeated
    #[arg(long, value_name = "K=V", value_parser = key_and_value)]
    env: Vec<(String, String)>,
    /// Run as this user, by name or number, with that user's HOME, USER and LOGNAME; for an image, by number [default: you, or the image's]
    #[arg(long, value_name = "USER")]
    user: Option<String>,
    /// When to restart the command
    #[arg(long, value_enum, default_value_t = Restart::Never, ignore_case = true)]
    restart: Restart,
    /// Stop the pod, as delete would, once it has run for this long, such as 30m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// The program and its arguments, after --; for an image, its arguments
    #[arg(last = true, required_unless_present = "image")]
    command: Vec<String>,
    #[command(flatten)]
    resources: ResourceFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
enum Restart {
    Never,
    OnFailure,
    Always,
}

impl PodFlags {
    pub fn definition(&self, context: &Context) -> Result<PodDefinition, Failure> {
        let key = self.key(context.namespace())?;
        let (container, images) = match &self.image {
            Some(image) => self
                .image_container(image, context.server.is_none())
                .map(|(container, images)| (container, Some(Box::new(images))))?,
            None => (self.host_container(context)?, None),
        };
        let changes = self.resources.changes()?;
        let resources = Resources {
            // An omitted request would default to the limit, so "none" is sent as zero.
            requests: PerResource::from_fn(|resource| match changes.requests[resource] {
                Change::Remove if matches!(changes.limits[resource], Change::Set(_)) => Some(0),
                change => change.applied_to(None),
            }),
            limits: PerResource::from_fn(|resource| changes.limits[resource].applied_to(None)),
        };
        let spec = PodSpec {
            containers: vec![ContainerSpec { name: key.container_name(), ..container }],
            priority: self.priority,
            restart_policy: match self.restart {
                Restart::Never => RestartPolicy::Never,
                Restart::OnFailure => RestartPolicy::OnFailure,
                Restart::Always => RestartPolicy::Always,
            },
            // As for timeout(1), zero means none.
            active_deadline_seconds: (self.timeout.filter(|time| !time.is_zero()))
                .map(|time| time.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX)),
            images,
            ..PodSpec::default()
        };
        let flexible = (QOS_ANNOTATION.to_owned(), "flexible".to_owned());
        Ok(PodDefinition {
            key,
            labels: self.labels.iter().cloned().collect(),
            annotations: [flexible].into_iter().chain(self.resources.ceiling_annotation()?).collect(),
            spec,
            sizing: Sizing { pod: Resources::default(), containers: vec![resources] },
        })
    }

    fn key(&self, namespace: &str) -> Result<PodKey, Invalid> {
        let prefix = match &self.name {
            Some(name) if !name.ends_with('-') => return PodKey::new(namespace, name),
            Some(prefix) => prefix.clone(),
            None => {
                let path = self.image.as_ref().or(self.command.first()).map_or("", String::as_str);
                let last = path.rsplit('/').next().and_then(|last| last.split([':', '@']).next());
                PodKey::derived_from(namespace, last.unwrap_or_default(), |_| false).name + "-"
            }
        };
        PodKey::generated(namespace, &prefix, fastrand::u64(..))
    }

    fn host_container(&self, context: &Context) -> Result<ContainerSpec, Failure> {
        let run_as_user =
            self.user.as_deref().map(user_id).transpose().map_err(|why| why.within("--user"))?;
        let container =
            ContainerSpec { command: self.command.clone(), run_as_user, ..ContainerSpec::default() };
        // Our directory and environment mean nothing on another machine.
        if context.server.is_some() {
            return Ok(ContainerSpec {
                env: self.env.clone(),
                working_dir: self.workdir.clone(),
                ..container
            });
        }
        let is_other_user = run_as_user.is_some_and(|uid| uid != geteuid().as_raw());
        Ok(ContainerSpec {
            env: environment(self.env.clone(), is_other_user),
            working_dir: Some(full_path(self.workdir.as_deref().unwrap_or("."))?),
            ..container
        })
    }

    fn image_container(&self, image: &str, is_local: bool) -> Result<(ContainerSpec, PodImages), Failure> {
        let Ok(run_as_user) = self.user.as_deref().map(str::parse).transpose() else {
            reject!("--user: for an image give a number, since its users are not this host's")
        };
        let pull_policy =
            PullPolicy::NAMES.into_iter().find(|(name, _)| self.image_pull_policy.as_deref() == Some(name));
        let volumes = self
            .volume
            .iter()
            .enumerate()
            .map(|(index, text)| volume(format!("volume-{index}"), text, is_local));
        let (volumes, mounts) = volumes.collect::<Result<_, _>>()?;
        // A shell's `$$` must reach the container, where the daemon would make one `$` of it.
        let kept = |text: &String| text.replace("$$", "$$$$");
        let words = self.command.iter().map(kept).collect();
        let (command, args) =
            if self.replaces_entry_point { (words, Vec::new()) } else { (Vec::new(), words) };
        let container = ContainerSpec {
            image: Some(image.to_owned()),
            command,
            args,
            env: self.env.iter().map(|(name, value)| (name.clone(), kept(value))).collect(),
            working_dir: self.workdir.clone(),
            run_as_user,
            image_options: ImageOptions {
                pull_policy: pull_policy.map(|(_, policy)| policy),
                mounts,
                ..ImageOptions::default()
            },
            ..ContainerSpec::default()
        };
        Ok((container, PodImages { volumes, ..PodImages::default() }))
    }
}

fn volume(name: String, text: &str, is_local: bool) -> Result<(Volume, VolumeMount), Failure> {
    let (from, to, read_only) = match text.split(':').collect::<Vec<_>>()[..] {
        [from, to] | [from, to, "rw"] => (from, to, false),
        [from, to, "ro"] => (from, to, true),
        _ => reject!("--volume: {text:?} is not of the form FROM:TO or FROM:TO:ro"),
    };
    if !from.starts_with(['/', '.']) {
        reject!("--volume: there are no named volumes, so {from:?} must be a path that begins with / or .");
    }
    if read_only && is_local && Path::new(from).try_exists().is_ok_and(|exists| !exists) {
        reject!("--volume: {from:?} does not exist");
    }
    let source = VolumeSource::HostPath { path: full_path(from)?, kind: HostPathKind::Any };
    Ok((
        Volume { name: name.clone(), source },
        VolumeMount { volume: name, path: to.to_owned(), read_only, sub_path: String::new() },
    ))
}

fn full_path(path: &str) -> Result<String, Failure> {
    let full = if path.starts_with('/') { Ok(path.into()) } else { Path::new(path).canonicalize() };
    let full =
        full.map_err(|cause| Failure::other(format_args!("cannot find the directory {path:?}: {cause}")))?;
    match full.into_os_string().into_string() {
        Ok(full) => Ok(full),
        Err(full) => reject!("the path {full:?} is not UTF-8"),
    }
}

fn environment(extra: Vec<(String, String)>, is_other_user: bool) -> Vec<(String, String)> {
    let mut variables = BTreeMap::new();
    for (name, value) in std::env::vars_os() {
        match (name.to_str(), value.into_string()) {
            (Some(name), _) if is_other_user && VARIABLES_OF_THE_CALLER.contains(&name) => {}
            (Some(name), Ok(value)) => {
                variables.insert(name.to_owned(), value);
            }
            _ => warn(format_args!("the variable {name:?} is not UTF-8, and is left out")),
        }
    }
    variables.extend(extra);
    variables.into_iter().collect()
}
