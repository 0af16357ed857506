//! A pod as a manifest would state it.

use crate::model::{CEILING_ANNOTATION, File, Pod, PodDefinition, PodSpec, Resource, Resources};

impl Pod {
    /// Returns a definition that makes this pod again. It has the size that was asked for, without what the node or
    /// a controller has added for a while, and without the limits that were only copied from an owner.
    pub fn declared(&self) -> PodDefinition {
        let is_temporary = self.overrides.timed.is_some()
            || self.overrides.parking.is_some()
            || !self.overrides.lent.is_empty();
        let mut sizing = if is_temporary { self.sizing_to_restore() } else { self.base().clone() };
        if let Some(adoption) = &self.status.adoption {
            let own = &mut sizing.containers[0];
            for resource in Resource::ALL {
                let first = adoption.first_limits()[resource];
                if adoption.is_untouched(File::limit_of(resource)) && own.limits[resource] == first {
                    match own.requests[resource] {
                        request if request == first => own.copy_from(&Resources::default(), resource),
                        _ => own.limits[resource] = None,
                    }
                }
            }
        }
        let mut annotations = (*self.intent.annotations).clone();
        if self.intent.ceiling_set_by_controller {
            annotations.remove(CEILING_ANNOTATION);
        }
        PodDefinition {
            key: self.key.clone(),
            labels: (*self.intent.labels).clone(),
            annotations,
            spec: PodSpec::clone(&self.spec),
            sizing,
        }
    }
}
