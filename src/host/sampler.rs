//! Samples cgroups for the usage history. It changes nothing that another reader of them could see.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::cgroup::{Cgroup, Dir, Error, OomCounters, PeakMeter};
use super::descriptors::DescriptorBudget;
use crate::model::{Bucket, Reading};

/// A workload to sample.
pub struct Source {
    pub target: String,
    pub cgroup: PathBuf,
    /// It is a container that resizelet runs, whose cgroup outlasts its restarts and lies in that of its pod.
    pub is_own: bool,
    /// The generation of its pod, if it has one.
    pub generation: Option<u64>,
}

#[derive(Default)]
pub struct Sampler {
    /// The key is the target.
    tracked: HashMap<String, Tracked>,
    /// The counters around the workloads whose owners remove their cgroups.
    parents: HashMap<PathBuf, Parent>,
    /// By inode, the cgroups that have been sampled and still exist. With this, a cgroup that was missing from one
    /// listing, or whose container was renamed, is not taken for a new one.
    seen: HashMap<u64, PathBuf>,
    sampled_at: Option<Instant>,
}

struct Parent {
    counters: OomCounters,
    /// See [`Reading::limit_ooms`].
    limit_ooms: u64,
}

struct Tracked {
    cgroup: PathBuf,
    inode: u64,
    generation: Option<u64>,
    reading: Reading,
    peaks: Peaks,
}

/// How the highest usage between two samples is found.
enum Peaks {
    Meter(Box<dyn PeakMeter>),
    /// A kernel that cannot reset `memory.peak` shows only the peaks that are higher than all before.
    Lifetime(Option<u64>),
}

impl Peaks {
    fn take(&mut self, dir: &Dir) -> Result<Option<u64>, Error> {
        match self {
            Self::Meter(meter) => meter.take().map(Some),
            Self::Lifetime(known) => {
                let earlier = std::mem::replace(known, dir.lifetime_peak()?);
                Ok(known.filter(|_| *known > earlier))
            }
        }
    }
}

impl Sampler {
    pub fn age(&self) -> Option<Duration> {
        self.sampled_at.map(|at| at.elapsed())
    }

    /// Returns each target's usage since the last call. A cgroup that cannot be read is left out.
    pub fn sample(&mut self, sources: &[Source]) -> Vec<(String, Bucket)> {
        let elapsed = self.age();
        self.sampled_at = Some(Instant::now());
        let earlier_parents = self.read_parents(sources);
        let mut earlier = std::mem::take(&mut self.tracked);
        let most_meters = DescriptorBudget::of_this_process().peak_meters;
        let mut buckets = Vec::new();
        for source in sources {
            let Ok((dir, inode)) =
                Dir::open(&source.cgroup).and_then(|dir| dir.inode().map(|inode| (dir, inode)))
            else {
                continue;
            };
            let Ok(reading) = read(&dir, source) else { continue };
            let is_known = earlier.get(&source.target).is_some_and(|known| known.inode == inode);
            let (peaks, bucket) = match (is_known.then(|| earlier.remove(&source.target)).flatten(), elapsed)
            {
                (Some(mut known), Some(elapsed)) => {
                    let peak = known.peaks.take(&dir).unwrap_or_default();
                    let mut bucket = reading.bucket_since(&known.reading, elapsed, peak);
                    let generations =
                        source.generation.zip(known.generation).map(|(new, old)| new.saturating_sub(old));
                    bucket.resizes = bucket.resizes.max(generations.unwrap_or(0));
                    (known.peaks, bucket)
                }
                _ => {
                    let peak = dir.lifetime_peak().unwrap_or_default();
                    let meter = (self.tracked.len() < most_meters).then(|| dir.peak_meter()).flatten();
                    // The peak and the kills of a cgroup that is not new may be of any age.
                    let is_new = elapsed.is_some() && !self.seen.contains_key(&inode);
                    let bucket = if is_new { reading.bucket_since_start(peak) } else { reading.bucket() };
                    (meter.map_or(Peaks::Lifetime(peak), Peaks::Meter), bucket)
                }
            };
            let tracked = Tracked {
                cgroup: source.cgroup.clone(),
                inode,
                generation: source.generation,
                reading,
                peaks,
            };
            self.tracked.insert(source.target.clone(), tracked);
            buckets.push((source.target.clone(), bucket));
        }
        self.note_seen();
        let last_kills = earlier
            .into_iter()
            .filter_map(|(target, gone)| Some((target, self.last_kills(&gone, &earlier_parents)?)));
        last_kills.chain(buckets).collect()
    }

    fn note_seen(&mut self) {
        let earlier = std::mem::take(&mut self.seen);
        self.seen = self.tracked.values().map(|known| (known.inode, known.cgroup.clone())).collect();
        for (inode, cgroup) in earlier {
            if !self.seen.contains_key(&inode) && cgroup.metadata().is_ok_and(|dir| dir.ino() == inode) {
                self.seen.insert(inode, cgroup);
            }
        }
    }

    /// Returns the counters that it replaces.
    fn read_parents(&mut self, sources: &[Source]) -> HashMap<PathBuf, Parent> {
        let earlier = std::mem::take(&mut self.parents);
        let present =
            sources.iter().filter(|source| !source.is_own).filter_map(|source| source.cgroup.parent());
        let past = self
            .tracked
            .values()
            .filter_map(|known| known.cgroup.parent())
            .filter(|&path| earlier.contains_key(path));
        let mut parents: Vec<&Path> = present.chain(past).collect();
        parents.sort_unstable();
        parents.dedup();
        for parent in parents {
            if let Ok(Some(counters)) =
                OomCounters::read(parent, earlier.get(parent).map(|known| &known.counters))
                && let Ok((_, limit_ooms)) = Dir::open(parent).and_then(|dir| dir.oom_kills_and_limit_ooms())
            {
                self.parents.insert(parent.to_owned(), Parent { counters, limit_ooms });
            }
        }
        earlier
    }

    /// A kill often ends the workload, and its owner removes the cgroup at once.
    fn last_kills(&self, gone: &Tracked, earlier_parents: &HashMap<PathBuf, Parent>) -> Option<Bucket> {
        let parent = gone.cgroup.parent()?;
        let (before, after) = (earlier_parents.get(parent)?, self.parents.get(parent)?);
        let count = before.counters.last_count_of(gone.inode, &after.counters)?;
        let oom_kills = count.saturating_sub(gone.reading.oom_kills);
        (oom_kills > 0)
            .then(|| gone.reading.bucket().with_kills(oom_kills, after.limit_ooms > before.limit_ooms))
    }
}

fn read(dir: &Dir, source: &Source) -> Result<Reading, Error> {
    let mut reading = dir.reading()?;
    if let Some(pod) = source.cgroup.parent().filter(|_| source.is_own) {
        reading.cpu.pod_throttled_periods = Dir::open(pod)?.cpu_stat()?.throttled_periods;
    }
    Ok(reading)
}
