//! The text of `describe node`.

use super::{describe_preemption, listing};
use crate::cli::pod_view::PodView;
use crate::cli::render::columns::{row, table};
use crate::cli::render::tables::{resize_state, rounded};
use crate::formats::proto;
use crate::model::Resource;
use crate::v1;

pub fn node(node: &v1::Node, pods: Vec<v1::Pod>) -> String {
    let pods: Vec<PodView> = pods.into_iter().map(PodView::from).collect();
    let room = Resource::ALL.map(|resource| {
        let [capacity, allocatable, charged] =
            [node.capacity, node.allocatable, node.charged].map(|list| proto::amounts(list)[resource]);
        let free = match allocatable.checked_sub(charged) {
            Some(free) => rounded(resource, free),
            None => format!("none: overcommitted by {}", rounded(resource, charged - allocatable)),
        };
        row([
            &resource,
            &rounded(resource, capacity),
            &rounded(resource, allocatable),
            &rounded(resource, charged),
            &free,
        ])
    });
    let active = pods.iter().filter(|pod| pod.is_active() && pod.status.waiting.is_none()).map(|pod| {
        let [cpu, memory] =
            Resource::ALL.map(|resource| resource.quantity(proto::amounts(pod.status.charged)[resource]));
        row([
            &pod.metadata.namespace,
            &pod.metadata.name,
            &pod.spec.priority,
            &cpu,
            &memory,
            &resize_state(pod),
        ])
    });
    let queue = node.deferred.iter().filter_map(|entry| {
        let status = &pods.iter().find(|pod| pod.metadata.uid == entry.uid)?.status;
        let preemption = status.preemption.as_ref().map(describe_preemption).unwrap_or_default();
        Some(row([&entry.namespace, &entry.name, &status.resize.as_ref()?.message, &preemption]))
    });
    let waiting = pods.iter().filter_map(|PodView { metadata, spec, status }| {
        Some(row([&metadata.namespace, &metadata.name, &spec.priority, &status.waiting.as_ref()?.message]))
    });
    let scheduler = match &node.scheduler {
        None => "none".to_owned(),
        Some(link) if link.connected => "connected".to_owned(),
        Some(link) => format!("not connected: {}", link.message),
    };
    let preemption = match node.spec.clone().unwrap_or_default().disable_resize_preemption.join(", ") {
        nobody if nobody.is_empty() => "allowed".to_owned(),
        owners => format!("disabled by {owners}"),
    };
    [
        table([
            row([&"Name:", &node.name]),
            row([&"Version:", &node.version]),
            row([&"Cgroup Root:", &node.cgroup_root]),
            row([&"Scheduler:", &scheduler]),
            row([&"Preemption:", &preemption]),
        ]),
        listing("Room", row([&"", &"Capacity", &"Allocatable", &"Allocated", &"Free"]), room.into_iter()),
        listing(
            "Pods, and the room that they hold",
            row([&"Namespace", &"Name", &"Priority", &"CPU", &"Memory", &"Resize"]),
            active,
        ),
        listing(
            "Deferred resizes, in the order in which they are tried",
            row([&"Namespace", &"Name", &"Reason", &"Preemption"]),
            queue,
        ),
        listing(
            "Waiting pods, in the order in which they are tried",
            row([&"Namespace", &"Name", &"Priority", &"Reason"]),
            waiting,
        ),
    ]
    .join("\n\n")
}
