//! Resize hooks: commands that tell a workload its new size.

use serde::{Deserialize, Serialize};

use crate::model::{Invalid, Pod, Resource, Resources, reject};

const DEFAULT_TIMEOUT_SECONDS: u32 = 10;
const MAX_TIMEOUT_SECONDS: u32 = 3600;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hook {
    pub command: Vec<String>,
    pub timeout_seconds: u32,
}

impl Hook {
    /// A timeout of zero means the default.
    pub fn new(command: Vec<String>, timeout_seconds: u32) -> Self {
        let timeout_seconds = if timeout_seconds == 0 { DEFAULT_TIMEOUT_SECONDS } else { timeout_seconds };
        Self { command, timeout_seconds }
    }

    pub(in crate::model) fn check(&self) -> Result<(), Invalid> {
        if self.timeout_seconds > MAX_TIMEOUT_SECONDS {
            reject!("its timeoutSeconds may be at most {MAX_TIMEOUT_SECONDS}");
        }
        check_command(&self.command)
    }
}

pub(in crate::model) fn check_command(command: &[String]) -> Result<(), Invalid> {
    if command.first().is_none_or(String::is_empty) {
        reject!("its command is empty");
    } else if let Some(word) = command.iter().find(|word| word.contains('\0')) {
        reject!("{word:?} holds a NUL character");
    }
    Ok(())
}

/// The values that the hook has been given during one run of its container.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct HookState {
    pub run: u32,
    pub values: Resources,
    /// This is a lower memory limit that a `before` call has announced since `values` were given.
    #[serde(rename = "warned_of")]
    pub announced_limit: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HookPhase {
    Before,
    After,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HookCall {
    pub container: usize,
    pub run: u32,
    pub phase: HookPhase,
    pub old: Resources,
    pub new: Resources,
}

impl HookPhase {
    pub fn name(self) -> &'static str {
        if self == Self::Before { "before" } else { "after" }
    }
}

impl HookCall {
    /// Returns the hook's environment variables. Values are in millicores and bytes, and an absent value is
    /// empty.
    pub fn environment(&self, pod: &Pod) -> Vec<(String, String)> {
        let names = [
            ("HOOK", self.phase.name()),
            ("NAMESPACE", &pod.key.namespace),
            ("POD", &pod.key.name),
            ("CONTAINER", &pod.spec.containers[self.container].name),
        ];
        let mut all = Vec::from(names.map(|(key, value)| (format!("RESIZELET_{key}"), value.to_owned())));
        for (age, values) in [("OLD", self.old), ("NEW", self.new)] {
            for resource in Resource::ALL {
                for (bound, value) in
                    [("REQUEST", values.requests[resource]), ("LIMIT", values.limit(resource))]
                {
                    let key = format!("RESIZELET_{age}_{}_{bound}", resource.name().to_uppercase());
                    all.push((key, value.map(|value| value.to_string()).unwrap_or_default()));
                }
            }
        }
        all
    }
}

impl Pod {
    /// Returns whether the container has a hook, and is running and will not be restarted for the change.
    pub fn has_live_hook(&self, index: usize) -> bool {
        let status = &self.status.containers[index];
        self.spec.containers[index].hook.is_some()
            && status.is_running()
            && !status.restarting
            && !self.needs_restart(index)
    }

    /// Returns the call that the hook is due, if any. Withdrawing an announced decrease also leads to a call.
    pub fn due_hook(&self, container: usize) -> Option<HookCall> {
        let status = &self.status.containers[container];
        let state = status.hook_state?;
        if state.run != status.runs || !self.has_live_hook(container) {
            return None;
        }
        let actuated = self.status.actuated.with_inherited_limits(container);
        let allocated = self.admission.allocated.with_inherited_limits(container);
        let lower_limit =
            allocated.limits.memory.filter(|&to| actuated.limits.memory.is_none_or(|from| to < from));
        let run = state.run;
        if lower_limit.is_some() && state.announced_limit != lower_limit {
            Some(HookCall { container, run, phase: HookPhase::Before, old: actuated, new: allocated })
        } else if state.values != actuated || state.announced_limit != lower_limit {
            Some(HookCall { container, run, phase: HookPhase::After, old: state.values, new: actuated })
        } else {
            None
        }
    }
}
