//! How the rest of the program reaches the event loop.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, broadcast, oneshot};

use super::changes::{Change, Request};
use super::pending_creates::Create;
use super::subscribers::Subscribers;
use super::waiters::Goal;
use super::{Answer, Error, Io, Message, SchedulerFeed, Watched};
use crate::host::runtime::Report;
use crate::model::{
    Leftover, MetadataEdit, NodePolicy, Pod, PodDefinition, PodKey, SchedulerMessage, SizingChange, Uid,
};
use crate::node::{
    CreateOptions, Effect, Fact, Node, Now, PodFact, Preconditions, Refusal, RequestOptions, ResizeOptions,
};

/// Further callers wait their turn, and those that give up meanwhile leave nothing behind.
const MAX_QUEUED_REQUESTS: usize = 1024;

/// Sends requests to the event loop. Once a change is queued, it is made even if its caller stops waiting.
#[derive(Clone)]
pub struct Handle {
    sender: mpsc::Sender<Queued>,
    free_places: Arc<Semaphore>,
}

pub struct Inbox {
    pub sender: mpsc::Sender<Queued>,
    pub receiver: mpsc::Receiver<Queued>,
}

pub struct Queued {
    pub message: Message,
    /// The receiver keeps this until it has dealt with the message. The results of tasks take no place, because
    /// the loop's own tasks bound their number.
    pub place: Option<OwnedSemaphorePermit>,
}

impl From<Message> for Queued {
    fn from(message: Message) -> Self {
        Self { message, place: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    ForReal,
    DryRun,
}

pub struct Timing {
    /// How long to wait through a deferral or a hold.
    pub wait: Option<Duration>,
    /// The window of a trial, in place of the node's.
    pub trial: Option<Duration>,
}

/// A pod whose caller has hung up must stop keeping room from others at once.
struct WithdrawOnDrop<'a> {
    daemon: &'a Handle,
    uid: Uid,
}

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        self.daemon.send(Message::Withdraw(self.uid));
    }
}

pub fn channel() -> (Handle, Inbox) {
    let (sender, receiver) = mpsc::channel();
    (
        Handle { sender: sender.clone(), free_places: Arc::new(Semaphore::new(MAX_QUEUED_REQUESTS)) },
        Inbox { sender, receiver },
    )
}

impl Handle {
    /// With `wait`, a pod that does not fit waits that long for room or for its quota.
    pub async fn create(
        &self,
        definition: PodDefinition,
        create_options: CreateOptions,
        wait: Option<Duration>,
    ) -> Result<Answer, Error> {
        let _withdrawal = wait.map(|_| WithdrawOnDrop { daemon: self, uid: create_options.uid });
        let wait = bounded(wait.unwrap_or_default());
        self.call(|reply| {
            let create = Create { definition, options: create_options, wait, deadline: None, reply };
            Message::Change(Change::Create(Box::new(create)))
        })
        .await?
    }

    /// Creates the pod, or updates the one of its name.
    pub async fn apply(
        &self,
        definition: PodDefinition,
        create_options: CreateOptions,
        options: RequestOptions,
        mode: Mode,
    ) -> Result<Answer, Error> {
        let expected = options.expected;
        self.change_pod(mode, move |node, io, now| match find_for_resize(node, io, &definition.key) {
            Ok(before) => {
                node.update(definition, options, now)?;
                Ok(Goal::resized(node, before, None))
            }
            Err(missing) if expected.uid.is_some() || expected.generation.is_some() => Err(missing),
            Err(_) => node.create(definition, create_options, now).map(|uid| Goal::started(node, uid)),
        })
        .await
    }

    pub async fn resize(
        &self,
        key: PodKey,
        change: SizingChange,
        options: ResizeOptions,
        Timing { wait, trial }: Timing,
        mode: Mode,
    ) -> Result<Answer, Error> {
        self.change_pod(mode, move |node, io, now| {
            let before = find_for_resize(node, io, &key)?;
            let uid = node.resize(&key, &change, options, now)?;
            if let Some(window) = trial {
                node.choose_trial_window(uid, window);
            }
            Ok(Goal::resized(node, before, wait.map(|wait| now.steady + bounded(wait))))
        })
        .await
    }

    pub async fn cancel(&self, key: PodKey, options: RequestOptions) -> Result<Answer, Error> {
        self.change_size(key, None, |node, key, now| node.cancel(key, options, now)).await
    }

    pub async fn park(
        &self,
        key: PodKey,
        pinned: Vec<Option<u64>>,
        options: RequestOptions,
    ) -> Result<Answer, Error> {
        self.change_size(key, None, move |node, key, now| node.park(key, &pinned, options, now)).await
    }

    pub async fn wake(
        &self,
        key: PodKey,
        options: RequestOptions,
        wait: Option<Duration>,
    ) -> Result<Answer, Error> {
        self.change_size(key, wait, |node, key, now| node.wake(key, options, now)).await
    }

    /// Waits until the pod's present size has an outcome. It changes nothing.
    pub async fn settle(&self, key: PodKey) -> Result<Answer, Error> {
        self.change_size(key, None, |node, key, _| node.find(key).map(|pod| pod.uid)).await
    }

    async fn change_size(
        &self,
        key: PodKey,
        wait: Option<Duration>,
        request: impl FnOnce(&mut Node, &PodKey, Now) -> Result<Uid, Refusal> + Send + 'static,
    ) -> Result<Answer, Error> {
        self.change_pod(Mode::ForReal, move |node, _, now| {
            let before = Arc::clone(node.find(&key)?);
            request(node, &key, now)?;
            Ok(Goal::resized(node, before, wait.map(|wait| now.steady + bounded(wait))))
        })
        .await
    }

    pub async fn delete(
        &self,
        key: PodKey,
        grace_seconds: Option<u32>,
        expected: Preconditions,
    ) -> Result<Answer, Error> {
        self.change_pod(Mode::ForReal, move |node, _, now| {
            Ok(Goal::gone(node.delete(&key, grace_seconds, expected, now)?))
        })
        .await
    }

    /// Takes the pod of this name out of the queue, and returns it. It returns `None` if none waits there.
    pub async fn withdraw(&self, key: PodKey, expected: Preconditions) -> Result<Option<Arc<Pod>>, Error> {
        let sender = self.clone();
        let found = self.read(move |node| {
            let found = node.find_waiting(&key, expected)?;
            // The loop takes this in before it next goes through the queue, so the pod is not admitted meanwhile.
            if let Some(pod) = &found {
                sender.send(Message::Withdraw(pod.uid));
            }
            Ok::<_, Refusal>(found)
        });
        Ok(found.await??)
    }

    /// `check` is as for [`Node::edit_metadata`].
    pub async fn edit_metadata(
        &self,
        key: PodKey,
        edit: MetadataEdit,
        check: impl FnOnce(&PodDefinition) -> Result<(), Refusal> + Send + 'static,
        options: RequestOptions,
        mode: Mode,
    ) -> Result<(Effect, Arc<Pod>), Error> {
        self.store(mode, move |node, now| {
            let before = node.find(&key)?.intent.clone();
            node.edit_metadata(&key, &edit, check, options, now)?;
            let after = node.view(node.find(&key)?);
            let is_same =
                (&before.labels, &before.annotations) == (&after.intent.labels, &after.intent.annotations);
            Ok((if is_same { Effect::Unchanged } else { Effect::Changed }, after))
        })
        .await
    }

    pub async fn release(
        &self,
        key: PodKey,
        restore: bool,
        expected: Preconditions,
    ) -> Result<Answer, Error> {
        self.change_pod(Mode::ForReal, move |node, _, now| {
            Ok(Goal::gone(node.release(&key, restore, expected, now)?))
        })
        .await
    }

    /// Makes a request that is complete once it is stored.
    pub async fn store<T: Send + 'static>(
        &self,
        mode: Mode,
        request: impl FnOnce(&mut Node, Now) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Error> {
        if mode == Mode::DryRun {
            return Ok(self.dry_run(|node, io| request(node, io.now())).await??);
        }
        let (result_sender, result) = oneshot::channel();
        let request =
            Box::new(|node: &mut Node, io: &dyn Io| drop(result_sender.send(request(node, io.now()))));
        let committed = self.call(|reply| Message::Change(Change::Store { request, reply })).await?;
        let value = result.await.map_err(|_| Error::Stopping)??;
        committed.map(|()| value)
    }

    /// Runs `read` on the loop's thread, so it must be quick.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Node) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.read_with(|node, _, _| read(node)).await
    }

    /// Returns the result of `read`, and each change to a pod from exactly that moment on.
    pub async fn watch<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Node) -> T + Send + 'static,
    ) -> Result<(T, broadcast::Receiver<Watched>), Error> {
        self.read_with(|node, _, subscribers| (read(node), subscribers.watch())).await
    }

    pub async fn connect_scheduler(&self) -> Result<SchedulerFeed, Error> {
        self.read_with(|node, _, subscribers| subscribers.connect_scheduler(node)).await
    }

    pub async fn confirm_scheduler(&self) -> Result<(), Error> {
        self.read_with(|node, _, _| node.confirm_scheduler()).await
    }

    pub async fn disconnect_scheduler(&self, why: String) -> Result<(), Error> {
        self.read_with(|node, _, _| node.disconnect_scheduler(why)).await
    }

    pub async fn handle_scheduler_message(&self, message: SchedulerMessage) -> Result<(), Error> {
        self.store(Mode::ForReal, move |node, now| {
            node.handle_scheduler_message(message, now);
            Ok(())
        })
        .await
    }

    /// Passes on what the keeper says.
    pub fn notify_keeper_report(&self, report: Report) {
        self.send(Message::Fact(match report {
            Report::AllRuns(runs) => Fact::AllRuns(runs),
            Report::Run(run) => Fact::Pod(run.pod, PodFact::Run(run)),
        }));
    }

    pub fn notify_leftovers(&self, all: Vec<Leftover>) {
        self.send(Message::Fact(Fact::Leftovers(all)));
    }

    /// `problem` says why the keeper does not answer, and is `None` once it does again.
    pub fn notify_keeper_problem(&self, problem: Option<String>) {
        self.send(Message::Fact(Fact::KeeperProblem(problem)));
    }

    /// Blocks while the queue is full.
    pub fn notify_edited(&self, pod: Uid) {
        futures_lite::future::block_on(self.send_in_turn(Message::Fact(Fact::Pod(pod, PodFact::Edited))));
    }

    /// This takes no place in the queue, because each check of a pod's brakes leads to at most one for each cgroup.
    pub fn notify_brake_reached(&self, pod: Uid) {
        self.send(Message::Fact(Fact::Pod(pod, PodFact::BrakeReached)));
    }

    /// Blocks while the queue is full.
    pub fn notify_clock_set(&self) {
        futures_lite::future::block_on(self.send_in_turn(Message::Fact(Fact::ClockSet)));
    }

    /// The policy is in force for any request that is sent later.
    pub fn set_policy(&self, policy: NodePolicy) {
        self.send(Message::Fact(Fact::Policy(Box::new(policy))));
    }

    pub fn stop(&self) {
        self.send(Message::Stop);
    }

    /// Makes a request about a pod, and waits until its goal is reached.
    async fn change_pod(
        &self,
        mode: Mode,
        request: impl FnOnce(&mut Node, &dyn Io, Now) -> Result<Goal, Refusal> + Send + 'static,
    ) -> Result<Answer, Error> {
        let request: Request<Result<Goal, Refusal>> = Box::new(|node, io| {
            let first_event = node.event_sequence();
            Ok(request(node, io, io.now())?.with_notes_from(first_event))
        });
        match mode {
            Mode::ForReal => self.call(|reply| Message::Change(Change::Pod { request, reply })).await?,
            Mode::DryRun => {
                let answer = self.dry_run(|node, io| request(node, io).map(|goal| goal.predict(node)));
                answer.await??.ok_or(Error::Stopping)
            }
        }
    }

    async fn dry_run<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Node, &dyn Io) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.read_with(|node, io, _| node.dry_run(|node| request(node, io))).await
    }

    async fn read_with<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Node, &dyn Io, &mut Subscribers) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.call(|reply| {
            Message::Read(Box::new(move |node, io, subscribers| {
                drop(reply.send(read(node, io, subscribers)))
            }))
        })
        .await
    }

    async fn call<T>(&self, message: impl FnOnce(oneshot::Sender<T>) -> Message) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.send_in_turn(message(reply)).await;
        answer.await.map_err(|_| Error::Stopping)
    }

    async fn send_in_turn(&self, message: Message) {
        let place = Arc::clone(&self.free_places).acquire_owned().await.ok();
        self.send(Queued { message, place });
    }

    fn send(&self, message: impl Into<Queued>) {
        // Once the daemon has stopped the message is dropped, and with it any way to reply.
        let _ = self.sender.send(message.into());
    }
}

/// Caps a wait at over a century, so that adding it to an instant cannot overflow.
fn bounded(wait: Duration) -> Duration {
    wait.min(Duration::from_secs(1 << 32))
}

fn find_for_resize(node: &mut Node, io: &dyn Io, key: &PodKey) -> Result<Arc<Pod>, Refusal> {
    let pod = Arc::clone(node.find(key)?);
    node.note_foreign_processes(&pod, |container| io.is_populated(&pod, container));
    node.note_recent_edit(&pod, || io.read_files(&pod));
    Ok(Arc::clone(node.find(key)?))
}

#[cfg(test)]
mod tests {
    use futures_lite::future::{block_on, poll_once};

    use super::*;

    #[test]
    fn callers_that_give_up_on_a_stuck_loop_cannot_grow_its_queue() {
        let (handle, inbox) = channel();
        let call_and_give_up = || assert!(block_on(poll_once(handle.read(|_| ()))).is_none());
        for _ in 0..3 * MAX_QUEUED_REQUESTS {
            call_and_give_up();
        }
        assert_eq!(inbox.receiver.try_iter().count(), MAX_QUEUED_REQUESTS);
        call_and_give_up();
        assert_eq!(inbox.receiver.try_iter().count(), 1);
    }
}
