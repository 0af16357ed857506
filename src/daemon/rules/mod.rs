//! Carries out the adoption rules. It sleeps until an owner reports a start or a stop, or a pod changes.
//!
//! It makes the requests that a client would, so a rule's pod is admitted, resized and released as any other.

mod followers;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::{getegid, geteuid};
use tokio::sync::{Mutex, Notify, broadcast};

use super::event_loop::{Error, Handle, Mode, Watched};
use crate::host::Host;
use crate::host::workload::{Listing, Names, NewPodError, patterns};
use crate::model::{
    AdmissionFailure, Author, Credentials, PodKey, RULE_LABEL, RunningWorkload, StoredRule, Uid,
};
use crate::node::rule_steps::{Match, Planner, Step};
use crate::node::{CreateOptions, Preconditions, Refusal, RequestOptions};
use followers::Followers;

/// A start brings several events, and a resize several changes. They are handled together.
const DEBOUNCE: Duration = Duration::from_millis(100);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_mins(1);

pub struct Rules {
    daemon: Handle,
    host: Arc<dyn Host>,
    signal: Arc<Signal>,
    state: Mutex<State>,
    /// The matches that could not be adopted or updated, by target. They are kept apart from `state`, whose lock is
    /// held while an owner is asked.
    failures: std::sync::Mutex<BTreeMap<String, Failure>>,
}

#[derive(Default)]
struct Signal {
    wake: Notify,
    /// Something may have started or stopped since the last listing.
    is_listing_outdated: AtomicBool,
}

#[derive(Default)]
struct State {
    planner: Planner,
    followers: Followers,
    running: Vec<RunningWorkload>,
    /// What the last attempts were made with. A failed one is repeated only if something has changed.
    rules: Vec<StoredRule>,
    times_room_freed: u64,
    /// After an owner has failed to answer, this is the next attempt and the pause before it.
    retry: Option<(Instant, Duration)>,
}

#[derive(Debug, Clone)]
pub struct Failure {
    pub namespace: String,
    pub rule: String,
    pub cause: Cause,
}

#[derive(Debug, Clone)]
pub enum Cause {
    NoRoom(AdmissionFailure),
    Refused(String),
    /// The owner is away, or has not finished starting the workload.
    Transient(String),
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NoRoom(failure) => failure.fmt(f),
            Self::Refused(why) | Self::Transient(why) => f.write_str(why),
        }
    }
}

impl From<Error> for Cause {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(Refusal::NoRoom(failure)) => Self::NoRoom(failure),
            Error::Refused(refusal) => Self::Refused(refusal.to_string()),
            other => Self::Transient(other.to_string()),
        }
    }
}

impl From<NewPodError> for Cause {
    fn from(error: NewPodError) -> Self {
        if error.is_absence() { Self::Transient(error.to_string()) } else { Self::Refused(error.to_string()) }
    }
}

impl Rules {
    pub fn new(daemon: Handle, host: Arc<dyn Host>) -> Self {
        Self {
            daemon,
            host,
            signal: Arc::default(),
            state: Mutex::default(),
            failures: std::sync::Mutex::default(),
        }
    }

    /// Runs until the daemon stops. Without a rule, it watches no pod and follows no owner.
    pub async fn run(self: Arc<Self>) -> Result<(), Error> {
        let mut changes = None;
        loop {
            let has_rules =
                self.daemon.read(|node| node.catalog().rules.of_or_all("").next().is_some()).await?;
            if !has_rules {
                changes = None;
            } else if changes.is_none() {
                changes = Some(self.daemon.watch(|_| ()).await?.1);
            }
            // The pass below covers every change so far, so those that are queued are dropped.
            changes = changes.as_ref().map(broadcast::Receiver::resubscribe);
            let deadline = self.reconcile().await?;
            // Each of these is safe to cancel, since the next pass looks at everything anyway.
            tokio::select! {
                () = self.signal.wake.notified() => {}
                () = next_change(changes.as_mut()) => {}
                () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now).into()), if deadline.is_some() => {}
            }
            tokio::time::sleep(DEBOUNCE).await;
        }
    }

    /// Brings the pods in line with the rules and with what runs at this moment.
    pub async fn reconcile_now(&self) -> Result<(), Error> {
        self.signal.is_listing_outdated.store(true, Ordering::Relaxed);
        self.reconcile().await?;
        self.signal.wake.notify_one();
        Ok(())
    }

    pub fn failures(&self) -> BTreeMap<String, Failure> {
        self.failures.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns when it must be called again at the latest.
    async fn reconcile(&self) -> Result<Option<Instant>, Error> {
        let state = &mut *self.state.lock().await;
        let rules: Vec<StoredRule> =
            self.daemon.read(|node| node.catalog().rules.of_or_all("").cloned().collect()).await?;
        state.followers.follow(&rules, &self.host, &self.signal);
        let is_retry_due = state.retry.is_some_and(|(at, _)| at <= Instant::now());
        let is_outdated = self.signal.is_listing_outdated.swap(false, Ordering::Relaxed)
            || is_retry_due
            || rules != state.rules;
        let mut is_incomplete = false;
        if is_outdated && !rules.is_empty() {
            // An engine that hangs must not delay rules that match only units.
            let needs_engine = rules.iter().any(|stored| patterns::matches_containers(&stored.rule.pattern));
            let names = if needs_engine { Names::Cached } else { Names::Known };
            let Listing { workloads, problems } =
                self.on_host(move |host| host.inventory().list(names)).await?;
            is_incomplete = !problems.is_empty();
            state.running = workloads;
        }
        let (pods, times_room_freed) = self
            .daemon
            .read(|node| (node.pods().cloned().collect::<Vec<_>>(), node.times_room_freed()))
            .await?;
        let repeats_failures = is_outdated || times_room_freed != state.times_room_freed;
        let steps = state.planner.plan(&rules, &pods, &state.running, Instant::now());
        (state.rules, state.times_room_freed) = (rules, times_room_freed);

        let failures = self.take_steps(steps, repeats_failures).await?;
        if !is_incomplete && !failures.values().any(|failure| matches!(failure.cause, Cause::Transient(_))) {
            state.retry = state.retry.filter(|_| !is_outdated);
        } else if is_retry_due || state.retry.is_none() {
            let pause = state.retry.map_or(FIRST_RETRY, |(_, pause)| LAST_RETRY.min(2 * pause));
            state.retry = Some((Instant::now() + pause, pause));
        }
        *self.failures.lock().unwrap_or_else(PoisonError::into_inner) = failures;
        Ok(state.planner.next_deadline().into_iter().chain(state.retry.map(|(at, _)| at)).min())
    }

    async fn take_steps(
        &self,
        steps: Vec<Step>,
        repeats_failures: bool,
    ) -> Result<BTreeMap<String, Failure>, Error> {
        let (mut earlier, mut failures) = (self.failures(), BTreeMap::new());
        for step in steps {
            let (matched, is_new) = match step {
                Step::Release(uid) => {
                    self.release(uid).await;
                    continue;
                }
                Step::Update(matched) => (matched, false),
                Step::Adopt(matched) => (matched, true),
            };
            let (target, key) = (matched.target.clone(), matched.definition.key.clone());
            let rule = matched.definition.labels.get(RULE_LABEL).cloned().unwrap_or_default();
            let known = earlier.remove(&target);
            let result = match &known {
                Some(known) if !repeats_failures => Err(known.cause.clone()),
                _ if is_new => self.adopt(matched, rule.clone()).await,
                _ => self.update(matched, &rule).await,
            };
            let Err(cause) = result else { continue };
            let is_reported = known.is_some_and(|known| !matches!(known.cause, Cause::Transient(_)));
            if !is_reported && !matches!(cause, Cause::Transient(_)) {
                self.report(
                    key.clone(),
                    format!("{target} matches the rule {rule:?}, and is left as it is: {cause}"),
                )
                .await;
            }
            failures.insert(target, Failure { namespace: key.namespace, rule, cause });
        }
        Ok(failures)
    }

    async fn adopt(&self, Match { definition, .. }: Match, rule: String) -> Result<(), Cause> {
        let creator = Credentials { uid: geteuid().as_raw(), gid: getegid().as_raw() };
        let checked = definition.clone();
        let adoption = self.on_host(move |host| host.check_new_pod(&checked, creator)).await??;
        let options = CreateOptions { adoption, ..CreateOptions::new(creator) };
        let created = self.daemon.store(Mode::ForReal, move |node, now| {
            // The rule may have been released while the owner was asked.
            node.catalog()
                .rules
                .get(&definition.key.namespace, &rule)
                .ok_or(Refusal::NoSuch("rule", rule))?;
            node.create(definition, options, now)
        });
        Ok(created.await.map(drop)?)
    }

    async fn update(&self, Match { definition, .. }: Match, rule: &str) -> Result<(), Cause> {
        let options = RequestOptions {
            expected: Preconditions::default(),
            author: Author::node(format!("the rule {rule} has changed")),
        };
        Ok(self
            .daemon
            .store(Mode::ForReal, move |node, now| node.update(definition, options, now))
            .await
            .map(drop)?)
    }

    /// The node logs a change that cannot be stored, and the next pass makes it again.
    async fn release(&self, uid: Uid) {
        let request = self.daemon.store(Mode::ForReal, move |node, now| {
            node.release_for_rule(uid, now);
            Ok(())
        });
        drop(request.await);
    }

    async fn report(&self, key: PodKey, message: String) {
        let request = self.daemon.store(Mode::ForReal, move |node, now| {
            node.note_not_adopted(&key, message, now);
            Ok(())
        });
        drop(request.await);
    }

    async fn on_host<T: Send + 'static>(
        &self,
        call: impl FnOnce(&dyn Host) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let host = Arc::clone(&self.host);
        tokio::task::spawn_blocking(move || call(&*host)).await.map_err(|_| Error::Stopping)
    }
}

async fn next_change(changes: Option<&mut broadcast::Receiver<Watched>>) {
    match changes {
        Some(changes) => drop(changes.recv().await),
        None => std::future::pending().await,
    }
}
