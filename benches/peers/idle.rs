//! The CPU that the daemon and the autoscaler spend on pods that need no resize.

use std::time::Duration;

use procfs::process::Process;
use resizelet::v1;
use tokio::time::sleep;

use crate::autoscale::{autoscaled, start_autoscaler};
use crate::common::Result;
use crate::footprint::cpu_time;
use crate::node::{Contents, Node, definition};
use crate::{RunLength, table};

pub async fn measure(run_length: RunLength) -> Result<()> {
    let (idle, busy, time) =
        run_length.choose((100, 10, Duration::from_secs(60)), (2, 1, Duration::from_secs(1)));
    let node = Node::start("idle", 200).await?;
    node.fill_with(0..idle, |name| autoscaled(definition(name, 100, Contents::Process))).await?;
    let autoscaler = start_autoscaler(&node)?;
    let programs = [Process::new(node.pid())?, Process::new(autoscaler.0.id().cast_signed())?];

    table::head(&["Autoscaled pods", "The daemon", "The autoscaler", "Together, of a core"])?;
    let row = async |title: String| {
        wait_until_all_are_autoscaled(&node).await?;
        sleep(time / 2).await;
        let read = || Result::Ok([cpu_time(&programs[..1])?, cpu_time(&programs[1..])?]);
        let before = read()?;
        sleep(time).await;
        let after = read()?;
        let [daemon, autoscaler] = [0, 1].map(|index| (after[index] - before[index]).div_duration_f64(time));
        let shares = [daemon, autoscaler, daemon + autoscaler].map(|share| format!("{:.1}%", share * 100.0));
        table::row(&[&title, &shares[0], &shares[1], &shares[2]])
    };
    row(format!("{idle} idle")).await?;
    let program = std::env::current_exe()?.with_file_name("workload").display().to_string();
    node.fill_with(idle..idle + busy, |name| {
        let mut pod = autoscaled(definition(name, 100, Contents::Process));
        for container in pod.spec.iter_mut().flat_map(|spec| &mut spec.containers) {
            container.command = [&program, "bursts", "20", "20", "100"].map(str::to_owned).into();
        }
        pod
    })
    .await?;
    row(format!("Those, and {busy} that use 20m each")).await?;
    drop(autoscaler);
    node.stop().await.map(drop)
}

/// The autoscaler gives a pod its ceiling once it has the pod's usage.
async fn wait_until_all_are_autoscaled(node: &Node) -> Result<()> {
    for _ in 0..120 {
        let pods = node.client.clone().list_pods(v1::ListPodsRequest::default()).await?.into_inner().pods;
        if pods.into_iter().all(|pod| pod.status.is_some_and(|status| status.memory_ceiling.is_some())) {
            return Ok(());
        }
        sleep(Duration::from_secs(1)).await;
    }
    Err("the autoscaler has not reached every pod".into())
}
