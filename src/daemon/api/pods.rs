//! The calls that create, resize and read pods.

use std::sync::Arc;
use std::time::Duration;

use tonic::Status;

use super::auth::Caller;
use super::{Service, effective, present};
use crate::daemon::event_loop::{Answer, Error, Mode, Timing};
use crate::formats::proto;
use crate::host::cgroup::ChainReader;
use crate::host::effective::{are_chains_quick_to_read, read_chains};
use crate::host::workload::{self, NewPodError};
use crate::host::{Host, memory};
use crate::model::{
    ADOPT_ANNOTATION, Adoption, Bound, Change, Difference, Invalid, Level, Obstacle, Outcome, Pod,
    PodDefinition, PodKey, Recommendation, Resource, SizingChange, ceiling_text, check_trial_window,
    parse_ceiling, reject,
};
use crate::node::{CreateOptions, Effect, Refusal, RequestOptions, ResizeOptions};
use crate::v1;

struct Checked {
    definition: PodDefinition,
    options: CreateOptions,
    /// Such as that the awaited workload does not exist, or that its owner does not answer. A workload that is only
    /// stopped gets none.
    warning: Option<String>,
}

impl Service {
    pub async fn create(
        &self,
        request: v1::CreatePodRequest,
        caller: &Caller,
    ) -> Result<v1::CreatePodResponse, Status> {
        let Checked { definition, options: mut create_options, .. } =
            self.checked_definition(request.pod, caller, false).await?;
        create_options.request_id = Some(request.request_id).filter(|id| !id.is_empty());
        let answer = self.daemon.create(definition, create_options, wait(request.wait)?).await;
        let v1::ApplyPodResponse { verdict, pod, warnings, .. } = self.admission(answer, caller).await?;
        Ok(v1::CreatePodResponse { verdict, pod, warnings })
    }

    pub async fn apply(
        &self,
        request: v1::ApplyPodRequest,
        caller: &Caller,
    ) -> Result<v1::ApplyPodResponse, Status> {
        let Checked { definition, options: create_options, warning } =
            self.checked_definition(request.pod, caller, request.wait_for_workload).await?;
        let options = caller.options(request.preconditions, request.attribution)?;
        let answer = self.daemon.apply(definition, create_options, options, mode(request.dry_run)).await;
        let declared =
            answer.as_ref().ok().filter(|_| request.dry_run).map(|answer| answer.pod.declared().into_wire());
        let mut response = self.admission(answer, caller).await?;
        response.warnings.extend(warning);
        Ok(v1::ApplyPodResponse { declared, ..response })
    }

    pub async fn resize(
        &self,
        request: v1::ResizePodRequest,
        caller: &Caller,
    ) -> Result<v1::ResizePodResponse, Status> {
        if request.restart {
            caller.require_admin("restart")?;
        }
        if !request.take_from.is_empty() {
            caller.require_unconfined("taking room from another pod")?;
        }
        let key = PodKey::new(&request.namespace, &request.name)?;
        let change = SizingChange::from_wire(&request);
        let lender = Some(&request.take_from).filter(|name| !name.is_empty());
        let options = ResizeOptions {
            request: caller.options(request.preconditions, request.attribution)?,
            lasts: lifetime(request.duration)?,
            lender: lender.map(|name| PodKey::new(&key.namespace, name)).transpose()?,
            restart: request.restart,
            ceiling: ceiling_change(request.memory_ceiling)?,
        };
        let timing = Timing { wait: wait(request.wait)?, trial: trial_window(request.trial_window)? };
        let answer = self.daemon.resize(key, change, options, timing, mode(request.dry_run)).await?;
        self.resize_response(answer, caller).await
    }

    pub async fn cancel(
        &self,
        request: v1::CancelResizeRequest,
        caller: &Caller,
    ) -> Result<v1::CancelResizeResponse, Status> {
        let key = PodKey::new(&request.namespace, &request.name)?;
        let answer =
            self.daemon.cancel(key, caller.options(request.preconditions, request.attribution)?).await?;
        let v1::ResizePodResponse { verdict, pod, effect, changes, .. } =
            self.resize_response(answer, caller).await?;
        Ok(v1::CancelResizeResponse { verdict, pod, effect, changes })
    }

    pub async fn recommend(&self, request: v1::RecommendPodRequest, caller: &Caller) -> Result<(), Status> {
        let key = PodKey::new(&request.namespace, &request.name)?;
        let RequestOptions { expected, author } =
            caller.options(request.preconditions, request.attribution)?;
        let (containers, warning) = (proto::recommended(request.containers), request.warning);
        let stored = self.daemon.store(Mode::ForReal, move |node, now| {
            node.recommend(&key, expected, Recommendation { author, at: now.wall, containers, warning }, now)
        });
        Ok(stored.await?)
    }

    pub async fn present_all(&self, pods: Vec<Arc<Pod>>, with_usage: bool) -> Result<Vec<v1::Pod>, Status> {
        let mut shown: Vec<v1::Pod> = pods.iter().map(|pod| self.present(pod)).collect();
        self.on_host(move |host| {
            let mut reader = ChainReader::default();
            for (pod, shown) in pods.iter().zip(&mut shown) {
                effective::add_to_status(shown, pod, &read_chains(host, pod, &mut reader));
            }
            if !with_usage {
                return shown;
            }
            for (pod, status) in pods.iter().zip(shown.iter_mut().filter_map(|shown| shown.status.as_mut())) {
                for (index, container) in status
                    .init_container_statuses
                    .iter_mut()
                    .chain(&mut status.container_statuses)
                    .enumerate()
                {
                    container.usage = host.workload(pod).usage(index).ok().map(present::usage);
                }
            }
            shown
        })
        .await
    }

    pub fn present(&self, pod: &Pod) -> v1::Pod {
        present::pod(pod, self.host.root())
    }

    /// Validates a definition and, if it is of a new pod, that the host could start or adopt it.
    async fn checked_definition(
        &self,
        pod: Option<v1::Pod>,
        caller: &Caller,
        may_await: bool,
    ) -> Result<Checked, Status> {
        let mut definition = workload::validated(PodDefinition::from_wire(pod.unwrap_or_default())?)?;
        caller.confine(&mut definition)?;
        if let Some(pipe) = &mut definition.spec.stdin {
            pipe.pid = caller.visible_pid()?;
        }
        let (key, creator) = (definition.key.clone(), caller.credentials());
        let mut options = CreateOptions::new(creator);
        if let Some(existing) = self.daemon.read(move |node| node.find(&key).ok().cloned()).await? {
            keep_spelling_of_owner(&mut definition, &existing);
            return Ok(Checked { definition, options, warning: None });
        }
        self.on_host(move |host| {
            let mut warning = None;
            options.adoption = match host.check_new_pod(&definition, creator) {
                Err(error) if may_await && error.is_absence() => {
                    warning =
                        Some(error.to_string()).filter(|_| !matches!(error, NewPodError::NotRunning(_)));
                    workload::owner_of(&definition)?.map(Adoption::awaiting)
                }
                found => found?,
            };
            Ok(Checked { definition, options, warning })
        })
        .await?
    }

    /// A new pod that does not fit is an outcome, not an error.
    async fn admission(
        &self,
        answer: Result<Answer, Error>,
        caller: &Caller,
    ) -> Result<v1::ApplyPodResponse, Status> {
        let answer = match answer {
            Err(Error::Refused(Refusal::NoRoom(failure))) => {
                let verdict = Some(present::verdict(&Outcome::NotAdmitted(failure)));
                return Ok(v1::ApplyPodResponse {
                    verdict,
                    effect: present::effect(Effect::Unchanged),
                    ..Default::default()
                });
            }
            other => other?,
        };
        // Warnings about the node's own protection policy were logged at start-up, so only the pod's is
        // checked.
        let mut warnings =
            match answer.pod.policy().protection.filter(|_| answer.pod.capabilities().in_cgroup_root) {
                Some(protection) => self.on_host(move |host| host.protection_warnings(protection)).await?,
                None => Vec::new(),
            };
        let v1::ResizePodResponse { verdict, pod, effect, changes, plan, restarted, notes } =
            self.resize_response(answer, caller).await?;
        warnings.extend(notes);
        Ok(v1::ApplyPodResponse { verdict, pod, warnings, effect, changes, plan, restarted, declared: None })
    }

    pub async fn resize_response(
        &self,
        Answer { pod, mut outcome, effect, changes, preview, restarted, mut notes }: Answer,
        caller: &Caller,
    ) -> Result<v1::ResizePodResponse, Status> {
        let plan = preview.as_ref().filter(|_| !pod.is_awaited()).map(|preview| present::plan(&pod, preview));
        let is_stopped = pod.status.adoption.as_ref().is_some_and(|adoption| adoption.incarnation.is_none());
        let has_cgroups = effect != Effect::Created && !is_stopped;
        if let Some(preview) = preview
            && has_cgroups
        {
            let pod = Arc::clone(&pod);
            outcome = match self.on_host(move |host| memory::predict_holds(host, &pod, preview)).await? {
                Ok(holds) if holds.is_empty() => outcome,
                Ok(holds) => Outcome::InProgress(Some(Obstacle::Held(holds))),
                Err(why) => Outcome::InProgress(Some(Obstacle::Failed(why))),
            };
        }
        let read = Arc::clone(&pod);
        let read = move |host: &dyn Host| read_chains(host, &read, &mut ChainReader::default());
        let chains = if are_chains_quick_to_read(&*self.host, &pod) {
            read(&*self.host)
        } else {
            self.on_host(read).await?
        };
        let mut shown = self.present(&pod);
        effective::add_to_status(&mut shown, &pod, &chains);
        notes.extend(effective::notes(&pod, &chains));
        if outcome == Outcome::Applied {
            notes.extend(notes_on_empty_cgroups(&pod, &changes));
            if is_stopped && !pod.is_awaited() && changes.iter().any(lowers_memory_limit) {
                notes.push("it is stopped, so the lower memory limit was not checked, and may be too low for its start".to_owned());
            }
        }
        Ok(v1::ResizePodResponse {
            verdict: Some(present::verdict(&outcome)),
            pod: Some(caller.redact(shown)),
            effect: present::effect(effect),
            changes: present::changes(&pod, &changes),
            plan,
            restarted,
            notes,
        })
    }
}

fn lowers_memory_limit(change: &Difference) -> bool {
    (change.resource, change.bound) == (Resource::Memory, Bound::Limit)
        && change.to.is_some_and(|to| to > 0 && change.from.is_none_or(|from| to < from))
}

fn notes_on_empty_cgroups(pod: &Pod, changes: &[Difference]) -> Vec<String> {
    let mut notes = Vec::new();
    for (index, container) in pod.spec.containers.iter().enumerate() {
        let asks_for_restart = changes
            .iter()
            .any(|change| change.level == Level::Container(index) && container.restarts_on(change.resource));
        if asks_for_restart && !pod.spec.runs_process(index) && !pod.capabilities().started_by_owner {
            notes.push(format!(
                "container {} is an empty cgroup, so nothing is restarted, although its resizePolicy asks for that",
                container.name
            ));
        }
    }
    notes
}

/// `unit:db` and `unit:db.service` name the same owner. The node compares the adopt annotation as text and
/// refuses a change, so a definition that names the same owner takes the spelling that the pod has.
fn keep_spelling_of_owner(definition: &mut PodDefinition, existing: &Pod) {
    if let Some(stored) = existing.intent.annotations.get(ADOPT_ANNOTATION)
        && let Some(given) = definition.annotations.get_mut(ADOPT_ANNOTATION)
        && workload::parse_owner(given) == workload::parse_owner(stored)
    {
        given.clone_from(stored);
    }
}

pub fn mode(dry_run: bool) -> Mode {
    if dry_run { Mode::DryRun } else { Mode::ForReal }
}

fn ceiling_change(given: Option<v1::Change>) -> Result<Change, Invalid> {
    let change = Change::from_wire(given);
    parse_ceiling(&ceiling_text(change.applied_to(None))).map_err(|why| why.within("the memory ceiling"))?;
    Ok(change)
}

fn lifetime(given: Option<prost_types::Duration>) -> Result<Option<Duration>, Invalid> {
    match duration(given, "the time that a resize lasts")? {
        Some(Duration::ZERO) => reject!("the time that a resize lasts cannot be zero"),
        Some(time) if time > Duration::from_hours(366 * 24) => {
            reject!("a timed resize can last at most a year")
        }
        time => Ok(time),
    }
}

pub fn wait(wait: Option<prost_types::Duration>) -> Result<Option<Duration>, Invalid> {
    Ok(duration(wait, "the time to wait")?.filter(|wait| !wait.is_zero()))
}

fn trial_window(window: Option<prost_types::Duration>) -> Result<Option<Duration>, Invalid> {
    duration(window, "the trial's window")?.map(check_trial_window).transpose()
}

fn duration(given: Option<prost_types::Duration>, what: &str) -> Result<Option<Duration>, Invalid> {
    given.map(Duration::try_from).transpose().map_err(|_| Invalid(format!("{what} cannot be negative")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::definition;
    use crate::model::{Creation, Credentials, QosClass};

    fn adopting(reference: &str) -> PodDefinition {
        let mut pod = definition("db", &["1 1Gi"]);
        pod.annotations.insert(ADOPT_ANNOTATION.into(), reference.into());
        pod
    }

    #[test]
    fn only_another_name_of_the_same_owner_is_respelled() {
        let creation =
            Creation { creator: Credentials { uid: 0, gid: 0 }, request_id: None, at: Default::default() };
        let existing = Pod::new(
            crate::model::Uid::new_v4(),
            adopting("unit:db.service"),
            QosClass::Guaranteed,
            creation,
            "boot".into(),
        );
        for (given, expected) in [
            ("unit:db", "unit:db.service"),
            ("unit:web", "unit:web"),
            ("docker:db.service", "docker:db.service"),
        ] {
            let mut definition = adopting(given);
            keep_spelling_of_owner(&mut definition, &existing);
            assert_eq!(definition.annotations[ADOPT_ANNOTATION], expected);
        }
    }
}
