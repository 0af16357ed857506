//! Reads a Pod manifest. Each field is either used, reported as ignored, or refused as unknown.

use std::collections::BTreeMap;

use super::field::Mapping;
use super::metadata::{metadata, namespace_of};
use super::{Field, probe, security, volume};
use crate::model::{
    Amounts, ContainerSpec, ImageOptions, Invalid, OtherResources, PerResource, PodDefinition, PodImages,
    PodKey, PodSpec, PreemptionPolicy, PullPolicy, RUN_IMAGES_ANNOTATION, ResizePolicy, Resources,
    RestartPolicy, Role, Sizing,
};

const SPEC: &[&str] = &[
    "containers",
    "initContainers",
    "resources",
    "overhead",
    "priority",
    "priorityClassName",
    "preemptionPolicy",
    "restartPolicy",
    "terminationGracePeriodSeconds",
    "securityContext",
];
/// These are read only if the pod runs its images.
const IMAGE_SPEC: &[&str] =
    &["activeDeadlineSeconds", "volumes", "hostNetwork", "hostUsers", "runtimeClassName"];
const UNSUPPORTED_SPEC: &[&str] = &[
    "activeDeadlineSeconds",
    "affinity",
    "automountServiceAccountToken",
    "dnsConfig",
    "dnsPolicy",
    "enableServiceLinks",
    "ephemeralContainers",
    "evictionResponders",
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
    "resizeHook",
    "readinessProbe",
    "restartPolicy",
    "securityContext",
];
const IMAGE_CONTAINER: &[&str] = &["imagePullPolicy", "volumeMounts"];
const UNSUPPORTED_CONTAINER: &[&str] = &[
    "envFrom",
    "imagePullPolicy",
    "lifecycle",
    "livenessProbe",
    "ports",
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
const UNSUPPORTED_SECURITY: &[&str] = &[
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

fn restart_policy(field: &Field<'_>) -> Result<RestartPolicy, Invalid> {
    field.choice(&RestartPolicy::ALL.map(|policy| (policy.name(), policy)))
}

pub fn preemption_policy(field: &Field<'_>) -> Result<PreemptionPolicy, Invalid> {
    field.choice(&PreemptionPolicy::ALL.map(|policy| (policy.name(), policy)))
}

/// How a Pod manifest is read.
#[derive(Clone, Copy, Default)]
pub struct ReadOptions<'a> {
    /// The value of `-n`, if the user gave one.
    pub namespace: Option<&'a str>,
    /// A pod may have `generateName` in place of `name`.
    pub generates_names: bool,
    /// Without this, the fields that only an image honours are reported as ignored.
    pub runs_images: bool,
}

pub fn read(
    object: &Field<'_>,
    options: ReadOptions<'_>,
    ignored: &mut Vec<String>,
) -> Result<PodDefinition, Invalid> {
    let top = object.mapping(&["apiVersion", "kind", "metadata", "spec", "status"])?;
    top.require("apiVersion")?.require_text("v1")?;

    let given = top.require("metadata")?.any_mapping()?;
    let prefix = given.get("generateName").filter(|_| given.get("name").is_none());
    let own_keys =
        ["namespace", "labels", "annotations"].into_iter().chain(prefix.as_ref().map(|_| "generateName"));
    let metadata = metadata(&top, &own_keys.collect::<Vec<_>>(), ignored)?;
    let namespace = namespace_of(&metadata, options.namespace)?;
    let key = match prefix {
        Some(prefix) if !options.generates_names => {
            return Err(
                prefix.error("it would make another pod each time; give a name, or use: resizectl create")
            );
        }
        Some(prefix) => PodKey::generated(&namespace, &prefix.text()?, fastrand::u64(..))
            .map_err(|why| prefix.error(why))?,
        None => {
            let name = metadata.require("name")?;
            PodKey::new(&namespace, &name.text()?).map_err(|why| name.error(why))?
        }
    };

    let mut annotations = metadata.read("annotations", Field::text_map)?.unwrap_or_default();
    // kubectl adds a copy of the manifest to everything that it applies.
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    let runs_images = match annotations.remove(RUN_IMAGES_ANNOTATION).as_deref() {
        None => options.runs_images,
        Some("true") => true,
        Some(_) => {
            return Err(metadata
                .require("annotations")?
                .error(format_args!("{RUN_IMAGES_ANNOTATION} can only be \"true\"")));
        }
    };
    let (spec, sizing) = Reader { ignored, runs_images }.spec(&top.require("spec")?)?;
    Ok(PodDefinition {
        key,
        labels: metadata.read("labels", Field::text_map)?.unwrap_or_default(),
        annotations,
        spec,
        sizing,
    })
}

struct Reader<'a> {
    ignored: &'a mut Vec<String>,
    runs_images: bool,
}

impl Reader<'_> {
    fn spec(&mut self, field: &Field<'_>) -> Result<(PodSpec, Sizing), Invalid> {
        let for_images: &[&str] = if self.runs_images { IMAGE_SPEC } else { &[] };
        let fields = field.mapping_with(&[SPEC, for_images].concat(), UNSUPPORTED_SPEC, self.ignored)?;
        let (context, images) = self.shared_settings(&fields)?;
        let inits = fields
            .read("initContainers", Field::items)?
            .unwrap_or_default()
            .into_iter()
            .map(|item| (item, Role::Init));
        let apps = fields.require("containers")?.items()?.into_iter().map(|item| (item, Role::App));
        let (containers, sizes) = inits
            .chain(apps)
            .map(|(item, role)| self.container(&item, role, context.clone()))
            .collect::<Result<_, _>>()?;
        let overhead = fields.read("overhead", |field| self.amounts(field))?.unwrap_or_default();
        let default = PodSpec::default();
        let spec = PodSpec {
            containers,
            overhead: Amounts::from_fn(|resource| overhead[resource].unwrap_or(0)),
            priority: fields.read("priority", Field::integer)?.unwrap_or(default.priority),
            restart_policy: fields.read("restartPolicy", restart_policy)?.unwrap_or(default.restart_policy),
            termination_grace_seconds: (fields.read("terminationGracePeriodSeconds", Field::integer)?)
                .unwrap_or(default.termination_grace_seconds),
            priority_class: fields.read("priorityClassName", Field::text)?.filter(|name| !name.is_empty()),
            preemption_policy: fields.read("preemptionPolicy", preemption_policy)?.unwrap_or_default(),
            images: images.map(Box::new),
            active_deadline_seconds: match self.runs_images {
                true => fields.read("activeDeadlineSeconds", Field::integer)?,
                false => None,
            },
            ..default
        };
        let (pod, _) = fields.read("resources", |field| self.resources(field))?.unwrap_or_default();
        Ok((spec, Sizing { pod, containers: sizes }))
    }

    /// Returns the defaults of the containers' `securityContext`, and the settings that their images share.
    fn shared_settings(
        &mut self,
        spec: &Mapping<'_>,
    ) -> Result<(security::Context, Option<PodImages>), Invalid> {
        if !self.runs_images {
            let user = spec.read("securityContext", |field| self.user(field))?.flatten();
            return Ok((security::Context { user, ..security::Context::default() }, None));
        }
        if let Some(field) = spec.get("hostNetwork")
            && !field.boolean()?
        {
            self.ignored.push(field.path().to_owned());
        }
        let (context, images) = security::of_pod(spec, self.ignored)?;
        let volumes = spec.read("volumes", |list| volume::volumes(list, self.ignored))?.unwrap_or_default();
        Ok((context, Some(PodImages { volumes, ..images })))
    }

    /// Returns a container's user, and its options. `of_pod` holds the defaults.
    fn image_options(
        &mut self,
        container: &Mapping<'_>,
        of_pod: security::Context,
    ) -> Result<(Option<u32>, ImageOptions), Invalid> {
        if !self.runs_images {
            let user = container.read("securityContext", |field| self.user(field))?.flatten();
            return Ok((user.or(of_pod.user), ImageOptions::default()));
        }
        let security::Context { user, security } = match container.get("securityContext") {
            Some(field) => security::of_container(&field, of_pod, self.ignored)?,
            None => of_pod,
        };
        let options = ImageOptions {
            pull_policy: container.read("imagePullPolicy", |field| field.choice(&PullPolicy::NAMES))?,
            mounts: container
                .read("volumeMounts", |list| volume::mounts(list, self.ignored))?
                .unwrap_or_default(),
            security,
        };
        Ok((user, options))
    }

    fn container(
        &mut self,
        field: &Field<'_>,
        mut role: Role,
        of_pod: security::Context,
    ) -> Result<(ContainerSpec, Resources), Invalid> {
        let for_images: &[&str] = if self.runs_images { IMAGE_CONTAINER } else { &[] };
        let fields =
            field.mapping_with(&[CONTAINER, for_images].concat(), UNSUPPORTED_CONTAINER, self.ignored)?;
        if let Some(policy) = fields.get("restartPolicy") {
            match (role, restart_policy(&policy)?) {
                (Role::Init, RestartPolicy::Always) => role = Role::Sidecar,
                _ => self.ignored.push(policy.path().to_owned()),
            }
        }
        let (resources, other_resources) =
            fields.read("resources", |field| self.resources(field))?.unwrap_or_default();
        let (run_as_user, image_options) = self.image_options(&fields, of_pod)?;
        let container = ContainerSpec {
            other_resources,
            name: fields.require("name")?.text()?,
            role,
            image: fields.read("image", Field::text)?.filter(|image| !image.is_empty()),
            command: fields.read("command", Field::texts)?.unwrap_or_default(),
            args: fields.read("args", Field::texts)?.unwrap_or_default(),
            env: fields.read("env", |field| self.env(field))?.unwrap_or_default(),
            working_dir: fields.read("workingDir", Field::text)?.filter(|dir| !dir.is_empty()),
            run_as_user,
            image_options,
            resize_policy: fields.read("resizePolicy", resize_policy)?.unwrap_or_default(),
            readiness_probe: probe::readiness_probe(&fields, self.ignored)?,
            hook: fields.read("resizeHook", probe::hook)?,
        };
        Ok((container, resources))
    }

    fn user(&mut self, security_context: &Field<'_>) -> Result<Option<u32>, Invalid> {
        security_context
            .mapping_with(&["runAsUser"], UNSUPPORTED_SECURITY, self.ignored)?
            .read("runAsUser", Field::integer)
    }

    fn env(&mut self, list: &Field<'_>) -> Result<Vec<(String, String)>, Invalid> {
        let mut env = Vec::new();
        for item in list.items()? {
            let fields = item.mapping_with(&["name", "value"], &["valueFrom"], self.ignored)?;
            let name = fields.require("name")?.text()?;
            let value = fields.read("value", Field::text)?.unwrap_or_default();
            if fields.get("valueFrom").is_none() {
                env.push((name, value));
            }
        }
        Ok(env)
    }

    fn resources(&mut self, field: &Field<'_>) -> Result<(Resources, OtherResources), Invalid> {
        let fields = field.mapping_with(&["requests", "limits"], &["claims"], self.ignored)?;
        let mut resources = Resources::default();
        let mut other = OtherResources::default();
        for (key, amounts, others) in [
            ("requests", &mut resources.requests, &mut other.requests),
            ("limits", &mut resources.limits, &mut other.limits),
        ] {
            let Some(list) = fields.get(key) else { continue };
            *others = other_resources(&list)?;
            *amounts = self.amounts(&list)?;
        }
        Ok((resources, other))
    }

    /// Reads the CPU and the memory of a list of resources, and reports the others as ignored.
    fn amounts(&mut self, list: &Field<'_>) -> Result<PerResource<Option<u64>>, Invalid> {
        let mapping = list.any_mapping()?;
        let names = mapping.entries().map(|(name, _)| name).filter(|name| is_other_resource(name));
        let others: Vec<&str> = names.chain(["ephemeral-storage"]).collect();
        list.mapping_with(&["cpu", "memory"], &others, self.ignored)?.amounts()
    }
}

pub fn is_other_resource(name: &str) -> bool {
    name == "ephemeral-storage" || name.starts_with("hugepages-") || name.contains('/')
}

fn other_resources(list: &Field<'_>) -> Result<BTreeMap<String, String>, Invalid> {
    let list = list.any_mapping()?;
    list.entries()
        .filter(|(name, _)| is_other_resource(name))
        .map(|(name, field)| Ok((name.to_owned(), field.number_text()?.to_owned())))
        .collect()
}

fn resize_policy(list: &Field<'_>) -> Result<PerResource<ResizePolicy>, Invalid> {
    let mut policies = PerResource { cpu: None, memory: None };
    for item in list.items()? {
        let fields = item.mapping(&["resourceName", "restartPolicy"])?;
        let resource = fields.require("resourceName")?.resource()?;
        let policy = fields
            .read("restartPolicy", |field| {
                field.choice(&ResizePolicy::ALL.map(|policy| (policy.name(), policy)))
            })?
            .unwrap_or_default();
        if policies[resource].replace(policy).is_some() {
            return Err(item.error(format_args!("there are two policies for {resource}")));
        }
    }
    Ok(PerResource::from_fn(|resource| policies[resource].unwrap_or_default()))
}
