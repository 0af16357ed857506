//! What `discover` prints.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::columns::{row, table};
use super::tables::rounded;
use crate::formats::manifest::without_empty;
use crate::formats::proto;
use crate::model::{DEFAULT_NAMESPACE, PerResource, Resource, approximate_bytes};
use crate::v1;

/// The totals of several workloads. A limit is known only if each of them has one.
struct Totals {
    usage: PerResource<Option<u64>>,
    limits: PerResource<Option<u64>>,
    pinned: u64,
    oom_kills: u64,
    managed: usize,
}

impl Totals {
    fn of(workloads: &[&v1::Workload]) -> Self {
        let sum = |list: fn(&v1::Workload) -> Option<v1::ResourceList>| {
            PerResource::from_fn(|resource| {
                let mut amounts = workloads.iter().map(|one| proto::resource_list(list(one))[resource]);
                amounts.try_fold(0_u64, |sum, amount| Some(sum.saturating_add(amount?)))
            })
        };
        Self {
            usage: sum(|one| one.usage),
            limits: sum(|one| one.limits),
            pinned: workloads.iter().map(|one| one.pinned_memory_bytes).sum(),
            oom_kills: workloads.iter().map(|one| one.oom_kills).sum(),
            managed: workloads.iter().filter(|one| one.pod.is_some()).count(),
        }
    }

    fn row(&self, name: &str, pod: &str) -> Vec<String> {
        let [cpu, memory] = Resource::ALL.map(|resource| {
            let show =
                |amount: Option<u64>| amount.map_or("-".to_owned(), |amount| rounded(resource, amount));
            format!("{}/{}", show(self.usage[resource]), show(self.limits[resource]))
        });
        let pinned = self.usage.memory.map_or("-".to_owned(), |_| approximate_bytes(self.pinned));
        row([&name, &cpu, &memory, &pinned, &self.oom_kills, &pod])
    }

    fn to_json(&self) -> Value {
        let mut usage = self.usage.to_json();
        if self.usage.memory.is_some() {
            usage["pinnedMemory"] = Resource::Memory.quantity(self.pinned).to_string().into();
        }
        json!({"usage": usage, "limits": self.limits.to_json(), "oomKills": self.oom_kills})
    }
}

fn compose_projects(workloads: &[v1::Workload]) -> BTreeMap<&str, Vec<&v1::Workload>> {
    let mut projects: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for workload in workloads.iter().filter(|workload| !workload.compose_project.is_empty()) {
        projects.entry(&workload.compose_project).or_default().push(workload);
    }
    projects
}

/// Returns a pod's name, with its namespace unless that is the default one.
pub fn pod_name(pod: &v1::PodReference) -> String {
    if pod.namespace == DEFAULT_NAMESPACE {
        pod.name.clone()
    } else {
        format!("{}/{}", pod.namespace, pod.name)
    }
}

pub fn to_table(workloads: &[v1::Workload], wide: bool) -> String {
    let header = |name: &str, pod: &str| row([&name, &"CPU", &"MEMORY", &"PINNED", &"OOM-KILLS", &pod]);
    let mut rows = vec![header("TARGET", "POD")];
    rows[0].extend(row([&"PART-OF"]).into_iter().chain(wide.then(|| "CGROUP".to_owned())));
    for workload in workloads {
        let pod = workload.pod.as_ref().map_or("-".to_owned(), pod_name);
        let part_of = match (&*workload.compose_project, &*workload.part_of) {
            ("", "") => "-".to_owned(),
            ("", outer) => outer.to_owned(),
            (project, _) => format!("Compose project {project}"),
        };
        let mut cells = Totals::of(&[workload]).row(&workload.target, &pod);
        cells.extend([part_of].into_iter().chain(wide.then(|| workload.cgroup_path.clone())));
        rows.push(cells);
    }
    let projects = compose_projects(workloads);
    if projects.is_empty() {
        return table(rows);
    }
    let projects = projects.iter().map(|(name, containers)| {
        let totals = Totals::of(containers);
        totals.row(name, &format!("{} of {}", totals.managed, containers.len()))
    });
    format!(
        "{}\n\n{}",
        table(rows),
        table([header("COMPOSE-PROJECT", "MANAGED")].into_iter().chain(projects))
    )
}

pub fn to_json(workloads: &[v1::Workload]) -> Value {
    let joined = |mut head: Value, totals: Totals| {
        for (key, value) in totals.to_json().as_object().into_iter().flatten() {
            head[key] = value.clone();
        }
        head
    };
    let items = workloads.iter().map(|workload| {
        let head = without_empty(json!({
            "target": workload.target,
            "managed": workload.pod.is_some(),
            "pod": workload.pod.as_ref().map(|pod| json!({"namespace": pod.namespace, "name": pod.name})),
            "composeProject": workload.compose_project,
            "composeService": workload.compose_service,
            "partOf": workload.part_of,
            "cgroupPath": workload.cgroup_path,
        }));
        joined(head, Totals::of(&[workload]))
    });
    let projects = compose_projects(workloads).into_iter().map(|(name, containers)| {
        let targets: Vec<&str> = containers.iter().map(|one| &*one.target).collect();
        let totals = Totals::of(&containers);
        joined(json!({"name": name, "targets": targets, "managed": totals.managed == targets.len()}), totals)
    });
    json!({"items": items.collect::<Value>(), "composeProjects": projects.collect::<Value>()})
}
