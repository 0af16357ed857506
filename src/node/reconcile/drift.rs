//! What a pod's cgroup files are known to hold, and when to check that nobody else has changed
//! them. Such a change is called drift. Its repair is a plan like any other.

use std::time::{Duration, Instant};

use crate::model::{EventReason, File, FileValues, Pod, PodValues, Uid};
use crate::node::now::Now;
use crate::node::state::{State, Timer};
use crate::node::values::pod_values;

/// The files are read once nobody has written to them for this long. resizelet's own writes may count too.
const QUIET_TIME: Duration = Duration::from_millis(500);
/// A routine check finds the edits of which the kernel sends no notification.
const ROUTINE_INTERVAL: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct KnownFiles {
    values: Option<PodValues>,
    check_at: Option<Instant>,
    /// A reading that is under way may be outdated too, so only the start of another clears this.
    is_outdated: bool,
}

impl KnownFiles {
    /// Returns `None` until the files are read, and again after a failure.
    pub fn values(&self) -> Option<&PodValues> {
        self.values.as_ref()
    }

    pub fn set(&mut self, values: PodValues) {
        self.values = Some(values);
    }

    /// Has the files read again before the next plan, and returns what was known.
    pub fn forget(&mut self) -> Option<PodValues> {
        self.values.take()
    }

    pub fn check_after(&mut self, state: &mut State, uid: Uid, delay: Duration, now: Now) {
        self.check_at = Some(now.steady + delay);
        state.schedule().set_timer(uid, Timer::DriftCheck, now.steady + delay);
    }

    /// Says once that a check has come due. Files that are not known will be read anyway.
    pub fn take_due_check(&mut self, now: Now) -> bool {
        let is_due = self.check_at.take_if(|at| *at <= now.steady).is_some();
        (std::mem::take(&mut self.is_outdated) || is_due) && self.values.is_some()
    }

    pub fn mark_outdated(&mut self) {
        self.is_outdated = true;
    }

    pub fn handle_edited(&mut self, state: &mut State, uid: Uid, now: Now) {
        self.check_after(state, uid, QUIET_TIME, now);
    }

    /// Takes in what the files were just found to hold, and reports any drift.
    pub fn handle_read(&mut self, state: &mut State, pod: &Pod, found: PodValues, now: Now) {
        // A cgroup that has its defaults, as after a reboot, has not been edited.
        let was_settled = pod.status.in_progress.is_none()
            && pod.status.started_at.is_some()
            && found.pod != FileValues::default();
        let edits = match &self.values {
            Some(known) => differences(pod, known, &found, &files_that_can_drift(pod)),
            // Before the first reading there is only the store to compare with. The other files
            // depend on the config, which may have been another before the restart.
            None if was_settled => {
                let stored = pod_values(state.policy(), pod, &pod.status.actuated);
                differences(pod, &stored, &found, &[File::CpuMax, File::CpuWeight, File::MemoryMax])
            }
            None => Vec::new(),
        };
        self.values = Some(found);
        if self.check_at.is_none() {
            self.check_after(state, pod.uid, ROUTINE_INTERVAL, now);
        }
        if !edits.is_empty() && !pod.is_ending() {
            let edits = edits.join(", ");
            let message =
                format!("someone else has changed its cgroups, and resizelet puts them back: {edits}");
            state.record(pod, EventReason::CgroupDrift, message, now);
        }
    }
}

/// A brake is also lifted outside any plan, as when the daemon has not answered for a while. It is set again
/// without a report.
pub fn files_that_can_drift(pod: &Pod) -> Vec<File> {
    let has_brakes = pod.ceiling().is_some();
    File::ALL.into_iter().filter(|&file| file != File::MemoryHigh || !has_brakes).collect()
}

/// Describes each of `files` that does not hold what is expected.
pub fn differences(pod: &Pod, expected: &PodValues, found: &PodValues, files: &[File]) -> Vec<String> {
    let mut differences = Vec::new();
    for level in found.levels() {
        for &file in files.iter().filter(|&&file| found[level][file] != expected[level][file]) {
            let (found, expected) = (file.text(found[level][file]), file.text(expected[level][file]));
            differences
                .push(format!("{file} of {} is {found} instead of {expected}", pod.spec.describe(level)));
        }
    }
    differences
}
