//! Reads typed values out of a YAML tree. Every error names the line and the path.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use super::syntax_error::{UNUSUAL_SPACE, is_unusual_space};
use super::yaml::{Value, Yaml};
use crate::model::{Invalid, PerResource, Quantity, Resource, closest};

#[derive(Debug, Clone)]
pub struct Field<'a> {
    path: String,
    yaml: &'a Yaml,
}

/// A field that is known to be a mapping. A key whose value is null counts as absent.
pub struct Mapping<'a> {
    field: Field<'a>,
    entries: &'a [(String, Yaml)],
}

impl<'a> Field<'a> {
    pub fn root(yaml: &'a Yaml) -> Self {
        Self { path: String::new(), yaml }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn to_json(&self) -> serde_json::Value {
        self.yaml.to_json()
    }

    pub fn error(&self, why: impl Display) -> Invalid {
        let line = if self.yaml.line == 0 { String::new() } else { format!("line {}: ", self.yaml.line) };
        let colon = if self.path.is_empty() { "" } else { ": " };
        Invalid(format!("{line}{}{colon}{why}", self.path))
    }

    fn mismatch(&self, expected: &str) -> Invalid {
        // After a colon or a dash, an unusual space turns a mapping or a list into text.
        if matches!(&self.yaml.value, Value::Text(text) if text.contains(is_unusual_space)) {
            return self.error(format_args!("expected {expected}, but {UNUSUAL_SPACE}"));
        }
        let found = match &self.yaml.value {
            Value::Null => "nothing".to_owned(),
            Value::Bool(value) => value.to_string(),
            Value::Number(number) => format!("the number {number}"),
            Value::Text(text) => format!("the text {:?}", text.chars().take(60).collect::<String>()),
            Value::List(_) => "a list".to_owned(),
            Value::Mapping(_) => "a mapping".to_owned(),
        };
        self.error(format_args!("expected {expected}, and found {found}"))
    }

    /// Reads a string. An unquoted number is refused, because parsing has already changed `1.10` or `0755`.
    pub fn text(&self) -> Result<String, Invalid> {
        match &self.yaml.value {
            Value::Text(text) => Ok(text.clone()),
            Value::Number(_) | Value::Bool(_) => Err(self.mismatch("text in quotes")),
            _ => Err(self.mismatch("text")),
        }
    }

    pub fn checked_text(&self, check: impl FnOnce(&str) -> Result<(), Invalid>) -> Result<String, Invalid> {
        let text = self.text()?;
        check(&text).map_err(|why| self.error(why))?;
        Ok(text)
    }

    /// Returns the text of a number, which may be written with or without quotes.
    pub fn number_text(&self) -> Result<&'a str, Invalid> {
        match &self.yaml.value {
            Value::Number(text) | Value::Text(text) => Ok(text),
            _ => Err(self.mismatch("a number")),
        }
    }

    pub fn integer<T: FromStr>(&self) -> Result<T, Invalid> {
        self.number_text()?.parse().map_err(|_| self.mismatch("a whole number within its range"))
    }

    pub fn boolean(&self) -> Result<bool, Invalid> {
        if let Value::Bool(value) = self.yaml.value { Ok(value) } else { Err(self.mismatch("true or false")) }
    }

    pub fn parsed<T>(&self, parse: impl Fn(&str) -> Result<T, Invalid>) -> Result<T, Invalid> {
        parse(self.number_text()?).map_err(|why| self.error(why))
    }

    /// Like `parsed`, but the word `none` gives `None`.
    pub fn unless_none<T>(&self, parse: impl Fn(&str) -> Result<T, Invalid>) -> Result<Option<T>, Invalid> {
        self.parsed(|text| (text != "none").then(|| parse(text)).transpose())
    }

    pub fn quantity(&self, resource: Resource) -> Result<u64, Invalid> {
        Ok(self.parsed(|text| Quantity::parse(resource, text))?.amount)
    }

    /// Reads a mapping with the keys `cpu` and `memory`.
    pub fn amounts(&self) -> Result<PerResource<Option<u64>>, Invalid> {
        self.mapping(&["cpu", "memory"])?.amounts()
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Invalid> {
        let text = self.text()?;
        if let Some((_, value)) = choices.iter().find(|(name, _)| *name == text) {
            return Ok(*value);
        }
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        Err(match closest(&text, names.iter().copied()) {
            Some(likely) => self.error(format_args!("{text:?} is not known; did you mean {likely}?")),
            None => self.error(format_args!("{text:?} is not one of: {}", names.join(", "))),
        })
    }

    /// Fails unless the field is the string `expected`.
    pub fn require_text(&self, expected: &str) -> Result<(), Invalid> {
        self.choice(&[(expected, ())])
    }

    /// Reads `cpu` or `memory`.
    pub fn resource(&self) -> Result<Resource, Invalid> {
        self.choice(&Resource::ALL.map(|resource| (resource.name(), resource)))
    }

    pub fn items(&self) -> Result<Vec<Self>, Invalid> {
        let Value::List(items) = &self.yaml.value else { return Err(self.mismatch("a list")) };
        Ok(items
            .iter()
            .enumerate()
            .map(|(index, yaml)| Self { path: format!("{}[{index}]", self.path), yaml })
            .collect())
    }

    pub fn texts(&self) -> Result<Vec<String>, Invalid> {
        self.items()?.iter().map(Self::text).collect()
    }

    pub fn text_map(&self) -> Result<BTreeMap<String, String>, Invalid> {
        self.any_mapping()?.entries().map(|(key, field)| Ok((key.to_owned(), field.text()?))).collect()
    }

    /// Reads a mapping without checking its keys.
    pub fn any_mapping(&self) -> Result<Mapping<'a>, Invalid> {
        match &self.yaml.value {
            Value::Mapping(entries) => Ok(Mapping { field: self.clone(), entries }),
            _ => Err(self.mismatch("a mapping of keys to values")),
        }
    }

    pub fn mapping(&self, keys: &[&str]) -> Result<Mapping<'a>, Invalid> {
        self.mapping_with(keys, &[], &mut Vec::new())
    }

    /// Reads a mapping that may also have the keys in `unsupported`. For each of those that has a value, the
    /// path is added to `ignored`.
    pub fn mapping_with(
        &self,
        keys: &[&str],
        unsupported: &[&str],
        ignored: &mut Vec<String>,
    ) -> Result<Mapping<'a>, Invalid> {
        let mapping = self.any_mapping()?;
        for (key, yaml) in mapping.entries.iter().filter(|(key, _)| !keys.contains(&&**key)) {
            let field = mapping.child(key, yaml);
            if !unsupported.contains(&&**key) {
                return Err(field.unknown(key, keys, unsupported));
            }
            if !field.is_empty() {
                ignored.push(field.path);
            }
        }
        Ok(mapping)
    }

    fn unknown(&self, key: &str, keys: &[&str], unsupported: &[&str]) -> Invalid {
        match closest(key, keys.iter().chain(unsupported).copied()) {
            _ if key.contains(is_unusual_space) => self.error(UNUSUAL_SPACE),
            Some(likely) => self.error(format_args!("unknown field; did you mean {likely}?")),
            None => self.error(format_args!(
                "unknown field; check its indentation. The fields here are {}",
                keys.join(", ")
            )),
        }
    }

    pub fn is_empty(&self) -> bool {
        match &self.yaml.value {
            Value::Null => true,
            Value::List(items) => items.is_empty(),
            Value::Mapping(entries) => entries.is_empty(),
            _ => false,
        }
    }
}

impl<'a> Mapping<'a> {
    fn child(&self, key: &str, yaml: &'a Yaml) -> Field<'a> {
        let dot = if self.field.path.is_empty() { "" } else { "." };
        Field { path: format!("{}{dot}{}", self.field.path, key.escape_debug()), yaml }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'a str, Field<'a>)> {
        let present = self.entries.iter().filter(|(_, yaml)| yaml.value != Value::Null);
        present.map(|(key, yaml)| (&**key, self.child(key, yaml)))
    }

    pub fn refuse_nulls(&self) -> Result<(), Invalid> {
        match self.entries.iter().find(|(_, yaml)| yaml.value == Value::Null) {
            Some((key, yaml)) => Err(self.child(key, yaml).error("it has no value")),
            None => Ok(()),
        }
    }

    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        self.entries().find(|(name, _)| *name == key).map(|(_, field)| field)
    }

    pub fn require(&self, key: &str) -> Result<Field<'a>, Invalid> {
        self.get(key).ok_or_else(|| {
            match self.entries().find(|(name, _)| *name != key && closest(name, [key]).is_some()) {
                Some((name, field)) => field.unknown(name, &[key], &[]),
                None => self.field.error(format_args!("the field {key} is missing")),
            }
        })
    }

    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Field<'a>) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        self.get(key).as_ref().map(read).transpose()
    }

    pub fn amounts(&self) -> Result<PerResource<Option<u64>>, Invalid> {
        let read = |resource: Resource| self.read(resource.name(), |field| field.quantity(resource));
        Ok(PerResource { cpu: read(Resource::Cpu)?, memory: read(Resource::Memory)? })
    }
}
