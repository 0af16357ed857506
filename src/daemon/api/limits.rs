//! Limits on what clients may use of the daemon. Past a limit a call is refused at once, with the reason.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_stream::{Stream, StreamExt};
use tonic::Status;
use tonic::codegen::BoxStream;

pub const MAX_REQUEST_BYTES: usize = 4 << 20;
/// HTTP/2 makes the client hold back further calls until one ends.
pub const MAX_CALLS_PER_CONNECTION: u32 = 8192;

#[derive(Clone)]
pub struct Limiter {
    free: Arc<Semaphore>,
    count: usize,
    refusal: String,
}

/// Dropping a permit returns it to its [`Limiter`].
pub struct Permit {
    _permit: OwnedSemaphorePermit,
}

impl Limiter {
    /// It allows the lower of two counts: the config's, and the one for which there are file descriptors.
    pub fn new(configured: usize, affordable: usize, what: &str, config_key: &str) -> Self {
        let count = configured.min(affordable);
        let refusal = if count == configured {
            format!(
                "resizelet has as many {what} as {config_key} allows ({count}); close one, or raise that in the config"
            )
        } else {
            format!(
                "resizelet has as many {what} as its limit on open files allows ({count}); close one, or raise LimitNOFILE= in its unit"
            )
        };
        Self { free: Arc::new(Semaphore::new(count)), count, refusal }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn take(&self) -> Result<Permit, Status> {
        let permit = Arc::clone(&self.free).try_acquire_owned();
        permit.map(|_permit| Permit { _permit }).map_err(|_| Status::resource_exhausted(&self.refusal))
    }
}

impl Permit {
    pub fn hold_during<T>(
        self,
        stream: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> BoxStream<T> {
        Box::pin(stream.map(move |item| {
            let _held = &self;
            item
        }))
    }
}
