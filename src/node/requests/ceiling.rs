//! What a request does to a pod's memory ceiling, and to the growth under it.

use std::sync::Arc;

use crate::model::{Author, CEILING_ANNOTATION, Invalid, Level, Pod, Sizing, validate_ceiling};
use crate::node::state::{Save, State};

/// What a request says of the pod's memory.
pub struct MemoryRequest<'a> {
    pub author: &'a Author,
    pub ceiling: AnnotationEdit,
    /// The cgroups for which it gives a memory request or limit.
    pub named: Vec<Level>,
    /// It gives each of the pod's memory limits, and not only for a while.
    pub replaces_every_limit: bool,
}

#[derive(PartialEq, Eq)]
pub enum AnnotationEdit {
    Keep,
    Set(String),
    Remove,
}

/// Returns the pod with the ceiling and the growth that it has after the request, which gives it `base`.
pub fn edited(pod: &Pod, base: &Sizing, request: MemoryRequest<'_>) -> Result<Pod, Invalid> {
    let MemoryRequest { author, mut ceiling, named, replaces_every_limit } = request;
    let mut pod = pod.clone();
    let by_controller = pod.intent.ceiling_set_by_controller;
    let must_fit = ceiling != AnnotationEdit::Keep || (!by_controller && !named.is_empty());
    // A controller's ceiling stands for the limits that a person gave, so it ends with those.
    if ceiling == AnnotationEdit::Keep && by_controller && author.is_person() && replaces_every_limit {
        ceiling = AnnotationEdit::Remove;
    }
    match ceiling {
        AnnotationEdit::Keep => {}
        AnnotationEdit::Set(text) => {
            Arc::make_mut(&mut pod.intent.annotations).insert(CEILING_ANNOTATION.to_owned(), text);
            pod.intent.ceiling_set_by_controller = !author.is_person() && !author.is_node();
        }
        AnnotationEdit::Remove => {
            Arc::make_mut(&mut pod.intent.annotations).remove(CEILING_ANNOTATION);
            pod.intent.ceiling_set_by_controller = false;
        }
    }
    if let Some(ceiling) = pod.ceiling().filter(|_| must_fit) {
        validate_ceiling(&pod.spec, base, ceiling).map_err(|why| why.within(&pod.key))?;
    }
    if author.is_person() {
        drop_growth_above(&mut pod, base, &named);
    }
    Ok(pod)
}

/// Stores what [`edited`] has changed.
pub fn store(state: &mut State, edited: &Pod) {
    state.edit(edited.uid, Save::Now, |pod| {
        pod.intent.annotations = Arc::clone(&edited.intent.annotations);
        pod.intent.ceiling_set_by_controller = edited.intent.ceiling_set_by_controller;
        pod.overrides.grown.clone_from(&edited.overrides.grown);
    });
}

/// Growth that is below the new base stays, in case the request is not admitted. The containers can have grown only
/// within the pod-level limit, so their growth ends with that limit's.
fn drop_growth_above(pod: &mut Pod, base: &Sizing, named: &[Level]) {
    let Some(grown) = &mut pod.overrides.grown else { return };
    for level in base.levels().filter(|level| named.contains(level) || named.contains(&Level::Pod)) {
        if grown.limits[level] > base[level].memory_limit_or_max() {
            grown.limits[level] = 0;
        }
    }
}
