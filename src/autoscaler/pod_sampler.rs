//! Keeps the latest usage of one pod, and says when the pod needs a decision.

use jiff::{SignedDuration, Timestamp};

use super::pod_snapshot::PodSnapshot;
use super::usage_watch::{PodReading, PodUsage};
use crate::sizing::recommendation::UsageWindow;

/// With no new usage only time passes, so the decisions are this far apart.
const IDLE_INTERVAL: SignedDuration = SignedDuration::from_secs(2);

#[derive(Default)]
pub struct PodSampler {
    usage: PodUsage,
    last_round: Option<Timestamp>,
    last_sample: Option<Timestamp>,
    last_change: Option<Timestamp>,
}

/// A pod with the usage that it had at `time`.
pub struct Sample {
    pub pod: PodSnapshot,
    pub time: Timestamp,
}

pub struct Samples {
    /// The pod in the last round of an idle time. Without it, a burst would be averaged over that time.
    pub end_of_idle_time: Option<Sample>,
    pub present: Sample,
}

impl PodSampler {
    /// Takes in one round, and returns `None` if no decision is due.
    pub fn sample(
        &mut self,
        pod: &PodSnapshot,
        changed: Option<PodReading>,
        round_time: Timestamp,
    ) -> Option<Samples> {
        let now = changed.as_ref().map_or(round_time, |reading| reading.time);
        let skipped_round = self.last_round.replace(now).filter(|&round| Some(round) != self.last_sample);
        if changed.is_some() {
            self.last_change = Some(now);
        }
        // Rates are averaged over a window, so sampling goes on for that long after the last change.
        let is_recent = now.duration_since(self.last_change?).unsigned_abs() <= UsageWindow::LENGTH;
        if !is_recent && self.last_sample.is_some_and(|last| now.duration_since(last).abs() < IDLE_INTERVAL) {
            return None;
        }
        let end_of_idle_time = skipped_round.filter(|_| changed.is_some() && !self.usage.is_empty());
        let end_of_idle_time = end_of_idle_time.map(|time| self.sample_at(pod, time));
        self.usage.extend(changed.into_iter().flat_map(|reading| reading.usage));
        self.last_sample = Some(now);
        Some(Samples { end_of_idle_time, present: self.sample_at(pod, now) })
    }

    fn sample_at(&self, pod: &PodSnapshot, time: Timestamp) -> Sample {
        Sample { pod: pod.with_usage(|container| *self.usage.get(container)?), time }
    }
}
