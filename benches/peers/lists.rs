//! Whether a client that lists many pods slows the resizes of another.

use resizelet::v1;
use tokio::sync::{oneshot, watch};

use crate::common::{Result, percentile};
use crate::latency::cpu_swing;
use crate::node::{Contents, Node, timed};
use crate::turns::{Case, Latency};
use crate::{RunLength, pod, table};

pub async fn measure(run_length: RunLength) -> Result<()> {
    let (pods, rounds, per_turn) = run_length.choose((1000, 5, 200), (12, 1, 2));
    let node = Node::start("lists", pods as u64).await?;
    node.fill(1..pods, Contents::EmptyCgroup).await?;
    let mut case = Case::ours(0, &node, "measured", cpu_swing).await?;
    let (mut alone, mut beside, mut lists) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..rounds {
        for _ in 0..per_turn {
            alone.push(case.attempt().await?);
        }
        let ((running, is_running), (began, has_begun)) = (watch::channel(()), oneshot::channel());
        let socket = node.settings.socket();
        // The other client has its own thread, so that decoding its replies is no part of a resize's time.
        let lister = tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let listed = runtime?.block_on(list_while(&socket, pods, began, &is_running));
            listed.map_err(|why| std::io::Error::other(why.to_string()))
        });
        if has_begun.await.is_ok() {
            for _ in 0..per_turn {
                beside.push(case.attempt().await?);
            }
        }
        drop(running);
        lists.extend(lister.await??);
    }
    let (alone, beside) = (Latency::of(&mut alone)?, Latency::of(&mut beside)?);
    table::latency_head(&format!("A CPU resize among {pods} pods, while"), "Against no list")?;
    table::latency_row("no client lists them", alone, 1.0)?;
    table::latency_row("a client lists them in a loop", beside, beside.times(alone))?;
    let median = table::millis(percentile(&mut lists, 50)?);
    table::print_line(&format!("The median of {} lists is {median}.", lists.len()))?;
    node.stop().await.map(drop)
}

/// Returns the time of each list.
async fn list_while(
    socket: &str,
    pods: usize,
    began: oneshot::Sender<()>,
    is_running: &watch::Receiver<()>,
) -> Result<Vec<std::time::Duration>> {
    let mut client = pod::connect(socket).await?;
    began.send(()).map_err(|()| "the benchmark has ended")?;
    let mut times = Vec::new();
    while times.is_empty() || is_running.has_changed().is_ok() {
        let list = async {
            match client.list_pods(v1::ListPodsRequest::default()).await?.into_inner().pods.len() {
                count if count == pods => Ok(()),
                count => Err(format!("a list has {count} pods").into()),
            }
        };
        times.push(timed(list).await?);
    }
    Ok(times)
}
