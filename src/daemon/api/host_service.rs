//! `HostService`. The contract is in `proto/resizelet/v1/host.proto`.

use tonic::{Request, Response, Status};

use super::Service;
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
}
