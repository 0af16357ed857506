//! Timed resizes, which revert by themselves, and loans, in which one pod gives part of its allocation to
//! another.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Amounts, Invalid, Level, PerResource, Pod, PodKey, Resource, Role, Sizing, Uid, reject};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timed {
    pub back_to: Sizing,
    pub lasts: Duration,
    /// This is `None` until the resize is allocated.
    pub revert_at: Option<Timestamp>,
}

/// The resources that a lender has given up, and will get back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loan {
    pub borrower: Uid,
    pub borrower_name: String,
    pub levels: PerResource<Level>,
    pub amounts: Amounts,
}

/// Resources that are being transferred from one pod to another. The receiver's charge rises in the same step
/// in which the giver's falls, so no other pod can take them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handover {
    pub giver: Uid,
    pub giver_key: PodKey,
    /// This is the charge that the giver will have after the transfer.
    pub goal: Amounts,
    pub awaited: Amounts,
    pub received: Amounts,
    /// If this is set, the receiver waits for this giver even when the node has other room.
    pub exclusive: bool,
}

impl Handover {
    pub fn is_awaited(&self) -> bool {
        self.awaited != Amounts::default()
    }
}

impl Loan {
    /// Each resource is taken from the pod-level request if there is one, and otherwise from the container
    /// with the largest request.
    pub fn new(lender: &Pod, borrower: &Pod, amounts: Amounts) -> Result<Self, Invalid> {
        let sizing = &lender.intent.desired;
        let levels = PerResource::from_fn(|resource| {
            let candidates = sizing.levels().filter(|&level| match level {
                Level::Pod => sizing.pod.requests[resource].is_some(),
                Level::Container(index) => lender.spec.containers[index].role != Role::Init,
            });
            candidates.rev().max_by_key(|&level| sizing[level].request(resource)).unwrap_or(Level::Pod)
        });
        for resource in Resource::ALL.into_iter().filter(|&resource| amounts[resource] > 0) {
            let request = sizing[levels[resource]].request(resource);
            // Taking everything would leave a limit of zero, which means no limit.
            if request <= amounts[resource] {
                reject!(
                    "it cannot give up {} {resource}: {} requests {}, and must keep some",
                    resource.quantity(amounts[resource]),
                    lender.spec.describe(levels[resource]),
                    resource.quantity(request)
                );
            }
        }
        Ok(Self { borrower: borrower.uid, borrower_name: borrower.key.name.clone(), levels, amounts })
    }

    pub fn taken_from(&self, sizing: &Sizing) -> Sizing {
        self.shift(sizing, u64::saturating_sub)
    }

    pub fn given_back_to(&self, sizing: &Sizing) -> Sizing {
        self.shift(sizing, u64::saturating_add)
    }

    fn shift(&self, sizing: &Sizing, by: fn(u64, u64) -> u64) -> Sizing {
        let mut shifted = sizing.clone();
        for resource in Resource::ALL {
            let own = &mut shifted[self.levels[resource]];
            let values = [&mut own.requests[resource], &mut own.limits[resource]];
            for value in values.into_iter().flatten().filter(|value| **value > 0) {
                *value = by(*value, self.amounts[resource]);
            }
        }
        shifted
    }
}

impl Pod {
    /// Returns what the pod will be charged once its allocation has been applied.
    pub fn charge_when_actuated(&self) -> Amounts {
        let requests = self.admission.allocated.requests(&self.spec);
        let received = self.admission.handover.as_ref().map(|handover| handover.received).unwrap_or_default();
        Amounts::from_fn(|resource| requests[resource].saturating_add(received[resource]))
    }

    pub fn awaited_handover(&self) -> Option<&Handover> {
        self.admission.handover.as_deref().filter(|handover| handover.is_awaited())
    }

    /// Returns the pod's size without a timed resize, parking, a boost, growth or a request that is not admitted.
    /// What the pod has lent is not added back.
    pub fn sizing_without_overrides(&self) -> Sizing {
        match (&self.overrides.timed, &self.overrides.parking) {
            (Some(timed), _) => timed.back_to.clone(),
            (None, Some(_)) => self.unparked_sizing().clone(),
            (None, None) if self.admission.pending.is_some() => self.allocated_base(),
            (None, None) => self.base().clone(),
        }
    }

    /// Returns the size to go back to after a timed resize or parking. It includes what the pod has lent.
    pub fn sizing_to_restore(&self) -> Sizing {
        let mut sizing = self.sizing_without_overrides();
        for loan in &self.overrides.lent {
            sizing = loan.given_back_to(&sizing);
        }
        sizing
    }
}
