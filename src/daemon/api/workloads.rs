//! The calls that show the machine's workloads and their history.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tonic::Status;

use super::{Service, present};
use crate::daemon::history::History;
use crate::daemon::workloads::{Workload, Workloads};
use crate::host::cgroup::{Cgroup, Dir};
use crate::host::workload::Names;
use crate::model::{Amounts, Bucket, Reading};
use crate::v1;

/// This covers five periods of a CPU limit.
const CPU_WINDOW: Duration = Duration::from_millis(500);

/// Limits how many of these calls run at once, because each takes a thread of the pool that resizes need too.
static READERS: Semaphore = Semaphore::const_new(4);

impl Service {
    pub async fn workloads(&self, with_usage: bool) -> Result<v1::ListWorkloadsResponse, Status> {
        let permit = READERS.acquire().await;
        let pods = self.daemon.read(|node| node.pods().cloned().collect::<Vec<_>>()).await?;
        if let Some(history) = &self.history {
            history.sample().await;
        }
        let history = self.history.clone();
        self.on_host(move |host| {
            let _permit = permit;
            list(Workloads::find(host, &pods, Names::Fresh), history.as_deref(), with_usage)
        })
        .await
    }

    pub async fn history(&self, request: v1::GetHistoryRequest) -> Result<v1::GetHistoryResponse, Status> {
        let Some(history) = self.history.as_ref().map(Arc::clone) else {
            return Err(Status::failed_precondition(
                "no history is recorded, because the config has recordHistory: false",
            ));
        };
        let permit = READERS.acquire().await;
        history.sample().await;
        let since = request.since.map_or(0, |since| since.seconds.max(0));
        let buckets = self.on_host(move |_| {
            let _permit = permit;
            history.read(&request.target, since)
        });
        let buckets = buckets.await?.map_err(|why| Status::failed_precondition(why.to_string()))?;
        Ok(v1::GetHistoryResponse { buckets: buckets.into_iter().map(Bucket::into_wire).collect() })
    }
}

fn list(workloads: Workloads, history: Option<&History>, with_usage: bool) -> v1::ListWorkloadsResponse {
    let Workloads { mut by_target, mut problems } = workloads;
    let recorded_kills = history.map(History::oom_kills).transpose().unwrap_or_else(|why| {
        problems.push(why.to_string());
        None
    });
    let recorded_kills = recorded_kills.unwrap_or_default();
    for target in recorded_kills.keys() {
        by_target.entry(target.clone()).or_default();
    }
    let by_cgroup: HashMap<&Path, &String> = by_target
        .iter()
        .filter_map(|(target, workload)| Some((workload.cgroup.as_deref()?, target)))
        .collect();
    let first_readings: Vec<_> = by_target.values().map(read).collect();
    if with_usage {
        std::thread::sleep(CPU_WINDOW);
    }
    let mut workloads = Vec::new();
    for ((target, workload), first) in by_target.iter().zip(first_readings) {
        let mut shown = identity(target, workload);
        let mut above = workload.cgroup.iter().flat_map(|cgroup| cgroup.ancestors().skip(1));
        shown.part_of =
            above.find_map(|cgroup| by_cgroup.get(cgroup)).map(|&outer| outer.clone()).unwrap_or_default();
        shown.oom_kills = recorded_kills.get(target).copied().unwrap_or(0);
        if let Some((first, read_at)) = first {
            shown.peak_memory_bytes = lifetime_peak(workload);
            shown.limits = Some(first.limits.into());
            shown.oom_kills = shown.oom_kills.max(first.oom_kills);
            if with_usage && let Some((second, _)) = read(workload) {
                let cpu = second.millicores_since(&first, read_at.elapsed());
                shown.usage = Some(Amounts { cpu, memory: second.memory.total }.into());
                shown.pinned_memory_bytes = second.memory.pinned().min(second.memory.total);
            }
        }
        workloads.push(shown);
    }
    v1::ListWorkloadsResponse { workloads, problems }
}

fn read(workload: &Workload) -> Option<(Reading, Instant)> {
    Some((Dir::open(workload.cgroup.as_ref()?).ok()?.reading().ok()?, Instant::now()))
}

fn lifetime_peak(workload: &Workload) -> Option<u64> {
    Dir::open(workload.cgroup.as_ref()?).ok()?.lifetime_peak().ok()?
}

fn identity(target: &str, Workload { cgroup, compose, container }: &Workload) -> v1::Workload {
    v1::Workload {
        target: target.to_owned(),
        cgroup_path: cgroup.as_ref().map(|path| path.display().to_string()).unwrap_or_default(),
        pod: container.as_ref().map(|(pod, _)| present::reference(&pod.key, pod.uid)),
        container: container
            .as_ref()
            .map(|(pod, index)| pod.spec.containers[*index].name.clone())
            .unwrap_or_default(),
        compose_project: compose.as_ref().map(|compose| compose.project.clone()).unwrap_or_default(),
        compose_service: compose.as_ref().map(|compose| compose.service.clone()).unwrap_or_default(),
        ..v1::Workload::default()
    }
}
