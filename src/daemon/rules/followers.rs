//! Follows the events of the owners that the rules need, and connects again when a stream ends.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use tokio::task::{AbortHandle, JoinSet};

use super::{FIRST_RETRY, LAST_RETRY, Signal};
use crate::host::Host;
use crate::host::workload::{OnChange, patterns};
use crate::model::{OwnerKind, StoredRule};

#[derive(Default)]
pub struct Followers {
    tasks: JoinSet<()>,
    followed: Vec<(&'static OwnerKind, AbortHandle)>,
}

impl Followers {
    pub fn follow(&mut self, rules: &[StoredRule], host: &Arc<dyn Host>, signal: &Arc<Signal>) {
        let needed: Vec<_> =
            rules.iter().flat_map(|stored| patterns::owners_to_follow(&stored.rule.pattern)).collect();
        for (_, task) in self.followed.extract_if(.., |(kind, _)| !needed.contains(kind)) {
            task.abort();
        }
        while self.tasks.try_join_next().is_some() {}
        for kind in needed {
            if self.followed.iter().all(|(followed, _)| *followed != kind) {
                self.followed
                    .push((kind, self.tasks.spawn(follow(kind, Arc::clone(host), Arc::clone(signal)))));
            }
        }
    }
}

async fn follow(kind: &'static OwnerKind, host: Arc<dyn Host>, signal: Arc<Signal>) {
    let on_change: OnChange = Arc::new(move || {
        signal.is_listing_outdated.store(true, Ordering::Relaxed);
        signal.wake.notify_one();
    });
    let (mut pause, mut logged) = (FIRST_RETRY, None);
    loop {
        let began = Instant::now();
        let following = host.inventory().follow(kind, Arc::clone(&on_change));
        let failure = following.await.err();
        if let Some(why) = failure.as_ref().filter(|_| failure != logged) {
            tracing::warn!("rules may adopt a new {} late: {why}", kind.noun);
        }
        logged = failure;
        pause = if began.elapsed() > pause { FIRST_RETRY } else { LAST_RETRY.min(2 * pause) };
        tokio::time::sleep(pause).await;
    }
}
