//! What a request does to a pod's memory ceiling, and to the growth under it.

use std::sync::Arc;

use crate::model::{Author, CEILING_ANNOTATION, Invalid, Level, Pod, Resource, Sizing, validate_ceiling};
use crate::node::state::{Save, State};

/// What a request says of the pod's memory.
pub struct MemoryRequest<'a> {
    pub author: &'a Author,
    /// The new value of the annotation. `Some(None)` removes it.
    pub ceiling: Option<Option<String>>,
    /// The cgroups for which it gives a memory request or limit.
    pub named: Vec<Level>,
    pub is_timed: bool,
}

/// Returns the pod with the ceiling and the growth that it has after the request, which gives it `base`.
pub fn edited(pod: &Pod, base: &Sizing, request: MemoryRequest<'_>) -> Result<Pod, Invalid> {
    let MemoryRequest { author, ceiling, named, is_timed } = request;
    let mut pod = pod.clone();
    let is_named = ceiling.is_some();
    let sets_new_base = author.is_person() && !named.is_empty();
    // A controller's ceiling stands for the limit that a person gave, so it ends with that limit.
    let ends = pod.intent.ceiling_is_controllers && sets_new_base && !is_timed;
    if let Some(text) = ceiling.or(ends.then_some(None)) {
        pod.intent.ceiling_is_controllers = text.is_some() && !author.is_person();
        let annotations = Arc::make_mut(&mut pod.intent.annotations);
        match text {
            Some(text) => annotations.insert(CEILING_ANNOTATION.to_owned(), text),
            None => annotations.remove(CEILING_ANNOTATION),
        };
    }
    let is_binding = is_named || (!pod.intent.ceiling_is_controllers && !named.is_empty());
    if let Some(ceiling) = pod.ceiling().filter(|_| is_binding) {
        validate_ceiling(&pod.spec, base, ceiling).map_err(|why| why.within(&pod.key))?;
    }
    if sets_new_base {
        drop_growth(&mut pod, &named);
    }
    Ok(pod)
}

/// Stores what [`edited`] has changed.
pub fn store(state: &mut State, edited: &Pod) {
    state.edit(edited.uid, Save::Now, |pod| {
        pod.intent.annotations = Arc::clone(&edited.intent.annotations);
        pod.intent.ceiling_is_controllers = edited.intent.ceiling_is_controllers;
        pod.overrides.grown.clone_from(&edited.overrides.grown);
    });
}

/// A definition that was read from a pod which has grown holds the grown values. They stand for the base.
pub fn without_copied_growth(pod: &Pod, mut sizing: Sizing) -> Sizing {
    let is_copy =
        sizing.levels().all(|level| !sizing[level].differs_in(&pod.intent.desired[level], Resource::Memory));
    for level in sizing.levels().filter(|_| is_copy && pod.overrides.grown.is_some()) {
        sizing[level].copy_from(&pod.base()[level], Resource::Memory);
    }
    sizing
}

/// The containers can have grown only within the pod-level limit, so their growth ends with that limit's.
fn drop_growth(pod: &mut Pod, levels: &[Level]) {
    let allocated = pod.without_boost(&pod.admission.allocated);
    let Some(grown) = &mut pod.overrides.grown else { return };
    for level in allocated.levels().filter(|level| levels.contains(level) || levels.contains(&Level::Pod)) {
        grown.limits[level] = 0;
    }
    grown.allocated_base = allocated;
}
