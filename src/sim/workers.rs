//! The daemon's workers. Each job is one task, and a plan goes one step at a time.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use super::Sim;
use super::process::FakeProcess;
use crate::host::actuate::{Execution, Step};
use crate::host::tasks::{self, TaskOutcome};
use crate::model::Pod;
use crate::node::{Action, Fact, Plan, PodFact, Task};

pub struct Job {
    pub pod: Arc<Pod>,
    work: Work,
    pub began: Instant,
    due: Instant,
    cancelled: bool,
    /// It is set once the job has become a plan.
    amendments: Option<mpsc::Sender<Plan>>,
}

enum Work {
    Task(Task),
    Plan(Box<Execution>),
}

impl Sim {
    pub(super) fn add_job(&mut self, Action { pod, task }: Action) {
        if task == Task::CancelPlan {
            for job in self.jobs.iter_mut().filter(|job| job.pod.uid == pod.uid) {
                job.cancelled = true;
            }
        } else if let Task::AmendPlan(plan) = &task {
            for job in self.jobs.iter().filter(|job| job.pod.uid == pod.uid) {
                if let Some(sender) = &job.amendments {
                    sender.send(Plan::clone(plan)).unwrap();
                }
            }
        } else {
            let now = self.now.steady;
            self.jobs.push(Job {
                pod,
                work: Work::Task(task),
                began: now,
                due: now,
                cancelled: false,
                amendments: None,
            });
        }
    }

    fn unstalled_jobs(&self) -> impl Iterator<Item = (usize, &Job)> {
        self.jobs.iter().enumerate().filter(|(_, job)| self.stalled != Some(&job.pod.key.name))
    }

    pub(super) fn due_jobs(&self) -> Vec<usize> {
        self.unstalled_jobs().filter(|(_, job)| job.due <= self.now.steady).map(|(index, _)| index).collect()
    }

    pub(super) fn next_job_time(&self) -> Option<Instant> {
        self.unstalled_jobs().map(|(_, job)| job.due).min()
    }

    pub(super) fn step_job(&mut self, index: usize) {
        self.kernel.state().usage_reads.clear();
        self.host.state().virtual_time = Some(self.now.wall);
        let mut job = self.jobs.remove(index);
        let mut execution = match job.work {
            Work::Plan(execution) => execution,
            Work::Task(task) => {
                let outcome = tasks::execute(&self.host, &self.open, &job.pod, task);
                // The keeper's report of an exit comes before the result of the stop that caused it.
                self.empty_inbox();
                match outcome {
                    TaskOutcome::Plan(execution) => {
                        let (sender, receiver) = mpsc::channel();
                        job.amendments = Some(sender);
                        Box::new(execution.amended_by(Some(receiver)))
                    }
                    TaskOutcome::Fact(fact) => return self.facts.push_back(Fact::Pod(job.pod.uid, fact)),
                    TaskOutcome::Nothing => return,
                    TaskOutcome::RootGone => unreachable!("the fake root is never removed"),
                }
            }
        };
        match execution.step(self.now.steady, job.cancelled) {
            Step::Pause(pause) => job.due = self.now.steady + pause,
            Step::Progress(progress) => {
                self.facts.push_back(Fact::Pod(job.pod.uid, PodFact::Progressed(progress)))
            }
            Step::Finished(report) => {
                return self.facts.push_back(Fact::Pod(job.pod.uid, PodFact::Applied(report)));
            }
        }
        job.work = Work::Plan(execution);
        self.jobs.insert(index, job);
    }

    /// Ends the processes of a container that resizelet has started, if it has any.
    pub(super) fn end_run(&mut self, pod: &Pod, container: usize, code: i32) {
        self.host.state().virtual_time = Some(self.now.wall);
        FakeProcess { host: &self.host, pod }.exit(container, code);
        self.empty_inbox();
    }
}
