//! The `resizelet-kube` program: an agent on each node of a Kubernetes cluster. The kubelet owns the limits, so the agent
//! changes a size only through a pod's `resize` subresource. It adds the brake, reclaim and the trial.
//!
//! The `guard` is the first process, and starts the rest. `cluster` watches the node's pods, and each annotated one gets a
//! `pod_task`. At each step, `managed_pod` finds the `cgroups`, and each `container` does what its `sizer` decides.
//!
//! `pod`, `policy`, `record`, `sizer`, `growth`, `decrease` and `notice` do no I/O and read no clock.

mod cgroups;
mod cluster;
mod container;
mod decrease;
mod growth;
mod guard;
mod managed_pod;
mod metrics;
mod notice;
mod pod;
mod pod_task;
mod policy;
mod program;
mod record;
mod sizer;

#[cfg(test)]
mod tests;

pub use program::main;
