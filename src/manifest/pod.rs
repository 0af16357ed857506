//! Reads a Pod. Each field is honoured, reported as ignored, or refused as unknown.

use super::{Field, PodManifest};
use crate::model::{
    Amounts, ContainerSpec, Invalid, PerResource, PodDefinition, PodKey, PodSpec, ResizePolicy, Resource,
    Resources, RestartPolicy, Role, Sizing,
};

/// With what a server adds, which is in the output of `get -o yaml` and means nothing on the way in.
const METADATA: &[&str] = &[
    "name",
    "namespace",
    "labels",
    "annotations",
    "uid",
    "generation",
    "resourceVersion",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];
const UNHONOURED_METADATA: &[&str] = &["generateName", "ownerReferences", "finalizers"];

const SPEC: &[&str] = &[
    "containers",
    "initContainers",
    "resources",
    "overhead",
    "priority",
    "restartPolicy",
    "terminationGracePeriodSeconds",
    "securityContext",
];
const UNHONOURED_SPEC: &[&str] = &[
    "activeDeadlineSeconds",
    "affinity",
    "automountServiceAccountToken",
    "dnsConfig",
    "dnsPolicy",
    "enableServiceLinks",
    "ephemeralContainers",
    "hostAliases",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostUsers",
    "hostname",
    "hostnameOverride",
    "imagePullSecrets",
    "nodeName",
    "nodeSelector",
    "os",
    "preemptionPolicy",
    "priorityClassName",
    "readinessGates",
    "resourceClaims",
    "runtimeClassName",
    "schedulerName",
    "schedulingGates",
    "schedulingGroup",
    "serviceAccount",
    "serviceAccountName",
    "setHostnameAsFQDN",
    "shareProcessNamespace",
    "subdomain",
    "tolerations",
    "topologySpreadConstraints",
    "volumes",
    "workloadRef",
];

const CONTAINER: &[&str] = &[
    "name",
    "image",
    "command",
    "args",
    "env",
    "workingDir",
    "resources",
    "resizePolicy",
    "restartPolicy",
    "securityContext",
];
const UNHONOURED_CONTAINER: &[&str] = &[
    "envFrom",
    "imagePullPolicy",
    "lifecycle",
    "livenessProbe",
    "ports",
    "readinessProbe",
    "restartPolicyRules",
    "startupProbe",
    "stdin",
    "stdinOnce",
    "terminationMessagePath",
    "terminationMessagePolicy",
    "tty",
    "volumeDevices",
    "volumeMounts",
];
const UNHONOURED_SECURITY: &[&str] = &[
    "allowPrivilegeEscalation",
    "appArmorProfile",
    "capabilities",
    "fsGroup",
    "fsGroupChangePolicy",
    "privileged",
    "procMount",
    "readOnlyRootFilesystem",
    "runAsGroup",
    "runAsNonRoot",
    "seLinuxChangePolicy",
    "seLinuxOptions",
    "seccompProfile",
    "supplementalGroups",
    "supplementalGroupsPolicy",
    "sysctls",
    "windowsOptions",
];

const RESTART_POLICIES: &[(&str, RestartPolicy)] = &[
    ("Always", RestartPolicy::Always),
    ("OnFailure", RestartPolicy::OnFailure),
    ("Never", RestartPolicy::Never),
];
const RESIZE_POLICIES: &[(&str, ResizePolicy)] =
    &[("NotRequired", ResizePolicy::NotRequired), ("RestartContainer", ResizePolicy::RestartContainer)];

pub fn read(object: &Field<'_>, namespace: Option<&str>) -> Result<PodManifest, Invalid> {
    let mut reader = Reader::default();
    let top = object.mapping(&["apiVersion", "kind", "metadata", "spec", "status"])?;
    top.require("apiVersion")?.choice(&[("v1", ())])?;

    let metadata =
        top.require("metadata")?.mapping_with(METADATA, UNHONOURED_METADATA, &mut reader.ignored)?;
    let own_namespace = metadata.read("namespace", |field| match (field.text()?, namespace) {
        (own, Some(named)) if own != named => {
            Err(field.error(format_args!("it says {own:?}, and -n says {named:?}")))
        }
        (own, _) => Ok(own),
    })?;
    let name = metadata.require("name")?;
    let key = PodKey::new(own_namespace.as_deref().or(namespace).unwrap_or_default(), &name.text()?)
        .map_err(|why| name.error(why))?;

    let (spec, sizing) = reader.spec(&top.require("spec")?)?;
    let definition = PodDefinition {
        key,
        labels: metadata.read("labels", Field::text_map)?.unwrap_or_default(),
        annotations: metadata.read("annotations", Field::text_map)?.unwrap_or_default(),
        spec,
        sizing,
    };
    Ok(PodManifest { definition, ignored: reader.ignored })
}

#[derive(Default)]
struct Reader {
    ignored: Vec<String>,
}

impl Reader {
    fn spec(&mut self, field: &Field<'_>) -> Result<(PodSpec, Sizing), Invalid> {
        let fields = field.mapping_with(SPEC, UNHONOURED_SPEC, &mut self.ignored)?;
        let pod_user = fields.read("securityContext", |field| self.user(field))?.flatten();
        let inits = fields
            .read("initContainers", Field::items)?
            .unwrap_or_default()
            .into_iter()
            .map(|item| (item, Role::Init));
        let apps = fields.require("containers")?.items()?.into_iter().map(|item| (item, Role::App));
        let (containers, sizes) = inits
            .chain(apps)
            .map(|(item, role)| self.container(&item, role, pod_user))
            .collect::<Result<_, _>>()?;
        let overhead = fields.read("overhead", Field::amounts)?.unwrap_or_default();
        let default = PodSpec::default();
        let spec = PodSpec {
            containers,
            overhead: Amounts::from_fn(|resource| overhead[resource].unwrap_or(0)),
            priority: fields.read("priority", Field::integer)?.unwrap_or(default.priority),
            restart_policy: fields
                .read("restartPolicy", |field| field.choice(RESTART_POLICIES))?
                .unwrap_or(default.restart_policy),
            termination_grace_seconds: (fields.read("terminationGracePeriodSeconds", Field::integer)?)
                .unwrap_or(default.termination_grace_seconds),
            ..default
        };
        let pod = fields.read("resources", |field| self.resources(field))?.unwrap_or_default();
        Ok((spec, Sizing { pod, containers: sizes }))
    }

    fn container(
        &mut self,
        field: &Field<'_>,
        mut role: Role,
        pod_user: Option<u32>,
    ) -> Result<(ContainerSpec, Resources), Invalid> {
        let fields = field.mapping_with(CONTAINER, UNHONOURED_CONTAINER, &mut self.ignored)?;
        if let Some(policy) = fields.get("restartPolicy") {
            match (role, policy.choice(RESTART_POLICIES)?) {
                (Role::Init, RestartPolicy::Always) => role = Role::Sidecar,
                _ => self.ignored.push(policy.path().to_owned()),
            }
        }
        let container = ContainerSpec {
            name: fields.require("name")?.text()?,
            role,
            image: fields.read("image", Field::text)?.filter(|image| !image.is_empty()),
            command: fields.read("command", Field::texts)?.unwrap_or_default(),
            args: fields.read("args", Field::texts)?.unwrap_or_default(),
            env: fields.read("env", |field| self.env(field))?.unwrap_or_default(),
            working_dir: fields.read("workingDir", Field::text)?.filter(|dir| !dir.is_empty()),
            run_as_user: fields.read("securityContext", |field| self.user(field))?.flatten().or(pod_user),
            resize_policy: fields.read("resizePolicy", resize_policy)?.unwrap_or_default(),
        };
        Ok((container, fields.read("resources", |field| self.resources(field))?.unwrap_or_default()))
    }

    fn user(&mut self, security_context: &Field<'_>) -> Result<Option<u32>, Invalid> {
        security_context
            .mapping_with(&["runAsUser"], UNHONOURED_SECURITY, &mut self.ignored)?
            .read("runAsUser", Field::integer)
    }

    fn env(&mut self, list: &Field<'_>) -> Result<Vec<(String, String)>, Invalid> {
        let mut env = Vec::new();
        for item in list.items()? {
            let fields = item.mapping_with(&["name", "value"], &["valueFrom"], &mut self.ignored)?;
            let variable =
                (fields.require("name")?.text()?, fields.read("value", Field::text)?.unwrap_or_default());
            if fields.get("valueFrom").is_none() {
                env.push(variable);
            }
        }
        Ok(env)
    }

    fn resources(&mut self, field: &Field<'_>) -> Result<Resources, Invalid> {
        let fields = field.mapping_with(&["requests", "limits"], &["claims"], &mut self.ignored)?;
        let mut list = |key| {
            let amounts = fields.read(key, |list| {
                let names = list.open_mapping()?.entries().map(|(name, _)| name).collect::<Vec<_>>();
                let others =
                    names.into_iter().filter(|name| name.contains('/') || name.starts_with("hugepages-"));
                list.mapping_with(
                    &["cpu", "memory"],
                    &others.chain(["ephemeral-storage"]).collect::<Vec<_>>(),
                    &mut self.ignored,
                )?
                .amounts()
            });
            amounts.map(Option::unwrap_or_default)
        };
        Ok(Resources { requests: list("requests")?, limits: list("limits")? })
    }
}

fn resize_policy(list: &Field<'_>) -> Result<PerResource<ResizePolicy>, Invalid> {
    let mut policies = PerResource { cpu: None, memory: None };
    for item in list.items()? {
        let fields = item.mapping(&["resourceName", "restartPolicy"])?;
        let resource = fields
            .require("resourceName")?
            .choice(&Resource::ALL.map(|resource| (resource.name(), resource)))?;
        let policy = fields.read("restartPolicy", |field| field.choice(RESIZE_POLICIES))?.unwrap_or_default();
        if policies[resource].replace(policy).is_some() {
            return Err(item.error(format_args!("there are two policies for {resource}")));
        }
    }
    Ok(PerResource::from_fn(|resource| policies[resource].unwrap_or_default()))
}
