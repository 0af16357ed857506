//! Podman's storage of images, through its service.
//!
//! Each run's root folder belongs to a Podman container that is never started, which also keeps the image from being
//! removed. Those of one pod are in a Podman pod, because `podman system prune` removes any other such container.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::download::{Download, Progress};
use crate::host::launcher::ImageConfig;
use crate::host::paths;
use crate::host::workload::engine::Api;
use crate::host::workload::podman::{self, LIBPOD, encoded};
use crate::model::{Pod, PullFailure, PullFailureKind, PullPolicy, Uid};

/// With some of Podman's storage drivers, making or removing a root folder copies or deletes every file.
const STORAGE_TIMEOUT: Duration = Duration::from_secs(300);
/// Its value is the state folder of the daemon that the Podman pod belongs to.
const OWNER_LABEL: &str = "resizelet.state-dir";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Image {
    pub id: String,
    #[serde(default)]
    pub config: ImageConfig,
    repo_tags: Option<Vec<String>>,
}

pub enum Lookup {
    Found { image: Box<Image>, failed_pull: Option<String> },
    Downloading(String),
    Failed(PullFailure),
}

pub struct ImageStore {
    api: Arc<Api>,
    state_dir: PathBuf,
    /// The download that each container waits for. One that nobody waits for stops.
    downloads: Mutex<HashMap<(Uid, usize), Arc<Download>>>,
    /// Pods that have ended while Podman could not remove their root folders.
    unremoved: Mutex<Vec<Uid>>,
}

impl ImageStore {
    /// It does not connect yet, since Podman may not be installed.
    pub fn new(socket: Option<PathBuf>, state_dir: &Path) -> Self {
        let api = Arc::new(podman::api(socket, state_dir));
        Self {
            api,
            state_dir: state_dir.to_owned(),
            downloads: Mutex::default(),
            unremoved: Mutex::default(),
        }
    }

    /// Finds the container's image as its pull policy says. While that takes a download, it returns after a moment.
    pub fn look_up(&self, pod: &Pod, container: usize) -> Lookup {
        self.try_look_up(pod, container)
            .unwrap_or_else(|message| Lookup::Failed(PullFailure { kind: PullFailureKind::Pull, message }))
    }

    fn try_look_up(&self, pod: &Pod, container: usize) -> Result<Lookup, String> {
        let key = (pod.uid, container);
        let name = pod.spec.image_to_run(container).unwrap_or_default();
        let stated = pod.spec.containers[container].image_options.pull_policy;
        let found = |image| Lookup::Found { image, failed_pull: None };

        let under_way = self.downloads().get(&key).cloned();
        let status = &pod.status.containers[container];
        let earlier = status.image_id.as_deref();
        let Some(download) = under_way else {
            // A resize must neither wait for a registry nor bring another version.
            if let Some(id) = earlier.filter(|_| status.restarting)
                && let Some(image) = self.inspect(id)?
            {
                return Ok(found(image));
            }
            let policy = stated.unwrap_or_else(|| PullPolicy::default_for(name));
            return Ok(match (self.inspect(name)?, policy) {
                (Some(image), PullPolicy::IfNotPresent | PullPolicy::Never) => found(image),
                (Some(image), PullPolicy::Always) if stated.is_none() && image.is_built_here() => {
                    found(image)
                }
                (None, PullPolicy::Never) => Lookup::Failed(PullFailure {
                    kind: PullFailureKind::NeverPull,
                    message: format!(
                        "the image {name} is not on this machine, and its imagePullPolicy is Never"
                    ),
                }),
                _ => {
                    self.join_download(key, name)?;
                    Lookup::Downloading(String::new())
                }
            });
        };
        let result = match download.wait() {
            Progress::Running(text) => return Ok(Lookup::Downloading(text)),
            Progress::Done(result) => result,
        };
        self.downloads().remove(&key);
        let why = match result.and_then(|pulled| self.inspect(&pulled)) {
            Ok(Some(image)) => return Ok(found(image)),
            Ok(None) => format!("the image {name} was removed right after its pull"),
            Err(why) => format!("cannot pull {name}: {why}"),
        };
        // A registry that is away must not keep a container from starting again. Only a stated policy insists on it
        // for the first start.
        match earlier
            .or(stated.is_none().then_some(name))
            .map(|other| self.inspect(other))
            .transpose()?
            .flatten()
        {
            Some(image) => Ok(Lookup::Found { image, failed_pull: Some(why) }),
            None if stated == Some(PullPolicy::Always) => Err(why),
            None => Err(format!("{why}; it is not on this machine either")),
        }
    }

    /// Containers that need the same image at the same time share one download.
    fn join_download(&self, key: (Uid, usize), name: &str) -> Result<(), String> {
        let mut downloads = self.downloads();
        let download = match downloads.values().find(|other| other.is_fetching(name)) {
            Some(other) => Arc::clone(other),
            None => Download::start(Arc::clone(&self.api), name)?,
        };
        downloads.insert(key, download);
        Ok(())
    }

    fn downloads(&self) -> MutexGuard<'_, HashMap<(Uid, usize), Arc<Download>>> {
        self.downloads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn inspect(&self, name: &str) -> Result<Option<Box<Image>>, String> {
        let path = format!("{LIBPOD}/images/{}/json", encoded(name));
        let response = self.api.request(Method::GET, &path, String::new(), STORAGE_TIMEOUT)?;
        response.map(|response| self.api.parse(&response)).transpose()
    }

    /// Returns the root folder of a run. A repeat returns the same one.
    pub fn mount(&self, pod: &Pod, container: usize, run: u32, image_id: &str) -> Result<PathBuf, String> {
        let (pod_name, name) = (pod_name(pod.uid), container_name(pod, container, run));
        let labels = json!({OWNER_LABEL: self.state_dir.to_string_lossy(), "resizelet.pod": pod.key.path()});
        self.create(
            "pods",
            json!({"name": pod_name, "labels": labels, "no_infra": true, "share_parent": false}),
        )?;
        self.create(
            "containers",
            json!({
                "name": name,
                "pod": pod_name,
                "image": image_id,
                "entrypoint": ["/only-resizelet-runs-this"],
                "image_volume_mode": "ignore",
                "netns": {"nsmode": "none"},
                "cgroups_mode": "disabled",
            }),
        )?;
        let path = format!("{LIBPOD}/containers/{name}/mount");
        let response = self.api.request(Method::POST, &path, String::new(), STORAGE_TIMEOUT)?;
        let response = response.ok_or_else(|| format!("Podman's container {name} was removed"))?;
        Ok(String::from_utf8_lossy(&response.body).trim().into())
    }

    /// It is no error if the object exists already.
    fn create(&self, kind: &str, object: Value) -> Result<(), String> {
        let created = self.api.request(
            Method::POST,
            &format!("{LIBPOD}/{kind}/create"),
            object.to_string(),
            STORAGE_TIMEOUT,
        );
        let Err(why) = created else { return Ok(()) };
        let path = format!("{LIBPOD}/{kind}/{}/exists", object["name"].as_str().unwrap_or_default());
        self.api.request(Method::GET, &path, String::new(), STORAGE_TIMEOUT)?.map(drop).ok_or(why)
    }

    /// Removes the root folder of a run that has ended. If that fails, it goes with the pod.
    pub fn unmount_in_background(&self, pod: &Pod, container: usize, run: u32) {
        let (api, name) = (Arc::clone(&self.api), container_name(pod, container, run));
        let remove = move || {
            let path = format!("{LIBPOD}/containers/{name}?force=true");
            if let Err(why) = api.request(Method::DELETE, &path, String::new(), STORAGE_TIMEOUT) {
                tracing::warn!("cannot remove Podman's container {name}: {why}");
            }
        };
        let _ = std::thread::Builder::new().name("unmount".into()).spawn(remove);
    }

    pub fn stop_downloads(&self, pod: Uid) {
        self.downloads().retain(|(uid, _), _| *uid != pod);
    }

    /// Removes all the pod's root folders. Its images stay. A pod must give its room back even if Podman fails, so
    /// such a removal is tried again with the next one.
    pub fn remove_pod(&self, pod: Uid) {
        let unremoved = || self.unremoved.lock().unwrap_or_else(PoisonError::into_inner);
        let mut next = Some(pod);
        while let Some(uid) = next {
            if let Err(why) = self.remove(&pod_name(uid)) {
                tracing::warn!("cannot remove Podman's pod {} for now: {why}", pod_name(uid));
                return unremoved().push(uid);
            }
            next = unremoved().pop();
        }
    }

    /// Removes the root folders of every pod of this state folder, also of those whose records are lost.
    pub fn remove_all(&self) -> Result<(), String> {
        if paths::find_program("podman").is_none() {
            return Ok(());
        }
        let filters = json!({"label": [format!("{OWNER_LABEL}={}", self.state_dir.display())]});
        let path = format!("{LIBPOD}/pods/json?filters={}", encoded(&filters.to_string()));
        let response = self.api.request(Method::GET, &path, String::new(), STORAGE_TIMEOUT)?;
        let pods: Option<Vec<Value>> = response.map(|response| self.api.parse(&response)).transpose()?;
        pods.iter().flatten().filter_map(|pod| pod["Id"].as_str()).try_for_each(|id| self.remove(id))
    }

    /// A pod must be able to end after Podman has been uninstalled.
    fn remove(&self, podman_pod: &str) -> Result<(), String> {
        if paths::find_program("podman").is_none() {
            return Ok(());
        }
        let path = format!("{LIBPOD}/pods/{podman_pod}?force=true");
        self.api.request(Method::DELETE, &path, String::new(), STORAGE_TIMEOUT).map(drop)
    }
}

impl Image {
    /// Podman gives the registry `localhost` to an image that it has built or imported, and no such registry exists.
    fn is_built_here(&self) -> bool {
        self.repo_tags.iter().flatten().any(|tag| tag.starts_with("localhost/"))
    }
}

fn pod_name(pod: Uid) -> String {
    format!("resizelet-{pod}")
}

fn container_name(pod: &Pod, container: usize, run: u32) -> String {
    format!("{}-{}-{run}", pod_name(pod.uid), pod.spec.containers[container].name)
}
