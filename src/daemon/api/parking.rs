//! The calls that park and wake a pod.

use tonic::Status;

use super::Service;
use super::auth::Caller;
use super::pods::wait;
use crate::host::memory;
use crate::model::{PodKey, Uid};
use crate::node::{Preconditions, RequestOptions};
use crate::v1;

/// Reclaim stops after a step that frees less than this.
const MIN_RECLAIM_STEP_BYTES: u64 = 4 << 20;

impl Service {
    pub async fn park(
        &self,
        request: v1::ParkPodRequest,
        caller: &Caller,
    ) -> Result<v1::ParkPodResponse, Status> {
        let key = PodKey::new(&request.namespace, &request.name)?;
        let RequestOptions { expected, author } =
            caller.options(request.preconditions, request.attribution)?;
        let pod = self.daemon.read(move |node| node.expected(&key, expected)).await??;
        // The usage that is read must be that of the pod that is parked.
        let key = pod.key.clone();
        let expected = Preconditions { uid: Some(pod.uid), ..expected };
        let pinned = self.on_host(move |host| memory::pinned_by_container(host, &pod)).await?;
        let answer = self.daemon.park(key, pinned, RequestOptions { expected, author }).await?;
        let freed_bytes = self.free_cache(answer.pod.uid).await?;
        let v1::ResizePodResponse { verdict, pod, effect, changes, notes, .. } =
            self.resize_response(answer, caller).await?;
        Ok(v1::ParkPodResponse { verdict, pod, effect, changes, freed_bytes, notes })
    }

    /// Reclaims a parked pod's page cache in steps, and stops as soon as the pod is woken.
    async fn free_cache(&self, uid: Uid) -> Result<u64, Status> {
        let mut freed = 0;
        while let Some(pod) =
            self.daemon.read(move |node| node.pod(uid).filter(|pod| pod.parked().is_some()).cloned()).await?
        {
            let step = self.on_host(move |host| memory::reclaim_some_cache(host, &pod)).await?;
            freed += step;
            if step < MIN_RECLAIM_STEP_BYTES {
                break;
            }
        }
        Ok(freed)
    }

    pub async fn wake(
        &self,
        request: v1::WakePodRequest,
        caller: &Caller,
    ) -> Result<v1::WakePodResponse, Status> {
        let key = PodKey::new(&request.namespace, &request.name)?;
        let options = caller.options(request.preconditions, request.attribution)?;
        let answer = self.daemon.wake(key, options, wait(request.wait)?).await?;
        let v1::ResizePodResponse { verdict, pod, effect, changes, notes, .. } =
            self.resize_response(answer, caller).await?;
        Ok(v1::WakePodResponse { verdict, pod, effect, changes, notes })
    }
}
