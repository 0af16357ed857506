//! `HostService`. The contract is in `proto/resizelet/v1/host.proto`.

use std::sync::Arc;

use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status};

use super::audit::{audit_request, path};
use super::auth::Caller;
use super::connections::Peer;
use super::{Service, present, usage};
use crate::model::{Pod, Scope};
use crate::v1::{self, host_service_server::HostService};

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl HostService for Service {
    async fn list_workloads(
        &self,
        request: Request<v1::ListWorkloadsRequest>,
    ) -> Reply<v1::ListWorkloadsResponse> {
        self.workloads(request.get_ref().with_usage).await.map(Response::new)
    }

    async fn get_history(&self, request: Request<v1::GetHistoryRequest>) -> Reply<v1::GetHistoryResponse> {
        self.history(request.into_inner()).await.map(Response::new)
    }

    type WatchUsageStream = BoxStream<v1::WatchUsageResponse>;

    async fn watch_usage(&self, request: Request<v1::WatchUsageRequest>) -> Reply<Self::WatchUsageStream> {
        let permit = Peer::of(&request)?.acquire_watcher_permit()?;
        Ok(Response::new(permit.hold_during(usage::stream(self.clone(), request.get_ref())?)))
    }

    async fn apply_adoption_rule(
        &self,
        request: Request<v1::ApplyAdoptionRuleRequest>,
    ) -> Reply<v1::ApplyAdoptionRuleResponse> {
        audit_request(&request, |body| {
            let rule = body.rule.as_ref().filter(|_| !body.dry_run)?;
            Some(format!("apply the rule {} for {}", path(&rule.namespace, &rule.name), rule.r#match))
        })?;
        self.apply_rule(request.into_inner()).await.map(Response::new)
    }

    async fn list_adoption_rules(
        &self,
        request: Request<v1::ListAdoptionRulesRequest>,
    ) -> Reply<v1::ListAdoptionRulesResponse> {
        let rules = self.list_rules(request.into_inner().namespace).await?;
        Ok(Response::new(v1::ListAdoptionRulesResponse { rules }))
    }

    async fn release_adoption_rule(
        &self,
        request: Request<v1::ReleaseAdoptionRuleRequest>,
    ) -> Reply<v1::ReleaseAdoptionRuleResponse> {
        audit_request(&request, |body| {
            Some(format!("release the rule {}", path(&body.namespace, &body.name)))
        })?;
        let pods = self.release_rule(request.into_inner()).await?;
        Ok(Response::new(v1::ReleaseAdoptionRuleResponse { pods }))
    }

    async fn list_waiting_pods(
        &self,
        request: Request<v1::ListWaitingPodsRequest>,
    ) -> Reply<v1::ListWaitingPodsResponse> {
        let caller = Caller::of(&request)?;
        let scope = Scope::new(&request.get_ref().namespace, &request.get_ref().name)?;
        let waiting = self.daemon.read(move |node| {
            let chosen = node.waiting().filter(|(pod, _)| scope.contains(&pod.key));
            chosen.map(|(pod, blocker)| (Arc::clone(pod), blocker)).collect::<Vec<_>>()
        });
        let pods = waiting
            .await?
            .into_iter()
            .map(|(pod, blocker)| caller.redact(present::waiting_pod(&pod, blocker)));
        Ok(Response::new(v1::ListWaitingPodsResponse { pods: pods.collect() }))
    }

    async fn edit_pod_metadata(
        &self,
        request: Request<v1::EditPodMetadataRequest>,
    ) -> Reply<v1::EditPodMetadataResponse> {
        let caller = audit_request(&request, |body| {
            (!body.dry_run)
                .then(|| format!("edit the labels or annotations of {}", path(&body.namespace, &body.name)))
        })?;
        self.edit_metadata(request.into_inner(), &caller).await.map(Response::new)
    }

    async fn export_pods(&self, request: Request<v1::ExportPodsRequest>) -> Reply<v1::ExportPodsResponse> {
        let scope = Scope::new(&request.get_ref().namespace, "")?;
        let pods = self.daemon.read(move |node| {
            let is_lasting = |pod: &&Arc<Pod>| {
                !pod.is_ending() && !pod.is_restoring() && !pod.spec.attached && pod.rule_name().is_none()
            };
            node.pods().filter(|pod| scope.contains(&pod.key)).filter(is_lasting).cloned().collect::<Vec<_>>()
        });
        let pods = pods.await?.iter().map(|pod| pod.declared().into_wire()).collect();
        Ok(Response::new(v1::ExportPodsResponse { pods }))
    }
}
