//! Reads the daemon's config file.

use std::path::PathBuf;
use std::time::Duration;

use super::{Config, Flags, OptionalAmounts, access};
use crate::formats::manifest::{self, Field};
use crate::host::paths;
use crate::model::{ApiLimits, Invalid, parse_duration, parse_trial_window, reject};
use crate::transport::{DialAddress, TlsFlags, parse_host_and_port};

/// The default for `maxPods`, `maxConnections` and `maxWatchers`. An attached job uses one of each.
const DEFAULT_MAX_COUNT: usize = 4096;

const KEYS: &[&str] = &[
    "socket",
    "stateDir",
    "cgroupRoot",
    "nodeName",
    "allocatable",
    "systemReserved",
    "memoryThrottlingFactor",
    "memoryReservationPolicy",
    "memoryThrottlingDeadline",
    "memoryTrialWindow",
    "memorySwap",
    "finishedPodRetention",
    "maxPods",
    "maxConnections",
    "maxWatchers",
    "scheduler",
    "tlsCertFile",
    "tlsPrivateKeyFile",
    "tlsCaFile",
    "dockerSocket",
    "podmanSocket",
    "recordHistory",
    "staticPodPath",
    "runImages",
    "podMetrics",
    "listen",
    "metricsListen",
    "access",
];

/// Parses the file. A key that also has a flag is returned in `Flags`, so that the command line can
/// override it, and keeps its default in `Config`.
pub fn parse(text: &[u8]) -> Result<(Config, Flags), Invalid> {
    let documents = manifest::documents(text)?;
    if let Some(second) = documents.get(1) {
        return Err(Field::root(second).error("a config file holds one document"));
    }
    let empty = manifest::Yaml::empty_mapping();
    let file = Field::root(documents.first().unwrap_or(&empty)).mapping(KEYS)?;
    let path = |key| file.read(key, |field| field.text().map(PathBuf::from));
    let amounts = |key| Ok::<_, Invalid>(file.read(key, Field::amounts)?.unwrap_or_default());
    let count = |key| {
        Ok::<_, Invalid>(file.read(key, |field| field.parsed(parse_count))?.unwrap_or(DEFAULT_MAX_COUNT))
    };
    let in_file = Flags {
        config: None,
        socket: path("socket")?,
        state_dir: path("stateDir")?,
        cgroup_root: path("cgroupRoot")?,
        allocatable: Some(amounts("allocatable")?),
        node_name: file.read("nodeName", Field::text)?,
        scheduler: file.read("scheduler", |field| field.parsed(DialAddress::parse))?,
        listen: file.read("listen", |field| field.parsed(parse_host_and_port))?,
        metrics_listen: file.read("metricsListen", |field| field.parsed(parse_host_and_port))?,
        tls: TlsFlags { cert: path("tlsCertFile")?, key: path("tlsPrivateKeyFile")?, ca: path("tlsCaFile")? },
    };
    let config = Config {
        socket: paths::socket(),
        state_dir: paths::state_dir(),
        cgroup_root: None,
        node_name: nix::unistd::gethostname()
            .map_or("localhost".into(), |name| name.to_string_lossy().to_lowercase()),
        scheduler: None,
        listen: None,
        metrics_listen: None,
        access: file.read("access", access::read)?.unwrap_or_default(),
        docker_socket: path("dockerSocket")?,
        podman_socket: path("podmanSocket")?,
        records_history: file.read("recordHistory", Field::boolean)?.unwrap_or(true),
        has_pod_metrics: file.read("podMetrics", Field::boolean)?.unwrap_or(false),
        static_pod_path: file.read("staticPodPath", |field| field.parsed(parse_full_path))?,
        runs_images: file.read("runImages", Field::boolean)?.unwrap_or(false),
        allocatable: OptionalAmounts::default(),
        system_reserved: amounts("systemReserved")?,
        throttling_factor: file
            .read("memoryThrottlingFactor", |field| field.unless_none(str::parse))?
            .flatten(),
        tiered_reservation: (file.read("memoryReservationPolicy", |field| {
            field.choice(&[("None", false), ("TieredReservation", true)])
        })?)
        .unwrap_or(false),
        throttling_deadline: (file
            .read("memoryThrottlingDeadline", |field| field.unless_none(parse_duration))?)
        .unwrap_or(Some(Duration::from_secs(30))),
        finished_pod_retention: (file.read("finishedPodRetention", |field| field.parsed(parse_duration))?)
            .unwrap_or(Duration::from_hours(24)),
        trial_window: (file.read("memoryTrialWindow", |field| field.parsed(parse_trial_window))?)
            .unwrap_or(Duration::from_secs(2)),
        max_pods: count("maxPods")?,
        api_limits: ApiLimits { connections: count("maxConnections")?, watchers: count("maxWatchers")? },
        may_swap: file.read("memorySwap", allows_swap)?.unwrap_or(false),
    };
    Ok((config, in_file))
}

fn parse_full_path(text: &str) -> Result<PathBuf, Invalid> {
    if !text.starts_with('/') {
        reject!("{text:?} is not a full path");
    }
    Ok(text.into())
}

fn parse_count(text: &str) -> Result<usize, Invalid> {
    match text.parse() {
        Ok(count @ 1..=1_000_000) => Ok(count),
        _ => reject!("{text:?} is not a whole number from 1 to 1000000"),
    }
}

fn allows_swap(field: &Field<'_>) -> Result<bool, Invalid> {
    let behavior = |field: &Field<'_>| field.choice(&[("NoSwap", false), ("UnlimitedSwap", true)]);
    Ok(field.mapping(&["swapBehavior"])?.read("swapBehavior", behavior)?.unwrap_or(false))
}
