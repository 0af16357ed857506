//! Reads what bounds the containers of a pod. The kernel tells nobody when a limit above a cgroup
//! changes, so this is read for each reply, and never stored.

use super::Host;
use super::cgroup::ChainReader;
use crate::model::{LimitChain, Pod};

/// The chain of each container, or why it cannot be read. A pod without cgroups has none.
pub type Chains = Vec<Result<LimitChain, String>>;

pub fn read_chains(host: &dyn Host, pod: &Pod, reader: &mut ChainReader) -> Chains {
    if pod.status.finished_at.is_some() || pod.is_awaited() {
        return Vec::new();
    }
    let workload = host.workload(pod);
    let read = |index| workload.limit_chain(index, reader).map_err(|error| error.to_string());
    pod.container_indices().map(read).collect()
}
