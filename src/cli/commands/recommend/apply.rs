//! Applies recommendations, each as the adoption or the resize that a person would ask for.

use super::item::{Item, Machine, Recommended};
use crate::cli::client::Client;
use crate::cli::commands::{adopt, resize};
use crate::cli::pod_view::PodView;
use crate::cli::render::output::print_status;
use crate::cli::workloads::is_running;
use crate::cli::{Exit, Failure};
use crate::formats::proto;
use crate::host::workload::parse_owner;
use crate::model::{
    CEILING_ANNOTATION, Change, PerResource, PodDefinition, PodKey, RULE_LABEL, Resource, ResourceChanges,
    SizingChange, ceiling_text, is_user_slice,
};
use crate::v1;

/// The machine's own services, without which nobody could log in to undo a wrong size. The engines' containers have
/// cgroups of their own.
const SYSTEM_UNITS: [&str; 12] = [
    "systemd-*",
    "dbus*",
    "polkit.*",
    "ssh.*",
    "sshd*",
    "*getty*",
    "user@*",
    "NetworkManager*",
    "docker.*",
    "containerd.*",
    "podman*",
    "resizelet*",
];

/// One adoption, or the resize of some containers of one pod.
struct Step<'a> {
    pod: Option<&'a PodView>,
    changes: Vec<(&'a v1::Workload, Recommended)>,
    /// How much more memory it requests than is allocated to it now.
    growth: i128,
}

/// `is_named` says that the user has chosen these workloads. A failure does not stop the others, and the first sets
/// the exit code.
pub async fn apply(
    client: &mut Client,
    namespace: &str,
    items: &[Item],
    machine: &Machine,
    rules: &[v1::AdoptionRule],
    is_named: bool,
) -> Exit {
    print_status("");
    let mut steps: Vec<Step<'_>> = Vec::new();
    let mut exit = Exit::SUCCESS;
    for item in items {
        let Some(workload) = &item.workload else { continue };
        let pod = machine.pod_of(workload);
        let why_not = why_not_possible(workload, pod)
            .or_else(|| why_only_if_named(workload, pod, rules).filter(|_| !is_named));
        let (Some(recommended), None) = (item.recommended, why_not) else {
            if is_named || item.recommended.is_some() {
                print_status(format_args!(
                    "{} is left as it is: {}",
                    item.name,
                    why_not.unwrap_or("it has too little history")
                ));
            }
            exit = exit.and(if is_named { Exit::FAILED } else { Exit::SUCCESS });
            continue;
        };
        let growth = i128::from(recommended.resources.request(Resource::Memory))
            - i128::from(item.present.request(Resource::Memory));
        let same_pod = steps.iter_mut().find(|step| pod.is_some() && step.changes[0].0.pod == workload.pod);
        match same_pod {
            Some(step) => {
                step.changes.push((workload, recommended));
                step.growth += growth;
            }
            None => steps.push(Step { pod, changes: vec![(workload, recommended)], growth }),
        }
    }
    if steps.is_empty() {
        print_status("Nothing was changed.");
    }
    // Those that shrink come first, since the others may need their room.
    steps.sort_by_key(|step| step.growth);
    let key_of =
        |pod: &PodView| PodKey { namespace: pod.metadata.namespace.clone(), name: pod.metadata.name.clone() };
    let mut taken: Vec<PodKey> = machine.pods.iter().map(key_of).collect();
    for Step { pod, changes, .. } in steps {
        let result = match pod {
            Some(pod) => resize_pod(client, pod, &changes).await,
            None => adopt_workload(client, namespace, &mut taken, changes[0]).await,
        };
        exit = exit.and(result.unwrap_or_else(Failure::report));
    }
    exit
}

fn why_not_possible(workload: &v1::Workload, pod: Option<&PodView>) -> Option<&'static str> {
    let Some(pod) = pod else { return (!is_running(workload)).then_some("it is not running") };
    let restarts = |(container, _): (&v1::Container, _)| {
        [container.cpu_resize_policy(), container.memory_resize_policy()]
            .contains(&v1::ResizePolicy::RestartContainer)
    };
    let status = &pod.status;
    if pod.containers().any(restarts) {
        Some("its resizePolicy would restart it")
    } else if status.parking.is_some() || status.timed.is_some() || !status.lent.is_empty() {
        Some("it is parked, or has a timed resize or a loan")
    } else if pod.spec.resources.is_some() {
        Some("it has pod-level resources")
    } else if status.qos_class() == v1::QosClass::BestEffort {
        Some("a BestEffort pod can gain no request or limit")
    } else if pod.metadata.annotations.get(CEILING_ANNOTATION).is_some_and(|ceiling| ceiling == "none") {
        Some("its memory ceiling is none, and a tight limit without a ceiling could kill it")
    } else {
        None
    }
}

fn why_only_if_named(
    workload: &v1::Workload,
    pod: Option<&PodView>,
    rules: &[v1::AdoptionRule],
) -> Option<&'static str> {
    let rule = pod.and_then(|pod| {
        rules.iter().find(|rule| {
            rule.namespace == pod.metadata.namespace
                && pod.metadata.labels.get(RULE_LABEL) == Some(&rule.name)
        })
    });
    if rule.is_some_and(|rule| proto::resources(rule.resources).limits != PerResource::default()) {
        return Some("its rule gives its limits, so it is sized only if you name it");
    }
    let unit = workload.target.strip_prefix("unit:")?;
    let is_system = SYSTEM_UNITS
        .iter()
        .any(|pattern| glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(unit)));
    if is_user_slice(unit) {
        Some("a user's slice is sized only if you name it")
    } else {
        (is_system && workload.pod.is_none())
            .then_some("a service of the system is adopted only if you name it")
    }
}

async fn resize_pod(
    client: &mut Client,
    pod: &PodView,
    changes: &[(&v1::Workload, Recommended)],
) -> Result<Exit, Failure> {
    let set = |amounts: PerResource<Option<u64>>| {
        PerResource::from_fn(|resource| amounts[resource].map_or(Change::Keep, Change::Set))
    };
    let containers = changes.iter().map(|(workload, Recommended { resources, .. })| {
        (
            workload.container.clone(),
            ResourceChanges { requests: set(resources.requests), limits: set(resources.limits) },
        )
    });
    // One ceiling covers all the pod's containers, and may not be below the limit of one that stays as it is.
    let limits = pod.containers().filter_map(|(container, _)| container.resources?.limits?.memory_bytes);
    let ceiling = changes.iter().map(|(_, recommended)| recommended.ceiling).chain(limits).max();
    let change = SizingChange { containers: containers.collect(), ..SizingChange::default() };
    let request = v1::ResizePodRequest {
        attribution: Some(v1::Attribution {
            controller: String::new(),
            reason: "resizectl recommend".to_owned(),
        }),
        preconditions: Some(v1::Preconditions { uid: Some(pod.metadata.uid.clone()), generation: None }),
        memory_ceiling: ceiling.and_then(|bytes| Change::Set(bytes).into_wire()),
        ..change.into_wire(&pod.metadata.namespace, &pod.metadata.name)
    };
    Ok(resize::send(client, request, &resize::Options::default()).await?)
}

async fn adopt_workload(
    client: &mut Client,
    namespace: &str,
    taken: &mut Vec<PodKey>,
    (workload, Recommended { resources, ceiling }): (&v1::Workload, Recommended),
) -> Result<Exit, Failure> {
    let owner = parse_owner(&workload.target)?;
    let key = PodKey::derived_from(namespace, owner.short_name(), |key| taken.contains(key));
    taken.push(key.clone());
    let mut definition = PodDefinition::adopting(key, &owner, resources);
    definition.annotations.insert(CEILING_ANNOTATION.to_owned(), ceiling_text(Some(ceiling)));
    adopt::create(client, definition).await
}
