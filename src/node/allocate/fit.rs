//! Whether a size fits on the node. Nothing here changes anything.

use super::adoption::check_owner_supports_desired;
use crate::model::{AdmissionFailure, Amounts, Pod, Precedence, Resource, Shortfall, Sizing, Sums};
use crate::node::state::State;

/// Checks that a pod which holds `held` may hold `wanted`. Only what grows is checked, so a pod on
/// an overcommitted node can still shrink.
pub fn check_room(
    state: &State,
    held: Amounts,
    wanted: Amounts,
    precedence: Precedence,
) -> Result<(), AdmissionFailure> {
    let reserved = reserved_against(state, precedence);
    let charged = state.ledger().charged();
    let shortfalls: Vec<Shortfall> = (Resource::ALL.into_iter())
        .filter(|&resource| wanted[resource] > held[resource])
        .map(|resource| Shortfall {
            resource,
            requested: wanted[resource],
            used: (charged[resource] - held[resource]).saturating_add(reserved[resource]),
            reserved: reserved[resource],
            leftovers: match resource {
                Resource::Memory => state.ledger().leftovers().to_vec(),
                Resource::Cpu => Vec::new(),
            },
            allocatable: state.policy().allocatable[resource],
        })
        .filter(|shortfall| shortfall.missing() > 0)
        .collect();
    let oversized: Vec<Shortfall> =
        shortfalls.iter().filter(|short| short.requested > short.allocatable).cloned().collect();
    if !oversized.is_empty() {
        Err(AdmissionFailure::Infeasible(oversized))
    } else if !shortfalls.is_empty() {
        Err(AdmissionFailure::Deferred(shortfalls))
    } else {
        Ok(())
    }
}

/// Checks that the pod has room to be allocated `sizing`, besides what a handover has brought it so far.
pub fn check_allocation(state: &State, pod: &Pod, sizing: Sizing) -> Result<(), AdmissionFailure> {
    let mut allocated = pod.clone();
    allocated.admission.allocated = sizing;
    check_room(state, pod.admission.charged, allocated.charge_when_actuated(), pod.precedence())
}

/// The room that a pod of this precedence may not take, because it is reserved for others.
pub fn reserved_against(state: &State, precedence: Precedence) -> Amounts {
    let binding = state.ledger().reserved().filter(|other| other.precedence().binds(precedence));
    Sums::of(binding.map(|other| other.desired_increase())).capped()
}

/// Checks that the pod's desired size could be allocated now.
pub fn check_desired(state: &State, pod: &Pod) -> Result<(), AdmissionFailure> {
    check_owner_supports_desired(state.policy(), pod)?;
    check_restarts_are_possible(pod)?;
    let wanted = pod.intent.desired.requests(&pod.spec);
    match check_room(state, pod.admission.charged, wanted, pod.precedence()) {
        infeasible @ Err(AdmissionFailure::Infeasible(_)) => infeasible,
        room => check_lender_has_shrunk(state, pod).and(room),
    }
}

/// Returns a stored failure with the figures of this moment. They move with every other pod, so
/// they are worked out when they are asked for.
pub fn current_failure(state: &State, pod: &Pod, stored: &AdmissionFailure) -> AdmissionFailure {
    check_desired(state, pod).err().unwrap_or_else(|| stored.clone())
}

/// resizelet cannot restart processes that someone else has put into a container's cgroup.
fn check_restarts_are_possible(pod: &Pod) -> Result<(), AdmissionFailure> {
    for (index, container) in pod.spec.containers.iter().enumerate() {
        let allocated = &pod.admission.allocated.with_inherited_limits(index);
        let desired = &pod.intent.desired.with_inherited_limits(index);
        if pod.status.containers[index].occupied
            && pod.overrides.parking.is_none()
            && container.restarts_between(allocated, desired)
        {
            return Err(AdmissionFailure::Unrestartable(container.name.clone()));
        }
    }
    Ok(())
}

/// A pod that borrows from a named lender takes no other room.
fn check_lender_has_shrunk(state: &State, pod: &Pod) -> Result<(), AdmissionFailure> {
    let Some(handover) = pod.awaited_handover().filter(|handover| handover.exclusive) else {
        return Ok(());
    };
    let lender = state.ledger().get(handover.giver);
    let obstacle = lender.and_then(|lender| lender.obstacle()).map(ToString::to_string);
    Err(AdmissionFailure::AwaitsLender { lender: handover.giver_key.clone(), obstacle })
}
