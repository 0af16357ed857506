//! Finds an engine's containers among the cgroups of the machine. A cgroup shows only a container's id, so the
//! engine is asked for the names.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hyper::Method;
use serde::Deserialize;

use super::EngineKind;
use super::api::Api;
use crate::host::workload::adopted::{Names, OWNER_TIMEOUT, is_container_id};
use crate::model::{ComposeService, Owner, RunningWorkload};

/// By each id that has a cgroup, what the engine has said of it. It is `None` for an id that the engine lacks.
#[derive(Default)]
pub struct NameCache(Mutex<ById>);

type ById = HashMap<String, Option<Identity>>;

#[derive(Clone)]
struct Identity {
    name: String,
    compose: Option<ComposeService>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    id: String,
    names: Option<Vec<String>>,
    labels: Option<HashMap<String, String>>,
}

impl NameCache {
    /// The engine is left alone unless one of its containers runs.
    pub fn running(
        &self,
        kind: &'static EngineKind,
        api: &Api,
        cgroups: &[PathBuf],
        names: Names,
    ) -> Result<Vec<RunningWorkload>, String> {
        let found: Vec<_> =
            cgroups.iter().filter_map(|path| Some((container_id(kind, path)?, path))).collect();
        let mut known = self.lock().clone();
        let must_ask = |id: &str| match names {
            Names::Cached => !known.contains_key(id),
            Names::Fresh => true,
            Names::Known => false,
        };
        if found.iter().any(|(id, _)| must_ask(id)) {
            let mut listed = list(api)?;
            known = found.iter().map(|&(id, _)| (id.to_owned(), listed.remove(id))).collect();
            self.lock().clone_from(&known);
        }
        let workload = |(id, cgroup): (&str, &PathBuf)| {
            let Identity { name, compose } = known.get(id)?.clone()?;
            Some(RunningWorkload {
                owner: Owner { kind: kind.owner, name },
                cgroup: cgroup.clone(),
                compose,
                is_listed: true,
            })
        };
        Ok(found.into_iter().filter_map(workload).collect())
    }

    pub fn clear(&self) {
        self.lock().clear();
    }

    fn lock(&self) -> MutexGuard<'_, ById> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn container_id<'a>(kind: &EngineKind, cgroup: &'a Path) -> Option<&'a str> {
    let name = cgroup.file_name()?.to_str()?.trim_end_matches(".scope");
    kind.cgroup_prefixes.iter().filter_map(|prefix| name.strip_prefix(prefix)).find(|id| is_container_id(id))
}

/// It lists all containers, because one has its cgroup a moment before the engine counts it as running.
fn list(api: &Api) -> Result<HashMap<String, Identity>, String> {
    let response = api.request(Method::GET, "/containers/json?all=true", String::new(), OWNER_TIMEOUT)?;
    let response = response.ok_or_else(|| format!("{} does not list its containers", api.program))?;
    let listed: Vec<Listed> = api.parse(&response)?;
    Ok(listed
        .into_iter()
        .filter_map(|container| Some((container.id.clone(), identity(container)?)))
        .collect())
}

fn identity(container: Listed) -> Option<Identity> {
    // A container that others link to has further names, such as `/web/db`.
    let names = container.names?;
    let name = names.iter().map(|name| name.trim_start_matches('/')).find(|name| !name.contains('/'))?;
    let mut labels = container.labels.unwrap_or_default();
    let compose = labels.remove("com.docker.compose.project").map(|project| ComposeService {
        project,
        service: labels.remove("com.docker.compose.service").unwrap_or_default(),
    });
    Some(Identity { name: name.to_owned(), compose })
}
