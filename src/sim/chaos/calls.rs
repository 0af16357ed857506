//! The calls that clients have made, and what must hold of their answers.

use std::time::Duration;

use super::Chaos;
use super::rules::{Broken, may_resize_itself, require};
use super::snapshot::Snapshot;
use crate::daemon::event_loop::{Answer, Error, Mode};
use crate::model::{Amounts, Outcome, Resource};
use crate::sim::client::Call;

pub const WAIT: Duration = Duration::from_secs(5);

pub struct OpenCall {
    pub call: Call<Answer>,
    /// The priority and the requests of a new pod that is willing to wait for longer than a run lasts.
    pub waits_for_room: Option<(i32, Amounts)>,
    /// Whether the caller has asked to wait for no longer than [`WAIT`].
    pub has_deadline: bool,
}

impl From<Call<Answer>> for OpenCall {
    fn from(call: Call<Answer>) -> Self {
        Self { call, waits_for_room: None, has_deadline: false }
    }
}

impl Chaos {
    /// The loop acknowledges a snapshot exactly if it acknowledges the requests beside it.
    pub(super) fn between_snapshots(&mut self, send: impl FnOnce(&mut Self)) {
        self.send_snapshot();
        send(self);
        self.send_snapshot();
    }

    fn send_snapshot(&mut self) {
        let call =
            self.sim.send(async |daemon| daemon.store(Mode::ForReal, |node, _| Ok(Snapshot::of(node))).await);
        self.snapshots.push(call);
    }

    pub(super) fn collect_answers(&mut self) -> Result<(), Broken> {
        let mut acknowledged = 0;
        for mut call in std::mem::take(&mut self.snapshots) {
            match call.poll() {
                Some(Ok(snapshot)) => {
                    acknowledged += 1;
                    self.rules.check_acknowledged_snapshot(snapshot)?;
                }
                Some(Err(_)) => {}
                None => self.snapshots.push(call),
            }
        }
        self.rules.reached.count("batches of several requests", acknowledged > 2);
        for mut open in std::mem::take(&mut self.calls) {
            match open.call.poll() {
                Some(answer) => self.check_answer(answer)?,
                None => self.calls.push(open),
            }
        }
        Ok(())
    }

    fn check_answer(&mut self, answer: Result<Answer, Error>) -> Result<(), Broken> {
        require!(!matches!(answer, Err(Error::Stopping)), "answers: a caller was dropped");
        self.rules.reached.count("requests rolled back", matches!(answer, Err(Error::NotStored(_))));
        let Ok(Answer { pod, outcome, .. }) = answer else { return Ok(()) };
        let reached = &mut self.rules.reached;
        reached.count("requests acknowledged", true);
        reached
            .count("requests deferred", matches!(&outcome, Outcome::NotAdmitted(why) if why.is_deferred()));
        reached.count("requests during a cooldown", pod.holds().iter().any(|hold| hold.trial.is_some()));
        if outcome == Outcome::Applied {
            let is_stored = match self.sim.disk.pods.get(&pod.uid) {
                Some(stored) => {
                    stored.intent.generation >= pod.intent.generation || may_resize_itself(stored)
                }
                None => pod.intent.deletion.is_some(),
            };
            require!(is_stored, "acknowledged requests: {} was answered before it was stored", pod.key);
            self.check_effective_limits()?;
        }
        Ok(())
    }

    /// Only the loop moves here, as if every worker were stuck in the kernel.
    pub(super) fn check_deadlines_are_kept(&mut self) -> Result<(), Broken> {
        let began = self.sim.jobs.iter().map(|job| job.began).min().unwrap_or(self.sim.now.steady);
        self.rules.reached.count("callers with a deadline", self.calls.iter().any(|open| open.has_deadline));
        // A daemon that has just started takes its requests only in the first of these two waits.
        let end = self.sim.now.steady + 2 * WAIT;
        self.sim.turn();
        self.check(began)?;
        while let Some(next) = self.sim.event_loop.next_deadline().filter(|&next| next <= end) {
            self.sim.pass(next.saturating_duration_since(self.sim.now.steady));
            self.sim.turn();
            self.check(began)?;
        }
        require!(self.calls.iter().all(|open| !open.has_deadline), "waits: a deadline has passed unanswered");
        Ok(())
    }

    /// A disk can stay full for good, so no caller may wait for it.
    pub(super) fn check_none_waits_for_the_disk(&mut self) -> Result<(), Broken> {
        self.rules.reached.count("runs that end with a full disk", true);
        // The simulated link has no back-off, so it would dial for ever while no advice can be stored.
        self.sim.drop_scheduler();
        self.run_in_order(2 * WAIT)?;
        if let Some(scheduler) = &self.scheduler {
            self.sim.use_scheduler(scheduler, "node");
        }
        let is_waiting = self.calls.iter().any(|open| open.waits_for_room.is_none());
        require!(!is_waiting || !self.sim.node().must_save(), "waits: a caller waits for a full disk");
        Ok(())
    }

    /// Once all has settled, only a new pod for which there is no room may still wait. Room that a waiting pod of a
    /// higher priority needs does not count.
    pub(super) fn check_calls_converged(&mut self) -> Result<(), Broken> {
        let (charged, allocatable) = (self.sim.node().charged(), self.sim.node().policy().allocatable);
        for open in &self.calls {
            let lacks_room = open.waits_for_room.is_some_and(|(priority, wanted)| {
                Resource::ALL.into_iter().any(|resource| {
                    let waiting = self.calls.iter().filter_map(|other| other.waits_for_room);
                    let ahead =
                        waiting.filter(|&(other, _)| other > priority).map(|(_, kept)| kept[resource]);
                    charged[resource] + ahead.sum::<u64>() + wanted[resource] > allocatable[resource]
                })
            });
            require!(lacks_room, "answers: a caller still waits");
            self.rules.reached.count("new pods that wait for room", true);
        }
        Ok(())
    }
}
