//! Shows adoption rules, and what they have matched.

use serde_json::{Value, json};

use super::columns::row;
use super::tables::request_and_limit;
use super::verdict::exit_of;
use crate::cli::Exit;
use crate::formats::manifest::{Object, without_empty};
use crate::formats::proto;
use crate::model::{AdoptionRule, Resource};
use crate::v1;

pub fn header() -> Vec<String> {
    row([&"NAME", &"MATCH", &"CPU", &"MEMORY", &"PODS", &"NOT-ADOPTED"])
}

pub fn rule_row(rule: &v1::AdoptionRule) -> Vec<String> {
    let [cpu, memory] =
        Resource::ALL.map(|resource| request_and_limit(&proto::resources(rule.resources), resource));
    let left: Vec<&str> =
        rule.matches.iter().filter(|one| one.pod.is_empty()).map(|one| &*one.target).collect();
    let pods = rule.matches.len() - left.len();
    row([
        &rule.name,
        &rule.r#match,
        &cpu,
        &memory,
        &pods,
        &if left.is_empty() { "-".to_owned() } else { left.join(",") },
    ])
}

pub fn to_json(rule: &v1::AdoptionRule) -> Value {
    let mut object = Object::Rule(AdoptionRule::from_wire(rule.clone()).into()).to_json();
    let matched = |one: &v1::RuleMatch| {
        without_empty(json!({"target": one.target, "pod": one.pod, "message": message(one)}))
    };
    object["status"] = json!({"matches": rule.matches.iter().map(matched).collect::<Value>()});
    object
}

/// Returns a line for each match, each after a line break.
pub fn describe_matches(rule: &v1::AdoptionRule) -> String {
    let line = |one: &v1::RuleMatch| match (&*one.pod, message(one)) {
        ("", why) => format!("\n  {} is not adopted, and runs on as it is: {why}", one.target),
        (pod, "") => format!("\n  {} is pod/{pod}", one.target),
        (pod, why) => {
            format!("\n  {} is pod/{pod}, which does not have the rule's size yet: {why}", one.target)
        }
    };
    match &rule.matches[..] {
        [] => format!(
            "\n  It has adopted nothing yet, and waits for {}. To see what runs: resizectl discover",
            rule.r#match
        ),
        matches => matches.iter().map(line).collect(),
    }
}

/// The first match that lacks its size sets the exit code.
pub fn exit_of_matches(rule: &v1::AdoptionRule) -> Exit {
    rule.matches.iter().filter_map(|one| one.verdict.as_ref()).map(exit_of).fold(Exit::SUCCESS, Exit::and)
}

fn message(matched: &v1::RuleMatch) -> &str {
    matched.verdict.as_ref().map_or("", |verdict| &verdict.message)
}
