//! Reads what bounds the containers of a pod. The kernel tells nobody when a limit above a cgroup
//! changes, so this is read for each reply, and never stored.

use super::Host;
use super::cgroup::{ChainReader, is_leaf};
use super::workload::cgroup_path;
use crate::model::{Level, LimitChain, Pod};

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

/// Whether [`read_chains`] takes less time than waking a thread. The files above resizelet's root are open already,
/// so what is left is to walk the cgroups below each container.
pub fn are_chains_quick_to_read(host: &dyn Host, pod: &Pod) -> bool {
    let has_none_below = |index| is_leaf(&cgroup_path(host.root(), pod, Level::Container(index)));
    pod.capabilities().in_cgroup_root && pod.container_indices().all(has_none_below)
}
