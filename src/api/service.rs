//! `ResizeletService`. The contract is in `proto/resizelet/v1/service.proto`.

use std::sync::Arc;
use std::time::Duration;

use tonic::{Request, Response, Status};

use super::watch::{self, PodStream};
use super::{auth, present};
use crate::daemon::{Answer, Effect, Error, Handle, Host};
use crate::model::{Credentials, Invalid, Outcome, Pod, PodDefinition, PodKey, Scope, SizingChange, Uid};
use crate::node::{Expected, Origin, Refusal};
use crate::v1::{self, resizelet_service_server::ResizeletService};

pub struct Service {
    pub daemon: Handle,
    pub host: Arc<dyn Host>,
    pub node_name: String,
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl ResizeletService for Service {
    async fn create_pod(&self, request: Request<v1::CreatePodRequest>) -> Reply<v1::CreatePodResponse> {
        let creator = auth::caller(&request)?;
        let request = request.into_inner();
        let definition = self.checked_definition(request.pod, creator).await?;
        let origin = Origin {
            uid: Uid::new_v4(),
            creator,
            request_id: Some(request.request_id).filter(|id| !id.is_empty()),
        };
        let v1::ApplyPodResponse { verdict, pod, warnings, .. } =
            self.admission(self.daemon.create(definition, origin).await).await?;
        Ok(Response::new(v1::CreatePodResponse { verdict, pod, warnings }))
    }

    async fn apply_pod(&self, request: Request<v1::ApplyPodRequest>) -> Reply<v1::ApplyPodResponse> {
        let creator = auth::caller(&request)?;
        let request = request.into_inner();
        let definition = self.checked_definition(request.pod, creator).await?;
        let origin = Origin { uid: Uid::new_v4(), creator, request_id: None };
        let answer = self.daemon.apply(definition, origin, expected(request.preconditions)?).await;
        self.admission(answer).await.map(Response::new)
    }

    async fn resize_pod(&self, request: Request<v1::ResizePodRequest>) -> Reply<v1::ResizePodResponse> {
        let request = request.into_inner();
        let key = PodKey::new(&request.namespace, &request.name)?;
        let change = SizingChange::from_wire(&request);
        let answer =
            self.daemon.resize(key, change, expected(request.preconditions)?, wait(request.wait)?).await?;
        Ok(Response::new(v1::ResizePodResponse {
            verdict: Some(present::verdict(&answer.outcome)),
            pod: Some(self.present(&answer.pod)),
            effect: present::effect(answer.effect),
            changes: present::changes(&answer.pod, &answer.changes),
        }))
    }

    async fn delete_pod(&self, request: Request<v1::DeletePodRequest>) -> Reply<v1::DeletePodResponse> {
        let request = request.into_inner();
        let key = PodKey::new(&request.namespace, &request.name)?;
        let answer =
            self.daemon.delete(key, request.grace_period_seconds, expected(request.preconditions)?).await?;
        Ok(Response::new(v1::DeletePodResponse { pod: Some(self.present(&answer.pod)) }))
    }

    async fn get_pod(&self, request: Request<v1::GetPodRequest>) -> Reply<v1::GetPodResponse> {
        let request = request.into_inner();
        let key = PodKey::new(&request.namespace, &request.name)?;
        let pod = self.daemon.read(move |node| node.find(&key).map(|pod| node.view(pod))).await??;
        let mut shown = self.present(&pod);
        if let Some(status) = shown.status.as_mut().filter(|_| request.with_usage) {
            let read = move |host: &dyn Host| {
                (0..pod.containers.len()).map(|index| host.usage(&pod, index).ok()).collect::<Vec<_>>()
            };
            let containers = status.init_container_statuses.iter_mut().chain(&mut status.container_statuses);
            for (container, usage) in containers.zip(self.on_host(read).await?) {
                container.usage = usage.map(present::usage);
            }
        }
        Ok(Response::new(v1::GetPodResponse { pod: Some(shown) }))
    }

    async fn list_pods(&self, request: Request<v1::ListPodsRequest>) -> Reply<v1::ListPodsResponse> {
        let scope = Scope::new(&request.get_ref().namespace, "")?;
        let pods: Vec<Arc<Pod>> = self
            .daemon
            .read(move |node| {
                node.pods().filter(|pod| scope.contains(&pod.key)).map(|pod| node.view(pod)).collect()
            })
            .await?;
        Ok(Response::new(v1::ListPodsResponse { pods: pods.iter().map(|pod| self.present(pod)).collect() }))
    }

    type WatchPodsStream = PodStream;

    async fn watch_pods(&self, request: Request<v1::WatchPodsRequest>) -> Reply<PodStream> {
        let scope = Scope::new(&request.get_ref().namespace, &request.get_ref().name)?;
        let (snapshot, changes) = self.daemon.watch().await?;
        Ok(Response::new(watch::stream(snapshot, changes, scope, self.host.root().to_owned())))
    }

    async fn get_node(&self, _: Request<v1::GetNodeRequest>) -> Reply<v1::GetNodeResponse> {
        let (name, cgroup_root) = (self.node_name.clone(), self.host.root().display().to_string());
        let node = self.daemon.read(|node| v1::Node {
            name,
            capacity: Some(node.policy().capacity.into()),
            allocatable: Some(node.policy().allocatable.into()),
            charged: Some(node.charged().into()),
            cgroup_root,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            active_pods: node
                .pods()
                .filter(|pod| pod.finished_at.is_none())
                .count()
                .try_into()
                .unwrap_or(u32::MAX),
            deferred: node.deferred().map(|pod| present::reference(&pod.key, pod.uid)).collect(),
        });
        Ok(Response::new(v1::GetNodeResponse { node: Some(node.await?) }))
    }

    async fn list_events(&self, request: Request<v1::ListEventsRequest>) -> Reply<v1::ListEventsResponse> {
        let scope = Scope::new(&request.get_ref().namespace, &request.get_ref().name)?;
        let events = self.daemon.read(move |node| {
            node.events().filter(|event| scope.contains(&event.pod)).map(present::event).collect()
        });
        Ok(Response::new(v1::ListEventsResponse { events: events.await? }))
    }
}

impl Service {
    fn present(&self, pod: &Pod) -> v1::Pod {
        present::pod(pod, self.host.root())
    }

    async fn on_host<T: Send + 'static>(
        &self,
        call: impl FnOnce(&dyn Host) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let host = Arc::clone(&self.host);
        tokio::task::spawn_blocking(move || call(&*host))
            .await
            .map_err(|error| Status::internal(error.to_string()))
    }

    /// Validates a definition and, if it is of a new pod, that the host could start it.
    async fn checked_definition(
        &self,
        pod: Option<v1::Pod>,
        creator: Credentials,
    ) -> Result<PodDefinition, Status> {
        let definition = PodDefinition::from_wire(pod.unwrap_or_default())?.validated()?;
        let key = definition.key.clone();
        if self.daemon.read(move |node| node.find(&key).is_ok()).await? {
            return Ok(definition);
        }
        Ok(self.on_host(move |host| host.check(&definition, creator).map(|()| definition)).await??)
    }

    /// A new pod that does not fit is an outcome, not an error.
    async fn admission(&self, answer: Result<Answer, Error>) -> Result<v1::ApplyPodResponse, Status> {
        let answer = match answer {
            Err(Error::Refused(Refusal::NoRoom(misfit))) => {
                let verdict = Some(present::verdict(&Outcome::NotAdmitted(misfit)));
                return Ok(v1::ApplyPodResponse {
                    verdict,
                    effect: present::effect(Effect::Unchanged),
                    ..Default::default()
                });
            }
            other => other?,
        };
        let pod = Arc::clone(&answer.pod);
        Ok(v1::ApplyPodResponse {
            verdict: Some(present::verdict(&answer.outcome)),
            pod: Some(self.present(&answer.pod)),
            warnings: self.on_host(move |host| host.warnings(&pod)).await?,
            effect: present::effect(answer.effect),
            changes: present::changes(&answer.pod, &answer.changes),
        })
    }
}

fn expected(preconditions: Option<v1::Preconditions>) -> Result<Expected, Invalid> {
    let v1::Preconditions { uid, generation } = preconditions.unwrap_or_default();
    let uid =
        uid.map(|uid| uid.parse().map_err(|_| Invalid(format!("{uid:?} is not a pod's uid")))).transpose()?;
    Ok(Expected { uid, generation })
}

fn wait(wait: Option<prost_types::Duration>) -> Result<Option<Duration>, Invalid> {
    let wait = wait
        .map(Duration::try_from)
        .transpose()
        .map_err(|_| Invalid("the time to wait cannot be negative".to_owned()))?;
    Ok(wait.filter(|wait| !wait.is_zero()))
}
