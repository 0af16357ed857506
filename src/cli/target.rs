//! Parses the objects that a command acts on, such as `pod web db` or `pod/web pod/db`.

use super::Context;
use crate::model::{Invalid, PodKey, closest, reject};
use crate::v1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Pod,
    Rule,
    Node,
    Event,
    Namespace,
    PriorityClass,
    LimitRange,
    Quota,
}

impl Kind {
    fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::Pod => &["pod", "pods", "po"],
            Self::Rule => &["adoptionrule", "adoptionrules", "rule", "rules"],
            Self::Node => &["node", "nodes", "no"],
            Self::Event => &["event", "events", "ev"],
            Self::Namespace => &["namespace", "namespaces", "ns"],
            Self::PriorityClass => &["priorityclass", "priorityclasses", "pc"],
            Self::LimitRange => &["limitrange", "limitranges", "limits"],
            Self::Quota => &["resourcequota", "resourcequotas", "quota"],
        }
    }

    pub fn is_spelt(self, word: &str) -> bool {
        self.spellings().contains(&word)
    }

    pub fn name(self) -> &'static str {
        self.spellings()[0]
    }

    pub fn plural(self) -> &'static str {
        self.spellings()[1]
    }

    pub fn has_namespace(self) -> bool {
        matches!(self, Self::Pod | Self::Rule | Self::Event | Self::LimitRange | Self::Quota)
    }

    pub fn parse(word: &str, allowed: &[Self]) -> Result<Self, Invalid> {
        if let Some(&kind) = allowed.iter().find(|kind| kind.spellings().contains(&&*word.to_lowercase())) {
            return Ok(kind);
        }
        if Self::Rule.spellings().contains(&word) {
            reject!("this command does not take a rule; use get rules -o yaml, or release rule/NAME");
        }
        let names = || allowed.iter().map(|kind| kind.name());
        match closest(word, allowed.iter().flat_map(|kind| kind.spellings().iter().copied().take(2))) {
            Some(likely) => reject!("{word:?} is not a type that this command takes; did you mean {likely}?"),
            None => reject!(
                "{word:?} is not a type that this command takes ({}); for a pod of that name, write: pod {word}",
                names().collect::<Vec<_>>().join(", ")
            ),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Target {
    pub kind: Kind,
    pub names: Vec<String>,
}

impl Target {
    pub fn parse(words: &[String], allowed: &[Kind]) -> Result<Self, Invalid> {
        let Some((first, rest)) = words.split_first() else { reject!("name a type, such as: pod") };
        let Some((kind, _)) = first.split_once('/') else {
            return Ok(Self { kind: Kind::parse(first, allowed)?, names: rest.to_vec() });
        };
        let kind = Kind::parse(kind, allowed)?;
        Ok(Self { kind, names: words.iter().map(|word| without_kind(word, kind).to_owned()).collect() })
    }

    pub fn keys(&self, context: &Context) -> Result<Vec<PodKey>, Invalid> {
        self.names.iter().map(|name| PodKey::new(context.namespace(), name)).collect()
    }
}

pub fn without_kind(word: &str, kind: Kind) -> &str {
    word.split_once('/')
        .filter(|(prefix, _)| kind.spellings().contains(prefix))
        .map_or(word, |(_, name)| name)
}

impl Context {
    pub fn container(&self, pod: &str, container: Option<String>) -> Result<v1::ContainerReference, Invalid> {
        let PodKey { namespace, name } = PodKey::new(self.namespace(), without_kind(pod, Kind::Pod))?;
        Ok(v1::ContainerReference {
            namespace,
            pod: name,
            container: container.unwrap_or_default(),
            pod_uid: None,
        })
    }
}
