//! A daemon of the benchmark's own, and its pods.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use resizelet::v1;
use tokio::task::JoinSet;

use crate::common::Result;
use crate::pod::{self, Client};

pub const MI: u64 = 1 << 20;
const PODS_AT_ONCE: usize = 16;

pub struct Node {
    pub client: Client,
    pub settings: DaemonSettings,
    daemon: Child,
}

/// The paths and settings that a daemon is started with.
#[derive(Clone)]
pub struct DaemonSettings {
    folder: PathBuf,
    pub root: PathBuf,
    cpus: u64,
}

impl DaemonSettings {
    /// `disk` is a folder for its state. The sandbox removes that, and the cgroups.
    pub fn new(name: &str, disk: &Path, cpus: u64) -> Result<Self> {
        let cgroup =
            std::env::var_os("RESIZELET_TEST_CGROUP").ok_or("start this with integration/run bench")?;
        fs::create_dir(disk.join(name))?;
        Ok(Self { folder: disk.join(name), root: Path::new(&cgroup).join(name), cpus })
    }

    pub fn socket(&self) -> String {
        self.folder.join("socket").display().to_string()
    }

    pub fn state(&self) -> PathBuf {
        self.folder.join("state")
    }

    /// Returns once the daemon has answered a call.
    pub async fn start(self) -> Result<Node> {
        let log = std::env::temp_dir().join(self.root.file_name().unwrap_or_default()).with_extension("log");
        let mut daemon = Command::new("resizelet")
            .args(["--config", "/dev/null", "--socket", &self.socket(), "--allocatable"])
            .arg(format!("cpu={},memory=64Gi", self.cpus))
            .args([Path::new("--state-dir"), &self.state(), Path::new("--cgroup-root"), &self.root])
            .stderr(File::create(&log)?)
            .spawn()?;
        wait_for_socket(Path::new(&self.socket()), &mut daemon)
            .map_err(|why| format!("{why}: {}", fs::read_to_string(log).unwrap_or_default()))?;
        let mut client = pod::connect(&self.socket()).await?;
        client.list_priority_classes(v1::ListPriorityClassesRequest {}).await?;
        Ok(Node { client, settings: self, daemon })
    }
}

pub struct KilledOnDrop(pub Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn wait_for_socket(socket: &Path, server: &mut Child) -> Result<()> {
    while UnixStream::connect(socket).is_err() {
        if let Some(status) = server.try_wait()? {
            return Err(format!("the server of {} has ended, with {status}", socket.display()).into());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    Process,
    /// Such a pod is quicker to make by the thousand, and a resize does the same work for it.
    EmptyCgroup,
}

impl Node {
    pub async fn start(name: &str, cpus: u64) -> Result<Self> {
        DaemonSettings::new(name, &std::env::temp_dir(), cpus)?.start().await
    }

    pub fn pid(&self) -> i32 {
        self.daemon.id().cast_signed()
    }

    /// Makes a pod that only waits, and returns its container's cgroup.
    pub async fn run(&self, name: &str, millicores: u64) -> Result<PathBuf> {
        self.create(definition(name, millicores, Contents::Process)).await
    }

    pub async fn create(&self, pod: v1::Pod) -> Result<PathBuf> {
        let request = v1::CreatePodRequest { pod: Some(pod), ..Default::default() };
        let reply = self.client.clone().create_pod(request).await?.into_inner();
        let container = reply.pod.and_then(|pod| pod.status?.container_statuses.pop());
        Ok(container.ok_or_else(|| format!("a pod was refused: {:?}", reply.verdict))?.cgroup_path.into())
    }

    /// Makes the pods `pod-N`, of 500m each.
    pub async fn fill(&self, numbers: std::ops::Range<usize>, contents: Contents) -> Result<()> {
        self.fill_with(numbers, |name| definition(name, 500, contents)).await
    }

    /// `define` gets each name.
    pub async fn fill_with(
        &self,
        numbers: std::ops::Range<usize>,
        define: impl Fn(&str) -> v1::Pod,
    ) -> Result<()> {
        let mut calls = JoinSet::new();
        for number in numbers {
            let (mut client, pod) = (self.client.clone(), define(&format!("pod-{number}")));
            calls.spawn(async move {
                client.create_pod(v1::CreatePodRequest { pod: Some(pod), ..Default::default() }).await
            });
            if calls.len() == PODS_AT_ONCE {
                admitted(calls.join_next().await.ok_or("no call is under way")???.get_ref())?;
            }
        }
        calls.join_all().await.into_iter().try_for_each(|reply| admitted(reply?.get_ref()))
    }

    /// Sends a resize that must be Deferred.
    pub async fn defer(&self, name: &str, millicores: u64) -> Result<()> {
        let reply = self.client.clone().resize_pod(pod::request(name, pod::cpu(millicores))).await?;
        match reply.into_inner().verdict.unwrap_or_default().outcome() {
            v1::Outcome::Deferred => Ok(()),
            other => Err(format!("resizelet answered {other:?}, not Deferred").into()),
        }
    }

    /// Stops the daemon. Its workloads keep running.
    pub async fn stop(mut self) -> Result<DaemonSettings> {
        kill(Pid::from_raw(self.pid()), Signal::SIGTERM)?;
        let status = tokio::task::spawn_blocking(move || self.daemon.wait()).await??;
        if status.success() {
            Ok(self.settings)
        } else {
            Err(format!("resizelet ended with {status}").into())
        }
    }
}

fn admitted(reply: &v1::CreatePodResponse) -> Result<()> {
    reply.pod.as_ref().map(drop).ok_or_else(|| format!("a pod was refused: {:?}", reply.verdict).into())
}

/// Defines a pod as `resizectl run` would, with 64Mi.
pub fn definition(name: &str, millicores: u64, contents: Contents) -> v1::Pod {
    let limits = Some(v1::ResourceList { cpu_millis: Some(millicores), memory_bytes: Some(64 * MI) });
    let container = v1::Container {
        name: "app".into(),
        image: if contents == Contents::EmptyCgroup { "none" } else { "" }.into(),
        command: vec!["sleep".into(), "infinity".into()],
        resources: Some(v1::Resources { requests: None, limits }),
        ..Default::default()
    };
    let annotations = [("resizelet/qos".into(), "flexible".into())].into();
    v1::Pod {
        metadata: Some(v1::PodMetadata { name: name.into(), annotations, ..Default::default() }),
        spec: Some(v1::PodSpec { containers: vec![container], ..Default::default() }),
        status: None,
    }
}

/// The CPU of a pod's `step`th resize, so that each is a change. It starts with 500m.
pub fn swing(step: u64) -> u64 {
    if step.is_multiple_of(2) { 600 } else { 500 }
}

pub async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<Duration> {
    let began = Instant::now();
    work.await?;
    Ok(began.elapsed())
}

/// Fails unless the kernel really holds what a resize was said to have set.
pub fn confirm(cgroup: &Path, size: v1::ResourceList) -> Result<()> {
    let quota = size.cpu_millis.map(|millicores| ("cpu.max", format!("{} 100000", millicores * 100)));
    let memory = size.memory_bytes.map(|bytes| ("memory.max", bytes.to_string()));
    for (file, wanted) in quota.into_iter().chain(memory) {
        let found = fs::read_to_string(cgroup.join(file))?;
        if found.trim() != wanted {
            return Err(format!("{file} of {} is {}, not {wanted}", cgroup.display(), found.trim()).into());
        }
    }
    Ok(())
}

pub fn cgroup_of(pid: i32) -> Result<PathBuf> {
    let text = fs::read_to_string(format!("/proc/{pid}/cgroup"))?;
    let path = text.lines().find_map(|line| line.strip_prefix("0::/")).ok_or("it is in no cgroup v2")?;
    Ok(Path::new("/sys/fs/cgroup").join(path))
}
