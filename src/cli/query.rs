//! Choosing and ordering objects as kubectl does: selectors and JSONPath.

use std::cmp::Ordering;

use serde_json::Value;

use crate::model::{Invalid, Quantity, Resource, reject};

/// Requirements on labels or on fields, all of which must hold.
#[derive(Debug, Clone, Default)]
pub struct Selector(Vec<Requirement>);

#[derive(Debug, Clone)]
struct Requirement {
    path: Path,
    /// `None` asks only that it is there.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    /// Takes `k=v`, `k!=v`, `k in (a,b)`, `k notin (a,b)`, `k` and `!k`.
    pub fn of_labels(text: &str) -> Result<Self, Invalid> {
        Self::parse(text, |key| {
            crate::model::check_key("label", key)?;
            Ok(Path(["metadata", "labels", key].map(|name| Step::Key(name.to_owned())).into()))
        })
    }

    pub fn of_fields(text: &str) -> Result<Self, Invalid> {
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
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        let requirement = |term: &str| {
            let set = |word| {
                term.split_once(word)
                    .and_then(|(key, set)| Some((key, set.trim().strip_prefix('(')?.strip_suffix(')')?)))
            };
            let comparison = |sign| term.split_once(sign);
            let (key, values, negated) = match (
                set(" notin").or(comparison("!=")),
                set(" in").or(comparison("==")).or(comparison("=")),
            ) {
                (Some((key, values)), _) => (key, Some(values), true),
                (None, Some((key, values))) => (key, Some(values), false),
                (None, None) => term.strip_prefix('!').map_or((term, None, false), |key| (key, None, true)),
            };
            let values = values.map(|list| list.split(',').map(|value| value.trim().to_owned()).collect());
            Ok(Requirement { path: path(key.trim())?, values, negated })
        };
        terms.map(str::trim).map(requirement).collect::<Result<_, _>>().map(Self)
    }

    pub fn matches(&self, object: &Value) -> bool {
        self.0.iter().all(|Requirement { path, values, negated }| {
            let is_met =
                |found: &&Value| values.as_ref().is_none_or(|values| values.contains(&plain_text(found)));
            path.find(object).iter().any(is_met) != *negated
        })
    }
}

/// The common part of JSONPath: `.key`, `[0]`, `[*]` and `[?(@.key=="value")]`.
#[derive(Debug, Clone)]
pub struct Path(Vec<Step>);

#[derive(Debug, Clone)]
enum Step {
    Key(String),
    Index(usize),
    Each,
    Where(Path, String),
}

impl Path {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let bad =
            || Invalid(format!("{text:?} is not a path such as .status.containerStatuses[0].restartCount"));
        let mut rest = text.trim().trim_start_matches('{').trim_end_matches('}').trim_start_matches('$');
        let mut steps = Vec::new();
        while !rest.is_empty() {
            if let Some(bracketed) = rest.strip_prefix('[') {
                let inner;
                (inner, rest) = bracketed.split_once(']').ok_or_else(bad)?;
                let filter =
                    inner.strip_prefix("?(@").and_then(|filter| filter.strip_suffix(')')?.split_once("=="));
                steps.push(match (inner, filter) {
                    ("*", _) => Step::Each,
                    (_, Some((path, value))) => {
                        Step::Where(Self::parse(path)?, value.trim().trim_matches(['"', '\'']).to_owned())
                    }
                    _ if inner.starts_with(['"', '\'']) => {
                        Step::Key(inner.trim_matches(['"', '\'']).replace("\\.", "."))
                    }
                    _ => Step::Index(inner.parse().map_err(|_| bad())?),
                });
            } else {
                rest = rest.strip_prefix('.').unwrap_or(rest);
                let mut ends = rest
                    .match_indices(['.', '['])
                    .map(|(at, _)| at)
                    .filter(|&at| !rest[..at].ends_with('\\'));
                let key;
                (key, rest) = rest.split_at(ends.next().unwrap_or(rest.len()));
                if key.is_empty() || key.contains(char::is_whitespace) {
                    return Err(bad());
                }
                steps.push(Step::Key(key.replace("\\.", ".")));
            }
        }
        Ok(Self(steps))
    }

    pub fn find<'a>(&self, object: &'a Value) -> Vec<&'a Value> {
        self.0.iter().fold(vec![object], |found, step| {
            let items = || found.iter().filter_map(|value| value.as_array()).flatten();
            match step {
                Step::Key(key) => found.iter().filter_map(|value| value.get(key)).collect(),
                Step::Index(index) => found.iter().filter_map(|value| value.get(index)).collect(),
                Step::Each => items().collect(),
                Step::Where(path, wanted) => items().filter(|item| path.text(item) == *wanted).collect(),
            }
        })
    }

    pub fn text(&self, object: &Value) -> String {
        self.find(object).into_iter().map(plain_text).collect::<Vec<_>>().join(" ")
    }

    /// Numbers and quantities go by their size, and an object that lacks the field comes first.
    pub fn compare(&self, a: &Value, b: &Value) -> Ordering {
        let resource = match self.0.last() {
            Some(Step::Key(key)) => key.parse::<Resource>().ok(),
            _ => None,
        };
        let key = |object| {
            self.find(object).first().map(|value| {
                let amount = || Some(Quantity::parse(resource?, value.as_str()?).ok()?.amount.into());
                (value.as_i64().map(i128::from).or_else(amount), plain_text(value))
            })
        };
        key(a).cmp(&key(b))
    }
}

/// Text with `{.path}` and `{"\n"}` in it.
#[derive(Debug, Clone)]
pub struct Template(Vec<(String, Option<Path>)>);

impl Template {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let part = |part: &str| {
            let Some((before, inner)) = part.split_once('{') else { return Ok((part.to_owned(), None)) };
            match serde_json::from_str::<String>(inner) {
                Ok(literal) => Ok((format!("{before}{literal}"), None)),
                Err(_) if inner.starts_with("range") => {
                    reject!("range is not supported; use [*], or -o json with jq")
                }
                Err(_) => Ok((before.to_owned(), Some(Path::parse(inner)?))),
            }
        };
        text.split('}').map(part).collect::<Result<_, _>>().map(Self)
    }

    pub fn fill(&self, object: &Value) -> String {
        self.0
            .iter()
            .map(|(text, path)| {
                format!("{text}{}", path.as_ref().map(|path| path.text(object)).unwrap_or_default())
            })
            .collect()
    }
}

fn plain_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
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
        ] {
            assert_eq!(Selector::of_labels(selector).unwrap().matches(&pod), matches, "{selector}");
        }
        for bad in ["", "app in web", "a b", "app=web,"] {
            assert!(Selector::of_labels(bad).is_err(), "{bad}");
        }
        assert!(Selector::of_fields("status.phse=Running").is_err());
    }

    #[test]
    fn templates_pick_values() {
        let pod = json!({"list": [{"type": "A", "n": 1}, {"type": "B", "n": 2}], "map": {"a.b": {"c": "x"}}});
        let fill = |template| Template::parse(template).map(|template| template.fill(&pod));
        assert_eq!(fill("{.list[*].n}/{.list[1].type}{.none}{\"\\n\"}").unwrap(), "1 2/B\n");
        assert_eq!(fill("n={.list[?(@.type==\"B\")].n} {.map.a\\.b}").unwrap(), "n=2 {\"c\":\"x\"}");
        for bad in ["{.list[x]}", "{..n}", "{range .list[*]}{.n}{end}"] {
            assert!(fill(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn sorting_goes_by_size_not_by_spelling() {
        for (path, smaller, larger) in [
            ("memory", json!("512Mi"), json!("1Gi")),
            ("cpu", json!("900m"), json!("2")),
            ("n", json!(9), json!(10)),
        ] {
            assert!(
                Path::parse(path).unwrap().compare(&json!({path: smaller}), &json!({path: larger})).is_lt(),
                "{path}"
            );
        }
    }
}
