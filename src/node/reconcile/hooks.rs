//! When resize hooks run. A hook that fails or is late stops nothing, because the check of the
//! usage is what keeps a decrease safe.

use super::job::CurrentJob;
use super::task::Task;
use crate::model::{EventReason, HookCall, HookPhase, HookState, Pod, Uid};
use crate::node::now::Now;
use crate::node::state::{Save, State};

pub struct Hooks {
    /// Each container runs one hook at a time.
    running: Vec<bool>,
}

impl Hooks {
    pub fn new(containers: usize) -> Self {
        Self { running: vec![false; containers] }
    }

    /// After a crash a call may be made twice, but none is left out.
    pub fn call_due(&mut self, state: &mut State, uid: Uid, phase: HookPhase, job: &CurrentJob) -> Vec<Task> {
        let mut tasks = Vec::new();
        let Some(pod) = state.pod(uid) else { return tasks };
        for index in pod.container_indices().filter(|&index| pod.has_live_hook(index)) {
            let status = &pod.status.containers[index];
            if status.hook_state.is_none_or(|hook_state| hook_state.run != status.runs) {
                let values = pod.status.actuated.with_inherited_limits(index);
                let fresh = HookState { run: status.runs, values, announced_limit: None };
                state.edit(uid, Save::Later, |pod| pod.status.containers[index].hook_state = Some(fresh));
            }
            // In the middle of a plan, an `after` hook would be told of a limit that is about to change.
            if self.running[index] || (phase == HookPhase::After && !job.is_idle()) {
                continue;
            }
            if let Some(call) = state.ledger().get(uid).and_then(|pod| pod.due_hook(index))
                && call.phase == phase
            {
                self.running[index] = true;
                tasks.push(Task::CallHook(Box::new(call)));
            }
        }
        tasks
    }

    pub fn handle_result(
        &mut self,
        state: &mut State,
        pod: &Pod,
        call: &HookCall,
        result: Result<(), String>,
        now: Now,
    ) {
        self.running[call.container] = false;
        state.edit(pod.uid, Save::Later, |pod| {
            if let Some(hook_state) = &mut pod.status.containers[call.container].hook_state
                && hook_state.run == call.run
            {
                match call.phase {
                    HookPhase::Before => hook_state.announced_limit = call.new.limits.memory,
                    HookPhase::After => {
                        hook_state.values = call.new;
                        hook_state.announced_limit = None;
                    }
                }
            }
        });
        if let Err(why) = result {
            let (name, phase) = (&pod.spec.containers[call.container].name, call.phase.name());
            let message = format!("the hook of container {name} failed {phase} the resize: {why}");
            state.record(pod, EventReason::HookFailed, message, now);
        }
    }

    /// Whether no hook is running or due.
    pub fn are_done(&self, pod: &Pod) -> bool {
        pod.container_indices().all(|index| !self.running[index] && pod.due_hook(index).is_none())
    }
}

/// Whether some container has yet to be told of a lower memory limit.
pub fn is_before_hook_due(pod: &Pod) -> bool {
    pod.container_indices()
        .any(|index| pod.due_hook(index).is_some_and(|call| call.phase == HookPhase::Before))
}
