//! The subset of JSONPath that `-o jsonpath`, `--sort-by` and `wait --for` accept.

use std::cmp::Ordering;

use serde_json::Value;

use crate::model::{Invalid, Quantity, Resource, reject};

/// A path in a subset of JSONPath: `.key`, `[0]`, `[*]` and `[?(@.key=="value")]`.
#[derive(Debug, Clone)]
pub struct Path(Vec<Step>);

#[derive(Debug, Clone)]
enum Step {
    Key(String),
    /// A negative index counts from the end.
    Index(isize),
    Each,
    Where(Path, String),
}

impl Path {
    pub fn from_keys(keys: &[&str]) -> Self {
        Self(keys.iter().map(|&key| Step::Key(key.to_owned())).collect())
    }

    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let bad =
            || Invalid(format!("{text:?} is not a path such as .status.containerStatuses[0].restartCount"));
        let mut rest =
            text.trim().trim_start_matches('{').trim_end_matches('}').trim_start_matches(['$', '@']);
        if rest == "." {
            rest = "";
        }
        let mut steps = Vec::new();
        while !rest.is_empty() {
            if let Some(bracketed) = rest.strip_prefix('[') {
                let (inner, after) = bracketed.split_once(']').ok_or_else(bad)?;
                rest = after;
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
                let (key, after) = rest.split_at(ends.next().unwrap_or(rest.len()));
                rest = after;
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
                Step::Index(index) => {
                    let item = |list: &'a Vec<Value>| {
                        list.get(usize::try_from(*index).ok().or(list.len().checked_add_signed(*index))?)
                    };
                    found.iter().filter_map(|value| item(value.as_array()?)).collect()
                }
                Step::Each => items().collect(),
                Step::Where(path, wanted) => items().filter(|item| path.text(item) == *wanted).collect(),
            }
        })
    }

    pub fn text(&self, object: &Value) -> String {
        self.find(object).into_iter().map(plain_text).collect::<Vec<_>>().join(" ")
    }

    /// Orders two objects by this field. Numbers and quantities are compared by value, and an object without
    /// the field comes first.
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

/// The template of `-o jsonpath`: text that contains `{.path}`, `{"\n"}` and `{range .path}...{end}`.
#[derive(Debug, Clone)]
pub struct Template(Vec<Segment>);

#[derive(Debug, Clone)]
enum Segment {
    Text(String),
    Path(Reference),
    Range(Reference, Template),
}

/// Within a range a path begins at the present item, unless it begins with `$`.
#[derive(Debug, Clone)]
struct Reference {
    path: Path,
    is_from_top: bool,
}

/// Ranges are filled by recursion, so their depth has a limit.
const MAX_OPEN_RANGES: usize = 16;

impl Template {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let mut segments = Vec::new();
        let mut open_ranges = Vec::new();
        let mut rest = text;
        while let Some((before, inside)) = rest.split_once('{') {
            segments.push(Segment::Text(before.to_owned()));
            let Some((expression, after)) = split_outside_quotes(inside, '}') else {
                reject!("{text:?} has a {{ without its }}")
            };
            rest = after;
            let expression = expression.trim();
            if let Some(literal) = literal(expression) {
                segments.push(Segment::Text(literal));
            } else if let Some(path) = expression.strip_prefix("range ") {
                if open_ranges.len() == MAX_OPEN_RANGES {
                    reject!("at most {MAX_OPEN_RANGES} ranges can lie within each other");
                }
                open_ranges.push((Reference::parse(path)?, std::mem::take(&mut segments)));
            } else if expression == "end" {
                let Some((items, outer)) = open_ranges.pop() else {
                    reject!("{{end}} has no {{range}} before it")
                };
                let body = Self(std::mem::replace(&mut segments, outer));
                segments.push(Segment::Range(items, body));
            } else {
                segments.push(Segment::Path(Reference::parse(expression)?));
            }
        }
        if !open_ranges.is_empty() {
            reject!("{{range}} needs an {{end}}");
        }
        segments.push(Segment::Text(rest.to_owned()));
        Ok(Self(segments))
    }

    pub fn fill(&self, object: &Value) -> String {
        self.fill_within(object, object)
    }

    fn fill_within(&self, top: &Value, item: &Value) -> String {
        let start = |reference: &Reference| if reference.is_from_top { top } else { item };
        let fill = |segment: &Segment| match segment {
            Segment::Text(text) => text.clone(),
            Segment::Path(reference) => reference.path.text(start(reference)),
            Segment::Range(items, body) => {
                items.path.find(start(items)).into_iter().map(|item| body.fill_within(top, item)).collect()
            }
        };
        self.0.iter().map(fill).collect()
    }
}

impl Reference {
    fn parse(text: &str) -> Result<Self, Invalid> {
        Ok(Self { path: Path::parse(text)?, is_from_top: text.trim().starts_with('$') })
    }
}

fn literal(expression: &str) -> Option<String> {
    match expression.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        Some(single_quoted) => serde_json::from_str(&format!("\"{single_quoted}\"")).ok(),
        None => serde_json::from_str(expression).ok(),
    }
}

/// Splits at the first `separator` that is not within quotes.
fn split_outside_quotes(text: &str, separator: char) -> Option<(&str, &str)> {
    let (mut quote, mut is_escaped) = (None, false);
    text.split_once(|c| {
        match c {
            _ if std::mem::take(&mut is_escaped) => {}
            '\\' => is_escaped = true,
            '"' | '\'' if quote.is_none() => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => return quote.is_none() && c == separator,
        }
        false
    })
}

/// The columns of `-o custom-columns`, each with its heading.
#[derive(Debug, Clone)]
pub struct CustomColumns(Vec<(String, Path)>);

impl CustomColumns {
    pub fn parse(mut text: &str) -> Result<Self, Invalid> {
        let mut columns = Vec::new();
        while columns.is_empty() || !text.is_empty() {
            let (column, rest) = split_outside_quotes(text, ',').unwrap_or((text, ""));
            let Some((heading, path)) = column.split_once(':') else {
                reject!("{column:?} is not a column such as NAME:.metadata.name")
            };
            columns.push((heading.to_owned(), Path::parse(path)?));
            text = rest;
        }
        Ok(Self(columns))
    }

    pub fn header(&self) -> Vec<String> {
        self.0.iter().map(|(heading, _)| heading.clone()).collect()
    }

    pub fn row(&self, object: &Value) -> Vec<String> {
        let cell = |path: &Path| {
            path.find(object).into_iter().map(plain_text).reduce(|all, next| format!("{all},{next}"))
        };
        self.0.iter().map(|(_, path)| cell(path).unwrap_or_else(|| "<none>".to_owned())).collect()
    }
}

/// Returns a string without its quotes, and any other value as JSON.
pub fn plain_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn templates_pick_values() {
        let pod = json!({"list": [{"type": "A", "n": 1}, {"type": "B", "n": 2}], "map": {"a.b": {"c": "x"}}});
        let fill = |template| Template::parse(template).map(|template| template.fill(&pod));
        assert_eq!(fill("{.list[*].n}/{.list[1].type}{.none}{\"\\n\"}").unwrap(), "1 2/B\n");
        assert_eq!(fill("n={.list[?(@.type==\"B\")].n} {.map.a\\.b}").unwrap(), "n=2 {\"c\":\"x\"}");
        assert_eq!(fill("{.list[-1].n}{.list[-3].n}{\"}\"}{'\\t'}").unwrap(), "2}\t");
        for bad in ["{.list[x]}", "{..n}", "{.list", "{range .list[*]}", "{end}"] {
            assert!(fill(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_range_repeats_its_body_for_each_item() {
        let list = json!({"top": "T", "items": [{"n": "a", "c": [1, 2]}, {"n": "b", "c": []}]});
        let template =
            Template::parse("{range .items[*]}{.n}{$.top}:{range .c[*]}<{@}>{end}{\"\\n\"}{end}!").unwrap();
        assert_eq!(template.fill(&list), "aT:<1><2>\nbT:\n!");
    }

    #[test]
    fn custom_columns_join_several_values_and_mark_none() {
        let columns =
            CustomColumns::parse("N:.n,ALL:.c[*].v,ONE:{.c[?(@.k==\"x,y\")].v},GONE:.none").unwrap();
        assert_eq!(columns.header(), ["N", "ALL", "ONE", "GONE"]);
        let object = json!({"n": "a", "c": [{"k": "x,y", "v": 1}, {"k": "z", "v": 2}]});
        assert_eq!(columns.row(&object), ["a", "1,2", "1", "<none>"]);
        assert!(CustomColumns::parse("").is_err() && CustomColumns::parse("NAME").is_err());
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
