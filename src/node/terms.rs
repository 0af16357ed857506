//! What a plan must know of a pod's containers to lower its memory safely.

use std::time::Duration;

use super::{Now, TrialTerms};
use crate::model::{ContainerState, Level, Pod, Resource};

pub fn trial_terms(pod: &Pod, window: Duration, now: Now) -> TrialTerms {
    let containers = |holds: &dyn Fn(usize) -> bool| -> Vec<usize> {
        (0..pod.containers.len()).filter(|&index| holds(index)).collect()
    };
    let levels = |containers: Vec<usize>, with_pod: bool| {
        containers.into_iter().map(Level::Container).chain(with_pod.then_some(Level::Pod)).collect()
    };
    let seasoned = containers(&|index| match pod.containers[index].state {
        ContainerState::Running { since, .. } => {
            Duration::try_from(now.wall.duration_since(since)).is_ok_and(|age| age >= window)
        }
        ContainerState::Terminated(_) => true,
        ContainerState::Waiting => false,
    });
    let running = containers(&|index| pod.containers[index].process().is_some());
    let (all_seasoned, any_running) = (seasoned.len() == pod.containers.len(), !running.is_empty());
    TrialTerms {
        window,
        barred: awaits_next_run(pod, window),
        seasoned: levels(seasoned, all_seasoned),
        running: levels(running, any_running),
        ended: containers(&|index| pod.containers[index].final_exit_code().is_some()),
    }
}

/// Whether a held container is between two runs. Any limit fits its empty cgroup, and the next run
/// would need as much as the last. Only a resize policy that restarts it for memory says otherwise.
pub fn awaits_next_run(pod: &Pod, window: Duration) -> bool {
    let is_held =
        |name: &str| pod.holds().iter().any(|hold| hold.container.as_deref().is_none_or(|held| held == name));
    !window.is_zero()
        && pod.spec.containers.iter().zip(&pod.containers).any(|(container, status)| {
            status.state == ContainerState::Waiting
                && status.runs > 0
                && !container.restarts_on(Resource::Memory)
                && is_held(&container.name)
        })
}
