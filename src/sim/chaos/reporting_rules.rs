//! What must hold of the limits that a client is shown.

use super::Chaos;
use super::rules::{Broken, is_in_force, require};
use crate::host::cgroup::ChainReader;
use crate::host::effective::read_chains;
use crate::model::fixtures::MI;
use crate::model::{File, Outcome, Pod, Resource, Value};
use crate::sim::chain::{ABOVE_ROOT, SLICE, payload_of};
use crate::sim::process::cgroup_name;

impl Chaos {
    /// Applied means that the workload can use it, or that the limit in its way is named. The daemon reads
    /// those limits for each reply, so someone changes one before each check.
    pub(super) fn check_effective_limits(&mut self) -> Result<(), Broken> {
        let is_applied = |pod: &Pod| {
            pod.outcome() == Outcome::Applied
                && !pod.is_ending()
                && is_in_force(&self.sim, pod, &pod.status.actuated)
        };
        for pod in self.sim.node().pods().filter(|pod| is_applied(pod)).cloned().collect::<Vec<_>>() {
            self.set_another_limit(&pod);
            let chains = read_chains(&self.sim.host, &pod, &mut ChainReader::default());
            for (index, chain) in chains.iter().enumerate() {
                let shown = pod.effective_limits(&pod.status.actuated, index, chain.as_ref().unwrap());
                let cgroup = cgroup_name(&pod, index);
                for resource in Resource::ALL {
                    let Some(lowest) = self.sim.kernel.state().lowest_limit(&cgroup, resource) else {
                        continue;
                    };
                    let is_named = shown.tighter.iter().any(|tighter| tighter.limit == lowest);
                    let request = pod.status.actuated.containers[index].request(resource);
                    let is_true = match shown.limits[resource] {
                        None => lowest.cgroup.ends_with(ABOVE_ROOT) && request <= lowest.amount,
                        // The kernel's own value may be rounded up.
                        Some(limit) => limit <= lowest.amount && (limit == lowest.amount || !is_named),
                    };
                    require!(is_true, "effective limits: {cgroup} is shown {shown:?} under {lowest:?}");
                    let granted = pod.status.actuated.containers[index].limit(resource);
                    let is_lower = granted.is_some_and(|granted| lowest.amount < granted);
                    require!(is_named || !is_lower, "effective limits: {lowest:?} is not named to {cgroup}");
                    self.rules.reached.count("tighter limits that are named", is_named);
                }
            }
        }
        Ok(())
    }

    /// Once all has settled, the actual limits of each pod are the kernel's, whoever has set them.
    pub(super) fn check_actual_limits(&self) -> Result<(), Broken> {
        for pod in
            self.sim.node().pods().filter(|pod| !pod.is_ending() && pod.status.containers[0].is_running())
        {
            require!(is_in_force(&self.sim, pod, pod.actual()), "actual limits: {pod:?}");
        }
        Ok(())
    }

    fn set_another_limit(&mut self, pod: &Pod) {
        let random = &mut self.random_for_limits;
        let cgroups = [ABOVE_ROOT.to_owned(), SLICE.to_owned(), payload_of(&cgroup_name(pod, 0))];
        let (file, number) = match random.u8(..3) {
            0 => (File::CpuMax, random.u64(1..20) * 10_000),
            1 => (File::MemoryMax, random.u64(1..10) * 100 * MI),
            _ => (File::MemoryHigh, random.u64(1..10) * 100 * MI),
        };
        let value = if random.bool() { Value::Number(number) } else { Value::Max };
        self.sim.kernel.state().set(&cgroups[random.usize(..cgroups.len())], file, value);
    }
}
