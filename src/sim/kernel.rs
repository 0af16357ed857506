//! Cgroups in memory. Like the real ones, they take any limit and kill to meet it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use nix::errno::Errno;

use crate::actuate::{PodCgroups, Tiers};
use crate::cgroup::{Cgroup, Error};
use crate::model::{File, FileValues, MemoryUsage, Pod, Value};

#[derive(Default)]
pub struct FakeCgroup {
    pub values: FileValues,
    pub anonymous: u64,
    pub shared: u64,
    pub cache: u64,
    /// The part of `cache` that reclaim fails to free.
    pub stuck_cache: u64,
    pub frozen: bool,
    pub unreadable: bool,
    pub oom_score_adj: Option<i32>,
}

/// Cgroups are named `web` for a pod, `web/c0` for a container, and `/root` for the shared ones.
#[derive(Default)]
pub struct State {
    cgroups: HashMap<String, FakeCgroup>,
    /// Each write, as `web/c0 cpu.max 50000`.
    pub writes: Vec<String>,
    /// This many writes to pods succeed, and then one fails.
    pub writes_until_failure: Option<usize>,
    /// The cgroups whose limit went below what they could give back.
    pub killed: Vec<String>,
}

impl State {
    pub fn cgroup(&mut self, name: &str) -> &mut FakeCgroup {
        self.cgroups.entry(name.to_owned()).or_default()
    }

    pub fn has(&self, name: &str) -> bool {
        self.cgroups.contains_key(name)
    }

    pub fn remove(&mut self, name: &str) {
        self.cgroups.retain(|path, _| !is_within(path, name));
    }

    fn subtree(&mut self, name: &str) -> impl Iterator<Item = &mut FakeCgroup> {
        self.cgroups.iter_mut().filter(move |(path, _)| is_within(path, name)).map(|(_, cgroup)| cgroup)
    }

    fn usage(&mut self, name: &str) -> MemoryUsage {
        self.subtree(name).fold(MemoryUsage::default(), |sum, cgroup| MemoryUsage {
            total: sum.total + cgroup.anonymous + cgroup.shared + cgroup.cache,
            anonymous: sum.anonymous + cgroup.anonymous,
            shared: sum.shared + cgroup.shared,
            ..sum
        })
    }
}

fn is_within(path: &str, ancestor: &str) -> bool {
    path.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[derive(Clone, Default)]
pub struct Kernel(Arc<Mutex<State>>);

impl Kernel {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn file(&self, cgroup: &str, file: File) -> String {
        self.state().cgroups[cgroup].values[file].to_string()
    }

    /// The writes to pods and containers since the last call.
    pub fn take_writes(&self) -> Vec<String> {
        std::mem::take(&mut self.state().writes).into_iter().filter(|write| !write.starts_with('/')).collect()
    }

    fn open(&self, name: String) -> Box<dyn Cgroup> {
        self.state().cgroup(&name);
        Box::new(Open { kernel: self.clone(), name })
    }

    pub fn ensure(&self, pod: &Pod) -> PodCgroups {
        let containers = pod
            .spec
            .containers
            .iter()
            .map(|container| self.open(format!("{}/{}", pod.key.name, container.name)));
        PodCgroups { pod: self.open(pod.key.name.clone()), containers: containers.collect() }
    }

    pub fn tiers(&self) -> Tiers {
        let [root, burstable, best_effort] =
            ["/root", "/burstable", "/besteffort"].map(|name| self.open(name.into()));
        Tiers::new(root, burstable, best_effort)
    }
}

struct Open {
    kernel: Kernel,
    name: String,
}

impl Open {
    fn error(&self, errno: Errno) -> Error {
        Error::Io { action: "use".into(), path: self.name.clone().into(), cause: errno.into() }
    }

    fn state(&self) -> Result<MutexGuard<'_, State>, Error> {
        Some(self.kernel.state())
            .filter(|state| state.has(&self.name))
            .ok_or_else(|| self.error(Errno::ENOENT))
    }
}

impl Cgroup for Open {
    fn read(&self, file: File) -> Result<Value, Error> {
        Ok(self.state()?.cgroup(&self.name).values[file])
    }

    fn write(&self, file: File, value: Value) -> Result<(), Error> {
        let mut state = self.state()?;
        if let Some(left) = state.writes_until_failure.filter(|_| !self.name.starts_with('/')) {
            state.writes_until_failure = left.checked_sub(1);
            if left == 0 {
                return Err(self.error(Errno::EIO));
            }
        }
        state.writes.push(format!("{} {file} {value}", self.name));
        state.cgroup(&self.name).values[file] = value;
        if file == File::MemoryMax && value < Value::Number(state.usage(&self.name).pinned()) {
            state.killed.push(self.name.clone());
        }
        Ok(())
    }

    fn memory_usage(&self) -> Result<MemoryUsage, Error> {
        let mut state = self.state()?;
        if state.cgroup(&self.name).unreadable {
            Err(self.error(Errno::EIO))
        } else {
            Ok(state.usage(&self.name))
        }
    }

    fn is_frozen(&self) -> Result<bool, Error> {
        Ok(self.state()?.cgroup(&self.name).frozen)
    }

    fn reclaim(&self, mut bytes: u64) -> Result<(), Error> {
        for cgroup in self.state()?.subtree(&self.name) {
            let freed = bytes.min(cgroup.cache - cgroup.stuck_cache);
            cgroup.cache -= freed;
            bytes -= freed;
        }
        Ok(())
    }

    fn set_oom_score_adj(&self, score: i32) -> Result<(), Error> {
        self.state()?.cgroup(&self.name).oom_score_adj = Some(score);
        Ok(())
    }
}
