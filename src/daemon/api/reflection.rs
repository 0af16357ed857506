//! Answers gRPC reflection.

use std::convert::Infallible;
use std::sync::LazyLock;

use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::service::Routes;
use tonic_reflection::server::{Builder, Error};
use tower::ServiceExt;

pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Its tables are large and most daemons are never asked, so they are built at the first call.
static ROUTES: LazyLock<Result<Routes, Error>> = LazyLock::new(|| {
    let builder = || {
        Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(builder().build_v1()?).add_service(builder().build_v1alpha()?))
});

pub fn is_asked_by(request: &Request<Body>) -> bool {
    request.uri().path().starts_with("/grpc.reflection.")
}

pub async fn call(request: Request<Body>) -> Result<Response<Body>, Infallible> {
    match &*ROUTES {
        Ok(routes) => routes.clone().oneshot(request).await,
        Err(error) => Ok(Status::internal(format!("cannot serve gRPC reflection: {error}")).into_http()),
    }
}
