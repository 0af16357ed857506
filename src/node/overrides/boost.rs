//! When a startup boost begins and ends. A boost changes the allocated size, and not the desired one.

use crate::model::{
    Author, BOOST_ANNOTATION, Boost, BoostedRun, EventReason, InProgress, Pod, Role, Sizing, Uid,
    duration_text,
};
use crate::node::allocate::{fit, namespace_rules};
use crate::node::now::Now;
use crate::node::state::{Save, State, Timer};

/// Boosts a container that is about to start, if its pod asks for that and there is room. It says
/// whether the allocation has changed. Each run is considered once.
pub fn begin(state: &mut State, uid: Uid, container: usize, now: Now) -> bool {
    let Some(pod) = state.pod(uid) else { return false };
    let (annotations, status) = (pod.policy(), &pod.status.containers[container]);
    let number = status.runs + 1;
    let is_eligible = status.boost_decided_for < number
        && pod.spec.containers[container].role != Role::Init
        && pod.spec.runs_process(container)
        && pod.overrides.parking.is_none();
    let Some(amount) = annotations.boost.filter(|_| is_eligible) else { return false };
    state.edit(uid, Save::Later, |pod| pod.status.containers[container].boost_decided_for = number);

    let allocated = &pod.admission.allocated;
    let mut boost = match &pod.overrides.boost {
        Some(boost) => Boost::clone(boost),
        None => Boost { base: allocated.clone(), amount, runs: Vec::new() },
    };
    boost.runs.push(BoostedRun { container, number, until: now.wall_after(annotations.boost_timeout()) });
    let boosted = boost.applied_to(&pod.spec, allocated);
    if boosted == pod.without_boost(allocated) {
        return false;
    }
    let (name, author) = (&pod.spec.containers[container].name, Author::node(BOOST_ANNOTATION));
    if let Err(why) = check_fits(state, &pod, boosted) {
        let message = format!("container {name} starts without its boost: {why}");
        state.record_by(&author, &pod, EventReason::BoostSkipped, message, now);
        return false;
    }
    let timeout = duration_text(annotations.boost_timeout());
    let message = format!("container {name} starts with {}, for at most {timeout}", boost.amount);
    state.record_by(&author, &pod, EventReason::Boosted, message, now);
    allocate(state, uid, boost, now);
    true
}

fn check_fits(state: &State, pod: &Pod, boosted: Sizing) -> Result<(), String> {
    namespace_rules::check_limit_ranges(state, &pod.key, &pod.spec, Some(&pod.admission.allocated), &boosted)
        .and_then(|()| namespace_rules::check_quotas(state, pod, &boosted, None))
        .map_err(|why| why.0)?;
    fit::check_allocation(state, pod, boosted).map_err(|failure| failure.to_string())
}

/// Ends the boost of each container that no longer needs it, and says whether there was one.
pub fn end_finished(state: &mut State, pod: &Pod, now: Now) -> bool {
    let Some(boost) = &pod.overrides.boost else { return false };
    let mut remaining = Boost::clone(boost);
    for run in &boost.runs {
        if let Some(why) = why_it_ends(pod, run, now) {
            remaining.runs.retain(|other| other.container != run.container);
            record_end(state, pod, run.container, why, now);
        }
    }
    let any_ended = remaining.runs.len() < boost.runs.len();
    if any_ended {
        allocate(state, pod.uid, remaining, now);
    }
    any_ended
}

fn why_it_ends(pod: &Pod, run: &BoostedRun, now: Now) -> Option<&'static str> {
    let status = &pod.status.containers[run.container];
    if status.runs > run.number || (status.runs == run.number && !status.is_running()) {
        Some("it has ended")
    } else if status.runs == run.number && status.ready_run == run.number {
        Some("it is ready")
    } else {
        (run.until <= now.wall).then_some("the boost's time is up")
    }
}

pub fn record_end(state: &mut State, pod: &Pod, container: usize, why: &str, now: Now) {
    let message = format!("container {} loses its boost", pod.spec.containers[container].name);
    state.record_by(&Author::node(why), pod, EventReason::BoostEnded, message, now);
}

/// Has the pod reconciled when the first of its boosts times out.
pub fn set_timer(state: &mut State, uid: Uid, now: Now) {
    let runs = state.ledger().get(uid).map_or(&[][..], |pod| pod.boosted_runs());
    if let Some(until) = runs.iter().map(|run| run.until).min() {
        state.schedule().set_timer(uid, Timer::Boost, now.steady + now.until(until));
    }
}

/// This does not use `begin_actuation`, which would reset the back-off of a container that keeps crashing.
fn allocate(state: &mut State, uid: Uid, boost: Boost, now: Now) {
    state.edit(uid, Save::Now, |pod| {
        pod.admission.allocated = boost.applied_to(&pod.spec, &pod.admission.allocated);
        pod.overrides.boost = (!boost.runs.is_empty()).then(|| Box::new(boost));
        pod.raise_charge();
        pod.status.in_progress.get_or_insert(InProgress::new(pod.intent.generation, now.wall));
    });
}
