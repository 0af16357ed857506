//! The text of `describe pod`.

use std::collections::BTreeMap;

use super::{describe_preemption, listing, section};
use crate::cli::pod_view::{PodView, effective_limits, state};
use crate::cli::render::ceiling;
use crate::cli::render::columns::{age, length, row, table};
use crate::cli::render::json;
use crate::cli::render::tables::{
    author_and_reason, event_text, pod_status, request_and_limit, resize_state,
};
use crate::cli::render::verdict::{amount, describe_timed};
use crate::formats::proto;
use crate::model::{Resource, approximate_bytes};
use crate::sizing::recommendation::UsageSummary;
use crate::v1::{self, container_state::State, readiness_probe::Test};

const RECENT_EVENTS: usize = 20;

/// `summaries` has the recorded usage of each container, by its name.
pub fn pod(pod: &PodView, events: &[v1::Event], summaries: &BTreeMap<String, UsageSummary>) -> String {
    let status = &pod.status;
    let mut sections = vec![summary(pod)];
    if pod.spec.resources.is_some() || status.actual.is_some() {
        sections.push(section(
            "Pod-level resources",
            &resources_table(pod.spec.resources, status.allocated, status.actual),
        ));
    }
    for (index, (spec, status)) in pod.containers().enumerate() {
        let kind = match index < pod.spec.init_containers.len() {
            true if spec.sidecar => "Sidecar",
            true => "Init container",
            false => "Container",
        };
        let mut parts = vec![
            describe_container(spec, status, summaries.get(&spec.name)),
            resources_table(spec.resources, status.allocated, status.actual),
        ];
        parts.extend(describe_effective_limits(status));
        let text = parts.join("\n\n");
        sections.push(section(&format!("{kind} {}", spec.name), &text));
    }
    let conditions = status.conditions.iter().map(|condition| {
        let truth = if condition.status { "True" } else { "False" };
        row([
            &condition.r#type,
            &truth,
            &condition.observed_generation,
            &condition.reason,
            &condition.message,
        ])
    });
    sections.push(listing(
        "Conditions",
        row([&"Type", &"Status", &"Generation", &"Reason", &"Message"]),
        conditions,
    ));
    let recent = events.iter().skip(events.len().saturating_sub(RECENT_EVENTS));
    let recent = recent.map(|event| {
        row([&json::event_type(event), &event.reason, &age(event.time), &event_text(event, true)])
    });
    sections.push(listing("Events", row([&"Type", &"Reason", &"Age", &"Message"]), recent));
    sections.join("\n\n")
}

fn summary(pod: &PodView) -> String {
    let PodView { metadata, spec, status } = pod;
    let resize = match &status.resize {
        Some(verdict) if !verdict.message.is_empty() => format!("{}: {}", resize_state(pod), verdict.message),
        _ => "none pending".to_owned(),
    };
    let mut rows = vec![
        row([&"Name:", &metadata.name]),
        row([&"Namespace:", &metadata.namespace]),
        row([&"UID:", &metadata.uid]),
        row([&"Labels:", &pairs(&metadata.labels)]),
        row([&"Annotations:", &pairs(&metadata.annotations)]),
        row([&"Status:", &pod_status(pod)]),
        row([&"Age:", &age(metadata.create_time)]),
        row([&"QoS Class:", &json::qos_class(status)]),
        row([&"Priority:", &format_args!("{} {}", spec.priority, spec.priority_class_name)]),
        row([&"Cgroup:", &status.cgroup_path]),
        row([&"Generation:", &metadata.generation]),
        row([&"Resize:", &resize]),
    ];
    rows.extend(status.waiting.iter().map(|waiting| row([&"Waits Because:", &waiting.message])));
    rows.extend(status.owner_uid.map(|uid| row([&"Owner:", &format_args!("user {uid}")])));
    rows.extend(spec.active_deadline_seconds.map(|seconds| row([&"Timeout:", &format_args!("{seconds}s")])));
    if let Some(preemption) = &status.preemption {
        rows.push(row([&"Preemption:", &describe_preemption(preemption)]));
    }
    if let Some(adoption) = &status.adoption {
        let note = if adoption.restoring {
            ", which is released once its original limits are restored"
        } else if adoption.drifted {
            ", whose limits someone else has changed; any resize sets them again"
        } else {
            ""
        };
        rows.push(row([&"Adopted:", &format_args!("{}{note}", adoption.owner)]));
        if adoption.oom_kills > 0 {
            rows.push(row([&"OOM Kills:", &adoption.oom_kills]));
        }
    }
    if let Some(parent) = pod.parent_of_adopted_cgroup().filter(|_| proto::amounts(status.charged).cpu > 0) {
        let scope = format!("its request counts only against the other cgroups in {}", parent.display());
        rows.push(row([&"CPU Weight:", &scope]));
    }
    rows.extend(status.memory_ceiling.iter().flat_map(ceiling::describe_rows));
    rows.extend(change_rows(status));
    table(rows)
}

/// Returns the rows about the last change, temporary changes and the recommendation.
fn change_rows(status: &v1::PodStatus) -> Vec<Vec<String>> {
    let age_and_author = |author: &Option<v1::Author>, time| {
        format!("{} ago, {}", age(time), author.as_ref().map(author_and_reason).unwrap_or_default())
    };
    let mut rows = Vec::new();
    if let Some(change) = &status.last_change {
        rows.push(row([&"Last Change:", &age_and_author(&change.author, change.time)]));
    }
    if let Some(timed) = status.timed {
        rows.push(row([&"Goes Back:", &describe_timed(timed)]));
    }
    if let Some(parking) = status.parking {
        let who = if parking.by_controller { "a controller" } else { "a person" };
        let age = age(parking.start_time);
        let requests = proto::amounts(parking.earlier_requests);
        rows.push(row([
            &"Parked:",
            &format_args!("{age} ago, by {who}; it wakes to requests of {requests}"),
        ]));
    }
    for loan in &status.lent {
        let amounts = proto::amounts(loan.amounts).in_words();
        rows.push(row([&"Lent:", &format_args!("{amounts} to {}", loan.borrower)]));
    }
    if let Some(recommendation) = &status.recommendation {
        let label = if recommendation.warning { "Warning:" } else { "Controller:" };
        rows.push(row([&label, &age_and_author(&recommendation.author, recommendation.time)]));
        for (name, size) in proto::recommended(recommendation.containers.clone()) {
            let [cpu, memory] = Resource::ALL.map(|resource| request_and_limit(&size, resource));
            rows.push(row([
                &"Recommended:",
                &format_args!("cpu {cpu} and memory {memory} for container {name}"),
            ]));
        }
    }
    rows
}

fn describe_container(
    spec: &v1::Container,
    status: &v1::ContainerStatus,
    summary: Option<&UsageSummary>,
) -> String {
    let totals = status.final_usage.or(status.usage);
    let ended = |exit: &v1::ContainerTerminated| {
        let text = format!(
            "{} with exit code {}, {} ago. {}",
            exit.reason,
            exit.exit_code,
            age(exit.finish_time),
            exit.message
        );
        text.trim_end_matches(['.', ' ']).to_owned()
    };
    let current = match state(status) {
        Some(State::Running(v1::ContainerRunning { start_time, pid: Some(pid) })) => {
            format!("Running for {} as pid {pid}", age(*start_time))
        }
        Some(State::Running(running)) => {
            format!("Running for {}, with no process that resizelet started", age(running.start_time))
        }
        Some(State::Waiting(waiting)) if waiting.message.is_empty() => format!("Waiting: {}", waiting.reason),
        Some(State::Waiting(waiting)) => format!("Waiting: {}: {}", waiting.reason, waiting.message),
        Some(State::Terminated(exit)) => format!("Terminated: {}", ended(exit)),
        None => String::new(),
    };
    let probe = spec.readiness_probe.as_ref().and_then(|probe| probe.test.as_ref()).map(|test| {
        let test = match test {
            Test::Exec(exec) => command_line(&exec.command),
            Test::Tcp(tcp) => format!("TCP {}:{}", tcp.host, tcp.port),
            Test::Http(http) => format!("GET {}:{}{}", http.host, http.port, http.path),
        };
        format!("{}, by {test}", if status.ready { "ready" } else { "not ready" })
    });
    let policies =
        [(Resource::Cpu, spec.cpu_resize_policy()), (Resource::Memory, spec.memory_resize_policy())];
    let restarts_on = policies.iter().filter(|(_, policy)| *policy == v1::ResizePolicy::RestartContainer);
    let restarts_on = restarts_on
        .map(|(resource, _)| format!("a change of {resource} restarts it"))
        .collect::<Vec<_>>()
        .join("; ");
    let mounts = spec.image_options.iter().flat_map(|options| &options.volume_mounts).map(|mount| {
        format!("{} from {} ({})", mount.mount_path, mount.name, if mount.read_only { "ro" } else { "rw" })
    });
    let rows = [
        ("Image:", spec.image.clone()),
        ("Image ID:", status.image_id.clone()),
        ("Mounts:", Vec::from_iter(mounts).join(", ")),
        ("Command:", command_line(spec.command.iter().chain(&spec.args))),
        ("State:", current),
        ("Last State:", status.last_termination.as_ref().map(ended).unwrap_or_default()),
        ("Restart Count:", status.restart_count.to_string()),
        ("Readiness:", probe.unwrap_or_default()),
        (
            "Startup Boost:",
            proto::time(status.boost_end_time)
                .map(|at| format!("until it is ready, or {at:.0}"))
                .unwrap_or_default(),
        ),
        ("Resize Policy:", restarts_on),
        ("Resize Hook:", command_line(spec.resize_hook.iter().flat_map(|hook| &hook.command))),
        ("Memory Usage:", status.usage.as_ref().map(memory_usage).unwrap_or_default()),
        (
            "Peak Memory:",
            totals
                .and_then(|usage| usage.peak_memory_bytes)
                .map(|bytes| format!("{}, with the cache", approximate_bytes(bytes)))
                .unwrap_or_default(),
        ),
        ("CPU Usage:", totals.as_ref().map(cpu_usage).unwrap_or_default()),
        (
            "Recorded Peaks:",
            summary.filter(|summary| !summary.observed.is_zero()).map(recorded_peaks).unwrap_or_default(),
        ),
    ];
    table(rows.iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| row([label, text])))
}

fn describe_effective_limits(status: &v1::ContainerStatus) -> Option<String> {
    let effective = status.effective.as_ref()?;
    let limits = match effective_limits(status) {
        Some(limits) => {
            let [cpu, memory] = Resource::ALL.map(|resource| amount(resource, limits[resource], "none"));
            format!("cpu={cpu},memory={memory}")
        }
        None => format!("unknown: {}", effective.error),
    };
    let mut rows = vec![row([&"Effective Limits:", &limits])];
    rows.extend(effective.tighter.iter().map(|tighter| row([&"Tighter Limit:", &tighter.message])));
    Some(table(rows))
}

fn command_line<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
    let quoted = |word: &String| {
        if word.is_empty() || word.contains([' ', '"']) { format!("{word:?}") } else { word.clone() }
    };
    words.into_iter().map(quoted).collect::<Vec<_>>().join(" ")
}

fn memory_usage(usage: &v1::Usage) -> String {
    let total = approximate_bytes(usage.memory_bytes);
    let pinned = approximate_bytes(usage.pinned_memory_bytes.min(usage.memory_bytes));
    format!("{total}, of which {pinned} cannot be reclaimed")
}

fn recorded_peaks(summary: &UsageSummary) -> String {
    let (cpu, memory) = (Resource::Cpu.quantity(summary.peak_cpu), approximate_bytes(summary.peak_memory));
    let problems: String = summary.problems.iter().map(|problem| format!("; {problem}")).collect();
    format!("cpu {cpu} and memory {memory} in {}{problems}", length(summary.span))
}

fn cpu_usage(usage: &v1::Usage) -> String {
    let seconds = std::time::Duration::from_micros(usage.cpu_micros).as_secs_f64();
    let throttled = usage.cpu_throttled_periods.max(usage.pod_cpu_throttled_periods).min(usage.cpu_periods);
    format!("{seconds:.2} s in all; throttled in {throttled} of {} periods", usage.cpu_periods)
}

fn resources_table(
    desired: Option<v1::Resources>,
    allocated: Option<v1::Resources>,
    actual: Option<v1::Resources>,
) -> String {
    let views = [desired, allocated, actual].map(proto::resources);
    let mut rows = vec![row([&"", &"Desired", &"Allocated", &"Actual"])];
    for resource in Resource::ALL {
        for (bound, lists) in
            [("request", views.map(|view| view.requests)), ("limit", views.map(|view| view.limits))]
        {
            let [desired, allocated, actual] = lists.map(|list| amount(resource, list[resource], "-"));
            rows.push(row([&format_args!("{resource} {bound}"), &desired, &allocated, &actual]));
        }
    }
    table(rows)
}

fn pairs(map: &BTreeMap<String, String>) -> String {
    let pairs: Vec<String> = map.iter().map(|(key, value)| format!("{key}={value}")).collect();
    if pairs.is_empty() { "<none>".to_owned() } else { pairs.join(", ") }
}
