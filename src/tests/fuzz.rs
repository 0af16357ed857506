//! What the fuzzer calls: each parser on any bytes, with what must hold of the result. A panic is a
//! finding. `integration/run fuzz` builds this with coverage; `cargo test` gives it mutated samples.

#![allow(clippy::unwrap_used, clippy::panic, reason = "test code")]

use crate::formats::manifest::{self, Object, Patch};
use crate::host::cgroup::parse;
use crate::model::{PodDefinition, Quantity, Resource, parse_amounts, parse_duration};

pub struct Target {
    pub name: &'static str,
    pub check: fn(&[u8]),
    /// Valid inputs to start from.
    pub samples: &'static [&'static str],
}

const POD: &str = "\
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}, annotations: {resizelet/qos: flexible}}
spec:
  restartPolicy: Always
  overhead: {cpu: 10m}
  resources: {limits: {memory: 2Gi}}
  initContainers:
  - {name: side, image: x, restartPolicy: Always, resources: &small {requests: {cpu: 0.1, memory: 1e8}}}
  containers:
  - name: app
    command: [sleep, '9']
    env: [{name: A, value: b}]
    ports: [{name: web, containerPort: 80}]
    readinessProbe: {httpGet: {port: web, path: /up, httpHeaders: [{name: A, value: b}]}, periodSeconds: 2}
    resizeHook: {command: [tell], timeoutSeconds: 3}
    resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
    resources:
      limits: {cpu: 500m, memory: 1Gi, ephemeral-storage: 1G}
  - {name: other, image: y, resources: *small}
";

pub const TARGETS: [Target; 4] = [
    Target {
        name: "quantity",
        check: quantity,
        samples: &["500m", "1.5Gi", "12e6", "+.5E-1", "cpu=8,memory=16Gi", "1h30m"],
    },
    Target {
        name: "manifest",
        check: manifest,
        samples: &[
            include_str!("../../examples/budgets.yaml"),
            include_str!("../../examples/no-preemption.yaml"),
            include_str!("../../examples/autoscaler.yaml"),
            include_str!("../../examples/quota.yaml"),
            POD,
            "kind: PriorityClass\napiVersion: scheduling.k8s.io/v1\nmetadata: {name: a}\nvalue: 7\n---\n",
            r#"{"apiVersion":"v1","kind":"List","items":[{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"a"}}]}"#,
        ],
    },
    Target {
        name: "patch",
        check: patch,
        samples: &[
            "spec: {containers: [{name: app, resources: {limits: {cpu: 2, memory: null, $patch: replace}}}]}",
            "spec: {$setElementOrder/containers: [{name: other}, {name: app}], containers: [{name: app, $patch: delete}]}",
            r#"[{"op":"replace","path":"/spec/containers/0/resources/limits/cpu","value":"2"}]"#,
            "[{op: copy, from: /spec, path: /spec/a}, {op: move, from: /spec/a, path: /spec/containers/-}]",
        ],
    },
    Target {
        name: "cgroup",
        check: cgroup_file,
        samples: &[
            "anon 1\nkernel 7\nsock 5\nshmem 2\nswapcached 1\ninactive_anon 6\nactive_anon 5\nunevictable 1\nslab_reclaimable 4\nfile_dirty 1\nfile_writeback 0\n",
            "some avg10=0.00 total=70\nfull avg10=0.00 total=12\n",
            "50000 100000\n",
            "max 4096",
            "0-3,8\n",
            "7\n9\n",
        ],
    },
];

/// What is accepted is in range, and reads back the same from its own spelling.
fn quantity(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for resource in Resource::ALL {
        let Ok(Quantity { amount, .. }) = Quantity::parse(resource, &text) else { continue };
        let spelt = resource.quantity(amount).to_string();
        assert!(amount <= resource.max_limit(), "{text:?}");
        assert_eq!(
            Quantity::parse(resource, &spelt).map(|again| again.amount),
            Ok(amount),
            "{text:?} as {spelt}"
        );
    }
    drop((parse_amounts(&text), parse_duration(&text)));
}

/// A valid pod can be added up, and comes back the same from YAML and from the wire.
fn manifest(bytes: &[u8]) {
    drop((manifest::read_budgets(bytes), manifest::read_scaling_policies(bytes)));
    for manifest in manifest::read(bytes, Default::default()).unwrap_or_default() {
        let Object::Pod(pod) = manifest.object else { continue };
        let Ok(pod) = pod.validated() else { continue };
        assert!(Resource::ALL.into_iter().all(|resource| {
            pod.sizing
                .limit(&pod.spec, resource)
                .is_none_or(|limit| limit >= pod.sizing.requests(&pod.spec)[resource])
        }));
        let yaml = manifest::to_yaml(&manifest::pod_to_json(&pod)).unwrap();
        assert_eq!(only_pod(&yaml).validated().unwrap(), pod, "{yaml}");
        assert_eq!(PodDefinition::from_wire(pod.clone().into_wire()).unwrap(), pod);
    }
}

fn patch(bytes: &[u8]) {
    static TARGET: std::sync::LazyLock<serde_json::Value> =
        std::sync::LazyLock::new(|| manifest::pod_to_json(&only_pod(POD)));
    for is_operations in [false, true] {
        let patched =
            Patch::parse(bytes, is_operations).and_then(|patch| patch.applied_to(TARGET.clone(), false));
        drop(patched.and_then(|(pod, _)| pod.validated()));
    }
}

fn cgroup_file(bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    if let Ok(usage) = parse::memory_stat(text) {
        assert!(usage.least_safe_limit() >= usage.pinned() && usage.cache() <= usage.total);
    }
    assert!(parse::pids(text).unwrap_or_default().iter().all(|&pid| pid > 0));
    drop((parse::value(text), parse::cpu_quota(text, 100_000), parse::cpu_count(text)));
    drop((parse::mapped_and_swapped(text), parse::full_stall(text), parse::trial_mark(text)));
}

fn only_pod(yaml: &str) -> PodDefinition {
    match manifest::read(yaml.as_bytes(), Default::default())
        .unwrap_or_else(|why| panic!("{why} in:\n{yaml}"))
        .remove(0)
        .object
    {
        Object::Pod(pod) => *pod,
        other => panic!("{other:?} is no pod"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_parser_panics_on_a_mutated_sample() {
        let mut random = fastrand::Rng::with_seed(1);
        for (target, sample) in
            TARGETS.iter().flat_map(|target| target.samples.iter().map(move |sample| (target, sample)))
        {
            for edits in (0..300).map(|round| round % 4) {
                let mut input = sample.as_bytes().to_vec();
                for _ in 0..edits {
                    let (at, from) = (random.usize(..=input.len()), random.usize(..sample.len()));
                    let piece = sample.as_bytes()[from..].iter().take(random.usize(..8)).copied();
                    input.splice(at..(at + random.usize(..3)).min(input.len()), piece);
                }
                let result = std::panic::catch_unwind(|| (target.check)(&input));
                assert!(result.is_ok(), "{}: {:?}", target.name, String::from_utf8_lossy(&input));
            }
        }
    }
}
