//! The ordered writes that take a pod's cgroups from what they hold to what they should.

use std::time::Duration;

use crate::model::{File, Level, PodValues, Resource, Value};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plan {
    /// What the files held when the plan was made.
    pub from: PodValues,
    /// The cgroups that have a brake once the plan is done. They are marked before any write.
    pub brakes: Vec<PlannedBrake>,
    /// These raise memory limits before the other writes, whatever becomes of the plan's decreases.
    pub growth: Vec<Write>,
    /// The memory writes come first. Stopping after any write leaves a safe state.
    pub writes: Vec<Write>,
    /// The index of each container whose processes get a new `oom_score_adj`, with that score.
    pub oom_scores: Vec<(usize, i32)>,
    pub trial: TrialOptions,
    /// These take the place of the memory writes once a decrease is held.
    pub while_held: Vec<Write>,
}

impl Plan {
    pub fn has_brake(&self, level: Level) -> bool {
        self.brakes.iter().any(|brake| brake.level == level)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PlannedBrake {
    pub level: Level,
    /// What `memory.high` gets if the brake is lifted.
    pub lifted: Value,
    /// The brake that the cgroup lacks under its present limit. It cannot kill, and a workload that it stalls gets
    /// more memory, so it is set without a check or a trial.
    pub missing: Option<u64>,
}

/// How the plan's memory decreases are tried out.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TrialOptions {
    /// With a window of zero there is no trial, and only the usage is checked.
    pub window: Duration,
    /// No trial may begin, because one failed not long ago or would show nothing now.
    pub blocked: bool,
    /// The cgroups whose processes have all run for longer than the window.
    pub older_than_window: Vec<Level>,
    /// The cgroups that should hold a process. If one is empty, the keeper is about to report an exit.
    pub running: Vec<Level>,
    /// The containers that will not run again.
    pub ended: Vec<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Write {
    pub level: Level,
    pub file: File,
    pub from: Value,
    pub to: Value,
}

impl Write {
    pub fn lowers(&self) -> bool {
        self.to < self.from
    }

    pub fn lowers_memory_cap(&self) -> bool {
        self.file.caps_memory() && self.lowers()
    }
}

/// Orders the writes as the kubelet does. For each resource the pod grows first and shrinks last.
/// In between, containers shrink before others grow. A file that is right already is not written,
/// because any write to `cpu.max` resets its throttling.
///
/// The `stopped` containers shrink first of all, so that they can start again during the others' trials.
pub fn ordered_writes(from: &PodValues, to: &PodValues, stopped: &[Level]) -> Vec<Write> {
    let mut ordered = Vec::new();
    for (resource, files) in [
        (Resource::Memory, &[File::MemoryMax, File::MemoryHigh, File::MemoryMin, File::MemoryLow][..]),
        (Resource::Cpu, &[File::CpuMax, File::CpuWeight]),
    ] {
        // A limit rises before what lies under it, and falls after.
        let changes = |level| {
            let all =
                files.iter().map(|&file| Write { level, file, from: from[level][file], to: to[level][file] });
            let (mut falling, rising): (Vec<_>, Vec<_>) =
                all.filter(|write| write.from != write.to).partition(Write::lowers);
            falling.reverse();
            (falling, rising)
        };
        let (pod_falling, pod_rising) = changes(Level::Pod);
        let (mut shrinking, mut growing) = (Vec::new(), Vec::new());
        for level in (0..to.containers.len()).map(Level::Container) {
            let (falling, rising) = changes(level);
            let deciding = files.iter().find(|&&file| from[level][file] != to[level][file]);
            // As in Kubernetes, a container that gains a limit takes its turn with the growing.
            let shrinks = deciding
                .is_some_and(|&file| from[level][file] != Value::Max && to[level][file] < from[level][file]);
            let group = if shrinks { &mut shrinking } else { &mut growing };
            group.push([falling, rising].concat());
        }
        shrinking.reverse();
        let mut writes = [pod_rising, shrinking.concat(), growing.concat(), pod_falling].concat();
        if resource == Resource::Memory {
            // Reclaim cannot take what is protected, so protections fall before any limit does.
            let gives_early = |write: &Write| {
                stopped.contains(&write.level)
                    && to[write.level][File::MemoryMax] < from[write.level][File::MemoryMax]
            };
            writes.sort_by_key(|write| (write.file.caps_memory() || !write.lowers(), !gives_early(write)));
        }
        ordered.extend(writes);
    }
    ordered
}

/// Containers inherit a pod-level limit, and rely on the pod's brake. So that brake falls before any limit does,
/// and rises after them all.
pub fn order_around_pod_brake(writes: &mut [Write]) {
    writes.sort_by_key(|write| match (write.file, write.level, write.lowers()) {
        (File::MemoryMin | File::MemoryLow, _, true) => 0,
        (File::MemoryHigh, Level::Pod, true) => 1,
        (File::MemoryHigh, Level::Pod, false) => 3,
        (File::CpuMax | File::CpuWeight, ..) => 4,
        _ => 2,
    });
}

/// Keeps the limits that are `in_force` while a decrease is held: it undoes an edit that has lowered
/// one, and gives its limit to the new cgroup of a `stopped` container, which cannot start without.
pub fn writes_while_held(
    from: &PodValues,
    to: &PodValues,
    in_force: &PodValues,
    stopped: &[Level],
) -> Vec<Write> {
    let mut writes = Vec::new();
    for level in from.levels() {
        let [low, low_in_force] = [from, in_force].map(|values| values[level][File::MemoryLow]);
        for file in [File::MemoryMax, File::MemoryHigh] {
            let [from, to, in_force] = [from, to, in_force].map(|values| values[level][file]);
            if file == File::MemoryMax && stopped.contains(&level) && !from.lies_between(in_force, to) {
                // Docker does not start a container whose protection is above its limit.
                if low > in_force && low > low_in_force {
                    writes.push(Write { level, file: File::MemoryLow, from: low, to: low_in_force });
                }
                writes.push(Write { level, file, from, to: in_force });
            } else if from < to && to <= in_force && (file, to) != (File::MemoryHigh, Value::Max) {
                writes.push(Write { level, file, from, to });
            }
        }
    }
    writes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::FileValues;

    #[test]
    fn a_limit_that_is_put_back_during_a_hold_takes_its_protection_down_first() {
        let values = |limit, low| {
            let mut own = FileValues::default();
            (own[File::MemoryMax], own[File::MemoryLow]) = (Value::Number(limit), Value::Number(low));
            PodValues { pod: FileValues::default(), containers: vec![own] }
        };
        let writes =
            writes_while_held(&values(200, 150), &values(50, 50), &values(100, 100), &[Level::Container(0)]);
        let written: Vec<_> = writes.iter().map(|write| (write.file, write.to.number())).collect();
        assert_eq!(written, [(File::MemoryLow, Some(100)), (File::MemoryMax, Some(100))]);
    }
}
