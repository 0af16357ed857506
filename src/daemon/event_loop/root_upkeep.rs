//! Keeps the cgroups that all pods share as they should be: the tiers' files, and the root's
//! `memory.max`, which goes down as any other limit does.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::{Host, SHUTDOWN_TIMEOUT};
use crate::host::actuate::{self, Execution, PodCgroups};
use crate::host::cgroup::Cgroup;
use crate::model::{File, Hold, Level, Obstacle, Value};
use crate::node::{Plan, PlanEnd, TrialOptions, Write};
use crate::sizing::Cooldown;

const INTERVAL: Duration = Duration::from_secs(10);

pub struct RootUpkeep {
    cancelled: Arc<AtomicBool>,
    /// Dropping this sender ends the thread.
    updates: mpsc::Sender<LimitUpdate>,
    /// The thread drops the sender when it ends. Nothing is ever sent.
    stopped: mpsc::Receiver<()>,
}

struct LimitUpdate {
    limit: Value,
    window: Duration,
}

impl RootUpkeep {
    /// The work gets its own thread, because a lower limit may need reclaim or be held for long.
    pub fn start(host: Arc<dyn Host>, mut limit: Option<RootLimit>) -> io::Result<Self> {
        let cancelled = Arc::new(AtomicBool::new(false));
        let (updates, inbox) = mpsc::channel::<LimitUpdate>();
        let (running, stopped) = mpsc::channel();
        let flag = Arc::clone(&cancelled);
        std::thread::Builder::new().name("root-upkeep".into()).spawn(move || {
            let _running = running;
            let mut pause = Duration::ZERO;
            loop {
                match (inbox.recv_timeout(pause), &mut limit) {
                    (Err(mpsc::RecvTimeoutError::Disconnected), _) => return,
                    (Ok(update), Some(limit)) => {
                        limit.limit = update.limit;
                        limit.window = update.window;
                        limit.was_in_force = false;
                    }
                    _ => {}
                }
                match host.tiers().repair() {
                    Ok(false) => {}
                    Ok(true) => {
                        tracing::warn!("someone else had changed the root or a tier, and that is repaired")
                    }
                    Err(error) => tracing::error!("{error}"),
                }
                pause = limit.as_mut().map_or(INTERVAL, |limit| limit.converge(&flag));
            }
        })?;
        Ok(Self { cancelled, updates, stopped })
    }

    pub fn set_limit(&self, limit: Value, window: Duration) {
        // This fails only if the thread has crashed.
        let _ = self.updates.send(LimitUpdate { limit, window });
    }

    pub fn stop(self) {
        self.cancelled.store(true, Ordering::Release);
        drop(self.updates);
        let _ = self.stopped.recv_timeout(SHUTDOWN_TIMEOUT);
    }
}

/// The root's `memory.max`. A plan treats the root as a pod without containers.
pub struct RootLimit {
    cgroups: Arc<PodCgroups>,
    limit: Value,
    window: Duration,
    cooldown: Cooldown,
    obstacle: Option<Obstacle>,
    was_in_force: bool,
}

impl RootLimit {
    pub fn new(root: Box<dyn Cgroup>, limit: Value, window: Duration) -> Self {
        let cgroups = Arc::new(PodCgroups { pod: root, containers: Vec::new() });
        Self { cgroups, limit, window, cooldown: Cooldown::default(), obstacle: None, was_in_force: false }
    }

    /// Sets the limit at once, without a trial. The root must hold no pod.
    pub fn set_on_empty_root(&mut self) {
        let window = std::mem::take(&mut self.window);
        self.converge(&AtomicBool::new(false));
        self.window = window;
    }

    /// Makes one attempt, and returns the time until the next.
    fn converge(&mut self, cancelled: &AtomicBool) -> Duration {
        let end = self.attempt(cancelled);
        match end.unwrap_or_else(|error| PlanEnd::Blocked(Obstacle::Failed(error.to_string()))) {
            PlanEnd::Done => {
                self.obstacle = None;
                self.was_in_force = true;
            }
            PlanEnd::Cancelled => {}
            PlanEnd::CoolingDown => self.cooldown.record_fit(Instant::now()),
            PlanEnd::Blocked(Obstacle::Held(found)) => {
                let current = self.obstacle.as_ref().map_or(&[][..], Obstacle::holds);
                let holds = self.cooldown.record_holds(current, found);
                self.report(holds.iter().map(Hold::cause).collect(), Obstacle::Held(holds));
            }
            PlanEnd::Blocked(failed) => self.report(failed.to_string(), failed),
            PlanEnd::Outdated(why) => self.report(why.clone(), Obstacle::Failed(why)),
        }
        if Cooldown::applies_to(self.holds()) { Cooldown::SAMPLE_INTERVAL } else { INTERVAL }
    }

    fn attempt(&mut self, cancelled: &AtomicBool) -> Result<PlanEnd, actuate::Error> {
        let from = actuate::observe(&self.cgroups)?;
        let write = Write {
            level: Level::Pod,
            file: File::MemoryMax,
            from: from.pod[File::MemoryMax],
            to: self.limit,
        };
        if write.from == write.to {
            return Ok(PlanEnd::Done);
        }
        if std::mem::take(&mut self.was_in_force) {
            tracing::warn!(
                "someone else has set the root's memory.max to {}, and that is repaired",
                write.from
            );
        }
        let blocked = self.cooldown.blocks_trial(self.holds(), Instant::now());
        let trial = TrialOptions { window: self.window, blocked, ..TrialOptions::default() };
        let plan = Plan {
            from,
            brakes: Vec::new(),
            growth: Vec::new(),
            writes: vec![write],
            oom_scores: Vec::new(),
            trial,
            while_held: Vec::new(),
        };
        Ok(actuate::run(Execution::new(plan, Arc::default(), Arc::clone(&self.cgroups)), cancelled, drop).end)
    }

    fn holds(&self) -> &[Hold] {
        self.obstacle.as_ref().map_or(&[], Obstacle::holds)
    }

    fn report(&mut self, cause: String, obstacle: Obstacle) {
        if !self.obstacle.as_ref().is_some_and(|earlier| earlier.is_like(&obstacle)) {
            tracing::warn!("the root's memory.max cannot be {} yet, and is retried: {cause}", self.limit);
        }
        self.obstacle = Some(obstacle);
    }
}
