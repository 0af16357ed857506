//! Room on its way from one pod to another and back.

use std::sync::Arc;

use super::debts::{self, Debt};
use super::desired;
use crate::model::{
    Amounts, Author, EventReason, Handover, Invalid, Loan, Pod, PodKey, Resource, Sizing, Uid,
};
use crate::node::allocate::fit;
use crate::node::allocate::namespace_rules::{self, Giver};
use crate::node::now::Now;
use crate::node::refusal::{Preconditions, Refusal};
use crate::node::state::{Save, State};

/// A loan that has passed every check.
pub struct CheckedLoan {
    lender: Arc<Pod>,
    lender_keeps: Sizing,
    loan: Loan,
}

impl CheckedLoan {
    pub fn giver(&self) -> Giver<'_> {
        Giver { pod: &self.lender, shrinks_to: &self.lender_keeps }
    }
}

/// Checks that `lender` can give what `pod` needs for `sizing`. It returns `None` if nothing is to
/// be taken, because the request is a repeat or is Infeasible.
pub fn check(
    state: &State,
    pod: &Pod,
    sizing: &Sizing,
    lender: &PodKey,
) -> Result<Option<CheckedLoan>, Refusal> {
    let lender = state.find_changeable(lender, Preconditions::default())?;
    let refuse = |pod: &Pod, why: &str| Err(Invalid(why.to_owned()).within(&pod.key).into());
    let has = pod.without_boost(&pod.admission.allocated).requests(&pod.spec);
    let amounts = sizing.requests(&pod.spec).saturating_sub(has);
    let is_repeat = *sizing == pod.intent.desired
        && (pod.admission.pending.is_none() || !pod.overrides.lenders.is_empty());

    if lender.uid == pod.uid {
        return refuse(pod, "it cannot take room from itself");
    } else if is_repeat {
        return Ok(None);
    } else if amounts == Amounts::default() {
        return refuse(pod, "the resize raises no request, so there is nothing to take from another pod");
    } else if lender.overrides.parking.is_some() || lender.overrides.timed.is_some() {
        return refuse(&lender, "it can lend nothing while it is parked or has a timed resize");
    } else if lender.admission.pending.is_some() || lender.obstacle().is_some() {
        return refuse(&lender, "it can lend nothing while a resize of its own is pending or held");
    } else if amounts.memory > 0 && lender.overrides.grown.is_some() {
        return refuse(&lender, "it can lend no memory while it has grown above its base");
    }
    if fit::check_desired(state, &pod.with_desired(sizing.clone()))
        .is_err_and(|failure| !failure.is_deferred())
    {
        return Ok(None);
    }

    let loan = Loan::new(&lender, pod, amounts).map_err(|why| why.within(&lender.key))?;
    let lender_keeps = loan.taken_from(&lender.intent.desired);
    namespace_rules::check_resize(state, &lender, &loan.taken_from(lender.base()))?;
    if let Err(failure) = fit::check_desired(state, &lender.with_desired(lender_keeps.clone())) {
        return refuse(&lender, &format!("it cannot give that up: {failure}"));
    }
    let freed =
        lender.intent.desired.requests(&lender.spec).saturating_sub(lender_keeps.requests(&lender.spec));
    if freed != amounts {
        return refuse(
            &lender,
            "an init container sets the room that it holds, so shrinking frees too little",
        );
    }
    Ok(Some(CheckedLoan { lender, lender_keeps, loan }))
}

/// Shrinks the lender, and returns what the borrower has to wait for.
pub fn begin(
    state: &mut State,
    borrower: &Pod,
    checked: CheckedLoan,
    author: &Arc<Author>,
    now: Now,
) -> Handover {
    let CheckedLoan { lender, lender_keeps, loan } = checked;
    let handover = Handover {
        giver: lender.uid,
        giver_key: lender.key.clone(),
        goal: lender_keeps.requests(&lender.spec),
        awaited: loan.amounts,
        received: Amounts::default(),
        exclusive: true,
    };
    let amounts = loan.amounts.in_words();
    state.record_by(
        author,
        &lender,
        EventReason::Lent,
        format!("it gives {amounts} to {}", borrower.key),
        now,
    );
    let message = format!("it takes {amounts} from {}", lender.key);
    state.record_by(author, borrower, EventReason::Borrowed, message, now);
    let base = loan.taken_from(lender.base());
    debts::record(state, lender.uid, loan);
    let author = Arc::new(Author { reason: format!("room for {}", borrower.key), ..Author::clone(author) });
    desired::set(state, lender.uid, base, &author, None, now);
    handover
}

/// Gives each lender its room back. The borrower must have its new desired size by now.
pub fn repay(state: &mut State, borrower: Uid, debts: Vec<Debt>, now: Now) {
    for Debt { lender, loan } in debts {
        let (Some(borrower), Some(lender)) = (state.pod(borrower), state.pod(lender)) else { continue };
        if lender.is_ending() {
            continue;
        }
        let amounts = loan.amounts.in_words();
        let sizing = loan.given_back_to(lender.base());
        let giver = Giver { pod: &borrower, shrinks_to: &borrower.intent.desired };
        if let Err(why) =
            namespace_rules::check_quotas(state, &lender, &lender.with_growth(&sizing), Some(giver))
        {
            let message = format!("it does not get {amounts} back from {}: {why}", borrower.key);
            state.record(&lender, EventReason::NotGivenBack, message, now);
            continue;
        }
        let goal = room_wanted(&borrower);
        let released = borrower.admission.charged.saturating_sub(goal);
        let handover = Handover {
            giver: borrower.uid,
            giver_key: borrower.key.clone(),
            goal,
            awaited: Amounts::from_fn(|resource| loan.amounts[resource].min(released[resource])),
            received: Amounts::default(),
            // A borrower whose decrease is held must not keep the lender from room that is free.
            exclusive: false,
        };
        let author = Author::node(format!("{} gives back {amounts}", borrower.key));
        desired::set(state, lender.uid, sizing, &author, Some(handover), now);
    }
}

/// Charges each receiver what its giver has released. This must run before anyone else can be
/// admitted into room that has come free.
pub fn collect_handovers(state: &mut State, now: Now) {
    for pod in state.ledger().receiving().cloned().collect::<Vec<_>>() {
        let Some(before) = pod.awaited_handover() else { continue };
        let handover = advanced(state, &pod, before);
        if handover != *before {
            state.edit(pod.uid, Save::Now, |pod| {
                pod.admission.handover = Some(Box::new(handover));
                pod.raise_charge();
            });
            desired::admit(state, pod.uid, now);
            desired::start_timer_if_size_is_unchanged(state, &pod, now);
        }
    }
}

/// Returns the handover as it stands after what its giver has done so far.
fn advanced(state: &State, receiver: &Pod, handover: &Handover) -> Handover {
    let available = room_available(state, receiver, handover);
    let giver = state.ledger().get(handover.giver);
    let giver_has = giver.map(|giver| giver.admission.charged).unwrap_or_default();
    let giver_keeps = giver.map(|giver| room_kept(giver, handover)).unwrap_or_default();
    let mut advanced = handover.clone();
    for resource in Resource::ALL {
        if giver_keeps[resource] > handover.goal[resource] {
            // The giver has been resized since, and gives nothing.
            advanced.awaited[resource] = 0;
        } else if giver_has[resource] <= handover.goal[resource] {
            advanced.received[resource] += handover.awaited[resource].min(available[resource]);
            advanced.awaited[resource] = 0;
        }
    }
    advanced
}

/// Preemption does not count on the loan of a lender that stays (see [`Pod::keeps`]). It does count
/// on all other room that is given up, so there reservations come first.
fn room_available(state: &State, receiver: &Pod, handover: &Handover) -> Amounts {
    let is_lent = handover.exclusive
        && state.ledger().get(handover.giver).is_some_and(|lender| {
            !lender.is_ending() && lender.overrides.lent.iter().any(|loan| loan.borrower == receiver.uid)
        });
    let free = state.ledger().free();
    if is_lent { free } else { free.saturating_sub(fit::reserved_against(state, receiver.precedence())) }
}

fn room_wanted(pod: &Pod) -> Amounts {
    if pod.is_ending() { Amounts::default() } else { pod.intent.desired.requests(&pod.spec) }
}

/// A lender's decrease is allocated with the loan. If a later request that is still pending has
/// withdrawn it, there is nothing to wait for, however little that request asks for.
fn room_kept(giver: &Pod, handover: &Handover) -> Amounts {
    let wanted = room_wanted(giver);
    if !handover.exclusive || giver.is_ending() {
        return wanted;
    }
    let allocated = giver.without_boost(&giver.admission.allocated).requests(&giver.spec);
    Amounts::from_fn(|resource| wanted[resource].max(allocated[resource]))
}
