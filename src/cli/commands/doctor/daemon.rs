//! Checks of the running daemon, and of what it is connected to.

use std::time::Duration;

use super::finding::{Finding, bad, good, warning};
use crate::cli::{Context, client};
use crate::v1;

const DAEMON_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn socket(context: &Context) -> (Finding, Option<v1::Node>) {
    let Ok(reply) = tokio::time::timeout(DAEMON_TIMEOUT, async {
        client::get_node(&mut context.connect().await?, &[]).await
    })
    .await
    else {
        return (
            bad(format!(
                "the daemon gave no answer within {} s. Restart it; workloads keep running",
                DAEMON_TIMEOUT.as_secs()
            )),
            None,
        );
    };
    match reply {
        Ok(node) if node.version == env!("CARGO_PKG_VERSION") => {
            (good(format!("resizelet {} answers, as node {}", node.version, node.name)), Some(node))
        }
        Ok(node) => (
            warning(format!(
                "resizelet {} answers, which is not the version of resizectl. Restart it after an upgrade",
                node.version
            )),
            Some(node),
        ),
        Err(failure) if failure.message.starts_with(client::NOT_LISTENING) => {
            (warning(failure.message), None)
        }
        Err(failure) => (bad(failure.message), None),
    }
}

pub(super) fn keeper(node: &v1::Node) -> Finding {
    if node.keeper_problem.is_empty() {
        good("it answers")
    } else {
        bad(format!("no container can start: {}", node.keeper_problem))
    }
}

pub(super) fn static_objects(node: &v1::Node) -> Option<Finding> {
    (!node.static_problems.is_empty()).then(|| {
        bad(format!("correct the folder, and reload the daemon: {}", node.static_problems.join("; ")))
    })
}

pub(super) fn scheduler(node: &v1::Node) -> Finding {
    match &node.scheduler {
        None => good("none is configured, so no pod is preempted"),
        Some(link) if link.connected => good("it is connected"),
        Some(link) => warning(format!(
            "it is not connected: {}. Start it, or correct scheduler in the config",
            link.message
        )),
    }
}
