//! Label selectors and field selectors, in kubectl's syntax.

use serde_json::Value;

use super::jsonpath::{Path, plain_text};
use crate::model::{Invalid, check_key, reject};

/// Requirements on labels or on fields, all of which must hold.
#[derive(Debug, Clone, Default)]
pub struct Selector(Vec<Requirement>);

#[derive(Debug, Clone)]
struct Requirement {
    path: Path,
    /// With `None`, the field only has to exist.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    /// Parses a comma-separated list of `k=v`, `k!=v`, `k in (a,b)`, `k notin (a,b)`, `k` and `!k`.
    pub fn parse_labels(text: &str) -> Result<Self, Invalid> {
        Self::parse(text, |key| {
            check_key("label", key)?;
            Ok(Path::from_keys(&["metadata", "labels", key]))
        })
    }

    pub fn parse_fields(text: &str) -> Result<Self, Invalid> {
        const FIELDS: [&str; 12] = [
            "metadata.name",
            "metadata.namespace",
            "spec.restartPolicy",
            "spec.priorityClassName",
            "status.phase",
            "status.qosClass",
            "involvedObject.kind",
            "involvedObject.name",
            "involvedObject.namespace",
            "involvedObject.uid",
            "reason",
            "type",
        ];
        Self::parse(text, |key| match key {
            _ if FIELDS.contains(&key) => Path::parse(key),
            _ => reject!("{key:?} is not a field to select by; those are {}", FIELDS.join(", ")),
        })
    }

    fn parse(text: &str, path: impl Fn(&str) -> Result<Path, Invalid>) -> Result<Self, Invalid> {
        // A comma between parentheses separates values, not terms.
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        terms.map(|term| Requirement::parse(term.trim(), &path)).collect::<Result<_, _>>().map(Self)
    }

    pub fn matches(&self, object: &Value) -> bool {
        self.0.iter().all(|requirement| requirement.matches(object))
    }
}

impl Requirement {
    fn parse(term: &str, path: impl Fn(&str) -> Result<Path, Invalid>) -> Result<Self, Invalid> {
        let excluded = split_set(term, " notin").or(term.split_once("!="));
        let included = split_set(term, " in").or(term.split_once("==")).or(term.split_once('='));
        if let Some((key, list)) = excluded.or(included) {
            let values = list.split(',').map(|value| value.trim().to_owned()).collect();
            return Ok(Self { path: path(key.trim())?, values: Some(values), negated: excluded.is_some() });
        }
        if term.contains('(') && !term.ends_with(')') {
            reject!("{term:?} does not end with a closing parenthesis; a set is written as: key in (a,b)");
        }
        let key = term.strip_prefix('!').unwrap_or(term);
        Ok(Self { path: path(key.trim())?, values: None, negated: term.starts_with('!') })
    }

    fn matches(&self, object: &Value) -> bool {
        let found = self.path.find(object);
        let is_present = match &self.values {
            Some(values) => found.iter().any(|value| values.contains(&plain_text(value))),
            None => !found.is_empty(),
        };
        is_present != self.negated
    }
}

/// Splits a term such as `key in (a,b)` into the key and the text between the parentheses.
fn split_set<'a>(term: &'a str, operator: &str) -> Option<(&'a str, &'a str)> {
    let (key, set) = term.split_once(operator)?;
    Some((key, set.trim().strip_prefix('(')?.strip_suffix(')')?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn label_selectors_follow_kubernetes() {
        let pod = json!({"metadata": {"labels": {"app": "web", "a.io/tier": "1"}}});
        for (selector, matches) in [
            ("app=web", true),
            ("app==web, a.io/tier", true),
            ("app!=web", false),
            ("other!=web", true),
            ("app in (db, web),a.io/tier notin (2,3)", true),
            ("app notin (db,web)", false),
            ("!app", false),
            ("!other", true),
            ("other", false),
            ("app!=a(b", true),
        ] {
            assert_eq!(Selector::parse_labels(selector).unwrap().matches(&pod), matches, "{selector}");
        }
        for bad in ["", "app in web", "a b", "app=web,"] {
            assert!(Selector::parse_labels(bad).is_err(), "{bad}");
        }
        let unclosed = Selector::parse_labels("app in (db,web").err().unwrap().to_string();
        assert!(unclosed.contains("closing parenthesis"), "{unclosed}");
        assert!(Selector::parse_fields("status.phse=Running").is_err());
    }
}
