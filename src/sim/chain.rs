//! The cgroups around a container's, whose limits someone else sets. They bound what the fake kernel says
//! that a container can use, and no load runs into them.

use super::kernel::State;
use super::owner::is_owners_cgroup;
use crate::model::{CgroupLimit, File, LimitChain, LimitFile, Resource, Subtree};

/// It lies above resizelet's cgroup root.
pub const ABOVE_ROOT: &str = "/above-root";
/// It lies above every unit.
pub const SLICE: &str = "/slice";

/// If this child of a container's cgroup exists, it holds all the container's processes.
pub fn payload_of(cgroup: &str) -> String {
    format!("/payload/{cgroup}")
}

fn ancestor_of(cgroup: &str) -> &'static str {
    if is_owners_cgroup(cgroup) { SLICE } else { ABOVE_ROOT }
}

impl State {
    pub fn limit_chain(&self, cgroup: &str) -> LimitChain {
        let payload = payload_of(cgroup);
        let child =
            Subtree { limits: self.limits_of(&payload), has_other_processes: true, children: Vec::new() };
        let children = Vec::from_iter(self.has(&payload).then_some(child));
        LimitChain {
            above: self.limits_of(ancestor_of(cgroup)),
            own: Subtree {
                limits: self.limits_of(cgroup),
                has_other_processes: children.is_empty(),
                children,
            },
        }
    }

    /// The lowest limit on a container's processes, in millicores or bytes, with the cgroup that has it.
    /// A container's own `memory.high` is left out, because the pod has asked for it.
    pub fn lowest_limit(&self, cgroup: &str, resource: Resource) -> Option<CgroupLimit> {
        let own = self.limits_of(cgroup).into_iter().filter(|limit| limit.file != LimitFile::MemoryHigh);
        let all = own.chain(self.limits_of(ancestor_of(cgroup))).chain(self.limits_of(&payload_of(cgroup)));
        all.filter(|limit| limit.file.resource() == resource).min_by_key(|limit| limit.amount)
    }

    fn limits_of(&self, name: &str) -> Vec<CgroupLimit> {
        let Some(cgroup) = self.cgroups.get(name) else { return Vec::new() };
        let high = cgroup.mark.map_or(cgroup.values[File::MemoryHigh], |mark| mark.before);
        let high = cgroup.brake_mark.unwrap_or(high);
        let amounts = [
            (LimitFile::CpuMax, cgroup.values[File::CpuMax].number().map(|quota| quota / 100)),
            (LimitFile::MemoryMax, cgroup.values[File::MemoryMax].number()),
            (LimitFile::MemoryHigh, high.number()),
        ];
        let limit = |(file, amount): (_, Option<u64>)| {
            Some(CgroupLimit { cgroup: name.into(), file, amount: amount? })
        };
        amounts.into_iter().filter_map(limit).collect()
    }
}
