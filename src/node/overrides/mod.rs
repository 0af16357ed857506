//! What changes a pod's size for a while: timed resizes, loans, parking, startup boosts and growth under
//! a memory ceiling.
//!
//! Every change of a desired size, lasting or not, goes through [`desired`].

pub mod boost;
pub mod ceiling;
pub mod debts;
pub mod desired;
pub mod loans;
pub mod parking;
pub mod timed;
