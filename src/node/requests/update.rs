//! Applying a definition to a pod that exists.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ceiling::{self, AnnotationEdit, MemoryRequest};
use super::resize::{RequestOptions, ResizeOptions, keep_size, resize_to};
use crate::model::{
    ADOPT_ANNOTATION, Annotations, Author, CEILING_ANNOTATION, Level, MapEdit, MetadataEdit, Pod,
    PodDefinition, PodKey, PodSpec, QOS_ANNOTATION, RULE_GENERATION_ANNOTATION, RULE_LABEL, Resource, Sizing,
    Uid, is_reserved_key, reject,
};
use crate::node::Node;
use crate::node::allocate::admission::begin_actuation;
use crate::node::allocate::namespace_rules;
use crate::node::now::Now;
use crate::node::refusal::Refusal;
use crate::node::state::{Save, State};

impl Node {
    /// Makes an existing pod match a definition: its resources, labels and annotations.
    pub fn update(
        &mut self,
        mut definition: PodDefinition,
        options: RequestOptions,
        now: Now,
    ) -> Result<Uid, Refusal> {
        let state = &mut self.state;
        let present = state.ledger().find(&definition.key).map(Arc::as_ref);
        // As at its adoption, a workload keeps the values that its definition leaves out.
        if let Some(adopted) = present.filter(|pod| pod.status.adoption.is_some()) {
            keep_ceiling_with_limit(&mut definition, adopted);
            definition.fill_in(&adopted.unparked_sizing().containers[0]);
        }
        let mut definition = namespace_rules::with_defaults(state, definition, present)?;
        let PodDefinition { key, spec, .. } = &mut definition;
        let pod = state.find_changeable(key, options.expected)?;
        spec.inherit_priority(&pod.spec);
        if spec.images.is_some() && pod.spec.images.is_none() {
            reject!("{key} was created without running its images; to run them, delete it first");
        }
        if options.expected.user.is_some() {
            definition.keep_admin_keys(&pod);
        }
        make_match(state, &pod, definition, options, now)?;
        Ok(pod.uid)
    }

    /// Changes some labels and annotations, and nothing else. `check` adds the rules of the pod's kind.
    pub fn edit_metadata(
        &mut self,
        key: &PodKey,
        edit: &MetadataEdit,
        check: impl FnOnce(&PodDefinition) -> Result<(), Refusal>,
        options: RequestOptions,
        now: Now,
    ) -> Result<Uid, Refusal> {
        let state = &mut self.state;
        let pod = state.find_expected(key, options.expected)?;
        let mut keys = edit.labels.keys().chain(edit.annotations.keys());
        if let Some(own) = keys.find(|key| [RULE_LABEL, RULE_GENERATION_ANNOTATION].contains(&key.as_str())) {
            reject!("{key}: {own} is set only by an adoption rule");
        }
        let edited = |edit_of_map: &MapEdit, map| {
            edit_of_map.applied_to(map, edit.overwrite).map_err(|why| why.within(key))
        };
        let definition = PodDefinition {
            key: key.clone(),
            labels: edited(&edit.labels, &pod.intent.labels)?,
            annotations: edited(&edit.annotations, &pod.intent.annotations)?,
            spec: PodSpec::clone(&pod.spec),
            sizing: pod.base().clone(),
        };
        check(&definition)?;
        if edit.annotations.keys().any(|key| is_reserved_key(key)) {
            state.find_changeable(key, options.expected)?;
            make_match(state, &pod, definition, options, now)?;
        } else {
            store_metadata(state, pod.uid, definition.labels, definition.annotations);
        }
        Ok(pod.uid)
    }
}

fn make_match(
    state: &mut State,
    pod: &Pod,
    definition: PodDefinition,
    options: RequestOptions,
    now: Now,
) -> Result<(), Refusal> {
    let PodDefinition { key, labels, mut annotations, spec, sizing } = definition;
    let new_policy = Annotations::parse(&annotations)?;
    if let Some(field) = changed_immutable_field(pod, &spec, &new_policy) {
        reject!(
            "{key}: {field} cannot change; only resources, labels and annotations can. Delete the pod \
                 to change the rest"
        );
    }
    let request = memory_request(pod, &sizing, annotations.remove(CEILING_ANNOTATION), &options.author);
    let edited = ceiling::edited(pod, &sizing, request)?;
    if sizing == *pod.base() {
        keep_size(state, &edited, &options.author, now);
    } else {
        let options = ResizeOptions { request: options, ..ResizeOptions::default() };
        resize_to(state, &edited, sizing, options, now)?;
    }
    let kept = edited.intent.annotations.get_key_value(CEILING_ANNOTATION);
    annotations.extend(kept.map(|(key, value)| (key.clone(), value.clone())));
    let has_new_policy = pod.policy() != Annotations::parse(&annotations).unwrap_or(new_policy);
    store_metadata(state, pod.uid, labels, annotations);
    if has_new_policy {
        begin_actuation(state, pod, now);
    }
    Ok(())
}

fn store_metadata(
    state: &mut State,
    uid: Uid,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
) {
    state.edit(uid, Save::Now, |pod| {
        pod.intent.labels = labels.into();
        pod.intent.annotations = annotations.into();
    });
}

/// A definition without a memory limit keeps the pod's limit. It keeps the ceiling too, since without that the limit
/// may be too tight for the workload.
fn keep_ceiling_with_limit(definition: &mut PodDefinition, pod: &Pod) {
    let gives_limit = definition.sizing.containers.iter().any(|own| own.limits.memory.is_some());
    if let Some(ceiling) = pod.intent.annotations.get(CEILING_ANNOTATION).filter(|_| !gives_limit) {
        definition.annotations.entry(CEILING_ANNOTATION.to_owned()).or_insert_with(|| ceiling.clone());
    }
}

/// A definition holds every value, so only those that differ from the pod's base count as named.
fn memory_request<'a>(
    pod: &Pod,
    sizing: &Sizing,
    ceiling: Option<String>,
    author: &'a Author,
) -> MemoryRequest<'a> {
    let differs = |&level: &Level| sizing[level].differs_in(&pod.unparked_sizing()[level], Resource::Memory);
    let named: Vec<_> = sizing.levels().filter(|level| sizing != pod.base() && differs(level)).collect();
    let ceiling = match ceiling {
        given if given.as_ref() == pod.intent.annotations.get(CEILING_ANNOTATION) => AnnotationEdit::Keep,
        Some(text) => AnnotationEdit::Set(text),
        None if pod.intent.ceiling_set_by_controller => AnnotationEdit::Keep,
        None => AnnotationEdit::Remove,
    };
    MemoryRequest { author, ceiling, replaces_every_limit: !named.is_empty(), named }
}

fn changed_immutable_field(pod: &Pod, spec: &PodSpec, policy: &Annotations) -> Option<String> {
    let old_policy = pod.policy();
    if let Some(field) = pod.spec.first_difference(spec) {
        Some(field)
    } else if spec.host_process && !pod.spec.host_process {
        Some("--host-process".to_owned())
    } else if old_policy.flexible != policy.flexible {
        Some(format!("the annotation {QOS_ANNOTATION}"))
    } else if old_policy.adopts != policy.adopts {
        Some(format!("the annotation {ADOPT_ANNOTATION}"))
    } else {
        None
    }
}
