//! Crashes of the daemon, and faults of the disk, the kernel and the workloads.

use super::Chaos;
use super::ceiling_rules::check_no_brake_is_left;
use super::rules::Broken;
use crate::model::fixtures::{MI, key};
use crate::model::{File, Value};
use crate::node::{Fact, PodFact};

/// Someone else writes this to `memory.high`.
const EDITED_HIGH: u64 = 1111 * MI;

impl Chaos {
    pub(super) fn crash(&mut self) -> Result<(), Broken> {
        self.note("the daemon crashes");
        self.note_crash();
        let had_faults = self.sim.kernel.state().writes_until_failure.is_some();
        self.sim.crash(*self.sim.node().policy());
        if had_faults { Ok(()) } else { check_no_brake_is_left(&self.sim, EDITED_HIGH) }
    }

    fn note_crash(&mut self) {
        self.rules.note_crash(&self.sim);
        self.calls.clear();
        self.snapshots.clear();
    }

    /// Faults that last are more often lifted than set, so that work gets done in between.
    pub(super) fn fault(&mut self) {
        let (set, count) = (self.random.u8(..4) == 0, self.random.usize(..5));
        match self.random.u8(..40) {
            0..4 => {
                self.note(format_args!("write {count} from now fails"));
                self.sim.kernel.state().writes_until_failure = Some(count);
            }
            4..8 => {
                self.note(format_args!("the daemon dies after {} more writes", count + 1));
                self.sim.kernel.state().writes_until_crash = Some(count + 1);
            }
            8..14 => {
                self.sim.disk.is_full = set;
                self.note(format_args!("the disk is full: {set}"));
            }
            14..20 => {
                self.sim.stalled = Some(self.some_name()).filter(|_| set);
                self.note(format_args!("the kernel is slow for {:?}", self.sim.stalled));
            }
            20 if set => {
                self.note("the power is cut");
                self.note_crash();
                self.rules.note_externally_changed(self.sim.disk.pods.keys().copied());
                self.sim.cut_power();
            }
            _ => {
                if let Some(cgroup) = self.some_cgroup() {
                    self.fault_in(&cgroup, set);
                }
            }
        }
    }

    fn fault_in(&mut self, cgroup: &str, set: bool) {
        let (name, container) = (&cgroup[..1], usize::from(cgroup.ends_with('1')));
        let Ok(pod) = self.sim.node().find(&key(name)).cloned() else { return };
        let kind = self.random.u8(..20);
        self.note(format_args!("fault {kind} in {cgroup}: {set}"));
        match kind {
            // `owner_step` stops and edits adopted workloads.
            0..7 | 17.. if pod.status.adoption.is_some() => {}
            0..7 => {
                let code = self.pick(&[0, 0, 1, 137]);
                self.sim.end_run(&pod, container, code);
            }
            7..9 => self.sim.kernel.state().cgroup(cgroup).frozen = set,
            9..11 => self.sim.kernel.state().cgroup(cgroup).unreadable = set,
            11 => self.sim.kernel.state().lacks_reclaim_file = !set,
            12..15 => self.sim.kernel.state().cgroup(cgroup).reclaim_step = Some(10 * MI),
            15..17 => {
                self.sim.kernel.state().cgroup(cgroup).stuck_cache = if set { 150 * MI } else { 0 };
                self.sim.kernel.state().cgroup(cgroup).is_being_written = self.random.bool();
            }
            17..19 => {
                let (file, value) = self.pick(&[
                    (File::MemoryMax, Value::Max),
                    (File::MemoryHigh, Value::Number(EDITED_HIGH)),
                    (File::CpuMax, Value::Number(12_345)),
                ]);
                let target = self.pick(&[cgroup, name]);
                self.rules.note_externally_changed([pod.uid]);
                self.sim.edit_externally(target, file, value);
            }
            _ => {
                self.rules.note_externally_changed([pod.uid]);
                self.sim.end_run(&pod, container, 143);
                self.sim.kernel.state().remove(cgroup);
                self.sim.facts.push_back(Fact::Pod(pod.uid, PodFact::Edited));
            }
        }
    }
}
