//! Records the usage of every workload on the machine. Nothing here runs on the node's thread, and no failure here
//! stops a resize.

mod file;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;

use super::event_loop::Handle;
use super::workloads::Workloads;
use crate::host::Host;
use crate::host::sampler::{Sampler, Source};
use crate::host::workload::Names;
use crate::model::{Bucket, Pod};
use file::HistoryFile;

pub use file::Error;

/// The daemon has enough to do at its start.
const FIRST_SAMPLE_DELAY: Duration = Duration::from_secs(10);
const SAMPLE_INTERVAL: Duration = Duration::from_mins(1);
/// A reader gets a new sample, unless the last is younger than this.
const FRESH_FOR: Duration = Duration::from_secs(5);

pub struct History {
    host: Arc<dyn Host>,
    daemon: Handle,
    recorder: Mutex<Recorder>,
}

/// Keeps the buckets of the present five minutes in memory, and stores them together when that time is over.
struct Recorder {
    sampler: Sampler,
    file: HistoryFile,
    /// The key is the target. All have the same start.
    open: BTreeMap<String, Bucket>,
    /// A failure is logged once for as long as it lasts.
    failure: Option<String>,
}

impl History {
    pub fn new(host: Arc<dyn Host>, daemon: Handle, path: PathBuf) -> Self {
        Self { host, daemon, recorder: Mutex::new(Recorder::new(path)) }
    }

    pub async fn record(self: Arc<Self>) {
        tokio::time::sleep(FIRST_SAMPLE_DELAY).await;
        loop {
            self.sample().await;
            tokio::time::sleep(SAMPLE_INTERVAL).await;
        }
    }

    /// Takes a sample, unless one has just been taken.
    pub async fn sample(self: &Arc<Self>) {
        let is_fresh = self.recorder.try_lock().is_ok_and(|recorder| recorder.is_fresh());
        if !is_fresh && let Ok(pods) = self.daemon.read(|node| node.pods().cloned().collect::<Vec<_>>()).await
        {
            let history = Arc::clone(self);
            // This fails only while the daemon stops.
            drop(tokio::task::spawn_blocking(move || history.sample_with(&pods)).await);
        }
    }

    fn sample_with(&self, pods: &[Arc<Pod>]) {
        let workloads = Workloads::find(&*self.host, pods, Names::Cached).by_target;
        let sources = workloads.into_iter().filter_map(|(target, workload)| {
            let pod = workload.container.map(|(pod, _)| pod);
            Some(Source {
                target,
                cgroup: workload.cgroup?,
                is_own: pod.as_ref().is_some_and(|pod| pod.capabilities().in_cgroup_root),
                generation: pod.map(|pod| pod.intent.generation),
            })
        });
        let mut recorder = self.lock();
        if !recorder.is_fresh() {
            let buckets = recorder.sampler.sample(&sources.collect::<Vec<_>>());
            recorder.add(buckets, Timestamp::now().as_second());
        }
    }

    /// Returns a target's buckets from the one that holds the Unix time `since`. It blocks.
    pub fn read(&self, target: &str, since: i64) -> Result<Vec<Bucket>, Error> {
        self.lock().read(target, since)
    }

    /// Returns each target that has a history, with the sum of its OOM kills. It blocks.
    pub fn oom_kills(&self) -> Result<BTreeMap<String, u64>, Error> {
        let recorder = self.lock();
        let mut all = recorder.file.oom_kills()?;
        for (target, bucket) in &recorder.open {
            *all.entry(target.clone()).or_default() += bucket.oom_kills;
        }
        Ok(all)
    }

    /// Stores the unfinished buckets. The next daemon adds to them.
    pub fn store(&self) {
        self.lock().store();
    }

    fn lock(&self) -> MutexGuard<'_, Recorder> {
        self.recorder.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Recorder {
    fn new(path: PathBuf) -> Self {
        Self {
            sampler: Sampler::default(),
            file: HistoryFile::new(path),
            open: BTreeMap::new(),
            failure: None,
        }
    }

    fn is_fresh(&self) -> bool {
        self.sampler.age().is_some_and(|age| age < FRESH_FOR)
    }

    fn add(&mut self, sampled: Vec<(String, Bucket)>, now: i64) {
        let start = Bucket::start_of(now);
        if self.open.values().next().is_some_and(|open| open.start != start) {
            self.store();
        }
        for (target, bucket) in sampled {
            self.open
                .entry(target)
                .and_modify(|open| open.merge(&bucket))
                .or_insert(Bucket { start, ..bucket });
        }
    }

    fn store(&mut self) {
        let failure = self.file.add(&std::mem::take(&mut self.open)).err().map(|error| error.to_string());
        if let Some(why) = failure.as_ref().filter(|_| failure != self.failure) {
            tracing::warn!("no usage history is stored: {why}");
        }
        self.failure = failure;
    }

    fn read(&self, target: &str, since: i64) -> Result<Vec<Bucket>, Error> {
        let open = self.open.get(target);
        // A clock that was wrong may have left buckets in the future.
        let until = self.open.values().next().map_or(Timestamp::now().as_second(), |any| any.start);
        let mut history = self.file.read(target, Bucket::start_of(since)..=until)?;
        if let Some(open) = open.filter(|open| open.start >= Bucket::start_of(since)) {
            open.append_to(&mut history);
        }
        Ok(history)
    }
}
