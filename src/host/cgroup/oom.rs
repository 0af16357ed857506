//! Recovers the count of OOM kills of a cgroup that has been removed. An owner removes a cgroup within
//! milliseconds of a kill, but the parent's counter includes its children's, and keeps them.

use std::collections::BTreeMap;
use std::os::unix::fs::DirEntryExt;
use std::path::Path;

use super::{Dir, Error, optional};

/// The counts of killed processes in a cgroup and in each of its children, at one moment.
#[derive(Debug, Clone)]
pub struct OomCounters {
    inode: u64,
    total: u64,
    by_child_inode: BTreeMap<u64, u64>,
}

impl OomCounters {
    /// The children's counters are read only if the total has changed since `earlier`. Returns `None` if
    /// the cgroup has no counter, as at the top of the hierarchy, or if a kill comes in between.
    pub fn read(path: &Path, earlier: Option<&Self>) -> Result<Option<Self>, Error> {
        let Some(dir) = optional(Dir::open(path))? else { return Ok(None) };
        let (inode, Some(total)) = (dir.inode()?, optional(dir.oom_kills())?) else { return Ok(None) };
        let unchanged = earlier.filter(|earlier| (earlier.inode, earlier.total) == (inode, total));
        let mut by_child_inode = BTreeMap::new();
        for entry in dir.child_entries()? {
            let kills = match unchanged {
                Some(earlier) => Some(earlier.by_child_inode.get(&entry.ino()).copied().unwrap_or(0)),
                None => optional(Dir::open(&entry.path()).and_then(|child| child.oom_kills()))?,
            };
            by_child_inode.extend(kills.map(|kills| (entry.ino(), kills)));
        }
        Ok((dir.oom_kills()? == total).then_some(Self { inode, total, by_child_inode }))
    }

    /// The last count of a child that has been removed by the time of `later`. Returns `None` if the kills
    /// since may have been in another child that is gone too.
    pub fn last_count_of(&self, child_inode: u64, later: &Self) -> Option<u64> {
        let known = |inode| self.by_child_inode.get(inode).copied();
        let in_remaining: u64 = (later.by_child_inode.iter())
            .map(|(inode, kills)| kills.saturating_sub(known(inode).unwrap_or(0)))
            .sum();
        let in_removed = later.total.checked_sub(self.total)?.checked_sub(in_remaining)?;
        let removed = self.by_child_inode.keys().filter(|inode| !later.by_child_inode.contains_key(inode));
        let is_certain = self.inode == later.inode && (in_removed == 0 || removed.eq([&child_inode]));
        known(&child_inode).filter(|_| is_certain).map(|kills| kills + in_removed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counters(total: u64, children: &[(u64, u64)]) -> OomCounters {
        OomCounters { inode: 100, total, by_child_inode: children.iter().copied().collect() }
    }

    #[test]
    fn a_kill_is_put_down_to_a_removed_child_only_if_no_other_can_have_had_it() {
        let before = counters(9, &[(1, 2), (2, 3)]);
        for (later, expected) in [
            (counters(10, &[(2, 3)]), Some(3)),
            (counters(10, &[(2, 4)]), Some(2)),
            (counters(10, &[(2, 3), (3, 1)]), Some(2)),
            (counters(9, &[]), Some(2)),
            (counters(10, &[]), None),
            (OomCounters { inode: 101, ..counters(10, &[(2, 3)]) }, None),
        ] {
            assert_eq!(before.last_count_of(1, &later), expected, "{later:?}");
        }
    }
}
