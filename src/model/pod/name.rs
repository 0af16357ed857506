//! Validates names and labels by the rules of Kubernetes. That also makes a container's name safe to use as
//! the name of a directory.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Invalid, reject};

pub const DEFAULT_NAMESPACE: &str = "default";

pub fn namespace_or_default(name: &str) -> &str {
    if name.is_empty() { DEFAULT_NAMESPACE } else { name }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PodKey {
    pub namespace: String,
    pub name: String,
}

impl PodKey {
    /// An empty namespace means the default one.
    pub fn new(namespace: &str, name: &str) -> Result<Self, Invalid> {
        let namespace = namespace_or_default(namespace);
        check_dns_label("namespace", namespace)?;
        check_subdomain("pod", name)?;
        Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
    }

    /// Appends eight characters, which `random` chooses, to `prefix`. They have no vowels, so they spell no word.
    pub fn generated(namespace: &str, prefix: &str, random: u64) -> Result<Self, Invalid> {
        const CHARACTERS: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
        let suffix = (0..8).map(|place| char::from(CHARACTERS[(random / 27_u64.pow(place) % 27) as usize]));
        Self::new(namespace, &prefix.chars().chain(suffix).collect::<String>())
    }

    /// Makes a pod's name of any text, such as a unit's name. A number is added to a name that `is_taken`.
    pub fn derived_from(namespace: &str, text: &str, is_taken: impl Fn(&Self) -> bool) -> Self {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let name = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
        let name = if name.is_empty() { "pod" } else { name[..name.len().min(200)].trim_end_matches('-') };
        let mut key = Self { namespace: namespace.to_owned(), name: name.to_owned() };
        let mut number = 1;
        while is_taken(&key) {
            number += 1;
            key.name = format!("{name}-{number}");
        }
        key
    }

    /// Derives a valid container name from the pod's name, which may be longer and may contain dots.
    pub fn container_name(&self) -> String {
        self.name.replace('.', "-").chars().take(63).collect::<String>().trim_end_matches('-').to_owned()
    }

    /// Returns `namespace/name`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

/// Selects pods by namespace and name. An empty namespace or name matches any.
#[derive(Debug, Clone)]
pub struct Scope(PodKey);

impl Scope {
    pub fn new(namespace: &str, name: &str) -> Result<Self, Invalid> {
        PodKey::new(namespace, if name.is_empty() { "any" } else { name })?;
        Ok(Self(PodKey { namespace: namespace.to_owned(), name: name.to_owned() }))
    }

    pub fn contains(&self, key: &PodKey) -> bool {
        let matches = |wanted: &str, found: &str| wanted.is_empty() || wanted == found;
        matches(&self.0.namespace, &key.namespace) && matches(&self.0.name, &key.name)
    }
}

impl fmt::Display for PodKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod {:?}", self.name)?;
        if self.namespace != DEFAULT_NAMESPACE {
            write!(f, " in namespace {:?}", self.namespace)?;
        }
        Ok(())
    }
}

/// Returns whether `text` starts and ends with an `edge` character, and has only `edge` and `inner`
/// characters between.
fn is_word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(c))
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_word)
}

fn is_label_word(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

pub fn check_dns_label(what: &str, name: &str) -> Result<(), Invalid> {
    if name.len() > 63 || !is_dns_word(name) {
        reject!(
            "{name:?} is not a valid {what} name: use up to 63 lower-case letters, digits and '-', \
             with a letter or digit at each end"
        );
    }
    Ok(())
}

pub fn check_subdomain(what: &str, name: &str) -> Result<(), Invalid> {
    if !is_subdomain(name) {
        reject!(
            "{name:?} is not a valid {what} name: use up to 253 lower-case letters, digits, '-' and \
             '.', with a letter or digit at each end"
        );
    }
    Ok(())
}

/// Unlike a label's key, it may have capitals in its domain.
pub fn check_annotation_key(key: &str) -> Result<(), Invalid> {
    check_key("annotation", &key.to_ascii_lowercase()).or_else(|_| check_key("annotation", key))
}

pub fn check_key(what: &str, key: &str) -> Result<(), Invalid> {
    let valid = match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_label_word(name),
        None => is_label_word(key),
    };
    if !valid {
        reject!(
            "{key:?} is not a valid {what} key: use an optional domain and '/', then up to 63 \
             letters, digits, '-', '_' and '.', with a letter or digit at each end"
        );
    }
    Ok(())
}

pub fn check_label(key: &str, value: &str) -> Result<(), Invalid> {
    check_key("label", key)?;
    if !value.is_empty() && !is_label_word(value) {
        reject!(
            "{value:?} is not a valid value for label {key:?}: use up to 63 letters, digits, '-', \
             '_' and '.', with a letter or digit at each end"
        );
    }
    Ok(())
}

/// Returns the candidate of which `word` is most likely a misspelling, if any is close enough.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, candidate)| distance <= candidate.len().div_ceil(3).min(3))
        .min()
        .map(|(_, candidate)| candidate)
}

/// Whether a terminal acts on the character. Besides the usual controls, these are the line and paragraph
/// separators, and the marks that change the direction of the text around them.
pub fn is_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes control characters, so that text from a user cannot control a terminal or forge a log line.
pub fn escape_control(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_control(c) { safe.extend(c.escape_debug()) } else { safe.push(c) }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_reach_outside_a_directory() {
        for name in ["../x", "a/b", ".", "..", "", "Web", "a..b", "-a", "a\n", "é", &"a".repeat(254)] {
            assert!(PodKey::new("", name).is_err(), "{name:?}");
        }
        assert!(PodKey::new("../x", "web").is_err());
        assert!(check_dns_label("container", "cpu.max").is_err());
        assert_eq!(PodKey::new("", "web-1.eu").unwrap().namespace, "default");
    }

    #[test]
    fn labels_follow_kubernetes() {
        assert_eq!(check_label("app.kubernetes.io/Name_1", ""), Ok(()));
        for (key, value) in [("a/b/c", "x"), ("/a", "x"), ("a", "x y"), ("", "x")] {
            assert!(check_label(key, value).is_err(), "{key}={value}");
        }
    }

    #[test]
    fn suggests_only_near_words() {
        assert_eq!(closest("limts", ["requests", "limits"]), Some("limits"));
        assert_eq!(closest("banana", ["requests", "limits"]), None);
    }

    #[test]
    fn text_cannot_reorder_or_break_a_line_and_is_otherwise_kept() {
        assert_eq!(escape_control("a\u{202e}b\u{2066}\u{2028}\x1b"), r"a\u{202e}b\u{2066}\u{2028}\u{1b}");
        let ordinary = "Größe שלום e\u{301} 👩\u{200d}💻 \"quoted\"";
        assert_eq!(escape_control(ordinary), ordinary);
    }
}
