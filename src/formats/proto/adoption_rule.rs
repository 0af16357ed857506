//! Converts adoption rules.

use super::resources;
use crate::model::{AdoptionRule, Pattern, namespace_or_default};
use crate::v1;

impl AdoptionRule {
    pub fn from_wire(rule: v1::AdoptionRule) -> Self {
        Self {
            namespace: namespace_or_default(&rule.namespace).to_owned(),
            name: rule.name,
            labels: rule.labels,
            annotations: rule.annotations,
            pattern: Pattern::unchecked(&rule.r#match),
            excluded: rule.exclude.iter().map(|text| Pattern::unchecked(text)).collect(),
            priority: rule.priority,
            resources: resources(rule.resources),
        }
    }

    pub fn into_wire(self) -> v1::AdoptionRule {
        v1::AdoptionRule {
            namespace: self.namespace,
            name: self.name,
            labels: self.labels,
            annotations: self.annotations,
            r#match: self.pattern.to_string(),
            exclude: self.excluded.iter().map(Pattern::to_string).collect(),
            priority: self.priority,
            resources: Some(self.resources.into()),
            matches: Vec::new(),
        }
    }
}
