//! The calls that clients have made, and what must hold of their answers.

use super::Chaos;
use super::rules::{Broken, may_resize_itself, require};
use super::snapshot::Snapshot;
use crate::daemon::event_loop::{Answer, Error, Mode};
use crate::model::{Amounts, Outcome, Resource};
use crate::sim::client::Call;

pub struct OpenCall {
    pub call: Call<Answer>,
    /// The requests of a new pod that is willing to wait for longer than a run lasts.
    pub waits_for_room: Option<Amounts>,
}

impl From<Call<Answer>> for OpenCall {
    fn from(call: Call<Answer>) -> Self {
        Self { call, waits_for_room: None }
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

    /// Once all has settled, only a new pod for which there is no room may still wait.
    pub(super) fn check_calls_converged(&mut self) -> Result<(), Broken> {
        let (charged, allocatable) = (self.sim.node().charged(), self.sim.node().policy().allocatable);
        for open in &self.calls {
            let lacks_room = open.waits_for_room.is_some_and(|wanted| {
                Resource::ALL
                    .into_iter()
                    .any(|resource| charged[resource] + wanted[resource] > allocatable[resource])
            });
            require!(lacks_room, "answers: a caller still waits");
            self.rules.reached.count("new pods that wait for room", true);
        }
        Ok(())
    }
}
