//! The agent's decisions, on the simulator's kernel and with a fake kubelet.

mod ceiling;
mod reading;
mod target;

use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use super::container::Container;
use super::pod::{Pending, Pod, Size};
use super::policy::Policy;
use super::record::Record;
use super::sizer::{RequestFailure, Settings};
use crate::model::fixtures::MI;
use crate::model::{File, Value};
use crate::sim::{Kernel, Load};

const CGROUP: &str = "pod/app";
const SETTINGS: Settings =
    Settings { deadline: Duration::from_secs(30), trial_window: Duration::from_secs(15) };
const TICK: Duration = Duration::from_millis(50);
/// The kubelet takes this long to act on a resize.
const KUBELET_DELAY: Duration = Duration::from_secs(2);

fn pod_of(annotations: Json, spec: Json, status: Json) -> Option<Pod> {
    let uid = "0a1b2c3d-0000-4000-8000-00000000000a";
    let metadata = json!({
        "name": "web", "namespace": "shop", "uid": uid, "generation": 2, "resourceVersion": "7", "annotations": annotations,
    });
    Pod::if_managed(
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap(),
    )
}

fn size(request: u64, limit: u64) -> Size {
    Size { request: request * MI, limit: limit * MI }
}

/// One container on a node. Amounts are in mebibytes.
struct Node {
    kernel: Kernel,
    container: Container,
    pod: Pod,
    policy: Policy,
    desired: Size,
    /// When the spec last changed.
    changed_at: Instant,
    now: Instant,
    /// A request above the first is Deferred, and one above the second Infeasible.
    room: (u64, u64),
    quota: u64,
    has_api_server: bool,
    has_kubelet: bool,
    has_systemd_driver: bool,
    asked: Vec<u64>,
    events: Vec<(&'static str, String)>,
}

impl Node {
    fn new(desired: Size, ceiling: Option<u64>) -> Self {
        let (kernel, now) = (Kernel::default(), Instant::now());
        kernel.state().cgroup("pod");
        kernel.state().populate(CGROUP);
        kernel.state().cgroup(CGROUP).values[File::MemoryMax] = Value::Number(desired.limit);
        Self {
            container: Container::new(kernel.open(CGROUP), Record::new(desired), SETTINGS),
            kernel,
            pod: pod_of(json!({"resizelet/memory-ceiling": "1Gi"}), json!({"containers": []}), json!({}))
                .unwrap(),
            policy: Policy { ceiling: ceiling.map(|ceiling| ceiling * MI), target: None },
            desired,
            changed_at: now,
            now,
            room: (u64::MAX, u64::MAX),
            quota: u64::MAX,
            has_api_server: true,
            has_kubelet: true,
            has_systemd_driver: false,
            asked: Vec::new(),
            events: Vec::new(),
        }
    }

    fn set_spec(&mut self, size: Size) {
        (self.desired, self.changed_at, self.pod.pending) = (size, self.now, None);
    }

    /// The workload takes this much as fast as its brake lets it.
    fn use_memory(&mut self, mebibytes: u64) {
        self.kernel.state().cgroup(CGROUP).load = Load::Leap { bytes: mebibytes * MI, leak: 0 };
    }

    fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while self.now < end {
            self.step_agent();
            self.kernel.state().pass(TICK);
            self.now += TICK;
            if self.has_kubelet && self.now - self.changed_at >= KUBELET_DELAY {
                self.step_kubelet();
            }
        }
    }

    fn step_agent(&mut self) {
        let outcome = self.container.step(&self.pod, self.desired, self.policy, self.now).unwrap();
        let sizer = &mut self.container.sizer;
        self.events.extend(sizer.notices.drain(..).map(|notice| (notice.reason(), notice.to_string())));
        let Some(size) = outcome.ask_for.map(|limit| sizer.record.ask_for(limit)) else { return };
        self.asked.push(size.limit / MI);
        if !self.has_api_server {
            sizer.note_failed_request(RequestFailure::Other("no route".into()), self.now);
        } else if size.limit / MI > self.quota {
            sizer.note_failed_request(RequestFailure::Refused("exceeded quota".into()), self.now);
        } else {
            self.set_spec(size);
        }
    }

    /// Like the real one, it refuses a limit that the usage reaches, and checks nothing else.
    fn step_kubelet(&mut self) {
        let (request, limit) = (self.desired.request / MI, Value::Number(self.desired.limit));
        let pending = Pending { is_infeasible: request > self.room.1, message: "not enough memory".into() };
        self.pod.pending = Some(pending).filter(|_| request > self.room.0);
        let mut kernel = self.kernel.state();
        let cgroup = kernel.cgroup(CGROUP);
        if self.pod.pending.is_none()
            && cgroup.total() < self.desired.limit
            && cgroup.values[File::MemoryMax] != limit
        {
            cgroup.values[File::MemoryMax] = limit;
            if self.has_systemd_driver {
                cgroup.values[File::MemoryHigh] = Value::Max;
            }
        }
    }

    /// The agent is killed, and a new one finds only the marks.
    fn restart_agent(&mut self) {
        self.container.release();
        let mark = serde_json::to_vec(&self.container.sizer.record).unwrap();
        self.container =
            Container::new(self.kernel.open(CGROUP), serde_json::from_slice(&mark).unwrap(), SETTINGS);
    }

    /// `memory.high` and `memory.max`, as `96/128`.
    fn files(&self) -> String {
        let show = |file| {
            self.kernel
                .file(CGROUP, file)
                .parse::<u64>()
                .map_or("max".into(), |bytes| (bytes / MI).to_string())
        };
        format!("{}/{}", show(File::MemoryHigh), show(File::MemoryMax))
    }

    fn reasons(&self) -> Vec<&str> {
        self.events.iter().map(|(reason, _)| *reason).collect()
    }

    #[track_caller]
    fn assert_has(&self, mebibytes: u64) {
        let mut kernel = self.kernel.state();
        assert_eq!((kernel.usage(CGROUP).anonymous / MI, &kernel.outgrown[..]), (mebibytes, &[][..]));
    }

    #[track_caller]
    fn assert_said(&self, reason: &str, part: &str) {
        assert!(
            self.events.iter().any(|event| event.0 == reason && event.1.contains(part)),
            "{:?}",
            self.events
        );
    }
}
