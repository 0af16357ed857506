//! `ResizeletService`. The contract is in `proto/resizelet/v1/service.proto`.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio_stream::StreamExt;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status};

use super::audit::{audit_request, log, path, path_of, path_of_container};
use super::auth::Caller;
use super::connections::Peer;
use super::pods::mode;
use super::{Service, present, watch};
use crate::daemon::event_loop::{Error, Mode};
use crate::host::Host;
use crate::model::{
    LimitRange, MAX_CONFINED_GRACE_SECONDS, Namespace, NodeSettings, PodKey, PriorityClass, Quota, Scope,
    namespace_or_default,
};
use crate::node::{Preconditions, Refusal};
use crate::v1::{self, resizelet_service_server::ResizeletService};

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl ResizeletService for Service {
    async fn create_pod(&self, request: Request<v1::CreatePodRequest>) -> Reply<v1::CreatePodResponse> {
        let caller = audit_request(&request, |body| Some(format!("create {}", path_of(body.pod.as_ref()))))?;
        self.create(request.into_inner(), &caller).await.map(Response::new)
    }

    async fn apply_pod(&self, request: Request<v1::ApplyPodRequest>) -> Reply<v1::ApplyPodResponse> {
        let caller = audit_request(&request, |body| {
            (!body.dry_run).then(|| format!("apply {}", path_of(body.pod.as_ref())))
        })?;
        self.apply(request.into_inner(), &caller).await.map(Response::new)
    }

    async fn resize_pod(&self, request: Request<v1::ResizePodRequest>) -> Reply<v1::ResizePodResponse> {
        let caller = Caller::of(&request)?;
        let body = request.into_inner();
        let change = (!body.dry_run).then(|| format!("resize {}", path(&body.namespace, &body.name)));
        // The first poll hands the request over, so the audit line is written while the node decides.
        let (reply, ()) = tokio::join!(biased; self.resize(body, &caller), async { log(&caller, change) });
        reply.map(Response::new)
    }

    async fn park_pod(&self, request: Request<v1::ParkPodRequest>) -> Reply<v1::ParkPodResponse> {
        let caller =
            audit_request(&request, |body| Some(format!("park {}", path(&body.namespace, &body.name))))?;
        self.park(request.into_inner(), &caller).await.map(Response::new)
    }

    async fn wake_pod(&self, request: Request<v1::WakePodRequest>) -> Reply<v1::WakePodResponse> {
        let caller = Caller::of(&request)?;
        let body = request.into_inner();
        let change = Some(format!("wake {}", path(&body.namespace, &body.name)));
        let (reply, ()) = tokio::join!(biased; self.wake(body, &caller), async { log(&caller, change) });
        reply.map(Response::new)
    }

    async fn recommend_pod(
        &self,
        request: Request<v1::RecommendPodRequest>,
    ) -> Reply<v1::RecommendPodResponse> {
        let caller = audit_request(&request, |body| {
            Some(format!("recommend a size for {}", path(&body.namespace, &body.name)))
        })?;
        self.recommend(request.into_inner(), &caller)
            .await
            .map(|()| Response::new(v1::RecommendPodResponse {}))
    }

    async fn cancel_resize(
        &self,
        request: Request<v1::CancelResizeRequest>,
    ) -> Reply<v1::CancelResizeResponse> {
        let caller = audit_request(&request, |body| {
            Some(format!("cancel the resize of {}", path(&body.namespace, &body.name)))
        })?;
        self.cancel(request.into_inner(), &caller).await.map(Response::new)
    }

    async fn delete_pod(&self, request: Request<v1::DeletePodRequest>) -> Reply<v1::DeletePodResponse> {
        let caller =
            audit_request(&request, |body| Some(format!("delete {}", path(&body.namespace, &body.name))))?;
        let request = request.into_inner();
        let key = PodKey::new(&request.namespace, &request.name)?;
        let expected = caller.preconditions(request.preconditions)?;
        // A member of runGroup cannot give a pod more time than its spec may have.
        let grace = request.grace_period_seconds.map(|seconds| match expected.user {
            Some(_) => seconds.min(MAX_CONFINED_GRACE_SECONDS),
            None => seconds,
        });
        let pod = match self.daemon.withdraw(key.clone(), expected).await? {
            Some(waiting) => v1::Pod { status: None, ..self.present(&waiting) },
            None => self.present(&self.daemon.delete(key, grace, expected).await?.pod),
        };
        Ok(Response::new(v1::DeletePodResponse { pod: Some(pod) }))
    }

    async fn release_pod(&self, request: Request<v1::ReleasePodRequest>) -> Reply<v1::ReleasePodResponse> {
        let caller =
            audit_request(&request, |body| Some(format!("release {}", path(&body.namespace, &body.name))))?;
        let request = request.into_inner();
        let key = PodKey::new(&request.namespace, &request.name)?;
        let answer =
            self.daemon.release(key, request.restore, caller.preconditions(request.preconditions)?).await?;
        let verdict = Some(present::verdict(&answer.outcome));
        let pod = Some(self.present(&answer.pod));
        Ok(Response::new(v1::ReleasePodResponse { verdict, pod }))
    }

    async fn get_pod(&self, request: Request<v1::GetPodRequest>) -> Reply<v1::GetPodResponse> {
        let caller = Caller::of(&request)?;
        let request = request.into_inner();
        let key = PodKey::new(&request.namespace, &request.name)?;
        let pod = self.daemon.read(move |node| node.find(&key).map(|pod| node.view(pod))).await??;
        let pod = self.present_all(vec![pod], request.with_usage).await?.pop().map(|pod| caller.redact(pod));
        Ok(Response::new(v1::GetPodResponse { pod }))
    }

    async fn list_pods(&self, request: Request<v1::ListPodsRequest>) -> Reply<v1::ListPodsResponse> {
        let caller = Caller::of(&request)?;
        let scope = Scope::new(&request.get_ref().namespace, "")?;
        let pods = self.daemon.read(move |node| {
            node.pods().filter(|pod| scope.contains(&pod.key)).map(|pod| node.view(pod)).collect()
        });
        let pods = self.present_all(pods.await?, request.get_ref().with_usage).await?;
        Ok(Response::new(v1::ListPodsResponse {
            pods: pods.into_iter().map(|pod| caller.redact(pod)).collect(),
        }))
    }

    type WatchPodsStream = BoxStream<v1::WatchPodsResponse>;

    async fn watch_pods(&self, request: Request<v1::WatchPodsRequest>) -> Reply<Self::WatchPodsStream> {
        let scope = Scope::new(&request.get_ref().namespace, &request.get_ref().name)?;
        let permit = Peer::of(&request)?.acquire_watcher_permit()?;
        let (snapshot, changes) =
            self.daemon.watch(|node| node.pods().map(|pod| node.view(pod)).collect()).await?;
        let caller = Caller::of(&request)?;
        let redact = move |entry: v1::WatchPodsResponse| v1::WatchPodsResponse {
            pod: entry.pod.map(|pod| caller.redact(pod)),
            ..entry
        };
        let entries = watch::stream(snapshot, changes, scope, self.host.root().to_owned());
        Ok(Response::new(permit.hold_during(entries.map(move |entry| entry.map(&redact)))))
    }

    async fn reload_config(
        &self,
        request: Request<v1::ReloadConfigRequest>,
    ) -> Reply<v1::ReloadConfigResponse> {
        audit_request(&request, |_| Some("reload the config".to_owned()))?;
        let (reply, result) = oneshot::channel();
        self.reloads.send(reply).await.map_err(|_| Error::Stopping)?;
        result.await.map_err(|_| Error::Stopping)??;
        Ok(Response::new(v1::ReloadConfigResponse {}))
    }

    async fn get_node(&self, _: Request<v1::GetNodeRequest>) -> Reply<v1::GetNodeResponse> {
        let name = self.node_name.clone();
        let cgroup_root = self.host.root().display().to_string();
        let static_problems = self.static_problems.borrow().clone();
        let node = self.daemon.read(|node| v1::Node {
            name,
            static_problems,
            runs_images: node.policy().runs_images,
            waiting_pods: node.waiting_count().try_into().unwrap_or(u32::MAX),
            capacity: Some(node.policy().capacity.into()),
            allocatable: Some(node.policy().allocatable.into()),
            charged: Some(node.charged().into()),
            cgroup_root,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            active_pods: node
                .pods()
                .filter(|pod| pod.status.finished_at.is_none())
                .count()
                .try_into()
                .unwrap_or(u32::MAX),
            deferred: node.deferred().map(|pod| present::reference(&pod.key, pod.uid)).collect(),
            spec: Some(node.catalog().node.clone().into_wire()),
            keeper_problem: node.keeper_problem().unwrap_or_default().to_owned(),
            scheduler: node.scheduler_state().map(|state| v1::SchedulerConnection {
                connected: state.is_ok(),
                message: state.err().unwrap_or_default().to_owned(),
            }),
        });
        Ok(Response::new(v1::GetNodeResponse { node: Some(node.await?) }))
    }

    async fn apply_node(&self, request: Request<v1::ApplyNodeRequest>) -> Reply<v1::ApplyNodeResponse> {
        audit_request(&request, |body| {
            let owners = NodeSettings::from_wire(body.spec.clone()).preemption_disabled_by;
            (!body.dry_run)
                .then(|| format!("apply the node with disableResizePreemption [{}]", owners.join(", ")))
        })?;
        let v1::ApplyNodeRequest { spec, dry_run } = request.into_inner();
        let settings = NodeSettings::from_wire(spec);
        let effect = self.daemon.store(mode(dry_run), move |node, _| node.apply_settings(&settings)).await?;
        Ok(Response::new(v1::ApplyNodeResponse {
            effect: present::effect(effect),
            name: self.node_name.clone(),
        }))
    }

    async fn list_events(&self, request: Request<v1::ListEventsRequest>) -> Reply<v1::ListEventsResponse> {
        let scope = Scope::new(&request.get_ref().namespace, &request.get_ref().name)?;
        let events = self.daemon.read(move |node| {
            node.events().filter(|event| scope.contains(&event.pod)).cloned().collect::<Vec<_>>()
        });
        let events = events.await?.iter().map(|event| present::event(event)).collect();
        Ok(Response::new(v1::ListEventsResponse { events }))
    }

    type StreamLogsStream = BoxStream<v1::StreamLogsResponse>;

    async fn stream_logs(&self, request: Request<v1::StreamLogsRequest>) -> Reply<Self::StreamLogsStream> {
        let permit = Peer::of(&request)?.acquire_watcher_permit()?;
        let caller = Caller::of(&request)?;
        Ok(Response::new(permit.hold_during(self.logs(request.into_inner(), &caller).await?)))
    }

    async fn join_container(
        &self,
        request: Request<v1::JoinContainerRequest>,
    ) -> Reply<v1::JoinContainerResponse> {
        let caller = audit_request(&request, |body| {
            let process = body.pid.map_or("itself".to_owned(), |pid| format!("process {pid}"));
            Some(format!("move {process} into {}", path_of_container(body.container.as_ref())))
        })?;
        self.join(request.into_inner(), &caller).await.map(Response::new)
    }

    async fn signal_container(
        &self,
        request: Request<v1::SignalContainerRequest>,
    ) -> Reply<v1::SignalContainerResponse> {
        let caller = audit_request(&request, |body| {
            Some(format!("send signal {} to {}", body.signal, path_of_container(body.container.as_ref())))
        })?;
        self.signal(request.into_inner(), &caller).await.map(Response::new)
    }

    async fn apply_priority_class(
        &self,
        request: Request<v1::ApplyPriorityClassRequest>,
    ) -> Reply<v1::ApplyPriorityClassResponse> {
        audit_request(&request, |body| {
            Some(format!(
                "apply the priority class {}",
                body.priority_class.as_ref().filter(|_| !body.dry_run)?.name
            ))
        })?;
        let v1::ApplyPriorityClassRequest { priority_class, dry_run } = request.into_inner();
        let class = PriorityClass::from_wire(priority_class.unwrap_or_default())?;
        let effect =
            self.daemon.store(mode(dry_run), move |node, _| node.apply_priority_class(&class)).await?;
        Ok(Response::new(v1::ApplyPriorityClassResponse { effect: present::effect(effect) }))
    }

    async fn list_priority_classes(
        &self,
        _: Request<v1::ListPriorityClassesRequest>,
    ) -> Reply<v1::ListPriorityClassesResponse> {
        let classes = self
            .daemon
            .read(|node| node.catalog().priority_classes().map(PriorityClass::into_wire).collect());
        Ok(Response::new(v1::ListPriorityClassesResponse { priority_classes: classes.await? }))
    }

    async fn delete_priority_class(
        &self,
        request: Request<v1::DeletePriorityClassRequest>,
    ) -> Reply<v1::DeletePriorityClassResponse> {
        audit_request(&request, |body| Some(format!("delete the priority class {}", body.name)))?;
        self.daemon
            .store(Mode::ForReal, move |node, _| node.delete_priority_class(&request.get_ref().name))
            .await?;
        Ok(Response::new(v1::DeletePriorityClassResponse {}))
    }

    async fn apply_namespace(
        &self,
        request: Request<v1::ApplyNamespaceRequest>,
    ) -> Reply<v1::ApplyNamespaceResponse> {
        audit_request(&request, |body| {
            Some(format!("apply the namespace {}", body.namespace.as_ref().filter(|_| !body.dry_run)?.name))
        })?;
        let v1::ApplyNamespaceRequest { namespace, dry_run } = request.into_inner();
        let namespace = Namespace::from_wire(namespace.unwrap_or_default());
        let effect =
            self.daemon.store(mode(dry_run), move |node, _| node.apply_namespace(&namespace)).await?;
        Ok(Response::new(v1::ApplyNamespaceResponse { effect: present::effect(effect) }))
    }

    async fn list_namespaces(
        &self,
        _: Request<v1::ListNamespacesRequest>,
    ) -> Reply<v1::ListNamespacesResponse> {
        let namespaces =
            self.daemon.read(|node| node.namespaces().into_values().map(Namespace::into_wire).collect());
        Ok(Response::new(v1::ListNamespacesResponse { namespaces: namespaces.await? }))
    }

    async fn delete_namespace(
        &self,
        request: Request<v1::DeleteNamespaceRequest>,
    ) -> Reply<v1::DeleteNamespaceResponse> {
        audit_request(&request, |body| Some(format!("delete the namespace {}", body.name)))?;
        let pods = self
            .daemon
            .store(Mode::ForReal, move |node, now| node.delete_namespace(&request.get_ref().name, now));
        // They are all ending by now, so each of these only waits.
        for (key, uid) in pods.await? {
            match self.daemon.delete(key, None, Preconditions::of_uid(uid)).await {
                Ok(_) | Err(Error::Refused(Refusal::NotFound(_) | Refusal::Stale { .. })) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Response::new(v1::DeleteNamespaceResponse {}))
    }

    async fn apply_limit_range(
        &self,
        request: Request<v1::ApplyLimitRangeRequest>,
    ) -> Reply<v1::ApplyLimitRangeResponse> {
        audit_request(&request, |body| {
            let range = body.limit_range.as_ref().filter(|_| !body.dry_run)?;
            Some(format!("apply the limit range {}", path(&range.namespace, &range.name)))
        })?;
        let v1::ApplyLimitRangeRequest { limit_range, dry_run } = request.into_inner();
        let range = LimitRange::from_wire(limit_range.unwrap_or_default());
        let effect = self.daemon.store(mode(dry_run), move |node, _| node.apply_limit_range(range)).await?;
        Ok(Response::new(v1::ApplyLimitRangeResponse { effect: present::effect(effect) }))
    }

    async fn list_limit_ranges(
        &self,
        request: Request<v1::ListLimitRangesRequest>,
    ) -> Reply<v1::ListLimitRangesResponse> {
        let namespace = request.into_inner().namespace;
        let ranges = self.daemon.read(move |node| {
            node.catalog().limit_ranges.of_or_all(&namespace).cloned().map(LimitRange::into_wire).collect()
        });
        Ok(Response::new(v1::ListLimitRangesResponse { limit_ranges: ranges.await? }))
    }

    async fn delete_limit_range(
        &self,
        request: Request<v1::DeleteLimitRangeRequest>,
    ) -> Reply<v1::DeleteLimitRangeResponse> {
        audit_request(&request, |body| {
            Some(format!("delete the limit range {}", path(&body.namespace, &body.name)))
        })?;
        let v1::DeleteLimitRangeRequest { namespace, name } = request.into_inner();
        self.daemon
            .store(Mode::ForReal, move |node, _| {
                node.delete_limit_range(namespace_or_default(&namespace), &name)
            })
            .await?;
        Ok(Response::new(v1::DeleteLimitRangeResponse {}))
    }

    async fn apply_resource_quota(
        &self,
        request: Request<v1::ApplyResourceQuotaRequest>,
    ) -> Reply<v1::ApplyResourceQuotaResponse> {
        audit_request(&request, |body| {
            let quota = body.resource_quota.as_ref().filter(|_| !body.dry_run)?;
            Some(format!("apply the resource quota {}", path(&quota.namespace, &quota.name)))
        })?;
        let v1::ApplyResourceQuotaRequest { resource_quota, dry_run } = request.into_inner();
        let (quota, _) = Quota::from_wire(resource_quota.unwrap_or_default());
        let effect = self.daemon.store(mode(dry_run), move |node, _| node.apply_quota(&quota)).await?;
        Ok(Response::new(v1::ApplyResourceQuotaResponse { effect: present::effect(effect) }))
    }

    async fn list_resource_quotas(
        &self,
        request: Request<v1::ListResourceQuotasRequest>,
    ) -> Reply<v1::ListResourceQuotasResponse> {
        let namespace = request.into_inner().namespace;
        let quotas = self.daemon.read(move |node| {
            let with_use = |quota: &Quota| quota.clone().into_wire(Some(node.quota_use(&quota.namespace)));
            node.catalog().quotas.of_or_all(&namespace).map(with_use).collect()
        });
        Ok(Response::new(v1::ListResourceQuotasResponse { resource_quotas: quotas.await? }))
    }

    async fn delete_resource_quota(
        &self,
        request: Request<v1::DeleteResourceQuotaRequest>,
    ) -> Reply<v1::DeleteResourceQuotaResponse> {
        audit_request(&request, |body| {
            Some(format!("delete the resource quota {}", path(&body.namespace, &body.name)))
        })?;
        let v1::DeleteResourceQuotaRequest { namespace, name } = request.into_inner();
        self.daemon
            .store(Mode::ForReal, move |node, _| node.delete_quota(namespace_or_default(&namespace), &name))
            .await?;
        Ok(Response::new(v1::DeleteResourceQuotaResponse {}))
    }
}

impl Service {
    /// Runs `call` on a thread that may block.
    pub async fn on_host<T: Send + 'static>(
        &self,
        call: impl FnOnce(&dyn Host) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let host = Arc::clone(&self.host);
        tokio::task::spawn_blocking(move || call(&*host))
            .await
            .map_err(|error| Status::internal(error.to_string()))
    }
}
