//! Finds room for a memory limit that must grow, and takes growth back.

use super::desired;
use crate::model::{AdmissionFailure, GrownLimits, Level, Pod, Resource};
use crate::node::allocate::{fit, namespace_rules};
use crate::node::now::Now;
use crate::node::state::State;
use crate::sizing::growth::Step;

const MEBIBYTE: u64 = 1 << 20;

/// Raises the limit at `level` as far towards `step.wanted` as there is room. With no room at all, the pod asks for
/// `step.needed` and is Deferred, if it `may_wait`. An error says why it cannot even ask.
pub fn grow(
    state: &mut State,
    pod: &Pod,
    level: Level,
    step: Step,
    may_wait: bool,
    now: Now,
) -> Result<(), String> {
    let limit = pod.admission.allocated[level].memory_limit_or_max();
    let Some(ceiling) = pod.ceiling().filter(|&ceiling| ceiling > limit) else { return Ok(()) };
    // Growth that waits for room elsewhere in the pod must not hold up one that has room. It is asked for again.
    let admitted = |to| with_raised_limit(pod, admitted_limits(pod), level, to);
    let has_room = |to| check_growth(state, pod, &admitted(to)).is_ok();
    let limits = match highest_passing(limit, step.wanted.min(ceiling), has_room) {
        Ok(to) => admitted(to),
        Err(_) if !may_wait || pod.grown_limits()[level] > limit => return Ok(()),
        Err(least) => {
            let waiting = |to| with_raised_limit(pod, pod.grown_limits(), level, to);
            if let Err(Refused::Never(why)) = check_growth(state, pod, &waiting(least)) {
                return Err(why);
            }
            let is_possible = |to| !matches!(check_growth(state, pod, &waiting(to)), Err(Refused::Never(_)));
            waiting(highest_passing(limit, step.needed.min(ceiling), is_possible).unwrap_or(least))
        }
    };
    desired::set_growth(state, pod, limits, now);
    Ok(())
}

/// Withdraws the growth at `level` that is not allocated, if there is any.
pub fn withdraw(state: &mut State, pod: &Pod, level: Level, now: Now) {
    let mut limits = pod.grown_limits();
    let allocated = |level| pod.admission.allocated[level].memory_limit_or_max();
    if limits[level] <= allocated(level) {
        return;
    }
    // The pod-level limit was to rise with the container's. If it needs more itself, it asks again.
    for level in [level, Level::Pod] {
        limits[level] = limits[level].min(allocated(level));
    }
    desired::set_growth(state, pod, limits, now);
}

/// Moves each of these limits to the given value, or to the ceiling if that is lower.
pub fn set_limits(state: &mut State, pod: &Pod, new: &[(Level, u64)], now: Now) {
    let mut limits = pod.grown_limits();
    for &(level, limit) in new {
        limits[level] = limit.min(pod.ceiling().unwrap_or(0));
    }
    // A pod-level limit cannot be below that of a container.
    let grown = limits.containers.iter().zip(&pod.base().containers);
    let grown = grown.filter_map(|(&limit, base)| (limit > base.memory_limit_or_max()).then_some(limit));
    limits.pod = grown.fold(limits.pod, u64::max);
    if limits != pod.grown_limits() {
        desired::set_growth(state, pod, limits, now);
    }
}

/// The pod's growth, without any that waits for room.
fn admitted_limits(pod: &Pod) -> GrownLimits {
    let mut limits = pod.grown_limits();
    for level in limits.levels() {
        limits[level] = limits[level].min(pod.admission.allocated[level].memory_limit_or_max());
    }
    limits
}

/// A pod-level limit rises by as much as a container's, so that the other containers lose nothing.
fn with_raised_limit(pod: &Pod, mut limits: GrownLimits, level: Level, to: u64) -> GrownLimits {
    let allocated = &pod.admission.allocated;
    limits[level] = to;
    if level != Level::Pod
        && let Some(pod_limit) = allocated.pod.limit(Resource::Memory)
    {
        let rise = to.saturating_sub(allocated[level].memory_limit_or_max());
        limits.pod = pod_limit.saturating_add(rise).min(pod.ceiling().unwrap_or(0)).max(limits.pod);
    }
    limits
}

enum Refused {
    NoRoomNow,
    /// Room that comes free would not help.
    Never(String),
}

fn check_growth(state: &State, pod: &Pod, limits: &GrownLimits) -> Result<(), Refused> {
    let allocated = &pod.admission.allocated;
    let sizing = pod.allocated_base().raised_to(&pod.spec, limits).with_cpu_of(allocated);
    namespace_rules::check_limit_ranges(state, &pod.key, &pod.spec, Some(allocated), &sizing)
        .and_then(|()| namespace_rules::check_quotas(state, pod, &sizing, None))
        .map_err(|why| Refused::Never(why.0))?;
    match fit::check_allocation(state, pod, sizing) {
        Ok(()) => Ok(()),
        Err(AdmissionFailure::Deferred(_)) => Err(Refused::NoRoomNow),
        Err(failure) => Err(Refused::Never(failure.to_string())),
    }
}

/// Returns the highest value up to `most` that `passes`, in steps of a mebibyte above `limit`. If none does, the
/// error has the lowest that was tried. Whatever is below a value that passes must pass too.
fn highest_passing(limit: u64, most: u64, passes: impl Fn(u64) -> bool) -> Result<u64, u64> {
    let value = |steps: u64| limit.saturating_add(steps.saturating_mul(MEBIBYTE)).min(most);
    if passes(most) {
        return Ok(most);
    } else if !passes(value(1)) {
        return Err(value(1));
    }
    let (mut passing, mut failing) = (1, most.saturating_sub(limit).div_ceil(MEBIBYTE));
    while failing > passing + 1 {
        let middle = passing.midpoint(failing);
        if passes(value(middle)) {
            passing = middle;
        } else {
            failing = middle;
        }
    }
    Ok(value(passing))
}
