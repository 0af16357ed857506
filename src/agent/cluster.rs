//! All that the agent asks of the API server: one watch, resizes and events.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::Stream;
use k8s_openapi::api::core::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::api::{Api, Patch, PatchParams, PostParams};
use kube::config::{Config, Kubeconfig};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::notice::Notice;
use super::pod::{Container, Kind, Pod, Size};
use super::sizer::RequestFailure;
use crate::model::{PodKey, Resource, escape_control};
use crate::transport::root_cause;

const NAME: &str = "resizelet-kube";
const TIMEOUT: Duration = Duration::from_secs(10);
/// A whole page of pods is in memory at once.
const PAGE_SIZE: u32 = 10;
/// Further events are only logged.
const MAX_EVENTS_UNDER_WAY: usize = 128;
const CONFLICT: u16 = 409;
const REFUSALS: [u16; 2] = [403, 422];

pub struct Cluster {
    client: kube::Client,
    node: String,
    runtime: Handle,
    event_slots: Arc<Semaphore>,
    /// Each request under way has a connection, so events go one after another.
    event_turn: Arc<Semaphore>,
}

pub struct Resize {
    pub container: String,
    pod: PodKey,
    patch: Value,
}

/// It has the pod as it is after the request. That may be without the resize, if someone else has changed the pod first.
pub type Answer = Result<Pod, RequestFailure>;

impl Resize {
    /// The API server carries it out only if the pod has not changed, so it undoes nobody's resize unseen.
    pub fn new(pod: &Pod, container: &Container, size: Size) -> Self {
        let memory = |bytes| json!({"memory": Resource::Memory.quantity(bytes).to_string()});
        let list = if container.kind == Kind::App { "containers" } else { "initContainers" };
        let resources = json!({"requests": memory(size.request), "limits": memory(size.limit)});
        let patch = json!({
            "metadata": {"resourceVersion": pod.resource_version},
            "spec": {list: [{"name": container.name, "resources": resources}]},
        });
        Self { container: container.name.clone(), pod: pod.key.clone(), patch }
    }
}

impl Cluster {
    /// It does not connect yet.
    pub async fn new(node: String, kubeconfig: Option<&Path>) -> Result<Self, Box<dyn Error>> {
        let config = match kubeconfig {
            Some(file) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &Default::default()).await?
            }
            None => Config::infer().await?,
        };
        Ok(Self {
            client: config.try_into()?,
            node,
            runtime: Handle::current(),
            event_slots: Arc::new(Semaphore::new(MAX_EVENTS_UNDER_WAY)),
            event_turn: Arc::new(Semaphore::new(1)),
        })
    }

    /// The stream goes on after an error, and begins again with a list if it must.
    pub fn watch_pods(&self) -> impl Stream<Item = watcher::Result<watcher::Event<api::Pod>>> + use<> {
        let config =
            watcher::Config::default().fields(&format!("spec.nodeName={}", self.node)).page_size(PAGE_SIZE);
        watcher(Api::all(self.client.clone()), config).default_backoff()
    }

    pub async fn resize(&self, Resize { pod, patch, .. }: &Resize) -> Answer {
        let pods: Api<api::Pod> = Api::namespaced(self.client.clone(), &pod.namespace);
        let call = async {
            let parameters = PatchParams { field_manager: Some(NAME.to_owned()), ..PatchParams::default() };
            match pods.patch_resize(&pod.name, &parameters, &Patch::Strategic(patch)).await {
                Err(kube::Error::Api(status)) if status.code == CONFLICT => pods.get(&pod.name).await,
                result => result,
            }
        };
        let unanswered = |why: &str| RequestFailure::Other(format!("the API server does not answer: {why}"));
        let failure = match timeout(TIMEOUT, call).await {
            Ok(Ok(pod)) => {
                return Pod::if_managed(pod)
                    .ok_or(RequestFailure::Other("it is no longer managed".to_owned()));
            }
            Ok(Err(kube::Error::Api(status))) if REFUSALS.contains(&status.code) => {
                RequestFailure::Refused(status.message)
            }
            Ok(Err(kube::Error::Api(status))) => RequestFailure::Other(status.message),
            Ok(Err(error)) => unanswered(&root_cause(&error)),
            Err(elapsed) => unanswered(&elapsed.to_string()),
        };
        let (RequestFailure::Refused(why) | RequestFailure::Other(why)) = &failure;
        tracing::warn!("cannot resize {}: {}", pod.path(), escape_control(why));
        Err(failure)
    }

    /// Logs the notice, and sends it as an event in the background.
    pub fn report(&self, pod: &Pod, container: Option<&str>, notice: &Notice) {
        let message =
            container.map_or(format!("the pod {notice}"), |name| format!("container {name} {notice}"));
        tracing::info!("{} {}: {}", pod.key.path(), notice.reason(), escape_control(&message));
        let Ok(slot) = Arc::clone(&self.event_slots).try_acquire_owned() else { return };
        let events: Api<api::Event> = Api::namespaced(self.client.clone(), &pod.key.namespace);
        let (event, turn) = (self.event(pod, notice, message), Arc::clone(&self.event_turn));
        self.runtime.spawn(async move {
            let _held = (slot, turn.acquire_owned().await);
            match timeout(TIMEOUT, events.create(&PostParams::default(), &event)).await {
                Ok(Ok(_)) => {}
                Ok(Err(error)) => tracing::warn!("cannot send an event: {}", root_cause(&error)),
                Err(elapsed) => tracing::warn!("cannot send an event: {elapsed}"),
            }
        });
    }

    fn event(&self, pod: &Pod, notice: &Notice, message: String) -> api::Event {
        let now = Some(Time(k8s_openapi::jiff::Timestamp::now()));
        api::Event {
            metadata: ObjectMeta { generate_name: Some(format!("{NAME}-")), ..ObjectMeta::default() },
            involved_object: api::ObjectReference {
                api_version: Some("v1".to_owned()),
                kind: Some("Pod".to_owned()),
                namespace: Some(pod.key.namespace.clone()),
                name: Some(pod.key.name.clone()),
                uid: Some(pod.uid.to_string()),
                ..api::ObjectReference::default()
            },
            type_: Some(if notice.is_warning() { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(notice.reason().to_owned()),
            message: Some(message),
            source: Some(api::EventSource {
                component: Some(NAME.to_owned()),
                host: Some(self.node.clone()),
            }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..api::Event::default()
        }
    }
}
