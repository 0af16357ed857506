//! Looks after one annotated pod, for as long as it is one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::task::{JoinSet, spawn_blocking};

use super::cgroups::{self, Child};
use super::cluster::{Answer, Cluster, Resize};
use super::container::{Container, Outcome};
use super::metrics::{Metrics, Share};
use super::notice::Notice;
use super::pod::Pod;
use super::policy::{self, Policies};
use super::record::Record;
use super::sizer::{RESTING_INTERVAL, Settings};
use crate::host::actuate;
use crate::host::cgroup::{self, BrakeWatch, Cgroup, Dir};
use crate::model::{File, Invalid};

/// Cache that streams through a cgroup raises events without end, so those start a step at most this often.
const EVENT_INTERVAL: Duration = Duration::from_millis(100);
/// While a workload waits, systemd may be about to remove its brake along with the old limit.
const URGENT_EVENT_INTERVAL: Duration = Duration::from_millis(5);
/// A step is repeated this often without a cgroup or a watch, and after an error.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const WATCHED_FILES: [&str; 3] = ["memory.events", "memory.high", "memory.max"];

/// What all pods share.
pub struct Context {
    pub cluster: Cluster,
    pub metrics: Metrics,
    pub watch: BrakeWatch,
    pub cgroup_top: PathBuf,
    pub settings: Settings,
}

struct Managed {
    context: Arc<Context>,
    pod: Pod,
    /// These are from the last annotations that were valid.
    policies: Policies,
    invalid: Option<Invalid>,
    cgroup: Option<Dir>,
    searches: u32,
    containers: BTreeMap<String, (PathBuf, Container)>,
    last_error: Option<String>,
    share: Share,
}

/// It ends once `pods` is closed. `has_event` is notified when the kernel reports something of the pod's cgroups.
pub async fn run(context: Arc<Context>, mut pods: watch::Receiver<Pod>, has_event: Arc<Notify>) {
    let mut managed = Managed::new(Arc::clone(&context), pods.borrow_and_update().clone());
    // A pod has one request under way at a time, because each is made on the condition that the pod has not changed.
    let mut request = JoinSet::new();
    loop {
        let may_ask = request.is_empty();
        let stepped = spawn_blocking(move || (managed.step(may_ask), managed)).await;
        let Ok(((resize, next_check), back)) = stepped else { return };
        managed = back;
        if let Some(resize) = resize {
            let context = Arc::clone(&context);
            request.spawn(async move { (context.cluster.resize(&resize).await, resize.container) });
        }
        let pause = if managed.is_urgent() { URGENT_EVENT_INTERVAL } else { EVENT_INTERVAL };
        tokio::select! {
            changed = pods.changed() => match changed {
                Ok(()) => managed.follow(pods.borrow_and_update().clone()),
                Err(_) => break,
            },
            Some(Ok((answer, container))) = request.join_next() => managed.handle_answer(&container, answer),
            () = async { tokio::time::sleep(pause).await; has_event.notified().await } => {}
            () = tokio::time::sleep(next_check) => {}
        }
    }
    drop(spawn_blocking(move || managed.release()).await);
}

impl Managed {
    fn new(context: Arc<Context>, pod: Pod) -> Self {
        Self {
            context,
            pod,
            policies: Policies::new(),
            invalid: None,
            cgroup: None,
            searches: 0,
            containers: BTreeMap::new(),
            last_error: None,
            share: Share::default(),
        }
    }

    fn is_urgent(&self) -> bool {
        self.containers.len() < self.policies.len()
            || self.containers.values().any(|(_, own)| own.sizer.is_waiting())
    }

    /// The answer to a request can overtake the watch.
    fn follow(&mut self, pod: Pod) {
        if pod.generation >= self.pod.generation && pod.uid == self.pod.uid {
            self.pod = pod;
            self.searches = 0;
        }
    }

    fn handle_answer(&mut self, container: &str, answer: Answer) {
        match (answer, self.containers.get_mut(container)) {
            (Ok(pod), _) => self.follow(pod),
            (Err(failure), Some((_, container))) => {
                container.sizer.note_failed_request(failure, Instant::now())
            }
            (Err(_), None) => {}
        }
    }

    /// Returns a resize to ask for, and the time until the next step.
    fn step(&mut self, may_ask: bool) -> (Option<Resize>, Duration) {
        self.read_annotations();
        let (mut resize, mut next_check) = (None, self.find_cgroups());
        let mut error = None;
        for name in self.containers.keys().cloned().collect::<Vec<_>>() {
            match self.step_container(&name, may_ask && resize.is_none()) {
                Ok((own, pause)) => (resize, next_check) = (resize.or(own), next_check.min(pause)),
                Err(cause) => {
                    next_check = next_check.min(POLL_INTERVAL);
                    error = error.or((!cause.is_absent()).then(|| (name, cause.to_string())));
                }
            }
        }
        let earlier = std::mem::replace(&mut self.last_error, error.as_ref().map(|(_, why)| why.clone()));
        if let Some((name, why)) = error.filter(|_| earlier.is_none()) {
            self.report(Some(&name), &Notice::LeftAlone(why));
        }
        let waiting = self.containers.values().filter(|(_, own)| own.sizer.is_waiting()).count();
        self.context.metrics.update(&mut self.share, Share { containers: self.containers.len(), waiting });
        (resize, next_check)
    }

    /// A mistake in an annotation must not take away the protection that the pod has.
    fn read_annotations(&mut self) {
        match policy::of(&self.pod) {
            Ok(policies) => (self.policies, self.invalid) = (policies, None),
            Err(why) if self.invalid.as_ref() == Some(&why) => {}
            Err(why) => {
                self.report(None, &Notice::InvalidAnnotation(why.to_string()));
                self.invalid = Some(why);
            }
        }
    }

    /// Brings `containers` and the watch in line with the cgroups that exist, and returns when to look again.
    fn find_cgroups(&mut self) -> Duration {
        if self.cgroup.as_ref().is_none_or(|dir| !dir.path().exists()) && !self.policies.is_empty() {
            let mut all = cgroups::pods_in(&self.context.cgroup_top).into_iter();
            let path = all.find(|path| cgroups::uid_of(path) == Some(self.pod.uid));
            self.cgroup = path.and_then(|path| Dir::open(&path).ok());
        }
        let Some(top) = self.cgroup.as_ref().map(|dir| dir.path().to_owned()) else {
            // The kubelet makes the cgroup right after it has seen the pod, or never.
            self.searches += 1;
            return (POLL_INTERVAL * self.searches).min(RESTING_INTERVAL);
        };
        // The watch comes before the readings, so that no change falls between the two.
        let paths = cgroups::children_of(&top);
        let files = paths.iter().flat_map(|path| WATCHED_FILES.map(|file| path.join(file)));
        let watched = self
            .context
            .watch
            .watch_paths_once(self.pod.uid, &files.chain([top.clone()]).collect::<Vec<_>>());
        let is_watched = watched.is_ok() && cgroups::children_of(&top) == paths;
        let limit_of = |path: &Path| Dir::open(path).and_then(|dir| dir.read(File::MemoryMax)).ok()?.number();
        let children: Vec<_> = paths.into_iter().map(|path| Child { limit: limit_of(&path), path }).collect();
        let mut assigned = cgroups::assign(&self.pod, &children);
        // A limit that has just been asked for no longer tells which cgroup is the container's.
        for (name, (path, _)) in self.containers.iter().filter(|(_, (path, _))| path.exists()) {
            if !assigned.values().any(|other| other == path) {
                assigned.entry(name).or_insert(path);
            }
        }
        assigned.retain(|name, _| self.policies.contains_key(*name));
        let assigned = assigned.into_iter().map(|(name, path)| (name.to_owned(), path.to_owned())).collect();
        self.replace_containers(assigned);
        if is_watched { RESTING_INTERVAL } else { POLL_INTERVAL }
    }

    fn replace_containers(&mut self, mut assigned: BTreeMap<String, PathBuf>) {
        for (_, (_, mut gone)) in
            self.containers.extract_if(.., |name, (path, _)| assigned.get(name) != Some(path))
        {
            gone.release();
        }
        assigned.retain(|name, _| !self.containers.contains_key(name));
        for (name, path) in assigned {
            if let Some((record, dir)) = self.record_of(&name).zip(Dir::open(&path).ok()) {
                self.containers
                    .insert(name, (path, Container::new(Box::new(dir), record, self.context.settings)));
            }
        }
    }

    /// A mark that cannot be read counts as none, so the present size becomes the base.
    fn record_of(&self, name: &str) -> Option<Record> {
        let mark = self.cgroup.as_ref()?.size_mark(name).ok().flatten();
        let size = || self.pod.containers.iter().find(|own| own.name == name)?.size.clone().ok()?;
        mark.and_then(|mark| serde_json::from_slice(&mark).ok()).or_else(|| size().map(Record::new))
    }

    fn step_container(
        &mut self,
        name: &str,
        may_ask: bool,
    ) -> Result<(Option<Resize>, Duration), actuate::Error> {
        let spec = self.pod.containers.iter().find(|own| own.name == name);
        let (Some(spec), Some((_, container)), Some(policy), Some(pod_cgroup)) =
            (spec, self.containers.get_mut(name), self.policies.get(name), &self.cgroup)
        else {
            return Ok((None, RESTING_INTERVAL));
        };
        let Ok(Some(desired)) = spec.size else { return Ok((None, RESTING_INTERVAL)) };
        let earlier = container.sizer.record.clone();
        let Outcome { ask_for, next_check } = container.step(&self.pod, desired, *policy, Instant::now())?;
        let sizer = &mut container.sizer;
        let size = ask_for.filter(|_| may_ask).map(|limit| sizer.record.ask_for(limit));
        // Without its mark, a grown size would become the base at the agent's next start. That is better than no growth.
        if sizer.record != earlier
            && let Err(error) =
                pod_cgroup.set_size_mark(name, serde_json::to_vec(&sizer.record).ok().as_deref())
        {
            tracing::warn!("{error}");
        }
        if let Some(decrease) = sizer.asked_decrease() {
            make_room_in_pod(pod_cgroup, decrease)?;
        }
        for notice in std::mem::take(&mut sizer.notices) {
            self.report(Some(name), &notice);
        }
        Ok((size.map(|size| Resize::new(&self.pod, spec, size)), next_check))
    }

    fn report(&self, container: Option<&str>, notice: &Notice) {
        self.context.metrics.count(notice);
        self.context.cluster.report(&self.pod, container, notice);
    }

    fn release(mut self) {
        self.replace_containers(BTreeMap::new());
        for (dir, container) in
            self.cgroup.iter().flat_map(|dir| self.pod.containers.iter().map(move |own| (dir, own)))
        {
            // A mark that stays goes with the pod.
            drop(dir.set_size_mark(&container.name, None));
        }
        drop(self.context.watch.watch_paths_once(self.pod.uid, &[]));
        self.context.metrics.update(&mut self.share, Share::default());
    }
}

/// The kubelet also checks the usage of the pod's cgroup, which holds the cache of containers that have ended.
fn make_room_in_pod(pod: &Dir, decrease: u64) -> Result<(), cgroup::Error> {
    if let Some(limit) = pod.read(File::MemoryMax)?.number()
        && pod.memory_usage()?.total.saturating_add(decrease) >= limit
    {
        actuate::free_some_cache(pod)?;
    }
    Ok(())
}
