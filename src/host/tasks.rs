//! Carries out one of the node's tasks on a [`Host`]. The daemon's workers and the simulator both use this.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Host;
use super::actuate::{self, Execution, PodCgroups};
use super::workload::{Found, Prepared, Workload};
use crate::model::{FinalUsage, Obstacle, Pod, PodValues, Uid};
use crate::node::{
    BrakeAction, BrakeCheck, BrakeReport, Observation, Plan, PlanEnd, PlanReport, PodFact, Task, Write,
};

pub enum TaskOutcome {
    /// The task is done, and the node must be told this.
    Fact(PodFact),
    /// The caller must step the plan to its end, and report `PodFact::Progressed` and `PodFact::Applied`.
    Plan(Box<Execution>),
    /// The task has no result, or the keeper reports it later.
    Nothing,
    /// The cgroup root has been removed, so the daemon must stop.
    RootGone,
}

/// Each pod's cgroups as `Task::Prepare` last opened them. A plan writes to the same cgroups that were read
/// for it, even if others have taken their paths since.
#[derive(Default)]
pub struct OpenCgroups(Mutex<HashMap<Uid, Arc<PodCgroups>>>);

impl OpenCgroups {
    fn lock(&self) -> MutexGuard<'_, HashMap<Uid, Arc<PodCgroups>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, uid: Uid) -> Option<Arc<PodCgroups>> {
        self.lock().get(&uid).cloned()
    }

    /// Reads the files of the cgroups, and keeps the cgroups if that succeeds.
    fn read_and_keep(&self, uid: Uid, cgroups: PodCgroups) -> Result<PodValues, String> {
        let values = actuate::observe(&cgroups).map_err(|error| error.to_string())?;
        self.lock().insert(uid, Arc::new(cgroups));
        Ok(values)
    }
}

/// Blocks for as long as the host does. `Task::AmendPlan` and `Task::CancelPlan` do nothing here, since the
/// caller runs the plans.
pub fn execute(host: &dyn Host, open: &OpenCgroups, pod: &Pod, task: Task) -> TaskOutcome {
    let uid = pod.uid;
    let workload = host.workload(pod);
    let fact = match task {
        Task::Prepare => match prepare(&*workload, open, uid) {
            PodFact::Prepared(Err(_)) if host.is_root_gone() => return TaskOutcome::RootGone,
            fact => Some(fact),
        },
        Task::FindAwaited => {
            Some(PodFact::FoundAwaited(workload.find_awaited().map(|found| found.map(Box::new))))
        }
        Task::Apply(plan) => return begin_plan(host, open, pod, *plan),
        Task::AmendPlan(_) | Task::CancelPlan => None,
        Task::ReadMemoryUsage => {
            let usage = open.get(uid).and_then(|all| all.try_map(|cgroup| cgroup.memory_usage()).ok());
            Some(PodFact::MemoryUsageRead(usage))
        }
        Task::CheckBrakes(checks) => Some(PodFact::BrakesChecked(check_brakes(host, open, pod, &checks))),
        Task::PullImage { container, run } => {
            workload.pull(container, run).map(|report| PodFact::Pulled(container, report))
        }
        Task::Start { container, oom_score_adj } => {
            // The last exit may have come from a stop of the whole unit, which a restart would undo.
            if pod.status.containers[container].runs > 0 && host.is_root_gone() {
                return TaskOutcome::RootGone;
            }
            workload.start(container, oom_score_adj)
        }
        // An adopted pod has one container, and its owner chooses the OOM score.
        Task::StartByOwner => workload.start(0, 0),
        Task::Stop { container, grace } => Some(PodFact::Stopped(container, workload.stop(container, grace))),
        Task::ProbeReadiness { container, run } => pod.readiness_probe(container).map(|probe| {
            PodFact::ReadinessProbed(container, run, host.processes().probe(pod, container, probe))
        }),
        Task::RestoreSize(writes) => Some(PodFact::SizeRestored(restore_size(&*workload, &writes))),
        Task::CallHook(call) => pod.spec.containers[call.container].hook.as_ref().map(|hook| {
            let result = host.processes().call_hook(pod, hook, &call);
            PodFact::HookCalled(call, result)
        }),
        Task::TearDown { discard } => {
            open.lock().remove(&uid);
            // Only a new watch can fail.
            drop(host.watch_brakes(pod, &[]));
            let usage =
                |index| (!discard).then(|| workload.usage(index).ok()).flatten().map(FinalUsage::from);
            let usages = pod.container_indices().map(usage).collect();
            Some(PodFact::TornDown(workload.tear_down(discard).map(|()| usages)))
        }
    };
    fact.map_or(TaskOutcome::Nothing, TaskOutcome::Fact)
}

/// The work of `Task::Prepare`.
pub fn prepare(workload: &dyn Workload, open: &OpenCgroups, uid: Uid) -> PodFact {
    // A workload's owner may not answer, and an undo that has failed must not wait for it. Reading the files
    // makes another attempt, and reports its failure.
    if let Some(cgroups) = open.get(uid) {
        drop(cgroups.try_map(|cgroup| actuate::undo_trial(&**cgroup)));
    }
    let fact = prepare_once(workload, open, uid);
    // A workload that stops while its files are read is no failure. A second attempt finds it stopped.
    let failed_while_running =
        matches!(&fact, PodFact::Observed(seen) if seen.cgroup.is_some() && seen.values.is_err());
    if failed_while_running && !is_running(workload) { prepare_once(workload, open, uid) } else { fact }
}

fn prepare_once(workload: &dyn Workload, open: &OpenCgroups, uid: Uid) -> PodFact {
    match workload.prepare() {
        Prepared::Created(cgroups) => {
            PodFact::Prepared(cgroups.and_then(|cgroups| open.read_and_keep(uid, cgroups)))
        }
        Prepared::Found(Found { cgroup, cgroups, runs }) => {
            let values = match cgroups {
                Ok(Some(cgroups)) => open.read_and_keep(uid, cgroups).map(Some),
                Ok(None) => Ok(None),
                Err(why) => Err(why),
            };
            PodFact::Observed(Box::new(Observation { cgroup, values, runs }))
        }
    }
}

/// The watches are set before the reading, so that no event after it is missed. The cgroups are opened anew, because
/// an owner that does not answer may have restarted its workload, with the brake.
fn check_brakes(host: &dyn Host, open: &OpenCgroups, pod: &Pod, checks: &[BrakeCheck]) -> BrakeReport {
    let Some(cgroups) = host.workload(pod).open_cgroups().ok().map(Arc::new).or_else(|| open.get(pod.uid))
    else {
        return BrakeReport { has_failed: true, ..BrakeReport::default() };
    };
    let is_braked = |check: &&BrakeCheck| matches!(check.action, BrakeAction::Watch | BrakeAction::Freeze);
    let braked: Vec<_> = checks.iter().filter(is_braked).map(|check| check.level).collect();
    let guarded = if braked.is_empty() { Ok(()) } else { host.guard_brakes() };
    let watched = host.watch_brakes(pod, &braked);
    let mut report = actuate::check_brakes(&cgroups, checks);
    if let Err(why) = guarded.and(watched) {
        tracing::debug!(pod = %pod.key, why, "its brakes are polled");
        report.has_failed = true;
    }
    report
}

/// Reads a pod's files outside any task. It changes nothing, and asks no owner.
pub fn read_files(host: &dyn Host, pod: &Pod) -> Option<PodValues> {
    host.workload(pod).open_cgroups().ok()?.try_map(|cgroup| actuate::read_values(&**cgroup)).ok()
}

/// The workload is looked up anew, because its owner may have stopped or restarted it.
fn restore_size(workload: &dyn Workload, writes: &[Write]) -> Result<(), String> {
    let cgroups = match workload.prepare() {
        Prepared::Created(cgroups) => Some(cgroups?),
        Prepared::Found(found) => found.cgroups?,
    };
    let written = cgroups.map(|cgroups| actuate::write_without_lowering_memory(&cgroups, writes));
    written.transpose().map(drop).map_err(|error| error.to_string())
}

fn is_running(workload: &dyn Workload) -> bool {
    let Ok(cgroups) = workload.open_cgroups() else { return false };
    cgroups.containers.iter().any(|cgroup| cgroup.activity().is_ok_and(|activity| activity.populated))
}

/// Every plan first brings the tiers up to date, so that they are right when its caller gets an answer.
fn begin_plan(host: &dyn Host, open: &OpenCgroups, pod: &Pod, plan: Plan) -> TaskOutcome {
    let cgroups = open.get(pod.uid).ok_or_else(|| "its cgroups are not open".to_owned());
    let guarded = if plan.brakes.is_empty() { Ok(()) } else { host.guard_brakes() };
    match host.tiers().sync().map_err(|error| error.to_string()).and(guarded).and(cgroups) {
        Ok(cgroups) => TaskOutcome::Plan(Box::new(Execution::new(plan, Arc::clone(&pod.spec), cgroups))),
        Err(why) => {
            let report = PlanReport {
                actual: plan.from,
                end: PlanEnd::Blocked(Obstacle::Failed(why)),
                rereads: Vec::new(),
            };
            TaskOutcome::Fact(PodFact::Applied(report))
        }
    }
}
