//! What an operator configures: the node's policy, the rules of namespaces, and the autoscaler's policies.

pub mod access;
pub mod adoption_rule;
pub mod catalog;
pub mod limit_range;
pub mod node;
pub mod quota;
pub mod scaling;
pub mod settings;
