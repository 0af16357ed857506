//! What is made of a pod, its annotations and its cgroups.

use std::path::Path;

use super::*;
use crate::agent::cgroups::{self, Child};
use crate::agent::policy;

fn limited(name: &str, limit: &str) -> Json {
    json!({"name": name, "resources": {"limits": {"memory": limit}}})
}

fn policies(ceiling: &str, target: Option<&str>, spec: Json) -> Result<Vec<(String, Option<u64>)>, String> {
    let mut annotations = json!({"resizelet/memory-ceiling": ceiling});
    if let Some(target) = target {
        annotations["resizelet/memory-target"] = target.into();
    }
    let all = policy::of(&pod_of(annotations, spec, json!({})).unwrap()).map_err(|why| why.0)?;
    Ok(all.into_iter().map(|(name, policy)| (name, policy.target.map(|bytes| bytes / MI))).collect())
}

#[test]
fn a_ceiling_covers_each_limit_and_a_target_its_container() {
    let mut sidecar = limited("proxy", "64Mi");
    sidecar["restartPolicy"] = "Always".into();
    let spec = json!({"initContainers": [limited("init", "1Gi"), sidecar], "containers": [limited("app", "1288490188800m"), {"name": "free"}]});
    let app = ("app".to_owned(), Some(256));
    assert_eq!(
        policies(" 2Gi\n", Some("app = 256Mi\n"), spec.clone()),
        Ok(vec![app.clone(), ("proxy".into(), None)])
    );
    assert_eq!(policies("none", Some("app=256Mi"), spec), Ok(vec![app]));
}

#[test]
fn a_bad_annotation_is_named_with_its_cause() {
    let one = json!({"containers": [limited("app", "1Gi")]});
    let two = json!({"containers": [limited("app", "1Gi"), limited("proxy", "1Gi")]});
    let (mut restarts, mut pod_level) = (one.clone(), one.clone());
    restarts["containers"][0]["resizePolicy"] =
        json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    pod_level["resources"] = json!({"limits": {"memory": "1Gi"}});
    for (ceiling, target, spec, cause) in [
        ("2GB", None, &one, "resizelet/memory-ceiling: "),
        ("2Gi", Some("256m"), &one, "256Mi"),
        ("2Gi", Some(""), &one, "resizelet/memory-target: "),
        ("2Gi", Some("0"), &one, "below the least limit"),
        ("2Gi", Some("3Gi"), &one, "above the ceiling"),
        ("2Gi", Some("256Mi"), &two, "NAME=SIZE"),
        ("2Gi", Some("ap=256Mi"), &two, "app, proxy"),
        ("2Gi", Some("app=256Mi,app=1Gi"), &two, "two sizes"),
        ("2Gi", None, &restarts, "RestartContainer"),
        ("2Gi", None, &pod_level, "pod-level memory"),
        ("2Gi", None, &json!({"containers": [{"name": "app"}]}), "no container has a memory limit"),
    ] {
        let error = policies(ceiling, target, spec.clone()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn only_a_live_annotated_pod_and_a_condition_of_its_latest_resize_count() {
    let (annotations, spec) = (json!({"resizelet/memory-target": "64Mi"}), json!({"containers": []}));
    assert_eq!(pod_of(json!({"other": "x"}), spec.clone(), json!({})), None);
    assert_eq!(pod_of(annotations.clone(), spec.clone(), json!({"phase": "Failed"})), None);
    let is_pending = |generation: i64| {
        let condition =
            json!({"type": "PodResizePending", "status": "True", "observedGeneration": generation});
        pod_of(annotations.clone(), spec.clone(), json!({"conditions": [condition]}))
            .unwrap()
            .pending
            .is_some()
    };
    assert_eq!([1, 2].map(is_pending), [false, true]);
}

#[test]
fn a_pods_cgroup_is_known_under_both_drivers() {
    let uid = "0a1b2c3d-0000-4000-8000-00000000000a";
    for (path, is_pod) in [
        (format!("/cg/kubepods/burstable/pod{uid}"), true),
        (format!("/cg/kubepods.slice/kubepods-pod{}.slice", uid.replace('-', "_")), true),
        (format!("/cg/resizelet/burstable/pod{uid}"), false),
        ("/cg/kubepods.slice/kubepods-burstable.slice".to_owned(), false),
    ] {
        assert_eq!(cgroups::uid_of(Path::new(&path)), uid.parse().ok().filter(|_| is_pod), "{path}");
    }
}

#[test]
fn a_new_cgroup_is_told_by_its_limit_unless_that_is_ambiguous() {
    let containers = [limited("a", "64Mi"), limited("b", "64Mi"), limited("c", "100M")];
    let assign = |id_of_a: &str| {
        let status =
            json!({"containerStatuses": [{"name": "a", "containerID": format!("cri-o://{id_of_a}")}]});
        let pod =
            pod_of(json!({"resizelet/memory-ceiling": "1Gi"}), json!({"containers": containers}), status)
                .unwrap();
        let page = procfs::page_size();
        let children = [
            ("crio-conmon-111.scope", None),
            ("crio-111.scope", Some(64 * MI)),
            ("222", Some(64 * MI)),
            ("333", Some(100_000_000 / page * page)),
        ];
        let children = children.map(|(name, limit)| Child { path: name.into(), limit });
        let assigned = cgroups::assign(&pod, &children);
        assigned.iter().map(|(name, path)| format!("{name}={}", path.display())).collect::<Vec<_>>()
    };
    assert_eq!(assign("111"), ["a=crio-111.scope", "b=222", "c=333"]);
    assert_eq!(assign("ended"), ["c=333"]);
}

#[test]
fn a_mark_of_this_release_is_read() {
    let mark = r#"{"base":{"request":1,"limit":2},"desired":{"request":3,"limit":4},"is_from_agent":true,"asked":[],"target":null,"has_open_target":false}"#;
    assert_eq!(serde_json::from_str::<Record>(mark).unwrap().resting_limit(), 2);
}
