//! The kinds of workload. Each has one file here, and one entry in a list below.
//!
//! - A kind that resizelet starts itself implements [`Workload`], and goes in [`STARTED_KINDS`].
//! - A kind that someone else runs implements `adopted::Manager`, and goes in [`ADOPTED_KINDS`].
//!   [`Adopted`] makes a `Workload` of it. Its flag of `resizectl adopt`, its form of the adopt annotation
//!   and its name in the store all come from that entry.

mod adopted;
mod docker;
mod engine;
mod image;
pub mod patterns;
mod plain_cgroup;
mod podman;
mod process;
mod systemd;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::host::actuate::PodCgroups;
use crate::host::cgroup::{self, BrakeWatch, ChainReader, EditWatch, Root};
use crate::host::launcher::Launcher;
use crate::host::runtime::{Guard, Link, StateDir};
use crate::model::{
    ADOPT_ANNOTATION, Adoption, Annotations, Credentials, Invalid, Level, LimitChain, Owner, Pod,
    PodDefinition, PodSpec, Usage, did_you_mean, reject,
};
use crate::node::{PodFact, PullReport, RunReport};

#[cfg(test)]
pub use adopted::Following;
pub use adopted::{
    Adopted, AdoptedKind, Inventory, Listing, Names, OnChange, OwnerContext, Owners, ProbePlace,
};
pub use image::ImageStore;
pub use systemd::lift_unit_brakes;

pub static ADOPTED_KINDS: &[&AdoptedKind] =
    &[&systemd::KIND, &docker::KIND, &podman::KIND, &plain_cgroup::KIND];

/// The first kind that matches a pod runs it. `process` matches every pod, so it stays last.
static STARTED_KINDS: &[&StartedKind] = &[&image::KIND, &process::KIND];

/// What runs in one pod.
pub trait Workload {
    /// Makes or finds the cgroups that plans will write to.
    fn prepare(&self) -> Prepared;
    /// Looks for a workload that has not run yet, and returns what its pod would adopt.
    fn find_awaited(&self) -> Result<Option<Adoption>, String> {
        Ok(None)
    }
    /// Opens the cgroups where they were last seen. It makes none, and does not ask an owner.
    fn open_cgroups(&self) -> Result<PodCgroups, cgroup::Error>;
    fn usage(&self, container: usize) -> Result<Usage, cgroup::Error>;
    /// Reads the limits of the cgroups that the container's processes are in, or would be in if it ran.
    fn limit_chain(&self, container: usize, reader: &mut ChainReader) -> Result<LimitChain, cgroup::Error>;
    /// Does the work of `Task::PullImage`. It returns `None` for a kind that has no images.
    fn pull(&self, _container: usize, _run: u32) -> Option<PullReport> {
        None
    }
    /// Starts the container's next run. Returns the result, or `None` if the keeper reports it later.
    fn start(&self, container: usize, oom_score_adj: i32) -> Option<PodFact>;
    /// Returns once the container has stopped. It is no error if it had stopped already.
    fn stop(&self, container: usize, grace: Duration) -> Result<(), String>;
    /// Cleans up after a pod that has ended. With `discard` the pod is being deleted, so its logs go too.
    fn tear_down(&self, discard: bool) -> Result<(), String>;
}

pub enum Prepared {
    /// The cgroups are resizelet's own, and any that were missing have been made.
    Created(Result<PodCgroups, String>),
    /// The cgroup is an owner's, and has been looked up by the workload's name.
    Found(Found),
}

/// What exists under an adopted workload's name now.
pub struct Found {
    /// The path and the incarnation of its cgroup, if it is running.
    pub cgroup: Option<(PathBuf, String)>,
    /// `None` if nothing has the name. For a stopped workload they hold the limits that it would start with.
    pub cgroups: Result<Option<PodCgroups>, String>,
    pub runs: RunReport,
}

/// Why a new pod can be neither started nor adopted.
#[derive(Debug, thiserror::Error)]
pub enum NewPodError {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    NotRunning(String),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0}")]
    OwnerUnreachable(String),
}

impl NewPodError {
    pub fn not_found(owner: &Owner) -> Self {
        Self::NotFound(format!("{owner} does not exist"))
    }

    pub fn not_running(owner: &Owner) -> Self {
        Self::NotRunning(format!("{owner} is not running; start it first"))
    }

    /// Whether the workload may be there later.
    pub fn is_absence(&self) -> bool {
        !matches!(self, Self::Invalid(_))
    }

    /// If the name may be wrong, adds the running workloads that may have been meant.
    pub fn with_suggestion(mut self, given: &Owner, inventory: &dyn Inventory) -> Self {
        if let Self::NotFound(why) | Self::NotRunning(why) | Self::OwnerUnreachable(why) = &mut self {
            *why += &did_you_mean(given, &inventory.list(Names::Cached).workloads).unwrap_or_default();
        }
        self
    }
}

/// A kind of workload that resizelet starts itself, under its cgroup root.
pub struct StartedKind {
    pub matches: fn(&PodSpec) -> bool,
    /// Checks that a new pod could be started for its creator. It changes nothing.
    pub check: fn(&PodDefinition, Credentials) -> Result<(), Invalid>,
    pub workload: for<'a> fn(&'a Runtime, &'a Pod) -> Box<dyn Workload + 'a>,
}

/// What the kinds that resizelet starts have in common.
pub struct Runtime {
    pub root: Arc<Root>,
    pub root_ancestry: cgroup::OpenAncestry,
    pub state_dir: Arc<StateDir>,
    pub keeper: Arc<Link>,
    pub launcher: Launcher,
    pub images: ImageStore,
    /// `None` if the kernel had no inotify instance to spare.
    pub edits: Option<EditWatch>,
    /// `None` for the same cause. The brakes are then polled.
    pub brakes: Option<BrakeWatch>,
    pub guard: Arc<Guard>,
    pub leftovers: Arc<cgroup::LeftoverWatch>,
    pub may_swap: bool,
}

pub fn started_kind(spec: &PodSpec) -> &'static StartedKind {
    STARTED_KINDS.iter().copied().find(|kind| (kind.matches)(spec)).unwrap_or(&process::KIND)
}

/// An adopted pod has one cgroup, which serves for both levels.
pub fn cgroup_path(root: &Path, pod: &Pod, level: Level) -> PathBuf {
    match (&pod.status.adoption, level) {
        (Some(adoption), _) => adoption.path.clone(),
        (None, Level::Pod) => cgroup::pod_path(root, pod),
        (None, Level::Container(index)) => cgroup::container_path(root, pod, index),
    }
}

/// Fills in a definition's defaults and checks every rule, those of its kind included. It does no I/O.
pub fn validated(definition: PodDefinition) -> Result<PodDefinition, Invalid> {
    owner_of(&definition)?;
    definition.validated()
}

/// The owner that a definition's adopt annotation names, if it has that annotation.
pub fn owner_of(definition: &PodDefinition) -> Result<Option<Owner>, Invalid> {
    let Some(reference) = definition.annotations.get(ADOPT_ANNOTATION) else { return Ok(None) };
    let check = || -> Result<Owner, Invalid> {
        let (kind, owner) = parse_reference(reference)
            .map_err(|why| why.within(format_args!("annotation {ADOPT_ANNOTATION:?}")))?;
        (kind.check_annotations)(&Annotations::parse(&definition.annotations)?)?;
        Ok(owner)
    };
    check().map(Some).map_err(|why| why.within(&definition.key))
}

/// Parses a reference such as `unit:db`.
pub fn parse_owner(reference: &str) -> Result<Owner, Invalid> {
    parse_reference(reference).map(|(_, owner)| owner)
}

/// What someone who has released the workload with this reference should know.
pub fn release_note(reference: &str) -> Option<String> {
    let (kind, owner) = parse_reference(reference).ok()?;
    (kind.release_note)(&owner.name)
}

fn parse_reference(reference: &str) -> Result<(&'static AdoptedKind, Owner), Invalid> {
    if let Some((prefix, name)) = reference.split_once(':')
        && let Some(&kind) = ADOPTED_KINDS.iter().find(|kind| kind.owner.prefix == prefix)
    {
        return Ok((kind, kind.owner_named(name)?));
    }
    let mut forms: Vec<String> =
        ADOPTED_KINDS.iter().map(|kind| format!("{}:{}", kind.owner.prefix, kind.name_placeholder)).collect();
    let last = forms.pop().unwrap_or_default();
    reject!("{reference:?} is not one of {} and {last}", forms.join(", "))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::fixtures::{definition, resources};

    #[test]
    fn an_owner_is_a_plain_name() {
        for (text, meant) in [
            ("unit:postgresql@17-main", "unit:postgresql@17-main.service"),
            ("unit:php8.2-fpm", "unit:php8.2-fpm.service"),
            ("unit:batch.slice", "unit:batch.slice"),
            ("docker:my_db.1", "docker:my_db.1"),
            ("cgroup:/sys/fs/cgroup//a/./b/", "cgroup:/sys/fs/cgroup/a/b"),
        ] {
            assert_eq!(parse_owner(text).unwrap().reference(), meant);
        }
        for bad in [
            "db",
            "unit:",
            "unit:a b",
            "unit:*",
            "docker:a/json?",
            "docker:..",
            "cgroup:a",
            "cgroup:/a/../b",
            "pod:a",
        ] {
            assert!(parse_owner(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn no_two_kinds_share_a_prefix_or_a_stored_name() {
        let prefixes: BTreeSet<_> = ADOPTED_KINDS.iter().map(|kind| kind.owner.prefix).collect();
        let stored_names: BTreeSet<_> = ADOPTED_KINDS.iter().map(|kind| kind.stored_name).collect();
        assert_eq!([prefixes.len(), stored_names.len()], [ADOPTED_KINDS.len(); 2]);
    }

    #[test]
    fn a_definition_must_meet_the_rules_of_its_kind() {
        let validate = |reference: &str| {
            let mut pod = definition("p", &["1 1Gi"]);
            pod.spec.containers[0].command.clear();
            pod.annotations.insert(ADOPT_ANNOTATION.into(), reference.into());
            pod.annotations.insert("resizelet/memory-protection".into(), "low".into());
            validated(pod).map(drop).map_err(|why| why.0)
        };
        assert_eq!(validate("unit:db"), Ok(()));
        assert!(validate("docker:db").unwrap_err().contains(": Docker cannot keep the memory protection"));
        let unknown = validate("pod:db").unwrap_err();
        let cause = r#""p": annotation "resizelet/adopt": "pod:db" is not one of unit:NAME, docker:NAME"#;
        assert!(unknown.contains(cause), "{unknown}");
    }

    #[test]
    fn only_a_container_engine_refuses_some_limits() {
        let refusal = |reference, to| {
            parse_owner(reference).unwrap().unsupported_change(&resources("1 1Gi"), &resources(to), 2000)
        };
        for (to, cause) in [
            ("1/- 1Gi", "Docker cannot remove a container's cpu limit"),
            ("3 1Gi", "Docker takes no CPU limit above the machine's 2"),
            ("1 5Mi", "Docker takes no memory limit under 6Mi"),
        ] {
            assert_eq!(refusal("docker:db", to).as_deref(), Some(cause));
            assert_eq!(refusal("podman:db", to), Some(cause.replace("Docker", "Podman")));
            assert_eq!([refusal("unit:db", to), refusal("cgroup:/db", to)], [None, None]);
        }
        assert_eq!(refusal("docker:db", "2 6Mi"), None);
    }
}
