//! Requests that change a pod's desired size: resize, cancel, park and wake.

use std::sync::Arc;
use std::time::Duration;

use super::ceiling::{self, AnnotationEdit, MemoryRequest};
use crate::model::{
    Author, Change, EventReason, InProgress, LastChange, Level, Obstacle, Pod, PodKey, PodValues, Resource,
    Sizing, SizingChange, Timed, Uid, ceiling_text, reject, validate_sizing,
};
use crate::node::Node;
use crate::node::allocate::admission::begin_actuation;
use crate::node::allocate::adoption::{check_owner_supports_return, claim_named_limits};
use crate::node::allocate::namespace_rules;
use crate::node::now::Now;
use crate::node::overrides::loans::{self, CheckedLoan};
use crate::node::overrides::{debts, desired, parking, timed};
use crate::node::reconcile::note_reading_for_request;
use crate::node::refusal::{Preconditions, Refusal};
use crate::node::state::{Save, State};

/// What comes with any request about a pod's size.
#[derive(Debug, Clone, Default)]
pub struct RequestOptions {
    pub expected: Preconditions,
    pub author: Arc<Author>,
}

#[derive(Debug, Clone, Default)]
pub struct ResizeOptions {
    pub request: RequestOptions,
    /// The pod goes back to its earlier size this long after the allocation.
    pub lasts: Option<Duration>,
    /// The pod that gives up the increase.
    pub lender: Option<PodKey>,
    /// Containers whose memory limit falls are restarted for it, whatever their resize policy.
    pub restart: bool,
    pub ceiling: Change,
}

impl Node {
    /// Changes some of a pod's desired resources, and tries to admit the result. It wakes a parked pod.
    pub fn resize(
        &mut self,
        key: &PodKey,
        change: &SizingChange,
        options: ResizeOptions,
        now: Now,
    ) -> Result<Uid, Refusal> {
        let pod = self.state.find_changeable(key, options.request.expected)?;
        // A ceiling is for the whole pod, so a request that sets nothing else need not name a container.
        let sets_only_ceiling = options.ceiling != Change::Keep && change.is_empty();
        let change = if sets_only_ceiling { &SizingChange::default() } else { change };
        let sizing = change.applied_to(&pod.spec, pod.unparked_sizing()).map_err(|why| why.within(key))?;
        if options.ceiling != Change::Keep && options.lasts.is_some() {
            reject!("{key}: a memory ceiling cannot be timed; set it in a resize of its own");
        }
        let changes = change.by_level(&pod.spec);
        let names_limit = |level| changes[level].limits.memory != Change::Keep;
        let request = MemoryRequest {
            author: &options.request.author,
            ceiling: match options.ceiling {
                Change::Keep => AnnotationEdit::Keep,
                given => AnnotationEdit::Set(ceiling_text(given.applied_to(None))),
            },
            named: (sizing
                .levels()
                .filter(|&level| names_limit(level) || changes[level].requests.memory != Change::Keep))
            .collect(),
            replaces_every_limit: options.lasts.is_none()
                && sizing
                    .levels()
                    .all(|level| names_limit(level) || sizing[level].limit(Resource::Memory).is_none()),
        };
        let edited = ceiling::edited(&pod, &sizing, request)?;
        if sets_only_ceiling {
            keep_size(&mut self.state, &edited, &options.request.author, now);
        } else {
            resize_to(&mut self.state, &edited, sizing, options, now)?;
        }
        if edited.ceiling() != pod.ceiling() {
            begin_actuation(&mut self.state, &pod, now);
        }
        claim_named_limits(&mut self.state, &pod, change);
        Ok(pod.uid)
    }

    /// Ends a timed resize, or withdraws one that is pending, held or still lowering memory. Unlike
    /// a resize it may remove a value, because that value never took effect.
    pub fn cancel(&mut self, key: &PodKey, options: RequestOptions, now: Now) -> Result<Uid, Refusal> {
        let pod = self.state.find_changeable(key, options.expected)?;
        if pod.overrides.timed.is_some() {
            timed::revert(&mut self.state, &pod, &options.author, now);
        } else {
            withdraw(&mut self.state, &pod, &options.author, now)?;
        }
        Ok(pod.uid)
    }

    /// `pinned` is as for [`Sizing::parked`].
    pub fn park(
        &mut self,
        key: &PodKey,
        pinned: &[Option<u64>],
        options: RequestOptions,
        now: Now,
    ) -> Result<Uid, Refusal> {
        let pod = self.state.find_changeable(key, options.expected)?;
        parking::park(&mut self.state, &pod, pinned, &options.author, now)?;
        Ok(pod.uid)
    }

    pub fn wake(&mut self, key: &PodKey, options: RequestOptions, now: Now) -> Result<Uid, Refusal> {
        let pod = self.state.find_changeable(key, options.expected)?;
        parking::wake(&mut self.state, &pod, &options.author, now)?;
        Ok(pod.uid)
    }

    /// Sets the window for the trials of the resize that was just asked for, retries included. A
    /// trial with another window does not wait out the cooldown after an earlier one.
    pub fn choose_trial_window(&mut self, uid: Uid, window: Duration) {
        let Some(pod) = self.state.ledger().get(uid) else { return };
        let is_unfinished = pod.admission.pending.is_some() || pod.status.in_progress.is_some();
        if !is_unfinished || self.state.policy().trial_window(pod) == window {
            return;
        }
        self.state.edit(uid, Save::Now, |pod| {
            pod.intent.trial_window = Some(window);
            if let Some(InProgress { obstacle: Some(Obstacle::Held(holds)), .. }) =
                &mut pod.status.in_progress
            {
                for trial in holds.iter_mut().filter_map(|hold| hold.trial.as_mut()) {
                    trial.cooldown = Duration::ZERO;
                }
            }
        });
    }

    /// Notes an edit that an adopted workload's owner has made since the last poll, before a resize that must
    /// undo it. `read` is called only for such a workload.
    pub fn note_recent_edit(&mut self, pod: &Pod, read: impl FnOnce() -> Option<PodValues>) {
        let is_polled = !pod.capabilities().in_cgroup_root && pod.status.containers[0].is_running();
        if is_polled
            && pod.status.in_progress.is_none()
            && !pod.is_ending()
            && let Some(found) = read()
        {
            note_reading_for_request(&mut self.state, pod, &found);
        }
    }

    /// Notes which of a pod's empty cgroups hold someone else's processes, before a resize that may
    /// need to know. `is_occupied` is asked only about containers whose resize policy can restart them.
    pub fn note_foreign_processes(&mut self, pod: &Pod, is_occupied: impl Fn(usize) -> bool) {
        if pod.capabilities().started_by_owner {
            return;
        }
        for (index, container) in pod.spec.containers.iter().enumerate() {
            let can_restart = Resource::ALL.into_iter().any(|resource| container.restarts_on(resource));
            if can_restart && !pod.spec.runs_process(index) {
                let occupied = is_occupied(index);
                self.state.edit(pod.uid, Save::Later, |pod| pod.status.containers[index].occupied = occupied);
            }
        }
    }
}

/// Takes a request that names no new size. It ends no timed resize, and wakes nothing. `pod` is as for
/// [`resize_to`].
pub fn keep_size(state: &mut State, pod: &Pod, author: &Arc<Author>, now: Now) {
    ceiling::store(state, pod);
    desired::set(state, pod.uid, pod.base().clone(), author, None, now);
}

/// `pod` comes from [`ceiling::edited`], and `sizing` is its new base.
pub fn resize_to(
    state: &mut State,
    pod: &Pod,
    sizing: Sizing,
    options: ResizeOptions,
    now: Now,
) -> Result<(), Refusal> {
    let loan = check_resize(state, pod, &sizing, &options)?;
    ceiling::store(state, pod);
    let ResizeOptions { request: RequestOptions { author, .. }, lasts, restart, .. } = options;

    // A pod keeps its loans if it extends its timed resize, or repeats a lasting one.
    let keeps_loans = if pod.overrides.timed.is_some() { lasts.is_some() } else { sizing == *pod.base() };
    let mut debts = Vec::new();
    if !keeps_loans {
        debts = debts::take(state, pod);
        timed::record_replacement(state, pod, &debts, &author, now);
    }
    replace_overrides(state, pod, &sizing, lasts, &author, now);
    let handover = loan.map(|loan| loans::begin(state, pod, loan, &author, now));
    desired::set(state, pod.uid, sizing, &author, handover, now);
    desired::start_timer_if_size_is_unchanged(state, pod, now);
    loans::repay(state, pod.uid, debts, now);
    if restart {
        restart_shrinking_containers(state, pod.uid, &author, now);
    }
    Ok(())
}

/// Returns the loan that the resize needs, if it names a lender.
fn check_resize(
    state: &State,
    pod: &Pod,
    sizing: &Sizing,
    options: &ResizeOptions,
) -> Result<Option<CheckedLoan>, Refusal> {
    if pod.parked().is_some() && !options.request.author.is_person() {
        return Err(Refusal::Parked(pod.key.clone()));
    }
    namespace_rules::check_resize(state, pod, sizing)?;
    let desired = pod.with_growth(sizing);
    let loan = match &options.lender {
        Some(lender) => loans::check(state, pod, &desired, lender)?,
        None => None,
    };
    let giver = loan.as_ref().map(CheckedLoan::giver);
    namespace_rules::check_quotas(state, pod, &desired, giver).map_err(|why| why.within(&pod.key))?;
    if options.lasts.is_some() {
        check_owner_supports_return(state.policy(), pod, sizing, &pod.sizing_to_restore())?;
    }
    if options.restart && !pod.is_restartable() {
        reject!("{}: resizelet cannot restart it", pod.key);
    }
    Ok(loan)
}

/// A resize wakes the pod, and begins, extends or ends its timed resize. A pod whose size is set
/// anew no longer expects back what it has lent.
fn replace_overrides(
    state: &mut State,
    before: &Pod,
    sizing: &Sizing,
    lasts: Option<Duration>,
    author: &Arc<Author>,
    now: Now,
) {
    let earlier = before.overrides.timed.as_deref();
    let revert_at = earlier.and_then(|timed| timed.revert_at);
    let timed = lasts.map(|lasts| Timed { back_to: before.sizing_to_restore(), lasts, revert_at });
    let timed = timed.filter(|timed| earlier.is_some() || timed.back_to != *sizing);
    state.edit(before.uid, Save::Now, |pod| {
        if earlier.is_some() {
            pod.intent.last_change = Some(LastChange { author: Arc::clone(author), at: now.wall });
        }
        pod.overrides.timed = timed.map(Box::new);
        pod.overrides.begin_waking();
        if sizing != pod.base() || lasts.is_some() {
            pod.overrides.lent.clear();
        }
    });
}

fn restart_shrinking_containers(state: &mut State, uid: Uid, author: &Arc<Author>, now: Now) {
    let Some(pod) = state.pod(uid) else { return };
    for (index, status) in pod.status.containers.iter().enumerate() {
        let is_lowering = pod.is_lowering(Level::Pod) || pod.is_lowering(Level::Container(index));
        if is_lowering && status.is_running() && !status.restarting {
            let name = &pod.spec.containers[index].name;
            let message = format!("container {name} is restarted, so that its memory limit can go down");
            state.record_by(author, &pod, EventReason::Recreating, message, now);
            state.edit(uid, Save::Now, |pod| {
                pod.status.containers[index].restarting = true;
                pod.status.containers[index].recreating = true;
            });
        }
    }
}

/// Returns `sizing` without the memory that the pod has grown by.
fn base_of(pod: &Pod, sizing: &Sizing) -> Sizing {
    let Some(grown) = &pod.overrides.grown else { return sizing.clone() };
    let base = grown.allocated_base.with_cpu_of(sizing);
    let is_only_growth = sizing.levels().all(|level| {
        let limit = sizing[level].memory_limit_or_max();
        limit == base[level].memory_limit_or_max()
            || (base[level].memory_limit_or_max()..=grown.limits[level]).contains(&limit)
    });
    if is_only_growth { base } else { sizing.clone() }
}

/// Makes the pod desire the size that it has.
fn withdraw(state: &mut State, pod: &Pod, author: &Arc<Author>, now: Now) -> Result<(), Refusal> {
    let allocated = &pod.admission.allocated;
    let is_lowering = pod.trial().is_some() || allocated.levels().any(|level| pod.is_lowering(level));
    let has = if pod.obstacle().is_some() || is_lowering { &pod.status.actuated } else { allocated };
    let sizing = base_of(pod, &pod.without_boost(has));
    validate_sizing(&pod.spec, &sizing)
        .map_err(|why| why.within("the resize is partly in force, so resize it instead").within(&pod.key))?;
    let debts = debts::take(state, pod);
    state.edit(pod.uid, Save::Now, |pod| {
        if let Some(parking) = &mut pod.overrides.parking
            && parking.waking
        {
            parking.waking = false;
            // A person who cancels a wake counts as having parked the pod.
            parking.by_controller &= !author.is_person();
        }
        if sizing != *pod.base() {
            pod.overrides.lent.clear();
        }
    });
    desired::set(state, pod.uid, sizing, author, None, now);
    loans::repay(state, pod.uid, debts, now);
    Ok(())
}
