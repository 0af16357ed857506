//! One step for an annotated pod: read its annotations, find its containers, and step each of them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::cgroups;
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

/// A step is repeated this often without a cgroup or a watch, and after an error.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// These take about half a minute, by which time a pod that has ended is known as such.
const SEARCHES_BEFORE_WARNING: u32 = 16;

/// What all pods share.
pub struct Context {
    pub cluster: Cluster,
    pub metrics: Metrics,
    pub watch: BrakeWatch,
    pub cgroup_top: PathBuf,
    pub settings: Settings,
    /// A step has not returned, so the guard gets no more heartbeats.
    pub is_stuck: AtomicBool,
}

pub struct ManagedPod {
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

impl ManagedPod {
    pub fn new(context: Arc<Context>, pod: Pod) -> Self {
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

    pub fn is_urgent(&self) -> bool {
        self.containers.len() < self.policies.len()
            || self.containers.values().any(|(_, own)| own.sizer.is_waiting())
    }

    pub fn has_containers(&self) -> bool {
        !self.containers.is_empty()
    }

    pub fn forget_annotations(&mut self) {
        (self.pod.ceiling, self.pod.target) = (None, None);
    }

    /// The answer to a request can overtake the watch.
    pub fn follow(&mut self, pod: Pod) {
        if pod.generation >= self.pod.generation && pod.uid == self.pod.uid {
            self.pod = pod;
            self.searches = 0;
        }
    }

    pub fn handle_answer(&mut self, container: &str, answer: Answer) {
        match (answer, self.containers.get_mut(container)) {
            (Ok(pod), _) => self.follow(pod),
            (Err(failure), Some((_, container))) => {
                container.sizer.note_failed_request(failure, Instant::now())
            }
            (Err(_), None) => {}
        }
    }

    /// Returns a resize to ask for, and the time until the next step.
    pub fn step(&mut self, may_ask: bool) -> (Option<Resize>, Duration) {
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
            if self.searches == SEARCHES_BEFORE_WARNING
                && !self.policies.is_empty()
                && self.pod.containers.iter().any(|container| container.id.is_some())
            {
                let why = format!("its cgroup is not in {}", self.context.cgroup_top.display());
                self.report(None, &Notice::LeftAlone(why));
            }
            return (POLL_INTERVAL * self.searches).min(RESTING_INTERVAL);
        };
        let (children, is_watched) = cgroups::watch_and_read(&self.context.watch, self.pod.uid, &top);
        let mut assigned = cgroups::assign(&self.pod, &children);
        // A limit that has just been asked for no longer tells which cgroup is the container's.
        for (name, (path, _)) in self.containers.iter().filter(|(_, (path, _))| path.exists()) {
            if !assigned.values().any(|other| other == path) {
                assigned.entry(name).or_insert(path);
            }
        }
        // The kubelet may still apply a decrease that is no longer wanted, so its container stays under that limit.
        let is_lowering = |name: &str| {
            self.containers.get(name).is_some_and(|(_, container)| container.sizer.is_lowering())
        };
        assigned.retain(|name, _| self.policies.contains_key(*name) || is_lowering(name));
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
        let (Some(spec), Some((_, container)), Some(pod_cgroup)) =
            (spec, self.containers.get_mut(name), &self.cgroup)
        else {
            return Ok((None, RESTING_INTERVAL));
        };
        let Ok(Some(desired)) = spec.size else { return Ok((None, RESTING_INTERVAL)) };
        let policy = self.policies.get(name).copied().unwrap_or_default();
        let earlier = container.sizer.record.clone();
        let Outcome { ask_for, next_check } = container.step(&self.pod, desired, policy, Instant::now())?;
        let sizer = &mut container.sizer;
        let size = ask_for.filter(|_| may_ask).map(|limit| sizer.record.ask_for(limit));
        // Without its mark, a grown size would become the base at the agent's next start. That is better than no growth.
        if sizer.record != earlier
            && let Err(error) =
                pod_cgroup.set_size_mark(name, serde_json::to_vec(&sizer.record).ok().as_deref())
        {
            tracing::warn!("{error}");
        }
        if let Some(Err(error)) =
            sizer.asked_decrease().map(|decrease| make_room_in_pod(pod_cgroup, decrease))
        {
            tracing::warn!("{error}");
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

    pub fn release(mut self) {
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
