//! How the rest of the program reaches the daemon's thread.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::sync::{broadcast, oneshot};

use super::waiters::Goal;
use super::{Answer, Error, Message, Watched};
use crate::model::{Pod, PodDefinition, PodKey, SizingChange};
use crate::node::{Expected, Fact, Node, Now, Origin, Refusal};
use crate::runtime::Report;

/// A change goes on if its caller stops waiting.
#[derive(Clone)]
pub struct Handle(mpsc::Sender<Message>);

pub struct Inbox {
    pub(super) sender: mpsc::Sender<Message>,
    pub(super) receiver: mpsc::Receiver<Message>,
}

pub fn channel() -> (Handle, Inbox) {
    let (sender, receiver) = mpsc::channel();
    (Handle(sender.clone()), Inbox { sender, receiver })
}

impl Handle {
    pub async fn create(&self, definition: PodDefinition, origin: Origin) -> Result<Answer, Error> {
        self.change(move |node, now| Ok(Goal::started(node.create(definition, origin, now)?))).await
    }

    /// Creates the pod, or updates the one of its name.
    pub async fn apply(
        &self,
        definition: PodDefinition,
        origin: Origin,
        expected: Expected,
    ) -> Result<Answer, Error> {
        self.change(move |node, now| match node.find(&definition.key).cloned() {
            Ok(before) => {
                node.update(definition, expected, now)?;
                Ok(Goal::resized(node, before, None))
            }
            Err(missing) if expected.uid.is_some() || expected.generation.is_some() => Err(missing),
            Err(_) => Ok(Goal::started(node.create(definition, origin, now)?)),
        })
        .await
    }

    /// With `wait`, it waits that long through a deferral or a hold.
    pub async fn resize(
        &self,
        key: PodKey,
        change: SizingChange,
        expected: Expected,
        wait: Option<Duration>,
    ) -> Result<Answer, Error> {
        // Longer than any wait that is meant, and short enough to add to an instant.
        const FOR_EVER: Duration = Duration::from_secs(1 << 32);
        self.change(move |node, now| {
            let before = Arc::clone(node.find(&key)?);
            node.resize(&key, &change, expected, now)?;
            Ok(Goal::resized(node, before, wait.map(|wait| now.steady + wait.min(FOR_EVER))))
        })
        .await
    }

    pub async fn delete(
        &self,
        key: PodKey,
        grace_seconds: Option<u32>,
        expected: Expected,
    ) -> Result<Answer, Error> {
        self.change(move |node, now| Ok(Goal::gone(node.delete(&key, grace_seconds, expected, now)?))).await
    }

    /// Runs `read` on the daemon's thread, so it must be quick.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Node) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.ask(|reply| Message::Read(Box::new(move |node, _| drop(reply.send(read(node)))))).await
    }

    /// Every pod now, and each change from exactly that moment on.
    pub async fn watch(&self) -> Result<(Vec<Arc<Pod>>, broadcast::Receiver<Watched>), Error> {
        self.ask(|reply| {
            Message::Read(Box::new(move |node, watchers| {
                drop(reply.send((node.pods().map(|pod| node.view(pod)).collect(), watchers.subscribe())));
            }))
        })
        .await
    }

    /// Passes on what the keeper says.
    pub fn hear(&self, report: Report) {
        self.tell(Message::Fact(match report {
            Report::AllRuns(runs) => Fact::AllRuns(runs),
            Report::Run(run) => Fact::Run(run),
        }));
    }

    pub fn stop(&self) {
        self.tell(Message::Stop);
    }

    async fn change(
        &self,
        change: impl FnOnce(&mut Node, Now) -> Result<Goal, Refusal> + Send + 'static,
    ) -> Result<Answer, Error> {
        self.ask(|reply| Message::Change(Box::new(change), reply)).await?
    }

    async fn ask<T>(&self, message: impl FnOnce(oneshot::Sender<T>) -> Message) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.tell(message(reply));
        answer.await.map_err(|_| Error::Stopping)
    }

    fn tell(&self, message: Message) {
        // Once the daemon has stopped the message is dropped, and with it any way to reply.
        let _ = self.0.send(message);
    }
}
