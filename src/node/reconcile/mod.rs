//! What to do next for each pod, and what follows from each result. Tasks are worked out from
//! state alone, so nothing here is stored.

mod actual;
mod adopted;
mod adopted_runs;
mod awaited;
mod brake_checks;
mod brake_wait;
mod ceiling;
mod containers;
mod converge;
mod deadline;
mod drift;
mod ending;
mod fact;
mod growing_limit;
mod growth;
mod hooks;
mod job;
mod leftovers;
mod obstacle;
mod own_size;
mod plan;
mod progress;
mod pulls;
mod readiness;
mod retention;
mod retry;
mod runs;
mod search;
mod stall;
mod start;
mod stop;
mod task;
mod work;

use std::collections::HashSet;
use std::sync::Arc;

use super::allocate::{admission, preemption};
use super::now::Now;
use super::overrides::timed;
use super::state::{ByUid, State, Unsaved};
use crate::model::{HookPhase, NodePolicy, Pod, Run, Uid};
use work::Work;

pub use actual::note_reading_for_request;
pub use converge::Preview;
pub use fact::{
    BrakeReport, Fact, Observation, PlanEnd, PlanProgress, PlanReport, PodFact, PullReport, Rereads,
    RunReport,
};
pub use plan::{Plan, TrialOptions, Write, ordered_writes};
pub use runs::rerun_init_containers_after_reboot;
pub use task::{Action, BrakeAction, BrakeCheck, Task};

#[derive(Default)]
pub struct Reconciler {
    /// Each is boxed, because it is large and a hash table has many empty slots.
    work: ByUid<Box<Work>>,
    /// These are decided, and not yet taken. Some wait here until their pod is stored.
    actions: Vec<Action>,
    keeper_problem: Option<String>,
}

impl Reconciler {
    /// Decides the pod's next tasks. A step that edits the pod has it reconciled once more.
    pub fn reconcile(&mut self, state: &mut State, uid: Uid, now: Now) {
        deadline::end_when_due(state, uid, now);
        let Some((pod, work)) = self.pod_and_work(state, uid) else {
            self.work.remove(&uid);
            return state.schedule().cancel_timers(uid);
        };
        let tasks = if pod.is_ending() {
            ending::reconcile(state, work, uid, now)
        } else {
            reconcile_live_pod(state, work, uid, now)
        };
        self.actions.extend(tasks.into_iter().map(|task| Action { pod: Arc::clone(&pod), task }));
    }

    pub fn handle(&mut self, state: &mut State, fact: Fact, now: Now) {
        match fact {
            Fact::Policy(policy) => self.handle_policy(state, *policy, now),
            Fact::Leftovers(all) => leftovers::handle(state, all, now),
            Fact::KeeperProblem(problem) => self.keeper_problem = problem,
            // Reconciling a pod works its timers out again from the new time.
            Fact::ClockSet => self.work.keys().for_each(|&uid| state.schedule().enqueue(uid)),
            Fact::AllRuns(runs) => self.handle_all_runs(state, &runs, now),
            Fact::Pod(uid, fact) => {
                // A fact about a pod that is gone changes nothing.
                if let Some((pod, work)) = self.pod_and_work(state, uid) {
                    handle_pod_fact(state, work, &pod, fact, now);
                }
            }
        }
    }

    /// Pods keep what they have, as after a restart with that policy.
    fn handle_policy(&mut self, state: &mut State, policy: NodePolicy, now: Now) {
        state.set_policy(policy);
        for uid in state.ledger().pods().map(|pod| pod.uid).collect::<Vec<_>>() {
            if let Some(work) = self.work.get_mut(&uid) {
                work.retention.recalculate();
            }
            state.schedule().enqueue(uid);
            admission::reassess_pending(state, uid, now);
        }
    }

    fn handle_all_runs(&mut self, state: &mut State, all: &[Run], now: Now) {
        for run in all {
            if let Some((pod, work)) = self.pod_and_work(state, run.pod) {
                runs::handle_run(state, work, &pod, run, now);
            }
        }
        let known: HashSet<_> = all.iter().map(runs::RunId::of).collect();
        for uid in state.ledger().pods().map(|pod| pod.uid).collect::<Vec<_>>() {
            if let Some((pod, work)) = self.pod_and_work(state, uid) {
                runs::handle_new_keeper(state, work, &pod, &known, now);
            }
        }
    }

    /// Takes in the hints of the requests since the last call, which are stored by now.
    pub fn apply_hints(&mut self, state: &mut State) {
        for (uid, hint) in state.schedule().take_hints() {
            if let Some((_, work)) = self.pod_and_work(state, uid) {
                work.apply_hint(hint);
            }
        }
    }

    /// Returns the actions that rest on nothing unsaved.
    pub fn take_actions(&mut self, unsaved: &Unsaved) -> Vec<Action> {
        let must_wait =
            |action: &Action| action.task.waits_for_store() && unsaved.is_urgent_for(action.pod.uid);
        self.actions.extract_if(.., |action| !must_wait(action)).collect()
    }

    pub fn preview(&self, policy: &NodePolicy, pod: &Pod) -> Preview {
        converge::preview(policy, pod, self.work.get(&pod.uid).and_then(|work| work.files.values()))
    }

    /// Whether a client waits for the next attempt at the pod's held or failed plan.
    pub fn is_rechecking(&self, uid: Uid) -> bool {
        self.work.get(&uid).is_some_and(|work| work.retry.is_rechecking())
    }

    pub fn has_finished_starts(&self, uid: Uid) -> bool {
        self.work.get(&uid).is_some_and(|work| !work.containers.any_starting())
    }

    pub fn keeper_problem(&self) -> Option<&str> {
        self.keeper_problem.as_deref()
    }

    pub fn awaits_keeper(&self, pod: &Pod) -> bool {
        !pod.capabilities().started_by_owner
            && self.work.get(&pod.uid).is_some_and(|work| work.containers.any_awaits_report())
    }

    pub fn is_idle(&self) -> bool {
        self.work.values().all(|work| work.is_idle() || work.job.is_lowering_memory())
    }

    fn pod_and_work(&mut self, state: &State, uid: Uid) -> Option<(Arc<Pod>, &mut Work)> {
        let pod = state.pod(uid)?;
        let work = self.work.entry(uid).or_insert_with(|| Box::new(Work::new(pod.spec.containers.len())));
        Some((pod, work))
    }
}

/// The steps for a pod that is not ending. Each sees the edits of those before it.
fn reconcile_live_pod(state: &mut State, work: &mut Work, uid: Uid, now: Now) -> Vec<Task> {
    preemption::expire_reservation_when_due(state, uid, now);
    timed::revert_when_due(state, uid, now);
    if state.ledger().get(uid).is_some_and(|pod| pod.is_awaited()) {
        return awaited::reconcile(state, work, uid, now);
    }
    let mut tasks = work.pulls.pull_due(state, uid, now);
    start::adjust_boosts(state, work, uid, now);
    work.ceiling.follow(state, uid, work.files.values(), now);
    work.growth.admit(state, uid, &work.job, &mut work.retry, now);
    tasks.extend(stop::stop_for_resize(state, work, uid, now));
    tasks.extend(work.hooks.call_due(state, uid, HookPhase::Before, &work.job));
    tasks.extend(converge::converge_files(state, work, uid, now));
    tasks.extend(work.hooks.call_due(state, uid, HookPhase::After, &work.job));
    tasks.extend(start::start_containers(state, work, uid, now));
    tasks.extend(work.readiness.probe_due(state, uid, now));
    tasks.extend(work.stalls.check_when_due(state, uid, work.files.values(), now));
    actual::follow_files(state, work, uid);
    progress::complete_resize(state, work, uid, now);
    let has_run = state.ledger().get(uid).is_some_and(|pod| pod.status.started_at.is_some());
    if has_run || work.files.values().is_some() || work.brake_checks.has_begun() {
        let wanted = work.ceiling.wanted_checks(state, uid, now);
        tasks.extend(work.brake_checks.check_when_due(state, uid, wanted, now));
    }
    tasks
}

fn handle_pod_fact(state: &mut State, work: &mut Work, pod: &Pod, fact: PodFact, now: Now) {
    // `Edited` comes for every write to a cgroup, and the keeper may report a run twice. So these two
    // do not queue the pod by themselves.
    if !matches!(fact, PodFact::Edited | PodFact::Run(_)) {
        state.schedule().enqueue(pod.uid);
    }
    match fact {
        PodFact::Prepared(values) => progress::handle_prepared(state, work, pod, values, now),
        PodFact::Observed(observation) => adopted::handle_observed(state, work, pod, *observation, now),
        PodFact::FoundAwaited(found) => awaited::handle_found(state, work, pod, found, now),
        PodFact::Edited => work.files.handle_edited(state, pod.uid, now),
        PodFact::Progressed(progress) => progress::handle_progressed(state, work, pod, progress, now),
        PodFact::Applied(report) => {
            // The kernel reports nothing of a workload that is already past a new brake.
            work.brake_checks.request_check();
            progress::handle_applied(state, work, pod.uid, report, now);
        }
        PodFact::MemoryUsageRead(usage) => {
            work.stalls.handle_usage(state, pod, work.files.values(), usage, now);
        }
        PodFact::BrakeReached => work.brake_checks.request_check(),
        PodFact::BrakesChecked(report) => {
            // The check may have lifted a new brake that a plan had just set for a higher limit. Reading the files
            // again finds that, and the next plan sets the brake again.
            if report.has_lifted {
                work.files.mark_outdated();
            }
            work.brake_checks.handle_checked(report.has_failed, now);
            work.ceiling.handle_samples(state, pod.uid, &report.samples, now);
        }
        PodFact::Pulled(container, report) => work.pulls.handle_report(state, pod, container, report, now),
        PodFact::Run(run) => runs::handle_run(state, work, pod, &run, now),
        PodFact::StartedByOwner(result) => start::handle_started_by_owner(state, work, pod, result, now),
        PodFact::Stopped(container, result) => stop::handle_stopped(state, work, pod, container, result, now),
        PodFact::ReadinessProbed(container, run, result) => {
            work.readiness.handle_result(state, pod, container, run, result, now);
        }
        PodFact::HookCalled(call, result) => work.hooks.handle_result(state, pod, &call, result, now),
        PodFact::SizeRestored(result) => own_size::handle_restored(state, work, pod, result, now),
        PodFact::TornDown(result) => ending::handle_torn_down(state, work, pod, result, now),
    }
}
