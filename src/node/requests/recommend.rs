//! Showing a controller's recommendation on a pod. It changes no size.

use std::collections::HashSet;
use std::sync::Arc;

use crate::model::{Author, EventReason, PodKey, Recommendation, reject};
use crate::node::Node;
use crate::node::now::Now;
use crate::node::refusal::{Preconditions, Refusal};
use crate::node::state::Save;

impl Node {
    /// An empty recommendation removes the earlier one.
    pub fn recommend(
        &mut self,
        key: &PodKey,
        expected: Preconditions,
        recommendation: Recommendation,
        now: Now,
    ) -> Result<(), Refusal> {
        let pod = self.state.find_changeable(key, expected)?;
        let Recommendation { author, containers, warning, .. } = &recommendation;
        let mut named = HashSet::new();
        for (name, _) in containers {
            let index = pod.spec.find_container(name).map_err(|why| why.within(key))?;
            if !named.insert(index) {
                reject!("{key}: container {name:?} is named twice");
            }
        }
        let earlier = pod.intent.recommendation.as_ref();
        if *warning && earlier.is_none_or(|earlier| earlier.author.reason != author.reason) {
            // The reason is the event's message, and is not shown twice.
            let by = Arc::new(Author { reason: String::new(), ..Author::clone(author) });
            self.state.record_by(&by, &pod, EventReason::ControllerWarning, author.reason.clone(), now);
        }
        let is_empty = containers.is_empty() && author.reason.is_empty();
        let shown = (!is_empty).then(|| Arc::new(recommendation));
        self.state.edit(pod.uid, Save::Unsynced, |pod| pod.intent.recommendation = shown);
        Ok(())
    }
}
