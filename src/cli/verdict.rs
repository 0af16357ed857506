//! The node's answer, put into words: what changed, or what is short and what would help.

use super::client::PodView;
use super::{Exit, Failure};
use crate::model::Resource;
use crate::v1::{self, Outcome};
use crate::wire;

pub fn exit_of(verdict: &v1::Verdict) -> Exit {
    match verdict.outcome() {
        Outcome::Applied => Exit::SUCCESS,
        Outcome::Deferred => Exit::DEFERRED,
        Outcome::Infeasible => Exit::INFEASIBLE,
        Outcome::InProgress => Exit::HELD,
        Outcome::Superseded | Outcome::Unspecified => Exit::FAILED,
    }
}

/// The report on a resize. `unchanged` says that the same had been asked for before.
pub fn resize(
    name: &str,
    pod: &PodView,
    verdict: &v1::Verdict,
    changes: &[v1::ValueChange],
    unchanged: bool,
) -> String {
    let changes = describe_changes(pod, changes);
    let (state, advice) = match verdict.outcome() {
        Outcome::Applied if !changes.is_empty() => return format!("pod/{name} resized: {changes}"),
        Outcome::Applied if unchanged => return format!("pod/{name} unchanged"),
        Outcome::Applied => return format!("pod/{name} configured; it keeps the resources that it has"),
        Outcome::Deferred => ("Deferred", format!("It is queued, and lands by itself when there is room. {}", ways_to_fit(verdict))),
        Outcome::Infeasible => ("Infeasible", format!("The pod keeps what it has. {}", ways_to_fit(verdict))),
        Outcome::InProgress if !verdict.holds.is_empty() => {
            ("held", "The old limit stays and nothing is killed. It lands by itself once the usage fits; resize again to change it.".to_owned())
        }
        Outcome::InProgress => ("in progress", "resizelet keeps trying.".to_owned()),
        Outcome::Superseded | Outcome::Unspecified => ("superseded", format!("See: resizectl describe pod {name}")),
    };
    let colon = if changes.is_empty() { "" } else { ": " };
    format!("pod/{name} resize {state}{colon}{changes}\n  {}.\n  {advice}", verdict.message)
}

/// A new pod that was not admitted.
pub fn refusal(name: &str, verdict: &v1::Verdict) -> Failure {
    let state = if verdict.outcome() == Outcome::Deferred { "does not fit now" } else { "is Infeasible" };
    let message =
        format!("pod/{name} {state}, and was not created: {}.\n  {}", verdict.message, ways_to_fit(verdict));
    Failure { exit: exit_of(verdict), message }
}

fn ways_to_fit(verdict: &v1::Verdict) -> String {
    let list = |amount: fn(&v1::Shortfall) -> u64| {
        let each = verdict.shortfalls.iter().filter_map(|short| {
            let resource = wire::resource(short.resource())?;
            Some(format!("{} {resource}", resource.quantity(amount(short))))
        });
        each.collect::<Vec<_>>().join(" and ")
    };
    let available = list(|short| short.allocatable.saturating_sub(short.used));
    match verdict.outcome() {
        Outcome::Deferred => format!(
            "Free {} by shrinking or deleting another pod, or request at most {available}.",
            list(|short| short.missing)
        ),
        _ => format!("The most that it can request now is {available}."),
    }
}

/// Such as `cpu 500m -> 2, memory limit 1Gi -> none`. A request and a limit that move as one are
/// named as one.
fn describe_changes(pod: &PodView, changes: &[v1::ValueChange]) -> String {
    let several = pod.containers().count() > 1;
    let as_one =
        |a: &v1::ValueChange, b: &v1::ValueChange| v1::ValueChange { bound: a.bound, ..b.clone() } == *a;
    let each = changes.chunk_by(as_one).filter_map(|group| {
        let change = group.first()?;
        let resource = wire::resource(change.resource())?;
        let owner = match &*change.container {
            "" => "pod-level ".to_owned(),
            name if several => format!("{name} "),
            _ => String::new(),
        };
        let bound = match change.bound() {
            _ if group.len() > 1 => "",
            v1::Bound::Request => " request",
            _ => " limit",
        };
        Some(format!(
            "{owner}{resource}{bound} {} -> {}",
            amount(resource, change.from, "none"),
            amount(resource, change.to, "none")
        ))
    });
    each.collect::<Vec<_>>().join(", ")
}

pub fn amount(resource: Resource, amount: Option<u64>, absent: &str) -> String {
    amount.map_or(absent.to_owned(), |amount| resource.quantity(amount).to_string())
}
