//! How much three workloads reserve, are throttled and are killed under a fixed size, a slow loop and the autoscaler.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use resizelet::v1;
use tokio::time::{sleep, timeout};

use crate::common::Result;
use crate::node::{Contents, KilledOnDrop, MI, Node, definition};
use crate::{RunLength, pod, table};

const LEAST: Size = Size { millicores: 100, mebibytes: 32 };
const MOST: Size = Size { millicores: 1500, mebibytes: 512 };

#[derive(Clone, Copy, PartialEq)]
struct Size {
    millicores: u64,
    mebibytes: u64,
}

struct Workload {
    name: &'static str,
    arguments: &'static str,
    fits_the_peak: Size,
    first_mebibytes: u64,
}

const WORKLOADS: [Workload; 3] = [
    Workload {
        name: "steady",
        arguments: "bursts 150 150 100",
        fits_the_peak: Size { millicores: 250, mebibytes: 32 },
        first_mebibytes: 32,
    },
    Workload {
        name: "bursty",
        arguments: "bursts 30 700 100",
        fits_the_peak: Size { millicores: 900, mebibytes: 32 },
        first_mebibytes: 32,
    },
    // This one grows by a tenth of its first limit each second, for 30 s.
    Workload {
        name: "growing",
        arguments: "grow 32 45 6554 30",
        fits_the_peak: Size { millicores: 200, mebibytes: 256 },
        first_mebibytes: 64,
    },
];

#[derive(Clone, Copy, PartialEq)]
enum Sizer {
    Fixed,
    SlowLoop,
    Autoscaler,
}

const SIZERS: [(Sizer, &str); 3] =
    [(Sizer::Fixed, "fixed"), (Sizer::SlowLoop, "once-a-minute"), (Sizer::Autoscaler, "autoscaler")];

#[derive(Default)]
struct Totals {
    cpu_seconds: f64,
    gibibyte_seconds: f64,
    resizes: u64,
    throttled: Duration,
    kills: u64,
}

pub async fn measure(run_length: RunLength) -> Result<()> {
    let (length, minute) = run_length.choose(
        (Duration::from_secs(300), Duration::from_secs(60)),
        (Duration::from_secs(3), Duration::from_secs(2)),
    );
    let node = Node::start("autoscale", 8).await?;
    let mut autoscaler = start_autoscaler(&node)?;
    // The sizers begin apart, so that no two bursts meet on two CPUs.
    let under = async |index: usize| {
        sleep(minute / 4 * u32::try_from(index)?).await;
        let [steady, bursty, growing] =
            WORKLOADS.each_ref().map(|workload| run(&node, workload, SIZERS[index], length, minute));
        Result::Ok(<[Totals; 3]>::from(tokio::try_join!(steady, bursty, growing)?))
    };
    let all_totals = <[_; 3]>::from(tokio::try_join!(under(0), under(1), under(2))?);
    if let Some(status) = autoscaler.0.try_wait()? {
        return Err(format!("the autoscaler has ended, with {status}").into());
    }

    table::head(&[
        "Workload",
        "Sized by",
        "CPU-seconds reserved",
        "GiB-seconds reserved",
        "Throttled",
        "OOM kills",
        "Resizes",
    ])?;
    for (index, workload) in WORKLOADS.iter().enumerate() {
        for ((_, sizer), totals) in SIZERS.iter().zip(all_totals.iter().map(|own| &own[index])) {
            let [cpu, memory] = [totals.cpu_seconds, totals.gibibyte_seconds].map(table::three_digits);
            let [kills, resizes] = [totals.kills, totals.resizes].map(|count| count.to_string());
            table::row(&[
                workload.name,
                sizer,
                &cpu,
                &memory,
                &format!("{:.1} s", totals.throttled.as_secs_f64()),
                &kills,
                &resizes,
            ])?;
        }
    }
    drop(autoscaler);
    node.stop().await.map(drop)
}

/// Gives a pod the label that the policy selects.
pub fn autoscaled(mut pod: v1::Pod) -> v1::Pod {
    pod.metadata.get_or_insert_default().labels.insert("sizer".into(), "autoscaler".into());
    pod
}

/// The policy has the default settings, except for its bounds.
pub fn start_autoscaler(node: &Node) -> Result<KilledOnDrop> {
    let [least, most] = [LEAST, MOST].map(|own| serde_json::json!({"cpu": format!("{}m", own.millicores), "memory": format!("{}Mi", own.mebibytes)}));
    let policy = serde_json::json!({
        "apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler", "metadata": {"name": "all"},
        "spec": {
            "selector": {"matchLabels": {"sizer": "autoscaler"}},
            "resourcePolicy": {"containerPolicies": [{"containerName": "*", "minAllowed": least, "maxAllowed": most}]},
        },
    });
    fs::write("policy.json", policy.to_string())?;
    let mut command = Command::new("resizelet-autoscaler");
    command.args(["--policy", "policy.json", "--state-dir", "history", "--socket", &node.settings.socket()]);
    Ok(KilledOnDrop(command.stderr(fs::File::create("autoscaler.log")?).spawn()?))
}

async fn start(node: &Node, workload: &Workload, sizer: &str, size: Size) -> Result<(String, PathBuf)> {
    let name = format!("{}-{sizer}", workload.name);
    let mut pod = definition(&name, size.millicores, Contents::Process);
    if sizer == "autoscaler" {
        pod = autoscaled(pod);
    }
    for container in pod.spec.iter_mut().flat_map(|spec| &mut spec.containers) {
        let program = std::env::current_exe()?.with_file_name("workload").display().to_string();
        (container.command, container.args) =
            (vec![program], workload.arguments.split(' ').map(str::to_owned).collect());
        container.resources = Some(v1::Resources { requests: None, limits: Some(size.into()) });
    }
    Ok((name, node.create(pod).await?))
}

async fn run(
    node: &Node,
    workload: &Workload,
    (sizer, label): (Sizer, &str),
    length: Duration,
    minute: Duration,
) -> Result<Totals> {
    let first = Size { mebibytes: workload.first_mebibytes, ..workload.fits_the_peak };
    let (name, cgroup) =
        start(node, workload, label, if sizer == Sizer::Fixed { workload.fits_the_peak } else { first })
            .await?;
    let steer = async {
        if sizer == Sizer::SlowLoop {
            resize_each_minute(node, &name, &cgroup, first, minute).await
        } else {
            std::future::pending().await
        }
    };
    let mut totals = tokio::select! {
        totals = follow_reservation(node, &name, length) => totals?,
        failure = steer => return failure,
    };
    let throttled = |cgroup: &Path| read_stat(cgroup, "cpu.stat", "throttled_usec");
    totals.throttled = Duration::from_micros(throttled(&cgroup)?.max(throttled(&cgroup.join(".."))?));
    totals.kills = read_stat(&cgroup, "memory.events", "oom_group_kill")?;
    node.client.clone().delete_pod(v1::DeletePodRequest { name, ..Default::default() }).await?;
    Ok(totals)
}

/// Adds up the room that the node charges to the pod.
async fn follow_reservation(node: &Node, name: &str, length: Duration) -> Result<Totals> {
    let request = v1::WatchPodsRequest { name: name.into(), ..Default::default() };
    let mut changes = node.client.clone().watch_pods(request).await?.into_inner();
    let (mut totals, mut charged, began) = (Totals::default(), v1::ResourceList::default(), Instant::now());
    while began.elapsed() < length {
        let since = Instant::now();
        let next = timeout(length.saturating_sub(began.elapsed()), changes.message()).await;
        totals.cpu_seconds += charged.cpu_millis() as f64 / 1000.0 * since.elapsed().as_secs_f64();
        totals.gibibyte_seconds +=
            charged.memory_bytes() as f64 / f64::from(1 << 30) * since.elapsed().as_secs_f64();
        let Ok(next) = next else { break };
        if let Some(pod) = next?.ok_or("the watch has ended")?.pod {
            totals.resizes = pod.metadata.unwrap_or_default().generation - 1;
            charged = pod.status.unwrap_or_default().charged.unwrap_or_default();
        }
    }
    Ok(totals)
}

/// Each minute, sets the limits a quarter above the mean CPU and the memory in use. After an OOM kill it
/// doubles the memory. It ends only if it fails.
async fn resize_each_minute(
    node: &Node,
    name: &str,
    cgroup: &Path,
    mut size: Size,
    minute: Duration,
) -> Result<Totals> {
    let (mut used, mut kills) = (0, 0);
    loop {
        sleep(minute).await;
        let (earlier_use, earlier_kills) = (used, kills);
        (used, kills) =
            (read_stat(cgroup, "cpu.stat", "usage_usec")?, read_stat(cgroup, "memory.events", "oom_kill")?);
        let mean = (used - earlier_use) / u64::try_from(minute.as_millis())?;
        let memory = if kills > earlier_kills {
            size.mebibytes * 2
        } else {
            read_stat(cgroup, "memory.stat", "anon")? / MI * 5 / 4
        };
        size = Size {
            millicores: (mean * 5 / 4).clamp(LEAST.millicores, MOST.millicores),
            mebibytes: memory.clamp(LEAST.mebibytes, MOST.mebibytes),
        };
        node.client.clone().resize_pod(pod::request(name, size.into())).await?;
    }
}

pub async fn record_traces() -> Result<()> {
    let node = Node::start("traces", 8).await?;
    let mut cgroups = Vec::new();
    for workload in &WORKLOADS {
        cgroups.push(start(&node, workload, "traced", MOST).await?.1);
    }
    let columns = WORKLOADS.map(|Workload { name, .. }| format!("{name}_cpu_micros,{name}_anon_kibibytes"));
    let (mut lines, began) = (vec![format!("millis,{}", columns.join(","))], Instant::now());
    while began.elapsed() < Duration::from_secs(100) {
        let mut line = began.elapsed().as_millis().to_string();
        for cgroup in &cgroups {
            line += &format!(
                ",{},{}",
                read_stat(cgroup, "cpu.stat", "usage_usec")?,
                read_stat(cgroup, "memory.stat", "anon")? / 1024
            );
        }
        lines.push(line);
        sleep(Duration::from_millis(250)).await;
    }
    table::print_line(&lines.join("\n"))?;
    node.stop().await.map(drop)
}

fn read_stat(cgroup: &Path, file: &str, key: &str) -> Result<u64> {
    let text = fs::read_to_string(cgroup.join(file))?;
    let line = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
    Ok(line.ok_or_else(|| format!("{file} has no {key}"))?.parse()?)
}

impl From<Size> for v1::ResourceList {
    fn from(size: Size) -> Self {
        Self { cpu_millis: Some(size.millicores), memory_bytes: Some(size.mebibytes * MI) }
    }
}
