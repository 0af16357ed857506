//! What the node has, and how it is configured to share it.

use crate::model::{Amounts, Pod, Protection, QosClass, ThrottlingFactor};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct NodePolicy {
    pub capacity: Amounts,
    /// What pods may request in total.
    pub allocatable: Amounts,
    pub page_size: u64,
}

impl NodePolicy {
    pub(super) fn protection(&self, pod: &Pod) -> Protection {
        match pod.qos {
            QosClass::BestEffort => Protection::None,
            _ => pod.policy().protection.unwrap_or(Protection::None),
        }
    }

    pub(super) fn throttling(&self, pod: &Pod) -> Option<ThrottlingFactor> {
        pod.policy().throttling.flatten()
    }
}
