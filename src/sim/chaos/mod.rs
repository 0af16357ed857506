//! Seeded runs of random requests, exits, faults and crashes, in a random order of the smallest
//! steps. [`rules`] are checked after each.
//!
//! `RESIZELET_SEEDS=FIRST..END` chooses the seeds. A single seed also prints its steps.
//! `RESIZELET_STOP_AT=TEXT` ends the run at the first failure whose message has that text.

mod adoption;
mod adoption_rules;
mod calls;
mod ceiling;
mod ceiling_rules;
mod faults;
mod overrides;
mod preemption_rules;
mod reporting_rules;
mod requests;
mod rules;
mod scheduling;
mod snapshot;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::client::Call;
use super::scheduler::Scheduler;
use super::{Load, Sim, policy};
use crate::model::{Amounts, NodePolicy};
use calls::OpenCall;
use rules::{Broken, Rules};
use snapshot::Snapshot;

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const RANDOM_STEPS: usize = 600;
const MAX_FAILURES: usize = 10;
/// The trial window is short, so that a run has many trials.
const WINDOW: Duration = Duration::from_millis(100);
/// This is longer than any back-off that a run can build up, and than the time between routine audits.
const CONVERGENCE_TIME: Duration = Duration::from_mins(11);

struct Chaos {
    sim: Sim,
    scheduler: Option<Scheduler>,
    rules: Rules,
    calls: Vec<OpenCall>,
    snapshots: Vec<Call<Snapshot>>,
    random: Rng,
    /// It chooses the limits around the pods, which change no decision.
    random_for_limits: Rng,
    /// Whether the run also has timed resizes, loans, parking, boosts and hooks.
    has_overrides: bool,
    has_adoption: bool,
    has_ceilings: bool,
    verbose: bool,
    /// The sequence number of the last event that was printed.
    last_event: u64,
}

impl Chaos {
    fn new(seed: u64, verbose: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let memory_qos = random.u8(..3) == 0;
        let policy = NodePolicy {
            throttling_factor: "0.8".parse().ok().filter(|_| memory_qos),
            tiered_reservation: memory_qos,
            trial_window: WINDOW,
            ..policy("cpu=5,memory=2Gi")
        };
        let scheduler = random.bool().then(|| Scheduler::new(&[]));
        let allocatable =
            if scheduler.is_some() { Amounts { cpu: 5000, memory: 3 << 30 } } else { policy.allocatable };
        let mut sim = Sim::with_policy(NodePolicy { allocatable, ..policy });
        if let Some(scheduler) = &scheduler {
            sim.use_scheduler(scheduler, "node");
        }
        Self {
            sim,
            scheduler,
            rules: Rules::default(),
            calls: Vec::new(),
            snapshots: Vec::new(),
            random,
            random_for_limits: Rng::with_seed(seed),
            has_overrides: seed % 3 == 2,
            has_adoption: seed % 4 == 1,
            has_ceilings: seed % 5 == 3,
            verbose,
            last_event: 0,
        }
    }

    fn run(&mut self) -> Result<(), Broken> {
        self.install_missing_units();
        for _ in 0..RANDOM_STEPS {
            self.random_step()?;
        }
        self.check_deadlines_are_kept()?;
        self.check_none_hangs()?;
        self.stop_faults();
        if self.sim.disk.is_full {
            self.check_none_waits_for_the_disk()?;
            self.sim.disk.is_full = false;
        }
        self.run_in_order(CONVERGENCE_TIME)?;
        self.rules.adoption.check_none_left_stopped(&self.sim)?;
        self.start_all_units();
        // Init containers end, so that the rest can start.
        for pod in
            self.sim.node().pods().filter(|pod| pod.awaited_init().is_some()).cloned().collect::<Vec<_>>()
        {
            self.sim.end_run(&pod, 0, 0);
        }
        self.run_in_order(CONVERGENCE_TIME)?;
        self.wait_for_give_back()?;
        self.rules.check_converged(&self.sim)?;
        self.check_actual_limits()?;
        self.check_calls_converged()?;
        let writes = self.rules.writes_seen;
        self.run_in_order(CONVERGENCE_TIME)?;
        self.rules.check_quiet_since(writes)
    }

    fn random_step(&mut self) -> Result<(), Broken> {
        let mut began = self.sim.now.steady;
        match self.random.u8(..if self.scheduler.is_some() { 140 } else { 100 }) {
            0..4 if self.has_adoption => self.owner_step(),
            4..13 if self.has_ceilings => self.ceiling_step(),
            0..45 => {
                if let Some(job) = self.random.choice(self.sim.due_jobs()) {
                    began = self.sim.jobs[job].began;
                    self.sim.step_job(job);
                }
            }
            45..68 => drop(self.sim.deliver_fact()),
            68..83 => {
                let time = self.pick(&[20, 20, 20, 50, 50, 300, 3000, 15_000]);
                self.sim.pass(Duration::from_millis(time));
            }
            83..91 => self.request(),
            91..96 => self.change_usage(),
            96..100 => self.fault(),
            _ => self.scheduler_step(),
        }
        self.check(began)?;
        // The daemon may also die between hearing of something and acting on it.
        if self.sim.kernel.state().writes_until_crash == Some(0) || self.random.u16(..300) == 0 {
            self.crash()?;
        }
        // While the loop is busy, facts and requests pile up.
        if self.random.u8(..5) == 0 {
            return Ok(());
        }
        self.sim.turn();
        self.check(began)
    }

    fn run_in_order(&mut self, time: Duration) -> Result<(), Broken> {
        let end = self.sim.now.steady + time;
        for _ in 0..100_000 {
            let began: Instant =
                self.sim.jobs.iter().map(|job| job.began).min().unwrap_or(self.sim.now.steady);
            self.sim.turn();
            self.check(began)?;
            let before = self.sim.now.steady;
            if !self.step_after_turn(end) {
                return Ok(());
            }
            // Adopted pods are polled every few seconds. A daemon that wakes late keeps the run short.
            if self.has_adoption && self.sim.now.steady > before && self.sim.jobs.is_empty() {
                self.sim.pass(Duration::from_secs(20).min(end - self.sim.now.steady));
            }
            self.check(began)?;
        }
        Err(Broken("convergence: the work never ends".into()))
    }

    fn step_after_turn(&mut self, until: Instant) -> bool {
        match self.sim.next_advice() {
            Some(advice) => {
                self.between_snapshots(|chaos| chaos.sim.send_advice(advice));
                true
            }
            None => self.sim.step_after_turn(until),
        }
    }

    fn check(&mut self, began: Instant) -> Result<(), Broken> {
        if self.verbose {
            let writes: Vec<String> =
                self.sim.kernel.state().writes.iter().map(ToString::to_string).collect();
            let events: Vec<_> =
                self.sim.node().events().filter(|event| event.sequence > self.last_event).cloned().collect();
            for write in writes {
                self.note(format_args!("    {write}"));
            }
            for event in events {
                self.note(format_args!("    {} {:?}: {}", event.pod.name, event.reason, event.message));
                self.last_event = event.sequence;
            }
        }
        self.collect_answers()?;
        self.rules.check(&mut self.sim, began)
    }

    /// A full disk stays full.
    fn stop_faults(&mut self) {
        self.note("faults stop");
        self.sim.stalled = None;
        self.sim.host.state().probes_pass = true;
        self.stop_owner_faults();
        let mut kernel = self.sim.kernel.state();
        kernel.writes_until_failure = None;
        kernel.writes_until_crash = None;
        for cgroup in kernel.cgroups.values_mut() {
            cgroup.load = Load::Steady;
            cgroup.frozen = false;
            cgroup.unreadable = false;
            cgroup.anonymous = 0;
            cgroup.shared = 0;
            cgroup.stuck_cache = 0;
        }
    }

    /// With a scheduler, the node is crowded.
    fn some_name(&mut self) -> &'static str {
        self.pick(if self.scheduler.is_some() { &NAMES } else { &NAMES[..3] })
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.random.usize(..options.len())]
    }

    fn note(&self, what: impl std::fmt::Display) {
        if self.verbose {
            eprintln!("{:>9.2?} {what}", self.sim.clock());
        }
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("RESIZELET_SEEDS") else { return 0..300 };
    let (first, end) = text.split_once("..").expect("RESIZELET_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_rule_holds_through_random_faults_and_crashes() {
    let seeds = seeds();
    let (next, verbose) = (AtomicU64::new(seeds.start), seeds.end - seeds.start == 1);
    let (reached, failures) = (Mutex::new(rules::Reached::default()), Mutex::new(Vec::new()));
    let stop_at = std::env::var("RESIZELET_STOP_AT").ok();
    let is_wanted = |seed: &u64| {
        let failures = failures.lock().unwrap();
        let is_found = stop_at
            .as_ref()
            .is_some_and(|text| failures.iter().any(|failure: &String| failure.contains(text)));
        seeds.contains(seed) && failures.len() < MAX_FAILURES && !is_found
    };
    let run_some = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(is_wanted) {
            let mut chaos = Chaos::new(seed, verbose);
            let result = catch_unwind(AssertUnwindSafe(|| chaos.run()));
            if let Err(Broken(why)) = result.unwrap_or_else(|_| Err(Broken("no panics".into()))) {
                failures
                    .lock()
                    .unwrap()
                    .push(format!("RESIZELET_SEEDS={seed}..{} breaks a rule: {why}", seed + 1));
            }
            reached.lock().unwrap().add(&chaos.rules.reached);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(run_some);
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    reached.into_inner().unwrap().report(&seeds);
}
