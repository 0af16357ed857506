//! Records how the runs of an adopted workload end, and the OOM kills in them.

use super::runs::describe_if_recent;
use crate::model::{
    ContainerState, EventReason, Exit, ExitReason, KILLED_EXIT_CODE, OomKills, Owner, Pod, RunEnd, Uid,
};
use crate::node::now::Now;
use crate::node::state::{Save, State};

/// Sets the last exit of a pod whose run has ended. Says whether it has reported an OOM kill.
pub fn note_end(state: &mut State, pod: &Pod, owner: &Owner, end: RunEnd, now: Now) -> bool {
    let status = &pod.status.containers[0];
    let ContainerState::Running { since, .. } = status.state else { return false };
    let code = end.exit.and_then(|exit| exit.code);
    let is_oom_killed = edit_oom_kills(state, pod.uid, |kills| kills.note_end(end, now.wall));
    let mut exit = code.map(|code| Exit::with_code(code, since, now.wall));
    if is_oom_killed {
        let exit = exit.get_or_insert(Exit::with_code(KILLED_EXIT_CODE, since, now.wall));
        let cause = status.last_decrease.and_then(|decrease| describe_if_recent(decrease, exit));
        exit.reason = ExitReason::OOMKilled;
        exit.message = format!("ran out of memory and was killed{}", cause.unwrap_or_default());
        state.record(pod, EventReason::OOMKilled, format!("{owner} {}", exit.message), now);
    }
    state.edit(pod.uid, Save::Now, |pod| pod.status.containers[0].last_exit = exit);
    is_oom_killed
}

/// Reports the kills that a running workload has had since the last poll.
pub fn note_killed_processes(state: &mut State, uid: Uid, processes: u64, now: Now) {
    let Some(pod) = state.pod(uid) else { return };
    let Some(adoption) = &pod.status.adoption else { return };
    let Some(incarnation) = &adoption.incarnation else { return };
    let what = match edit_oom_kills(state, uid, |kills| kills.note_counter(incarnation, processes, now.wall))
    {
        0 => return,
        1 => "a process".to_owned(),
        count => format!("{count} processes"),
    };
    let message = format!("{} ran out of memory, and the kernel killed {what} in it", adoption.owner);
    state.record(&pod, EventReason::OOMKilled, message, now);
}

fn edit_oom_kills<T: Default>(state: &mut State, uid: Uid, edit: impl FnOnce(&mut OomKills) -> T) -> T {
    let mut result = T::default();
    state.edit(uid, Save::Later, |pod| {
        if let Some(adoption) = &mut pod.status.adoption {
            result = edit(&mut adoption.oom_kills);
        }
    });
    result
}
