//! Which of a pod's containers are being started or stopped, and when each may start.

use std::time::{Duration, Instant};

use crate::model::{ContainerState, Pod};

pub struct Containers {
    each: Vec<Container>,
    /// From this time on, a start no longer waits for the plan that writes its boost.
    boost_deadline: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
struct Container {
    step: Step,
    back_off_until: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Step {
    #[default]
    Idle,
    Starting,
    Stopping {
        kill_at: Instant,
    },
    /// Its cgroup is empty, and the keeper has yet to report the exit.
    AwaitingExit,
}

/// What a request to stop a container comes to.
#[derive(PartialEq, Eq)]
pub enum Stop {
    Begun,
    /// It was stopping already, and a second deletion has shortened its grace period.
    Hastened,
    Unchanged,
}

impl Containers {
    pub fn new(count: usize) -> Self {
        Self { each: vec![Container::default(); count], boost_deadline: None }
    }

    pub fn is_idle(&self, index: usize) -> bool {
        self.each[index].step == Step::Idle
    }

    pub fn all_idle(&self) -> bool {
        self.each.iter().all(|container| container.step == Step::Idle)
    }

    pub fn any_starting(&self) -> bool {
        self.each.iter().any(|container| container.step == Step::Starting)
    }

    /// Whether the start or the exit of some container has yet to be reported.
    pub fn any_awaits_report(&self) -> bool {
        self.each.iter().any(|container| matches!(container.step, Step::Starting | Step::AwaitingExit))
    }

    pub fn any_stopping(&self) -> bool {
        self.each.iter().any(|container| matches!(container.step, Step::Stopping { .. } | Step::AwaitingExit))
    }

    pub fn is_due_to_start(&self, pod: &Pod, index: usize, now: Instant) -> bool {
        pod.status.containers[index].state == ContainerState::Waiting
            && pod.awaited_init().is_none_or(|awaited| index <= awaited)
            && self.is_idle(index)
            && self.each[index].back_off_until.is_none_or(|until| until <= now)
    }

    pub fn begin_start(&mut self, index: usize) {
        self.each[index].step = Step::Starting;
    }

    pub fn finish_start(&mut self, index: usize) {
        if self.each[index].step == Step::Starting {
            self.each[index].step = Step::Idle;
        }
    }

    /// Stops waiting for the answer to any start.
    pub fn abandon_starts(&mut self) {
        for index in 0..self.each.len() {
            self.finish_start(index);
        }
    }

    pub fn begin_stop(&mut self, index: usize, kill_at: Instant) -> Stop {
        let stop = match self.each[index].step {
            Step::Idle => Stop::Begun,
            Step::Stopping { kill_at: planned } if kill_at + Duration::from_secs(1) <= planned => {
                Stop::Hastened
            }
            _ => return Stop::Unchanged,
        };
        self.each[index].step = Step::Stopping { kill_at };
        stop
    }

    pub fn finish_stop(&mut self, index: usize, awaits_exit: bool) {
        self.each[index].step = if awaits_exit { Step::AwaitingExit } else { Step::Idle };
    }

    pub fn note_exit(&mut self, index: usize) {
        if self.each[index].step == Step::AwaitingExit {
            self.each[index].step = Step::Idle;
        }
    }

    pub fn set_back_off(&mut self, index: usize, until: Option<Instant>) {
        self.each[index].back_off_until = until;
    }

    pub fn end_back_offs(&mut self) {
        for container in &mut self.each {
            container.back_off_until = None;
        }
    }

    pub fn set_boost_deadline(&mut self, deadline: Option<Instant>) {
        self.boost_deadline = deadline;
    }

    pub fn is_boost_overdue(&self, now: Instant) -> bool {
        self.boost_deadline.is_some_and(|deadline| deadline <= now)
    }
}
