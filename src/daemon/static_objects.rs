//! Applies the folder that `staticPodPath` names, and removes what is no longer in it.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use tokio::sync::{Mutex, watch};
use tonic::{Code, Status};

use super::api::{Caller, Service};
use super::event_loop::Mode;
use crate::formats::manifest::{Manifest, Object};
use crate::model::{Invalid, PodDefinition, PodKey, StaticObject, escape_control};
use crate::node::{Node, Preconditions, Refusal};
use crate::v1;

pub struct StaticObjects {
    service: Service,
    problems: watch::Sender<Vec<String>>,
    /// It is held throughout, so that two reloads take turns.
    turn: Mutex<()>,
}

impl StaticObjects {
    pub fn new(service: Service, problems: watch::Sender<Vec<String>>) -> Self {
        Self { service, problems, turn: Mutex::default() }
    }

    /// Shows why the folder cannot be read, until it is next applied.
    pub fn report(&self, why: &Invalid) {
        self.problems.send_replace(vec![why.to_string()]);
    }

    /// A folder that cannot be read changes nothing. One object's failure does not stop the others. With `None` there
    /// is no folder, and its objects stay as ordinary ones.
    pub async fn apply(&self, folder: Result<Option<Vec<Manifest>>, Invalid>) {
        let _turn = self.turn.lock().await;
        let result = match folder {
            Ok(Some(manifests)) => self.apply_all(manifests).await,
            Ok(None) => self.remember(BTreeSet::new()).await.map(|()| Vec::new()),
            Err(why) => Err(why.into()),
        };
        let problems = result.unwrap_or_else(|status| vec![status.message().to_owned()]);
        for problem in &problems {
            tracing::error!("staticPodPath: {}", escape_control(problem));
        }
        self.problems.send_replace(problems);
    }

    /// What goes is removed first, since the rest may need its room or its workload.
    async fn apply_all(&self, manifests: Vec<Manifest>) -> Result<Vec<String>, Status> {
        let present: BTreeSet<_> =
            manifests.iter().filter_map(|manifest| identity(&manifest.object)).collect();
        let mut own = self.service.daemon.read(|node| node.catalog().static_objects.clone()).await?;
        let mut problems = Vec::new();
        for gone in own.clone().difference(&present) {
            match self.remove(gone.clone()).await {
                Err(status) if status.code() != Code::NotFound => problems.push(status.message().to_owned()),
                _ => drop(own.remove(gone)),
            }
        }
        let mut objects = Vec::new();
        for manifest in manifests {
            match self.object_of(manifest).await {
                Ok(object) => objects.push(object),
                Err(status) => problems.push(status.message().to_owned()),
            }
        }
        // A pull can take minutes, so the pods of images come last, and side by side.
        let (with_images, others): (Vec<_>, Vec<_>) = objects.into_iter().partition(Object::runs_images);
        let mut failed = Vec::new();
        for object in others {
            match self.apply_one(object.clone()).await {
                Ok(()) => own.extend(identity(&object)),
                Err(_) => failed.push(object),
            }
        }
        // A later object may have given up the room or the workload that an earlier one needs.
        let mut results = Vec::new();
        for object in failed {
            results.push((self.apply_one(object.clone()).await, object));
        }
        results.extend(
            join_all(
                with_images.into_iter().map(async |object| (self.apply_one(object.clone()).await, object)),
            )
            .await,
        );
        for (result, object) in results {
            match result {
                Ok(()) => own.extend(identity(&object)),
                // It is not added to `own`, because someone else's object may have that name.
                Err(status) => problems.push(format!("{}: {}", object.title(), status.message())),
            }
        }
        self.remember(own).await?;
        Ok(problems)
    }

    /// A new pod runs its images if the config says so, and any other stays as it is.
    async fn object_of(&self, mut manifest: Manifest) -> Result<Object, Status> {
        if let Some(key) = manifest.pod_with_images().cloned() {
            let runs_images = move |node: &Node| {
                node.find(&key).map_or(node.policy().runs_images, |pod| pod.spec.images.is_some())
            };
            if self.service.daemon.read(runs_images).await? {
                manifest.run_images()?;
            }
        }
        if !manifest.ignored.is_empty() {
            let (title, ignored) = (manifest.object.title(), manifest.ignored.join(", "));
            tracing::warn!("staticPodPath: {title}: resizelet ignores {}", escape_control(&ignored));
        }
        Ok(manifest.object)
    }

    async fn apply_one(&self, object: Object) -> Result<(), Status> {
        match object {
            Object::Pod(pod) => self.apply_pod(*pod).await,
            Object::Rule(rule) => {
                let request = v1::ApplyAdoptionRuleRequest { rule: Some(rule.into_wire()), dry_run: false };
                self.service.apply_rule(request).await.map(drop)
            }
            Object::PriorityClass(class) => self.store(move |node| node.apply_priority_class(&class)).await,
            Object::Namespace(namespace) => self.store(move |node| node.apply_namespace(&namespace)).await,
            Object::LimitRange(range) => self.store(move |node| node.apply_limit_range(*range)).await,
            Object::Quota(quota) => self.store(move |node| node.apply_quota(&quota)).await,
            Object::Node(_, settings) => self.store(move |node| node.apply_settings(&settings)).await,
        }
    }

    async fn apply_pod(&self, pod: PodDefinition) -> Result<(), Status> {
        let key = pod.key.clone();
        // A job that has ended stays so until its pod is deleted.
        let has_ended = move |node: &Node| {
            node.find(&key).is_ok_and(|pod| pod.is_ending() && pod.admission.eviction.is_none())
        };
        if self.service.daemon.read(has_ended).await? {
            return Ok(());
        }
        let request = v1::ApplyPodRequest {
            pod: Some(pod.into_wire()),
            attribution: Some(v1::Attribution {
                controller: String::new(),
                reason: "staticPodPath".to_owned(),
            }),
            wait_for_workload: true,
            ..v1::ApplyPodRequest::default()
        };
        let reply = self.service.apply(request, &Caller::daemon()).await?;
        for warning in &reply.warnings {
            tracing::warn!("staticPodPath: {}", escape_control(warning));
        }
        match reply
            .verdict
            .filter(|verdict| reply.pod.is_none() || verdict.outcome() == v1::Outcome::Infeasible)
        {
            Some(verdict) => Err(Status::resource_exhausted(verdict.message)),
            None => Ok(()),
        }
    }

    async fn remove(&self, object: StaticObject) -> Result<(), Status> {
        match object {
            StaticObject::Pod(key) => self.remove_pod(key).await,
            StaticObject::Rule { namespace, name } => self
                .service
                .release_rule(v1::ReleaseAdoptionRuleRequest { namespace, name, restore: true })
                .await
                .map(drop),
            StaticObject::LimitRange { namespace, name } => {
                self.store(move |node| node.delete_limit_range(&namespace, &name)).await
            }
            StaticObject::Quota { namespace, name } => {
                self.store(move |node| node.delete_quota(&namespace, &name)).await
            }
            StaticObject::PriorityClass(name) => {
                self.store(move |node| node.delete_priority_class(&name)).await
            }
        }
    }

    /// An adopted workload runs on, with its own limits.
    async fn remove_pod(&self, key: PodKey) -> Result<(), Status> {
        let daemon = &self.service.daemon;
        let pod = daemon.read(move |node| node.find(&key).cloned()).await??;
        let (key, expected) = (pod.key.clone(), Preconditions::of_uid(pod.uid));
        if pod.capabilities().outlives_pod {
            daemon.release(key, !pod.is_ending(), expected).await?;
        } else {
            daemon.delete(key, None, expected).await?;
        }
        Ok(())
    }

    async fn remember(&self, objects: BTreeSet<StaticObject>) -> Result<(), Status> {
        self.store(move |node| {
            node.set_static_objects(objects);
            Ok(())
        })
        .await
    }

    async fn store<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Node) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<(), Status> {
        Ok(self.service.daemon.store(Mode::ForReal, move |node, _| request(node)).await.map(drop)?)
    }
}

fn identity(object: &Object) -> Option<StaticObject> {
    Some(match object.clone() {
        Object::Pod(pod) => StaticObject::Pod(pod.key),
        Object::Rule(rule) => StaticObject::Rule { namespace: rule.namespace, name: rule.name },
        Object::LimitRange(range) => {
            StaticObject::LimitRange { namespace: range.namespace, name: range.name }
        }
        Object::Quota(quota) => StaticObject::Quota { namespace: quota.namespace, name: quota.name },
        Object::PriorityClass(class) => StaticObject::PriorityClass(class.name),
        Object::Namespace(_) | Object::Node(..) => return None,
    })
}
