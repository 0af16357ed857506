//! Finds the workloads that a command names, and fetches their history.

use jiff::Timestamp;

use super::Failure;
use super::client::HostClient;
use super::render::output::warn;
use super::target::{Kind, without_kind};
use crate::formats::proto::time_to_wire;
use crate::host::workload::{ADOPTED_KINDS, parse_owner};
use crate::model::{Bucket, POD_TARGET_PREFIX, closest};
use crate::v1;

/// Warns of what is missing from the list.
pub async fn list(host: &mut HostClient, with_usage: bool) -> Result<Vec<v1::Workload>, Failure> {
    let reply = host.list_workloads(v1::ListWorkloadsRequest { with_usage }).await?.into_inner();
    reply.problems.iter().for_each(warn);
    Ok(reply.workloads)
}

pub async fn history(
    host: &mut HostClient,
    target: &str,
    since: Option<Timestamp>,
) -> Result<Vec<Bucket>, tonic::Status> {
    let request = v1::GetHistoryRequest { target: target.to_owned(), since: since.map(time_to_wire) };
    Ok(host.get_history(request).await?.into_inner().buckets.into_iter().map(Bucket::from_wire).collect())
}

pub fn is_running(workload: &v1::Workload) -> bool {
    !workload.cgroup_path.is_empty()
}

/// Leaves out one of each two workloads that cannot both be adopted, such as a Quadlet unit and its container. The
/// one that stays is the one that has a pod, or else the inner one.
pub fn without_overlaps(all: &[v1::Workload]) -> Vec<&v1::Workload> {
    let yields_to = |one: &v1::Workload, other: &v1::Workload| {
        let is_same = is_running(one) && one.cgroup_path == other.cgroup_path;
        other.part_of == one.target || (other.pod.is_some() && (one.part_of == other.target || is_same))
    };
    all.iter().filter(|one| one.pod.is_some() || !all.iter().any(|other| yields_to(one, other))).collect()
}

/// `word` is a target, a pod's name, or the plain name of a unit or a container. A pod gives all its containers.
pub fn select<'a>(
    all: &'a [v1::Workload],
    namespace: &str,
    word: &str,
) -> Result<Vec<&'a v1::Workload>, Failure> {
    let pod = without_kind(word, Kind::Pod);
    let own_containers = format!("{POD_TARGET_PREFIX}{namespace}/{pod}/");
    let with_targets =
        |targets: Vec<String>| all.iter().filter(move |one| targets.contains(&one.target)).collect();
    let of_any_kind = ADOPTED_KINDS.iter().filter_map(|kind| kind.owner_named(word).ok());
    let readings: [Vec<_>; 4] = [
        with_targets(vec![parse_owner(word).map_or(word.to_owned(), |owner| owner.reference())]),
        all.iter()
            .filter(|one| one.pod.as_ref().is_some_and(|own| own.namespace == namespace && own.name == pod))
            .collect(),
        all.iter().filter(|one| one.target.starts_with(&own_containers)).collect(),
        with_targets(of_any_kind.map(|owner| owner.reference()).collect()),
    ];
    if let [[], [], [], [one, other, ..]] = readings.each_ref().map(Vec::as_slice) {
        return Err(Failure::other(format_args!(
            "{word:?} may be {} or {}; name one of those",
            one.target, other.target
        )));
    }
    readings.into_iter().find(|found| !found.is_empty()).ok_or_else(|| {
        let name = word.split_once(':').map_or(word, |(_, name)| name);
        let is_alike = |one: &&v1::Workload| {
            one.target.contains(name)
                || closest(name, one.target.split([':', '/', '.', '@']).skip(1)).is_some()
        };
        let advice = match all.iter().find(is_alike) {
            Some(likely) => format!("did you mean {}?", likely.target),
            None => "resizectl discover lists what runs, and describe shows the peak of a pod that has ended"
                .to_owned(),
        };
        Failure::other(format_args!("no pod, unit or container is known as {word:?}; {advice}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn workload(target: &str, pod: Option<&str>, part_of: &str) -> v1::Workload {
        let pod = pod.map(|name| v1::PodReference {
            namespace: "default".into(),
            name: name.into(),
            uid: String::new(),
        });
        v1::Workload { target: target.into(), pod, part_of: part_of.into(), ..Default::default() }
    }

    fn targets(workloads: Vec<&v1::Workload>) -> String {
        workloads.iter().map(|one| &*one.target).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_word_names_a_target_a_pod_or_a_unit_or_container() {
        let all = [
            workload("unit:redis-server.service", Some("cache"), ""),
            workload("unit:web.service", None, ""),
            workload("docker:web", None, ""),
            workload("pod:default/job/a", None, ""),
            workload("pod:default/job/b", None, ""),
        ];
        for (word, expected) in [
            ("unit:web", "unit:web.service"),
            ("pod/cache", "unit:redis-server.service"),
            ("redis-server", "unit:redis-server.service"),
            ("job", "pod:default/job/a pod:default/job/b"),
            ("pod:default/job/b", "pod:default/job/b"),
            ("web", "may be unit:web.service or docker:web"),
            ("unit:redis", "did you mean unit:redis-server.service?"),
            ("nginx", "resizectl discover lists what runs"),
        ] {
            match select(&all, "default", word) {
                Ok(found) => assert_eq!(targets(found), expected),
                Err(failure) => assert!(
                    failure.message.contains(expected) && expected.contains(' '),
                    "{}",
                    failure.message
                ),
            }
        }
    }

    #[test]
    fn of_a_unit_and_its_container_the_managed_or_else_the_inner_one_counts() {
        for (unit_pod, expected) in [(None, "podman:c"), (Some("p"), "unit:q.service")] {
            let all =
                [workload("podman:c", None, "unit:q.service"), workload("unit:q.service", unit_pod, "")];
            assert_eq!(targets(without_overlaps(&all)), expected);
        }
    }
}
