//! The `resizelet-autoscaler` program. It resizes pods as the Vertical Pod Autoscaler does, and scales them
//! to zero as KEDA does. It uses only the daemon's public gRPC API.
//!
//! The `controller` gets the pods from `pod_watch` and their usage from `usage_watch`. Each pod's `pod_sampler` joins
//! the two into samples for its `pod_scaler`. There the `recommender` adds a sample to the usage history, and the
//! `updater` chooses an action. The rules for the history are in [`crate::sizing::recommendation`].
//!
//! Only `program`, `controller`, `client`, `long_term`, the two watches, `signal` and `state_file` do I/O or read the
//! clock.

mod ceiling;
mod client;
mod controlled_resource;
mod controller;
mod inputs;
mod long_term;
mod node_snapshot;
mod pod_sampler;
mod pod_scaler;
mod pod_snapshot;
mod pod_watch;
mod program;
mod proposal;
mod recommender;
mod signal;
mod signal_state;
mod state_file;
mod status;
mod updater;
mod usage_watch;

#[cfg(test)]
mod tests;

#[cfg(test)]
pub use program::command;
pub use program::main;

/// The autoscaler sends this name with each request, and recognises its own changes by it.
const CONTROLLER_NAME: &str = "resizelet-autoscaler";
