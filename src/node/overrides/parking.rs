//! Parking a pod and waking it. Both are resizes.

use std::sync::Arc;

use super::{debts, desired, loans, timed};
use crate::model::{Author, EventReason, LastChange, Parking, Pod};
use crate::node::allocate::adoption::check_owner_supports_return;
use crate::node::allocate::namespace_rules;
use crate::node::now::Now;
use crate::node::refusal::Refusal;
use crate::node::state::{Save, State};

/// A person takes over a pod that a controller has parked, and never the other way round.
pub fn park(
    state: &mut State,
    pod: &Pod,
    pinned: &[Option<u64>],
    author: &Arc<Author>,
    now: Now,
) -> Result<(), Refusal> {
    let by_controller = !author.is_person();
    let (earlier, sizing) = match pod.parked() {
        Some(parking) if by_controller || !parking.by_controller => return Ok(()),
        Some(parking) => (parking.earlier.clone(), pod.base().clone()),
        None => (pod.sizing_to_restore(), pod.sizing_without_overrides().parked(&pod.spec, pinned)),
    };
    check_owner_supports_return(state.policy(), pod, &sizing, &earlier)?;

    let (from, to) =
        (pod.admission.allocated.requests(&pod.spec), pod.with_growth(&sizing).requests(&pod.spec));
    state.record_by(author, pod, EventReason::Parked, format!("its requests go from {from} to {to}"), now);
    let debts = debts::take(state, pod);
    timed::record_replacement(state, pod, &debts, author, now);
    state.edit(pod.uid, Save::Now, |pod| {
        pod.intent.last_change = Some(LastChange { author: Arc::clone(author), at: now.wall });
        pod.overrides.parking =
            Some(Box::new(Parking { earlier, by_controller, since: now.wall, waking: false }));
        pod.overrides.timed = None;
        pod.overrides.lent.clear();
    });
    desired::set(state, pod.uid, sizing, author, None, now);
    loans::repay(state, pod.uid, debts, now);
    Ok(())
}

/// Waking a pod that is not parked changes nothing.
pub fn wake(state: &mut State, pod: &Pod, author: &Arc<Author>, now: Now) -> Result<(), Refusal> {
    let Some(parking) = pod.parked() else { return Ok(()) };
    if !author.is_person() && !parking.by_controller {
        return Err(Refusal::ParkedByPerson(pod.key.clone()));
    }
    namespace_rules::check_quotas(state, pod, &pod.with_growth(&parking.earlier), None)
        .map_err(|why| why.within(&pod.key))?;
    state.edit(pod.uid, Save::Now, |pod| pod.overrides.begin_waking());
    desired::set(state, pod.uid, parking.earlier.clone(), author, None, now);
    Ok(())
}
