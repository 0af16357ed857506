//! Ends a command when the daemon has stopped answering. A call may rightly take hours, as `resize --wait` does,
//! so the deadline is not on the command's own calls but on a small one that is repeated beside them.

use std::time::Duration;

use super::{Context, Failure};
use crate::model::duration_text;
use crate::v1;

/// A command that is over sooner makes no further call.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(100);

/// Completes only if a call gets no answer within `timeout`. The command itself reports any other failure.
pub async fn until_daemon_is_silent(context: &Context, timeout: Duration) -> Failure {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let Some(mut client) = context.client.get().cloned() else { continue };
        tokio::select! {
            _ = client.get_node(v1::GetNodeRequest {}) => {}
            () = sleep_while_running(timeout) => return silence(timeout),
        }
    }
}

pub fn silence(timeout: Duration) -> Failure {
    Failure::other(format_args!(
        "resizelet gave no answer within {}. If you asked for a change, it may still be made. See whether the daemon is \
         paused or its disk hangs; restarting it disturbs no workload",
        duration_text(timeout)
    ))
}

/// Time in which this process is stopped, or blocked on its output, is not the daemon's fault, and is not counted.
async fn sleep_while_running(time: Duration) {
    let mut left = time;
    while !left.is_zero() {
        tokio::time::sleep(TICK).await;
        left = left.saturating_sub(TICK);
    }
}
