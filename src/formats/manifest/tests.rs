use super::*;
use crate::model::fixtures::resources;
use crate::model::{ResizePolicy, Role};

const WEB: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: web
  labels:
    live: yes
spec:
  securityContext: {runAsUser: 33}
  initContainers:
  - name: log
    image: logger
    restartPolicy: Always
  containers:
  - name: app
    command: [server, \"8080\"]
    env:
    - {name: EMPTY}
    - {name: NOTE, value: \"no: #1\\n\"}
    resizePolicy:
    - {resourceName: memory, restartPolicy: RestartContainer}
    resources:
      requests: {cpu: 0.1, memory: 129e6}
      limits: {cpu: 2, memory: 1Gi}
";

#[derive(Debug, PartialEq)]
struct PodManifest {
    definition: PodDefinition,
    ignored: Vec<String>,
}

fn pod_in(namespace: Option<&str>, bytes: &[u8]) -> PodManifest {
    match <[_; 1]>::try_from(read(bytes, ReadOptions { namespace, ..Default::default() }).unwrap()) {
        Ok([Manifest { object: Object::Pod(definition), ignored, .. }]) => {
            PodManifest { definition: *definition, ignored }
        }
        other => panic!("not one pod: {other:?}"),
    }
}

fn pod(bytes: &[u8]) -> PodManifest {
    pod_in(None, bytes)
}

#[test]
fn reads_a_pod() {
    let PodManifest { definition, ignored } = pod(WEB.as_bytes());
    let [log, app] = &definition.spec.containers[..] else { panic!("{definition:?}") };
    assert_eq!(
        (log.role, log.run_as_user, app.resize_policy.memory),
        (Role::Sidecar, Some(33), ResizePolicy::RestartContainer)
    );
    assert_eq!(definition.sizing.containers[1], resources("100m/2 129M/1Gi"));
    assert_eq!((&*definition.labels["live"], ignored.len()), ("yes", 0));
}

#[test]
fn every_way_of_saving_gives_the_same_pod() {
    let clean = pod(WEB.as_bytes());
    let json = pod_to_json(&clean.definition);
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let windows = format!("\u{feff}{}", WEB.replace('\n', "\r\n"));
    for bytes in [
        windows.clone().into_bytes(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        WEB.replace('\n', "\r").into_bytes(),
        format!("\u{feff}# first file\n---\n\u{feff}{WEB}").into_bytes(),
        format!("# note\n---\n{WEB}---\n---\n# end").into_bytes(),
        to_yaml(&json).unwrap().into_bytes(),
        json.to_string().into_bytes(),
        format!("{json:#}").replace("  ", "\t").into_bytes(),
        serde_json::json!({"apiVersion": "v1", "kind": "List", "items": [json]}).to_string().into_bytes(),
    ] {
        assert_eq!(pod(&bytes), clean, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn ignored_fields_are_reported() {
    let text = WEB.replace("    env:\n", "    ports: [{containerPort: 80}]\n    volumeMounts: []\n    env:\n    - {name: S, valueFrom: {secretKeyRef: {}}}\n");
    let manifest = pod(text.replace("runAsUser: 33", "runAsUser: 33, fsGroup: 1").as_bytes());
    assert_eq!(
        manifest.ignored,
        ["spec.securityContext.fsGroup", "spec.containers[0].ports", "spec.containers[0].env[0].valueFrom"]
    );
    assert_eq!(manifest.definition, pod(WEB.as_bytes()).definition);
}

#[test]
fn an_error_names_its_line() {
    for (from, to, message) in [
        (
            "      limits",
            "      limts",
            "line 23: spec.containers[0].resources.limts: unknown field; did you mean limits?",
        ),
        (
            "memory: 1Gi",
            "memory: 1GB",
            "line 23: spec.containers[0].resources.limits.memory: \"1GB\" is not a valid memory quantity: did you mean 1Gi?",
        ),
        ("memory: 1Gi", "memory: 128", "did you mean 128Mi?"),
        ("{cpu: 2", "{CPU: 2", "did you mean cpu?"),
        ("{cpu: 2", "{cpu: 2, cpu: 3", "line 23: it is not valid YAML"),
        ("\"8080\"", "8080", "line 15: spec.containers[0].command[1]: expected text in quotes"),
        ("name: web", "name: ../x", "line 4: metadata.name: \"../x\" is not a valid pod name"),
        ("kind: Pod", "kind: Deployment", "line 2: kind: resizelet does not take a \"Deployment\""),
        ("kind: Pod", "Kind: Pod", "line 2: Kind: unknown field; did you mean kind?"),
        ("RestartContainer", "Restartcontainer", "did you mean RestartContainer?"),
        ("  labels", "\tlabels", "line 4: the line after this value is indented with a tab"),
        ("  name: web", "\tname: web", "line 4: it is indented with a tab"),
        ("  name: web", "\u{a0}\u{a0}name: web", "line 4: there is a no-break"),
        ("name: web", "name:\u{a0}web", "line 4: there is a no-break"),
        (
            "live: yes",
            "live:\u{a0}yes",
            "metadata.labels: expected a mapping of keys to values, but there is a no-break",
        ),
        ("apiVersion", "```yaml\napiVersion", "line 1: there is a Markdown code fence"),
        (WEB, "# nothing\n", "it is empty"),
        (WEB, "hello", "line 1: expected a mapping"),
    ] {
        let error = read(WEB.replace(from, to).as_bytes(), Default::default()).unwrap_err().0;
        assert!(error.contains(message), "{error}");
    }
    for bom in [&b""[..], b"\xef\xbb\xbf"] {
        let error = read(&[bom, b"kind: Pod\nname: caf\xe9\n"].concat(), Default::default()).unwrap_err().0;
        assert!(error.starts_with("line 2: it is neither UTF-8"), "{error}");
    }
    let unmarked_utf16: Vec<u8> = WEB.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let error = read(&unmarked_utf16, Default::default()).unwrap_err().0;
    assert!(error.starts_with("line 1: there is a NUL character"), "{error}");
}

#[test]
fn a_block_of_text_may_hold_anything() {
    let script = "    args:\n    - |\n      \ttabbed\n      \u{a0}spaced\n    env:\n";
    let manifest = pod(WEB.replace("    env:\n", script).as_bytes());
    assert_eq!(manifest.definition.spec.containers[1].args, ["\ttabbed\n\u{a0}spaced\n"]);
}

#[test]
fn the_namespace_flag_fills_in_but_never_overrides() {
    assert_eq!(pod_in(Some("team"), WEB.as_bytes()).definition.key.namespace, "team");
    let own = WEB.replace("  name: web", "  name: web\n  namespace: own");
    assert!(
        read(own.as_bytes(), ReadOptions { namespace: Some("team"), ..Default::default() })
            .unwrap_err()
            .0
            .contains("it says \"own\", and -n says \"team\"")
    );
}

#[test]
fn every_kind_reads_back_from_its_own_output() {
    let others = "
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 5, globalDefault: true, preemptionPolicy: Never}
---
{apiVersion: v1, kind: Namespace, metadata: {name: team, labels: {a: b}}}
---
";
    let pod = WEB
        .replace("{cpu: 2,", "{example.com/dongle: 1, cpu: 2,")
        .replace("spec:\n", "spec:\n  priorityClassName: high\n");
    let manifests = read(format!("{others}{pod}").as_bytes(), Default::default()).unwrap();
    assert_eq!(
        manifests.iter().map(|one| one.object.title()).collect::<Vec<_>>(),
        ["priorityclass/high", "namespace/team", "pod/web"]
    );
    assert_eq!(manifests[2].ignored, ["spec.containers[0].resources.limits.example.com/dongle"]);
    for manifest in manifests {
        assert_eq!(
            read(to_yaml(&manifest.object.to_json()).unwrap().as_bytes(), Default::default()).unwrap(),
            [manifest]
        );
    }
}

#[test]
fn what_a_cluster_adds_to_a_pod_changes_nothing() {
    let from_cluster = WEB
        .replace("  name: web\n", "  name: web\n  annotations: {kubectl.kubernetes.io/last-applied-configuration: x}\n  uid: 1f\n  resourceVersion: \"7\"\n  creationTimestamp: 2026-01-02T03:04:05Z\n  managedFields: [{manager: x}]\n")
        .replace("spec:\n", "status: {phase: Running, podIP: 10.0.0.1}\nspec:\n  dnsPolicy: ClusterFirst\n  priority: 0\n  preemptionPolicy: PreemptLowerPriority\n");
    let PodManifest { definition, ignored } = pod(from_cluster.as_bytes());
    assert_eq!((definition, ignored), (pod(WEB.as_bytes()).definition, vec!["spec.dnsPolicy".to_owned()]));
}

#[test]
fn an_error_in_a_budget_names_its_line() {
    let policy = include_str!("../../../examples/budgets.yaml");
    let names: Vec<String> =
        read_budgets(policy.as_bytes()).unwrap().iter().map(ToString::to_string).collect();
    assert_eq!(names, ["default/db (minAvailable 2)", "jobs/workers (maxUnavailable 25%)"]);
    for (from, to, message) in [
        ("minAvailable: 2", "minAvailable: -2", "line 7: spec.minAvailable: \"-2\" is neither"),
        ("minAvailable: 2", "minAvaliable: 2", "did you mean minAvailable?"),
        ("minAvailable: 2", "minAvailable: 2\n  maxUnavailable: 1", "exactly one of"),
        ("  minAvailable: 2\n", "", "exactly one of"),
        ("    matchLabels:\n      app: db\n", "", "selector is missing"),
        (
            "    matchLabels:\n      app: db\n",
            "    matchLabels:\n",
            "line 9: spec.selector.matchLabels: it has no value",
        ),
        ("app: db", "app:", "line 10: spec.selector.matchLabels.app: it has no value"),
        ("app: db", "app: d b", "not a valid value"),
        ("NotIn", "notin", "did you mean NotIn?"),
        ("NotIn", "Exists", "take none"),
        ("[scratch]", "[]", "need values"),
        ("policy/v1", "policy/v1beta1", "line 2: apiVersion"),
        (
            "kind: PodDisruptionBudget",
            "kind: Pod",
            "line 3: kind: \"Pod\" is not one of: PodDisruptionBudget",
        ),
        ("namespace: jobs", "namespace: Jobs", "not a valid namespace name"),
    ] {
        let error = read_budgets(policy.replace(from, to).as_bytes()).unwrap_err().0;
        assert!(error.contains(message), "{to}: {error}");
    }
    assert!(
        read(policy.as_bytes(), Default::default())
            .unwrap_err()
            .0
            .ends_with("give it to resizelet-scheduler --policy")
    );
}

#[test]
fn a_node_names_up_to_twenty_different_owners() {
    let example = include_str!("../../../examples/no-preemption.yaml");
    let with = |owners: &str| {
        read(example.replace("\n    - example.com/operations", owners).as_bytes(), Default::default())
    };
    let many = |count| format!(" {:?}", (0..count).map(|index| format!("o{index}")).collect::<Vec<_>>());
    for (owners, count) in [(&*many(20), 20), (" []", 0), ("", 0)] {
        assert!(
            matches!(&with(owners).unwrap()[0].object, Object::Node(_, node) if node.preemption_disabled_by.len() == count)
        );
    }
    for (owners, message) in [
        (&*many(21), "at most 20"),
        (" [a, a]", "twice"),
        (" [a/b/c]", "not a valid owner"),
        (" true", "expected a list"),
    ] {
        let error = with(owners).unwrap_err().0;
        assert!(error.starts_with("line 8: ") && error.contains(message), "{error}");
    }
}

#[test]
fn probes_and_hooks_read_back_the_same_and_what_cannot_be_probed_is_named() {
    let with = |fields: &str| WEB.replace("    env:\n", &format!("    {fields}\n    env:\n"));
    for fields in [
        "readinessProbe: {exec: {command: [check]}, failureThreshold: 9}",
        "readinessProbe: {tcpSocket: {port: 80, host: '::1'}}",
        "readinessProbe: {httpGet: {port: web, path: /up}}\n    ports: [{name: web, containerPort: 80}]",
        "resizeHook: {command: [tell], timeoutSeconds: 3}",
    ] {
        let first = pod(with(fields).as_bytes()).definition;
        assert_ne!(first, pod(WEB.as_bytes()).definition);
        assert_eq!(pod(pod_to_json(&first).to_string().as_bytes()).definition, first);
    }
    for probe in ["{grpc: {port: 1}}", "{httpGet: {port: 1, scheme: HTTPS}}"] {
        assert_eq!(
            pod(with(&format!("readinessProbe: {probe}")).as_bytes()).ignored,
            ["spec.containers[0].readinessProbe"]
        );
    }
    for (probe, cause) in
        [("{periodSeconds: 1}", "exactly one of"), ("{tcpSocket: {port: web}}", "no port named")]
    {
        let error =
            read(with(&format!("readinessProbe: {probe}")).as_bytes(), Default::default()).unwrap_err().0;
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_rules_of_a_namespace_read_back_the_same_and_those_that_cannot_hold_are_refused() {
    for manifest in read(include_bytes!("../../../examples/quota.yaml"), Default::default()).unwrap() {
        assert_eq!(
            read(manifest.object.to_json().to_string().as_bytes(), Default::default()).unwrap(),
            [manifest]
        );
    }
    let rule = |kind, spec| {
        read(
            format!("apiVersion: v1\nkind: {kind}\nmetadata: {{name: a}}\nspec: {spec}").as_bytes(),
            Default::default(),
        )
    };
    let others = rule("ResourceQuota", "{hard: {cpu: 1, secrets: 2, requests.nvidia.com/gpu: 1}}").unwrap();
    assert_eq!(others[0].ignored.len(), 2);
    for (kind, spec, cause) in [
        ("ResourceQuota", "{hard: {request.cpu: 1}}", "did you mean requests.cpu?"),
        ("ResourceQuota", "{hard: {pods: 1}, scopes: [BestEffort]}", "covers its whole namespace"),
        (
            "LimitRange",
            "{limits: [{type: Container, min: {cpu: 2}, max: {cpu: 1}}]}",
            "its min for cpu (2) is above",
        ),
        ("LimitRange", "{limits: [{type: Pod, default: {cpu: 1}}]}", "only the type Container"),
        ("LimitRange", "{limits: [{type: Pod, maxLimitRequestRatio: {cpu: 0.5}}]}", "is below 1"),
    ] {
        let error = rule(kind, spec).unwrap_err().0;
        assert!(error.starts_with("line 4") && error.contains(cause), "{error}");
    }
}

#[test]
fn whatever_the_api_server_accepts_is_read() {
    let manifest = |annotation: &str| {
        let text = format!(
            "apiVersion: v1
kind: Pod
metadata: {{name: web, annotations: {{{annotation}: flexible}}}}
spec:
  overhead: {{cpu: 100m, hugepages-2Mi: 2Mi}}
  evictionResponders: [{{name: example.com/x}}]
  containers:
  - {{name: app, image: x, resources: {{limits: {{memory: 1288490188800m}}}}}}"
        );
        pod(text.as_bytes())
    };
    let PodManifest { definition, ignored } = manifest("Example.com/x");
    assert_eq!(ignored, ["spec.evictionResponders", "spec.overhead.hugepages-2Mi"]);
    let definition = definition.validated().unwrap();
    assert_eq!(definition.annotations.keys().collect::<Vec<_>>(), ["Example.com/x"]);
    let error = manifest("Resizelet/qos").definition.validated().unwrap_err().0;
    assert!(error.contains("did you mean resizelet/qos?"), "{error}");
}

fn image_pod(spec: &str, container: &str, runs_images: bool) -> Result<Manifest, Invalid> {
    let text = format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: a}}, spec: {{containers: [{{name: a, image: a, {container}}}], {spec}}}}}"
    );
    Ok(read(text.as_bytes(), ReadOptions { runs_images, ..Default::default() })?.remove(0))
}

#[test]
fn what_would_make_a_container_safer_is_never_skipped() {
    for (spec, container, field) in [
        ("hostUsers: false", "", "hostUsers"),
        ("runtimeClassName: gvisor", "", "runtimeClassName"),
        ("securityContext: {sysctls: [{name: a, value: b}]}", "", "sysctls"),
        ("securityContext: {seLinuxOptions: {level: s0}}", "", "seLinuxOptions"),
        ("", "securityContext: {appArmorProfile: {type: RuntimeDefault}}", "appArmorProfile"),
        ("", "securityContext: {seccompProfile: {type: Localhost, localhostProfile: a}}", "seccompProfile"),
        ("volumes: [{name: a, secret: {secretName: a}}]", "", "secret"),
    ] {
        let error = image_pod(spec, container, true).unwrap_err().0;
        assert!(error.contains(field), "{error}");
        assert_eq!(image_pod(spec, container, false).unwrap().ignored.len(), 1, "{field}");
    }
}

#[test]
fn the_settings_of_an_image_are_written_as_they_were_read_and_count_only_if_it_is_run() {
    let spec = "activeDeadlineSeconds: 5, securityContext: {runAsNonRoot: true, fsGroup: 3, supplementalGroups: [4]}, \
        volumes: [{name: m, emptyDir: {medium: Memory, sizeLimit: 1Mi}}, {name: h, hostPath: {path: /h, type: File}}]";
    let container = "imagePullPolicy: Never, volumeMounts: [{name: m, mountPath: /m, subPath: s, readOnly: true}], \
        securityContext: {runAsGroup: 2, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}";
    let manifest = image_pod(spec, container, true).unwrap();
    assert_eq!(
        read(manifest.object.to_json().to_string().as_bytes(), Default::default()).unwrap()[0],
        manifest
    );
    let Object::Pod(pod) = manifest.object else { panic!("it is no pod") };
    assert!(pod.spec.containers[0].image_options.security.run_as_non_root && manifest.ignored.is_empty());
    assert_eq!(PodDefinition::from_wire(pod.clone().into_wire()).unwrap(), *pod);

    let [with, without] =
        [(spec, container), ("", "")].map(|(spec, own)| image_pod(spec, own, false).unwrap());
    assert_eq!(with.object, without.object);
}
