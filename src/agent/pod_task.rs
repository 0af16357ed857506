//! Steps one annotated pod whenever something has happened to it, and sends its resizes.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::managed_pod::{Context, ManagedPod};
use super::pod::Pod;

/// Cache that streams through a cgroup raises events without end, so those start a step at most this often.
const EVENT_INTERVAL: Duration = Duration::from_millis(100);
/// While a workload waits, systemd may be about to remove its brake along with the old limit.
const URGENT_EVENT_INTERVAL: Duration = Duration::from_millis(5);
/// Only a step lifts a brake at its deadline, so one that takes this long counts as a hang of the agent.
const LONGEST_STEP: Duration = Duration::from_secs(15);

/// It ends soon after `pods` is closed. `has_event` is notified when the kernel reports something of the pod's cgroups.
pub async fn run(context: Arc<Context>, mut pods: watch::Receiver<Pod>, has_event: Arc<Notify>) {
    let mut managed = ManagedPod::new(Arc::clone(&context), pods.borrow_and_update().clone());
    // A pod has one request under way at a time, because each is made on the condition that the pod has not changed.
    let mut request = JoinSet::new();
    let mut is_annotated = true;
    while is_annotated || managed.has_containers() {
        let may_ask = is_annotated && request.is_empty();
        let stepped = timeout(LONGEST_STEP, spawn_blocking(move || (managed.step(may_ask), managed))).await;
        let Ok(Ok(((resize, next_check), back))) = stepped else {
            return context.is_stuck.store(true, Ordering::Release);
        };
        managed = back;
        if let Some(resize) = resize {
            let context = Arc::clone(&context);
            request.spawn(async move { (context.cluster.resize(&resize).await, resize.container) });
        }
        let pause = if managed.is_urgent() { URGENT_EVENT_INTERVAL } else { EVENT_INTERVAL };
        tokio::select! {
            changed = pods.changed(), if is_annotated => match changed {
                Ok(()) => managed.follow(pods.borrow_and_update().clone()),
                Err(_) => {
                    is_annotated = false;
                    managed.forget_annotations();
                }
            },
            Some(Ok((answer, container))) = request.join_next(), if is_annotated => managed.handle_answer(&container, answer),
            () = async { sleep(pause).await; has_event.notified().await } => {}
            () = sleep(if is_annotated { next_check } else { EVENT_INTERVAL }) => {}
        }
    }
    drop(spawn_blocking(move || managed.release()).await);
}
