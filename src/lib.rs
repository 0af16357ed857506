//! resizelet changes the CPU and memory of running Linux workloads without restarting them.
//!
//! The crate is its programs and [`v1`], the generated gRPC client. `docs/architecture.md`
//! follows a request through the private modules.

#[cfg(feature = "kubernetes")]
mod agent;
mod autoscaler;
mod cli;
mod config;
mod daemon;
mod formats;
mod host;
mod model;
mod node;
mod scheduler;
#[cfg(test)]
mod sim;
mod sizing;
#[cfg(any(test, fuzzing))]
mod tests;
mod transport;

// This is for `benches/core.rs`, and no part of the public interface.
#[doc(hidden)]
pub use daemon::bench_node::BenchNode;
#[cfg(any(test, fuzzing))]
pub use tests::fuzz;

#[cfg(feature = "kubernetes")]
#[doc(hidden)]
pub use agent::main as kube_main;
#[doc(hidden)]
pub use {
    autoscaler::main as autoscaler_main, cli::main as resizectl_main, daemon::main as resizelet_main,
    scheduler::main as scheduler_main,
};

/// The `resizelet.v1` API, generated from `proto/resizelet/v1`.
///
/// Messages gain fields over time, so build them with `..Default::default()`.
#[allow(clippy::all, clippy::pedantic, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("resizelet.v1");
}

#[allow(clippy::all, clippy::pedantic, reason = "generated")]
mod scheduler_v1 {
    tonic::include_proto!("resizelet.scheduler.v1");
}
