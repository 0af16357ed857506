//! Rules that adopt every workload that matches a pattern, now or later.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{
    ADOPT_ANNOTATION, CEILING_ANNOTATION, Invalid, Owner, Pod, PodDefinition, PodKey, QOS_ANNOTATION,
    Resources, RunningWorkload, ceiling_text, check_dns_label, reject,
};

/// A pod that a rule has made has the rule's name in this label.
pub const RULE_LABEL: &str = "resizelet/rule";
/// This annotation of a rule's pod holds the generation of the rule that was last applied to the pod.
pub const RULE_GENERATION_ANNOTATION: &str = "resizelet/rule-generation";
pub const COMPOSE_PREFIX: &str = "compose";
const MAX_KEPT_SIZES: usize = 256;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdoptionRule {
    pub namespace: String,
    pub name: String,
    /// The labels and the annotations are also those of each of its pods.
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub pattern: Pattern,
    pub excluded: Vec<Pattern>,
    pub priority: i32,
    pub resources: Resources,
}

/// Such as `unit:user-*.slice` or `compose:shop`. `host::workload::patterns` checks it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern {
    /// This is the prefix of a kind of owner, or [`COMPOSE_PREFIX`].
    pub prefix: String,
    pub glob: String,
}

/// A rule, with what the node keeps beside it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredRule {
    pub rule: AdoptionRule,
    /// It rises with each change of the rule.
    pub generation: u64,
    /// The sizes of the workloads that were resized and have gone since, oldest first. Each gets its own back.
    kept_sizes: Vec<KeptSize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct KeptSize {
    target: String,
    resources: Resources,
    ceiling: Option<u64>,
}

pub fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

impl Pattern {
    pub fn unchecked(text: &str) -> Self {
        let (prefix, glob) = text.split_once(':').unwrap_or(("", text));
        Self { prefix: prefix.to_owned(), glob: glob.to_owned() }
    }

    pub fn matches(&self, workload: &RunningWorkload) -> bool {
        let name = match &workload.compose {
            Some(compose) if self.prefix == COMPOSE_PREFIX => &compose.project,
            _ if self.prefix == workload.owner.kind.prefix => &workload.owner.name,
            _ => return false,
        };
        glob::Pattern::new(&self.glob).is_ok_and(|glob| glob.matches(name))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.prefix, if self.prefix.is_empty() { "" } else { ":" }, self.glob)
    }
}

impl AdoptionRule {
    /// `host::workload::patterns::validated_rule` adds the checks of its patterns, and of the pods that it would make.
    pub fn check(&self) -> Result<(), Invalid> {
        check_dns_label("namespace", &self.namespace)?;
        check_dns_label("rule", &self.name)?;
        let reserved = [ADOPT_ANNOTATION, QOS_ANNOTATION, RULE_GENERATION_ANNOTATION, RULE_LABEL];
        if let Some(key) =
            self.labels.keys().chain(self.annotations.keys()).find(|key| reserved.contains(&key.as_str()))
        {
            reject!("{self}: it sets {key} of its pods itself, so leave that out");
        }
        Ok(())
    }

    pub fn matches(&self, workload: &RunningWorkload) -> bool {
        self.pattern.matches(workload) && !self.excluded.iter().any(|pattern| pattern.matches(workload))
    }

    pub fn has_made(&self, pod: &Pod) -> bool {
        pod.key.namespace == self.namespace && pod.rule_name() == Some(&self.name)
    }

    /// The text from which the name of a workload's pod is derived. It begins with the rule's name, and differs from it.
    pub fn pod_name(&self, owner: &Owner) -> String {
        match owner.short_name() {
            name if name
                .strip_prefix(&self.name)
                .is_some_and(|rest| rest.contains(char::is_alphanumeric)) =>
            {
                name.to_owned()
            }
            name => format!("{}-{name}", self.name),
        }
    }
}

impl fmt::Display for AdoptionRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule {:?}", self.name)
    }
}

impl StoredRule {
    pub fn new(rule: AdoptionRule, generation: u64) -> Self {
        Self { rule, generation, kept_sizes: Vec::new() }
    }

    pub fn definition(&self, key: PodKey, owner: &Owner) -> PodDefinition {
        let rule = &self.rule;
        let kept = self.kept_sizes.iter().find(|kept| kept.target == owner.reference());
        let mut definition =
            PodDefinition::adopting(key, owner, kept.map_or(rule.resources, |kept| kept.resources));
        definition.spec.priority = rule.priority;
        definition.labels.clone_from(&rule.labels);
        definition.labels.insert(RULE_LABEL.to_owned(), rule.name.clone());
        definition.annotations.extend(rule.annotations.clone());
        definition.annotations.insert(RULE_GENERATION_ANNOTATION.to_owned(), self.generation.to_string());
        match kept.map(|kept| kept.ceiling) {
            Some(None) => drop(definition.annotations.remove(CEILING_ANNOTATION)),
            Some(ceiling) => {
                drop(definition.annotations.insert(CEILING_ANNOTATION.to_owned(), ceiling_text(ceiling)))
            }
            None => {}
        }
        definition
    }

    pub fn is_current_in(&self, pod: &Pod) -> bool {
        pod.intent.annotations.get(RULE_GENERATION_ANNOTATION) == Some(&self.generation.to_string())
    }

    /// Remembers the size of one of its pods, if that has been resized.
    pub fn keep_size_of(&mut self, pod: &Pod) {
        if pod.intent.last_change.is_some() && self.is_current_in(pod) {
            let target = pod.target(0);
            self.kept_sizes.retain(|kept| kept.target != target);
            self.kept_sizes.push(KeptSize {
                target,
                resources: pod.declared().sizing.containers[0],
                ceiling: pod.ceiling(),
            });
            self.kept_sizes.drain(..self.kept_sizes.len().saturating_sub(MAX_KEPT_SIZES));
        }
    }
}

impl Pod {
    /// The name of the rule that has made this pod, if one has.
    pub fn rule_name(&self) -> Option<&String> {
        let is_made_by_rule = self.status.adoption.is_some()
            && self.intent.annotations.contains_key(RULE_GENERATION_ANNOTATION);
        self.intent.labels.get(RULE_LABEL).filter(|_| is_made_by_rule)
    }
}
