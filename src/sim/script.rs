//! The commands that scenarios give a [`Sim`]. Most of them return only once the work is done.

use std::sync::Arc;
use std::time::Duration;

use super::Sim;
use super::client::Call;
use crate::daemon::event_loop::{Answer, Error, Handle, Mode, Timing};
use crate::host::Host;
use crate::model::fixtures::{change, key};
use crate::model::{
    Author, Credentials, EventReason, File, NodePolicy, Outcome, Pod, PodDefinition, Uid, Value,
};
use crate::node::{
    CreateOptions, Fact, Node, Now, PodFact, Preconditions, Refusal, RequestOptions, ResizeOptions,
};

pub fn controller() -> RequestOptions {
    let author = Author::new("user 0".into(), "robot".into(), "it must".into()).unwrap();
    RequestOptions { author: Arc::new(author), ..RequestOptions::default() }
}

impl Sim {
    pub(super) fn next_create_options(&mut self) -> CreateOptions {
        self.pods_made += 1;
        CreateOptions {
            uid: Uid::from_u128(self.pods_made),
            creator: Credentials { uid: 0, gid: 0 },
            request_id: None,
            adoption: None,
        }
    }

    /// Takes steps until the call is answered.
    pub fn answer<T>(&mut self, mut call: Call<T>) -> Result<T, Error> {
        let give_up = self.now.steady + Duration::from_hours(1);
        loop {
            self.turn();
            if let Some(answer) = call.poll() {
                return answer;
            }
            assert!(self.step_after_turn(give_up), "the call is never answered");
        }
    }

    pub fn call<T>(
        &mut self,
        request: impl AsyncFnOnce(Handle) -> Result<T, Error> + 'static,
    ) -> Result<T, Error> {
        self.answer(self.send(request))
    }

    /// Returns once the request is stored. No worker has acted on it by then.
    pub fn request<T: Send + 'static>(
        &mut self,
        request: impl FnOnce(&mut Node, Now) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.call(async |daemon| daemon.store(Mode::ForReal, request).await).map_err(|error| match error {
            Error::Refused(refusal) => refusal,
            other => panic!("{other}"),
        })
    }

    pub fn try_create(&mut self, definition: PodDefinition) -> Result<Uid, Refusal> {
        let mut create_options = self.next_create_options();
        create_options.adoption = self.host.check_new_pod(&definition, create_options.creator).unwrap();
        let uid = self.request(|node, now| node.create(definition, create_options, now))?;
        self.settle();
        Ok(uid)
    }

    pub fn create(&mut self, definition: PodDefinition) {
        self.try_create(definition).unwrap();
        self.kernel.take_writes();
    }

    pub fn try_apply(&mut self, definition: PodDefinition) -> Result<Outcome, Refusal> {
        let name = definition.key.name.clone();
        self.request(|node, now| node.update(definition, Default::default(), now))?;
        self.settle();
        Ok(self.outcome(&name))
    }

    /// No worker has acted on the request when this returns. `target` is `pod` or `pod/container`.
    pub fn ask(&mut self, target: &str, size: &str) -> Result<Uid, Refusal> {
        let (name, container) = target.split_once('/').unwrap_or((target, ""));
        let (key, change) = (key(name), change(container, size));
        self.request(move |node, now| node.resize(&key, &change, Default::default(), now))
    }

    /// With `wait`, the caller waits that long through a deferral or a hold.
    pub fn send_resize(&self, name: &str, size: &str, wait: Option<Duration>) -> Call<Answer> {
        let (key, change) = (key(name), change("", size));
        let timing = Timing { wait, trial: None };
        self.send(async |daemon| daemon.resize(key, change, Default::default(), timing, Mode::ForReal).await)
    }

    /// As `ask`, with a trial window in place of the node's.
    pub fn ask_with_window(&mut self, name: &str, size: &str, window: Duration) {
        let (key, change) = (key(name), change("", size));
        let resize = move |node: &mut Node, now| {
            let uid = node.resize(&key, &change, Default::default(), now)?;
            node.choose_trial_window(uid, window);
            Ok(())
        };
        self.request(resize).unwrap();
    }

    pub fn try_resize(&mut self, target: &str, size: &str) -> Result<Outcome, Refusal> {
        self.ask(target, size)?;
        self.settle();
        Ok(self.outcome(target.split('/').next().unwrap()))
    }

    pub fn resize_on(&mut self, name: &str, size: &str, options: ResizeOptions) -> Result<Outcome, Refusal> {
        let (key, change) = (key(name), change("", size));
        self.request(move |node, now| node.resize(&key, &change, options, now))?;
        self.settle();
        Ok(self.outcome(name))
    }

    pub fn cancel(&mut self, name: &str) {
        let key = key(name);
        self.request(move |node, now| node.cancel(&key, RequestOptions::default(), now)).unwrap();
        self.settle();
    }

    pub fn resize(&mut self, target: &str, size: &str) -> Outcome {
        self.try_resize(target, size).unwrap()
    }

    pub fn delete(&mut self, name: &str) {
        let key = key(name);
        self.request(move |node, now| node.delete(&key, None, Preconditions::default(), now)).unwrap();
        self.settle();
    }

    pub fn exit(&mut self, name: &str, container: usize, code: i32) {
        self.end_run(&self.pod(name), container, code);
        self.settle();
    }

    /// Someone else writes to a file, and the node hears that something was written.
    pub fn edit_externally(&mut self, cgroup: &str, file: File, value: Value) {
        self.kernel.state().set(cgroup, file, value);
        self.facts.push_back(Fact::Pod(self.pod(cgroup.split('/').next().unwrap()).uid, PodFact::Edited));
    }

    pub fn pod(&self, name: &str) -> Arc<Pod> {
        self.node().view(self.node().find(&key(name)).unwrap())
    }

    pub fn outcome(&self, name: &str) -> Outcome {
        let pod = self.pod(name);
        self.node().outcome(&pod, pod.intent.generation)
    }

    /// Starts, stops and hooks, as `start web/c0`.
    pub fn history(&self) -> Vec<String> {
        self.host.state().history.clone()
    }

    pub fn take_history(&self) -> Vec<String> {
        std::mem::take(&mut self.host.state().history)
    }

    pub fn file(&self, cgroup: &str, file: File) -> String {
        self.kernel.file(cgroup, file)
    }

    pub fn messages(&self, reason: EventReason) -> Vec<&str> {
        self.node().events().filter(|event| event.reason == reason).map(|event| &*event.message).collect()
    }

    pub fn count_events(&self, reason: EventReason) -> usize {
        self.messages(reason).len()
    }

    /// The time since the machine booted.
    pub fn clock(&self) -> Duration {
        self.kernel.state().clock
    }

    pub fn wait(&mut self, seconds: u64) {
        self.wait_for(Duration::from_secs(seconds));
    }

    /// The time may run out in the middle of a trial.
    pub fn wait_for(&mut self, time: Duration) {
        let end = self.now.steady + time;
        self.step_while(|sim| sim.step_in_order(end));
    }

    /// Carries out actions until there are none. Time passes only while one of them waits.
    pub fn settle(&mut self) {
        self.step_while(|sim| {
            sim.step_in_order(sim.next_job_time().unwrap_or(sim.now.steady)) || sim.next_job_time().is_some()
        });
    }

    /// Starts a new daemon on the same kernel and keeper, after the old one has stored all that it had.
    pub fn restart(&mut self, policy: NodePolicy) {
        self.save();
        self.crash(policy);
        self.settle();
    }

    pub fn reboot(&mut self) {
        self.save();
        self.cut_power();
        self.settle();
    }

    fn step_while(&mut self, mut step: impl FnMut(&mut Self) -> bool) {
        for _ in 0..1_000_000 {
            if !step(self) {
                return;
            }
            assert_eq!(self.kernel.state().killed, [""; 0], "a limit fell below what was in use");
        }
        panic!("the node does not settle");
    }
}
