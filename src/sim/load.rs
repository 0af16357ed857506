//! What the processes in a fake cgroup do with memory as time passes.

use std::time::Duration;

use super::kernel::State;
use crate::model::fixtures::MI;
use crate::model::{File, Value};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Load {
    #[default]
    Steady,
    /// Has `bytes` for the last quarter of each period, and nothing before.
    Swing {
        bytes: u64,
        period: Duration,
    },
    Climb {
        bytes_per_second: u64,
        up_to: u64,
    },
    /// Takes this much as soon as it may. At a `memory.high` it still takes `leak` bytes a second.
    Leap {
        bytes: u64,
        leak: u64,
    },
    /// Fills all the room that it has with cache.
    Stream,
    /// Waits for the disk while it has room for less cache than this.
    NeedCache {
        bytes: u64,
    },
    /// Makes `read` calls on this much data. What does not fit the cache is read again, so much at each wait.
    Read {
        bytes: u64,
        bytes_per_wait: u64,
    },
}

impl State {
    pub fn pass(&mut self, time: Duration) {
        self.clock += time;
        let busy =
            self.cgroups.iter().filter(|(name, cgroup)| cgroup.load != Load::Steady && !self.is_frozen(name));
        for name in busy.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.work(&name, time);
            self.count_memory_events(&name);
        }
    }

    /// Gives a container that much anonymous memory, as far as its limits and the pod's allow.
    /// `memory.high` stalls it just above the value.
    pub fn want(&mut self, name: &str, bytes: u64) {
        let (most, stalls_at) =
            (self.room(name, File::MemoryMax), self.room(name, File::MemoryHigh).saturating_add(MI));
        if bytes.min(stalls_at) > most && !self.outgrown.iter().any(|earlier| earlier == name) {
            self.outgrown.push(name.to_owned());
        }
        let own = self.cgroup(name);
        own.anonymous = bytes.min(stalls_at.max(own.anonymous)).min(most);
        own.cache = own.cache.min(most.min(stalls_at).saturating_sub(own.anonymous));
        own.peak = own.peak.max(own.total());
        self.count_memory_events(name);
    }

    /// Whether time must pass in small steps, for a workload to meet its brake when it would.
    pub fn has_watched_load(&self) -> bool {
        self.cgroups.values().any(|cgroup| cgroup.watcher.is_some())
            && self.cgroups.values().any(|cgroup| match cgroup.load {
                Load::Leap { bytes, .. } | Load::Climb { up_to: bytes, .. } => cgroup.anonymous < bytes,
                load => load != Load::Steady,
            })
    }

    /// A container that allocates counts an event in each cgroup that is at its `memory.high`.
    fn count_memory_events(&mut self, name: &str) {
        for cgroup in [name, name.split('/').next().unwrap()] {
            if Value::Number(self.usage(cgroup).total) >= self.cgroup(cgroup).values[File::MemoryHigh] {
                let watcher = self.cgroup(cgroup).watcher.take();
                self.memory_events.extend(watcher);
            }
        }
    }

    /// The anonymous memory that `file` leaves room for.
    fn room(&mut self, name: &str, file: File) -> u64 {
        let (pod, own) = (name.split('/').next().unwrap(), self.cgroup(name).anonymous);
        let mut under = |cgroup| {
            let cap = self.cgroup(cgroup).values[file].number().unwrap_or(u64::MAX);
            cap.saturating_sub(self.usage(cgroup).pinned() - own)
        };
        under(name).min(under(pod))
    }

    fn work(&mut self, name: &str, time: Duration) {
        let over_time = |per_second: u64| per_second * u64::try_from(time.as_millis()).unwrap() / 1000;
        let room = self.room(name, File::MemoryMax).min(self.room(name, File::MemoryHigh)).min(4096 * MI);
        let most = self.room(name, File::MemoryMax);
        let (clock, own) = (self.clock, self.cgroup(name));
        let cache_room = room.saturating_sub(own.anonymous);
        match own.load {
            Load::Steady => {}
            Load::Swing { bytes, period } => {
                if time >= period {
                    self.want(name, bytes);
                }
                let is_up = clock.as_millis() % period.as_millis() >= period.as_millis() * 3 / 4;
                self.want(name, if is_up { bytes } else { 0 });
            }
            Load::Climb { bytes_per_second, up_to } => {
                let wanted = (own.anonymous + over_time(bytes_per_second)).min(up_to);
                self.want(name, wanted);
            }
            Load::Leap { bytes, leak } => {
                let leaked = (own.anonymous + over_time(leak)).min(bytes);
                own.anonymous = own.anonymous.max(leaked.min(most));
                if leaked > most && !self.outgrown.iter().any(|earlier| earlier == name) {
                    self.outgrown.push(name.to_owned());
                }
                self.want(name, bytes);
            }
            Load::Stream => own.cache = cache_room,
            Load::Read { bytes, bytes_per_wait } => {
                own.cache = cache_room.min(bytes);
                if own.cache < bytes {
                    own.thread_waits += over_time(200);
                    own.memory_pressure.refaults += over_time(200) * bytes_per_wait / 4096;
                    own.memory_pressure.refaulted_bytes += over_time(200) * bytes_per_wait;
                    *own.memory_pressure.stalled_micros.get_or_insert(0) += over_time(400_000);
                }
            }
            Load::NeedCache { bytes } => {
                own.cache = cache_room.min(bytes);
                if own.cache < bytes {
                    own.memory_pressure.refaults += over_time(5000);
                    own.memory_pressure.major_faults += over_time(5000);
                    *own.memory_pressure.stalled_micros.get_or_insert(0) += over_time(400_000);
                }
            }
        }
    }
}
