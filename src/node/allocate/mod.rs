//! Who gets room. These decisions rest on requests alone, and never on live usage.

pub mod admission;
pub mod adoption;
pub mod fit;
pub mod namespace_rules;
pub mod preemption;
pub mod queue;
pub mod resize_events;
mod scheduler_session;

pub use scheduler_session::SchedulerConnection;
