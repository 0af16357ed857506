//! Describes the daemon's verdict on a request: what changed, or what is missing and what would help.

use super::columns::{row, table};
use crate::cli::pod_view::PodView;
use crate::cli::{Exit, Failure};
use crate::formats::proto;
use crate::model::{Bound, Difference, Level, Resource, approximate_bytes, duration_text};
use crate::v1::{self, Outcome};

pub fn exit_of(verdict: &v1::Verdict) -> Exit {
    match verdict.outcome() {
        Outcome::Applied => Exit::SUCCESS,
        Outcome::Deferred => Exit::DEFERRED,
        Outcome::Infeasible => Exit::INFEASIBLE,
        Outcome::InProgress => Exit::HELD,
        Outcome::Superseded | Outcome::Unspecified => Exit::FAILED,
    }
}

pub fn effect_word(effect: v1::Effect) -> &'static str {
    match effect {
        v1::Effect::Unspecified => "is valid",
        v1::Effect::Created => "created",
        v1::Effect::Changed => "configured",
        v1::Effect::Unchanged => "unchanged",
    }
}

/// Describes the result of a resize. `done` is the verb for success, such as "resized".
pub fn resize(reply: v1::ResizePodResponse, done: &str, dry_run: bool) -> String {
    let unchanged = reply.effect() == v1::Effect::Unchanged;
    let pod = PodView::from(reply.pod.unwrap_or_default());
    let verdict = reply.verdict.unwrap_or_default();
    let name = &pod.metadata.name;
    let changes = describe_changes(&pod, &reply.changes);
    let (state, advice) = match verdict.outcome() {
        Outcome::Applied if !changes.is_empty() => (done, String::new()),
        Outcome::Applied if unchanged => ("unchanged", String::new()),
        Outcome::Applied => ("configured; it keeps the resources that it has", String::new()),
        Outcome::Deferred if dry_run => ("resize Deferred", advice_to_fit(&verdict)),
        Outcome::Deferred => (
            "resize Deferred",
            format!(
                "It is queued, and is applied automatically when there is room. {}",
                advice_to_fit(&verdict)
            ),
        ),
        Outcome::Infeasible if verdict.shortfalls.is_empty() => (
            "resize Infeasible",
            format!("The pod keeps its current size. To withdraw the request: resizectl cancel {name}"),
        ),
        Outcome::Infeasible => {
            ("resize Infeasible", format!("The pod keeps its current size. {}", advice_to_fit(&verdict)))
        }
        Outcome::InProgress if !verdict.holds.is_empty() => {
            let cpu = if reply.changes.iter().any(|change| change.resource() == v1::Resource::Cpu) {
                "CPU changes go ahead. "
            } else {
                ""
            };
            let advice = format!(
                "{cpu}The old memory limit stays, so nothing is killed. The new limit is applied automatically once the usage fits. To \
                 withdraw it: resizectl cancel {name}"
            );
            ("resize held", advice)
        }
        Outcome::InProgress => ("resize in progress", "resizelet keeps trying.".to_owned()),
        Outcome::Superseded | Outcome::Unspecified => {
            ("resize superseded", format!("See: resizectl describe pod {name}"))
        }
    };
    let note = if dry_run { " (dry run)" } else { "" };
    let colon = if changes.is_empty() { "" } else { ": " };
    let mut lines = vec![format!("pod/{name} {state}{note}{colon}{changes}")];
    if !advice.is_empty() {
        lines.extend([format!("{}.", verdict.message), advice.trim_end().to_owned()]);
    }
    lines.extend(reply.notes.iter().map(|note| format!("Note: {note}.")));
    if let Some(timed) = pod.status.timed
        && verdict.outcome() != Outcome::Infeasible
    {
        lines.push(format!("It goes back {}.", describe_timed(timed)));
    }
    lines.extend(super::ceiling::note(&pod.status));
    lines.extend(preemption_note(&pod, dry_run));
    lines.extend(reply.restarted.iter().map(|container| format!("Container {container} was restarted.")));
    lines.extend(reply.plan.iter().flat_map(describe_plan));
    lines.join("\n  ")
}

/// Says what the first container of a pod that has ended has used.
pub fn describe_final_usage(pod: &PodView) -> String {
    let Some(usage) = pod.status.container_statuses.first().and_then(|status| status.final_usage) else {
        return "has no record of its usage".to_owned();
    };
    let memory = match usage.peak_memory_bytes {
        Some(bytes) => format!("{} of memory at its peak, cache included", approximate_bytes(bytes)),
        None => "a peak of memory that this kernel does not record".to_owned(),
    };
    let throttled = match usage.cpu_throttled_periods.saturating_mul(100).checked_div(usage.cpu_periods) {
        Some(percent) if percent > 0 => {
            format!("; its CPU limit held it back in {}% of the periods", percent.min(100))
        }
        _ => String::new(),
    };
    format!("used {memory}, and {:.1}s of CPU{throttled}", usage.cpu_micros as f64 / 1e6)
}

/// Says when a timed resize ends.
pub fn describe_timed(timed: v1::TimedResize) -> String {
    let duration = duration_text(timed.duration.and_then(|time| time.try_into().ok()).unwrap_or_default());
    match proto::time(timed.revert_time) {
        Some(at) => format!("at {at:.0}, after {duration}"),
        None => format!("{duration} after it is allocated"),
    }
}

/// Returns `None` on a node that has no scheduler.
fn preemption_note(pod: &PodView, dry_run: bool) -> Option<String> {
    let state = pod.status.preemption.as_ref()?;
    match state.reason() {
        v1::WaitReason::NoScheduler => None,
        v1::WaitReason::Undecided if dry_run => {
            Some("The scheduler might evict pods of a lower priority for it.".to_owned())
        }
        v1::WaitReason::Undecided => Some(format!(
            "The scheduler may evict pods of a lower priority for it. See: resizectl describe pod {}",
            pod.metadata.name
        )),
        _ => Some(format!("Preemption: {}.", state.message)),
    }
}

fn describe_plan(plan: &v1::Plan) -> Vec<String> {
    let mut rows = Vec::new();
    for name in &plan.restarts {
        rows.push(row([&"stop", &format_args!("container {name}"), &"", &""]));
    }
    for write in &plan.writes {
        let action = if write.checked { "check usage, write" } else { "write" };
        let cgroup = if write.container.is_empty() {
            "pod".to_owned()
        } else {
            format!("container {}", write.container)
        };
        rows.push(row([&action, &cgroup, &write.file, &format_args!("{} -> {}", write.from, write.to)]));
    }
    for name in &plan.restarts {
        rows.push(row([&"start", &format_args!("container {name}"), &"", &""]));
    }
    table(rows).lines().filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

/// Describes a pod that has just been adopted.
pub fn adopted(pod: &PodView, verdict: &v1::Verdict) -> String {
    let owner = pod.status.adoption.as_ref().map_or("", |adoption| &adoption.owner);
    let limits = proto::resources(pod.containers().next().and_then(|(_, status)| status.actual));
    let [cpu, memory] = Resource::ALL.map(|resource| amount(resource, limits.limit(resource), "none"));
    let head = format!("pod/{} adopted: {owner}, limited to cpu={cpu},memory={memory}", pod.metadata.name);
    match verdict.outcome() {
        Outcome::Applied => {
            [head].into_iter().chain(super::ceiling::note(&pod.status)).collect::<Vec<_>>().join("\n  ")
        }
        _ => {
            format!("{head}\n  The rest is not in force yet: {}.\n  resizelet keeps trying.", verdict.message)
        }
    }
}

/// Returns the error for a new pod that was not admitted.
pub fn refusal(name: &str, verdict: &v1::Verdict) -> Failure {
    let state = if verdict.outcome() == Outcome::Deferred { "does not fit now" } else { "is Infeasible" };
    let message = format!(
        "pod/{name} {state}, and was not created: {}.\n  {}",
        verdict.message,
        advice_to_fit(verdict)
    );
    Failure { exit: exit_of(verdict), message: message.trim_end().to_owned() }
}

fn advice_to_fit(verdict: &v1::Verdict) -> String {
    let mut missing = Vec::new();
    let mut available = Vec::new();
    let mut exhausted = Vec::new();
    for shortfall in &verdict.shortfalls {
        let Some(resource) = proto::resource(shortfall.resource()) else { continue };
        missing.push(format!("{} {resource}", resource.quantity(shortfall.missing).rounded_up()));
        match shortfall.allocatable.saturating_sub(shortfall.used) {
            0 => exhausted.push(resource.name()),
            free => available.push(format!("{} {resource}", resource.quantity(free).rounded_down())),
        }
    }
    let [missing, available] = [missing, available].map(|amounts| amounts.join(" and "));
    match verdict.outcome() {
        _ if verdict.shortfalls.is_empty() => String::new(),
        Outcome::Deferred if verdict.shortfalls.iter().any(|shortfall| shortfall.reserved > 0) => {
            "The reservation ends when that pod's resize is allocated.".to_owned()
        }
        Outcome::Deferred if exhausted.is_empty() => {
            format!("Free {missing} by shrinking or deleting another pod, or request at most {available}.")
        }
        Outcome::Deferred => format!("Free {missing} by shrinking or deleting another pod."),
        _ if exhausted.is_empty() => {
            format!("The most that it can request now is {available}.{}", millicores_hint(verdict))
        }
        _ => format!(
            "Other pods hold all of the node's {} now.{}",
            exhausted.join(" and "),
            millicores_hint(verdict)
        ),
    }
}

/// A request of 500 CPUs was probably meant as 500m.
fn millicores_hint(verdict: &v1::Verdict) -> String {
    let looks_like_millicores = |shortfall: &&v1::Shortfall| {
        shortfall.resource() == v1::Resource::Cpu
            && shortfall.requested >= 100_000
            && shortfall.requested / 1000 <= shortfall.allocatable
    };
    let mistaken = verdict.shortfalls.iter().find(looks_like_millicores);
    mistaken.map(|shortfall| format!(" Did you mean {}m?", shortfall.requested / 1000)).unwrap_or_default()
}

fn describe_changes(pod: &PodView, changes: &[v1::ValueChange]) -> String {
    let names: Vec<&str> = pod.containers().map(|(container, _)| &*container.name).collect();
    let difference = |change: &v1::ValueChange| {
        Some(Difference {
            level: names
                .iter()
                .position(|name| *name == change.container)
                .map_or(Level::Pod, Level::Container),
            resource: proto::resource(change.resource())?,
            bound: if change.bound() == v1::Bound::Request { Bound::Request } else { Bound::Limit },
            from: change.from,
            to: change.to,
        })
    };
    Difference::describe_all(&changes.iter().filter_map(difference).collect::<Vec<_>>(), &names)
}

pub fn amount(resource: Resource, amount: Option<u64>, absent: &str) -> String {
    amount.map_or(absent.to_owned(), |amount| resource.quantity(amount).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{AdmissionFailure, Shortfall};

    const GI: u64 = 1 << 30;
    const ODD_MEMORY: u64 = 2_745_528 << 10;

    fn advice(outcome: Outcome, resource: v1::Resource, [requested, used, allocatable]: [u64; 3]) -> String {
        let missing = requested + used - allocatable;
        let shortfall = v1::Shortfall {
            resource: resource.into(),
            requested,
            used,
            allocatable,
            missing,
            ..Default::default()
        };
        advice_to_fit(&v1::Verdict {
            outcome: outcome.into(),
            shortfalls: vec![shortfall],
            ..Default::default()
        })
    }

    #[test]
    fn a_request_of_nothing_is_never_advised() {
        let on_full_node = |outcome, requested| advice(outcome, v1::Resource::Cpu, [requested, 2000, 2000]);
        assert_eq!(
            on_full_node(Outcome::Deferred, 500),
            "Free 500m cpu by shrinking or deleting another pod."
        );
        assert_eq!(on_full_node(Outcome::Infeasible, 3000), "Other pods hold all of the node's cpu now.");
    }

    #[test]
    fn odd_amounts_of_memory_are_rounded_so_that_the_advice_works() {
        assert_eq!(
            advice(Outcome::Deferred, v1::Resource::Memory, [GI, 2 * GI, ODD_MEMORY]),
            "Free 391Mi memory by shrinking or deleting another pod, or request at most 633Mi memory."
        );
        let shortfall = Shortfall {
            resource: Resource::Memory,
            requested: GI,
            used: 2 * GI,
            reserved: 0,
            allocatable: ODD_MEMORY,
            leftovers: Vec::new(),
        };
        assert_eq!(
            AdmissionFailure::Deferred(vec![shortfall]).to_string(),
            "memory is short by 391Mi: the pod requests 1Gi, and other pods hold 2Gi of the node's 2681Mi"
        );
    }
}
