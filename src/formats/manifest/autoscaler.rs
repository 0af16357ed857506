//! Reads VerticalPodAutoscaler manifests. An unsupported field is an error, because a warning in a service's
//! log would go unnoticed.

use std::collections::BTreeMap;
use std::time::Duration;

use hyper::Uri;

use super::Field;
use super::field::Mapping;
use super::selector::{namespace_and_name, requirements};
use crate::model::{
    ContainerPolicy, HttpAddress, Invalid, PerResource, Resource, ScaleToZero, ScalingPolicy, SignalSource,
    UpdateMode, check_dns_label, duration_text, parse_duration, reject,
};

pub const KIND: &str = "VerticalPodAutoscaler";

const MIN_DURATION: Duration = Duration::from_millis(250);
const WHY_NOT_USAGE: &str = "a parked pod uses next to no CPU and frees no memory, so its usage could never wake it; \
    use a signal from outside the pod, such as the length of its queue";
/// The usage metrics of cAdvisor and of the Prometheus client libraries start with these prefixes.
const USAGE_METRIC_PREFIXES: [&str; 5] = [
    "container_cpu_",
    "container_memory_",
    "process_cpu_",
    "process_resident_memory",
    "process_virtual_memory",
];

pub fn read(object: &Field<'_>) -> Result<ScalingPolicy, Invalid> {
    let top = object.mapping(&["apiVersion", "kind", "metadata", "spec", "status"])?;
    top.require("apiVersion")?.require_text("autoscaling.k8s.io/v1")?;
    let (namespace, name) = namespace_and_name(&top, "policy")?;
    let spec_field = top.require("spec")?;
    if let Some(target) = spec_field.any_mapping()?.get("targetRef") {
        return Err(target.error("there are no Deployments here; choose the pods by label, with selector"));
    }
    let spec =
        mapping_without_nulls(&spec_field, &["selector", "updatePolicy", "resourcePolicy", "scaleToZero"])?;

    let keys = ["updateMode", "yieldFor", "heldForAtMost", "cpuHalfLife", "memoryHalfLife", "useHistory"];
    let update = spec.read("updatePolicy", |field| mapping_without_nulls(field, &keys))?;
    let setting = |key| update.as_ref().and_then(|update| update.get(key));
    let duration = |key, default_seconds| match setting(key) {
        Some(field) => bounded_duration(&field),
        None => Ok(Duration::from_secs(default_seconds)),
    };
    Ok(ScalingPolicy {
        namespace,
        name,
        selector: requirements(&spec_field, &spec)?,
        mode: setting("updateMode").as_ref().map_or(Ok(UpdateMode::InPlace), update_mode)?,
        yield_for: setting("yieldFor")
            .map_or(Ok(Duration::from_mins(10)), |field| field.parsed(parse_duration))?,
        held_for_at_most: duration("heldForAtMost", 300)?,
        half_life: PerResource {
            cpu: duration("cpuHalfLife", 10)?,
            memory: duration("memoryHalfLife", 300)?,
        },
        uses_history: setting("useHistory").as_ref().map_or(Ok(true), Field::boolean)?,
        containers: spec.read("resourcePolicy", container_policies)?.unwrap_or_default(),
        scale_to_zero: spec.read("scaleToZero", scale_to_zero)?,
    })
}

/// Reads a mapping in which every key must have a value. A key without one is probably an indentation
/// mistake, which would drop a bound.
fn mapping_without_nulls<'a>(field: &Field<'a>, keys: &[&str]) -> Result<Mapping<'a>, Invalid> {
    let mapping = field.mapping(keys)?;
    mapping.refuse_nulls()?;
    Ok(mapping)
}

fn bounded_duration(field: &Field<'_>) -> Result<Duration, Invalid> {
    field.parsed(|text| match parse_duration(text)? {
        time if time < MIN_DURATION => reject!("it must be at least {}", duration_text(MIN_DURATION)),
        time => Ok(time),
    })
}

fn update_mode(field: &Field<'_>) -> Result<UpdateMode, Invalid> {
    field.choice(&[
        ("Off", UpdateMode::Off),
        ("InPlace", UpdateMode::InPlace),
        ("InPlaceOrRecreate", UpdateMode::InPlaceOrRecreate),
    ])
}

fn container_policies(field: &Field<'_>) -> Result<BTreeMap<String, ContainerPolicy>, Invalid> {
    let mut all = BTreeMap::new();
    for item in mapping_without_nulls(field, &["containerPolicies"])?.require("containerPolicies")?.items()? {
        let (name, policy) = container_policy(&item)?;
        if all.insert(name.clone(), policy).is_some() {
            return Err(item.error(format_args!("there are two policies for container {name:?}")));
        }
    }
    Ok(all)
}

fn container_policy(item: &Field<'_>) -> Result<(String, ContainerPolicy), Invalid> {
    let keys = [
        "containerName",
        "mode",
        "minAllowed",
        "maxAllowed",
        "controlledResources",
        "controlledValues",
        "memoryHeadroom",
    ];
    let fields = mapping_without_nulls(item, &keys)?;
    let name = (fields.require("containerName")?)
        .checked_text(|name| if name == "*" { Ok(()) } else { check_dns_label("container", name) })?;
    let is_on = fields.read("mode", |field| field.choice(&[("Auto", true), ("Off", false)]))?.unwrap_or(true);
    let controlled: Option<Vec<_>> =
        fields.read("controlledResources", |list| list.items()?.iter().map(Field::resource).collect())?;
    let values = |field: &Field<'_>| field.choice(&[("RequestsAndLimits", true), ("RequestsOnly", false)]);
    let bound = |key| {
        fields
            .read(key, |field| mapping_without_nulls(field, &["cpu", "memory"])?.amounts())
            .map(Option::unwrap_or_default)
    };
    let policy = ContainerPolicy {
        controls: PerResource::from_fn(|one| {
            is_on && controlled.as_ref().is_none_or(|all| all.contains(&one))
        }),
        scales_limits: fields.read("controlledValues", values)?.unwrap_or(true),
        min: bound("minAllowed")?,
        max: bound("maxAllowed")?,
        memory_headroom: fields.read("memoryHeadroom", |field| field.quantity(Resource::Memory))?,
    };
    for resource in Resource::ALL {
        let least = policy.min[resource].unwrap_or(0).max(resource.min_request());
        if let Some(max) = policy.max[resource].filter(|&max| max < least) {
            let what =
                if policy.min[resource] == Some(least) { "minAllowed" } else { "the least that is ever set" };
            let [max, least] = [max, least].map(|amount| resource.quantity(amount));
            return Err(fields
                .require("maxAllowed")?
                .error(format_args!("{resource} is {max}, which is below {what} ({least})")));
        }
    }
    Ok((name, policy))
}

fn scale_to_zero(field: &Field<'_>) -> Result<ScaleToZero, Invalid> {
    let is_usage =
        |key: &str| ["cpu", "memory", "resource", "metrics"].iter().any(|start| key.starts_with(start));
    if let Some((_, usage)) = field.any_mapping()?.entries().find(|(key, _)| is_usage(key)) {
        return Err(usage.error(WHY_NOT_USAGE));
    }
    let fields = mapping_without_nulls(field, &["prometheus", "command", "interval", "idleFor"])?;
    let source = match (fields.read("prometheus", prometheus)?, fields.read("command", Field::texts)?) {
        (Some(source), None) => source,
        (None, Some(command)) if command.first().is_some_and(|name| !name.is_empty()) => {
            SignalSource::Command(command)
        }
        (None, None) => {
            return Err(field.error(format_args!("it needs prometheus or command: {WHY_NOT_USAGE}")));
        }
        (None, Some(_)) => return Err(field.error("its command is empty")),
        (Some(_), Some(_)) => return Err(field.error("give only one of prometheus and command")),
    };
    Ok(ScaleToZero {
        source,
        interval: fields.read("interval", bounded_duration)?.unwrap_or(Duration::from_secs(1)),
        idle_for: fields
            .read("idleFor", |field| field.parsed(parse_duration))?
            .unwrap_or(Duration::from_mins(5)),
    })
}

fn prometheus(field: &Field<'_>) -> Result<SignalSource, Invalid> {
    let fields = mapping_without_nulls(field, &["url", "query"])?;
    let query = fields.require("query")?.checked_text(|query| {
        let mut words = query.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        match words.find(|word| USAGE_METRIC_PREFIXES.iter().any(|start| word.starts_with(start))) {
            Some(metric) => reject!("it reads {metric}, and {WHY_NOT_USAGE}"),
            None if query.trim().is_empty() => reject!("it is empty"),
            None => Ok(()),
        }
    })?;
    Ok(SignalSource::Prometheus { server: fields.require("url")?.parsed(http_address)?, query })
}

fn http_address(text: &str) -> Result<HttpAddress, Invalid> {
    let uri: Uri = text.parse().unwrap_or_default();
    match (uri.scheme_str(), uri.authority()) {
        (Some("http"), Some(authority)) if !authority.as_str().contains('@') && uri.query().is_none() => {
            let has_port = authority.as_str() != authority.host();
            let Some(port) = authority.port_u16().or((!has_port).then_some(80)) else {
                reject!("{text:?} has no valid port")
            };
            let host = authority.host().trim_matches(['[', ']']);
            let path = uri.path().trim_end_matches('/');
            Ok(HttpAddress { host: host.to_owned(), port, path: path.to_owned() })
        }
        _ => {
            reject!("write it as http://HOST:PORT; for TLS or a password, use a command such as curl instead")
        }
    }
}
