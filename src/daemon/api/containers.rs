//! The calls that reach into one container.

use std::sync::Arc;

use tonic::Status;

use super::Service;
use super::auth::Caller;
use crate::formats::proto;
use crate::host::cgroup::container_path;
use crate::host::runtime;
use crate::model::{Invalid, Level, Pod, PodKey, Role};
use crate::node::{Node, Refusal};
use crate::v1;

pub struct FoundContainer {
    pub pod: Arc<Pod>,
    pub index: usize,
}

/// Checks a reference, and returns the query that finds its container in the node's state.
pub fn container_lookup(
    reference: Option<v1::ContainerReference>,
    caller: &Caller,
) -> Result<impl FnOnce(&Node) -> Result<FoundContainer, Refusal> + use<>, Invalid> {
    let reference = reference.unwrap_or_default();
    let key = PodKey::new(&reference.namespace, &reference.pod)?;
    let expected =
        caller.preconditions(Some(v1::Preconditions { uid: reference.pod_uid, generation: None }))?;
    Ok(move |node: &Node| {
        if node.find_waiting(&key, expected)?.is_some() {
            return Err(Invalid(format!("{key} waits in the queue, and has not started")).into());
        }
        let pod = node.expected(&key, expected)?;
        if let Some(adoption) = &pod.status.adoption {
            return Err(Invalid(format!(
                "{key} is {}, whose output and processes are its owner's",
                adoption.owner
            ))
            .into());
        }
        let index = match pod.spec.indices_of(Role::App).next() {
            Some(first_app) if reference.container.is_empty() => first_app,
            _ => pod.spec.find_container(&reference.container).map_err(|why| why.within(&key))?,
        };
        Ok(FoundContainer { pod, index })
    })
}

pub fn failed_precondition(pod: &Pod, index: usize, why: &str) -> Status {
    Status::failed_precondition(format!("{}: {}: {why}", pod.key, pod.spec.describe(Level::Container(index))))
}

impl Service {
    pub async fn join(
        &self,
        request: v1::JoinContainerRequest,
        caller: &Caller,
    ) -> Result<v1::JoinContainerResponse, Status> {
        if request.pid.is_some() {
            caller.require_unconfined("moving another process into a pod")?;
        }
        let pid = request.pid.map_or_else(|| caller.visible_pid(), Ok)?;
        let find = container_lookup(request.container, caller)?;
        let with_score =
            |node: &Node| find(node).map(|found| (node.oom_score_adj(&found.pod, found.index), found));
        let (score, FoundContainer { pod, index }) = self.daemon.read(with_score).await??;
        if pod.is_ending() || !pod.status.containers[index].is_running() {
            return Err(failed_precondition(&pod, index, "it is not running"));
        }
        if let Some(owner) = pod.confined_user().filter(|&uid| uid != caller.credentials().uid)
            && request.pid.is_none()
        {
            let why = format!(
                "its owner chose its environment, and could take over your terminal. Enter it as user {owner}, with: \
                 runuser --pty -u USER -- resizectl exec ..."
            );
            return Err(failed_precondition(&pod, index, &why));
        }
        let response = v1::JoinContainerResponse {
            container: Some(proto::container_to_wire(
                pod.spec.containers[index].clone(),
                pod.intent.desired.containers[index],
            )),
            cgroup_path: container_path(self.host.root(), &pod, index).display().to_string(),
            enter_command: self.host.processes().enter_command(&pod, index).unwrap_or_default(),
        };
        let user = caller.confined_user();
        let joined = self
            .on_host(move |host| match user {
                // The socket's pid is that of the process which connected, and may be another's by now.
                Some(uid) if !runtime::is_run_by(pid, uid) => {
                    Err(format!("it is not a process of user {uid}"))
                }
                _ => host.processes().join(&pod, index, pid, score),
            })
            .await?;
        joined.map_err(|why| Invalid(format!("process {pid} cannot join: {why}")))?;
        Ok(response)
    }

    pub async fn signal(
        &self,
        request: v1::SignalContainerRequest,
        caller: &Caller,
    ) -> Result<v1::SignalContainerResponse, Status> {
        let FoundContainer { pod, index } =
            self.daemon.read(container_lookup(request.container, caller)?).await??;
        self.on_host(move |host| {
            let sent = host.processes().signal(&pod, index, request.signal, request.process_group);
            sent.map_err(|why| failed_precondition(&pod, index, &why))
        })
        .await??;
        Ok(v1::SignalContainerResponse {})
    }
}
