//! Follows the usage of many containers several times a second. A full reading opens ten files, and hardly anything in
//! them changes unless the container runs. So each poll reads only its CPU time, from a file that stays open.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Host;
use super::cgroup::CpuTime;
use super::workload::cgroup_path;
use crate::model::{Level, Pod, Uid, Usage};

/// The lowest CPU limit allows 2.5 times as much between two polls, so a throttled container is always read.
const CPU_MICROS_FOR_A_READING: u64 = 1000;
/// Others can change the memory of an idle container, such as by removing its files from a tmpfs.
const MAX_READING_AGE: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct UsagePoller(HashMap<Uid, PolledPod>);

pub struct Sample<'a> {
    pub pod: &'a Pod,
    pub container: usize,
    pub time: Timestamp,
    /// It is `None` if the cgroup cannot be read.
    pub usage: Option<Usage>,
}

struct PolledPod {
    pod: Arc<Pod>,
    containers: Vec<PolledContainer>,
}

struct PolledContainer {
    cpu_time: CpuTime,
    last_reading: Option<LastReading>,
}

struct LastReading {
    at: Instant,
    cpu_micros: Option<u64>,
}

impl UsagePoller {
    /// Returns the containers whose usage may have changed since they were last returned.
    pub fn poll<'a>(&mut self, host: &dyn Host, pods: &'a [Arc<Pod>], now: Instant) -> Vec<Sample<'a>> {
        let mut earlier = std::mem::replace(&mut self.0, HashMap::with_capacity(pods.len()));
        let mut samples = Vec::new();
        for pod in pods {
            // A pod that has changed may have other cgroups.
            let known = earlier.remove(&pod.uid).filter(|known| Arc::ptr_eq(&known.pod, pod));
            let mut polled = known.unwrap_or_else(|| PolledPod::new(host, pod));
            for (container, state) in polled.containers.iter_mut().enumerate() {
                if state.take_due_reading(now) {
                    let time = Timestamp::now();
                    let usage = host.workload(pod).usage(container).ok();
                    // A cgroup that is there and could not be read is tried again at the next poll.
                    state.last_reading.take_if(|last| usage.is_none() && last.cpu_micros.is_some());
                    samples.push(Sample { pod, container, time, usage });
                }
            }
            self.0.insert(pod.uid, polled);
        }
        samples
    }
}

impl PolledPod {
    fn new(host: &dyn Host, pod: &Arc<Pod>) -> Self {
        let container = |index| PolledContainer {
            cpu_time: CpuTime::of(&cgroup_path(host.root(), pod, Level::Container(index))),
            last_reading: None,
        };
        Self { pod: Arc::clone(pod), containers: pod.container_indices().map(container).collect() }
    }
}

impl PolledContainer {
    fn take_due_reading(&mut self, now: Instant) -> bool {
        let cpu_micros = self.cpu_time.micros();
        let is_due = self.last_reading.as_ref().is_none_or(|last| {
            let has_run = match (last.cpu_micros, cpu_micros) {
                (Some(before), Some(after)) => !(before..before + CPU_MICROS_FOR_A_READING).contains(&after),
                (before, after) => before != after,
            };
            has_run || now >= last.at + MAX_READING_AGE
        });
        if is_due {
            self.last_reading = Some(LastReading { at: now, cpu_micros });
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_is_read_when_it_has_run_or_is_new_and_once_a_minute() {
        let cgroup = tempfile::tempdir().unwrap();
        let mut container = PolledContainer { cpu_time: CpuTime::of(cgroup.path()), last_reading: None };
        let began = Instant::now();
        for (seconds, cpu_micros, is_due) in [
            (0, None, true),
            (1, None, false),
            (2, Some(5000), true),
            (3, Some(5600), false),
            (4, Some(6000), true),
            (63, Some(6000), false),
            (64, Some(6000), true),
            (65, Some(5999), true),
        ] {
            if let Some(micros) = cpu_micros {
                std::fs::write(cgroup.path().join("cpu.stat"), format!("usage_usec {micros}\n")).unwrap();
            }
            assert_eq!(
                container.take_due_reading(began + Duration::from_secs(seconds)),
                is_due,
                "{seconds} s"
            );
        }
    }
}
